"""What every task shares: flags, one JSON document, exit codes, and errors without a traceback."""

import atexit
import contextlib
import dataclasses
import functools
import inspect
import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import invoke

from hostagent.base.errors import Failure, explain, nearest
from hostagent.base.terminal import Terminal
from hostagent.base.values import show

SCHEMA = 1
FINE, FAILED, DIFFERENT = 0, 1, 2


def flag(help: str, default: Any = None) -> Any:
    """A field of a dataclass of flags. A default of () makes it repeatable."""
    return dataclasses.field(default=default, metadata={"help": help})


def whole_number(name: str, text: object, least: int = 1) -> int:
    """Flags arrive as text, because Invoke gives a traceback for a bad integer."""
    written = str(text).strip()
    if not (written.isascii() and written.isdecimal() and len(written) < 19) or int(written) < least:
        raise Failure(f"--{name} is {show(text)}.", f"Give a whole number, {least} or more.")
    return int(written)


def choice(name: str, given: object, choices: Sequence[str]) -> str:
    by_word = {each.lower(): each for each in choices}
    if (word := str(given).strip().lower()) not in by_word:
        raise Failure(f"--{name} is {show(given) if given else 'missing'}.", nearest(word, choices))
    return by_word[word]


def comma_list(name: str, text: object) -> list[str]:
    items = [item.strip() for item in str(text).split(",") if item.strip()]
    if not items:
        raise Failure(f"--{name} is empty.", "Give it a value.")
    return items


@dataclass
class Call:
    """One use of a command."""

    as_json: bool
    dry: bool
    terminal: Terminal

    def answer(self, **document: Any) -> None:
        """The JSON document, if it was asked for."""
        if self.as_json:
            self.as_json = False
            print(json.dumps({"schema": SCHEMA, **document}, indent=2), flush=True)

    def terminal_beside(self, *outputs: str) -> Terminal:
        """One whose text does not land in a file that the command writes."""
        return Terminal(sys.stderr) if "/dev/stdout" in outputs else self.terminal


class Command:
    """`function(call, *flags)`. Each later parameter is a dataclass, whose fields are the command's flags."""

    def __init__(self, function: Callable[..., int], empty: Mapping[str, Any]) -> None:
        self._function, self._empty = function, empty
        self._groups = [parameter.annotation for parameter in inspect.signature(function).parameters.values()][1:]
        self._fields = [field for group in self._groups for field in dataclasses.fields(group)]

    def run(self, given: Mapping[str, Any], *, dry: bool) -> int:
        as_json = bool(given.get("json"))
        call = Call(as_json, dry, Terminal(sys.stderr if as_json else sys.stdout))
        flags = [
            group(**{field.name: given[field.name] for field in dataclasses.fields(group) if field.name in given})
            for group in self._groups
        ]
        try:
            return self._function(call, *flags)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # the reader left, as `head` does
            return FAILED
        except KeyboardInterrupt:
            fail(call, "interrupted.", self._empty)
            leave(FAILED)  # threads may still be waiting on hosts
        except Exception as error:
            if os.environ.get("HOSTAGENT_DEBUG"):
                raise
            return fail(call, explain(error), self._empty)

    def task(self) -> "invoke.Task[Any]":

        @functools.wraps(self._function)
        def task(context: invoke.Context, *positional: Any, **given: Any) -> None:
            given |= zip([field.name for field in self._fields], positional, strict=False)
            if code := self.run(given, dry=context.config.run.dry):
                raise invoke.Exit(code=code)

        def parameter(name: str, default: Any = dataclasses.MISSING) -> inspect.Parameter:
            given = inspect.Parameter.empty if default is dataclasses.MISSING else None if default == () else default
            return inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=given)

        own = [parameter(field.name, field.default) for field in self._fields]
        task.__signature__ = inspect.Signature([parameter("context"), *own, parameter("json", False)])  # type: ignore[attr-defined]
        helps = {field.name: field.metadata["help"] for field in self._fields} | {"json": "Print one JSON document."}
        repeatable = [field.name for field in self._fields if field.default == ()]
        return invoke.Task(task, help=helps, iterable=repeatable, auto_shortflags=False)


def command(empty: Mapping[str, Any] | None = None) -> Callable[[Callable[..., int]], Command]:
    """`empty` is the rest of the JSON document when the command fails."""
    return lambda function: Command(function, empty or {})


def leave(code: int) -> NoReturn:
    """At once: Python would wait for threads, and take its modules apart."""
    atexit._run_exitfuncs()
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(OSError, ValueError, AttributeError):  # closed
            stream.flush()
    os._exit(code)


def warn(message: str) -> None:
    Terminal(sys.stderr).say(f"hostagent: {message}", "yellow")


def fail(call: Call, message: str, empty: Mapping[str, Any]) -> int:
    Terminal(sys.stderr).say(f"hostagent: {message}", "red")
    call.answer(**empty, error=message)
    return FAILED

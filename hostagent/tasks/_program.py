"""Invoke as the `hostagent` command."""

import re
import sys

import invoke
from invoke.parser import Parser

from hostagent.base.errors import nearest
from hostagent.base.terminal import Terminal
from hostagent.base.version import __version__

from . import _collect
from ._command import FAILED, Call, fail, leave

_FLAG_HELP = (
    "Give a flag once, with several values as a,b. "
    "`hostagent --list` shows the commands, and `hostagent --help COMMAND` their flags."
)


# Of the commands that are run most.
_MODULES = {"provision": "provision", "plan": "provision", "status": "status", "health": "health"}


def _unknown_word(error: invoke.exceptions.ParseError) -> str | None:
    if not (unknown := re.fullmatch(r"No idea what ['\"](.*)['\"] is!", str(error))):
        return None
    word, command = unknown[1], error.context and error.context.name
    if command and error.context and word.startswith("-"):
        return f"`{command}` has no flag {word}. {nearest(word, error.context.flags)}"
    if command:
        return f"`{command}` does not take `{word}` there. {_FLAG_HELP}"
    if word.startswith("-"):
        return f"{word} is not a flag of hostagent itself. A command's flags come after its name."
    return f"there is no command `{word}`. {nearest(word, _collect().task_names)}"


class _Program(invoke.Program):
    def parse_tasks(self) -> None:
        try:
            super().parse_tasks()
        except invoke.exceptions.ParseError as error:
            call = Call("--json" in (self.argv or []), False, Terminal(sys.stderr))
            if "pod.env" in (self.argv or []) and not call.as_json:
                print("false")  # its output goes to `eval`
            message = _unknown_word(error) or f"{error} {_FLAG_HELP}"
            raise invoke.Exit(code=fail(call, message, {})) from None

    def update_config(self, merge: bool = True) -> None:
        if self.args.config.value:  # Invoke's own --config, which names a file of another kind
            raise invoke.Exit("hostagent: --config comes after the command: hostagent provision --config FILE")
        super().update_config(merge)


def _commands_for(words: list[str]) -> invoke.Collection:
    """Loading every command is a fifth of a short run."""
    if not words or words[0] not in _MODULES:
        return _collect()
    few = _collect(_MODULES[words[0]])
    try:
        Parser(few.to_contexts()).parse_argv(words)
    except invoke.exceptions.ParseError:  # a second command, one of Invoke's own flags, or a mistake
        return _collect()
    return _collect(_MODULES[words[0]])  # a task gives its help texts only once


def _as_meant(words: list[str]) -> list[str]:
    """Invoke would take --help for a command's argument, and a role's name for a second command."""
    match words:
        case [command, "--help" | "-h"] if not command.startswith("-"):
            return ["--help", command]
        case ["roles", name, *rest] if not name.startswith("-"):
            return ["roles", "--name", name, *rest]
    return words


def main() -> None:
    if sys.argv[1:2] == ["quiet"]:  # Invoke would run a second command too, and sudo may have allowed only this one
        from hostagent.quiet.command import main as quiet

        leave(quiet(sys.argv[2:]))
    words = _as_meant(sys.argv[1:])
    program = _Program(name="hostagent", binary="hostagent", namespace=_commands_for(words), version=__version__)
    try:
        program.run([sys.argv[0], "--write-pyc", *words])  # start-up is most of a run that changes nothing
    except BrokenPipeError:
        leave(FAILED)  # the reader left, as `head` does
    except SystemExit as ending:
        leave(int(ending.code or 0))

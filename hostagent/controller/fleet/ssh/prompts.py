"""Passwords, each asked once for the whole fleet."""

import getpass
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

SUDO_VARIABLE = "HOSTAGENT_SUDO_PASSWORD"


class Prompts:
    def __init__(self, clear_screen: Callable[[], AbstractContextManager[object]] = nullcontext) -> None:
        self._clear_screen = clear_screen
        self._answers: dict[str, str | None] = {}
        self._asking = threading.Lock()

    def ask(self, question: str) -> str | None:
        """None if there is no terminal to ask on."""
        with self._asking:
            if question not in self._answers:
                self._answers[question] = None
                if _has_terminal():
                    with self._clear_screen(), suppress(OSError, EOFError):
                        self._answers[question] = getpass.getpass(f"{question}: ")
            return self._answers[question]

    @contextmanager
    def terminal(self, heading: str) -> Iterator[bool]:
        """Lend the terminal to a program that asks for itself. False if it would have no way to ask."""
        if not (_has_terminal() or os.environ.get("SSH_ASKPASS")):
            yield False
            return
        with self._asking, self._clear_screen():
            print(heading, file=sys.stderr, flush=True)
            yield True

    def sudo_password(self) -> str | None:
        return os.environ.get(SUDO_VARIABLE) or self.ask("Password for sudo")


def _has_terminal() -> bool:
    with suppress(OSError):
        os.close(os.open("/dev/tty", os.O_RDWR))
        return True
    return False

"""Errors that users see: a cause and a fix."""

import difflib
import errno
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class Failure(Exception):
    """Something went wrong, and the user can mend it. Shown without a traceback."""

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix

    def __str__(self) -> str:
        separator = "\n" if "\n" in self.cause else " "
        return f"{self.cause}{separator}{self.fix}" if self.fix else self.cause

    def at(self, place: str) -> "Failure":
        """The same failure, saying where it happened."""
        self.cause = f"{place}: {self.cause}"
        return self


class Missing(Failure):
    """The host lacks something that an earlier step may yet make. `plan` reports that; `provision` fails."""


class LeftForFirstBoot(Exception):
    """An image cannot hold this. It is no `Failure`, so nothing that goes on after one takes it for one."""


@contextmanager
def failures_at(place: str) -> Iterator[None]:
    """A failure inside the block says that it happened at `place`."""
    try:
        yield
    except Failure as failure:
        raise failure.at(place) from None


_FIXES = {
    errno.ENOSPC: "The disk is full: free some space there and run again.",
    errno.EDQUOT: "The disk quota is used up: free some space there and run again.",
    errno.EROFS: "Mount that file system read-write, or choose another path.",
    errno.EACCES: "Choose a path that this user may use, or run as root.",
    errno.EPERM: "Check for an immutable flag (lsattr) or a container that forbids this.",
    errno.ENOENT: "Check the path.",
    errno.ENOTDIR: "A file is in the way of that path: move it, or choose another path.",
    errno.EISDIR: "Name a file, not a folder.",
    errno.EBUSY: "It is in use as a mount point: unmount it, or choose another path.",
}


def explain(error: BaseException) -> str:
    """One message for any exception, with a fix where one is known."""
    if isinstance(error, Failure):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        place = f"{error.filename}: " if error.filename else ""
        return str(Failure(f"{place}{error.strerror}.", _FIXES.get(error.errno or 0, "")))
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<")]
    in_roles = [frame for frame in frames if "roles/" in frame.filename]
    where = "".join(f" ({f.filename.rpartition('/')[2]}, line {f.lineno})" for f in (in_roles or frames)[-1:])
    return f"{type(error).__name__}: {error}{where}"


def headline(error: str) -> str:
    """What everyone may read of an error. The lines after its first are a command's output."""
    first, _, more = error.partition("\n")
    return f"{first.rstrip(':.')}. As root, `hostagent status` shows the rest." if more else first


def nearest(name: str, known: Iterable[str]) -> str:
    """A fix for a misspelt name."""
    by_folded = {candidate.lower(): candidate for candidate in sorted(known)}
    if close := difflib.get_close_matches(name.lower(), by_folded, n=1):
        return f"Did you mean `{by_folded[close[0]]}`?"
    names = list(by_folded.values())
    if not names:
        return "None are defined."
    return f"Choose from: {', '.join(names[:30])}{', ...' if len(names) > 30 else ''}."

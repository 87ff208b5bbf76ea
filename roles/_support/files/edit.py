"""Compare and change a file's content, with a diff for `plan`."""

import difflib
import hashlib
import io
import os
import shlex
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import BinaryIO

from hostagent import Change, Failure, Host

_LARGEST_DIFFED = 256 << 10


def checksum(file: BinaryIO) -> str:
    whole = hashlib.sha256()
    while chunk := file.read(1 << 16):
        whole.update(chunk)
    return whole.hexdigest()


def diff(host: Host, path: str, new: BinaryIO, *, exists: bool) -> str:
    with new, host.files.open(path) if exists else io.BytesIO() as live:
        return _unified(path, live.read(_LARGEST_DIFFED + 1) if exists else None, new.read(_LARGEST_DIFFED + 1))


def _unified(path: str, old: bytes | None, new: bytes) -> str:
    if any(len(content) > _LARGEST_DIFFED or b"\0" in content for content in (old or b"", new)):
        return f"{path} is binary or large: no diff\n"
    before, after = (content.decode(errors="replace").splitlines(keepends=True) for content in (old or b"", new))
    lines = difflib.unified_diff(before, after, "/dev/null" if old is None else path, path)
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def replacing(description: str, path: str, old: str | None, new: str, action: Callable[[], object]) -> Change:
    return Change(description, action, _unified(path, None if old is None else os.fsencode(old), os.fsencode(new)))


def whole_file(host: Host, path: str, text: str | None) -> Iterator[Change]:
    """A file of root's that hostagent alone writes. None removes it."""
    old = host.files.read_text(path)
    if text is None and old is not None:
        yield replacing(f"remove {path}", path, old, "", partial(host.files.remove, path))
    elif text is not None and text != old:
        yield replacing(f"write {path}", path, old, text, partial(host.files.write, path, text, uid=0, mode=0o644))


def keyed_lines(host: Host, path: str, wanted: Mapping[str, str], key_of: Callable[[str], str]) -> Iterator[Change]:
    """A file that several steps share, with one line for each key."""
    old = host.files.read_text(path)
    lines = (old or "# Written by hostagent.\n").removesuffix("\n").split("\n")
    new = [wanted.get(key_of(line), line) for line in lines]
    new += [line for line in wanted.values() if line not in new]
    if new != lines:
        text, names = "\n".join(new) + "\n", ", ".join(key for key, line in wanted.items() if line not in lines)
        description = f"keep {names} in {path}" if names else f"mend {path}"
        yield replacing(description, path, old, text, partial(host.files.write, path, text))


def validate(host: Host, command: str, path: str, draft: str) -> None:
    """Run a user's `validate` command on the draft of the file at `path`."""
    head, found, tail = command.rpartition("%s")
    if head[-1:] in ("'", '"') and tail[:1] == head[-1]:  # quotes around %s would undo ours
        head, tail = head[:-1], tail[1:]
    quoted = shlex.quote(draft)
    verdict = host.run(f"{head}{quoted}{tail}" if found else f"{command} {quoted}", check=False, as_typed=True)
    if not verdict.ok:
        raise Failure(
            f"`{command}` refused the new {path}:\n{verdict.tail() or f'exit code {verdict.code}'}",
            "The file on the host is unchanged. Mend the content.",
        )


def check_name(name: str, allowed: str = "_-") -> None:
    """A `name` that becomes part of a file's or a unit's name."""
    plain = all(letter.isascii() and (letter.isalnum() or letter in allowed) for letter in name)
    if not (plain and name[:1].isalnum() and len(name) <= 100):
        fix = f"Start with a letter or digit, and use only those and `{allowed}`."
        raise Failure(f"{name!r} cannot be a `name` here.", fix)

import os
import re
import stat
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial

from hostagent import Change, Failure, Host, Missing, Role

from ._support.files import edit

_MAIN, _FOLDER = "/etc/sudoers", "/etc/sudoers.d"
_INCLUDE = re.compile(rf"^[ \t]*[@#]includedir[ \t]+{re.escape(_FOLDER)}/?[ \t]*$", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class Sudoers(Role):
    """Keep a file in /etc/sudoers.d. Give `user` and `commands`, or `content`.

    `visudo` checks it, alone and along with the host's other rules, before it is put in place.
    """

    name: str
    """The file's name. sudo skips a name with a dot in it, so that is refused."""
    user: str | None = None
    """Who may run the commands: a user, or `%group`."""
    commands: tuple[str, ...] = ()
    """Full paths with their arguments, or `"ALL"`. sudo's wildcards work; its other syntax is plain text."""
    run_as: str = "root"
    """Whom they run as: a user, or `"ALL"`."""
    password: bool = False
    """Whether sudo asks for the user's password."""
    content: str | None = None
    """Rules in sudo's own syntax."""

    @classmethod
    def check_given(cls, given: Collection[str]) -> None:
        if {"user", "commands", "content"} & set(given) not in ({"user", "commands"}, {"content"}):
            raise Failure("sudoers needs `user` and `commands`, or else `content`.", "Give one of the two.")

    def __post_init__(self) -> None:
        edit.check_name(self.name)
        self._text()

    def changes(self, host: Host) -> Iterator[Change]:
        if not host.which("visudo"):
            raise Missing("sudo is not installed.", "Install it in an earlier step.")
        if not _INCLUDE.search(host.files.read_text(_MAIN) or ""):
            raise Missing(
                f"{_MAIN} does not read {_FOLDER}.", f"Add `@includedir {_FOLDER}` to it, with a `line` step."
            )
        path, text = f"{_FOLDER}/{self.name}", self._text()
        old, found = host.files.read_text(path), host.files.stat(path)
        if old != text or not found or (found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode)) != (0, 0, 0o440):
            write = partial(host.files.write, path, text, uid=0, gid=0, mode=0o440, validate=partial(self._check, host))
            yield edit.replacing(f"write {path}", path, old, text, write)

    def _text(self) -> str:
        if self.content is not None:
            return self.content.replace("\r\n", "\n").removesuffix("\n") + "\n"
        if not self.commands:
            raise Failure("`commands` is empty.", 'List some, or write ["ALL"].')
        tag, commands = "PASSWD" if self.password else "NOPASSWD", ", ".join(map(_command, self.commands))
        return f"# Written by hostagent.\n{_account(self.user or '')} ALL=({_account(self.run_as)}) {tag}: {commands}\n"

    def _check(self, host: Host, draft: str) -> None:
        edit.validate(host, "visudo -cf", f"{_FOLDER}/{self.name}", draft)
        # Rules that are right alone can clash with another file's, as two aliases of one name do.
        others = {name for name in os.listdir(_FOLDER) if "." not in name and not name.endswith("~")}
        files = (draft if name == self.name else f"{_FOLDER}/{name}" for name in sorted({*others, self.name}))
        includes = "\n".join(f"#include {path}" for path in files)
        with tempfile.NamedTemporaryFile("wb", dir="/run", prefix="hostagent-sudoers-") as whole:
            whole.write(os.fsencode(_INCLUDE.sub(lambda _: includes, host.files.read_text(_MAIN) or "")))
            whole.flush()
            verdict = host.run(["visudo", "-cf", whole.name], check=False)
        if not verdict.ok and (os.path.basename(draft) in verdict.stderr or "already defined" in verdict.stderr):
            said = verdict.stderr.replace(os.path.basename(draft), self.name).strip()
            raise Failure(f"the new rules clash with the host's:\n{said}", "Nothing was changed. Mend the content.")


def _account(name: str) -> str:
    if not re.fullmatch(r"%?\w[\w.-]*\$?", name, re.ASCII):
        raise Failure(f"{name!r} is not a user or a %group.", "Write one name, or use `content`.")
    return f'"{name}"' if name.isupper() and name != "ALL" else name  # or sudo takes it for an alias


def _command(command: str) -> str:
    if command != "ALL" and not (command.startswith("/") and command.isprintable()):
        raise Failure(
            f"{command!r} is not a command for sudo.", 'Write one line that starts with a full path, or "ALL".'
        )
    program, *arguments = command.split(" ", 1)
    # sudo reads a backslash in an argument twice: as a rule, and then as a pattern.
    arguments = [re.sub(r"^\s*\^", r"\\^", text.replace("\\", "\\\\\\\\")) for text in arguments]
    return re.sub(r"[,:=#]", r"\\\g<0>", " ".join([program, *arguments]))

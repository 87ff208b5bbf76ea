import io
import stat
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO

from hostagent import AbsolutePath, Change, Failure, Host, Missing, Mode, Role, SourceFile, TemplateFile

from ._support.files import edit
from ._support.files.ownership import attributes, giving


@dataclass(frozen=True, kw_only=True)
class File(Role):
    """Keep a file's content, owner and mode. Give one of `content`, `source` and `template`.

    With none of them, the file must exist, and only its owner and mode are kept.

    The file is replaced in one step, and the old one is copied under /var/lib/hostagent/backups unless it holds a
    secret. A symbolic link at `path` is replaced, not followed. A new file with no `mode` gets 0644, or 0600 if it
    holds a secret.
    """

    path: AbsolutePath
    """The file."""
    content: str | None = None
    """The text itself."""
    source: SourceFile | None = None
    """A file of yours to copy verbatim."""
    template: TemplateFile | None = None
    """A Jinja template of yours to render."""
    owner: str | None = None
    """A user's name or number."""
    group: str | None = None
    """A group's name or number."""
    mode: Mode | None = None
    """Octal, in quotes: `"0644"`."""
    validate: str | None = None
    """A shell command that must accept the new file first. Its path replaces `%s`, or else is added at the end."""

    @classmethod
    def check_given(cls, given: Collection[str]) -> None:
        contents = len({"content", "source", "template"} & set(given))
        if contents > 1 or (not contents and ("validate" in given or not {"owner", "group", "mode"} & set(given))):
            fix = "Give one. For a file that is already there, `owner`, `group` or `mode` alone will do."
            raise Failure("a file needs exactly one of `content`, `source` and `template`.", fix)

    def changes(self, host: Host) -> Iterator[Change]:
        found = host.files.stat(self.path)
        keeps_content = (self.content, self.source, self.template) == (None, None, None)
        if keeps_content and not (found and stat.S_ISREG(found.st_mode)):
            if found:
                fix = "For a folder use `directory`. For a link, write the path that it leads to."
                raise Failure(f"{self.path} is not a regular file.", fix)
            raise Missing(f"there is no {self.path}.", 'Check the path, or give `content`, which may be "".')
        if found is None or stat.S_ISLNK(found.st_mode):
            host.uid(self.owner), host.gid(self.group)  # so that `plan` finds a misspelt name
            verb = "write" if found is None else "replace the link with a file at"
            yield self._writing(host, verb, exists=False)
        elif not (keeps_content or self._has_content(host)):
            yield self._writing(host, "update", exists=True)
        else:
            yield from giving(host, self.path, found, self.owner, self.group, self.mode)

    def _wanted(self, host: Host) -> BinaryIO:
        if self.source:
            return open(self.source, "rb")
        text = host.render_file(self.template) if self.template else self.content or ""
        return io.BytesIO(text.encode())

    def _has_content(self, host: Host) -> bool:
        with self._wanted(host) as wanted, host.files.open(self.path) as live:
            while (chunk := wanted.read(1 << 20)) == live.read(1 << 20):
                if not chunk:
                    return True
        return False

    def _writing(self, host: Host, verb: str, *, exists: bool) -> Change:
        diff = edit.diff(host, self.path, self._wanted(host), exists=exists)
        return Change(f"{verb} {self.path}", partial(self._write, host), diff)

    def _write(self, host: Host) -> None:
        with self._wanted(host) as wanted:
            validate = partial(edit.validate, host, self.validate, self.path) if self.validate else None
            mode = self.mode
            if mode is None and isinstance(wanted, io.BytesIO):
                mode = host.secrets.mode_for(self.path, wanted.getvalue().decode())
            host.files.write(self.path, wanted, validate=validate, **attributes(host, self.owner, self.group, mode))
        host.secrets.replaced_whole(self.path)

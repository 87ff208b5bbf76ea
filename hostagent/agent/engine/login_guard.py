"""No step of any role may lock the user out. One that does is undone at its end, while the connection still stands."""

import contextlib
import io
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass

from hostagent.base.errors import Failure
from hostagent.system import commands, sshd, units
from hostagent.system.files import Files
from hostagent.system.login import Login, Need


@dataclass(frozen=True)
class _Entry:
    mode: int
    uid: int
    gid: int
    # A file's bytes, or a link's target.
    content: bytes


class LoginGuard:
    def __init__(self, login: Login) -> None:
        self._login, self._files = login, Files()
        self._met: set[Need] = set()
        self._paths: tuple[list[str], list[str]] | None = None
        self._last_seen: dict[str, _Entry] | None = None
        self._before_step: dict[str, _Entry] | None = None

    def before_change(self) -> None:
        if self._before_step is None:
            if self._paths is None or self._read() != self._last_seen:
                self._learn()
            self._before_step = self._last_seen

    @contextlib.contextmanager
    def guarding_step(self) -> Iterator[None]:
        """At the step's end, since on the way a role may move a home before it writes the keys there."""
        try:
            yield
        finally:
            before, self._before_step = self._before_step, None
            if before is not None and (after := self._read()) != before:
                self._judge(before, after)

    def _learn(self) -> None:
        self._paths, self._met = self._login.paths(), self._login.needs_met()
        self._last_seen = self._read()

    def _judge(self, before: dict[str, _Entry], after: dict[str, _Entry]) -> None:
        met = self._met
        self._learn()
        if lost := met - self._met:
            need = min(lost, key=lambda need: ("could lock out" not in need.loss, need.loss))
            changed = self._restore(before, after)
            raise Failure(f"{need.loss}. So {', '.join(changed[:5])} was put back.", need.fix)

    def _read(self) -> dict[str, _Entry]:
        whole, folders = self._paths or ([], [])
        inside = [f"{at}/{name}" for path in whole for at, *names in os.walk(path) for each in names for name in each]
        entries = {}
        for path in *folders, *whole, *inside:
            with contextlib.suppress(Failure, OSError):
                found, content = os.lstat(path), b""
                if stat.S_ISLNK(found.st_mode):
                    content = os.readlink(os.fsencode(path))
                elif not stat.S_ISDIR(found.st_mode):
                    with self._files.open(path) as file:
                        content = file.read()
                entries[path] = _Entry(found.st_mode, found.st_uid, found.st_gid, content)
        return entries

    def _restore(self, before: dict[str, _Entry], after: dict[str, _Entry]) -> list[str]:
        changed = sorted(path for path in before | after if before.get(path) != after.get(path))
        for path in reversed(changed):
            old, new = before.get(path), after.get(path)
            if new and not (old and stat.S_IFMT(old.mode) == stat.S_IFMT(new.mode)):
                with contextlib.suppress(OSError):  # a new folder with other things in it does no harm
                    self._files.remove(path)
        for path in changed:
            if old := before.get(path):
                self._put_back(path, old)
        if any(path.startswith("/etc/ssh/") for path in changed):
            _reload_sshd()
        return changed

    def _put_back(self, path: str, entry: _Entry) -> None:
        mode = stat.S_IMODE(entry.mode)
        if stat.S_ISLNK(entry.mode):
            self._files.link(path, os.fsdecode(entry.content))
        elif stat.S_ISDIR(entry.mode):
            self._files.make_folder(path, uid=entry.uid, gid=entry.gid, mode=mode)
        else:
            self._files.write(path, io.BytesIO(entry.content), uid=entry.uid, gid=entry.gid, mode=mode)


def _reload_sshd() -> None:
    """A command may have had it read the bad configuration."""
    for unit in sshd.UNITS[:2] if units.systemd_is_running() else ():
        if commands.run(["systemctl", "is-enabled", "--", unit], check=False).stdout.strip() == "enabled":
            commands.run(["systemctl", "reset-failed", "--", unit], check=False)
            commands.run(["systemctl", "reload-or-restart", "--no-block", "--", unit], check=False)

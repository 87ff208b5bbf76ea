import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from hostagent import AbsolutePath, Change, Failure, Host, Role, Watched

from ._support.files import edit
from ._support.units import systemd
from .absent import Absent
from .file import File
from .service import Service

_HEAD = "# Written by hostagent's `timer` role.\n"


@dataclass(frozen=True, kw_only=True)
class Timer(Role):
    """Run a command on a schedule, as `hostagent-timer-NAME.service`. Runs never overlap, and log to the journal.

    The command and its environment are kept in a file that only root can read, so they may hold secrets.
    """

    name: str
    """Names the units."""
    run: str | tuple[str, ...] = ()
    """A string goes to `bash -eo pipefail`; a list runs directly."""
    schedule: str = ""
    """As `OnCalendar`: `"daily"`, `"Mon *-*-* 03:00"`, or `"*:0/15"` for every 15 minutes."""
    user: str = "root"
    """Who runs it."""
    cwd: AbsolutePath = "/"
    """Where it runs."""
    env: Mapping[str, str] = field(default_factory=dict)
    """More environment variables."""
    timeout: int = 3600
    """Seconds after which a run is stopped."""
    jitter: int = 0
    """Start up to this many seconds late, so that a fleet does not act at once."""
    catch_up: bool = False
    """Run after a boot if a time was missed while the host was off."""
    state: Literal["running", "stopped", "absent"] = "running"
    """`stopped` keeps the units, for `systemctl start`. `absent` removes them."""

    @classmethod
    def check_given(cls, given: Collection[str]) -> None:
        if "state" not in given and not {"run", "schedule"} <= set(given):
            raise Failure("a timer needs `run` and `schedule`.", "Give both.")

    def __post_init__(self) -> None:
        edit.check_name(self.name, "_-.")
        if self.state != "absent" and not (self.run and self.schedule.strip()):
            self.check_given([])
        if not re.fullmatch(r"[\w *:/,.~+-]*", self.schedule) or len(self.schedule.split()) > 4:
            fix = 'Write systemd\'s form, not cron\'s: "daily", "Mon *-*-* 03:00" or "*:0/15".'
            raise Failure(f"{self.schedule!r} is not a schedule.", fix)
        if not re.fullmatch(r"\w[\w.-]*", self.user) or self.timeout <= 0 or self.jitter < 0:
            raise Failure("`user` must be a name, `timeout` above 0, and `jitter` 0 or more.", "Mend that.")
        for name in self.env:
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                raise Failure(f"{name!r} cannot name an environment variable.", "Use letters, digits and `_`.")

    def changes(self, host: Host) -> Iterator[Change | Role | Watched]:
        unit, script = f"hostagent-timer-{self.name}", f"/etc/hostagent/timers/{self.name}.sh"
        service, timer = (f"/etc/systemd/system/{unit}.{kind}" for kind in ("service", "timer"))
        if self.state == "absent":
            if host.files.stat(timer):
                yield Service(name=f"{unit}.timer", enabled=False, state="stopped")
            yield from (Absent(path=path) for path in (timer, service, script))
            return
        host.uid(self.user)
        if host.files.read_text(timer) != self._timer():
            systemd.check_schedule(host, self.schedule)
        yield File(path=script, content=self.script(), owner="0", mode=0o600)
        yield File(path=service, content=self._service(script), owner="0", mode=0o644)
        yield Watched(File(path=timer, content=self._timer(), owner="0", mode=0o644))
        yield from systemd.reloading(host, f"{unit}.service")
        yield Service(name=f"{unit}.timer", enabled=self.state == "running", state=self.state)

    def script(self) -> str:
        exports = "".join(f"export {key}={shlex.quote(text)}\n" for key, text in self.env.items())
        command = self.run if isinstance(self.run, str) else f"exec -- {shlex.join(self.run)}"
        return f"{_HEAD}cd {shlex.quote(self.cwd)}\n{exports}{command}\n"

    def _service(self, script: str) -> str:
        # systemd opens the script as root, before it becomes the user. Reading it leaves the command's input closed.
        command = systemd.command_line(["/bin/bash", "-eo", "pipefail", "-c", 'eval "$(cat)" </dev/null'])
        return (
            f"{_HEAD}[Unit]\nDescription=hostagent timer {self.name}\nWants=network-online.target\n"
            f"After=network-online.target\n\n[Service]\nType=oneshot\nUser={self.user}\n"
            f"StandardInput=file:{script}\nStandardOutput=journal\nExecStart={command}\n"
            f"TimeoutStartSec={self.timeout}\nSyslogIdentifier=hostagent-timer-{self.name}\n"
        )

    def _timer(self) -> str:
        return (
            f"{_HEAD}[Unit]\nDescription=Schedule of the hostagent timer {self.name}\n\n[Timer]\n"
            f"OnCalendar={self.schedule}\nAccuracySec=1s\nRandomizedDelaySec={self.jitter}\n"
            f"Persistent={'yes' if self.catch_up else 'no'}\n\n[Install]\nWantedBy=timers.target\n"
        )

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from hostagent import Bundled, Change, Failure, Host, Missing, Role, Watched
from hostagent.agent.engine.bootstrap_copy import BootstrapCopy, Terms, keeping_this_run
from hostagent.base.store import SIGNERS
from hostagent.health.holds import AT_BOOT
from hostagent.system.signers import allowed_signers, is_key

from ._support.files import urls
from ._support.fleet import fleet_file
from ._support.own_command import host_command, without_host_command
from ._support.units import systemd
from ._support.units.own_units import on_schedule, unit_file, without_unit
from .absent import Absent
from .file import File
from .service import Service

_SERVICE, _TIMER = "hostagent-bootstrap.service", "hostagent-bootstrap.timer"
_Signer = Annotated[str, Bundled(unless=is_key)]


@dataclass(frozen=True, kw_only=True)
class Bootstrap(Role):
    """Apply this configuration again at every boot, and on a timer if `schedule` is given.

    The host keeps the configuration that last reached this step, with its groups and variables. With `url` it fetches
    the newest bundle first, and uses the last good one if that fails. Workers then wait, at each boot, for that run.
    """

    schedule: str = ""
    """As `OnCalendar`, such as `"hourly"`."""
    url: str | None = None
    """Where what `hostagent bundle` writes is served: https, gs or s3. Without `signers`, whoever can write there
    is root on the host."""
    signers: _Signer | tuple[_Signer, ...] | None = None
    """SSH public keys, or files of yours that hold them. The host then runs only bundles that one of them signed, and
    none older than it has had. Left as they are if omitted; `[]` takes them away."""
    spread: int = 300
    """Each host's timer is late by its own fixed part of this many seconds. Keep it below the schedule's period."""
    soak: int = Terms.soak
    """Seconds that the host must stay fit on a new bundle, or it goes back. See [Rollouts](rollouts.md)."""
    max_fail: int = Terms.max_fail
    """With a `[fleet]` store: a rollout halts once more hosts than this have failed."""
    enabled: bool = True
    """False takes the units and the kept configuration off the host."""

    def __post_init__(self) -> None:
        systemd.escape(self.schedule)
        if self.url:
            urls.check(self.url)
        for name, number in ("spread", self.spread), ("soak", self.soak), ("max_fail", self.max_fail):
            if number < 0:
                raise Failure(f"`{name}` is below 0.", "Give 0 or more.")
        self._allowed_signers()

    def _allowed_signers(self) -> str:
        return allowed_signers([self.signers] if isinstance(self.signers, str) else self.signers or ())

    def subject(self) -> str:
        return ""

    def changes(self, host: Host) -> Iterator[Change | Role | Watched]:
        copy = BootstrapCopy(host.state_folder)
        if not self.enabled:
            yield from without_unit(host, _TIMER)
            yield from without_unit(host, _SERVICE, stop=False)  # it may be what runs this step
            yield Absent(path=f"{AT_BOOT}/bootstrap")
            yield from without_host_command(host, str(copy.folder))
            yield Absent(path=str(copy.folder), recursive=True)
            return
        systemd.check_schedule(host, self.schedule)
        url = self.url or None
        if url and host.secrets.are_in(url):
            raise Failure("`url` holds a secret, and would be stored on the host.", "Use gs:// or s3://.")
        has_signers = bool(self.signers) or (self.signers is None and host.files.stat(SIGNERS))
        if url and not has_signers and urls.is_open_to_the_network(url):
            cause = "`url` is plain http, so whoever is on the way could send a bundle and be root here."
            raise Failure(cause, "Use https, gs or s3, or give `signers`.")
        if self.signers:
            if not host.which("ssh-keygen"):
                raise Missing("`signers` needs ssh-keygen.", 'Install "openssh-client | openssh" in an earlier step.')
            yield File(path=SIGNERS, content=self._allowed_signers(), owner="0", mode=0o644)
        elif self.signers is not None:
            yield Absent(path=SIGNERS)
        yield from fleet_file(host)
        yield from host_command(host)
        yield from keeping_this_run(host, url, Terms(self.soak, self.max_fail))
        start = f"{copy.current}/code/hostagent/boot/start.py"
        python = sys.executable, "-I", "-S", "-X", "utf8"
        mend = systemd.command_line([*python, str(copy.spare)])
        command = systemd.command_line([*python, start, '{"by": "bootstrap"}'])
        yield unit_file(host, _SERVICE, mend=mend, command=command)
        yield Service(name=_SERVICE, enabled=True)
        yield File(path=f"{AT_BOOT}/bootstrap", content="")
        yield from on_schedule(host, _TIMER, self.schedule, spread=self.spread)

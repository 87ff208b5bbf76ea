import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from hostagent import Change, Failure, Host, Missing, Role
from hostagent.system import sshd, units

from ._support.units import systemd
from ._support.units.install_section import InstallSection

_CANNOT_BE_ENABLED = ("static", "transient", "indirect")


@dataclass(frozen=True, kw_only=True)
class Service(Role):
    """Keep a systemd unit enabled, running, stopped or masked, and restart it after the steps that it watches.

    systemd is reloaded first if the unit's file changed. During `bake`, or with no systemd running, the unit is
    enabled or masked but not started.
    """

    name: str
    """The unit. `.service` may be left out."""
    enabled: bool | None = None
    """Whether it starts at boot. Left as it is if omitted."""
    state: Literal["running", "stopped", "masked"] | None = None
    """Left as it is if omitted. A masked unit is stopped too."""
    watch: tuple[str, ...] = ()
    """Earlier steps whose change restarts the unit, if it runs."""
    timeout: float = 300
    """Seconds to wait for a start or a stop."""
    on_change: Literal["restart", "reload"] = "restart"
    """What a watched step's change does to the unit. A reload keeps its process, and so its old unit settings."""
    stay_up: float = 3
    """Seconds that a service must keep running after this step starts it."""

    @classmethod
    def check_given(cls, given: Collection[str]) -> None:
        if not {"enabled", "state", "watch"} & set(given):
            raise Failure("nothing says what the unit should be.", 'Add `state = "running"`, `enabled` or `watch`.')

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9:_.@\\-]+", self.name):
            raise Failure(f"`{self.name}` cannot name a unit.", "Use letters, digits and `:_.@-`.")
        if self.enabled and self.state == "masked":
            raise Failure("a masked unit cannot be enabled.", "Remove `enabled`, or change `state`.")

    def changes(self, host: Host) -> Iterator[Change]:
        if host.baking and self.enabled:  # or it would start before what it reads is there
            host.depend_on_paths_in(f"{self.name.removesuffix('.service')}.service {InstallSection(self.name).text}")
        if not host.systemd_running:
            if host.which("systemctl"):
                yield from self._unit_file_changes(host, self.name)
                if self.state == "running" and not host.baking:
                    host.note(f"systemd is not running, so {self.name} was not started")
            else:
                host.note(f"systemd is not installed, so {self.name} was neither enabled nor started")
            return
        live = systemd.show(self.name)
        yield from systemd.reload_if_stale(host, live)
        unit = live["Id"]  # an alias cannot be enabled, but the unit behind it can
        active = not units.is_down(live)
        if unit in sshd.UNITS and (self.state in ("stopped", "masked") or self.enabled is False) and active:
            _refuse_to_end_sshd(host, unit)
        if self.state in ("stopped", "masked"):
            yield from systemd.left_stopped(unit)
        if self.state in ("stopped", "masked") and active:
            yield Change(f"stop {unit}", partial(systemd.run_job, host, "stop", unit, self.timeout))
        yield from self._unit_file_changes(host, unit)
        # A run that is under way ends by itself, and the next one has the change.
        is_passing = live["Type"] == "oneshot" and live["RemainAfterExit"] == "no"
        is_touched = self.state in (None, "running") and active and host.triggered and not is_passing
        is_down = live["ActiveState"] not in ("active", "reloading")
        if is_down and (is_touched or self.state == "running") and (held := systemd.held_back(host, unit)) is not None:
            yield from held
        elif is_touched:
            yield Change(f"{self.on_change} {unit}", partial(self._start, host, self.on_change, unit))
        elif self.state == "running" and is_down:
            yield Change(f"start {unit}", partial(self._start, host, "start", unit))

    def _start(self, host: Host, verb: str, unit: str) -> None:
        if verb == "reload" and systemd.show(unit)["CanReload"] != "yes":
            raise Failure(f"{unit} cannot be reloaded.", "Give it an ExecReload=, or leave `on_change` out.")
        # A unit that crashed too often would refuse to start, although it has just been mended.
        host.run(["systemctl", "reset-failed", "--", unit], check=False)
        systemd.start(host, verb, unit, self.timeout, self.stay_up)
        # A mount can be reloaded too, and may have no such property.
        if verb == "reload" and systemd.show(unit)["ReloadResult"] not in ("", "success"):
            fix = "It still runs with its old settings. Mend the new ones, and run again."
            raise Failure(f"{unit} did not reload:\n{systemd.log_tail(host, unit)}", fix)

    def _unit_file_changes(self, host: Host, unit: str) -> Iterator[Change]:
        def systemctl(verb: str, *options: str) -> Change:
            return Change(f"{verb} {unit}", partial(host.run, ["systemctl", verb, *options, "--", unit]))

        # Starting systemctl is most of this step's time.
        found = "enabled" if self.enabled and InstallSection(unit).is_followed() else systemd.file_state(host, unit)
        if self.state == "masked":
            if found != "masked":
                own_file = f"/etc/systemd/system/{unit}"
                if host.files.stat(own_file) and host.files.link_target(own_file) is None:
                    fix = 'Use `state = "stopped"` with `enabled = false`, or remove the file first.'
                    raise Failure(f"{unit} cannot be masked, because the mask would replace {own_file}.", fix)
                yield systemctl("mask")
            return
        needed = self.enabled or self.state == "running"
        if found == "not-found" and (needed or (self.state is None and self.enabled is None)):
            raise Missing(f"there is no unit {unit}.", "Check the name, or install it in an earlier step.")
        if found.startswith("masked") and needed:
            yield systemctl("unmask", *(["--runtime"] if found == "masked-runtime" else []))
            found = systemd.file_state(host, unit)
        if self.enabled is not None and found == "indirect" and (also := InstallSection(unit).also):
            states = [systemd.file_state(host, other) for other in also]
            if ("disabled" if self.enabled else "enabled") in states:
                yield systemctl("enable" if self.enabled else "disable")
            return
        if self.enabled and found in _CANNOT_BE_ENABLED:
            fix = "Give it an [Install] section with WantedBy=, or leave `enabled` out."
            raise Failure(f"{unit} is {found}, so enabling it would do nothing.", fix)
        if self.enabled and found not in ("enabled", "alias", "generated"):
            yield systemctl("enable")
        elif self.enabled is False and found.startswith("enabled"):
            yield systemctl("disable", *(["--runtime"] if found == "enabled-runtime" else []))
        if self.enabled and found in ("enabled", "disabled"):
            yield from _following_install_section(host, unit, is_new=found == "disabled")


def _refuse_to_end_sshd(host: Host, unit: str) -> None:
    """Its service and its socket can stand in for each other."""
    others = (systemd.show(name, "Id,UnitFileState") for name in sshd.UNITS)
    stand_ins = [each for each in others if each["Id"] != unit and each["UnitFileState"] == "enabled"]
    if host.login.is_over_ssh and not stand_ins:
        host.login.refuse(host.login.names[0], f"going without {unit}")


def _following_install_section(host: Host, unit: str, *, is_new: bool) -> Iterator[Change]:
    """A link that someone added by hand stays until the section itself changes."""
    section, key = InstallSection(unit), f"links of {unit}"
    if (wanted := section.links()) is None:
        return
    earlier = host.recall(key)
    lacking = [link for link in wanted if not os.path.lexists(link)]
    present = [*section.links_that_start_it(), *filter(os.path.islink, earlier or ())]
    has_moved = set(present).isdisjoint(wanted) and bool(lacking) if earlier is None else earlier != wanted
    stale = set(present) - set(wanted) if has_moved and not is_new else set()

    def enable_again() -> None:
        for link in stale:  # `systemctl reenable` would also unlink a unit whose file is kept elsewhere
            if os.path.basename(os.readlink(link)) in (unit, os.path.basename(link)) or "@" in unit:
                host.files.remove(link)
        host.run(["systemctl", "enable", "--", unit])
        host.remember(key, wanted)

    if (lacking or stale) and not is_new:
        yield Change(f"enable {unit} again, as its [Install] section now says", enable_again)
    else:
        host.remember(key, wanted)

import json
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from hostagent import AbsolutePath, ByteCount, Change, Failure, Host, Parsed, Role, Watched
from hostagent.bench import service_run
from hostagent.health import conditions, expectations, news, setup
from hostagent.health.finding import reason_of
from hostagent.health.gate import record, repairs
from hostagent.health.gate.status import last_verdict
from hostagent.health.settings import CODE, COPY, DEFAULT_REPAIR, ENDING_UNIT, FILE, FULL_UNIT, PROGRAM, Settings
from hostagent.health.workers import Workers

from ._support.fleet import fleet_file
from ._support.measuring import libraries, tools_to_measure
from ._support.own_command import host_command
from ._support.units import systemd
from ._support.units.gating import HEAD, behind_gate, drop_in, without_gate
from ._support.units.own_units import on_schedule, unit_file, without_unit
from .absent import Absent
from .file import File
from .packages import Packages
from .service import Service

_SERVICE, _TIMER, _FULL_TIMER = "hostagent-health.service", "hostagent-health.timer", "hostagent-health-full.timer"
_MOST_COMMANDS = 1000
# The parameters that decide which software and units it needs.
_OF_AN_IMAGE = {"enabled", "floor", "gate", "interval", "schedule"}
_WHEN_IDLE = f"{HEAD}[Service]\nExecCondition=+{PROGRAM} hold %n\nExecStopPost=-+{PROGRAM} release %n\n"


@dataclass(frozen=True, kw_only=True)
class Health(Role):
    """Let the host take work only while it is fit. Put this step before the workers.

    The host checks itself at boot and on a timer, and measures itself when it is idle. An unfit host's workers are
    drained, and come back when it is mended. A push fails only if it made the host unfit. See [Health](health.md).
    """

    expect: Annotated[Mapping[str, Any], Parsed("table", expectations.parsed)] = field(default_factory=dict)
    """What the host must have, such as `{ gpus = 8, memory = "2000G" }`."""
    floor: Mapping[str, float] = field(default_factory=dict)
    """The least for `seq_4m`, `rand_64k` and `rand_4k` in MiB/s, `gemm` in TFLOP/s, and `gpu_memory` and `host_to_gpu`
    in GB/s. A floor holds for every GPU."""
    ceiling: Mapping[str, float] = field(default_factory=dict)
    """The most for `noise`, in percent."""
    commands: Mapping[str, str] = field(default_factory=dict)
    """Your own checks, by name. They run as root, exactly as in a shell, and any exit but 0 fails."""
    ignore: tuple[str, ...] = ()
    """Checks to leave out."""
    gate: tuple[str, ...] | None = None
    """The workers to drain, such as `["slurm"]`. Default: those that hostagent set up, which leaves Slurm out."""
    interval: int = 60
    """Seconds between quick checks."""
    schedule: str = "daily"
    """When the full level is due, as `OnCalendar`. Empty, and with no floor: no compiler or CuPy is installed."""
    timeout: float = 15
    """Seconds after which a check counts as unknown."""
    dir: AbsolutePath = "/var/tmp"
    """The folder that the full level measures."""
    size: ByteCount = 1 << 30
    """Of its scratch file."""
    max_returns: int = 3
    """How often in a day the host may come back by itself."""
    max_drained: float = 0.5
    """The share of the fleet that faults may take out. Without a `[fleet]` store, it holds only for Slurm."""
    kubeconfig: AbsolutePath | None = None
    """For `gate = ["kubernetes"]`. Default: the kubelet's own."""
    repair: tuple[str, ...] = DEFAULT_REPAIR
    """The [remedies](repair.md) that may be tried: `clean`, `restart`, `strays`, `reset_gpu`, `reboot`, `replace`."""
    remedies: Mapping[str, str] = field(default_factory=dict)
    """For a check's name, a command of yours to try first."""
    replace: str | None = None
    """The command with which this host asks for a new machine."""
    notify: str | None = None
    """The URL that notifications go to."""
    notify_command: str | None = None
    """Or a command, which gets each on its input."""
    enabled: bool = True
    """False resumes the workers, and takes the gate off the host."""

    def __post_init__(self) -> None:
        systemd.escape(self.dir + self.schedule)
        for name in self.commands:
            if not re.fullmatch(r"\w[\w .-]{0,63}", name) or not self.commands[name].strip():
                raise Failure(f"the command `{name}` is empty, or has a bad name.", "Use letters, digits and `_.-`.")
        if min(self.interval, self.timeout, *self.floor.values(), *self.ceiling.values()) <= 0:
            raise Failure("`interval`, `timeout` and each floor and ceiling must be above 0.", "Mend that.")
        if self.max_returns < 0 or self.size < 4 << 20:
            raise Failure("`max_returns` must be 0 or more, and `size` 4M or more.", "Mend that.")
        if len(self.commands) > _MOST_COMMANDS:
            raise Failure(f"there are more than {_MOST_COMMANDS:,} `commands`.", "Join some into one script.")
        if not 0 < self.max_drained <= 1:
            raise Failure(f"`max_drained` is {self.max_drained:g}.", "Give a share, such as 0.5.")
        if "replace" in self.repair and not (self.replace or "").strip():
            raise Failure(
                "`repair` has replace, and nothing says how.", 'Add one such as replace = "systemctl poweroff".'
            )
        if self.notify and self.notify_command:
            raise Failure("`notify` and `notify_command` do not go together.", "Give one.")
        if self.notify and not re.fullmatch(r"https?://[^/\s@]+(/[!-~]*)?", self.notify.strip()):
            raise Failure("`notify` is not a plain http or https address.", "Mend it, or use `notify_command`.")
        setup.check_names_in(self.settings())

    @property
    def _longest_check(self) -> int:
        return round(self.timeout * (1 + len(self.commands) // 16)) + 600

    def settings(self) -> Settings:
        values: dict[str, Any] = {each.name: getattr(self, each.name) for each in fields(Settings)}
        values |= {"ignore": list(self.ignore), "gate": None if self.gate is None else list(self.gate)}
        values["repair"] = list(self.repair)
        return Settings(**values)

    @classmethod
    def for_image(cls, known: Mapping[str, Any], unknown: Collection[str]) -> Role | None:
        """No check runs before the first boot has given the gate its true settings."""
        return None if "enabled" in unknown else cls(**{name: known[name] for name in known.keys() & _OF_AN_IMAGE})

    def changes(self, host: Host) -> Iterator[Change | Role | Watched]:
        if not self.enabled:
            yield from without_gate(host)
            return
        settings = self.settings()
        if host.secrets.are_in(settings.text()):
            raise Failure("a parameter holds a secret, and every user can read them.", "Have the command read a file.")
        if (drastic := setup.remedies_that_go_down(settings)) and not (host.fleet.store or host.fleet.has_no_limit):
            cause = f"`repair` has {drastic[0]}, and nothing limits how many hosts do that at once."
            raise Failure(cause, 'Give [fleet] a `store`, or max_out = "100%" for no limit.')
        systemd.check_schedule(host, self.schedule)
        host.secrets.hide_from_checks()
        yield from self._software(host, settings)
        yield from fleet_file(host)
        yield self._receiver()
        yield File(path=str(COPY), content=settings.text(), mode=0o644)
        yield Watched(File(path=str(FILE), content=settings.text(), mode=0o644))
        yield from self._units(host, settings)
        host.leave_for_first_boot("each host is checked for itself")
        if not host.systemd_running:
            host.note("systemd is not running, so nothing checks the host again")
        if host.triggered or not record.load().is_checked:
            yield Change("check the host", partial(host.run, [str(PROGRAM), "check"], timeout=self._longest_check))
        if host.systemd_running and setup.lacks_figures(settings):
            yield Change("measure the host, when it is idle", partial(systemd.run_job, host, "start", FULL_UNIT, 1600))
        if (state := record.load()).last_check:
            for finding in (each for each in last_verdict(state, settings).checks if not each.passes):
                said = "unfit when last checked" if finding.status == "fail" else "not checked"
                host.note(f"{said}: {reason_of([finding])}")

    def _receiver(self) -> Role:
        if not (self.notify or self.notify_command):
            return Absent(path=str(news.RECEIVER))
        kept = {"schema": news.SCHEMA, "url": self.notify and self.notify.strip(), "command": self.notify_command}
        return File(path=str(news.RECEIVER), content=json.dumps(kept) + "\n", owner="0", mode=0o600)

    def _software(self, host: Host, settings: Settings) -> Iterator[Change | Role | Watched]:
        may_have_nvme = host.baking or any(Path("/dev").glob("nvme[0-9]"))
        if may_have_nvme and not host.which("smartctl"):
            yield Packages(optional=("nvme-cli",))
        if settings.measures:
            yield tools_to_measure()
            if (gpus := host.facts.gpus) and gpus[0]["driver"]:
                yield from libraries(gpus)
        yield Watched(Code())
        program = systemd.from_template(host, "health-run", python=sys.executable, code=CODE)
        yield File(path=str(PROGRAM), content=program, mode=0o755)
        yield from host_command(host)

    def _units(self, host: Host, settings: Settings) -> Iterator[Change | Role | Watched]:
        for unit in repairs.UNIT, news.UNIT:
            yield unit_file(host, unit, program=PROGRAM)
        yield unit_file(host, _SERVICE, program=PROGRAM, timeout=self._longest_check)
        yield Service(name=_SERVICE, enabled=True)
        yield Watched(unit_file(host, _TIMER, interval=self.interval))
        yield Service(name=_TIMER, enabled=True, state="running")
        if host.fleet.store or host.facts.cloud:
            yield unit_file(host, ENDING_UNIT, program=PROGRAM)
            yield Service(name=ENDING_UNIT, enabled=True, state="running", stay_up=0)
        else:
            yield from without_unit(host, ENDING_UNIT)
        if settings.measures:
            yield unit_file(host, FULL_UNIT, program=PROGRAM, folder=systemd.quote(self.dir))
        else:
            yield from without_unit(host, FULL_UNIT)
        for measuring, wanted in (FULL_UNIT, settings.measures), (service_run.UNIT, True):
            yield from drop_in(host, measuring, conditions.GATE_DROP_IN, _WHEN_IDLE if wanted else None)
        yield from on_schedule(host, _FULL_TIMER, self.schedule)
        found = Workers().all
        for name in (name for name in self.gate or () if not any(each.is_called(name) for each in found)):
            host.note(f"`gate` names {name}, and the host has no such worker yet")
        for worker in dict.fromkeys(each for each in (*found, *settings.awaited) if each.unit):
            yield from behind_gate(host, worker, settings)
            if self.gate is None and not settings.gates(worker):
                host.note(f"{worker.name} is on this host, and is not gated unless `gate` names it")


@dataclass(frozen=True, kw_only=True)
class Code(Role):
    def changes(self, host: Host) -> Iterator[Change]:
        if not setup.code_is_current():
            yield Change(f"install hostagent and your checks in {CODE}", setup.install_code)

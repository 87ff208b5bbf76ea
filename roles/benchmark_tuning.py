from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from hostagent import Change, Failure, Host, Role
from hostagent.system import cpus
from hostagent.system.controls import write

from ._support.drivers import isolation, kernel
from ._support.files import edit
from ._support.units import systemd
from ._support.units.gating import HEAD, drop_in
from .directory import Directory
from .file import File
from .service import Service
from .sysctl import Sysctl

_CPUS = cpus.FOLDER
_SMT, _HUGE_PAGES = _CPUS / "smt/control", Path("/sys/kernel/mm/transparent_hugepage/enabled")
_UNIT, _SCRIPT = "hostagent-tuning.service", "/etc/hostagent/tuning.sh"
_UNIT_TEXT = f"""\
# Written by hostagent's `benchmark_tuning` role.
[Unit]
Description=hostagent benchmark tuning
After=systemd-modules-load.service ondemand.service cpufrequtils.service cpupower.service tuned.service
After=nvidia-persistenced.service
Before=hostagent-bench.service hostagent-bootstrap.service
ConditionVirtualization=!container

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh {_SCRIPT}

[Install]
WantedBy=multi-user.target
"""
_FORMAT = "# Format 2"
# A benchmark locks that folder while it measures. The kernel drops the lock if it dies.
_WAIT = HEAD + "[Service]\nExecStartPre=-+/usr/bin/flock --shared {lock} true\nTimeoutStartSec=infinity\n"
_NOISY_TIMERS = (
    *("apt-daily", "apt-daily-upgrade", "dnf-makecache", "dnf-automatic", "fwupd-refresh", "motd-news", "man-db"),
    *("fstrim", "e2scrub_all", "plocate-updatedb", "mlocate-updatedb", "mdcheck_start", "raid-check"),
)


@dataclass(frozen=True)
class _Knob:
    name: str
    wanted: str
    # What to write, for each wildcard under / that may name the control.
    controls: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class BenchmarkTuning(Role):
    """Make timings steady, now and after a reboot. Each benchmark result records these settings as it finds them.

    A control that the host lacks, as most virtual machines do, gives a note. In a container none is touched.
    """

    governor: str = "performance"
    """The CPU frequency governor. Empty leaves it as it is."""
    turbo: bool | None = False
    """Whether CPUs may run above their base frequency."""
    smt: bool | None = None
    """Whether each core runs two threads. Left as it is if omitted."""
    huge_pages: Literal["always", "madvise", "never"] | None = None
    """Transparent huge pages. Left as it is if omitted."""
    reserved_huge_pages: int | None = None
    """How many huge pages to set aside. Left as it is if omitted."""
    quiet_timers: bool = True
    """Have the timers that use the disk or the CPUs wait while hostagent measures: package updates, TRIM, scrubs
    and indexing."""
    reserved_cpus: str | None = None
    """CPUs that only [`quiet`](../how-to/quiet.md) may use, such as `"2-15"`. Give whole cores. Empty frees them."""
    interrupt_cpus: str | None = None
    """The CPUs that take interrupts. Default: those that are not reserved, if any are. It turns irqbalance off."""
    gpu_clock: int | None = None
    """Lock the clock of every NVIDIA GPU at this many MHz. 0 unlocks it. Left as it is if omitted."""

    def __post_init__(self) -> None:
        if self.governor:
            edit.check_name(self.governor)
        if not cpus.parse_list(self.reserved_cpus or "").isdisjoint(cpus.parse_list(self.interrupt_cpus or "")):
            raise Failure("`interrupt_cpus` names a reserved CPU.", "Give the interrupts other CPUs.")
        if (self.gpu_clock or 0) < 0:
            raise Failure(f"`gpu_clock` is {self.gpu_clock}.", "Give MHz, or 0 to unlock.")

    def subject(self) -> str:
        return ""

    def changes(self, host: Host) -> Iterator[Change | Role]:
        knobs = list(self._knobs())
        if kernel.is_borrowed():
            host.note("this host has no kernel of its own, so the settings were saved but not made")
        else:
            for knob in knobs:
                yield from _turn(host, knob)
            for setting in self._settings():
                yield from setting.changes(host)
        if self.reserved_huge_pages is not None:
            yield Sysctl(values={"vm.nr_hugepages": self.reserved_huge_pages})
        if (self.reserved_cpus or self.interrupt_cpus) and host.which("irqbalance"):
            yield Service(name="irqbalance", enabled=False, state="stopped")
        yield from self._timers(host)
        yield File(path=_SCRIPT, content=_boot_script(knobs, self._settings()), owner="0", mode=0o644)
        yield File(path=f"/etc/systemd/system/{_UNIT}", content=_UNIT_TEXT, owner="0", mode=0o644)
        yield Service(name=_UNIT, enabled=True)

    def _timers(self, host: Host) -> Iterator[Change | Role]:
        # Up to 0.2.0 the role masked them for good.
        were_masked = self.quiet_timers and _FORMAT not in (host.files.read_text(_SCRIPT) or _FORMAT)
        if self.quiet_timers:
            yield Directory(path=f"{host.state_folder}/results")
        for name in _NOISY_TIMERS:
            timer = f"{name}.timer"
            if not any(Path(top, "lib/systemd/system", timer).exists() for top in ("/usr", "/")):
                continue
            wait = _WAIT.format(lock=f"{host.state_folder}/results")
            yield from drop_in(host, f"{name}.service", "hostagent-quiet.conf", wait if self.quiet_timers else None)
            if were_masked and systemd.file_state(host, timer) == "masked":
                yield Change(f"unmask {timer}", partial(_unmask, host, timer))

    def _knobs(self) -> Iterator[_Knob]:
        if self.smt is not None:  # first, as it decides which CPUs there are
            yield _Knob("SMT", _word(self.smt), {str(_SMT): _word(self.smt)})
        if self.governor:
            yield _Knob("the governor", self.governor, {f"{_CPUS}/cpufreq/policy*/scaling_governor": self.governor})
        if self.turbo is not None:
            controls = {"intel_pstate/no_turbo": not self.turbo, "cpufreq/boost": self.turbo}
            yield _Knob("turbo", _word(self.turbo), {f"{_CPUS}/{name}": str(int(on)) for name, on in controls.items()})
        if self.huge_pages:
            yield _Knob("transparent huge pages", self.huge_pages, {str(_HUGE_PAGES): self.huge_pages})

    def _settings(self) -> Iterator[isolation.Setting]:
        reserved = cpus.parse_list(self.reserved_cpus or "")
        if self.reserved_cpus is not None:
            yield isolation.Reservation(reserved)
        if self.interrupt_cpus:
            yield isolation.Interrupts(cpus.parse_list(self.interrupt_cpus))
        elif reserved:
            yield isolation.Interrupts(cpus.online() - reserved)
        if self.gpu_clock is not None:
            yield isolation.GpuClock(self.gpu_clock)


def _unmask(host: Host, timer: str) -> None:
    host.run(["systemctl", "unmask", "--", timer])
    if host.systemd_running and systemd.file_state(host, timer) == "enabled":
        host.run(["systemctl", "start", "--no-block", "--", timer])


def _word(on: bool) -> str:
    return "on" if on else "off"


def _current(path: Path) -> str | None:
    """None for a CPU that is offline, and for SMT where there is none."""
    text = kernel.read(path)
    if text is None or text in ("notsupported", "notimplemented"):
        return None
    return "off" if text == "forceoff" else text.partition("[")[2].partition("]")[0] or text


def _turn(host: Host, knob: _Knob) -> Iterator[Change]:
    controls = {path: value for pattern, value in knob.controls.items() for path in Path("/").glob(pattern[1:])}
    live = {path: found for path in controls if (found := _current(path)) is not None}
    if not live:
        host.note(f"this host has no control for {knob.name}")
    if wrong := {path: controls[path] for path, found in live.items() if found != controls[path]}:
        yield Change(f"set {knob.name} to {knob.wanted}", partial(_write, knob, wrong))


def _write(knob: _Knob, values: dict[Path, str]) -> None:
    for path, value in values.items():
        try:
            write(path, value)
            reason = "" if _current(path) == value else "it did not change"
        except OSError as error:
            reason = str(error.strerror)
        if reason:
            offered = kernel.read(path.with_name("scaling_available_governors"))
            fix = f"Choose from: {offered}." if offered else "The firmware or the kernel's command line may fix it."
            raise Failure(f"the kernel refused to set {knob.name} to {knob.wanted}: {reason}.", fix)


def _boot_script(knobs: list[_Knob], settings: Iterable[isolation.Setting]) -> str:
    head = (
        "# Written by hostagent's `benchmark_tuning` role. A control that this host lacks is skipped.\n"
        f"{_FORMAT}\n"
        'turn() { value=$1; shift; for control; do grep -qsv ^not "$control" || continue; '
        'echo "$value" >"$control" || failed=1; done; }\n'
    )
    lines = [f"turn {value} {pattern}\n" for knob in knobs for pattern, value in knob.controls.items()]
    lines += [f"(\nset -e\n{setting.script()})\ntest $? = 0 || failed=1\n" for setting in settings]
    return f'{head}{"".join(lines)}exit "${{failed:-0}}"\n'

import contextlib
import grp
import os
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from hostagent import AbsolutePath, ByteCount, Change, Failure, Host, Require, Role, Watched
from hostagent.base.paths import RESULTS
from hostagent.bench import installation, results
from hostagent.bench.installation import USER
from hostagent.bench.probes import users_code
from hostagent.bench.request import REQUEST, Installed, Request
from hostagent.bench.standing import standing
from hostagent.health.gate import record

from ._support.accounts.tools import find_account
from ._support.measuring import libraries, tools_to_measure
from ._support.units import systemd
from ._support.units.own_units import unit_file
from .check import Check
from .directory import Directory
from .file import File
from .service import Service
from .symlink import Symlink
from .user import User

_SERVICE, _TIMER = "hostagent-bench.service", "hostagent-bench.timer"
_PUBLIC_COMMAND = "/usr/local/bin/hostagent"


@dataclass(frozen=True, kw_only=True)
class Benchmark(Role):
    """Install the `hostagent` command and the benchmark service, and see that the host has a passing result.

    The suite runs again unless `hostagent status` calls the host passing with these parameters. With a GPU it
    installs the CuPy and KvikIO that match the driver. With no systemd running, the suite runs directly.
    """

    dir: AbsolutePath = "/var/lib/hostagent-bench"
    """The folder to measure. If it exists and the benchmark's user may not write there, a subfolder is made."""
    size: ByteCount = 1 << 30
    """Of the scratch file."""
    engine: Literal["auto", "all", "posix", "libaio", "io_uring", "kvikio", "cufile"] = "auto"
    """As `bench --engine`. The service has no PyTorch."""
    target: Literal["auto", "gpu", "host"] = "auto"
    """`auto` is the GPU if there is one."""
    gpu: int | tuple[int, ...] = ()
    """A GPU's number, or several to run at once. Default: 0."""
    schedule: str = "daily"
    """When the timer runs it, as `OnCalendar`, up to 10 minutes late. Empty: never."""
    floor: Mapping[str, float] = field(default_factory=dict)
    """The least for each case in MiB/s, such as `{ seq_4m = 2000 }`, and for each probe in its own unit. Where lower
    is better, it is the most."""
    model: AbsolutePath | None = None
    """A safetensors model on the host, as `bench --model`. hostagent's own load of it is the case `model_load`. The
    user `hostagent-bench` must be able to read it."""
    probes: tuple[str, ...] = ()
    """More probes to run after the storage, such as your own in `probes/`."""
    seconds: float = 1
    """The length of each sample."""
    timeout: int = 3600
    """Seconds after which a run is stopped."""
    metrics_dir: AbsolutePath | None = None
    """node_exporter's textfile folder, which gets `hostagent.prom`. Default: `/var/lib/prometheus/node-exporter` if
    it exists, else `/var/lib/hostagent`."""

    def __post_init__(self) -> None:
        self._request(self.dir).check_floor()
        systemd.escape(self.dir + self.schedule + (self.model or ""))
        if self.size < 4 << 20 or self.timeout <= 0:
            raise Failure("`size` must be at least 4M, and `timeout` above 0.", "Mend the number.")

    def changes(self, host: Host) -> Iterator[Change | Require | Role | Watched]:
        systemd.check_schedule(host, self.schedule)
        installed = Installed(self._request(self._scratch_folder(host)), self.metrics_dir, self.schedule)
        yield from self._software(host, installed.request)
        yield from self._old_metrics(host)
        yield from self._units(host, installed)
        host.leave_for_first_boot("each host is measured for itself")
        if not (standing(installed, host.note, host.facts).passing or _waits_for_idle()):
            yield Change("run the benchmark", partial(self._run, host))
        elif host.systemd_running and systemd.show(_SERVICE)["ActiveState"] == "failed":  # a floor was lowered
            yield Change(f"clear the failure of {_SERVICE}", partial(host.run, ["systemctl", "reset-failed", _SERVICE]))
        if _waits_for_idle() and not standing(installed, host.note, host.facts).result:
            host.note("the host has work, so the benchmark runs when it is idle")
            return
        yield Require("the benchmark passes", partial(self._passes, host, installed))

    def _request(self, folder: str) -> Request:
        code = users_code() if self.probes else ""
        gpus = [self.gpu] if isinstance(self.gpu, int) else list(self.gpu)
        return Request(
            folder,
            self.size,
            self.engine,
            self.target,
            gpus,
            self.seconds,
            dict(self.floor),
            list(self.probes),
            code,
            self.model or "",
        )

    def _scratch_folder(self, host: Host) -> str:
        """A folder that was there before keeps its owner."""
        found = host.files.stat_folder(self.dir)
        if not found or found.st_mode & stat.S_IWOTH or found.st_uid == getattr(find_account(USER), "pw_uid", None):
            return self.dir
        return os.path.join(self.dir, USER)

    def _software(self, host: Host, request: Request) -> Iterator[Change | Require | Role]:
        gpus = [] if self.target == "host" else host.facts.gpus
        installation.libraries(gpus)  # refuses a GPU with no driver, before anything is installed
        yield tools_to_measure()
        # Some distributions open the GPU's devices only to these groups.
        groups = tuple(each.gr_name for each in grp.getgrall() if each.gr_name in ("video", "render")) if gpus else ()
        yield User(name=USER, system=True, groups=groups)
        if request.dir != self.dir or not host.files.stat_folder(request.dir):
            yield Directory(path=request.dir, owner=USER)
        yield Directory(path=str(RESULTS), owner=USER, mode=0o755)
        yield from libraries(gpus)
        if not installation.is_current():
            yield Change(f"install hostagent and build its core in {installation.CODE}", installation.install)
        for path, module in (installation.COMMAND, "tasks._program"), (installation.SERVICE, "service.bench"):
            yield File(path=str(path), content=installation.script(f"hostagent.{module}"), mode=0o755)
        if os.path.exists(_PUBLIC_COMMAND) and host.files.link_target(_PUBLIC_COMMAND) != str(installation.COMMAND):
            host.note(f"{_PUBLIC_COMMAND} was installed some other way, and stays; ours is {installation.COMMAND}")
        else:
            yield Symlink(path=_PUBLIC_COMMAND, target=str(installation.COMMAND))
        yield Require(f"{USER} may write in {request.dir}", partial(_may_write, host, request.dir))
        yield Check(require=("o_direct", *(("cuda", "cupy") if gpus else ())), dir=request.dir)

    def _old_metrics(self, host: Host) -> Iterator[Change]:
        with contextlib.suppress(Failure):  # a damaged request is about to be replaced
            folder = getattr(Installed.load(), "metrics_dir", None)
            if folder not in (None, self.metrics_dir) and host.files.stat(old := f"{folder}/hostagent.prom"):
                yield Change(f"remove {old}", partial(host.files.remove, old))

    def _units(self, host: Host, installed: Installed) -> Iterator[Change | Role | Watched]:
        request = installed.request
        yield File(path=str(REQUEST), content=installed.text(), mode=0o644)
        yield unit_file(
            host,
            _SERVICE,
            user=USER,
            program=installation.SERVICE,
            folder=" ".join(map(systemd.quote, filter(None, (request.dir, request.model)))),
            writable=" ".join(systemd.quote(f"-{path}") for path in (request.dir, RESULTS, installation.CACHE)),
            environment=installation.ENVIRONMENT,
            timeout=self.timeout,
        )
        yield from systemd.reloading(host, _SERVICE)
        yield Watched(unit_file(host, _TIMER, schedule=systemd.escape(self.schedule or "daily")))
        yield Service(name=_TIMER, enabled=bool(self.schedule), state="running" if self.schedule else "stopped")

    def _run(self, host: Host) -> None:
        before = results.own_files(RESULTS)[-1:]
        if host.systemd_running:
            if systemd.show(_SERVICE)["ActiveState"] == "activating":  # with other parameters, perhaps
                systemd.run_job(host, "start", _SERVICE, self.timeout + 120)
            host.run(["systemctl", "reset-failed", _SERVICE], check=False)
            state = systemd.run_job(host, "start", _SERVICE, self.timeout + 120)
            said = systemd.log_tail(host, _SERVICE, state["InvocationID"])
        else:
            host.note("systemd is not running, so the benchmark ran directly")
            said = self._run_directly(host)
        if results.own_files(RESULTS)[-1:] == before and not _waits_for_idle():
            raise Failure(f"the benchmark gave no result:\n{said}")

    def _run_directly(self, host: Host) -> str:
        program, environment = str(installation.SERVICE), installation.ENVIRONMENT
        try:
            host.run([program, "prepare"])
            return host.run([program], user=USER, env=environment, timeout=self.timeout, check=False).tail()
        finally:
            host.run([program, "metrics"], check=False)

    def _passes(self, host: Host, installed: Installed) -> bool:
        found = standing(installed, host.note, host.facts)
        if found.result:
            host.attach("benchmark", found.result)
        if found.is_at_fault:
            raise Failure("\n".join(found.reasons), "Mend the host or lower the floor; the next run measures again.")
        for doubt in found.reasons:
            host.note(f"{doubt} The next run measures again")
        return True


def _waits_for_idle() -> bool:
    """Whether the gate has put a run off."""
    return _SERVICE in record.load().due


def _may_write(host: Host, folder: str) -> bool:
    if not host.run(["test", "-w", folder, "-a", "-x", folder], user=USER, check=False).ok:
        fix = f"Let it enter each folder on the way (`namei -l {folder}` shows them), or choose another `dir`."
        raise Failure(f"the user {USER} cannot write in {folder}.", fix)
    return True

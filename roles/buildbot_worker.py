import os
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any

from hostagent import AbsolutePath, Change, Failure, Host, Parsed, Require, Role, Watched
from hostagent.health import conditions
from hostagent.health.settings import Settings
from hostagent.health.workers import _marks, buildbot

from ._support.accounts.tools import find_account
from ._support.units import systemd, worker_health
from ._support.units.gating import behind_gate, drop_in
from ._support.units.own_units import without_unit
from ._support.units.stopping import Stopping
from ._support.units.systemd import UNITS
from .absent import Absent
from .directory import Directory
from .file import File
from .packages import Packages
from .service import Service
from .user import User, was_interrupted
from .venv import Venv

_MASTER = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+))(?::([0-9]{1,5}))?")
_TOOLS = {"Compiler": ("c++", "cc", "clang++"), "Linker": ("ld",), "CMake": ("cmake",)}


def _address(master: str) -> tuple[str, int]:
    match = _MASTER.fullmatch(master)
    if not match or not 0 < int(match[3] or 9989) < 65536:
        cause = f"`{master}` is not a master's address." if master else "no master is named."
        raise Failure(cause, 'Give "host:port", with the port that workers use.')
    return match[1] or match[2], int(match[3] or 9989)


def _checked_master(written: object) -> str:
    _address(master := str(written).strip())
    return master


@dataclass(frozen=True, kw_only=True)
class WorkerSoftware(Role):
    version: str

    @property
    def venv(self) -> str:
        return f"/opt/hostagent-worker/{self.version}"

    def changes(self, host: Host) -> Iterator[Role | Watched]:
        if uses_apt := bool(host.which("apt-get")):
            yield Packages(install=("python3-venv",))
        python = None if uses_apt else sys.executable  # the RHEL family's own python3 is older than the agent's
        yield Watched(Venv(path=self.venv, python=python, packages=(f"buildbot-worker=={self.version}",)))


@dataclass(frozen=True, kw_only=True)
class BuildbotWorker(Role):
    """Keep a Buildbot worker attached to its master, as the unit `hostagent-worker-NAME.service`.

    The step succeeds once this start of the worker is ready. A changed worker finishes its builds and restarts; an
    unchanged one is left alone. Make it the last step: a run that fails stops the worker that it started.
    """

    basedir: AbsolutePath
    """The worker's folder. It may be on a tmpfs, given `bootstrap` or a startup script."""
    master: Annotated[str, Parsed("text", _checked_master)]
    """`host:port`. The default port is 9989."""
    name: str | None = None
    """The name that the master knows. Default: the short host name."""
    password: str = field(repr=False)
    """Such as `"{{ secrets.worker_password }}"`. It is written to `buildbot.tac` alone, mode 0600."""
    admin: str = ""
    """`info/admin`: who looks after this worker."""
    info: str | tuple[str, ...] = ()
    """Your own lines for `info/host`. The system, kernel, compiler, linker, cmake, CPU and GPUs follow them."""
    user: str = "buildbot"
    """Who runs the builds. Made if missing."""
    env: Mapping[str, str] = field(default_factory=dict)
    """The builds' environment. The master receives it, less each variable that holds a secret."""
    version: str = "4.3.0"
    """Of buildbot-worker, which gets a virtual environment under /opt/hostagent-worker."""
    unit_options: Mapping[str, str] = field(default_factory=dict)
    """More settings for the unit's [Service], such as `{ LimitNOFILE = 65536 }`."""
    watch: tuple[str, ...] = ()
    """Earlier steps whose change restarts the worker."""
    ready_timeout: float = 120
    """Seconds to wait for the master to accept the worker."""
    stop_timeout: int = 0
    """Seconds that running builds get to finish, at a restart, `drain` or shutdown. 0 is no limit."""

    def __post_init__(self) -> None:
        systemd.escape(self.basedir + self.user + "".join(self.unit_options.values()))
        if any(value.endswith("\\") for value in self.unit_options.values()):
            raise Failure("a value in `unit_options` ends in a backslash, which would join two lines.", "Remove it.")
        if self.name is not None and not (self.name.strip() and self.name.isprintable() and len(self.name) <= 100):
            raise Failure("`name` is empty, too long, or not one line.", "Write the name that the master knows.")
        if not self.password:
            raise Failure("`password` is empty.", "Give the one that the master knows.")
        if not re.fullmatch(r"[0-9][\w.]*", self.version):
            raise Failure(f"`{self.version}` is not a version.", 'Write one such as "4.3.0".')
        for key in *self.env, *self.unit_options:
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", key):
                raise Failure(f"`{key}` cannot name a variable or a setting.", "Use letters, digits and `_`.")
        if self.ready_timeout <= 0 or self.stop_timeout < 0:
            raise Failure("`ready_timeout` must be above 0, and `stop_timeout` 0 or more.", "Mend the number.")

    @classmethod
    def for_image(cls, known: Mapping[str, Any], unknown: Collection[str]) -> Role | None:
        return None if "version" in unknown else WorkerSoftware(version=known.get("version", cls.version))

    def changes(self, host: Host) -> Iterator[Change | Require | Role | Watched]:
        host.secrets.add(self.password)
        software = WorkerSoftware(version=self.version)
        yield from software.changes(host)
        host.leave_for_first_boot("each host has its own worker")
        if not find_account(self.user) or was_interrupted(host, self.user):
            yield User(name=self.user)
        name = self.name or host.facts.hostname
        unit = buildbot.unit_name(name)
        yield from self._retire_earlier_selves(host, unit)
        yield from self._folder(host, name)
        yield from self._unit(host, name, unit, software.venv)
        if host.systemd_running:
            yield from self._running(host, name, unit)
        else:
            host.note(f"systemd is not running, so {unit} was not started")

    def _retire_earlier_selves(self, host: Host, unit: str) -> Iterator[Change | Role]:
        """A worker that was renamed or baked into an image would go on, and one that moved would leave its password."""
        folders = {other: buildbot.basedir_of(other) for other in buildbot.installed()}
        earlier = folders.pop(unit, None)
        if earlier and earlier not in folders.values() and os.path.realpath(earlier) != os.path.realpath(self.basedir):
            yield Absent(path=f"{earlier}/buildbot.tac")
        for other in (other for other in folders if folders[other] == self.basedir):
            yield from without_unit(host, other)
            yield from drop_in(host, other, conditions.WORKER_DROP_IN, None)
            yield Absent(path=_environment_file(other))

    def _folder(self, host: Host, name: str) -> Iterator[Role | Watched]:
        yield Directory(path=self.basedir, owner=self.user)
        yield Directory(path=f"{self.basedir}/info", owner=self.user)
        server, port = _address(self.master)
        values = {"basedir": self.basedir, "server": server, "port": port, "name": name, "password": self.password}
        private = [key for key, value in self.env.items() if host.secrets.masked(value) != value]
        literals = {key: ascii(value) for key, value in values.items()}
        tac = systemd.from_template(host, "buildbot.tac", private=private, **literals)
        tac_file = File(path=f"{self.basedir}/buildbot.tac", content=tac, owner=self.user, mode=0o600)
        before = None if host.files.link_target(tac_file.path) else host.files.read_text(tac_file.path)
        yield tac_file if _settings_in(before or "") == _settings_in(tac) else Watched(tac_file)
        own = [self.info] if isinstance(self.info, str) else self.info
        # The master shows these on its web pages.
        lines = [host.secrets.masked(line.rstrip()) for line in own]
        pages = {"admin": [host.secrets.masked(self.admin)], "host": [*lines, *[""] * bool(lines), *_describe(host)]}
        for page, content in pages.items():
            text = "\n".join([*content, ""])
            yield Watched(File(path=f"{self.basedir}/info/{page}", content=text, owner=self.user, mode=0o644))

    def _unit(self, host: Host, name: str, unit: str, venv: str) -> Iterator[Change | Require | Role | Watched]:
        # Not in the unit, which every user can read.
        quoted = {key: re.sub(r'([\\"$`])', r"\\\1", value) for key, value in self.env.items()}
        environment = "".join(f'{key}="{value}"\n' for key, value in quoted.items())
        yield Watched(File(path=_environment_file(unit), content=environment, mode=0o600))
        text = systemd.from_template(
            host,
            "hostagent-worker.service",
            name=systemd.escape(name).replace("\\", "/"),
            user=systemd.escape(self.user),
            basedir=systemd.escape(self.basedir),
            mounts=systemd.quote(self.basedir),
            environment=_environment_file(unit),
            runtime=unit.removesuffix(".service"),
            venv=venv,
            options={key: re.sub(r"%(?![A-Za-z%])", "%%", value) for key, value in self.unit_options.items()},
        )
        if host.secrets.are_in("\n".join(self.unit_options.values())):
            raise Failure("`unit_options` holds a secret, and every user can read a unit.", "Pass it in `env`.")
        # First, so that the unit is never without its conditions or its way to stop.
        stopping = Stopping(unit, "SIGHUP", None, self.stop_timeout)
        yield from stopping.files(host)
        unit_file = File(path=f"{UNITS}/{unit}", content=text, mode=0o644)
        is_same_process = _of_the_process(host.files.read_text(unit_file.path) or "") == _of_the_process(text)
        yield unit_file if is_same_process else Watched(unit_file)
        yield from behind_gate(host, buildbot.Buildbot(unit, unit), Settings.installed())
        # Its restart is left out, since that would not wait for the worker to be ready.
        for change in Service(name=unit, enabled=True).changes(host):
            if change.description not in (f"restart {unit}", f"have {unit} start later"):
                yield change
        yield from stopping.in_effect(host)

    def _running(self, host: Host, name: str, unit: str) -> Iterator[Change | Require]:
        if (held := systemd.held_back(host, unit)) is not None:
            yield from held
            return
        log = f"{self.basedir}/twistd.log"
        wait = partial(worker_health.wait_until_ready, host, unit, name, self.master, log, self.ready_timeout)
        active = systemd.show(unit)["ActiveState"] == "active"
        if active and not host.triggered:
            yield Require(f"{name} is attached to {self.master}", wait)
        else:
            description = f"restart {name}, after its running builds" if active else f"start {name}"
            yield Change(description, partial(self._start, host, unit, wait, was_active=active))

    def _start(self, host: Host, unit: str, wait: Callable[[], bool], *, was_active: bool) -> None:
        def stop() -> None:
            conditions.admitted_mark(unit).unlink(missing_ok=True)
            systemd.stop_soon(host, unit)
            host.note(f"{unit} is being stopped, so that a host that failed takes no builds")

        _marks.unmark(unit)
        systemd.admit(host, unit)
        host.run(["systemctl", "reset-failed", "--", unit], check=False)
        systemd.run_job(host, "restart", unit, 300)
        try:
            wait()
        except Failure:
            stop()
            raise
        if not was_active:
            host.on_failure(stop)


def _of_the_process(unit_text: str) -> list[str]:
    """When a unit may start, and how it stops, can change with no restart."""
    return [line for line in unit_text.splitlines() if not line.startswith(("#", "Condition", "Kill", "TimeoutStop"))]


def _settings_in(tac: str) -> list[str]:
    """A new release's code can wait for the worker's next start."""
    return re.findall(r"(?m)^\w+ = .*", tac)


def _environment_file(unit: str) -> str:
    return f"/etc/hostagent/{unit.removesuffix('.service')}.env"


def _describe(host: Host) -> Iterator[str]:
    """Nothing here may differ from run to run, or the worker would be restarted each time."""
    facts = host.facts
    yield f"System: {facts.os.name}, {facts.arch}"
    yield f"Kernel: Linux {facts.kernel}"
    for label, programs in _TOOLS.items():
        program = next(filter(None, map(host.which, programs)), None)
        said = host.run([program, "--version"], check=False).stdout if program else ""
        yield f"{label}: {(said.splitlines() or ['not installed'])[0]}"
    model = re.search(r"^Model name:\s*(.+)", host.run(["lscpu"], check=False).stdout, re.MULTILINE)
    yield f"CPU: {os.cpu_count()} x {model[1] if model else facts.arch}"
    yield f"GPU: {', '.join(gpu['name'] for gpu in facts.gpus) or 'none'}"

"""What `plan` says of the things that deleted steps left, and how `--prune` removes them."""

import glob
import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hostagent import Change, Host, Role
from hostagent.agent.engine.ledger import Leftover
from hostagent.health import conditions, settings
from hostagent.health.workers import Workers, _marks
from hostagent.system.sshd import SshdSettings

from ..mount import Mount
from .disks import fstab
from .units import systemd
from .units.gating import drop_in, without_gate
from .units.systemd import UNITS

# Those that start others come first.
_KINDS_OF_UNIT = "timer", "path", "socket", "automount", "service", "target", "mount"
_UNIT = re.compile(rf"{UNITS}/([^/]+\.({'|'.join(_KINDS_OF_UNIT)}))")
# A unit's own TimeoutStopSec ends the wait long before this does.
_STOP_SECONDS = 7 * 86400
_MOST_NAMED = 8
_IN_MEMORY = "tmpfs", "ramfs"
_SSHD_FILES = "authorizedkeysfile|authorizedprincipalsfile|trustedusercakeys|hostkey|hostcertificate|revokedkeys"
_SSHD_WAYS_IN = (
    rf"(?im)^\s*({_SSHD_FILES}|authorized\w+|port|listenaddress|allow(users|groups)"
    r"|(permitrootlogin|\w+authentication)\W+yes)\b"
)


@dataclass(frozen=True, kw_only=True)
class Prune(Role):
    leftovers: Sequence[Leftover]
    # False only lists them.
    removing: bool

    def changes(self, host: Host) -> Iterator[Change | Role]:
        reasons = {each: self._reason_to_stay(host, each) for each in self.leftovers if _is_there(host, each)}
        # A unit that stays needs the script or the settings that came with it.
        staying = {step: each.path for each in reasons if reasons[each] and _unit(each) for step in each.steps}
        going, noted = [], dict[tuple[str, str | None], list[Leftover]]()
        for each, reason in reasons.items():
            reason = reason or next((f"{staying[step]} stays" for step in each.steps if step in staying), None)
            if reason or not self.removing:
                noted.setdefault((min(each.steps), reason), []).append(each)
            else:
                going.append(each)
        for (step, reason), alike in noted.items():
            for what in _named(alike):
                left = f"the step `{step}` is gone, and left {what}"
                host.note(f"{left}, which stays because {reason}" if reason else f"{left}: --prune removes it")
        if any(each.path == str(settings.FILE) for each in going):
            yield from without_gate(host)
        for folder, name in (os.path.split(each.path) for each in going):
            if name.endswith("hostagent-worker.conf"):  # the gate will not start a unit that is no worker any more
                yield from drop_in(host, os.path.basename(folder).removesuffix(".d"), conditions.GATE_DROP_IN, None)
        units = sorted(filter(None, map(_unit, going)), key=lambda unit: _KINDS_OF_UNIT.index(unit.rpartition(".")[2]))
        for unit in units:
            yield from _retirement(host, unit)
        for alike in _by_step(each for each in going if not each.is_mount):
            batches = [alike] if len(alike) > _MOST_NAMED else [[each] for each in alike]
            for batch in batches:
                yield Change(f"remove {_named(batch)[0]}", partial(_remove, host, batch))
        if host.systemd_running and any(each.path.startswith(f"{UNITS}/") for each in going):
            yield Change("reload systemd", partial(_reload, host, units))
        for mount in sorted((each for each in going if each.is_mount), key=lambda each: each.path, reverse=True):
            if mount.was_mounted:
                yield _unlisting(host, mount.path)
            else:
                yield from Mount(path=mount.path, state="absent").changes(host)

    def _reason_to_stay(self, host: Host, leftover: Leftover) -> str | None:
        path, unit = leftover.path, _unit(leftover)
        if leftover.others:
            return f"{leftover.others[0]} keeps it too"
        if leftover.needed_by:
            return f"a step still uses {leftover.needed_by}"
        if leftover.is_edited:
            return "it has been edited"
        if leftover.is_mount and not leftover.was_mounted:
            return "a step works in it" if leftover.is_used else self._reason_to_stay_mounted(host, path)
        if unit:
            for addition in sorted(glob.glob(f"{glob.escape(path)}.d/*.conf")):
                is_ours = os.path.basename(addition).startswith(("hostagent", "zz-hostagent"))
                if not is_ours and all(addition != each.path for each in self.leftovers):
                    return f"{addition} adds to it"
        if unit and unit.endswith(".mount") and host.systemd_running:
            where = systemd.show(unit, "Where")["Where"]
            return self._reason_to_stay_mounted(host, where)
        if path.startswith("/etc/sudoers.d/") and _gives_this_login_sudo(host, path):
            return "the login in use may owe its sudo to it"
        if path.startswith("/etc/ssh/") and _lets_this_login_in(host, path):
            return "the login in use may come in by it"
        return None

    def _reason_to_stay_mounted(self, host: Host, path: str) -> str | None:
        ours = {each.path: each for each in self.leftovers if each.is_mount and not each.was_mounted}
        for mount in host.mounts():
            if mount.path.startswith(f"{path}/") and (
                mount.path not in ours or self._reason_to_stay(host, ours[mount.path])
            ):
                return f"{mount.path} is mounted in it"
            if mount.path == path and mount.type in _IN_MEMORY and os.listdir(path):
                return "it holds files, which are only in memory"
        return None


def _named(leftovers: Sequence[Leftover]) -> list[str]:
    """Each by its path, or many as one."""
    if len(leftovers) > _MOST_NAMED:
        return [f"{len(leftovers):,} files in {os.path.commonpath([each.path for each in leftovers])}"]
    return [f"{'the mount ' * each.is_mount}{each.path}" for each in leftovers]


def _by_step(leftovers: Iterable[Leftover]) -> list[list[Leftover]]:
    steps: dict[str, list[Leftover]] = {}
    for each in sorted(leftovers, key=lambda each: each.path, reverse=True):
        steps.setdefault(min(each.steps), []).append(each)
    return list(steps.values())


def _remove(host: Host, leftovers: Iterable[Leftover]) -> None:
    for each in leftovers:
        host.files.remove(each.path)
        folder = os.path.dirname(each.path)
        if folder.startswith(f"{UNITS}/hostagent-") and os.path.isdir(folder) and not os.listdir(folder):
            host.files.remove(folder)


def _is_there(host: Host, leftover: Leftover) -> bool:
    return bool(fstab.find(fstab.read(host), leftover.path) if leftover.is_mount else host.files.stat(leftover.path))


def _unit(leftover: Leftover) -> str | None:
    """Not a file that only stands in for a package's unit, which goes on without it."""
    if leftover.is_mount or not (match := _UNIT.fullmatch(leftover.path)):
        return None
    return None if any(os.path.exists(f"{top}/lib/systemd/system/{match[1]}") for top in ("", "/usr")) else match[1]


def _unlisting(host: Host, path: str) -> Change:
    return fstab.unlisting(host, path, lambda entry: entry.place == path)


def _retirement(host: Host, unit: str) -> Iterator[Change]:
    if not host.which("systemctl"):
        return
    pattern = re.sub(r"[\\]", r"\\\\", unit).replace("@.", "@*.")
    query = ["systemctl", "list-units", "--plain", "--full", "--no-legend", "--", pattern]
    for line in host.run(query).stdout.splitlines() if host.systemd_running else ():
        name, _, state, *_ = line.split()
        if state not in ("inactive", "failed"):
            yield Change(f"stop {name}", partial(_stop, host, name))
    if "@." in unit or systemd.file_state(host, unit).startswith("enabled"):
        yield Change(f"disable {unit}", partial(host.run, ["systemctl", "disable", "--", unit]))


def _stop(host: Host, unit: str) -> None:
    for worker in Workers().all:
        if unit in (worker.name, worker.unit):
            host.note(f"{unit} takes no new work, and stops once it has none")
            if not conditions.is_worker(unit):  # or its own stop waits
                worker.drain("--prune")
                while worker.busy():
                    time.sleep(0.5)
    systemd.run_job(host, "stop", unit, _STOP_SECONDS)
    _marks.unmark(unit)


def _reload(host: Host, units: Sequence[str]) -> None:
    host.run(["systemctl", "daemon-reload"])
    for unit in units:
        host.run(["systemctl", "reset-failed", "--", unit], check=False)


def _gives_this_login_sudo(host: Host, path: str) -> bool:
    if (login := os.environ.get("SUDO_USER", "root")) == "root" or host.files.link_target(path):
        return login != "root"
    forms = {"-nu": "", "-u": "#", "-nG": "%", "-G": "%#"}
    names = {sign + name for flag, sign in forms.items() for name in host.run(["id", flag, "--", login]).stdout.split()}
    rules = re.sub(r"(?m)^\s*#(?!\d|include).*", "", host.files.read_text(path) or "")
    # An alias, a netgroup or another file may stand for anyone.
    is_indirect = re.search(r"(?m)^\s*([A-Z][A-Z0-9_]*[\s,]|\+|[@#]include)", rules)
    return bool(is_indirect or names.intersection(re.findall(r"[%#\w.$-]+", rules)))


def _lets_this_login_in(host: Host, path: str) -> bool:
    if not host.which("sshd"):
        return False
    login = os.environ.get("SUDO_USER", "root")
    sshd = SshdSettings.of(login)
    named = [file.replace("%u", login) for key in _SSHD_FILES.split("|") for file in sshd.get(key)]
    if path in named:
        return True
    is_read = path.startswith("/etc/ssh/sshd_config") and os.path.isfile(path)
    return is_read and bool(re.search(_SSHD_WAYS_IN, Path(path).read_text(errors="replace")))

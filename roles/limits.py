import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from hostagent import Change, Failure, Host, Missing, Role, Size

from ._support.drivers import kernel
from ._support.files import edit
from ._support.units import systemd

_FILE = "/etc/security/limits.d/zz-hostagent.conf"
_SIZES = "as", "core", "data", "fsize", "memlock", "msgqueue", "stack"
_COUNTS = "locks", "nofile", "nproc", "rtprio", "sigpending"
# None is no limit.
_Limit = int | None


@dataclass(frozen=True, kw_only=True)
class Limits(Role):
    """Keep resource limits for logins, and for systemd services, which logins' limits do not reach.

    They hold for every new login or start, now and after a reboot. To restart a service, `watch` this step.
    """

    values: Mapping[str, str]
    """Such as `{ nofile = 65536, memlock = "unlimited", stack = "8M:64M" }`. A pair is soft, then hard.
    A size needs its unit."""
    users: tuple[str, ...] = ("*", "root")
    """Names, `@group` or `*`. Default: everyone, root included."""
    services: tuple[str, ...] = ()
    """Services that get the limits too."""

    def __post_init__(self) -> None:
        self._limits()
        for user in self.users:
            if not re.fullmatch(r"\*|@?\w[\w.-]*\$?", user, re.ASCII):
                raise Failure(f"{user!r} is not a user.", "Write a name, `@group` or `*`.")
        for service in self.services:
            edit.check_name(service, "_-.@")

    def subject(self) -> str:
        return ", ".join(self.values)

    def changes(self, host: Host) -> Iterator[Change]:
        limits, most = self._limits(), int(kernel.read("/proc/sys/fs/nr_open") or 1 << 20)
        if any(limit and limit > most for limit in limits.get("nofile", ())):
            cause = f"`nofile` is above this kernel's fs.nr_open, {most}, and logins would fail."
            raise Missing(cause, "Lower it, or raise fs.nr_open in an earlier `sysctl` step.")
        lines = {
            f"{user} {kind} {item}": f"{user} {kind} {item} {_for_pam(item, limit)}"
            for user in self.users
            for item, pair in limits.items()
            for kind, limit in zip(("soft", "hard"), pair, strict=True)
        }
        yield from edit.keyed_lines(host, _FILE, lines, lambda line: " ".join(line.split()[:3]))
        for service in self.services:
            yield from _service_changes(host, f"{service.removesuffix('.service')}.service", limits)

    def _limits(self) -> dict[str, tuple[_Limit, _Limit]]:
        limits = {}
        for name, written in self.values.items():
            if (item := name.lower()) not in (*_SIZES, *_COUNTS):
                raise Failure(f"there is no limit `{name}`.", f"Choose from: {', '.join(sorted(_SIZES + _COUNTS))}.")
            first, _, second = written.partition(":")
            soft, hard = limits[item] = _parse(item, first), _parse(item, second or first)
            if hard is not None and (soft is None or soft > hard):
                raise Failure(f"the soft limit of `{name}` is above the hard one.", "Write soft:hard.")
        return limits


def _parse(item: str, written: str) -> _Limit:
    text = written.strip().lower()
    if text in ("unlimited", "infinity", "-1"):
        return None
    if re.fullmatch(r"[0-9]{1,18}", text) and (item in _COUNTS or not int(text)):
        return int(text)
    # limits.conf counts in KiB and systemd in bytes, so a bare number could mean either.
    if item in _COUNTS or not re.search(r"[a-z]$", text):
        wanted = "a whole number" if item in _COUNTS else 'a size with its unit, such as "64M",'
        raise Failure(f"{written!r} is not a limit for `{item}`.", f'Write {wanted} or "unlimited".')
    return Size.parse(text).amount


def _for_pam(item: str, limit: _Limit) -> str:
    in_kib = item in _SIZES and item != "msgqueue"
    return "unlimited" if limit is None else str(-(-limit // 1024) if in_kib else limit)


def _service_changes(host: Host, unit: str, limits: Mapping[str, tuple[_Limit, _Limit]]) -> Iterator[Change]:
    for item, pair in limits.items():
        value = ":".join("infinity" if limit is None else str(limit) for limit in pair)
        text = f"# Written by hostagent.\n[Service]\nLimit{item.upper()}={value}\n"
        yield from edit.whole_file(host, f"/etc/systemd/system/{unit}.d/hostagent-{item}.conf", text)
    if host.systemd_running and "@." not in unit and systemd.show(unit)["NeedDaemonReload"] == "yes":
        yield Change("reload systemd", partial(host.run, ["systemctl", "daemon-reload"]))

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from hostagent import Change, Failure, Host, Missing, Role
from hostagent.system.controls import write

from ._support.drivers import kernel
from ._support.files import edit

# The last file wins, and this name sorts after the 99-sysctl.conf of distributions.
_FILE = "/etc/sysctl.d/99-zz-hostagent.conf"
_SWAPPED = str.maketrans("./", "/.")


@dataclass(frozen=True, kw_only=True)
class Sysctl(Role):
    """Keep kernel settings, now and after a reboot.

    A value is saved only once the kernel has taken it. In a container it is only saved, and a note says so.
    """

    values: Mapping[str, Any]
    """Such as `{ "vm.swappiness" = 10, "net.ipv4.tcp_rmem" = [4096, 131072, 6291456] }`."""

    def __post_init__(self) -> None:
        self._settings()

    def subject(self) -> str:
        return ", ".join(self._settings())

    def changes(self, host: Host) -> Iterator[Change]:
        settings = self._settings()
        for key, value in settings.items():
            path = f"/proc/sys/{key.translate(_SWAPPED)}"
            live = kernel.read(path)
            if live is not None and _same(live, value):
                continue
            if kernel.is_borrowed():
                host.note(f"this host has no kernel of its own, so {key} was saved but not set")
            elif not os.path.isfile(path):
                fix = "Check the name, or load its module in an earlier `kernel_module` step."
                raise Missing(f"this kernel has no setting {key}.", fix)
            elif live is None:
                raise Failure(f"{key} cannot be read, so it is an action and not a setting.", "Use a `command` step.")
            else:
                yield Change(f"set {key} to {value} (was {' '.join(live.split())})", partial(_set, key, path, value))
        lines = {key: f"{key} = {value}" for key, value in settings.items()}
        yield from edit.keyed_lines(host, _FILE, lines, lambda line: line.partition("=")[0].strip())

    def _settings(self) -> dict[str, str]:
        return {_dotted(key): _as_text(key, value) for key, value in _flattened(self.values)}


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Without quotes, TOML reads vm.swappiness as a table in a table."""
    for key, value in table.items():
        yield from _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def _dotted(key: str) -> str:
    """As sysctl.d has it: if the first separator is a slash, dots are parts of names, as in eth0.100."""
    if not re.fullmatch(r"\w+([./]\w[\w@:-]*)+", key, re.ASCII):
        raise Failure(f"{key!r} is not a kernel setting.", 'Write one such as "vm.swappiness".')
    return key.translate(_SWAPPED) if re.match(r"\w+/", key) else key


def _as_text(key: str, value: Any) -> str:
    words = value if isinstance(value, list) else [value]
    text = " ".join(str(int(word) if isinstance(word, bool) else word) for word in words).strip()
    if not text.replace("\t", " ").isprintable():
        raise Failure(f"the value of {key} holds a line break or a control character.", "Write it on one line.")
    return text


def _same(live: str, wanted: str) -> bool:
    try:
        numbers = [int(word, 0) for word in wanted.split()]
        # A shorter list of numbers leaves the rest as they are.
        return bool(numbers or not live) and [int(word) for word in live.split()][: len(numbers)] == numbers
    except ValueError:
        return live.split() == wanted.split()


def _set(key: str, path: str, value: str) -> None:
    try:
        write(path, value)
    except OSError as error:
        raise Failure(f"the kernel refused {key} = {value}: {error.strerror}.", "Check the value.") from None
    if not _same(live := kernel.read(path) or "", value):
        raise Failure(f"the kernel made {key} {live}, not {value}.", "Choose a value that this host can have.")

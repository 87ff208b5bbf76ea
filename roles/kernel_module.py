import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from hostagent import Change, Failure, Host, Missing, Role
from hostagent.system.controls import write

from ._support.drivers import kernel
from ._support.files import edit
from ._support.running import run_or_advise

_INITRAMFS_TOOLS = ["update-initramfs", "-u", "-k", "all"], ["dracut", "--force", "--regenerate-all"]
_SWITCHES = {"y": "1", "true": "1", "n": "0", "false": "0"}


@dataclass(frozen=True, kw_only=True)
class KernelModule(Role):
    """Keep a kernel module loaded with its options, or blocked, now and after a reboot.

    A module is never unloaded to change an option, since it may drive the network or a disk. What cannot change
    while it runs is left to a later `reboot` step, with a note. In a container only the files are written.
    """

    name: str
    """Such as `br_netfilter`."""
    state: Literal["loaded", "blocked"] = "loaded"
    """A blocked module is unloaded, and `modprobe` refuses it."""
    options: Mapping[str, str] = field(default_factory=dict)
    """Its parameters, such as `{ max_part = 8 }`."""

    def __post_init__(self) -> None:
        edit.check_name(self.name)
        if self.options and self.state == "blocked":
            raise Failure("a blocked module takes no `options`.", "Remove them.")
        for key, value in self.options.items():
            if not re.fullmatch(r"\w[\w.-]*", key, re.ASCII) or not value.isprintable() or {'"', "\\"} & set(value):
                raise Failure(f"modprobe cannot carry the option {key}={value!r}.", "Leave out quotes and backslashes.")

    @property
    def _module(self) -> str:
        return self.name.replace("-", "_")

    def changes(self, host: Host) -> Iterator[Change]:
        if kernel.is_borrowed():
            host.note(f"this host has no kernel of its own, so only the files for {self.name} were written")
            yield from self._settings_file(host)
        elif self.state == "blocked":
            yield from self._block(host)
        else:
            yield from self._load(host)
        text = f"{self._module}\n" if self.state == "loaded" else None
        yield from edit.whole_file(host, f"/etc/modules-load.d/hostagent-{self._module}.conf", text)

    def _settings_file(self, host: Host) -> Iterator[Change]:
        text = None
        if self.state == "blocked":
            text = f"blacklist {self._module}\ninstall {self._module} /bin/false\n"
        elif self.options:
            words = (f'{key}="{value}"' if " " in value else f"{key}={value}" for key, value in self._options().items())
            text = f"options {self._module} {' '.join(words)}\n"
        return edit.whole_file(host, f"/etc/modprobe.d/hostagent-{self._module}.conf", text)

    def _options(self) -> dict[str, str]:
        return {key: {"true": "1", "false": "0"}.get(value, value) for key, value in self.options.items()}

    def _is_loaded(self) -> bool:
        return os.path.exists(f"/sys/module/{self._module}/initstate")

    def _is_built_in(self, host: Host) -> bool:
        listing = kernel.read(f"/lib/modules/{host.facts.kernel}/modules.builtin") or ""
        return f"/{self._module}.ko\n" in listing.replace("-", "_") + "\n"

    def _block(self, host: Host) -> Iterator[Change]:
        if self._is_built_in(host):
            raise Failure(f"{self.name} is built into this kernel, so it cannot be blocked.", "Remove this step.")
        yield from self._saved(host)
        if self._is_loaded() and not kernel.awaits_reboot(host, self._module):
            yield Change(f"unload {self.name}", partial(self._unload, host))

    def _unload(self, host: Host) -> None:
        if not host.run(["rmmod", self._module], check=False).ok:
            kernel.ask_for_reboot(host, self._module, f"the module {self.name} is blocked, but in use")

    def _load(self, host: Host) -> Iterator[Change]:
        built_in = self._is_built_in(host)
        if not (built_in or self._is_loaded()):
            self._check_offered(host)
            yield from self._settings_file(host)
            fix = "`dmesg` has the kernel's reason."
            yield Change(f"load {self.name}", partial(run_or_advise, host, ["modprobe", self._module], fix))
            return
        if not built_in and any(self._settings_file(host)):
            self._check_offered(host)
        fixed = []
        for key, value in self._options().items():
            path = f"/sys/module/{self._module}/parameters/{key}"
            live = kernel.read(path)
            if live is None:  # not shown, so only a change in the file tells
                fixed += [key] if any(self._settings_file(host)) else []
            elif _plain(live) != _plain(value) and os.stat(path).st_mode & 0o200:
                yield Change(f"set {self.name}.{key} to {value} (was {live})", partial(write, path, value))
            elif _plain(live) != _plain(value):
                fixed.append(key)
        if built_in and self.options:
            host.note(f"{self.name} is built in: at boot it takes options only from the kernel's command line")
        if fixed and built_in:
            raise Failure(f"{self.name} is built in.", f"Put {self._module}.{fixed[0]}= on the kernel's command line.")
        if not kernel.awaits_reboot(host, self._module) and fixed:
            why = f"{self.name} reads {', '.join(fixed)} only as it loads"
            yield Change(f"ask for a reboot, because {why}", partial(kernel.ask_for_reboot, host, self._module, why))
        if not built_in:
            yield from self._saved(host)

    def _saved(self, host: Host) -> Iterator[Change]:
        """A module that is loaded may have come from the initramfs, which has its own copy of the settings."""
        key, tool = f"initramfs {self._module}", next((t for t in _INITRAMFS_TOOLS if host.which(t[0])), None)
        stale = host.recall(key)

        def save(change: Change) -> None:
            host.remember(key, stale)
            change.action()

        def rebuild(command: list[str]) -> None:
            host.run(command, timeout=1800, stream=True)
            host.remember(key, None)

        for change in self._settings_file(host):
            stale = stale or self._is_loaded() or None
            yield Change(change.description, partial(save, change), change.diff)
        if stale and tool:
            yield Change("rebuild the initramfs", partial(rebuild, tool))

    def _check_offered(self, host: Host) -> None:
        described = host.run(["modinfo", self._module], check=False)
        if not described.ok:
            fix = "Check the name, or install it in an earlier step."
            raise Missing(f"the kernel {host.facts.kernel} has no module {self.name}.", fix)
        known = re.findall(r"^parm:\s+([^:\s]+):", described.stdout, re.MULTILINE)
        if unknown := [key for key in self.options if key not in known]:  # the kernel would ignore it
            raise Failure(f"{self.name} has no option `{unknown[0]}`.", f"It has: {', '.join(known) or 'none'}.")


def _plain(value: str) -> str:
    """The kernel shows 1 as Y, and 0x10 as 16."""
    try:
        return str(int(value, 0))
    except ValueError:
        return _SWITCHES.get(value.lower(), value.strip('"'))

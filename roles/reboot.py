import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hostagent import Change, Failure, Host, Missing, Role

from ._support.drivers import kernel


@dataclass(frozen=True, kw_only=True)
class Reboot(Role):
    """Reboot if one is needed, and go on afterwards: over SSH, from a startup script, or under `bootstrap`.

    One is needed when the system says so (/run/reboot-required, `needs-restarting`), a newer kernel was installed
    since the boot, an earlier role asked for one, a watched step changed, or `unless` fails. After the boot the run
    starts again from its first step. If a reboot is still needed then, the step fails, so a host never loops.
    """

    watch: tuple[str, ...] = ()
    """Earlier steps whose change needs a reboot."""
    unless: str | tuple[str, ...] | None = None
    """Reboot if this command fails, such as `"grep -q isolcpus /proc/cmdline"`. It must change nothing."""
    limit: int = 1
    """How many reboots in a row this step may make."""

    def __post_init__(self) -> None:
        if not 1 <= self.limit <= 5:
            raise Failure(f"`limit` is {self.limit}.", "Choose from 1 to 5.")

    def changes(self, host: Host) -> Iterator[Change]:
        key, boot = f"reboot {host.step_id}", kernel.read("/proc/sys/kernel/random/boot_id") or ""
        last: dict[str, Any] = host.recall(key) or {}
        if last.get("asked_in") == boot:  # the run was cut off before the host went down
            yield Change(f"reboot, because {last['reason']}", host.reboot)
            return
        reason = next(self._reasons(host), None)
        if not reason:
            host.remember(key, None)
            return
        if not host.systemd_running:
            host.note(f"systemd is not running, so there was no reboot, although {reason}")
            return
        # A boot that this step did not cause starts the count again: it takes someone else to keep that going.
        count = last.get("count", 0) if last.get("refused_in", boot) == boot else 0
        if count >= self.limit:
            host.remember(key, last | {"refused_in": boot})
            raise Failure(
                f"the host has been rebooted, and needs it again because {reason}. That could go on for ever.",
                "Mend that, then reboot by hand. If it really takes several reboots, raise `limit`.",
            )

        def reboot() -> None:
            host.remember(key, {"asked_in": boot, "reason": reason, "count": count + 1})
            host.reboot()

        yield Change(f"reboot, because {reason}", reboot)

    def _reasons(self, host: Host) -> Iterator[str]:
        if self.watch and host.triggered:
            yield "a watched step changed"
        yield from kernel.reboot_reasons()
        if host.files.stat("/run/reboot-required"):
            packages = sorted(set((kernel.read("/run/reboot-required.pkgs") or "").split()))
            yield "/run/reboot-required exists" + (f" ({', '.join(packages)})" if packages else "")
        if not kernel.is_borrowed() and (newer := _new_kernel(host.facts.kernel)):
            yield f"the kernel {newer} was installed"
        if host.which("needs-restarting"):
            verdict = host.run(["needs-restarting", "-r"], check=False)
            if verdict.code == 1 and "Reboot is required" in verdict.stdout:
                yield "`needs-restarting` says so"
        if self.unless and not (answer := host.run(self.unless, check=False, as_typed=True)).ok:
            if answer.code in (126, 127):
                raise Missing(f"`unless` cannot be run: {answer.tail(1)}", "Mend it. A reboot would not.")
            yield "`unless` fails"


def _new_kernel(running: str) -> str | None:
    """Only one that came since the boot: the boot loader has passed over the others on purpose."""

    def order(release: str) -> list[int]:
        return [int(number) for number in re.findall(r"[0-9]+", release)]

    booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    images = Path("/boot").glob("vmlinuz-[1-9]*")
    fresh = [path.name.removeprefix("vmlinuz-") for path in images if path.lstat().st_ctime > booted]
    newest = max([running, *fresh], key=order)
    return newest if newest != running else None

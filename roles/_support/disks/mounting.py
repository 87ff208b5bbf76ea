"""What `tmpfs` and `mount` share."""

import os
import re
from collections.abc import Iterable, Sequence

from hostagent import CommandFailed, Failure, Host

from ..running import run_or_advise

OPPOSITES = {"noexec": "exec", "nosuid": "suid", "nodev": "dev", "ro": "rw", "noatime": "relatime"}


def split_options(written: str | Sequence[str]) -> list[str]:
    text = written if isinstance(written, str) else ",".join(written)
    return [option for option in re.split(r"[,\s]+", text) if option not in ("", "defaults")]


def flag_in_effect(option: str, live: Sequence[str]) -> bool:
    """True also of an option that is not one of the flags which every mount shows."""
    if option in OPPOSITES:
        return option in live
    return not any(flag in live for flag, opposite in OPPOSITES.items() if opposite == option)


def undoing(dropped: Iterable[str], live: Sequence[str]) -> list[str]:
    """A remount keeps a flag unless it is given the opposite."""
    return [OPPOSITES[flag] for flag in sorted(dropped) if flag in OPPOSITES and flag in live]


def prepare(host: Host, path: str, what: str) -> None:
    """Refuse a mount that cannot work here, and say what it will hide."""
    if not host.may_mount:
        raise Failure(f"this container may not mount {what}.", "Give it one from outside, or grant CAP_SYS_ADMIN.")
    if hidden := sorted(os.listdir(path)) if os.path.isdir(path) else []:
        names = ", ".join(hidden[:5]) + (f" and {len(hidden) - 5} more" if len(hidden) > 5 else "")
        host.note(f"{what} hides what is in {path} until it is unmounted: {names}")


def mount(
    host: Host, source: str, path: str, kind: str, options: Sequence[str], fix: str, timeout: float = 300
) -> None:
    with host.files.pinned(path) as target:
        command = ["mount", "--no-canonicalize", "--no-mtab", "-t", kind, "-o", ",".join(options) or "defaults"]
        try:
            host.run([*command, "--source", source, "--target", target], timeout=timeout)
        except CommandFailed as failure:
            said = failure.result.tail().replace(target, path) or f"no answer in {timeout:g} s"
            raise Failure(f"cannot mount {source} at {path}:\n{said}", fix) from None


def remount(host: Host, path: str, options: Sequence[str], fix: str) -> None:
    run_or_advise(host, ["mount", "--options-source=mtab", "-o", ",".join(["remount", *options]), path], fix)

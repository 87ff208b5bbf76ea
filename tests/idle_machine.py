"""A stand-in for an idle machine: the kernel's counters stand still, so that other tests disturb no figure."""

import ctypes
import subprocess
from pathlib import Path

import pytest

from hostagent.base.sysfs import CAP_SYS_ADMIN, has_capability

_CLONE_NEWNS = 0x20000


def _frozen(folder):
    for name in "stat", "diskstats", "vmstat":
        (folder / name).write_text(Path("/proc", name).read_text())
        yield folder / name, f"/proc/{name}"


def for_a_host(folder):
    """Options for nspawn, which looks on the host itself for what it binds into /proc."""
    counters = [f"--bind-ro=/counters/{copy.name}:{original}" for copy, original in _frozen(folder)]
    # The service's sandbox has a /proc of its own.
    (folder / "idle.conf").write_text("[Service]\nBindReadOnlyPaths=/counters/stat:/proc/stat\n")
    service = f"--bind-ro={folder}/idle.conf:/run/systemd/system/hostagent-bench.service.d/idle.conf"
    return [f"--bind-ro={folder}:/counters", *counters, service]


def for_a_command(folder):
    """A `preexec_fn`, which gives the command mounts of its own."""
    if not has_capability(CAP_SYS_ADMIN):
        pytest.skip("this needs the right to mount")
    frozen = list(_frozen(folder))

    def freeze():
        assert ctypes.CDLL(None).unshare(_CLONE_NEWNS) == 0
        subprocess.run(["mount", "--make-rprivate", "/"], check=True)
        for copy, original in frozen:
            subprocess.run(["mount", "--bind", copy, original], check=True)

    return freeze

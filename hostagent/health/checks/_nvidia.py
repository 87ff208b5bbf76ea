"""What the checks of the GPU's software share."""

import os
import shlex
import tempfile
from pathlib import Path

from hostagent.base.errors import Failure
from hostagent.system import commands, gpus
from hostagent.system.distro import as_root, install_packages, uses_dnf
from hostagent.system.facts import Facts

from . import Lacking

_TRIALS = Path(__file__).with_name("_nvidia_trials.py")


def present(facts: Facts) -> list[gpus.Gpu]:
    if not facts.gpus:
        raise Lacking(
            "There is no NVIDIA GPU.", "The benchmark measures into host memory. In a container, add `--gpus all`."
        )
    return facts.gpus


def driver_fix(facts: Facts) -> str:
    return f"Add an `nvidia` step, or do it by hand. {_driver_command(facts)}"


def _driver_command(facts: Facts) -> str:
    if "ubuntu" in facts.os.like:
        return (
            f"Run, then reboot: {install_packages('ubuntu-drivers-common', '')} && {as_root('ubuntu-drivers install')}"
        )
    command = install_packages("linux-headers-$(uname -r) nvidia-driver", "nvidia-open")
    repository = (
        "NVIDIA's CUDA repository" if uses_dnf() else "apt's contrib, non-free and non-free-firmware components"
    )
    return f"With {repository} enabled, run, then reboot: {command}"


def answering(facts: Facts) -> list[gpus.Gpu]:
    found = present(facts)
    if not found[0]["driver"]:
        raise Failure(f"{found[0]['name']} is present, but no driver answers.", driver_fix(facts))
    return found


def trial(name: str, *arguments: str) -> tuple[bool, str]:
    """In a process of its own, because these libraries can crash it."""
    argv = [gpus.python_with_cupy(), "-c", _TRIALS.read_text(), name, *arguments]
    result = commands.run(
        argv, check=False, env={"CUFILE_LOGFILE_PATH": os.devnull} | gpus.gpu_environment(), timeout=180
    )
    said = result.stdout.strip().rpartition("\n")[2] or result.tail(1) or f"The probe exited {result.code}."
    if not result.ok:
        gpus.load_libcuda()  # which names the cause, if that is it
    return result.ok, said


def trial_with_file(name: str, folder: str) -> tuple[bool, str]:
    with tempfile.NamedTemporaryFile(dir=folder, prefix="hostagent-scratch-") as file:
        return trial(name, file.name)


def pip_fix(package: str) -> str:
    if not Path(gpus.python_with_cupy()).parents[1].joinpath("pyvenv.cfg").exists():
        return f"Run `hostagent provision --preset bench-host` for this host, which installs {package}."
    return f"Run: {shlex.join([gpus.python_with_cupy(), '-m', 'pip', 'install', '--upgrade', package])}"

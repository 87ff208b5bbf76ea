"""The root-owned copy of hostagent that the service and the `hostagent` command run."""

import compileall
import os
import shutil
from collections.abc import Sequence

from hostagent.base.errors import Failure, Missing
from hostagent.base.paths import FULL_TIER, PACKAGE, package_files
from hostagent.base.values import readable_bytes
from hostagent.system import code_copy, gpus

from .storage.core import build

USER = "hostagent-bench"
VENV, CODE = FULL_TIER / "venv", FULL_TIER / "code"
COMMAND, SERVICE = FULL_TIER / "bin/hostagent", FULL_TIER / "bin/bench-service"
CACHE = f"/var/cache/{USER}"
ENVIRONMENT = {"HOME": CACHE, "XDG_CACHE_HOME": CACHE, "TMPDIR": CACHE, "CUPY_CACHE_DIR": f"{CACHE}/cupy"}
_CORE = build.SHIPPED.relative_to(PACKAGE.parent)
# Installed, and as wheels, by CUDA's major version.
_GPU_PACKAGES_MIB = {12: (3100, 1800), 13: (1900, 1200)}
_LIBRARIES = ("invoke>=2.2,<3", "jinja2>=3.1,<4", "psutil>=5.9", "rich>=13", "tomli>=2; python_version < '3.11'")


def libraries(found: Sequence[gpus.Gpu]) -> tuple[str, ...]:
    try:
        return (*_LIBRARIES, *(gpus.python_packages(list(found)) if found else ()))
    except Failure as failure:
        raise Missing(failure.cause, f'{failure.fix} `target = "host"` measures without the GPU.') from None


def check_room(found: Sequence[gpus.Gpu]) -> None:
    """Before pip fills the disk. It holds the wheels in /tmp until it has unpacked them all."""
    if not found or any(VENV.glob(f"lib/*/site-packages/cupy_cuda{gpus.cuda_major(list(found))}x-*")):
        return
    installed, downloaded = _GPU_PACKAGES_MIB[gpus.cuda_major(list(found))]
    home = next(folder for folder in (VENV, *VENV.parents) if folder.exists())
    shared = home.stat().st_dev == os.stat("/tmp").st_dev
    for folder, needed in (home, installed + downloaded * shared), ("/tmp", downloaded):
        if (free := shutil.disk_usage(folder).free) < needed << 20:
            cause = (
                f"the GPU's packages need {readable_bytes(needed << 20)} in {folder}, which has {readable_bytes(free)}."
            )
            raise Failure(cause, 'Make room there, or set `target = "host"` to measure without the GPU.')


def script(module: str) -> str:
    return (
        f"#!{VENV}/bin/python -I\n"
        "# Written by hostagent. The link is resolved once, so that an upgrade never changes a running program.\n"
        f"import os, sys\nsys.path.insert(0, os.path.realpath('{CODE}'))\nfrom {module} import main\nmain()\n"
    )


def is_current() -> bool:
    return build.is_whole(CODE / _CORE / build.library_name()) and code_copy.is_current(
        CODE, package_files(), _CORE.name
    )


def install() -> None:
    previous = CODE.resolve()
    copy = code_copy.install(CODE, package_files(), lambda folder: build.compile_into(folder / _CORE))
    compileall.compile_dir(copy, quiet=1)  # the service's user cannot write here
    for old in set(FULL_TIER.glob(f"code-{'[0-9a-f]' * 12}")) - {previous}:  # where release bc090c6 kept them
        shutil.rmtree(old)

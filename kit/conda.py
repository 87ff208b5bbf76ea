"""Programs from conda-forge, installed once and cached."""

import fcntl
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from hostagent.bench.storage.core.build import cache_folder


def program(package: str, name: str) -> Path:
    """The program `name` of `package`, which may have a version, as in `etcd=3.5`."""
    prefix = cache_folder() / "conda" / re.sub(r"[^\w.-]", "-", package)
    finished = prefix / ".finished"
    if not finished.exists():
        if not shutil.which("micromamba"):
            pytest.skip(f"there is no micromamba to install {package} with")
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with open(prefix.parent / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not finished.exists():
                shutil.rmtree(prefix, ignore_errors=True)  # what a killed install left
                options = ["--quiet", "--yes", "--prefix", prefix, "--channel", "conda-forge"]
                subprocess.run(["micromamba", "create", *options, package], check=True)
                finished.touch()
    return prefix / "bin" / name

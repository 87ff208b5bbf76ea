"""OpenSSH's options for sharing one connection among many commands."""

import atexit
import itertools
import os
import shutil
import tempfile
from functools import cache

from .settings import SshSettings, openssh

_numbers = itertools.count()


def users_master(settings: SshSettings) -> list[str]:
    """Become the master only if that outlives our ssh, or the end of our run would cut everyone else's."""
    path = settings.get("controlpath")
    lasts = path and settings.get("controlmaster") != "false" and settings.get("controlpersist") != "no"
    # The path in full, since `%C` in it would change with our other options.
    return [f"-oControlMaster={'auto' if lasts else 'no'}", *_at(path)]


def users_master_is_live(settings: SshSettings) -> bool:
    path = settings.get("controlpath")
    return os.path.exists(path) and not openssh("ssh", "-Fnone", *_at(path), "-Ocheck", "shared").returncode


def own_master() -> list[str]:
    """For one more connection, which ends when hostagent does."""
    return ["-oControlMaster=auto", *_at(f"{_folder()}/{next(_numbers)}"), "-oControlPersist=60"]


def _at(path: str) -> list[str]:
    written = path.replace("%", "%%")
    return [f'-oControlPath="{written}"' if " " in path else f"-oControlPath={written}"] if path else []


@cache
def _folder() -> str:
    # Not TMPDIR: a socket's path may have only 104 bytes.
    atexit.register(_close_all, folder := tempfile.mkdtemp(prefix="hostagent-", dir="/tmp"))
    return folder


def _close_all(folder: str) -> None:
    for name in os.listdir(folder):
        openssh("ssh", "-Fnone", *_at(f"{folder}/{name}"), "-Oexit", "shared")
    shutil.rmtree(folder)

"""The host's unpacked bundles, for runs that nobody pushes."""

import os
import shutil
import tempfile
from collections.abc import Callable

from .stub import BUNDLES, digest_of_folder
from .stub import _keep_while_running as keep_while_running
from .stub import _prune as prune

__all__ = ["BUNDLES", "install", "is_intact", "keep_while_running", "prune"]


def is_intact(folder: str) -> bool:
    return digest_of_folder(folder) == os.path.basename(folder)


def install(unpack: Callable[[str], object]) -> str:
    """Let `unpack` fill a folder, and name that after its content."""
    os.makedirs(BUNDLES, mode=0o700, exist_ok=True)
    draft = tempfile.mkdtemp(prefix=".draft-", dir=BUNDLES)
    try:
        keep_while_running(draft)
        unpack(draft)
        folder = f"{BUNDLES}/{digest_of_folder(draft)}"
        if not is_intact(folder):
            shutil.rmtree(folder, ignore_errors=True)
            os.rename(draft, folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    os.utime(folder)
    prune()
    return folder

"""SELinux labels a new entry by its name, such as `.ssh`. One that is made under a draft name misses that rule."""

import os

from . import commands

_ENABLED = "/sys/fs/selinux/enforce"


def label_new(path: str) -> None:
    """Give it the label that the policy has for its path."""
    if os.path.exists(_ENABLED) and commands.which("restorecon"):
        commands.run(["restorecon", "--", os.path.abspath(path)], check=False)

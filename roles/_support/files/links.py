"""Nothing is deleted through a link."""

import os
from pathlib import PurePath


def is_behind_a_link(folder: str, name: str) -> bool:
    """Whether the way from `folder` to the relative path `name` has a link in it."""
    return any(os.path.islink(f"{folder}/{parent}") for parent in PurePath(name).parents[:-1])

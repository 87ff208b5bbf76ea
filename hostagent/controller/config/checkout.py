"""Where a configuration's folder stands in git."""

import os
import re
import subprocess
from pathlib import Path, PurePath


def describe(folder: Path) -> dict[str, str | None]:
    """The `commit` that is checked out, and a `source` that is the same in every clone, or else the folder's path."""
    folder = folder.resolve()
    commit = _git(folder, "rev-parse", "--verify", "HEAD") or None
    repository = re.search(r"([^/:\s]+?)(\.git)?/?$", _git(folder, "config", "--local", "remote.origin.url"))
    if not repository:
        return {"commit": commit, "source": str(folder)}
    inside = PurePath(_git(folder, "rev-parse", "--show-prefix"))
    return {"commit": commit, "source": f"git:{repository[1]}/{inside}"}


def _git(folder: Path, *arguments: str) -> str:
    """Empty if it fails. These commands run no hook, so another user's clone is safe to ask, as under sudo."""
    # A hook's GIT_DIR would name another repository.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    argv = ["git", "-c", "safe.directory=*", "-C", str(folder), *arguments]
    try:
        return os.fsdecode(subprocess.run(argv, env=environment, capture_output=True).stdout).rstrip("\n")
    except FileNotFoundError:
        return ""

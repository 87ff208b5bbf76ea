"""What both SSH links do and say about host keys."""

import threading
from collections.abc import Iterable
from pathlib import Path

from ..errors import Unreachable
from .settings import SshSettings, openssh

editing = threading.RLock()


def forget(settings: SshSettings, files: Iterable[Path]) -> None:
    with editing:
        for file in filter(Path.is_file, files):
            if (removal := openssh("ssh-keygen", "-R", settings.known_as, "-f", str(file))).returncode:
                raise Unreachable(f"the old key stays in {file}: {' '.join(removal.stderr.split())}", "Mend the file.")


def new_key(shown: str) -> Unreachable:
    cause = f"its host key{shown and f' ({shown})'} is not in known_hosts."
    return Unreachable(cause, "To trust it, add --accept-new-keys.")


def changed_key(name: str, how: str) -> Unreachable:
    fix = f"If it was re-imaged, run again with `--hosts {name} --rekey`."
    return Unreachable(f"its host key has changed{how and f': {how}'}.", fix)

"""`host.secrets`: what a role needs to keep a secret out of sight."""

import stat
from collections.abc import Callable

from hostagent.system.files import Files

from ..events import Events
from .secret_files import SecretFiles


class HostSecrets:
    def __init__(self, events: Events, files: SecretFiles, tell: Callable[[str], None]) -> None:
        self._events, self._files, self._tell = events, files, tell

    def add(self, value: str) -> None:
        """Treat this as a secret from now on, wherever it came from."""
        self._events.mask.add(value)

    def hide_from_checks(self) -> None:
        """Let the host mask every secret of this configuration later, when no run is there to do it."""
        self._files.remember_all()

    def masked(self, text: str) -> str:
        return self._events.mask(text)

    def are_in(self, text: str) -> bool:
        """A secret so short that it could be there by chance does not count."""
        return self._events.mask.surely_in(text)

    def mode_for(self, path: str, text: str) -> int | None:
        """The mode for a file that is given none: 0600 if it is new and `text` holds a secret."""
        if not self._files.is_in_new(text, self._events.step):
            return None
        found = Files().stat(path)
        if not found or not stat.S_ISREG(found.st_mode):
            return 0o600
        if found.st_mode & stat.S_IROTH:
            self._tell(f"{path} gets a secret, and every user can read it. A `file` step's `mode` can change that")
        return None

    def replaced_whole(self, path: str) -> None:
        """Say that nothing is left of what the file held, so that it may get diffs and backups again."""
        self._files.replaced_whole(path)

"""Whether the folder can be read past the page cache."""

from hostagent.bench.storage.places import examine_folder

from ..finding import Finding
from . import Check


class ODirect(Check):
    """Writes and reads a block in `--dir`, and gives the alignment. A tmpfs is a warning."""

    order = 5

    def findings(self) -> list[Finding]:
        storage = examine_folder(self.folder)
        if storage.in_memory:
            return [
                self.warn(
                    f"{self.folder} is a tmpfs: a run there measures memory.", "To measure a disk, give a folder on it."
                )
            ]
        return [self.ok(f"{self.folder} ({storage.file_system}) takes O_DIRECT, aligned to {storage.alignment} bytes.")]

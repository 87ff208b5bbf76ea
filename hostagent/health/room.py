"""How much room a file system has left for jobs."""

import os
from dataclasses import dataclass

from hostagent.base.values import Size

# With less than this free, a file system is filling, and then full.
FILLING, FULL = Size(15, percent=True), Size(5, percent=True)


@dataclass(frozen=True)
class Room:
    # Without what only root may use, as `df` counts it.
    size: int
    free: int
    inodes: int
    free_inodes: int

    @classmethod
    def of(cls, path: str) -> "Room":
        found = os.statvfs(path)
        size = (found.f_blocks - found.f_bfree + found.f_bavail) * found.f_frsize
        return cls(size, found.f_bavail * found.f_frsize, found.f_files, found.f_ffree)

    def lack(self, wanted: Size) -> str:
        """Empty if that much is free. A size stands for the same share of the inodes."""
        share = wanted.amount / (100 if wanted.percent else self.size or 1)
        for what, free, whole in ("space", self.free, self.size), ("inodes", self.free_inodes, self.inodes):
            if whole and free / whole <= share:
                return f"has used {1 - free / whole:.0%} of its {what}"
        return ""

"""The program inside `bootstrap`'s spare.zip: put back each file beside the archive that differs from its copy.

It imports nothing of hostagent's, since that is what may be damaged.
"""

import os
import shutil
import sys
import zipfile
import zlib
from pathlib import Path


def _checksum(path: Path) -> int | None:
    if not path.is_file():
        return None
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def mend(spare: Path) -> None:
    draft = spare.with_name(".mending")
    with zipfile.ZipFile(spare) as archive:
        for entry in archive.infolist():
            path = spare.parent / entry.filename
            if entry.filename != "__main__.py" and _checksum(path) != entry.CRC:
                with archive.open(entry) as copy, draft.open("wb") as file:
                    shutil.copyfileobj(copy, file)  # raises if the copy is the damaged one
                    file.flush()
                    os.fsync(file.fileno())
                path.parent.mkdir(parents=True, exist_ok=True)
                draft.replace(path)
                print(f"{path} was damaged, and has been put back")


if __name__ == "__main__":
    os.umask(0o077)
    mend(Path(sys.argv[0]).resolve())

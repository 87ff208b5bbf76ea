"""Write a file that a flag names."""

import io
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from hostagent.system.files import Files


def write_output(path: str | Path, content: str | BinaryIO) -> Path:
    """Whole or not at all, with its folders made. A device or a pipe, such as /dev/stdout, is simply written to."""
    target = Path(path).expanduser()
    if target.exists() and not target.is_file():
        with target.open("wb") as device:
            shutil.copyfileobj(io.BytesIO(content.encode()) if isinstance(content, str) else content, device)
    else:
        Files().write(os.path.realpath(target), content)
    return target


class Pieces(io.BytesIO):
    """Text for `write_output` that is made while it is written. Each `read` gives one piece."""

    def __init__(self, pieces: Iterable[str]) -> None:
        self._pieces = filter(None, pieces)

    def read(self, size: int | None = -1, /) -> bytes:
        return next(self._pieces, "").encode()

"""Write a report's file."""

import os
from pathlib import Path

from ..agent.files import Files


def write_output(path: str | Path, content: str) -> Path:
    """Whole or not at all, with its folders made. A device or a pipe, such as /dev/stdout, is simply written to."""
    target = Path(path).expanduser()
    if target.exists() and not target.is_file():
        target.write_text(content, "utf-8")
    else:
        Files().write(os.path.realpath(target), content)
    return target

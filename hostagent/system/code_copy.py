"""A root-owned copy of hostagent for a service to run, behind a link."""

from collections.abc import Callable, Mapping
from pathlib import Path

from hostagent.base import store

from .files import Files


def is_current(link: Path, files: Mapping[str, Path], built: str = "") -> bool:
    """`built` names a folder of what `finish` made."""
    copies = {name: path for name, path in store.files_in(str(link.resolve())).items() if built not in name.split("/")}
    return store.digest(copies) == store.digest(files)


def install(link: Path, files: Mapping[str, Path], finish: Callable[[Path], object] = lambda _: None) -> str:
    def fill(folder: str) -> None:
        for name, original in files.items():
            with original.open("rb") as content:
                Files().write(f"{folder}/{name}", content)
        finish(Path(folder))

    if link.exists():
        store.hold(str(link.resolve()))  # a service may be running from it
    copy = store.install(fill, str(link.with_name("bundles")), kept=2, mode=0o755)
    Files().link(str(link), copy)
    return copy

"""`host.files`, which tells the ledger what a step looks at and writes."""

import os
from typing import Any, BinaryIO

from hostagent.system.files import Files

from .ledger import Ledger


class ObservedFiles(Files):
    def __init__(self, ledger: Ledger, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._ledger = ledger

    def stat(self, path: str) -> os.stat_result | None:
        self._ledger.looked.add(path)
        return super().stat(path)

    def stat_folder(self, path: str) -> os.stat_result | None:
        self._ledger.looked.add(path)
        return super().stat_folder(path)

    def open(self, path: str) -> BinaryIO:
        self._ledger.looked.add(path)
        self._ledger.opened.add(path)
        return super().open(path)

    def read_text(self, path: str) -> str | None:
        self._ledger.read_as_text.add(path)
        return super().read_text(path)

    def write(self, path: str, content: str | BinaryIO, **options: Any) -> None:
        self._ledger.before_write(path)
        super().write(path, content, **options)

    def set_attributes(self, path: str, **attributes: Any) -> None:
        self._ledger.read_as_text.add(path)  # a file with several names is written again, edits and all
        self._ledger.before_write(path)
        super().set_attributes(path, **attributes)

    def link(self, path: str, target: str) -> None:
        self._ledger.before_write(path)
        super().link(path, target)

    def remove(self, path: str, *, recursive: bool = False) -> None:
        self._ledger.before_write(path)
        super().remove(path, recursive=recursive)

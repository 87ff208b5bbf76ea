"""Room for a scratch file."""

import shutil

from hostagent.base.values import readable_bytes
from hostagent.bench.storage.case import DEFAULT_SIZE

from ..finding import Finding
from . import Check


class FreeSpace(Check):
    """Looks for 1 GiB in `--dir`."""

    order = 6

    def findings(self) -> list[Finding]:
        has = f"{self.folder} has {readable_bytes(free := shutil.disk_usage(self.folder).free)} free"
        if free < DEFAULT_SIZE:
            fix = "Free some space, or give another folder."
            return [self.fail(f"{has}, and a default run needs {readable_bytes(DEFAULT_SIZE)}.", fix)]
        return [self.ok(f"{has}.")]

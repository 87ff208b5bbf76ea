"""The mounts that are expected. A dead server makes this hang, so it has a process of its own."""

import os
from collections.abc import Iterator

from hostagent.system.mounts import read_mounts

from ..finding import Finding
from . import Hardware


class Mounts(Hardware):
    """mounts: A path in `expect.mounts` is not a mount point, or cannot be used."""

    gives = ("mounts",)

    def findings(self) -> Iterator[Finding]:
        expected, faults = self.expect.get("mounts", ()), []
        for path in expected:
            try:
                os.statvfs(path)  # also sets off an automount
                trouble = "" if os.path.realpath(path) in _mounted() else "is not mounted"
            except PermissionError:
                raise
            except OSError as error:
                trouble = f"cannot be used: {error.strerror}"
            if trouble:
                faults.append(fault := self.fail(f"{path} {trouble}", "Mount it."))
                yield fault  # before the next one can hang
        if expected and not faults:
            yield self.ok(", ".join(expected))


def _mounted() -> set[str]:
    return {mount.path for mount in read_mounts() if mount.type != "autofs"}

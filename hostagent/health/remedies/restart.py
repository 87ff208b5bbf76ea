"""Start a worker afresh. The drain has stopped one that loops or hangs, so only one that died is left."""

from collections.abc import Sequence

from ..finding import Code, Finding
from ..ladder import Impact
from ..workers import Workers
from ..workers._failure import SECONDS_TO_SETTLE
from . import Remedy


class Restart(Remedy):
    codes = (Code.WORKER_FAILED,)
    impact = Impact.WORKER
    seconds_to_settle = SECONDS_TO_SETTLE

    def run(self, faults: Sequence[Finding]) -> None:
        for worker in filter(self.settings.gates, Workers().all):
            if worker.needs_restart():
                worker.restart()

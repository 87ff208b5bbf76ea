"""Drain and resume workers, and know whose each drain is."""

from typing import Any

from . import holds
from .record import Record
from .workers import Worker, Workers


class Steering:
    def __init__(self, record: Record) -> None:
        self.workers, self._record = Workers(), record
        self.resumed: list[Worker] = []

    def reason_of(self, worker: Worker) -> str | None:
        """None unless hostagent drained it."""
        return worker.reason() or self._record.drained.get(worker.name) if worker.state() == "drained" else None

    def drain(self, worker: Worker, reason: str) -> None:
        if type(worker).reason is Worker.reason:  # written first, so that a kill leaves no drain that nobody owns
            self._record.drained[worker.name] = reason
            self._record.save()
        worker.drain(reason)

    def steer(self, worker: Worker, reason: str | None, *, overrule: bool = False) -> None:
        """Have it out for `reason`, or working. A drain by hand stays as it is, unless it is overruled."""
        state, given = worker.state(), self.reason_of(worker)
        ours = state == "drained" and (overrule or (given and not given.startswith(holds.BY_HAND)))
        if reason and (state == "running" or (ours and given != reason)):
            self.drain(worker, reason)
        elif not reason and (ours or (overrule and worker.may_restart)):
            worker.resume()
            self._record.drained.pop(worker.name, None)
            self.resumed += [worker] * (state == "drained")

    def describe(self) -> list[dict[str, Any]]:
        rows: dict[str, dict[str, Any]] = {}
        self.workers.where(lambda worker: rows.update({worker.name: self._row(worker)}))
        rows |= {name: {"state": "unknown", "reason": why} for name, why in self.workers.troubles.items()}
        return [
            {"name": name, "state": "", "by": None, "reason": None, "since": None} | row for name, row in rows.items()
        ]

    def _row(self, worker: Worker) -> dict[str, Any]:
        state = worker.state()
        if state == "stopped" and (other := worker.taken_out_by()):
            return {"state": "drained", "by": other[0], "reason": other[1], "since": worker.out_since()}
        reason = self.reason_of(worker) or (holds.why_held(worker.unit) if state == "stopped" and worker.unit else None)
        if reason:
            return {"state": "drained", "by": "hostagent", "reason": reason, "since": worker.out_since()}
        return {"state": state}

"""What a host sends is data: only well-formed events, of a bounded size in all, get further than this."""

import contextlib
import json
import math
from collections.abc import Sequence

from hostagent.agent.engine.events import Alive, Event, Output, Progress, ResultFile, RunEnded, StepEnded, StepStarted
from hostagent.base.errors import Failure

_MOST_KEPT_BYTES = 32 << 20
_KEPT_PER_JOB_BYTE = 64
# A host's outcome does not keep these, so there may be any amount.
_SHOWN_AND_DROPPED = (Output, Progress, ResultFile, Alive)
# What Python's objects add to each value, so that many small ones count for what they take.
_BYTES_PER_VALUE = 64
_MOST_VALUES = _MOST_KEPT_BYTES // _BYTES_PER_VALUE
_FIX = "Check that nothing else writes to the session, such as a login script."


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def _is_sound(event: Event) -> bool:
    if isinstance(event, RunEnded):
        return event.status in ("ok", "changed", "failed", "skipped")
    return event.step is not None or not isinstance(event, StepStarted | StepEnded)


class Replies:
    def __init__(self, steps: Sequence[object]) -> None:
        # A large job may say more.
        self._most = self._left = _MOST_KEPT_BYTES + _KEPT_PER_JOB_BYTE * len(json.dumps(steps))

    def read(self, payload: str) -> Event:
        values, event = payload.count(",") + payload.count("[") + payload.count("{"), None
        if values < _MOST_VALUES:
            with contextlib.suppress(ValueError, RecursionError):
                event = Event.from_json(json.loads(payload, parse_float=_finite, parse_constant=_finite))
        if not (event and _is_sound(event)):
            raise Failure(f"the host sent something that is not an event: {payload[:80]!r}.", _FIX)
        if not isinstance(event, _SHOWN_AND_DROPPED):
            self._left -= len(payload) + (values + 4) * _BYTES_PER_VALUE
            if self._left < 0:
                raise Failure(f"the host sent more than {self._most >> 20} MiB of steps, notes and diffs.", _FIX)
        return event

"""Choose among candidate settings by trying them."""

from collections.abc import Callable, Sequence

from ..case import Case
from .candidates import staging_candidates, with_lean_staging

_SECONDS = 0.15
# Shares of the leader's speed: to have its staging varied, and to reach the second round.
_PROMISING, _CLOSE = 0.6, 0.85
# MiB/s. Below this, the number of copies does not hold a case back.
_COPIES_MATTER = 4000
# A heavier setting must win by more than noise: it costs latency and CPU.
_WORTH_HAVING = 1.02


def race(field: Sequence[Case], speed: Callable[[Case, float], float], *, in_pieces: bool = False) -> Case:
    """`field` has the lightest first, and `speed` gives MiB/s. With `in_pieces`, a read may be split."""
    if len(field) == 1 and len(staging_candidates(field[0])) == 1:
        return field[0]
    seconds = min(field[0].seconds, _SECONDS)
    speeds = {case: speed(case, seconds) for case in field}
    blocking = max((case for case in field if case.engine == "posix"), key=speeds.__getitem__, default=None)
    staged = []
    if max(speeds.values()) < _COPIES_MATTER:
        staged = [with_lean_staging(case) for case in field]
    elif blocking and speeds[blocking] >= _PROMISING * max(speeds.values()):
        staged = staging_candidates(blocking, in_pieces=in_pieces)
    speeds |= {case: speed(case, seconds) for case in staged if case not in speeds}
    close = [case for case in speeds if speeds[case] >= _CLOSE * max(speeds.values())]
    # Backwards and for longer, because a cloud disk that has rested is quick for whoever goes first.
    if len(close) > 1:
        speeds = {case: speed(case, 2 * seconds) + speeds[case] / 2 for case in close[::-1]}
    lightest = next(case for case in close if speeds[case] * _WORTH_HAVING >= max(speeds.values()))
    return max((case for case in close if _weight(case) == _weight(lightest)), key=speeds.__getitem__)


def _weight(case: Case) -> tuple[object, ...]:
    return case.engine, case.threads, case.queue_depth

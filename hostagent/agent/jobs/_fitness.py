"""A pushed run fails if it made the host unfit, so that --max-fail stops a bad check as it stops a bad step."""

from contextlib import suppress

from hostagent.base.errors import Failure
from hostagent.base.paths import FULL_TIER, STATE

from ..engine.events import Onlooker

_GATE = FULL_TIER / "health/run"
# The host was fit before the run that has rebooted it.
_WAS_FIT = STATE / "fit-before-reboot"


class Fitness(Onlooker):
    """It looks only once something is about to change. So a run that changes nothing does not load the gate."""

    def __init__(self, *, was_set_up: bool, resumed: bool) -> None:
        # With no gate to ask, a host that is in use counts as fit. Of a blank one nothing is known.
        self._was_set_up = was_set_up
        self._was_fit = _WAS_FIT.exists() if resumed else None

    def before_change(self) -> None:
        if self._was_fit is not None:
            return
        self._was_fit = self._was_set_up
        if _GATE.exists():
            from ._workers import faults_now

            self._was_fit = False
            with suppress(Failure):  # this run may be what mends the gate
                self._was_fit = not faults_now()

    def judge(self, *, is_rebooting: bool) -> None:
        _WAS_FIT.unlink(missing_ok=True)
        if self._was_fit and is_rebooting:
            _WAS_FIT.touch()
        elif self._was_fit and _GATE.exists():
            from ._workers import require_fit

            require_fit()

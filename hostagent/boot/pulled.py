"""What a host does with a bundle that it has pulled: try it, wait for its turn, or keep to the last good one."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from hostagent.agent.engine.bootstrap_copy import Pulled
from hostagent.agent.engine.host_config import HostConfig
from hostagent.base.errors import Failure, explain
from hostagent.base.paths import RUN, STATE
from hostagent.base.sysfs import boot_id
from hostagent.store.settings import DEFAULT_MAX_OUT, FleetSettings
from hostagent.store.turns import Answer
from hostagent.store.waves import Rollouts
from hostagent.system import units
from hostagent.system.lock import is_locked, lock_file

from . import follow_up, last_good, outcome, soak
from .applying import Request, apply, own_config
from .fetch import hand_over
from .trial import STAYING, Trials, be_counted, rest, run_kept, store_may_fail
from .trial_record import Offer, Stage, Waiting, source_of

_UNIT = "hostagent-bootstrap.service"
# The exit code at which the caller falls back on what is kept.
_NOT_REPORTED = 1
# An exit code, or another bundle's run, which needs the lock for itself.
_Next = int | Callable[[], int]


def take(request: Request, bundle: Path) -> int:
    """This is the newest bundle, or one that the fleet has `proven`."""
    if STAYING in os.environ:
        return _NOT_REPORTED
    try:
        return _locked(request, bundle, lambda trials: _Pull(trials, request).run())
    except (Failure, OSError) as error:
        if "previous" not in request:
            raise
        outcome.say(explain(error))
        return _NOT_REPORTED


def apply_kept(request: Request, bundle: Path, warning: str | None) -> int:
    """This is what is kept, and it may be on trial."""

    def work(trials: Trials) -> _Next:
        kept, trial = trials.copy.load(), trials.record.trial
        if trial and trial.stage is Stage.GOING_BACK:
            return trials.go_back(trial, trial.reason)
        if not kept or (trials.copy.current / "code").resolve() != bundle:  # it changed while this run waited
            return partial(run_kept, {"by": trials.by, "warning": warning})
        if trial:
            return trials.apply(trial, kept.config, warning=warning)
        return apply(kept.config, trials.by, bundle, warning).code

    return _locked(request, bundle, work)


def follow(request: Request, bundle: Path) -> int:
    """One run of the timer."""
    os.utime(bundle)  # so that it is the last to be pruned
    with _lock(wait=False) as is_ours:
        trials, then = Trials(request["by"], bundle), None
        if not is_ours or is_locked(STATE):
            trials.renew_turn()
            return 0
        soak_before = trials.terms.soak
        trials.end_if_pushed_over()
        if trial := trials.record.trial:
            if trial.stage is Stage.GOING_BACK:
                trials.go_back(trial, trial.reason)
            elif trial.stage is Stage.APPLYING or trial.boot != boot_id():  # the run was killed
                then = partial(run_kept, {"by": trials.by})
            elif trial.stage in (Stage.SOAKING, Stage.PAUSED):
                trials.judge(trial, check=False)
        if trials.record.waiting:
            _go_on_waiting(trials, trials.record.waiting)
        if not trials.settle():
            follow_up.stop()
        elif trials.terms.soak != soak_before:
            follow_up.start(bundle, trials.terms.soak)
    return then() if then else 0


def _go_on_waiting(trials: Trials, waiting: Waiting) -> None:
    """When its turn comes the host pulls again, since the bundle may have been withdrawn."""
    live = units.show(_UNIT, "ActiveState,Job")
    if live["Job"] or not units.is_down(live):
        return
    if waiting.is_called or not trials.copy.load():  # that pull came to nothing
        trials.stop_waiting()
        return
    with store_may_fail():
        if _ask(trials, waiting) in (Answer.GO, Answer.OUTDATED):
            waiting.is_called = True
            trials.save()
            units.start_soon(_UNIT)


def _ask(trials: Trials, waiting: Waiting) -> Answer:
    turns = trials.turns(waiting.offer)
    if not turns:
        return Answer.GO
    be_counted(turns)
    answer = turns.ask(keeps_slot=trials.record.is_trying)
    if answer is Answer.GO:
        waiting.has_turn = True
    else:
        trials.give_turn_back(waiting)
    if answer is not Answer.WAIT and not (waiting.has_turn or trials.record.is_trying):
        rest(turns)
    return answer


def _locked(request: Request, bundle: Path, work: Callable[[Trials], _Next]) -> int:
    with _lock(wait=True):
        trials = Trials(request["by"], bundle)
        trials.end_if_pushed_over()
        then = work(trials)
        if trials.settle():
            follow_up.start(bundle, trials.terms.soak)
    return then if isinstance(then, int) else then()


@contextmanager
def _lock(*, wait: bool) -> Iterator[bool]:
    """A startup script, `bootstrap` and the timer may all come at once."""
    with lock_file(RUN / "pull.lock") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield False
        else:
            yield True


class _Pull:
    def __init__(self, trials: Trials, request: Request) -> None:
        self._trials, self._request = trials, request
        self._copy, self._record, self._bundle = trials.copy, trials.record, trials.code

    def run(self) -> _Next:
        if (trial := self._record.trial) and trial.stage is Stage.GOING_BACK:
            code = self._trials.go_back(trial, trial.reason)
            if self._record.trial:  # it was cut off again
                return code
        kept, pulled, name = self._copy.load(), self._copy.last_pulled(), self._bundle.name
        if kept and self._request.get("warning"):  # a startup script's last good bundle may since have failed
            return self._stay(self._request["warning"])
        if kept and pulled.bundle == name and kept.config.revision["digest"] != pulled.digest:
            # The push is the newer word. This bundle would undo it, and put back a key that it revoked.
            return self._stay("The pushed configuration was used, since no new bundle has been published after it.")
        config = own_config(self._request, self._bundle)
        url = self._request.get("url") or (kept and kept.url) or ""
        offer = self._offer(config, url)
        rollouts = self._announce(offer, url)
        if "proven" not in self._request and self._record.waiting and self._record.waiting.offer != offer:
            self._trials.stop_waiting()
        if not kept:
            return self._on_a_new_host(offer, config, rollouts)
        if trial := self._record.trial:
            if trial.offer.bundle == name:
                if trial.way_back and rollouts and rollouts.has_halted(name, offer.source):
                    self._record.waiting = Waiting(offer)
                    return self._trials.go_back(trial, "")
                return self._trials.apply(trial, config, self._as_pulled(config))
            if trial.way_back and trial.way_back.pulled.bundle == name:
                return self._trials.go_back(trial, "")
        elif pulled.bundle == name or self._copy.has_code_of(self._bundle):
            return self._apply_untried(offer, config, rollouts)
        refusal = self._record.refused.get(name)
        if refusal and (refusal.was_witness or not soak.is_fit_and_at_work(check=False)):
            return self._stay(refusal.reason)
        return self._in_its_turn(offer, config, rollouts)

    def _offer(self, config: HostConfig, url: str) -> Offer:
        """A bundle that drops the store still goes out in waves."""
        fleet = FleetSettings(config.fleet, config.store, config.max_out or DEFAULT_MAX_OUT)
        if "proven" in self._request:
            fleet = FleetSettings()
        elif not fleet.store:
            fleet = FleetSettings.installed()
        return Offer(self._bundle.name, source_of(url), fleet)

    def _announce(self, offer: Offer, url: str) -> Rollouts | None:
        rollouts = None
        with store_may_fail():
            if turns := self._trials.turns(offer):
                rollouts = turns.announce()
                last_good.share(turns.fleet.store, rollouts, url, offer.bundle, offer.fleet.name)
        return rollouts

    def _in_its_turn(self, offer: Offer, config: HostConfig, rollouts: Rollouts | None) -> _Next:
        if offer.fleet.store:
            has_turn = bool(self._record.waiting and self._record.waiting.has_turn)
            waiting = self._record.waiting = Waiting(offer, has_turn)
            self._trials.save()
            follow_up.start(self._bundle, self._trials.terms.soak)
            try:
                answer = _ask(self._trials, waiting)
            except Failure as failure:
                return self._stay(f"{outcome.FELL_BACK}no turn to try the new one can be asked for: {failure}")
            if answer is Answer.HALTED:
                return self._fleets_last_good(offer, rollouts) or self._stay(outcome.FELL_BACK + _halted(offer))
            if answer is not Answer.GO:
                return self._stay(f"{outcome.FELL_BACK}the bundle {offer.bundle[:12]} waits for its turn.")
        trial = self._trials.begin(offer, config)
        return self._trials.apply(trial, config, self._as_pulled(config))

    def _on_a_new_host(self, offer: Offer, config: HostConfig, rollouts: Rollouts | None) -> _Next:
        """It has nothing to go back to, so it tries nothing that it need not."""
        own = rollouts and rollouts.find(offer.bundle, offer.source)
        if own and (other := self._fleets_last_good(offer, rollouts)):
            self._record.waiting = Waiting(offer)
            return other
        if own and own.is_halted:
            fix = "Publish a good bundle, or run `hostagent fleet --resume-rollout`."
            raise Failure(f"{_halted(offer)} This new host can have no earlier one.", fix)
        return self._apply_untried(offer, config, rollouts)

    def _apply_untried(self, offer: Offer, config: HostConfig, rollouts: Rollouts | None) -> int:
        """The host has no other bundle to choose."""
        ending = apply(config, self._trials.by, self._bundle, self._request.get("warning"))
        with self._trials.no_other_run():
            kept = self._copy.load()
            if ending.code or not kept or not self._copy.has_code_of(self._bundle):  # or a push has come since
                return ending.code
            self._copy.keep_in_place(config, self._bundle)
            self._copy.note_pulled(self._as_pulled(config))
        own, turns = rollouts and rollouts.find(offer.bundle, offer.source), self._trials.turns(offer)
        if own and turns and own.wants_a_witness(turns.fleet.host) and not ending.is_rebooting:
            self._trials.bear_witness(offer, config)
        return 0

    def _fleets_last_good(self, offer: Offer, rollouts: Rollouts | None) -> Callable[[], int] | None:
        """Its run, if the host has a use for it and may have it."""
        turns = self._trials.turns(offer)
        if not (turns and rollouts) or self._record.trial:
            return None
        with store_may_fail():
            good = rollouts.last_good(offer.source, turns.fleet.store.now())
            if good and good not in (offer.bundle, self._copy.last_pulled().bundle, *self._record.refused):
                folder, about = last_good.fetch(turns.fleet.store, good, self._request, self._copy, offer.fleet.name)
                outcome.say(f"The bundle {offer.bundle[:12]} is not proven, so the host takes {good[:12]}.")
                request = {key: self._request[key] for key in ("by", "identity")}
                return partial(hand_over, folder, request | about | {"proven": True})
        return None

    def _as_pulled(self, config: HostConfig) -> Pulled:
        signed = self._request.get("signed")
        return Pulled(self._bundle.name, config.revision["digest"], signed if isinstance(signed, float | int) else None)

    def _stay(self, warning: str) -> Callable[[], int]:
        return partial(run_kept, {"by": self._trials.by, "warning": warning})


def _halted(offer: Offer) -> str:
    return f"the rollout of the bundle {offer.bundle[:12]} has halted."

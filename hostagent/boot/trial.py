"""A host's trial of a new bundle: apply it, let it soak, and go back if it fails. Each step can be done twice."""

import os
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from hostagent.agent.engine.bootstrap_copy import BootstrapCopy, Pulled, Terms
from hostagent.agent.engine.host_config import HostConfig
from hostagent.agent.engine.journal import last_run
from hostagent.base.errors import Failure, explain, headline
from hostagent.base.paths import STATE, TRIAL_PAUSED
from hostagent.base.sysfs import boot_id
from hostagent.health import conditions, holds, news, notify
from hostagent.health.gate import record as gate_record
from hostagent.health.holds import HoldKind
from hostagent.health.settings import Settings
from hostagent.store.budget import Purpose
from hostagent.store.fleet import Fleet
from hostagent.store.turns import Pace, Turns
from hostagent.store.waves import Result
from hostagent.system import commands, stored
from hostagent.system.lock import run_lock

from . import follow_up, outcome, soak
from .applying import amend_last_run, apply
from .fetch import download, hand_over
from .trial_record import Offer, Record, Refusal, Report, Stage, Trial, Waiting, WayBack, source_of
from .undo import Changes, Recorder, put_attributes_back, undo

# In the environment of a run that is to apply what is kept. An earlier release's code pulls all the same.
STAYING = "HOSTAGENT_STAYING"
# One for each reboot that a `reboot` step may make, and the first.
_MOST_STARTS = 6
_MOST_REMEMBERED = 10
_WITHOUT_A_GATE: dict[str, object] = {
    "phase": "in_service",
    "reason": None,
    "since": None,
    "health": None,
    "episodes": [],
}


class Trials:
    """For whoever holds the lock on pulling. The methods that apply something give an exit code."""

    def __init__(self, by: str, code: Path) -> None:
        self.by, self.code, self.copy = by, code, BootstrapCopy(STATE)
        self.record = Record.load(self.copy.trial_record)

    def save(self) -> None:
        self.record.save(self.copy.trial_record)
        if self.record.trial and not self.record.is_trying:
            TRIAL_PAUSED.touch()
        else:
            TRIAL_PAUSED.unlink(missing_ok=True)

    @property
    def terms(self) -> Terms:
        kept = self.copy.load()
        return kept.terms if kept else Terms()

    def turns(self, offer: Offer, max_fail: int | None = None) -> Turns | None:
        """None without a store."""
        fleet, terms = Fleet.joined(offer.fleet), self.terms
        pace = Pace(terms.max_fail if max_fail is None else max_fail, follow_up.seconds_between(terms.soak))
        return Turns(fleet, offer.bundle, offer.source, pace) if fleet else None

    def begin(self, offer: Offer, config: HostConfig) -> Trial:
        """A bundle that was still soaking never became the last good one."""
        earlier, kept = self.record.trial, self.copy.load()
        if earlier:
            self._report(earlier.offer, Result.NO_EVIDENCE)
        if earlier and earlier.way_back:
            trial = replace(earlier, offer=offer, stage=Stage.APPLYING, starts=0)
        else:
            # Before a boot's first run, a check could fail only for want of that run.
            known = list(soak.troubles(check=gate_record.load().is_checked))
            digest = kept.config.revision["digest"] if kept else None
            way_back = WayBack(digest, self.copy.last_pulled(), Changes())
            trial = Trial(offer, digest, way_back, known, not (known or holds.placed()), soak.units_at_work())
            trial.had_failed_before = bool(_last_error())
            self.copy.mark_last_good()
        trial.units_at_work = [unit for unit in trial.units_at_work if unit not in soak.units_stopped_by(config)]
        self.record.trial = trial
        if self.record.waiting and self.record.waiting.offer == offer:
            self.record.waiting = None
        return trial

    def bear_witness(self, offer: Offer, config: HostConfig) -> None:
        """Soak a bundle that the host has already."""
        if soak.is_fit_and_at_work(check=True):
            trial = Trial(offer, config.revision["digest"], None, [], True, soak.units_at_work(), Stage.SOAKING)
            self.record.trial = replace(trial, boot=boot_id(), since=time.monotonic())

    def apply(self, trial: Trial, config: HostConfig, pulled: Pulled | None = None, warning: str | None = None) -> int:
        """The bundle that is on trial, whose code this is. It is kept first, so that it is what a boot starts."""
        is_soaking = trial.stage is Stage.SOAKING and trial.boot == boot_id()
        if not is_soaking and trial.stage is not Stage.PAUSED:
            trial.stage, trial.starts = Stage.APPLYING, trial.starts + 1
        trial.boot = boot_id()
        if trial.starts > _MOST_STARTS:
            return self.go_back(trial, f"the host or the run went down {_MOST_STARTS} times before it had soaked")
        with self.no_other_run():
            trial.digest = config.revision["digest"]
            self.save()
            self.copy.keep_in_place(config, self.code)
            if pulled:
                self.copy.note_pulled(pulled)
        follow_up.start(self.code, self.terms.soak)
        last_good = self.copy.last_good()
        recorders = [Recorder(trial.way_back.changes, last_good, self.save)] if trial.way_back and last_good else []
        ending = apply(config, self.by, self.code, warning, recorders)
        if ending.is_rebooting:
            trial.stage = Stage.REBOOTING
        if self.end_if_pushed_over() or ending.is_rebooting or ending.is_interrupted:
            return ending.code
        if ending.error:
            trial.has_failed_step = True
            return self.go_back(trial, headline(ending.error))
        if trial.stage is Stage.APPLYING:
            self._start_soak(trial)
        return self.judge(trial, check=True)

    def _start_soak(self, trial: Trial) -> None:
        trial.stage, trial.since = Stage.SOAKING, time.monotonic()
        trial.units_at_work = sorted({*trial.units_at_work, *soak.units_at_work()})
        self.save()

    def judge(self, trial: Trial, *, check: bool) -> int:
        if trial.stage is Stage.PAUSED:
            if not (holds.placed() or soak.troubles(check=False).keys() & trial.known):
                self._start_soak(trial)
            return 0
        is_over = time.monotonic() - trial.since >= self.terms.soak
        found = soak.troubles(trial.units_at_work, trial.since, check=check or is_over)
        if new := [text for name, text in found.items() if name not in trial.known]:
            return self.go_back(trial, "; ".join(dict.fromkeys(new)))
        if not is_over:
            return 0
        if trial.way_back and (error := self._error_of_a_new_address(trial.offer)):
            return self.go_back(trial, f"its new `url` gives no bundle: {error}")
        if not (found or holds.placed()):
            outcome.say(f"The bundle {trial.offer.bundle[:12]} has soaked, and is the last good one.")
            self._end(trial, Result.PASSED)
        elif trial.way_back:
            outcome.say(f"The bundle {trial.offer.bundle[:12]} soaks again once the host is fit and at work.")
            trial.stage, trial.starts, trial.is_witness = Stage.PAUSED, 0, False
            self._report(trial.offer, Result.NO_EVIDENCE)
        else:
            self._end(trial, Result.NO_EVIDENCE)
        return 0

    def _error_of_a_new_address(self, offer: Offer) -> str | None:
        """No later bundle could mend a mistake in it."""
        kept = self.copy.load()
        if not (kept and kept.url) or source_of(kept.url) == offer.source:
            return None
        try:
            with tempfile.TemporaryFile(dir=STATE) as file:
                download(kept.url, file)
                return None if zipfile.is_zipfile(file) else "it is not a zip file"
        except (Failure, OSError) as error:
            return headline(explain(error))

    def go_back(self, trial: Trial, reason: str) -> int:
        max_fail = self.terms.max_fail
        if not (trial.way_back and self.copy.last_good()):
            self._end(trial, Result.NO_EVIDENCE)
            return outcome.REPORTED if trial.has_failed_step else 0
        trial.stage, trial.reason = Stage.GOING_BACK, reason
        self.save()
        verdict = Result.FAILED if reason and trial.is_witness else Result.NO_EVIDENCE
        if not trial.has_failed_step:  # the fleet need not wait for this host's jobs
            self._report(trial.offer, verdict, reason, max_fail)
            self._send()
        warning = self._put_the_last_good_back(trial, trial.way_back)
        if not warning:
            self._end(trial, Result.NO_EVIDENCE)
            return 0
        code = run_kept({"by": self.by, "warning": warning, "going_back": True})
        error = _last_error() if code else None
        if code < 0 or (code and _is_going_down()):  # the next run finishes this
            return code
        changes = trial.way_back.changes
        put_attributes_back(changes)  # of the files that this run has written again
        soak.restart_workers(trial.units_at_work, only_the_dead=all(each.is_kept for each in changes.files.values()))
        if trial.is_witness and Settings.installed():
            soak.lift_quarantine()
        is_as_before = soak.troubles(trial.units_at_work, check=True).keys() <= set(trial.known)
        if trial.has_failed_step and is_as_before and error and _role_in(error) == _role_in(reason):
            outcome.say("The last good bundle fails in the same way, so the next pull tries the new one again.")
            # A bundle that broke what the last good one needs must not walk the fleet.
            if trial.had_failed_before or not changes.lasting:
                verdict = Result.NO_EVIDENCE
        elif reason:
            self.record.refused[trial.offer.bundle] = Refusal(warning, trial.is_witness)
            self.record.refused = dict(list(self.record.refused.items())[-_MOST_REMEMBERED:])
        self._end(trial, verdict, max_fail)
        return code

    def _put_the_last_good_back(self, trial: Trial, way_back: WayBack) -> str | None:
        """Gives the warning for its run. None if a push has come in between."""
        with self.no_other_run():
            kept = self.copy.load()
            if not kept or self._is_pushed_over(trial):
                return None
            staying = undo(way_back.changes, kept.config, self.code)
            self.copy.note_pulled(way_back.pulled)
            self.copy.choose_last_good()
        what = f"failed here: {trial.reason.rstrip('.')}" if trial.reason else "was withdrawn or halted"
        warning = f"{outcome.FELL_BACK}the bundle {trial.offer.bundle[:12]} {what}."
        return f"{warning} Not undone: {'; '.join(staying)}." if staying else warning

    def end_if_pushed_over(self) -> bool:
        """A push is the newer word."""
        trial = self.record.trial
        if not (trial and self._is_pushed_over(trial)):
            return False
        self._end(trial, Result.NO_EVIDENCE)
        return True

    def _is_pushed_over(self, trial: Trial) -> bool:
        kept, expected = self.copy.load(), [trial.digest]
        if trial.stage is Stage.GOING_BACK and trial.way_back:
            expected.append(trial.way_back.digest)
        return not kept or kept.config.revision["digest"] not in expected

    def stop_waiting(self) -> None:
        if self.record.waiting:
            self.give_turn_back(self.record.waiting)
        self.record.waiting = None

    def give_turn_back(self, waiting: Waiting) -> None:
        if waiting.has_turn:
            self._report(waiting.offer, Result.NO_EVIDENCE)
        waiting.has_turn = False

    def _end(self, trial: Trial, result: Result, max_fail: int | None = None) -> None:
        self._report(trial.offer, result, trial.reason, max_fail)
        self.record.trial = None
        self.save()

    def _report(self, offer: Offer, result: Result, reason: str = "", max_fail: int | None = None) -> None:
        if offer.fleet.store:
            report = Report(offer, result, reason, self.terms.max_fail if max_fail is None else max_fail)
            self.record.unsent = [*self.record.unsent, report][-_MOST_REMEMBERED:]

    def renew_turn(self) -> None:
        """It writes nothing on this host, so it needs no lock."""
        trial, waiting, held = self.record.trial, self.record.waiting, holds.placed()
        if HoldKind.ENDING in held:  # it has left the fleet
            return
        with store_may_fail():
            if waiting and waiting.has_turn and (turns := self.turns(waiting.offer)):
                turns.renew()
            is_under_way = trial and trial.way_back and trial.stage in (Stage.APPLYING, Stage.SOAKING)
            if trial and is_under_way and (turns := self.turns(trial.offer)):
                # Either may well be followed by a power-off.
                is_drained = HoldKind.MANUAL in held or HoldKind.ROLLOUT in held
                has_one_job = any(map(conditions.is_used, trial.units_at_work))
                turns.renew(is_evidence=trial.is_witness and not (is_drained or has_one_job))

    def settle(self) -> bool:
        """Bring the store up to date. Gives whether anything is left to follow up."""
        self.save()
        if not self.record.trial:
            self.copy.forget_last_good()
        self._send()
        self.renew_turn()
        self.save()
        return bool(self.record.trial or self.record.waiting or self.record.unsent)

    def _send(self) -> None:
        waiting = self.record.waiting
        needs_slot = self.record.is_trying or (waiting and waiting.has_turn)
        with store_may_fail():
            for report in list(self.record.unsent):
                if turns := self.turns(report.offer, report.max_fail):
                    turns.report(report.result, report.reason)
                    if not needs_slot:
                        rest(turns)
                self.record.unsent.remove(report)

    def no_other_run(self) -> AbstractContextManager[None]:
        return run_lock(STATE, self.by, outcome.say, lambda: False)


def rest(turns: Turns) -> None:
    """For a host that has no turn."""
    turns.fleet.free_slot(Purpose.ROLLOUT)
    if Settings.installed():
        turns.tell_of_a_halt(partial(notify.queue, "rollout_halted"))
    be_counted(turns)


def be_counted(turns: Turns) -> None:
    """Among the hosts that `max_out` is a share of, and with the bundle that it has now."""
    if Settings.installed():
        news.pass_on(gate_record.load(), has_store=True)
    else:
        turns.fleet.publish(_WITHOUT_A_GATE)


def run_kept(request: dict[str, object]) -> int:
    """Apply what is kept, with its own code, and pull nothing."""
    os.environ[STAYING] = "1"
    try:
        code = hand_over(str((BootstrapCopy(STATE).current / "code").resolve()), request | {"stay": True})
    finally:
        del os.environ[STAYING]
    with suppress(Failure, OSError):
        summary = last_run(STATE) or {}
        if summary.get("by") == request["by"] and summary.get("warning") != request.get("warning"):
            amend_last_run(warning=request.get("warning"))  # an earlier release says that the newest could not start
    return code


def _last_error() -> str | None:
    with suppress(stored.Damaged):
        return (last_run(STATE) or {}).get("error")
    return None


def _is_going_down() -> bool:
    return commands.run(["systemctl", "is-system-running"], check=False).stdout.strip() == "stopping"


@contextmanager
def store_may_fail() -> Iterator[None]:
    """Whatever was to be said is said at the next follow-up."""
    try:
        yield
    except Failure as failure:
        outcome.say(str(failure))


def _role_in(error: str) -> str:
    """An error starts with its step's id. The subject in that may differ, as a list of packages does."""
    return error.partition(":")[0].partition(" ")[0]

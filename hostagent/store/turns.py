"""One host's part in the rollout of one bundle."""

from collections.abc import Callable
from dataclasses import dataclass

from hostagent.base.word import Word

from . import budget, records, rollout
from .budget import Purpose
from .fleet import Fleet
from .waves import Result, Rollout, Rollouts

_LONGEST_REASON, _MOST_NAMED = 200, 5
# A host that has not asked for this long no longer waits.
_REQUESTS_TO_BE_MISSED = 4


class Answer(Word):
    GO = "go"
    WAIT = "wait"
    HALTED = "halted"
    # The address serves another bundle by now.
    OUTDATED = "outdated"


@dataclass(frozen=True)
class Pace:
    max_fail: int
    # Between two requests of a host that waits or soaks.
    seconds_between: float
    # A host that is silent for this long in its turn never came back. A large server takes minutes to reboot.
    seconds_to_be_lost: float = 1800


@dataclass(frozen=True)
class Turns:
    fleet: Fleet
    bundle: str
    source: str
    pace: Pace

    def announce(self) -> Rollouts:
        """The host has just fetched the bundle."""
        return rollout.update(self.fleet.store, lambda found, now: found.announce(self.bundle, self.source, now))

    def ask(self, *, keeps_slot: bool = False) -> Answer:
        """After GO, the host has a turn and a slot of the budget. With `keeps_slot`, it had that slot before."""
        owner = self.fleet.owner

        def look(own: Rollout, now: float) -> None:
            own.fail_the_lost(now, self.pace.max_fail)
            own.note_waiting(now, _REQUESTS_TO_BE_MISSED * self.pace.seconds_between)

        def join(own: Rollout, now: float) -> None:
            if own.has_room_for(owner):
                own.give_turn(owner, now, self.pace.seconds_to_be_lost)

        found = self._update(look)
        own = found.find(self.bundle, self.source)
        if not own or own not in found.current():
            return Answer.OUTDATED
        if own.is_halted:
            return Answer.HALTED
        if own.has_room_for(owner):
            if not self.fleet.take_slot(Purpose.ROLLOUT, f"it tries the bundle {self.bundle[:12]}"):
                self._halt_if_stuck(own)
                return Answer.WAIT
            own = self._update(join).find(self.bundle, self.source)
            if own and own.holds(owner):
                return Answer.GO
        if not keeps_slot:  # another host got there first: just now, or in a request that was cut off
            self.fleet.free_slot(Purpose.ROLLOUT)
        return Answer.WAIT

    def _halt_if_stuck(self, seen: Rollout) -> None:
        if seen.lost and not seen.turns:
            out = budget.load(self.fleet.store).out
            self._update(lambda own, _: own.halt_if_stuck(out))

    def renew(self, *, is_evidence: bool = True) -> None:
        """The host is still trying the bundle."""

        def stay(own: Rollout, now: float) -> None:
            own.give_turn(self.fleet.owner, now, self.pace.seconds_to_be_lost, is_evidence=is_evidence)
            own.fail_the_lost(now, self.pace.max_fail)

        self._update(stay)

    def report(self, result: Result, reason: str = "") -> None:
        """It ends the turn, and leaves the slot."""
        max_fail = self.pace.max_fail
        if result is Result.FAILED and records.HOSTS.written(self.fleet.store).keys() == {self.fleet.host}:
            max_fail = 0  # no second host would ever fail, so nobody would hear of it
        self._update(lambda own, _: own.hear(self.fleet.owner, result, reason[:_LONGEST_REASON], max_fail))

    def tell_of_a_halt(self, tell: Callable[[str], None]) -> None:
        """Unless another host has, or is about to."""
        owner = self.fleet.owner
        own = self._update(lambda own, now: own.volunteer(owner, now)).find(self.bundle, self.source)
        if not own or own.is_told or not own.teller or own.teller.owner != owner:
            return
        failures = "; ".join(f"{host}: {reason}" for host, reason in list(own.failed.items())[-_MOST_NAMED:])
        advice = ". `hostagent fleet --release HOST` frees the slot of a lost host" if own.lost else ""
        tell(f"the bundle {self.bundle[:12]} failed on {len(own.failed)} of the fleet's hosts. {failures}{advice}")

        def told(own: Rollout, _: float) -> None:
            own.is_told = own.is_halted

        self._update(told)

    def _update(self, change: Callable[[Rollout, float], object]) -> Rollouts:
        def of_this_bundle(found: Rollouts, now: float) -> None:
            if own := found.find(self.bundle, self.source):
                change(own, now)

        return rollout.update(self.fleet.store, of_this_bundle)

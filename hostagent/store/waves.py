"""The rules of a rollout. Nothing here reads a clock or a store, and each change can be made twice."""

from dataclasses import dataclass, field, replace

from hostagent.base.word import Word

from .budget import Owner

# Hosts go one at a time until this many have passed.
CANARIES = 2
NEVER_CAME_BACK = "it has not been heard of since it took the bundle"
_SECONDS_TO_TELL = 600
# For each address: the newest rollouts, and the newest that are proven. And of all addresses together.
_KEPT_NEWEST, _KEPT_PROVEN, _KEPT_IN_ALL = 3, 2, 50


class State(Word):
    RUNNING = "running"
    HALTED = "halted"
    DONE = "done"


class Result(Word):
    PASSED = "passed"
    FAILED = "failed"
    # The host was unfit before, or gave its turn back.
    NO_EVIDENCE = "no_evidence"


@dataclass(frozen=True)
class Turn:
    owner: Owner
    # A host that has not renewed it by then never came back.
    until: float
    # Whether that would speak against the bundle.
    is_evidence: bool = True


@dataclass
class Rollout:
    bundle: str
    # Stands for the address that it was pulled from. Groups of one fleet may each have their own.
    source: str
    turns: list[Turn] = field(default_factory=list)
    passed: list[str] = field(default_factory=list)
    # Why, by host.
    failed: dict[str, str] = field(default_factory=dict)
    # The failed hosts that a resume has put behind it.
    forgiven: list[str] = field(default_factory=list)
    is_halted: bool = False
    # Until then, some host is waiting for a turn. One time for all, so that waiting costs next to no writes.
    wanted_until: float = 0.0
    # Of the halt: whether the news is on its way, and else who has taken that on.
    is_told: bool = False
    teller: Turn | None = None

    def state(self, now: float) -> State:
        """A host that is off holds nothing up. It has its turn when it is back."""
        if self.is_halted:
            return State.HALTED
        has_only_failed = self.failed.keys() - self.forgiven and not self.passed
        return State.RUNNING if self.turns or now < self.wanted_until or has_only_failed else State.DONE

    def is_proven(self, now: float) -> bool:
        """One pass is enough in a fleet that has no second host to ask."""
        if self.is_halted:
            return False
        return len(self.passed) >= CANARIES or (bool(self.passed) and self.state(now) is State.DONE)

    def wants_a_witness(self, host: str) -> bool:
        """Whether a host that has had the bundle from the start should soak it."""
        return len(self.passed) < CANARIES and host not in self.passed and not self.is_halted

    def holds(self, owner: Owner) -> bool:
        return any(turn.owner == owner for turn in self.turns)

    def has_room_for(self, owner: Owner) -> bool:
        """The fleet's budget must have room too."""
        if self.is_halted:
            return False
        return self.holds(owner) or not self.turns or len(self.passed) >= CANARIES

    def give_turn(self, owner: Owner, now: float, seconds: float, *, is_evidence: bool = True) -> None:
        """Or renew it, once a third of it has gone."""
        fresh = [turn for turn in self.turns if turn.owner == owner and turn.until - now > seconds * 2 / 3]
        if not fresh or fresh[0].is_evidence != is_evidence:
            self._end_turn(owner)
            self.turns.append(Turn(owner, now + seconds, is_evidence))

    def withdraw(self, owner: Owner, *, is_explained: bool) -> None:
        """Until a bundle has had its canaries, it may be what powers hosts off. Such a host is lost at once."""
        if is_explained or len(self.passed) >= CANARIES:
            self._end_turn(owner)
        self.turns = [replace(turn, until=0.0) if turn.owner == owner else turn for turn in self.turns]

    def note_waiting(self, now: float, seconds: float) -> None:
        if not self.is_halted and self.wanted_until - now < seconds / 2:
            self.wanted_until = now + seconds

    def hear(self, owner: Owner, result: Result, reason: str, max_fail: int) -> None:
        self._end_turn(owner)
        if result is Result.PASSED:
            self.failed.pop(owner.host, None)
            if owner.host not in self.passed:
                self.passed.append(owner.host)
        elif result is Result.FAILED and owner.host not in self.failed:
            self.failed[owner.host] = reason
            self.passed = [host for host in self.passed if host != owner.host]
            if len(self.failed.keys() - self.forgiven) > max_fail:
                self.is_halted = True

    def fail_the_lost(self, now: float, max_fail: int) -> None:
        for turn in [turn for turn in self.turns if turn.until < now]:
            self.hear(turn.owner, Result.FAILED if turn.is_evidence else Result.NO_EVIDENCE, NEVER_CAME_BACK, max_fail)

    @property
    def lost(self) -> set[str]:
        return {host for host, reason in self.failed.items() if reason == NEVER_CAME_BACK}

    def halt_if_stuck(self, out: set[Owner]) -> None:
        """`out` has spent the budget. Lost hosts never free their slots, so somebody must hear of it."""
        if out and {owner.host for owner in out} <= self.lost:
            self.is_halted = True

    def volunteer(self, owner: Owner, now: float) -> bool:
        """Whether this host is the one to tell of the halt. If that one falls silent, another is."""
        if not self.is_halted or self.is_told:
            return False
        if not self.teller or self.teller.until < now:
            self.teller = Turn(owner, now + _SECONDS_TO_TELL)
        return self.teller.owner == owner

    def resume(self, now: float, seconds: float) -> None:
        """The count of failures starts again. The hosts get `seconds` to notice."""
        self.forgiven, self.is_halted = list(self.failed), False
        self.is_told, self.teller = False, None
        self.note_waiting(now, seconds)

    def _end_turn(self, owner: Owner) -> None:
        self.turns = [turn for turn in self.turns if turn.owner != owner]


@dataclass
class Rollouts:
    """Newest first. Older ones are kept, so that a stale copy of a halted bundle starts nothing."""

    all: list[Rollout] = field(default_factory=list)

    def find(self, bundle: str, source: str) -> Rollout | None:
        return next((each for each in self.of(source) if each.bundle == bundle), None)

    def has_halted(self, bundle: str, source: str) -> bool:
        return any(each.bundle == bundle and each.is_halted for each in self.of(source))

    def of(self, source: str) -> list[Rollout]:
        return [each for each in self.all if each.source == source]

    def current(self) -> list[Rollout]:
        """The newest of each address."""
        return [each for each in self.all if self.of(each.source)[0] is each]

    def announce(self, bundle: str, source: str, now: float) -> Rollout:
        """This is what the address serves now."""
        rollout = self.find(bundle, source) or Rollout(bundle, source)
        if rollout not in self.current():
            self.all = [rollout, *(each for each in self.all if each is not rollout)]
            older = self.of(source)[_KEPT_NEWEST:]
            proven = [each for each in self.of(source) if each.is_proven(now)][:_KEPT_PROVEN]
            self.all = [each for each in self.all if each not in older or each in proven][:_KEPT_IN_ALL]
        return rollout

    def last_good(self, source: str, now: float) -> str | None:
        return next((each.bundle for each in self.of(source) if each.is_proven(now)), None)

"""Send what the gate has to tell: the host's standing to the store, and notifications to the person on call."""

import fcntl
import logging

from hostagent.base.errors import Failure, explain
from hostagent.base.paths import RUN
from hostagent.health import news
from hostagent.health.gate import record
from hostagent.health.gate.episode import Notification
from hostagent.health.gate.events import NotificationSent
from hostagent.health.gate.gate import open_gate
from hostagent.health.gate.state import State
from hostagent.health.gate.status import standing_of
from hostagent.health.holds import HoldKind
from hostagent.health.notify import Receiver
from hostagent.store.documents import Busy
from hostagent.store.fleet import Fleet
from hostagent.system.lock import lock_file

log = logging.getLogger(__name__)


def tell() -> None:
    """Until nothing new has come meanwhile. What fails is tried again after the next check."""
    with lock_file(RUN / "tell.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        last = None
        while (gist := news.gist_of(state := record.load())) != last:
            last, problems = gist, list[str]()
            fleet = None
            try:
                fleet = _publish(state)
            except (Failure, OSError) as error:
                problems.append(f"the store cannot be used: {explain(error)}")
            try:
                _send(state.outbox, fleet)
            except (Failure, OSError) as error:
                problems.append(f"a notification is not sent yet: {explain(error)}")
            news.note_sending(gist, problems)
            for problem in problems:
                log.warning(problem)


def _publish(state: State) -> Fleet | None:
    fleet = Fleet.joined()
    if fleet and state.last_check and HoldKind.ENDING not in state.placed:
        standing = standing_of(state)
        episodes = standing.pop("episodes")
        health = state.last_check.as_json() | standing
        fleet.publish(
            {key: standing[key] for key in ("phase", "reason", "since")} | {"health": health, "episodes": episodes}
        )
    return fleet


def _send(outbox: list[Notification], fleet: Fleet | None) -> None:
    """With no store to ask who else has told, too many messages are better than none."""
    receiver = Receiver.installed()
    for notification in outbox:
        if receiver and (hosts := _place_in_line(notification, fleet)):
            receiver.send(notification, hosts, fleet.settings.name if fleet else None)
        with open_gate() as gate:
            gate.handle(NotificationSent(notification))


def _place_in_line(notification: Notification, fleet: Fleet | None) -> int:
    try:
        return fleet.is_first_to_tell(notification.event, notification.cause) if fleet else 1
    except Busy:
        raise
    except (Failure, OSError):
        return 1

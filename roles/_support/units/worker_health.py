"""Whether this start of a worker is attached to its master, and if not, why."""

import time

from hostagent import Failure, Host
from hostagent.health.workers import buildbot

from . import systemd

# A master that is starting refuses every login for a while.
_REFUSED_SECONDS = 15


def wait_until_ready(host: Host, unit: str, name: str, master: str, log: str, timeout: float) -> bool:
    began = time.monotonic()
    refused_since = None
    state, asked = systemd.show(unit), began
    invocation = state["InvocationID"]
    while True:
        now = time.monotonic()
        if now - asked > 0.5:
            state, asked = systemd.show(unit), now
        history = buildbot.history(unit, invocation)
        alive = state["ActiveState"] == "active" and state["InvocationID"] == invocation
        if alive and history[-1:] == ["ready"]:
            return True
        if "duplicate" in history:
            fix = "Stop the other one, or give this worker another `name`."
            raise Failure(f"the master at {master} already has a worker named {name} connected.", fix)
        if not alive:
            said = systemd.log_tail(host, unit, invocation)
            raise Failure(f"the worker stopped before it was ready:\n{said}", f"{log} may have more.")
        refused_since = (refused_since or now) if "refused" in history[-2:] else None
        late = now - began > timeout
        if refused_since and (late or (now - refused_since > _REFUSED_SECONDS and history.count("refused") > 2)):
            fix = "Check `password`, and that the master's configuration lists that name."
            raise Failure(f"the master at {master} refused the name {name} or its password.", fix)
        if late:
            cause = "cannot be reached" if history else "did not answer"
            fix = "Check that it is up, `master`, and the firewall; or raise `ready_timeout`."
            raise Failure(f"the master at {master} {cause}, after {timeout:g} s.", fix)
        time.sleep(0.02)

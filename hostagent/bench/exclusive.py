"""Two benchmarks at once would each measure the other."""

import contextlib
import os
from collections.abc import Callable, Iterator

from hostagent.base.paths import RESULTS
from hostagent.system.lock import is_held_by_an_ancestor, wait_for_lock


@contextlib.contextmanager
def machine_to_itself(tell: Callable[[str], None]) -> Iterator[None]:
    """On a provisioned host, any user can lock the results folder."""
    with contextlib.suppress(OSError):  # only root can make it, and only on such a host
        RESULTS.mkdir(exist_ok=True)
    if not os.access(RESULTS, os.R_OK) or is_held_by_an_ancestor(RESULTS):  # `quiet` may have started this one
        yield
        return
    descriptor = os.open(RESULTS, os.O_RDONLY)
    try:
        wait_for_lock(descriptor, lambda: tell("Waiting for another benchmark on this host to end."))
        yield
    finally:
        os.close(descriptor)

"""Share work on a large fleet among the cores."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from hostagent.base.errors import Failure

T = TypeVar("T")
R = TypeVar("R")
# With more, they wait for the process that takes their answers.
_MOST = 4
_FEWEST_ITEMS = 8
_work: Callable[[int], Any]


def in_parallel(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Like `map`. The processes are forked, so only the answers are pickled."""
    count = min(len(os.sched_getaffinity(0)), _MOST)
    if count < 2 or len(items) < _FEWEST_ITEMS:
        yield from map(function, items)
        return
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
    from multiprocessing import get_context

    pool = ProcessPoolExecutor(count, get_context("fork"), _begin, (lambda place: function(items[place]),))
    try:
        yield from pool.map(_do, range(len(items)))
    except BrokenProcessPool:
        raise Failure("a process that read the results was killed.", "Free some memory, and run again.") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _begin(work: Callable[[int], Any]) -> None:
    global _work
    _work = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
        os._exit(1)


def _do(place: int) -> Any:
    return _work(place)

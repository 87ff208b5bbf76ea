"""Try again, with back-off, what may work a moment later."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

from .errors import Failure

T = TypeVar("T")
_LONGEST_PAUSE = 30


class Transient(Failure):
    """A failure that `host.retry` tries again."""


def retry(action: Callable[[], T], tries: int, tell: Callable[[str], None]) -> T:
    for attempt in range(1, tries):
        try:
            return action()
        except Transient as failure:
            # The jitter keeps a fleet that boots together from returning to a mirror together.
            pause = min(2 ** (attempt - 1), _LONGEST_PAUSE) * random.uniform(0.75, 1.5)
            tell(f"try {attempt} of {tries} failed, again in {pause:.0f} s: {failure.cause.splitlines()[0]}")
            time.sleep(pause)
    try:
        return action()
    except Transient as failure:
        raise (failure.at(f"after {tries} tries") if tries > 1 else failure) from None

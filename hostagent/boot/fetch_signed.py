"""What a startup script with signers runs: the newest bundle that they signed, or else the last good one."""

import contextlib
import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from hostagent.base.errors import explain
from hostagent.base.store import SIGNING, hold, is_intact

from . import outcome
from .fetch import hand_over, run_newest
from .signatures import adopt_signers, replace_file, vet

_LAST_GOOD = f"{SIGNING}/last-good"


def main(request: Mapping[str, Any], _: str) -> int:
    good = ""
    with contextlib.suppress(OSError, ValueError), open(_LAST_GOOD) as file:
        hold(good := file.read())
    try:
        adopt_signers(request["signers"])
        # A store of its own, from which pushes crowd nothing out.
        code, bundle = run_newest(request["url"], request, partial(vet, request), f"{SIGNING}/bundles")
    except Exception as error:
        if not is_intact(good):
            return outcome.fail_early(request, explain(error))
        return hand_over(good, {**request, "warning": outcome.FELL_BACK + explain(error)})
    if not code and os.path.basename(bundle) != os.path.basename(good):
        replace_file(_LAST_GOOD, bundle)
    return code

"""Make the outcome of a boot visible from outside: on the console, in GCE's guest attributes, and to `status`."""

import contextlib
import json
import os
import re
import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from hostagent.base.errors import Failure
from hostagent.base.retry import retry
from hostagent.cloud import this_cloud

# The exit code of a run that failed and has said so. Any other but 0 means that nothing was reported.
REPORTED = 10
LAST_RUN = "/var/lib/hostagent/last-run.json"
FELL_BACK = "The last good bundle was used: "


def _one_line(text: str) -> str:
    # GCE's runner dies of a line over 64 KiB.
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", text)[:1000]


def say(text: str) -> None:
    with contextlib.suppress(OSError):  # whoever was listening may be gone
        os.write(1, "".join(f"{_one_line(line)}\n" for line in text.splitlines()).encode())


def publish(**attributes: str) -> None:
    try:
        for name, value in attributes.items():
            if cloud := this_cloud():
                retry(partial(cloud.publish, name, value), 2, say)
    except Failure as failure:
        say(str(failure))


def report(status: str, detail: str) -> int:
    """The one summary line. Gives the exit code."""
    line = _one_line(f"hostagent: {status}: {detail}")
    say(line)
    with contextlib.suppress(OSError):
        console = os.open("/dev/console", os.O_WRONLY | os.O_APPEND | os.O_NOCTTY | os.O_NONBLOCK)
        with open(console, "wb", buffering=0) as file:
            file.write(f"{line}\n".encode())
    publish(summary=line, status=status)
    return REPORTED if status == "failed" else 0


def save_last_run(summary: Mapping[str, Any]) -> None:
    draft = f"{LAST_RUN}.boot"
    with contextlib.suppress(OSError):  # a full disk must not keep the outcome from the console
        with open(draft, "w") as file:
            json.dump(summary, file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, LAST_RUN)


def fail_early(request: Mapping[str, Any], error: str) -> int:
    """Report a failure that came before the first step, so that no journal has it."""
    began = {"schema": 1, "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()), "by": request["by"]}
    ended = {"status": "failed", "seconds": 0, "error": _one_line(error), "counts": {}}
    save_last_run({**began, "config": request.get("config", "the kept configuration"), **ended})
    return report("failed", error)

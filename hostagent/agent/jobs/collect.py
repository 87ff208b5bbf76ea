"""Send the result files that the controller lacks, and how the host stands."""

import hashlib
import json

from hostagent.base.errors import Failure, explain
from hostagent.base.paths import RESULTS
from hostagent.bench import standing
from hostagent.bench.request import Installed
from hostagent.health.gate import status
from hostagent.system import stored
from hostagent.system.files import Files

from ..engine.events import ResultFile
from . import Collect, Session

LARGEST = 4 << 20


def fingerprint(content: bytes) -> str:
    """By content, because a re-imaged host numbers its files from 1 again, and a sweep's file grows."""
    return hashlib.sha256(content).hexdigest()[:16]


def run(job: Collect, session: Session) -> None:
    have, known = set(job.fingerprints), 0
    for path in sorted(RESULTS.glob("[!.]*.json")):
        if session.should_stop():
            raise Failure("interrupted.", "Run again to fetch the rest.")
        try:
            with Files().open(str(path)) as file:  # follows no link, which the benchmark's user could make
                content = file.read(LARGEST + 1)
            if fingerprint(content) in have:
                known += 1
            elif len(content) > LARGEST:
                session.note(f"skipped: {path} is larger than {LARGEST >> 20} MiB.")
            else:
                json.loads(text := content.decode())["schema"]
                session.events.emit(ResultFile(path.name, text))
        except (Failure, OSError) as failure:
            session.note(f"skipped: {explain(failure)}")
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            session.note(f"skipped: {path} is damaged: {stored.damage(error)}.")
    if installed := Installed.load():
        document = standing.standing(installed, lambda _: None).document()
        session.events.emit(ResultFile(standing.FILE, json.dumps(document)))
    # Also when there is none, so that the verdict of a gate that was removed does not live on.
    health, workers = status.last_word()
    verdict = {"schema": status.SCHEMA, "health": health, "workers": workers}
    session.events.emit(ResultFile(status.FILE, json.dumps(verdict)))
    session.attach("already_had", known)

"""The first Python that runs on a host: find or receive the bundle, and hand over to it."""

import json
import os
import sys
import tempfile
from collections.abc import Callable
from typing import Any

if __name__ != "__main__":  # on a host, the store's text comes before this file's
    from hostagent.base.store import BUNDLES, import_from, install, is_intact

MARK = "@@hostagent@@"


def _say(**event: Any) -> None:
    print(MARK + json.dumps(event), flush=True)


def _receive(folder: str) -> None:
    import zipfile

    with tempfile.TemporaryFile(dir=folder) as archive:
        _say(event="send-bundle")
        left = int(sys.stdin.buffer.readline())
        while chunk := sys.stdin.buffer.read(min(left, 1 << 20)):
            left -= archive.write(chunk)
        zipfile.ZipFile(archive).extractall(folder)


def _run(store: str, request: dict[str, Any], tidy: Callable[[], None] = lambda: None) -> None:
    bundle = f"{store}/{request.pop('bundle')}"
    if not is_intact(bundle) and install(_receive, store) != bundle:
        raise OSError(0, "a file changed while it was being sent")
    import_from(bundle)
    from hostagent.agent.entry import serve

    serve(request, bundle, MARK, tidy)


def main() -> None:
    os.umask(0o022)
    request = json.loads(sys.stdin.buffer.readline())
    place = BUNDLES
    try:
        if request["command"] in ("provision", "bake") or os.access(BUNDLES, os.W_OK):
            return _run(BUNDLES, request)
        # Looking at a host leaves nothing on it.
        place = tempfile.gettempdir()
        with (temporary := tempfile.TemporaryDirectory(prefix="hostagent-")) as store:
            return _run(store, request, temporary.cleanup)
    except OSError as error:
        full = error.errno in (28, 122)
        fix = "The disk is full: free some space there and run again." if full else "Mend that, and run again."
        _say(event="run-ended", status="failed", error=f"cannot unpack the agent in {place}: {error.strerror}. {fix}")


if __name__ == "__main__":
    main()

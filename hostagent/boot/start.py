"""Run as a script, with a JSON request: how a startup script, `bootstrap` or an older bundle starts this bundle."""

import importlib
import json
import os
import sys
from typing import Any

if __name__ == "__main__":
    os.umask(0o022)
    # The link is resolved once, so that keeping a new bundle never changes a running one.
    bundle = os.path.realpath(__file__).rsplit("/", 3)[0]
    store: dict[str, Any] = {}
    with open(f"{bundle}/hostagent/base/store.py", "rb") as file:
        exec(file.read(), store)  # not imported, since no bytecode is to be trusted before this has run
    store["import_from"](bundle)
    from hostagent.boot import unattended

    request = json.loads(sys.argv[1])
    # By name, so that startup scripts do not carry it.
    entry = importlib.import_module("hostagent.boot.first_boot") if "first_boot" in request else unattended
    sys.exit(entry.main(request, bundle))

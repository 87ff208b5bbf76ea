"""The `hostagent` command."""

import atexit
import gc
import glob
import importlib
import os
import sys

# Invoke's start is a quarter of a run that changes nothing, so these go round it where it would add nothing.
_IN_A_HURRY = {"provision": "provision", "plan": "provision", "status": "status", "facts": "status", "health": "health"}


def _invoke_is_configured() -> bool:
    """Its settings may ask for a dry run."""
    files = glob.glob("/etc/invoke.*") + glob.glob(".invoke.*", root_dir=os.path.expanduser("~"))
    return bool(files) or any(name.startswith("INVOKE_") for name in os.environ)


def main() -> None:
    # Looking for garbage among the libraries' objects, as they load and at exit, would take another sixth.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    name, *words = sys.argv[1:] or [""]
    if name in _IN_A_HURRY and not _invoke_is_configured():
        command = getattr(importlib.import_module(f"{__package__}.{_IN_A_HURRY[name]}"), name)
        if (given := command.read_plain(words)) is not None:
            from ._command import leave

            leave(command.run(given, dry=False))
    from . import _invoke

    _invoke.main()

"""A clone's first boot: a startup script's run, from the bundle that `bake` left in the image."""

from pathlib import Path

from hostagent.agent import recipe
from hostagent.agent.engine.bootstrap_copy import BootstrapCopy
from hostagent.agent.jobs._first_boot import MARK
from hostagent.base.errors import explain
from hostagent.base.paths import STATE
from hostagent.system import seal, stored
from hostagent.system.lock import run_lock

from . import outcome, unattended
from .applying import Request, own_config

_BY = "the first boot"


def main(_: Request, bundle: str) -> int:
    request: dict[str, object] = {"by": _BY}
    try:
        with run_lock(STATE, _BY, outcome.say, lambda: False):
            seal.name_this_clone()
            # A push may have done the work meanwhile. A startup script has its own, newer, configuration.
            if not MARK.exists() or MARK.with_name("startup-script").exists():
                return 0
            request["identity"] = recipe.identity_in(stored.load(Path(bundle, recipe.FILE), recipe.SCHEMA) or {})
            _keep_own_config(request, Path(bundle))
    except Exception as error:
        return outcome.fail_early(request, explain(error))
    return unattended.main(request, bundle)


def _keep_own_config(request: Request, bundle: Path) -> None:
    """A host that pulls falls back on what is kept, and the image's copy knows nothing of this host."""
    copy = BootstrapCopy(STATE)
    if (kept := copy.load()) and kept.url and not copy.last_pulled().bundle:
        copy.keep_in_place(own_config(request, bundle), bundle)

"""fleet."""

from dataclasses import asdict, dataclass

from hostagent.base.errors import Failure, failures_at, nearest
from hostagent.base.registry import use_extensions
from hostagent.controller.config.load import config_path, read_document, read_fleet
from hostagent.controller.config.steps import file_label
from hostagent.store import Store, budget, records, rollout
from hostagent.store.settings import DEFAULT_MAX_OUT, FleetSettings

from ._command import DIFFERENT, FAILED, FINE, Call, command, flag, warn
from ._hosts import ConfigFlags


@dataclass(frozen=True)
class FleetFlags:
    store: str | None = flag("The store's address. Default: `store` under [fleet].")
    release: str | None = flag("Free the slots of this host, which will not come back, and forget it.")
    resume_rollout: bool = flag("Go on with a rollout that has halted.", False)


@command({"hosts": [], "budget": None, "rollout": None})
def fleet(call: Call, source: ConfigFlags, flags: FleetFlags) -> int:
    """Show every host's state from the fleet's store, with no SSH. Exits 2 if one is out, or a rollout has halted."""
    from hostagent.controller.report.store_access import open_as_user
    from hostagent.controller.report.store_view import StoreView
    from hostagent.controller.report.terminal.standings import show_standings, tally

    settings = _settings(source, flags.store)
    store = open_as_user(settings.store or "")
    is_acting = flags.release is not None or flags.resume_rollout
    if is_acting and call.dry:
        raise Failure("--release and --resume-rollout have no dry run.", "`hostagent fleet` alone changes nothing.")
    done = []
    if flags.release is not None:
        done.append(_release(store, flags.release))
    if flags.resume_rollout:
        done.append("The rollout goes on." if rollout.resume(store) else "No rollout had halted.")
    view = StoreView(store, settings)
    for skipped in view.skipped:
        warn(f"skipped: {skipped['error']}")
    error = {"error": " ".join(view.errors)} if view.errors else {}
    hosts = list(map(asdict, view.hosts))
    if view.hosts and not (call.as_json or is_acting):
        show_standings(call.terminal, view.hosts)
    call.answer(hosts=hosts, budget=view.budget and asdict(view.budget), rollout=view.rollout, **error)
    for sentence in *done, *view.sentences():
        call.terminal.say(sentence)
    call.terminal.say(tally(view.hosts) if view.hosts else f"No host has a record in {store.address}.", "bold")
    if view.errors:
        return FAILED
    return DIFFERENT if view.is_in_trouble and not is_acting else FINE


def _settings(source: ConfigFlags, address: str | None) -> FleetSettings:
    if address:
        source.extensions()
        return FleetSettings(store=address)
    use_extensions(path := config_path(source.config, source.preset))
    document = read_document(path)
    with failures_at(file_label(path)):
        written = read_fleet(document)
        if not written["store"]:
            raise Failure("[fleet] has no `store`.", "Name one there, or give --store.")
    return FleetSettings(written["fleet"], written["store"], written["max_out"] or DEFAULT_MAX_OUT)


def _release(store: Store, host: str) -> str:
    known = {slot.owner.host for slot in budget.load(store).slots} | records.HOSTS.written(store).keys()
    if host not in known:
        raise Failure(f"--release: the store has no host `{host}`.", nearest(host, known))
    budget.release(store, host)
    return f"Released {host}."

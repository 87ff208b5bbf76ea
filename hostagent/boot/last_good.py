"""The fleet's last good bundle, by way of its store. Whoever can write there must not get to choose what runs."""

import tempfile
from collections.abc import Mapping
from functools import partial
from typing import IO, Any

from hostagent.agent.engine.bootstrap_copy import BootstrapCopy
from hostagent.base.errors import Failure
from hostagent.base.store import BUNDLES, checksum_of
from hostagent.base.web import public_form
from hostagent.store import Store, archives
from hostagent.store.waves import Rollouts

from . import signatures
from .applying import Request
from .fetch import download, unpack

# How far a new host goes back from the newest bundle, where its startup script sets no better limit.
_MOST_SECONDS_BACK = 30 * 86400


def share(store: Store, rollouts: Rollouts, url: str, bundle: str, fleet: str | None) -> None:
    """While its address still serves it. The release that fetched it kept no archive."""
    if not signatures.has_signers() or archives.has(store, bundle):
        return
    with tempfile.TemporaryFile(dir=BUNDLES) as file:
        label = download(url, file)
        if unpack(public_form(url), file, label, partial(signatures.vet, {"fleet": fleet})).endswith(f"/{bundle}"):
            archives.keep_only(store, {rollout.bundle for rollout in rollouts.all})
            archives.save(store, bundle, file, label)


def fetch(
    store: Store, bundle: str, request: Request, copy: BootstrapCopy, fleet: str | None
) -> tuple[str, dict[str, Any]]:
    """The folder of the unpacked bundle, and what to tell it of itself."""

    def vet(name: str, file: IO[bytes], label: Mapping[str, Any]) -> None:
        signatures.vet_earlier(name, file, label, fleet, oldest(request, copy, checksum_of(file)))

    if not signatures.has_signers():
        raise Failure("a bundle from the store cannot be checked without signers.", "Sign your bundles.")
    with tempfile.TemporaryFile(dir=BUNDLES) as file:
        label = archives.load(store, bundle, file)
        folder = unpack("the fleet's last good bundle", file, label, vet)
    if not folder.endswith(f"/{bundle}"):
        raise Failure(f"{store.address} has another bundle in place of {bundle[:12]}.", "Find out who wrote it there.")
    return folder, {"commit": label.get("commit"), "signed": label["signed"]}


def oldest(request: Request, copy: BootstrapCopy, checksum: str) -> float:
    """No bundle may be older than what the host runs. It has only looked at the one that it passes over."""
    kept, pulled = copy.load(), copy.last_pulled()
    if kept and pulled.signed and pulled.digest == kept.config.revision["digest"]:
        return pulled.signed
    if kept and (pulled.bundle or "name" in kept.config.identity):  # only a push names its host
        return copy.kept_at()
    pins = request.get("pins", ())
    if "written" in request and str(request.get("checksum"))[:32] not in pins:
        return 0 if checksum[:32] in pins else request["written"]
    return signatures.newest_date() - _MOST_SECONDS_BACK

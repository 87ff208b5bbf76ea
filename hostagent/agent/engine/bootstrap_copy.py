"""The configuration that `bootstrap` applies again: a job, and a copy of the bundle that it needs."""

import os
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from hostagent.base import store
from hostagent.system import stored
from hostagent.system.files import Files

from .host import Host
from .host_config import FLEET_FIELDS, HostConfig, portable
from .role import Change

SCHEMA = 1
_SPARE = "spare.zip"


@dataclass(frozen=True)
class KeptConfig:
    config: HostConfig
    url: str | None

    def as_json(self) -> dict[str, Any]:
        config = replace(self.config, config=self.config.name, steps=portable(self.config.steps))
        lasting = {
            key: value for key, value in vars(config).items() if key not in ("given_secrets", "revision", *FLEET_FIELDS)
        }
        document = {"schema": SCHEMA, "url": self.url, "job": lasting, "digest": config.revision.get("digest")}
        return document | {key: value for key, value in vars(config).items() if key in FLEET_FIELDS and value}


class BootstrapCopy:
    """Each copy holds kept.json, code/ and a spare of both. The link bootstrap/current chooses one, in one step."""

    def __init__(self, state: Path) -> None:
        self.folder = state / "bootstrap"
        self.current = self.folder / "current"
        self.spare = self.current / _SPARE
        self._pulled = state / "pulled.json"

    def load(self) -> KeptConfig | None:
        if not (document := stored.load(self.current / "kept.json", SCHEMA)):
            return None
        fleet: dict[str, Any] = {key: document.get(key) for key in FLEET_FIELDS}
        config = HostConfig(**document["job"], revision={"digest": document.get("digest")}, **fleet)
        return KeptConfig(config, document["url"])

    def last_pulled(self) -> tuple[str, str | None]:
        """The newest bundle that was pulled and applied, and the digest of its configuration."""
        with suppress(stored.Damaged, KeyError):
            document = stored.load(self._pulled, SCHEMA) or {}
            return document["bundle"], document["digest"]
        return "", None

    def note_pulled(self, bundle: str, digest: str | None) -> None:
        if self.last_pulled() != (bundle, digest):
            stored.save(self._pulled, {"schema": SCHEMA, "bundle": bundle, "digest": digest}, 0o600)

    def chosen(self) -> str | None:
        return Files().link_target(str(self.current))

    def choose(self, name: str) -> None:
        Files().link(str(self.current), name)

    def holds(self, kept: KeptConfig, bundle: Path) -> bool:
        return (
            store.is_intact(os.path.realpath(self.current))
            and stored.load(self.current / "kept.json", SCHEMA) == kept.as_json()
            and store.digest(store.files_in(f"{self.current}/code")) == store.digest(store.files_in(str(bundle)))
        )

    def keep(self, kept: KeptConfig, bundle: Path) -> None:
        def fill(folder: str) -> None:
            for name, path in store.files_in(str(bundle)).items():
                (copy := Path(folder, "code", name)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(path, copy)
            stored.save(Path(folder, "kept.json"), kept.as_json(), 0o600)
            _make_spare(folder)
            for path in store.files_in(folder).values():  # the next thing to happen may be a power cut
                with open(path, "rb") as file:
                    os.fsync(file.fileno())

        for in_use in self.current, bundle.parent:
            if in_use.parent == self.folder and in_use.exists():
                store.hold(str(in_use))
        self.choose(os.path.basename(store.install(fill, str(self.folder), kept=1)))


def keeping_this_run(host: Host, url: str | None) -> Iterator[Change]:
    """For the `bootstrap` role."""
    copy, kept, bundle = BootstrapCopy(host.state_folder), KeptConfig(host._run.config, url), host._run.bundle
    if not copy.holds(kept, bundle):
        yield Change("keep this configuration", partial(copy.keep, kept, bundle))


def _make_spare(folder: str) -> None:
    """Python can run the archive, which then mends the folder."""
    files = store.files_in(folder) | {"__main__.py": os.path.join(os.path.dirname(__file__), "mend_copy.py")}
    with zipfile.ZipFile(
        f"{folder}/{_SPARE}", "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
    ) as spare:
        for name, path in files.items():
            spare.write(path, name)

"""The configuration that `bootstrap` applies again: a job, and a copy of the bundle that it needs."""

import os
import shutil
import sys
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from hostagent.base import store
from hostagent.base.paths import LAST_GOOD
from hostagent.system import commands, stored
from hostagent.system.files import Files

from .host import Host
from .host_config import FLEET_FIELDS, HostConfig, portable
from .role import Change

SCHEMA = 1
_SPARE = "spare.zip"


@dataclass(frozen=True)
class Terms:
    """On which a host tries a new bundle."""

    soak: int = 600
    max_fail: int = 1


@dataclass(frozen=True)
class Pulled:
    """The bundle that the host runs, the digest of its configuration, and when it was signed."""

    bundle: str = ""
    digest: str | None = None
    signed: float | None = None


@dataclass(frozen=True)
class KeptConfig:
    config: HostConfig
    url: str | None
    terms: Terms = field(default_factory=Terms)

    def as_json(self) -> dict[str, Any]:
        config = replace(self.config, config=self.config.name, steps=portable(self.config.steps))
        lasting = {
            key: value for key, value in vars(config).items() if key not in ("given_secrets", "revision", *FLEET_FIELDS)
        }
        document = {"schema": SCHEMA, "url": self.url, "job": lasting, "digest": config.revision.get("digest")}
        if self.terms != Terms():
            document["terms"] = asdict(self.terms)
        return document | {key: value for key, value in vars(config).items() if key in FLEET_FIELDS and value}


class BootstrapCopy:
    """Each copy holds kept.json, code/ and a spare of both. The link bootstrap/current chooses one, in one step."""

    def __init__(self, state: Path) -> None:
        self.folder = state / "bootstrap"
        self.current = self.folder / "current"
        self.spare = self.current / _SPARE
        self.trial_record = state / "trial.json"
        self._pulled = state / "pulled.json"
        self._last_good = self.folder / LAST_GOOD.name

    def load(self) -> KeptConfig | None:
        return self._read(self.current)

    def _read(self, copy: Path) -> KeptConfig | None:
        if not (document := stored.load(copy / "kept.json", SCHEMA)):
            return None
        fleet: dict[str, Any] = {key: document.get(key) for key in FLEET_FIELDS}
        config = HostConfig(**document["job"], revision={"digest": document.get("digest")}, **fleet)
        return KeptConfig(config, document["url"], Terms(**document.get("terms", {})))

    def kept_at(self) -> float:
        return (self.current / "kept.json").stat().st_mtime

    def last_pulled(self) -> Pulled:
        with suppress(stored.Damaged, KeyError):
            document = stored.load(self._pulled, SCHEMA) or {}
            return Pulled(document["bundle"], document["digest"], document.get("signed"))
        return Pulled()

    def note_pulled(self, pulled: Pulled) -> None:
        if not pulled.bundle:
            self._pulled.unlink(missing_ok=True)
        elif self.last_pulled() != pulled:
            stored.save(self._pulled, {"schema": SCHEMA, **asdict(pulled)}, 0o600)

    def last_good(self) -> HostConfig | None:
        """Mended first, since no boot does that for it."""
        if (spare := self._last_good / _SPARE).exists():
            commands.run([sys.executable, "-I", "-S", str(spare)], check=False)
        kept = self._read(self._last_good)
        return kept.config if kept else None

    def mark_last_good(self) -> None:
        Files().link(str(self._last_good), os.readlink(self.current))

    def choose_last_good(self) -> None:
        self.choose(os.readlink(self._last_good))

    def forget_last_good(self) -> None:
        self._last_good.unlink(missing_ok=True)

    def chosen(self) -> str | None:
        return Files().link_target(str(self.current))

    def choose(self, name: str) -> None:
        Files().link(str(self.current), name)

    def holds(self, kept: KeptConfig, bundle: Path) -> bool:
        return (
            store.is_intact(os.path.realpath(self.current))
            and stored.load(self.current / "kept.json", SCHEMA) == kept.as_json()
            and self.has_code_of(bundle)
        )

    def has_code_of(self, bundle: Path) -> bool:
        return store.digest(store.files_in(f"{self.current}/code")) == store.digest(store.files_in(str(bundle)))

    def keep_in_place(self, config: HostConfig, bundle: Path) -> None:
        """With the address and the terms of what is kept now, until a `bootstrap` step gives its own."""
        kept = self.load()
        if kept and not self.holds(newest := replace(kept, config=config), bundle):
            self.keep(newest, bundle)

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

        for in_use in self.current, self._last_good, bundle.parent:
            if in_use.parent == self.folder and in_use.exists():
                store.hold(str(in_use))
        self.choose(os.path.basename(store.install(fill, str(self.folder), kept=1)))


def keeping_this_run(host: Host, url: str | None, terms: Terms) -> Iterator[Change]:
    """For the `bootstrap` role."""
    copy, kept, bundle = BootstrapCopy(host.state_folder), KeptConfig(host._run.config, url, terms), host._run.bundle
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

"""A whole configuration, and what it is for each host."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hostagent.agent.engine.host_config import HostConfig, portable
from hostagent.agent.engine.loader import RoleLoader
from hostagent.agent.engine.step_ids import roles_in
from hostagent.agent.engine.templates import check_syntax, strings_in
from hostagent.agent.overrides import split_assignments, typed
from hostagent.agent.recipe import SCHEMA, host_digest, short_digest
from hostagent.base import store
from hostagent.base.errors import Failure, failures_at, nearest
from hostagent.base.registry import use_extensions
from hostagent.base.toml import read_text, read_toml, table
from hostagent.base.values import show
from hostagent.store import open_store
from hostagent.store.settings import FleetSettings

from . import checkout
from .ansible import named_variables, read_ansible
from .inventory import Inventory, Target
from .local_secrets import LocalSecrets
from .preflight import Preflight
from .steps import PRESETS, Step, StepReader, file_label, preset_path

DEFAULT_FILE = Path("hostagent.toml")
_TABLES = ("inventory", "vars", "secrets", "groups", "hosts", "step", "fleet", "pod", "experiment")
_LASTING_PLACES = "Keep it in file:, host-cmd:, gs://, s3://, gcp-secret: or aws-ssm:."


def config_path(config: str | None, preset: str | None) -> Path:
    if config and preset:
        raise Failure("--config and --preset do not go together.", f'In the file, write include = "preset:{preset}".')
    if preset:
        return preset_path(preset)
    path = Path(config).expanduser() if config else DEFAULT_FILE
    if not path.exists():
        raise Failure(f"there is no {path}.", "Write one with `hostagent init`, or give --config or --preset.")
    return path


def read_document(path: Path) -> dict[str, Any]:
    return table(read_toml(path), file_label(path), _TABLES)


def read_inventory(path: Path, document: Mapping[str, Any]) -> Inventory:
    with failures_at(file_label(path)):
        inventory = Inventory.read(document)
        if (name := document.get("inventory")) is not None:
            if not (name and isinstance(name, str)):
                raise Failure(f"`inventory` is {show(name)}.", "Name one file or folder, in quotes.")
            brought = read_ansible(path.parent / Path(name).expanduser(), path.parent)
            if twice := sorted(brought.hosts.keys() & inventory.hosts.keys()):
                raise Failure(f"both [hosts] and {name} list {twice[0]}.", "Keep each host in one of them.")
            inventory.add(brought)
        return inventory


@dataclass(frozen=True)
class HostConfigs:
    """What to send: a configuration for each host's name, and the user's files by their names in the bundle."""

    by_host: dict[str, HostConfig]
    files: dict[str, Path]


class Config:
    def __init__(self, path: Path, warn: Callable[[str], None] = lambda _: None) -> None:
        self._warn = warn
        document = read_document(path)
        self._extensions = use_extensions(path)
        self.path = path
        with failures_at(file_label(path)):
            self._fleet = read_fleet(document)
        self.fleet, self.store = self._fleet["fleet"], self._fleet["store"]
        self.inventory = read_inventory(path, document)
        while self.inventory.warnings:
            warn(self.inventory.warnings.pop(0))
        self.roles = RoleLoader(path.parent / "roles")
        self._root = Path() if path.parent == PRESETS else path.parent
        reader = StepReader(self._root, self.roles)
        self.steps: list[Step] = reader.read(path, document)
        self._variables = [document.get("vars", {}) for document in reader.documents()]
        self._secrets = {name: at for each in reader.documents() for name, at in each.get("secrets", {}).items()}
        self._used_variables = reader.used_variables
        self._local_secrets = LocalSecrets(self._root)
        written = [self.steps, self._variables, self._secrets, self.inventory.groups]
        self._names_hosts = "inventory_hostname" in json.dumps(written)
        # The digest of the steps and files, for each kind of host that has been checked, and for each set of files.
        self._contents: dict[str, str] = {}
        self._by_files: dict[frozenset[str], str] = {}

    def for_hosts(self, targets: Sequence[Target], assignments: Sequence[str] = ()) -> HostConfigs:
        """Check all that can be checked without a host."""
        overrides, preflight = split_assignments(assignments), self._preflight()
        lasting = "`bootstrap`" if "bootstrap" in roles_in(self.steps) else None
        by_host = self._checked(targets, overrides, preflight, lasting)
        self._refuse_unused(overrides, preflight.used_variables)
        for target in self._with_named_variables(targets, overrides, preflight).values():
            named, checked = self._for_host(target, overrides), by_host[target.name]
            given = checked.given_secrets | self._from_vault(target, lasting)
            by_host[target.name] = replace(checked, vars=named.vars, secrets=named.secrets, given_secrets=given)
        origin = self.origin()
        for target in targets:
            by_host[target.name].revision.update(origin, digest=self.digest_for(target))
        return HostConfigs(by_host, preflight.files | self._code_files())

    def origin(self) -> dict[str, str | None]:
        return {} if self.path.parent == PRESETS else checkout.describe(self.path.parent)

    def digest_for(self, target: Target) -> str:
        """Of all that this host gets. A change for other hosts alone leaves it as it is."""
        config = self._for_host(target, {})
        if (kind := self._kind(target)) not in self._contents:
            self._contents[kind] = self._content(self._preflight().check(config, certain=False))
        return host_digest(self._contents[kind], config.groups, config.vars[:-1])

    def _kind(self, target: Target) -> str:
        """Hosts of one kind are checked once."""
        kind = json.dumps([target.groups, target.variables])
        return kind + target.name * (self._names_hosts or "inventory_hostname" in kind)

    def _content(self, files: Mapping[str, Path]) -> str:
        if (names := frozenset(files)) not in self._by_files:
            of_files = store.digest({**files, **self._code_files()})
            self._by_files[names] = short_digest(
                portable(self.steps), self._secrets, of_files, *filter(None, self._fleet.values())
            )
        return self._by_files[names]

    def unchecked(self, targets: Sequence[Target], assignments: Sequence[str]) -> dict[str, HostConfig]:
        """For reading one step. It needs no secret and no file of the others."""
        return {target.name: self._for_host(target, split_assignments(assignments)) for target in targets}

    def recipe(
        self,
        groups: Sequence[str],
        assignments: Sequence[str],
        *,
        for_unlisted: bool,
        lasting: str = "a startup script or a bundle",
    ) -> tuple[dict[str, Any], dict[str, Path]]:
        """The configuration for hosts that work out their own job, and the files that any of them may need."""
        overrides, preflight = split_assignments(assignments), self._preflight()
        listed = list(self.inventory.hosts.values())
        unlisted = self.inventory.unlisted(Target("a host that [hosts] does not list"), groups)
        self._checked([unlisted] * (for_unlisted or not listed) + listed, overrides, preflight, lasting)
        contents = {}
        for group in (), *zip(self.inventory.groups), tuple(groups):  # a host may be put in any of them later
            files = preflight.check(self._for_host(Target("", groups=group), overrides), certain=False)
            contents[",".join(group)] = self._content(files)
        self._refuse_unused(overrides, preflight.used_variables)
        listed = list((self.inventory.hosts | self._with_named_variables(listed, overrides, preflight)).values())
        for target in listed:
            self._from_vault(target, lasting)
        recipe = {
            "schema": SCHEMA,
            "config": os.path.basename(file_label(self.path)),
            **self._fleet,
            "steps": portable(self.steps),
            "secrets": self._secrets,
            "vars": self._variables,
            "group_vars": self.inventory.groups,
            "hosts": {host.name: {"groups": host.groups, "vars": host.variables} for host in listed},
            "known_vars": sorted(self._known_variables(preflight.used_variables)),
            "groups": list(groups),
            "overrides": overrides,
            "contents": contents,
            "digests": {name: self.digest_for(host) for name, host in self.inventory.hosts.items()},
        }
        return recipe, preflight.files | self._code_files()

    def _preflight(self) -> Preflight:
        if not self.steps:
            raise Failure(f"{file_label(self.path)} has no steps.", "Add a [[step]] table.")
        return Preflight(self._root, self.roles, self._warn)

    def _checked(
        self, targets: Sequence[Target], overrides: Mapping[str, str], preflight: Preflight, lasting: str | None
    ) -> dict[str, HostConfig]:
        """`lasting` names what will apply these when nobody is there."""
        by_host: dict[str, HostConfig] = {}
        checked: dict[str, dict[str, str]] = {}
        for target in targets:
            config = self._for_host(target, overrides)
            if (kind := self._kind(target)) not in checked:
                try:
                    _secrets_from_here(config, preflight, lasting)  # before advice to set a variable that cannot work
                    self._contents[kind] = self._content(preflight.check(config))
                    checked[kind] = self._local_secrets.read(_secrets_from_here(config, preflight, lasting))
                except Failure as failure:
                    raise (failure.at(f"for {target.name}") if checked else failure) from None
            by_host[target.name] = replace(config, given_secrets=checked[kind])
        return by_host

    def _with_named_variables(
        self, targets: Sequence[Target], overrides: Mapping[str, str], preflight: Preflight
    ) -> dict[str, Target]:
        """Ansible's hosts, less the variables that only its playbooks need. Those may be secrets."""
        if not (brought := [target for target in targets if target.is_from_ansible]):
            return {}
        texts = [*strings_in([self.steps, self._variables, self._secrets, self.inventory.groups, dict(overrides)])]
        texts += [*preflight.templates.values(), *map(read_text, self.roles.user_files.values())]
        named = named_variables(texts)
        return {target.name: _with_variables(target, named(target.variables)) for target in brought}

    def _from_vault(self, target: Target, lasting: str | None) -> dict[str, str]:
        if target.secrets and lasting:
            variable = next(iter(target.secrets)).partition(":")[2]
            raise Failure(f"`{variable}` is in Ansible Vault, so {lasting} cannot have it.", _LASTING_PLACES)
        return {name: self._local_secrets.from_vault(name, value) for name, value in target.secrets.items()}

    def _for_host(self, target: Target, overrides: Mapping[str, str]) -> HostConfig:
        layers = [*self._variables, *(self.inventory.groups[group] for group in target.groups), target.variables]
        name, groups = target.name if target.name in self.inventory.hosts else None, list(target.groups)
        identity = {"name": name, "groups": groups, "overrides": dict(overrides)}
        variables = [*layers, typed(overrides, layers)]
        secrets = self._secrets | {name: name for name in target.secrets}
        return HostConfig(
            file_label(self.path), groups, variables, self.steps, secrets, identity, {}, {}, **self._fleet
        )

    def _known_variables(self, used_by_files: set[str]) -> set[str]:
        hosts = (host.variables for host in self.inventory.hosts.values())
        return self._used_variables.union(used_by_files, *self._variables, *self.inventory.groups.values(), *hosts)

    def _refuse_unused(self, overrides: Mapping[str, str], used_by_files: set[str]) -> None:
        known = self._known_variables(used_by_files)
        for name in overrides:
            if name not in known:
                raise Failure(f"--var {name}: the configuration has no such variable.", nearest(name, known))
        places = {f"[groups.{name}]": each for name, each in self.inventory.groups.items()}
        places |= {
            f"the host {name}": host.variables
            for name, host in self.inventory.hosts.items()
            if not host.is_from_ansible
        }
        used = self._used_variables.union(used_by_files, *self._variables, check_syntax(list(places.values())))
        unused = {name: place for place, each in reversed(places.items()) for name in each if name not in used}
        for name, place in unused.items():
            self._warn(f"{place} sets `{name}`, which nothing declares or uses. {nearest(name, used)}")

    def _code_files(self) -> dict[str, Path]:
        return {f"roles/{name}": path for name, path in self.roles.user_files.items()} | self._extensions


def _with_variables(target: Target, variables: Mapping[str, Any]) -> Target:
    """And with only those of its secrets that they name."""
    used = set(re.findall(r"secrets\['([^']+)'\]", "\n".join(strings_in(dict(variables)))))
    return replace(
        target, variables=variables, secrets={name: target.secrets[name] for name in used & {*target.secrets}}
    )


def read_fleet(document: Mapping[str, Any]) -> dict[str, str | None]:
    """The `[fleet]` table, by the names of `HostConfig`'s fields."""
    written = table(document.get("fleet", {}), "[fleet]", ["name", "store", "max_out"])
    name, address, max_out = written.get("name"), written.get("store"), written.get("max_out")
    if name is not None and not (isinstance(name, str) and re.fullmatch(r"\w[\w.-]{0,62}", name, re.ASCII)):
        raise Failure(f"[fleet] has `name` = {show(name)}.", "Write up to 63 letters, digits and `_.-`, in quotes.")
    with failures_at("[fleet]"):
        if address is not None:
            address = open_store(str(address)).address
        if max_out is not None:
            max_out = FleetSettings(max_out=str(max_out)).max_out
    return {"fleet": name, "store": address, "max_out": max_out}


def _secrets_from_here(config: HostConfig, preflight: Preflight, lasting: str | None) -> dict[str, str]:
    references = preflight.secrets_from_here(config)
    if references and lasting:
        cause = (
            f"the secret `{next(iter(references))}` is read where the command is typed, so {lasting} cannot have it."
        )
        raise Failure(cause, _LASTING_PLACES)
    return references

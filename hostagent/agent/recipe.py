"""A recipe is a configuration for hosts that nobody pushes to. Each host works out its own part."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from hostagent.base.errors import Failure, nearest

from .engine.host_config import FLEET_FIELDS, HostConfig
from .overrides import typed

SCHEMA = 1
FILE = "recipe.json"
METADATA_PREFIX = "hostagent-"


def short_digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]


def host_digest(content: str, groups: Sequence[str], layers: Sequence[Mapping[str, Any]]) -> str:
    """`content` stands for the steps and the files. --var and metadata are left out, as they are in no file."""
    return short_digest(content, groups, layers)


def identity_in(recipe: Mapping[str, Any]) -> dict[str, Any]:
    """Of a host that is known only by the flags that the recipe was made with."""
    return {"groups": recipe["groups"], "overrides": recipe["overrides"]}


def config_from(recipe: Mapping[str, Any], identity: Mapping[str, Any], metadata: Mapping[str, str]) -> HostConfig:
    """`identity` is what the startup script or the last push said of this host. Its `metadata` is stronger."""
    hostname = os.uname().nodename
    names = identity.get("name"), hostname, hostname.partition(".")[0]
    name = next((name for name in names if name in recipe["hosts"]), None)
    listed = recipe["hosts"].get(name)
    groups = listed["groups"] if listed else identity.get("groups") or recipe["groups"]
    if "groups" in metadata:
        groups = metadata["groups"].replace(",", " ").split()
    for group in groups:
        if group not in recipe["group_vars"]:
            cause = f"this host is in the group `{group}`, which the configuration does not have."
            raise Failure(cause, nearest(group, recipe["group_vars"]))
    layers = [*recipe["vars"], *(recipe["group_vars"][group] for group in groups)]
    layers.append(listed["vars"] if listed else {})
    overrides = typed({**recipe["overrides"], **identity.get("overrides", {})}, layers)
    own = typed(_variables(metadata, recipe["known_vars"]), layers, f"the metadata {METADATA_PREFIX}var-")
    variables, revision = [*layers, overrides, own], {"digest": recipe.get("digests", {}).get(name)}
    if (contents := recipe.get("contents")) and not (listed and groups == listed["groups"]):
        revision["digest"] = host_digest(contents.get(",".join(groups), contents[""]), groups, layers)
    steps, secrets = recipe["steps"], recipe["secrets"]
    fleet = {key: recipe.get(key) for key in FLEET_FIELDS}
    return HostConfig(recipe["config"], groups, variables, steps, secrets, dict(identity), {}, revision, **fleet)


def _variables(metadata: Mapping[str, str], known: list[str]) -> dict[str, str]:
    variables = {key.removeprefix("var-"): text.strip() for key, text in metadata.items() if key.startswith("var-")}
    for name in variables:
        if name not in known:
            cause = f"the metadata {METADATA_PREFIX}var-{name} names no variable of the configuration."
            raise Failure(cause, nearest(name, known))
    return variables

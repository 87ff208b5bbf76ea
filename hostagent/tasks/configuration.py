"""init, roles and schema: help with writing a configuration."""

import json
from dataclasses import dataclass
from pathlib import Path

from hostagent.agent.engine.loader import RoleLoader
from hostagent.base.errors import Failure

from ._command import FINE, Call, command, flag


@dataclass(frozen=True)
class FileFlags:
    config: str = flag("The configuration file; your roles/ folder is beside it.", "hostagent.toml")

    def roles(self) -> RoleLoader:
        return RoleLoader(Path(self.config).expanduser().parent / "roles")


@dataclass(frozen=True)
class InitFlags:
    preset: str | None = flag("Start from this preset.")


@dataclass(frozen=True)
class RoleFlags:
    name: str | None = flag("Show this role's parameters.")


@command()
def init(call: Call, file: FileFlags, flags: InitFlags) -> int:
    """Write a starting hostagent.toml."""
    from hostagent.controller.config.starter import starter_text

    path, text = Path(file.config).expanduser(), starter_text(flags.preset)
    if path.exists() or path.is_symlink():
        raise Failure(f"{path} already exists, and was left as it is.", "Move it, or give another --config.")
    if call.dry:
        call.terminal.say(text)
    else:
        path.write_text(text, encoding="utf-8")
        call.terminal.say(f"Wrote {path}. Edit it, then look first: hostagent plan --hosts NAME")
    call.answer(path=str(path), written=not call.dry)
    return FINE


@command({"roles": []})
def roles(call: Call, file: FileFlags, flags: RoleFlags) -> int:
    """List the roles, or document one."""
    from hostagent.controller.config.reference import describe, describe_all

    loader = file.roles()
    described = [describe(flags.name, loader.load(flags.name))] if flags.name else describe_all(loader)
    if call.as_json:
        call.answer(roles=described)
    elif flags.name:
        call.terminal.say(described[0]["help"] + "\n")
        rows = [
            (each["name"], each["type"], "required" if each["required"] else each["default"] or "", each["help"])
            for each in described[0]["parameters"]
        ]
        call.terminal.table(["parameter", "type", "default", "meaning"], rows)
    else:
        call.terminal.table(["", ""], [(role["name"], role["help"].partition("\n")[0]) for role in described])
    return FINE


@command()
def schema(call: Call, file: FileFlags) -> int:
    """Print the JSON Schema of hostagent.toml."""
    from hostagent.controller.config.schema import json_schema

    print(json.dumps(json_schema(file.roles()), indent=2))
    return FINE

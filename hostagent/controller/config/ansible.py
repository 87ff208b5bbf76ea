"""Ansible's inventories. `ansible-inventory` reads them, so groups, ranges and variables mean what they mean there."""

import json
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hostagent.agent.engine.scope import Scope
from hostagent.agent.engine.templates import is_template, strings_in
from hostagent.base.errors import Failure
from hostagent.base.toml import read_text
from hostagent.base.values import show

from . import vault
from .inventory import Inventory, Target, destination

_SIGNS = (
    r"^[ \t]*\[[\w.-]+(:vars|:children)?\][ \t\r]*([#;].*)?$",
    r"(?i)^[^#\n]*\sansible_\w+ *=",
    # A host with a variable, or a range of letters or with a step. MPI's files have `slots=4`.
    r"^[ \t]*[\w.:\[\]-]+[ \t]+(?!(max[-_])?slots\b)\w+=",
    r"^[ \t]*[\w.-]*\[([a-zA-Z]:[a-zA-Z](:\d+)?|\d+:\d+:\d+)\]",
    r"^(plugin|[ \t]+(hosts|children)):\s",
    r"\A#!",
    r"\A\$ANSIBLE_VAULT",
)
_JSON = re.compile(r'\s*(\{|\[\s*[\[{"])')
# By default it warns of a file that it cannot read, and goes on without its hosts.
_STRICT = {"ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "1", "ANSIBLE_INVENTORY_UNPARSED_FAILED": "1"}
_SSH = ("ssh", "smart", "paramiko", "paramiko_ssh")
_PASSWORD = re.compile(r"ansible_\w*pass(word)?")
_FOLLOWED = re.compile(r"ansible_(connection|(ssh_)?(host|port|user|private_key_file)|ssh_(common_|extra_)?args)")
_OF_THE_LOGIN = re.compile(
    r"(?i)ansible_(connection|host|port|user|remote_user|host_key_checking|become_(user|method|exe|flags)"
    r"|(ssh_(?!pipelining)|paramiko_|private_key)\w*)"
)
_COMPUTED_NAME = re.compile(r"\{[{%][^}]*\bvars\b(?!\.\w)")
_EVERY_VARIABLE = "*"


def is_inventory(path: Path) -> bool:
    """A pipe can be read only once, and so is taken for a plain list."""
    if not path.is_file():
        return path.is_dir()
    if _JSON.match(text := read_text(path)):
        return bool(re.search(r'"_meta"\s*:', text))
    return any(re.search(sign, text, re.MULTILINE) for sign in _SIGNS)


def read_ansible(path: Path, project: Path) -> Inventory:
    """group_vars/ and host_vars/ may be beside `path`, or in `project`."""
    if not path.exists():
        raise Failure(f"there is no inventory {path}.", "Relative paths start at the configuration file's folder.")
    try:
        listing = json.loads(_listing(path, project))
        is_saved = path.is_file() and bool(_JSON.match(read_text(path)))
        return _inventory(listing, str(path), set() if is_saved else vault.names_in_encrypted_files(path, project))
    except Failure as failure:
        raise failure.at(str(path)) from None
    except (ValueError, TypeError, KeyError, AttributeError):
        raise Failure(f"{path} is not what `ansible-inventory --list` prints.", "Write it again.") from None


def named_variables(texts: Iterable[str]) -> Callable[[Mapping[str, Any]], Mapping[str, Any]]:
    """Keeps the variables that these texts name, those that they name in turn, and so on."""
    in_texts = _words(texts)

    def keep(variables: Mapping[str, Any]) -> Mapping[str, Any]:
        kept: dict[str, Any] = {}
        words = in_texts
        while more := {name: value for name, value in variables.items() if name in words and name not in kept}:
            kept |= more
            words = words if _EVERY_VARIABLE in words else _words(strings_in(more))
        return variables if _EVERY_VARIABLE in words else kept

    return keep


def _words(texts: Iterable[str]) -> set[str]:
    text = "\n".join(texts)
    return {*re.findall(r"\w+", text), *[_EVERY_VARIABLE] * bool(_COMPUTED_NAME.search(text))}


def _listing(path: Path, project: Path) -> str:
    text = read_text(path) if path.is_file() else ""
    if _JSON.match(text) and '"_meta"' in text:
        if "$REDACTED$" in text:
            raise Failure("Ansible has masked the values from its vault in it.", "Name the inventory itself.")
        return text
    if text and path.read_bytes().startswith("\ufeff".encode()) and not re.search(r"(?m)^\s+(hosts|children):", text):
        raise Failure("it starts with a byte order mark, which Ansible misreads.", "Save it as UTF-8 without one.")
    # It splits an argument at commas, unless that names a file.
    places = f"--inventory={path.absolute()}", f"--playbook-dir={project.absolute()}"
    # With no --output, Ansible 2.22 prints a mask in place of each value from its vault.
    done = vault.run_ansible("ansible-inventory", "--list", "--output=/dev/stdout", *places, **_STRICT)
    if done.returncode:
        said = re.findall(r"(?m)^\[?(?:WARNING|ERROR)\W+(.*)", done.stderr) or done.stderr.splitlines()[-3:]
        reasons = "".join(f"\n{line[:400]}" for line in said)
        raise Failure(f"Ansible cannot read it:{reasons}", "Mend it until `ansible-inventory --list` can.")
    return done.stdout


def _inventory(listing: dict[str, Any], label: str, in_vault: set[str]) -> Inventory:
    variables = listing.pop("_meta")["hostvars"]
    if any("vars" in group for group in listing.values()):
        raise Failure("its groups have variables of their own.", "Run `ansible-inventory --list` without --export.")
    memberships: dict[str, list[str]] = {}
    for group in listing:
        for name in dict.fromkeys(_members(listing, group, ())):
            memberships.setdefault(name, []).extend([group] * (group != "all"))
    hosts, warnings, not_ssh = {}, [], []
    for name, groups in memberships.items():
        own = variables.get(name, {})
        if str(own.get("ansible_connection", "ssh")).rpartition(".")[2] in _SSH:
            hosts[name] = _target(name, groups, own, in_vault)
        else:
            not_ssh.append(name)
    if not hosts:
        raise Failure("it has no host that is reached by SSH.", "Check it with `ansible-inventory --graph`.")
    if not_ssh:
        warnings.append(f"{label}: left out, as not reached by SSH: {', '.join(not_ssh)}")
    if passwords := sorted({key for name in hosts for key in variables.get(name, ()) if _PASSWORD.fullmatch(key)}):
        warnings.append(f"{label}: {', '.join(passwords)} is ignored. hostagent asks when it needs a password.")
    if ignored := sorted(
        {key for name in hosts for key, to in variables.get(name, {}).items() if _is_ignored(key, to)}
    ):
        fix = "Ansible's names are in lower case. Other settings of SSH go in its own configuration."
        warnings.append(f"{label}: these have no effect on the login: {', '.join(ignored)}. {fix}")
    named = {*listing, *(child for group in listing.values() for child in group.get("children", ()))} - {"all"}
    return Inventory(hosts, {group: {} for group in sorted(named)}, warnings)


def _is_ignored(key: str, value: object) -> bool:
    is_default = key.startswith("ansible_become") and value in ("root", "sudo")
    return bool(_OF_THE_LOGIN.fullmatch(key)) and not (
        _FOLLOWED.fullmatch(key) or _PASSWORD.fullmatch(key) or is_default
    )


def _members(listing: Mapping[str, Any], group: str, above: tuple[str, ...]) -> Iterator[str]:
    entry = {} if group in above else listing.get(group, {})
    yield from entry.get("hosts", ())
    for child in entry.get("children", ()):
        yield from _members(listing, child, (*above, group))


def _target(name: str, groups: list[str], written: Mapping[str, Any], in_vault: set[str]) -> Target:
    secrets: dict[str, str] = {}
    variables = {key: _value(key, value, secrets) for key, value in written.items()}
    scope = Scope({"inventory_hostname": name, "secrets": _Decrypting(secrets)}).with_variables(variables)

    def setting(*keys: str) -> str:
        value = next((variables[key] for key in map("ansible_{}".format, keys) if variables.get(key)), "")
        return scope.render_text(str(value))

    try:
        reached, port = destination(setting("ssh_host", "host") or name), setting("ssh_port", "port")
        if port and not (port.isdecimal() and 0 < int(port) < 65536):
            raise Failure(f"`ansible_port` is {show(port)}.", "Give a port from 1 to 65535.")
        key = setting("ssh_private_key_file", "private_key_file")
        options = ["-i", os.path.abspath(os.path.expanduser(key))] if key else []
        options += shlex.split(" ".join(map(setting, ("ssh_args", "ssh_common_args", "ssh_extra_args"))))
        user = setting("ssh_user", "user") or reached.user
        if user and not re.fullmatch(r"\w[\w.@$\\-]*", user):
            raise Failure(f"`ansible_user` is {show(user)}.", "Give a user's name, and put a comment on its own line.")
    except ValueError as error:
        raise Failure(f"the SSH arguments of {name} cannot be split: {error}.", "Close the quote.") from None
    except Failure as failure:
        raise failure.at(f"the host {name}") from None
    variables = variables | {key: vault.as_secrets(key, written[key], secrets) for key in written if key in in_vault}
    kept = {key: value for key, value in variables.items() if not _PASSWORD.fullmatch(key)}
    login = replace(reached, name=name, user=user, port=int(port) if port else reached.port, ssh_options=tuple(options))
    return replace(login, groups=tuple(groups), variables=kept, is_from_ansible=True, secrets=secrets)


class _Decrypting(dict[str, str]):
    def __getitem__(self, name: str) -> str:
        return vault.decrypted(super().__getitem__(name))


def _value(name: str, value: Any, secrets: dict[str, str]) -> Any:
    match value:
        case {"__ansible_vault": _}:
            return vault.as_secrets(name, value, secrets)
        case {"__ansible_unsafe": text}:
            return "{{ " + json.dumps(text, ensure_ascii=False) + " }}" if is_template(text) else text
        case dict():
            return {key: _value(f"{name}.{key}", item, secrets) for key, item in value.items()}
        case list():
            return [_value(f"{name}.{number}", item, secrets) for number, item in enumerate(value)]
    return "{% ansible %}" + value if isinstance(value, str) and is_template(value) else value

"""Variables from Ansible Vault. Each becomes a secret that is read on this machine."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hostagent.agent.engine.templates import is_template
from hostagent.base.errors import Failure

SCHEME = "vault:"
_HEADER = b"$ANSIBLE_VAULT"


def run_ansible(program: str, *arguments: str, text: str = "", **environment: str) -> subprocess.CompletedProcess[str]:
    path = shutil.which(program) or shutil.which(program, path=Path(sys.executable).parent)
    if not path:
        fix = "Install ansible-core, or give a file that holds what `ansible-inventory --list` prints."
        raise Failure(f"reading an Ansible inventory needs `{program}`.", fix)
    environment = os.environ | environment | {"LC_ALL": "C.UTF-8", "NO_COLOR": "1"}
    # In a session of its own it has no terminal, and so cannot wait for a password there.
    options: dict[str, Any] = {"capture_output": True, "encoding": "utf-8", "start_new_session": True}
    return subprocess.run([path, *arguments], env=environment, input=text, **options)


def decrypted(text: str) -> str:
    done = run_ansible("ansible-vault", "decrypt", "--output=-", text=text)
    if done.returncode:
        fix = "Set ANSIBLE_VAULT_PASSWORD_FILE, or `vault_password_file` in ansible.cfg."
        raise Failure(f"Ansible Vault cannot decrypt it: {done.stderr.strip().splitlines()[-1][:300]}", fix)
    return done.stdout


def is_encrypted(value: str) -> bool:
    return value.startswith(_HEADER.decode())


def names_in_encrypted_files(inventory: Path, project: Path) -> set[str]:
    """`ansible-inventory` decrypts these files, and does not say which variables came from them."""
    beside = inventory if inventory.is_dir() else inventory.parent
    places = [inventory, *(top / name for top in (beside, project) for name in ("group_vars", "host_vars"))]
    names: set[str] = set()
    for path in {path.resolve() for place in places for path in _files(place)}:
        with path.open("rb") as file:
            if file.read(len(_HEADER)) == _HEADER:
                names.update(re.findall(r"""(\w+)["']?[ \t]*[:=]""", decrypted(path.read_text())))
    return names


def _files(place: Path) -> Iterator[Path]:
    if place.is_file():
        yield place
    for folder, _, names in os.walk(place, followlinks=True):
        yield from filter(Path.is_file, (Path(folder, name) for name in names))


def as_secrets(name: str, value: Any, secrets: dict[str, str]) -> Any:
    """The value, with a template in place of each text and number. `secrets` gains what those stand for."""
    if isinstance(value, dict) and "__ansible_vault" not in value and "__ansible_unsafe" not in value:
        return {key: as_secrets(f"{name}.{key}", item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [as_secrets(f"{name}.{number}", item, secrets) for number, item in enumerate(value)]
    if value is None or isinstance(value, bool) or not str(value).strip():
        return value
    if isinstance(value, str) and is_template(value):
        if re.fullmatch(r"\{\{[\w\s.]+\}\}", value):  # only another variable's name
            return "{% ansible %}" + value
        return "{{ _ | mandatory('it is in Ansible Vault and holds a template. Keep only plain values there') }}"
    text = str(next(iter(value.values())) if isinstance(value, dict) else value)
    key = SCHEME + re.sub(r"[^\w.]", lambda odd: f"-{ord(odd[0]):x}-", name)
    secrets[key] = text
    kind = f" | {type(value).__name__}" if isinstance(value, int | float) else ""
    return "{{ secrets['" + key + "']" + kind + " }}"

"""The shell command that becomes root, finds a Python and starts the stub.

It passes through the user's login shell, which may be csh or fish: so one line, with no backslash and no `!`.
"""

import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from hostagent.agent import stub
from hostagent.agent.stub import MARK
from hostagent.base import store

Root = Literal["required", "if-free"]
SUDO_PROMPT = "@@hostagent-sudo@@"
NO_PYTHON, NO_SUDO = 97, 98
PYTHONS = ["/usr/bin/python3", "python3", *(f"python3.{minor}" for minor in range(14, 9, -1))]

# Debian's python3-minimal has no json.
USABLE_PYTHON = (
    "import os, sys; (sys.version_info < (3, 10) or not os.path.isdir(os.path.dirname(os.__file__) + '/json'))"
    f" and sys.exit({NO_PYTHON})"
)
_READ_STUB = (
    f"{USABLE_PYTHON}; print('{MARK}' + '{{\"event\": \"hello\"}}', flush=True); "
    "import dataclasses, hashlib, json, pathlib, shutil, subprocess, typing; "  # while the job is on its way
    "exec(sys.stdin.buffer.read(int(sys.stdin.buffer.readline() or 0)))"
)
# The output goes to a variable: an apt that writes to a cut connection dies half-way.
INSTALL_PYTHON = (
    "for pause in 2 8 30 60 0; do log=$( { "
    "if command -v apt-get; then export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1; "
    "dpkg --force-confdef --force-confold --configure --pending; "
    "apt-get update --error-on=any --allow-releaseinfo-change-suite && "
    "apt-get install -y --no-install-recommends -oDPkg::Lock::Timeout=600 python3; "
    "elif command -v dnf; then dnf install -y python3.12 || dnf install -y python3.11; fi; "
    '} </dev/null 2>&1 ) && break; sleep $pause; done; echo "$log" | tail -n 5'
)


def launcher(root: Root, *, install_python: bool, more_pythons: Sequence[str] = ()) -> str:
    start = (
        f'for python in {shlex.join([*PYTHONS, *more_pythons])}; do if command -v "$python" >/dev/null; then '
        f'"$python" -I -S -X utf8 -c "$1"; code=$?; [ $code = {NO_PYTHON} ] || exit $code; fi; done'
    )
    announce = shlex.quote(MARK + json.dumps({"event": "installing-python"}))
    install = f"echo {announce}; {INSTALL_PYTHON}; {start}; " if install_python else ""
    inner = f"trap : INT HUP; cd /; {start}; {install}exit {NO_PYTHON}"
    again = 'sh -c "$1" sh "$2"'
    if root == "required":
        become = f"command -v sudo >/dev/null || exit {NO_SUDO}; exec sudo -S -p {SUDO_PROMPT} {again}"
    else:
        become = f"sudo -n true 2>/dev/null && exec sudo -n {again}; exec {again}"
    outer = f'exec 2>&1; [ "$(id -u)" = 0 ] && exec {again}; {become}'
    return shlex.join(["sh", "-c", outer, "sh", inner, _READ_STUB])


def opening(request: Mapping[str, Any]) -> bytes:
    """What to send once the host has said hello."""
    program = Path(store.__file__).read_bytes() + Path(stub.__file__).read_bytes()
    return b"%d\n%s%s\n" % (len(program), program, json.dumps(request).encode())

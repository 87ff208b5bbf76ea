"""A shell on this machine, from which `ssh` and `hostagent` reach a throwaway host by its name."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import TextIO

from .host import ThrowawayHost


def run_shell(host: ThrowawayHost, output: TextIO) -> None:
    """Until the user leaves it. All that it needs is in the host's folder, and goes with the host."""
    (programs := host.folder / "bin").mkdir()
    # hostagent asks `ssh -G` for its settings, so this one wrapper serves both.
    ssh = shlex.join([shutil.which("ssh") or "ssh", "-F", str(host.ssh_config)])
    (programs / "ssh").write_text(f'#!/bin/sh\nexec {ssh} "$@"\n')
    (programs / "ssh").chmod(0o755)
    if (own := Path(sys.executable).with_name("hostagent")).exists():  # `./run` keeps it off PATH
        (programs / "hostagent").symlink_to(own)
    environment = {
        "PATH": f"{programs}:{os.environ.get('PATH', os.defpath)}",
        "PS1": r"(throwaway) \u@\h:\W\$ ",
        "HISTFILE": str(host.folder / "history"),
        "XDG_STATE_HOME": str(host.folder / "state"),
    }
    subprocess.run(["bash", "--norc"], env=os.environ | environment, stdout=output)

"""A folder on a machine where `runner.py` runs jobs. The local, ssh and slurm back ends all use one."""

import base64
import json
import secrets
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hostagent.base.errors import Failure, failures_at
from hostagent.controller.config.inventory import Target
from hostagent.controller.fleet.shell import Shell
from hostagent.controller.report import grouped

from ..backend import LARGEST_RESULT, Attempt, Backend, Resource, Submission, own_variables
from ..jobs import Job, command_line, digest
from ..spec import Machine

HERE = "local"
LARGEST_LOG = 16 << 20
# On this machine, jobs find the `hostagent` that started them.
_OWN_PYTHON = f'PATH="$PATH":{shlex.quote(str(Path(sys.executable).parent))} {shlex.quote(sys.executable)}'


def shell_path(path: str) -> str:
    return f'"$HOME"{shlex.quote(path[1:] or "/")}' if path == "~" or path.startswith("~/") else shlex.quote(path)


def batches_of(attempts: Sequence[Attempt]) -> list[str]:
    return sorted({attempt.handle["batch"] for attempt in attempts})


def by_host(attempts: Sequence[Attempt]) -> dict[str, list[Attempt]]:
    return grouped((attempt.handle["host"], attempt) for attempt in attempts)


class SpoolBackend(Backend):
    """It works on this machine, unless a subclass names other hosts."""

    # Where the user wants the folder.
    parent: str | None = None

    def hosts_of(self, machine: Machine) -> list[str]:
        return [HERE]

    def shell_on(self, host: str) -> Shell:
        return self.setting.shells.of(Target(HERE))

    def _shells(self) -> list[Shell]:
        hosts = dict.fromkeys(host for machine in self.spec.machines for host in self.hosts_of(machine))
        return list(map(self.shell_on, hosts))

    def folder_on(self, shell: Shell) -> str:
        if shell.is_local and not self.parent:
            return str(self.setting.folder / "spool")
        return f"{self.parent or '~/.hostagent/spool'}/{self.spec.name}-{self.setting.token}"

    def _cwd_on(self, shell: Shell) -> str:
        cwd = self.spec.cwd or ""
        if shell.is_local:
            return str(self.setting.config_folder / Path(cwd).expanduser())
        return cwd if cwd.startswith(("/", "~")) else f"~/{cwd}"

    def ask(self, host: str, verb: str, **request: Any) -> Any:
        """The runner's answer, or None if the folder is gone."""
        shell = self.shell_on(host)
        python, runner = _OWN_PYTHON if shell.is_local else "python3", f"{shell_path(self.folder_on(shell))}/runner.py"
        script = f"if [ -e {runner} ]; then {python} -I {runner} {verb}; else echo null; fi"
        with failures_at(shell.name):
            return json.loads(shell.must(script, json.dumps(request).encode()).data)

    def resources(self) -> list[Resource]:
        return [Resource("folder", f"{shell.name}:{self.folder_on(shell)}") for shell in self._shells()]

    def check(self, jobs: Sequence[Job]) -> None:
        shells, memory = self._shells(), self.setting.memory
        self.setting.shells.every(self._check_on, shells, "Nothing was submitted.")
        memory["used"] = sorted({*memory.get("used", ()), *(shell.name for shell in shells)})

    def _check_on(self, shell: Shell) -> None:
        if not shell.is_local:
            shell.connect()
            if shell.run("python3 -c 'import sys; sys.exit(sys.version_info < (3, 8))'").code:
                raise Failure("it has no python3, version 3.8 or newer.", "Install one.")
        if shell.run(f"test -d {shell_path(cwd := self._cwd_on(shell))}").code:
            raise Failure(f"there is no folder {cwd}.", "Make it, or mend `cwd`.")

    def create(self) -> None:
        self.setting.shells.every(self._create_on, self._shells())

    def _create_on(self, shell: Shell) -> None:
        folder = shell_path(self.folder_on(shell))
        draft = f"runner.{secrets.token_hex(4)}"  # hosts may share their home folder
        script = f"mkdir -p {folder} && cd {folder} && cat >{draft} && mv {draft} runner.py"
        shell.must(script, Path(__file__).with_name("runner.py").read_bytes())

    def new_batch(self, host: str) -> dict[str, Any]:
        """The handle that its jobs share."""
        return {"host": host, "batch": f"{self.spec.name}-{secrets.token_hex(5)}"}

    def hand_over(self, verb: str, group: Submission) -> None:
        handle = group[0][1].handle
        self.ask(
            handle["host"],
            verb,
            name=handle["batch"],
            queue=digest(handle["host"], 8),  # each host has its own, also where they share this folder
            argv=command_line(self.spec),
            cwd=self._cwd_on(self.shell_on(handle["host"])),
            timeout=self.spec.timeout,
            parallel=self.spec.parallel or 1,
            tasks=[{"id": it.id, "env": {**job.env, **own_variables(self.spec, it)}} for job, it in group],
        )

    def look(self, host: str, attempts: Sequence[Attempt]) -> tuple[set[str], dict[str, Any]]:
        """The batches whose worker lives, and for each attempt that has begun, its outcome or None."""
        seen = self.ask(host, "look", batches=batches_of(attempts), ids=[attempt.id for attempt in attempts])
        return (set(seen["alive"]), seen["begun"]) if seen else (set(), {})

    def stop(self, attempts: Sequence[Attempt]) -> None:
        shares = by_host(attempts)
        answers = self.setting.shells.each(lambda on: self.ask(on, "stop", ids=[it.id for it in shares[on]]), shares)
        if failures := [str(answer) for answer in answers if answer]:
            raise Failure("\n".join(failures), "The jobs on the other hosts were told to stop.")

    def _read(self, attempts: Sequence[Attempt], file: str, most: int) -> Iterator[tuple[Attempt, bytes]]:
        for host, own in by_host(attempts).items():
            left = {attempt.id: attempt for attempt in own}
            while left and (found := self.ask(host, "read", ids=list(left), file=file, most=most)):
                for name, data in found.items():
                    attempt = left.pop(name)
                    if data is not None:
                        yield attempt, base64.b64decode(data)

    def results(self, attempts: Sequence[Attempt]) -> Iterator[tuple[Attempt, bytes]]:
        return self._read(attempts, "result", LARGEST_RESULT + 1)

    def logs(self, attempts: Sequence[Attempt]) -> Iterator[tuple[Attempt, bytes]]:
        used = self.setting.memory.get("used", ())  # the journal also has the jobs of earlier back ends
        return self._read([it for it in attempts if it.handle.get("host") in used], "log", LARGEST_LOG)

    def remove(self, *, results: bool, dry: bool) -> list[Resource]:
        removed = []
        for host in self.setting.memory.get("used", ()):
            folder = self.folder_on(shell := self.shell_on(host))
            if not shell.run(f"test -e {shell_path(folder)}/runner.py").code:
                removed.append(Resource("folder", f"{host}:{folder}"))
                if not dry:
                    shell.must(f"rm -rf {shell_path(folder)}")
        return removed

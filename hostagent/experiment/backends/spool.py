"""A folder on a machine where `runner.py` runs jobs. The local, ssh and slurm back ends all use one."""

import base64
import json
import secrets
import shlex
import sys
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ...base.errors import Failure
from ...fleet.shell import Shell
from ..backend import LARGEST_RESULT, Attempt, Backend, Resource, Submission, own_variables
from ..jobs import Job, command_line, digest

LARGEST_LOG = 16 << 20
# On this machine, jobs find the `hostagent` that started them.
_OWN_PYTHON = f'PATH="$PATH":{shlex.quote(str(Path(sys.executable).parent))} {shlex.quote(sys.executable)}'


def shell_path(path: str) -> str:
    return f'"$HOME"{shlex.quote(path[1:] or "/")}' if path == "~" or path.startswith("~/") else shlex.quote(path)


class Spool:
    def __init__(self, shell: Shell, folder: str, cwd: str) -> None:
        self.shell, self.folder, self.cwd = shell, folder, cwd
        self._quoted = shell_path(folder)

    def check(self) -> None:
        if not self.shell.is_local:
            self.shell.connect()
            if self.shell.run("python3 -c 'import sys; sys.exit(sys.version_info < (3, 8))'").code:
                raise Failure("it has no python3, version 3.8 or newer.", "Install one.")
        if self.shell.run(f"test -d {shell_path(self.cwd)}").code:
            raise Failure(f"there is no folder {self.cwd}.", "Make it, or mend `cwd`.")

    def create(self) -> None:
        draft = f"runner.{secrets.token_hex(4)}"  # hosts may share their home folder
        script = f"mkdir -p {self._quoted} && cd {self._quoted} && cat >{draft} && mv {draft} runner.py"
        self.shell.must(script, Path(__file__).with_name("runner.py").read_bytes())

    def ask(self, verb: str, **request: Any) -> Any:
        """None if the folder is gone."""
        python, runner = _OWN_PYTHON if self.shell.is_local else "python3", f"{self._quoted}/runner.py"
        script = f"if [ -e {runner} ]; then {python} -I {runner} {verb}; else echo null; fi"
        try:
            return json.loads(self.shell.must(script, json.dumps(request).encode()).data)
        except Failure as failure:
            raise failure.at(self.shell.name) from None

    def poll(self, attempts: Sequence[Attempt]) -> tuple[set[str], dict[str, Any]]:
        """The batches whose worker lives, and for each attempt that has begun, its outcome or None."""
        batches = sorted({attempt.handle["batch"] for attempt in attempts})
        seen = self.ask("look", batches=batches, ids=[attempt.id for attempt in attempts])
        return (set(seen["alive"]), seen["begun"]) if seen else (set(), {})

    def read(self, attempts: Sequence[Attempt], file: str, most: int) -> Iterator[tuple[Attempt, bytes]]:
        left = {attempt.id: attempt for attempt in attempts}
        while left and (found := self.ask("read", ids=list(left), file=file, most=most)):
            for name, data in found.items():
                attempt = left.pop(name)
                if data is not None:
                    yield attempt, base64.b64decode(data)

    def remove(self, dry: bool) -> bool:
        if self.shell.run(f"test -e {self._quoted}/runner.py").code:
            return False
        if not dry:
            self.shell.must(f"rm -rf {self._quoted}")
        return True


class SpoolBackend(Backend):
    @abstractmethod
    def spools(self) -> dict[str, Spool]:
        """By host: those that the jobs go to."""

    @abstractmethod
    def spool_on(self, host: str) -> Spool: ...

    def spool(self, shell: Shell, parent: str | None = None) -> Spool:
        setting, cwd = self.setting, self.spec.cwd
        own = f"{parent or '~/.hostagent/spool'}/{self.spec.name}-{setting.token}"
        folder = str(setting.folder / "spool") if shell.is_local and not parent else own
        if shell.is_local:
            return Spool(shell, folder, str(setting.config_folder / Path(cwd or ".").expanduser()))
        return Spool(shell, folder, cwd if cwd and cwd.startswith(("/", "~")) else f"~/{cwd or ''}")

    def resources(self) -> list[Resource]:
        return [Resource("folder", f"{host}:{spool.folder}") for host, spool in self.spools().items()]

    def check(self, jobs: Sequence[Job]) -> None:
        spools = self.spools()
        shells = [spool.shell for spool in spools.values()]
        self.setting.shells.every(lambda shell: spools[shell.name].check(), shells, "Nothing was submitted.")
        self.setting.memory["used"] = sorted({*self.setting.memory.get("used", ()), *spools})

    def create(self) -> None:
        spools = self.spools()
        self.setting.shells.every(lambda shell: spools[shell.name].create(), [it.shell for it in spools.values()])

    def new_batch(self) -> str:
        return f"{self.spec.name}-{secrets.token_hex(5)}"

    def request(self, group: Submission) -> dict[str, Any]:
        handle = group[0][1].handle
        return {
            "name": handle["batch"],
            "queue": digest(handle["host"], 8),  # each host has its own, also where they share this folder
            "argv": command_line(self.spec),
            "cwd": self.spool_on(handle["host"]).cwd,
            "timeout": self.spec.timeout,
            "parallel": self.spec.parallel or 1,
            "tasks": [{"id": it.id, "env": {**job.env, **own_variables(self.spec, it)}} for job, it in group],
        }

    def by_spool(self, attempts: Sequence[Attempt]) -> list[tuple[Spool, list[Attempt]]]:
        by_host: dict[str, list[Attempt]] = {}
        for attempt in attempts:
            by_host.setdefault(attempt.handle["host"], []).append(attempt)
        return [(self.spool_on(host), own) for host, own in by_host.items()]

    def stop(self, attempts: Sequence[Attempt]) -> None:
        def stop(pair: tuple[Spool, list[Attempt]]) -> None:
            pair[0].ask("stop", ids=[attempt.id for attempt in pair[1]])

        answers = self.setting.shells.each(stop, self.by_spool(attempts))
        if failures := [str(answer) for answer in answers if answer]:
            raise Failure("\n".join(failures), "The jobs on the other hosts were told to stop.")

    def results(self, attempts: Sequence[Attempt]) -> Iterator[tuple[Attempt, bytes]]:
        for spool, own in self.by_spool(attempts):
            yield from spool.read(own, "result", LARGEST_RESULT + 1)

    def logs(self, attempts: Sequence[Attempt]) -> Iterator[tuple[Attempt, bytes]]:
        used = self.setting.memory.get("used", ())  # the journal also has the jobs of earlier back ends
        for spool, own in self.by_spool([it for it in attempts if it.handle.get("host") in used]):
            yield from spool.read(own, "log", LARGEST_LOG)

    def remove(self, *, results: bool, dry: bool) -> list[Resource]:
        spools = {host: self.spool_on(host) for host in self.setting.memory.get("used", ())}
        return [Resource("folder", f"{host}:{spool.folder}") for host, spool in spools.items() if spool.remove(dry)]

"""Prove that a job can start on the pod."""

import re
import shlex
import time
from collections.abc import Callable
from dataclasses import asdict

from hostagent.agent.engine.outcome import HostOutcome
from hostagent.base.errors import Failure
from hostagent.controller.fleet.shell import Shell
from hostagent.health.finding import Finding

from .environment import COUNT_GPUS, Environment, work_out
from .network import resolve
from .rsync import Rsync
from .settings import Pod
from .sync import Difference
from .trees import Trees, admit, find_trees, try_venvs

_CLOCK_SECONDS = 1.0
_MPI_SECONDS = 60
_MODULES = "nvidia nvidia_fs nvidia_peermem amdgpu neuron ipu_driver"
# For each thing that must agree: how to ask, and the fix.
_MUST_AGREE = {
    "drivers": (
        f"""for it in {_MODULES}; do [ -e /sys/module/$it/version ] && echo $it $(cat /sys/module/$it/version); done
        [ -e /sys/module/nvidia/version ] || nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null |
            sed -n '1s/^/nvidia /p'
        count=$({{ {COUNT_GPUS}; }} | wc -l); [ "$count" = 0 ] || echo "$count GPUs"
        """,
        "Install the same drivers, and check that every GPU is seen.",
    ),
    "python": ("python3 -V 2>/dev/null && uname -m", "Install the same Python."),
    "mpi": ("mpirun --version 2>/dev/null | head -n 1", "Install the same Open MPI."),
}


class _Warning(Failure):
    """A job can start all the same."""


def clock_offset(shell: Shell) -> tuple[float, float]:
    """How far the host's clock is ahead of this machine's, and how far that may be wrong."""
    if shell.is_local:
        return 0.0, 0.0
    tries = []
    for _ in range(3):
        before, said, after = time.time(), shell.must("date +%s.%N").text, time.time()
        tries.append(((after - before) / 2, float(said.removesuffix(".N")) - (before + after) / 2))
    doubt, offset = min(tries)
    return offset, doubt


class PodCheck:
    def __init__(self, pod: Pod, *, checksum: bool) -> None:
        self._pod, self._rsync = pod, Rsync(pod, checksum=checksum)
        self._findings: dict[Shell, list[Finding]] = {shell: [] for shell in pod.everyone}

    def run(self) -> list[HostOutcome]:
        pod, began = self._pod, time.monotonic()
        self._each("ssh", self._log_in, pod.everyone)
        reached = [shell for shell in pod.everyone if self._findings[shell][0].status == "ok"]
        if pod.main in reached:
            self._each("names", self._resolve, pod.everyone)
            main_clock = clock_offset(pod.main)
            self._each("clock", lambda shell: self._clock(shell, *main_clock), reached)
            for name, (script, fix) in _MUST_AGREE.items():
                self._agree(name, script, fix, reached)
            self._each("folders", lambda _: self._trees(reached[1:]), [pod.main])
            self._mpirun(reached)
        seconds = round(time.monotonic() - began, 3)
        return [self._outcome(shell, shell in reached, seconds) for shell in pod.everyone]

    def _outcome(self, shell: Shell, reached: bool, seconds: float) -> HostOutcome:
        failed = ", ".join(finding.name for finding in self._findings[shell] if not finding.passes)
        status = "unreachable" if not reached else "failed" if failed else "ok"
        checks = list(map(asdict, self._findings[shell]))
        return HostOutcome(shell.name, status, seconds, f"failed: {failed}" if failed else None, {"checks": checks})

    def _each(self, name: str, examine: Callable[[Shell], str], shells: list[Shell]) -> None:
        for shell, answer in zip(shells, self._pod.shells.each(examine, shells), strict=True):
            if isinstance(answer, Failure):
                finding = Finding(name, "warn" if isinstance(answer, _Warning) else "fail", answer.cause, answer.fix)
            else:
                finding = Finding(name, "ok", answer, "")
            self._findings[shell].append(finding)

    def _log_in(self, shell: Shell) -> str:
        if shell.is_local:
            return "this machine"
        shell.connect()
        return f"as {shell.settings.get('user')}"

    def _resolve(self, shell: Shell) -> str:
        name = shell.must("uname -n").text if shell.is_local else shell.settings.get("hostname")
        (addresses,) = resolve(self._pod.main, [name])
        if not addresses:
            kind = _Warning if shell is self._pod.main else Failure
            raise kind(f"{name} does not resolve on {self._pod.main.name}.", "Add it to DNS or /etc/hosts.")
        return f"{name} is {addresses[0]}"

    def _clock(self, shell: Shell, main_offset: float, main_doubt: float) -> str:
        if shell is self._pod.main:
            return "the reference"
        offset, doubt = clock_offset(shell)
        said = f"{offset - main_offset:+.2f} s from {self._pod.main.name}, within {doubt + main_doubt:.2f} s"
        if abs(offset - main_offset) - doubt - main_doubt > _CLOCK_SECONDS:
            raise Failure(f"{said}.", "Run chrony or systemd-timesyncd on every host.")
        return said

    def _agree(self, name: str, script: str, fix: str, reached: list[Shell]) -> None:
        def ask(shell: Shell) -> str:
            return ", ".join(shell.run(script).text.splitlines()) or "none"

        wanted = ask(self._pod.main)

        def compare(shell: Shell) -> str:
            if (found := wanted if shell is self._pod.main else ask(shell)) == wanted:
                return found
            patch_only = (
                name != "drivers" and len({re.sub(r"(\d+\.\d+)\.\d+", r"\1", it) for it in (found, wanted)}) == 1
            )
            raise (_Warning if patch_only else Failure)(f"{found}; {self._pod.main.name} has {wanted}.", fix)

        self._each(name, compare, reached)

    def _trees(self, others: list[Shell]) -> str:
        trees = find_trees(self._pod)
        self._each("trees", lambda shell: self._compare(shell, trees), others if trees.folders else [])
        if trees.doubts:
            raise _Warning(" ".join(trees.doubts), "Mend that, if the job needs it.")
        return ", ".join(trees.folders) or "none are synced"

    def _compare(self, shell: Shell, trees: Trees) -> str:
        difference = Difference()
        admit(shell, trees)
        try:
            self._rsync.compare(shell, trees.folders, difference.add)
        except Failure as failure:
            raise self._refused_login(shell) or failure from None
        if difference.count:
            fix = f"Run `hostagent pod.sync{' --checksum' * self._rsync.checksum}`."
            raise Failure(f"they differ in {difference}, such as {difference.paths[0].partition(' ')[2]}.", fix)
        try_venvs(shell, trees)
        return "they match" + ", and every virtual environment starts" * bool(trees.venvs)

    def _refused_login(self, shell: Shell) -> Failure | None:
        """Whether the main host's own login to `shell` fails, which rsync and mpirun report in words of their own."""
        main = self._pod.main
        if shell is main:
            return None
        ssh, name = self._rsync.routes.ssh(main, shell)
        if not (tried := main.run(shlex.join([*ssh, name, "true"]))).code:
            return None
        fix = f"Check the way from {main.name} to {shell.name}."
        if "Permission denied" in tried.errors:
            fix = f"Give {main.name} a key that is in authorized_keys on {shell.name}, or set ForwardAgent for it."
        return Failure(f"{main.name} cannot log in to {shell.name}: {tried.complaint(2)}", fix)

    def _mpirun(self, reached: list[Shell]) -> None:
        ranks: list[Shell] = []
        try:
            if len(reached) < len(self._pod.everyone):
                raise Failure("not tried, because a host cannot be reached.", "Mend `ssh` first.")
            ranks, problem = self._start_ranks(work_out(self._pod))
        except Failure as failure:
            problem = failure

        def verdict(shell: Shell) -> str:
            if problem and (shell not in ranks or isinstance(problem, _Warning) or len(ranks) == len(reached)):
                raise problem
            return f"rank {reached.index(shell)} started"

        self._each("mpirun", verdict, reached)

    def _start_ranks(self, environment: Environment) -> tuple[list[Shell], Failure | None]:
        """First as the user would type it. If that fails, hostagent's own SSH settings show whether SSH is why."""
        pod, addresses = self._pod, environment.network.addresses
        if pod.main.run("command -v mpirun").code:
            raise Failure(f"mpirun is not installed on {pod.main.name}.", "Install Open MPI on every host.")
        ranks, said = self._launch(environment, plm_rsh_args="-oBatchMode=yes -oConnectTimeout=10")
        if said is None:
            return ranks, None
        if refused := next(filter(None, pod.shells.each(self._refused_login, pod.others)), None):
            return ranks, refused
        agent = f"{self._rsync.routes.folder_on(pod.main)}/login"
        routes = {addresses[shell.name]: self._rsync.routes.ssh(pod.main, shell) for shell in pod.others}
        cases = "".join(f'{ip}) shift; exec {shlex.join([*ssh, name])} "$@";;\n' for ip, (ssh, name) in routes.items())
        pod.main.must(f"cat >{agent}", f'case "$1" in\n{cases}esac\n'.encode())
        if self._launch(environment, plm_rsh_agent=f"sh {agent}", plm_rsh_no_tree_spawn="1")[1] is None:
            fix = "mpirun logs in by address, from any host: make `ssh ADDRESS` work there with no prompt."
            return ranks, _Warning(f"ranks start only with hostagent's SSH settings. Without them: {said}", fix)
        return ranks, Failure(f"mpirun failed: {said}", "Check Open MPI, and that no firewall parts the hosts.")

    def _launch(self, environment: Environment, **mca: str) -> tuple[list[Shell], str | None]:
        """The hosts on which their rank ran, and what went wrong."""
        pod, variables = self._pod, environment.variables
        own = shlex.split(f"{variables['MPI_GLOBAL_ARGS']} {variables['MPI_LOCAL_ARGS']}")
        options = [word for name, value in mca.items() if name not in own for word in ("--mca", name, value)]
        where = ["--host", variables["HOSTS_LIST"], "-np", str(len(pod.everyone))]
        rank = ["sh", "-c", 'echo "rank $OMPI_COMM_WORLD_RANK on $(uname -n)."']
        argv = ["timeout", "-k", "5", str(_MPI_SECONDS), "mpirun", "--allow-run-as-root", *options, *own, *where, *rank]
        done = pod.main.run(f"{environment.exports()}cd /; exec {shlex.join(argv)}")
        names = pod.shells.each(lambda shell: shell.must("uname -n").text, pod.everyone)
        ranks = [shell for n, shell in enumerate(pod.everyone) if f"rank {n} on {names[n]}." in done.text]
        if not done.code and len(ranks) == len(pod.everyone):
            return ranks, None
        return ranks, f"no answer in {_MPI_SECONDS} s." if done.code == 124 else done.complaint(2)

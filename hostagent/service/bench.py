"""`bench-service prepare`, as root; then `bench-service`, as the benchmark's user; and `metrics`, as root."""

import contextlib
import os
import sys

from hostagent.agent.metrics import write_metrics
from hostagent.base.errors import Failure, explain
from hostagent.base.paths import RESULTS
from hostagent.base.terminal import Terminal
from hostagent.bench import installation, results, service_run
from hostagent.bench.exclusive import machine_to_itself
from hostagent.bench.request import REQUEST, Installed, Request
from hostagent.bench.standing import standing
from hostagent.bench.suite import run_suite
from hostagent.bench.view import show_benchmark
from hostagent.system import commands
from hostagent.system.files import Files

# The sandbox forbids what CUDA would otherwise do for itself: load nvidia-uvm, and make the device files.
_GPU_SET_UP = (["modprobe", "nvidia-uvm"], ["nvidia-modprobe", "-u", "-c", "0"], ["nvidia-smi", "-L"])


def _prepare(request: Request) -> None:
    user = commands.account(installation.USER)
    # A folder on a tmpfs or an instance's disk is gone after a reboot.
    for folder in request.dir, installation.CACHE:
        if not os.path.isdir(folder):
            Files().make_folder(folder, uid=user.pw_uid, gid=user.pw_gid, mode=0o755)
    for command in _GPU_SET_UP if request.target != "host" and commands.which("nvidia-smi") else ():
        with contextlib.suppress(Failure):  # the run itself says if the GPU is unusable
            commands.run(command, timeout=60)


def _measure(installed: Installed, terminal: Terminal) -> int:
    request = installed.request
    with machine_to_itself(terminal.say):
        document = run_suite(request.probe_names(), request.cases(), lambda _: None, model=request.model_case())
        document["request"] = request.parameters()
        show_benchmark(terminal, document)
        terminal.say(f"Saved as {results.save(document, RESULTS)}")
        results.prune(RESULTS)
    service_run.end(None)
    found = standing(installed, lambda _: None)
    for reason in found.reasons:
        terminal.say(reason)
    return 1 if found.is_at_fault else 0


def main() -> None:
    terminal, stage = Terminal(sys.stdout), sys.argv[1:]
    try:
        if stage == ["metrics"]:
            service_run.end_abruptly(os.environ.get("SERVICE_RESULT", "success"))
            return write_metrics(terminal.say)
        if not (installed := Installed.load()):
            raise Failure(f"there is no {REQUEST}.", "Run `hostagent provision` again.")
        if stage == ["prepare"]:
            service_run.begin()
            write_metrics(terminal.say)
            return _prepare(installed.request)
        sys.exit(_measure(installed, terminal))
    except Exception as error:
        terminal.say(explain(error))
        with contextlib.suppress(Failure, OSError):  # the run then counts as one that died
            service_run.end(explain(error))
        sys.exit(1)

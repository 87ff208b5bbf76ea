"""`bench-service prepare`, as root; then `bench-service`, as the benchmark's user; and `metrics`, as root."""

import contextlib
import os
import sys

from ..agent import commands, stored
from ..agent.errors import Failure, explain
from ..agent.files import Files
from ..agent.paths import RESULTS
from ..bench import installation, results
from ..bench.request import SCHEMA, Request
from ..boot.metrics import write_metrics
from ..report.benchmark import show_benchmark
from ..report.terminal import Terminal

# The sandbox forbids what CUDA would otherwise do for itself: load nvidia-uvm, and make the device files.
_GPU_SET_UP = (["modprobe", "nvidia-uvm"], ["nvidia-modprobe", "-u", "-c", "0"], ["nvidia-smi", "-L"])


def _prepare(request: Request) -> int:
    user = commands.account(installation.USER)
    # A folder on a tmpfs or an instance's disk is gone after a reboot.
    for folder in request.dir, installation.CACHE:
        if not os.path.isdir(folder):
            Files().make_folder(folder, uid=user.pw_uid, gid=user.pw_gid, mode=0o755)
    for command in _GPU_SET_UP if request.target != "host" and commands.which("nvidia-smi") else ():
        with contextlib.suppress(Failure):  # the run itself says if the GPU is unusable
            commands.run(command, timeout=60)
    return 0


def _measure(request: Request, terminal: Terminal) -> int:
    from ..bench.runner import Runner
    from ..bench.suite import run_suite
    from ..bench.turns import own_turn

    with own_turn(terminal.say), Runner() as runner:
        document = run_suite(runner, request.cases()) | {"request": request.parameters()}
        path = results.save(document, RESULTS)
        results.prune(RESULTS)
    show_benchmark(terminal, document)
    terminal.say(f"Saved as {path}")
    complaints = request.complaints(document)
    for complaint in complaints:
        terminal.say(complaint)
    return 1 if complaints else 0


def main() -> None:
    terminal = Terminal(sys.stdout)
    if sys.argv[1:] == ["metrics"]:
        return write_metrics(terminal.say, service_passed=os.environ.get("SERVICE_RESULT", "success") == "success")
    try:
        written = stored.load(installation.REQUEST, SCHEMA)
        if not written:
            raise Failure(f"there is no {installation.REQUEST}.", "Run `hostagent provision` again.")
        request = Request(**written["request"])
        sys.exit(_prepare(request) if sys.argv[1:] == ["prepare"] else _measure(request, terminal))
    except (Failure, OSError) as error:
        terminal.say(explain(error))
        sys.exit(1)

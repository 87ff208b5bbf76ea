"""What one check of the gate costs on a healthy host with a runner, beside earlier commits. Needs root."""

import argparse
import statistics
import tempfile
from contextlib import ExitStack
from functools import partial

from hostagent.controller.fleet.throwaway.image import base_image
from hostagent.testing import TestHost, step
from kit import releases

from .timing import interleaved, ratio, seconds_of

_STEPS = (
    step("health", schedule="", interval=3600, commands={"scratch": "test -d /tmp"})
    + step("worker", name="runner", unit="runner", busy="pgrep -x a-job")
    + step("service", name="runner", state="running", stay_up=0)
)


def _host(stack: ExitStack, commit: str = "", *, with_store: bool = False) -> TestHost:
    host, environment = stack.enter_context(TestHost(base_image("bookworm", ()))), None
    if commit:
        releases.check_out(commit, folder := stack.enter_context(tempfile.TemporaryDirectory()))
        environment = {"PYTHONPATH": folder}
    host.put("/etc/systemd/system/runner.service", "[Service]\nExecStart=/bin/sleep infinity\n")
    host.sh("mkdir /store")
    host.provision('[fleet]\nstore = "/store"\n' * with_store + _STEPS, env=environment)
    return host


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commits", nargs="*", default=[releases.COMMITS["0.2.0"]])
    commits = parser.parse_args().commits
    with ExitStack() as stack:
        hosts = {"now": _host(stack), "now, with a store": _host(stack, with_store=True)}
        hosts |= {commit: _host(stack, commit) for commit in commits}
        checks = {name: host.inside("/opt/hostagent/health/run", "check") for name, host in hosts.items()}
        tools = {name: partial(seconds_of, *argv) for name, argv in checks.items()}
        interleaved(tools, 2)
        times = interleaved(tools, 21)
    for name, own in times.items():
        ratios = ", ".join(f"{ratio(own, times[commit])} of {commit}" for commit in commits)
        print(f"{name}: {statistics.median(own):.3f} s, {ratios}")


if __name__ == "__main__":
    main()

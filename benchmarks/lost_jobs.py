"""Counts the jobs that drains, restarts and gate drains cut, on a real host whose runners take jobs back to back."""

import argparse
import collections
import json
import random
import sys
import tempfile
import time

from hostagent.controller.fleet.throwaway.image import base_image
from hostagent.testing import TestHost, step
from kit.buildbot_master import Master, eventually

# `signal` finishes its job on SIGQUIT. On any other signal it kills its job, and `busy` does so on all.
_RUNNER = """\
#!/usr/bin/python3 -IS
import os, random, signal, subprocess, sys, time
job, told = None, False
def hear(number, _):
    global told
    if (sys.argv[1], number) == ("signal", signal.SIGQUIT):
        told = True
        return
    if job:
        job.kill()
    os._exit(0)
signal.signal(signal.SIGTERM, hear), signal.signal(signal.SIGQUIT, hear)
while not told:
    print("taken", file=open("log", "a"), flush=True)
    job = subprocess.Popen(["sh", "-c", f"sleep {random.uniform(0.2, 0.8):.2f} && echo finished >>log", "a-job"])
    job.wait()
    job = None
    time.sleep(random.uniform(0, float(sys.argv[2])))
"""
_BUSY = "ps -o args= -p $HOSTAGENT_PIDS | grep -q a-job"
# Its command, and what its `worker` step says. Only a pause between two jobs lets `busy` ever answer no.
_STYLES = {
    "by-signal": ("/usr/local/bin/runner signal 0", {"drain_signal": "SIGQUIT"}),
    "by-busy": ("/usr/local/bin/runner busy 0.8", {"busy": _BUSY}),
    "behind-a-shell": ("/bin/sh -c 'while true; do runner signal 0; done'", {"drain_signal": "SIGQUIT"}),
}
_BUILDBOT = "hostagent-worker-bot"


def _set_up(host: TestHost, master: Master) -> None:
    host.put("/usr/local/bin/runner", _RUNNER, 0o755)
    steps = step("health", commands={"it": "test ! -e /broken"}, interval=3600, schedule="", max_returns=9999)
    steps += 'ignore = ["file_systems"]\n'
    for name, (command, worker) in _STYLES.items():
        service = f"[Service]\nWorkingDirectory=/jobs/{name}\nExecStart={command}\nRestart=always\n"
        host.put(f"/etc/systemd/system/{name}.service", service)
        host.sh(f"mkdir -p /jobs/{name}")
        steps += step("worker", name=name, unit=name, **worker)
        steps += step("service", name=name, state="running", enabled=False, stay_up=0)
    steps += step("buildbot_worker", name="bot", basedir="/b", master=master.address, password="pass")
    for unit in (*_STYLES, _BUILDBOT, "hostagent-health"):
        host.put(f"/etc/systemd/system/{unit}.service.d/often.conf", "[Unit]\nStartLimitIntervalSec=0\n")
    host.provision(steps)


def _drain(host: TestHost, units: str) -> None:
    host.ask("drain")
    host.sh(f"! systemctl is-active {units}")
    host.ask("resume")


def _restart(host: TestHost, units: str) -> None:
    host.sh(f"systemctl restart {units}")


def _gate_drain(host: TestHost, units: str) -> None:
    host.sh("touch /broken; systemctl start hostagent-health")
    host.wait_until(f"! systemctl show -P ActiveState {units} | grep -x 'active\\|deactivating'")
    host.sh("rm /broken")
    host.wait_until(f"systemctl start hostagent-health; ! systemctl is-active {units} | grep -vx active")


def _jobs(host: TestHost, master: Master) -> dict[str, dict[str, int]]:
    jobs = {}
    for name in _STYLES:
        lines = collections.Counter(host.sh(f"cat /jobs/{name}/log").split())
        jobs[name] = {"jobs": lines["taken"], "lost": lines["taken"] - lines["finished"]}
    builds = master.results()
    jobs["buildbot"] = {"jobs": sum(builds.values()), "lost": sum(builds.values()) - builds.get(0, 0)}
    return jobs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1000, help="Each one stops every runner.")
    rounds, done = parser.parse_args().rounds, collections.Counter[str]()
    units = " ".join([*_STYLES, _BUILDBOT])
    with (
        tempfile.TemporaryDirectory() as folder,
        Master(folder, {"bot": "pass"}) as master,
        TestHost(base_image("bookworm", ())) as host,
    ):
        _set_up(host, master)
        for number in range(1, rounds + 1):
            for _ in range(4 - master.waiting()):
                master.request("bot", "sleep 0.4")
            time.sleep(random.uniform(0, 1.5))
            action = random.choice([_drain, _restart, _gate_drain])
            action(host, units)
            done[action.__name__.lstrip("_")] += 1
            if number % 25 == 0:
                print(number, json.dumps(_jobs(host, master)), "(running jobs count as lost)", file=sys.stderr)
        eventually(lambda: not master.waiting())
        host.ask("drain")
        jobs = _jobs(host, master)
    print(json.dumps({"rounds": done, "runners": jobs}, indent=2))
    sys.exit(any(each["lost"] for each in jobs.values()))


if __name__ == "__main__":
    main()

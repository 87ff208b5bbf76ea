"""Plants eight faults on eight real hosts that take jobs, and times their return. Needs root, and takes 6 minutes."""

import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

from hostagent.controller.fleet.throwaway.image import base_image
from hostagent.system import commands, stored
from hostagent.testing import TestHost, step

# It logs when each job is taken and when it is finished.
_RUNNER = """\
#!/usr/bin/python3 -IS
import subprocess, time
while True:
    print("taken", time.time(), file=open("/jobs", "a"), flush=True)
    job = "[ ! -e /leak ] || { rm /leak; leaked 9999 & }; sleep 12; echo finished $(date +%s.%N) >>/jobs"
    subprocess.run(["sh", "-c", job, "a-job"])
    time.sleep(1)
"""
_UNIT = "[Service]\nExecStart=/usr/local/bin/runner\nKillMode=process\n[Install]\nWantedBy=multi-user.target\n"
_BETWEEN_JOBS = "until pgrep -f 'a-jo[b]'; do sleep 0.1; done; while pgrep -f 'a-jo[b]'; do sleep 0.05; done"
_FAULTS = {
    "a full disk": "cat /dev/zero >/work/old || :",
    "no inodes": "mkdir /work/old; touch /work/old/{1..9000} || :",
    "a dead runner": f"{_BETWEEN_JOBS}; systemctl kill -s KILL runner",
    "a hung runner": "systemctl kill --kill-who=main -s STOP runner",
    "a lost mount": "umount /scratch",
    "a stray process": "touch /leak",
    "one that a reboot cures": "touch /run/wedged",
    "one that nothing cures": "touch /broken",
}
_STEPS = (
    step(
        "health",
        schedule="",
        expect={"mounts": ["/scratch"]},
        commands={"leak": "! pgrep -x leaked", "wedged": "test ! -e /run/wedged", "broken": "test ! -e /broken"},
        remedies={"mounts": "mount /scratch"},
        repair=["clean", "restart", "strays", "reboot"],
        max_drained=1,
    )
    + step("cleanup", path="/work")
    + step(
        "worker",
        name="runner",
        unit="runner",
        busy="ps -o args= -p $HOSTAGENT_PIDS | grep -q a-job",
        alive="! ps -o stat= -p $HOSTAGENT_PIDS | grep T",
    )
    + step("service", name="runner", enabled=True, state="running", stay_up=0)
)


def _host(stack: ExitStack, store: str) -> TestHost:
    """Its /work is a small ext4 of its own."""
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    commands.run("truncate -s 32M disk; mkfs.ext4 -q -N 4000 disk; mkdir work; mount -o loop disk work", cwd=folder)
    stack.callback(commands.run, ["umount", "--lazy", f"{folder}/work"])
    binds = [f"--bind={store}", f"--bind={folder}/work:/work"]
    host = stack.enter_context(TestHost(base_image("bookworm", ()), nspawn_options=binds))
    stack.enter_context(host.following_reboots())
    host.put("/usr/local/bin/runner", _RUNNER, 0o755)
    host.put("/etc/systemd/system/runner.service", _UNIT)
    host.put("/etc/fstab", "none /scratch tmpfs size=1m 0 0\n/dev/none /work ext4 noauto 0 0\n")
    host.sh("cp /bin/sleep /usr/local/bin/leaked; mkdir /scratch; mount /scratch")
    host.provision(f'[fleet]\nstore = "{store}"\nmax_out = 2\n{_STEPS}')
    return host


def _jobs(host: TestHost, word: str) -> list[float]:
    lines = map(str.split, (host.root / "jobs").read_text().splitlines())
    return [float(when) for said, when in lines if said == word]


def _episode(host: TestHost) -> dict[str, Any]:
    """Once it has come to its end."""
    deadline = time.monotonic() + 600
    while time.monotonic() < deadline:
        record = json.loads((host.root / "var/lib/hostagent/health.json").read_text())
        for episode in record["repairs"]["episodes"]:
            if episode["outcome"]:
                return dict(episode)
        time.sleep(1)
    sys.exit(f"{host.name} came to no end: {record}")


def _follow(host: TestHost, fault: str) -> dict[str, Any]:
    host.sh(_FAULTS[fault])
    episode = _episode(host)
    time.sleep(3)
    host.ask("drain")
    seen, taken, finished = stored.seconds(episode["started"]), _jobs(host, "taken"), _jobs(host, "finished")
    row = {"fault": fault, "outcome": episode["outcome"], "tried": episode["remedies"]}
    row |= {"jobs": len(taken), "lost": len(taken) - len(finished)}
    if episode["outcome"] == "repaired":
        # The episode's start is cut to whole seconds, and the drain follows it within moments.
        back = next(when for when in taken if when > seen + 2)
        idle = max([seen, *(when for when in finished if when < back)])
        row["seconds from seen and idle to the next job"] = round(back - idle, 1)
    return row


def main() -> None:
    with tempfile.TemporaryDirectory() as store, ExitStack() as stack, ThreadPoolExecutor(len(_FAULTS)) as pool:
        works = [partial(_follow, _host(stack, store), fault) for fault in _FAULTS]
        rows = list(pool.map(lambda work: work(), works))
    for row in rows:
        print(json.dumps(row))
    sys.exit(any(row["lost"] for row in rows))


if __name__ == "__main__":
    main()

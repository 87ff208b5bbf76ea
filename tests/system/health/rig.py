"""Runners that obey the signals of GitLab's, Buildkite's and GitHub's, and a real Slurm."""

import json

from hostagent.testing import step
from kit.buildbot_master import eventually, free_port

# It takes /jobs/NAME/new, and runs it until /jobs/NAME/go exists. Each start and each ending is a line of `log`.
_RUNNER = """\
#!/usr/bin/python3
import os, signal, subprocess, sys, time
kind, job, told = sys.argv[1], None, []
def log(text): print(text, file=open("log", "a"))
def hear(number, _):
    told.append(number)
    if not (len(told) == 1 and (kind, number) in (("gitlab", signal.SIGQUIT), ("buildkite", signal.SIGTERM))):
        if job: job.kill(), log("aborted")
        os._exit(0)
signal.signal(signal.SIGTERM, hear), signal.signal(signal.SIGQUIT, hear)
log("started")
while not told:
    if os.path.exists("new"):
        job = subprocess.Popen(["sh", "-c", "rm new; until rm go; do sleep 0.1; done 2>/dev/null", f"{kind}-Runner.Worker"])
        log("finished" if job.wait() == 0 else "aborted")
        job = None
    time.sleep(0.05)
"""
RUNNERS = {
    "gitlab": {"drain_signal": "SIGQUIT", "busy": "pgrep -f gitlab-Runner.Worker"},
    "buildkite": {"drain_signal": "SIGTERM"},
    "github": {"busy": "pgrep -f github-Runner.Worker || exit 1"},
}


def install_runners(host, *kinds):
    """Gives their steps."""
    host.put("/usr/local/bin/runner", _RUNNER, 0o755)
    for kind in kinds:
        host.put(
            f"/etc/systemd/system/{kind}.service",
            f"[Service]\nWorkingDirectory=/jobs/{kind}\nExecStart=/usr/local/bin/runner {kind}\nRestart=always\n"
            "ExecStop=/usr/bin/touch stopping\n[Install]\nWantedBy=multi-user.target\n",
        )
        host.sh(f"mkdir -p /jobs/{kind}")
    return "".join(
        step("worker", name=kind, unit=f"{kind}.service", **RUNNERS[kind])
        + step("service", name=kind, enabled=True, state="running", stay_up=0)
        for kind in kinds
    )


def begin_job(host, kind):
    host.sh(f"touch /jobs/{kind}/new")
    host.wait_until(f"test ! -e /jobs/{kind}/new")


def gate_step(**more):
    """It checks only when told to, and fails while /broken exists."""
    fixed = {"interval": 3600, "schedule": "", "ignore": ["file_systems"], "max_returns": 99}
    return step("health", **{"commands": {"scratch": "test ! -e /broken"}} | fixed | more)


def check(host):
    """One run of the gate. Gives its verdict."""
    host.sh("timeout 120 systemctl start hostagent-health.service")
    return json.loads(host.sh("cat /var/lib/hostagent/health.json"))["health"]


def standing(host):
    """As of the gate's last decision."""
    return json.loads(host.sh("cat /var/lib/hostagent/health.json"))["repairs"]


def until_repaired(host):
    """Gives the episode."""
    eventually(lambda: standing(host)["phase"] == "in_service")
    host.wait_until("! systemctl is-active hostagent-repair && ! systemctl list-jobs --no-legend | grep .")
    episode = standing(host)["episodes"][-1]
    assert episode["outcome"] == "repaired", episode
    return episode


def start_slurm(host):
    """The host is the controller and the node n1, which is not its name. n2 to n4 are never up."""
    port = free_port()
    host.put(
        "/etc/slurm/slurm.conf",
        f"""
        ClusterName=test
        SlurmctldHost={host.name}(127.0.1.1)
        SlurmctldPort={free_port()}
        SlurmdPort={port}
        SlurmUser=root
        StateSaveLocation=/var/lib/slurm/slurmctld
        SlurmdSpoolDir=/var/lib/slurm/slurmd
        ProctrackType=proctrack/linuxproc
        SelectType=select/cons_tres
        SelectTypeParameters=CR_CPU
        SlurmdParameters=config_overrides
        CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
        SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
        RebootProgram=/bin/true
        MailProg=/bin/true
        ReturnToService=2
        NodeName=n1 NodeHostname={host.name} NodeAddr=127.0.1.1 CPUs=2
        NodeName=n[2-4] NodeAddr=127.0.1.[2-4] CPUs=2
        PartitionName=batch Nodes=n1 Default=YES
        PartitionName=all Nodes=ALL
        """,
    )
    host.put("/etc/slurm/cgroup.conf", "" if host.holds("grep bookworm /etc/os-release") else "CgroupPlugin=disabled\n")
    host.put("/etc/systemd/system/slurmctld.service.d/root.conf", "[Service]\nUser=root\nGroup=root\n")
    host.sh(
        "systemctl daemon-reload; systemctl enable munge slurmctld slurmd; systemctl restart munge slurmctld slurmd"
    )
    host.wait_until("sinfo -h -n n1 -o %T | grep -x idle")

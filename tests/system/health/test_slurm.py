"""The gate, on Debian's real Slurm. Each test leaves the node idle."""

import re
import time

import pytest

from hostagent.system import stored
from hostagent.testing import step
from kit import cli
from tests.system.conftest import booting
from tests.system.health.rig import check, gate_step, start_slurm, until_repaired

GATE = gate_step(gate=["slurm"])


@pytest.fixture(
    scope="module",
    params=[
        pytest.param("bookworm", marks=pytest.mark.xdist_group("bookworm")),
        pytest.param("trixie", marks=[pytest.mark.xdist_group("trixie"), pytest.mark.slow]),
    ],
)
def cluster(request):
    with booting(request.config) as boot:
        host = boot(request.param, ("slurm-wlm",))
        start_slurm(host)
        host.provision(GATE)
        yield host


@pytest.fixture
def node(cluster):
    yield cluster
    cluster.sh("scancel --me; rm -f /broken /tmp/ran /tmp/go")
    check(cluster)
    wait_for(cluster, "idle")


def state(node):
    return node.sh("sinfo -h -n n1 -p batch -o '%T|%E'").replace("*", "")  # for a moment after each return


def wait_for(node, word):
    node.wait_until(f"sinfo -h -n n1 -p batch -o %T | grep -x {word}")


def begin_job(node):
    node.sh("sbatch -o /dev/null --wrap 'until rm /tmp/go; do sleep 0.1; done; touch /tmp/ran /var/tmp/ran'")
    node.wait_until("pgrep -x slurm_script")


def test_an_unfit_node_finishes_its_job_and_takes_no_other_until_it_is_mended(node):
    begin_job(node)
    node.sh("touch /broken")
    (worker,) = check(node)["workers"]
    assert worker.pop("since") and worker.pop("waits_for")[0].startswith("wrap (job")
    assert worker == {"name": "slurm", "state": "drained", "by": "hostagent", "reason": "scratch: its command exited 1"}
    assert state(node) == "draining|hostagent: scratch: its command exited 1"
    node.sh("sbatch -o /dev/null --wrap 'touch /tmp/next'; touch /tmp/go")
    node.wait_until("scontrol show node n1 | grep State=IDLE+DRAIN")
    assert node.holds("test -e /tmp/ran && test ! -e /tmp/next")
    node.sh("rm /broken")
    check(node)
    node.wait_until("rm /tmp/next")


def test_an_admins_drain_is_neither_reworded_nor_resumed(node):
    node.sh("touch /broken")
    check(node)
    node.sh("scontrol update nodename=n1 state=drain reason='new fans [soon]'")
    (worker,) = check(node)["workers"]
    assert worker.pop("since") and worker == {
        "name": "slurm",
        "state": "drained",
        "by": "root",
        "reason": "new fans [soon]",
    }
    node.sh("rm /broken")
    check(node), node.ask("drain"), node.ask("resume")
    assert state(node) == "drained|new fans [soon]"
    node.sh("scontrol update nodename=n1 state=resume")


def test_drain_and_resume(node):
    begin_job(node)
    assert node.ask("drain", "--timeout", 1, code=1).host["workers"][0]["state"] == "draining"
    node.sh("touch /tmp/go")
    node.ask("drain"), check(node)
    assert "|hostagent: drain by" in state(node) and node.holds("test -e /tmp/ran")
    assert node.ask("resume").host["workers"][0]["state"] == "resumed"


def test_a_suspended_job_is_waited_for_and_a_slurmd_that_died_is_started_under_its_job(node):
    begin_job(node)
    node.sh("scontrol suspend $(squeue -h -o %A)")
    assert node.ask("drain", "--timeout", 1, code=1).host["workers"][0]["state"] == "draining"
    node.ask("resume")
    node.sh("scontrol resume $(squeue -h -o %A); systemctl kill --kill-who=main -s KILL slurmd")
    node.wait_until("systemctl is-failed slurmd")
    check(node)
    assert until_repaired(node)["remedies"] == ["restart"]
    node.sh("systemctl is-active slurmd; touch /tmp/go")
    node.wait_until("test -e /tmp/ran")


def test_faults_take_out_no_more_than_half_of_the_cluster(node):
    node.sh("scontrol update nodename=n[2-3] state=drain reason='hostagent: scratch: broken'; touch /broken")
    health = check(node)
    assert health["verdict"] == "unfit" and "50% of its cluster" in health["checks"][-1]["detail"]
    assert state(node).startswith("idle")
    assert node.ask("status").host["health"]["phase"] == "waiting"
    node.put("/dev/kmsg", "4,7,99,-;NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.\n")
    check(node)
    assert state(node).startswith("drained|hostagent: xid")
    node.ask("resume", "--mended", code=2)
    node.sh("rm /dev/kmsg; scontrol update nodename=n1 state=undrain")
    node.sh("scontrol update nodename=n3 state=drain reason=fans")
    check(node)
    assert state(node).startswith("drained|hostagent: scratch")
    node.sh("scontrol update nodename=n2 state=drain reason=fans")


def test_a_fault_and_a_drain_by_hand_both_stand(node):
    node.sh("touch /broken")
    check(node), node.ask("drain")
    assert re.fullmatch(r"drained\|hostagent: scratch: .*; drain by .*", state(node))
    node.ask("resume", code=2)
    assert state(node) == "drained|hostagent: scratch: its command exited 1"


def test_an_admins_reboot_is_not_cancelled_and_its_next_state_returns_no_unfit_node(node):
    begin_job(node)
    node.sh("touch /broken")
    check(node)
    node.sh("scontrol reboot nextstate=resume n1; rm /broken")
    check(node)
    assert node.holds("scontrol show node n1 | grep REBOOT_REQUESTED | grep -v DRAIN")
    node.sh("touch /broken")
    check(node)
    node.sh("touch /tmp/go; sbatch -o /dev/null --exclusive --wrap 'touch /after-the-reboot'")
    node.wait_until("scontrol show node n1 | grep REBOOT_ISSUED", 120)
    node.reboot()
    node.wait_until("systemctl is-active multi-user.target && sinfo", 120)
    check(node)
    assert not node.holds("pgrep -x slurmd || test -e /after-the-reboot")
    node.sh("rm /broken; scancel --me")
    check(node)
    node.wait_until("pgrep -x slurmd")
    node.attempt("scontrol update nodename=n1 state=resume")


def test_a_reboot_step_waits_for_the_job_and_names_it(node):
    begin_job(node)
    config = node.config(GATE + step("file", id="it", path="/it", content="1") + step("reboot", watch=["it"]))
    with node.following_reboots():
        run = cli.start("provision", *node.flags(), "--config", config)
        assert any("waiting for slurm to finish wrap (job" in line for line in run.stdout)
        node.sh("rm -f /var/tmp/ran; touch /tmp/go")
        cli.finish(run, 0)
    assert not state(node).startswith("drain") and node.holds("test -e /var/tmp/ran")


def test_a_node_that_boots_unfit_gets_no_job_even_if_the_controller_is_late(node):
    node.sh("systemctl stop slurmd; systemctl disable slurmctld; touch /broken")
    node.sh(
        "sbatch -o /dev/null --begin=now+5 --wrap 'touch /next'; sed -i '$a MessageTimeout=2' /etc/slurm/slurm.conf"
    )
    node.reboot()
    node.wait_until("systemctl is-active multi-user.target", 120)
    assert not node.holds("pgrep -x slurmd")
    node.sh("sed -i '$d' /etc/slurm/slurm.conf; systemctl enable --now slurmctld")
    node.wait_until("sinfo")
    check(node)
    node.wait_until("pgrep -x slurmd")
    assert state(node).startswith("drained") and not node.holds("test -e /next")


def test_provision_with_drain_waits_for_the_job_reboots_and_resumes(node):
    begin_job(node)
    config = node.config(
        GATE + step("file", id="patch", path="/patched", content="1") + step("reboot", watch=["patch"])
    )
    with node.following_reboots():
        run = cli.start("provision", *node.flags(), "--config", config, "--drain", "--json")
        wait_for(node, "draining")
        assert not node.holds("test -e /patched")
        node.sh("touch /tmp/go")
        assert cli.finish(run, 0).host["reboots"] == 1
    assert not state(node).startswith("drain") and node.holds("test -e /patched")


def test_slurm_that_a_later_step_starts_on_an_unfit_host_gets_no_job(boot):
    start_slurm(node := boot("bookworm", ("slurm-wlm",)))
    node.sh("systemctl disable --now slurmd; mv /etc/slurm/slurm.conf /; touch /broken")
    steps = step("command", run="mv /slurm.conf /etc/slurm/", creates="/etc/slurm/slurm.conf")
    config = node.config(GATE + steps + step("service", name="slurmd", enabled=True, state="running", stay_up=0))
    node.provision(config)
    assert not node.holds("pgrep -x slurmd")
    check(node)
    node.wait_until("pgrep -x slurmd")
    assert state(node).startswith("drain") and node.provision(config).changes == []
    node.sh("sed -i '$a MessageTimeout=1' /etc/slurm/slurm.conf; systemctl stop slurmctld")
    assert "may still be drained" in node.refuses(gate_step(enabled=False))


def test_a_node_that_an_admin_drained_is_out_of_service_in_the_report(node, tmp_path):
    node.sh("scontrol update nodename=n1 state=drain reason='new cable'")
    node.ask("collect", "--out", tmp_path)
    report = cli.hostagent("report", tmp_path, "--json")
    node.sh("scontrol update nodename=n1 state=resume")
    (drained,) = report.json["drained"]
    assert (drained["by"], drained["reason"], report.json["states"]["out"]) == ("root", "new cable", [node.name])
    assert f"drained by root since {drained['since']}: new cable" in " ".join(report.stderr.split())
    assert abs(time.time() - stored.seconds(drained["since"])) < 600 and "0 of 1 host" in report.stderr


def test_as_prolog_and_epilog_it_keeps_a_job_off_an_unfit_node_and_cuts_none_for_a_drain(node):
    a_drain_comes_first = "! /bin/rm /drain-now || /usr/local/bin/hostagent drain --timeout 1"
    node.put(
        "/etc/slurm/gate", f"#!/bin/sh\n{a_drain_comes_first}\nexec /usr/local/bin/hostagent health --gate\n", 0o755
    )
    node.sh("""
        cp /etc/slurm/slurm.conf /tmp/; printf '%s=/etc/slurm/gate\\n' Prolog Epilog >>/etc/slurm/slurm.conf
        sed -i 's/^SchedulerParameters=/&nohold_on_prolog_fail,/' /etc/slurm/slurm.conf; systemctl restart slurmctld slurmd
    """)
    try:
        wait_for(node, "idle")
        node.sh("touch /drain-now; sbatch -o /dev/null --wrap 'touch /tmp/ran'")
        wait_for(node, "drained")
        node.sh("rm /tmp/ran; hostagent resume")
        wait_for(node, "idle")
        node.sh("sbatch -o /dev/null --wrap 'touch /broken'")
        wait_for(node, "drained")
        assert state(node).startswith("drained|hostagent: scratch:")
        node.sh("rm /broken")
        check(node)
        wait_for(node, "idle")
        node.sh("touch /broken; sbatch -o /dev/null --wrap 'touch /tmp/ran'")
        wait_for(node, "drained")
        assert state(node).startswith("drained|hostagent: scratch:") and not node.holds("test -e /tmp/ran")
        node.sh("rm /broken; scontrol update jobid=$(squeue -h -o %A) starttime=now")
        check(node)
        node.wait_until("test -e /tmp/ran", 180)
    finally:
        node.sh("cp /tmp/slurm.conf /etc/slurm/; systemctl restart slurmctld slurmd")

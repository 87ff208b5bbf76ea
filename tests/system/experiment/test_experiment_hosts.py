"""The ssh and slurm back ends, on real hosts and Debian's real Slurm."""

import json

import pytest

from kit.pod_rig import cluster_for
from tests.experiments import ODD, Lab

pytestmark = pytest.mark.xdist_group("experiment-hosts")
SLURM_CONF = """
ClusterName=test
SlurmctldHost=node-1(10.77.5.1)
SlurmUser=root
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
ReturnToService=2
MaxArraySize=2
NodeName=node-1 NodeAddr=10.77.5.1 CPUs=2 RealMemory=1000
PartitionName=batch Nodes=ALL Default=YES
"""


@pytest.fixture(scope="module")
def cluster(request, tmp_path_factory):
    (shared := tmp_path_factory.mktemp("shared")).chmod(0o777)
    with cluster_for(request.config, 2, [f"--bind={shared}:/shared"]) as cluster:
        for node in cluster.nodes:
            node.add_user("ada")
        cluster.ssh_config.write_text("User ada\n" + cluster.ssh_config.read_text())
        yield cluster


@pytest.fixture(scope="module")
def slurm(cluster):
    node = cluster.nodes[0]
    node.put("/etc/slurm/slurm.conf", SLURM_CONF)
    node.sh("install -d -o munge /run/munge; runuser -u munge munged; slurmctld; slurmd")
    node.wait_until("sinfo -h -o %T | grep -x idle")
    return node


@pytest.fixture
def lab(cluster, tmp_path):
    return Lab(tmp_path, cluster.start)


def test_the_life_of_an_experiment_over_ssh(cluster, lab):
    lab.write('backend = "ssh"\nmatrix = { size = [1, 2, 3] }\n[hosts]\n"node-[1:2]" = {}', work="/home/ada")
    assert "matches no host" in lab("run", "--hosts", "node-9", code=1)["error"]
    assert "does not resolve" in lab("run", "--hosts", "node-1,ssh:nowhere.invalid", code=1)["error"]
    assert not lab.journal.parent.exists() and not cluster.nodes[0].holds("test -e /home/ada/.hostagent")
    lab.check_life(
        started=lambda: " ".join(node.sh("cat /home/ada/started") for node in cluster.nodes),
        mend=lambda: [node.sh("touch /home/ada/mended") for node in cluster.nodes],
    )
    assert [node.sh("stat -c %U /home/ada/started; ls -A /home/ada/.hostagent/spool") for node in cluster.nodes] == [
        "ada"
    ] * 2


def test_a_row_runs_on_its_own_hosts(lab):
    rows = 'machines = [{ label = "b", hosts = ["gpus"] }, { label = "a", hosts = ["node-1"] }]'
    hosts = '[hosts]\nnode-1 = {}\nnode-2 = { groups = ["gpus"] }'
    lab.write(f'backend = "ssh"\n{rows}\n{hosts}', '(echo host; uname -n) >"$HOSTAGENT_RESULT"')("run")
    assert [(row["label"], row["host"]) for row in lab("report")["rows"]] == [("b", "node-2"), ("a", "node-1")]


def test_hosts_that_share_a_home_folder_work_at_the_same_time(cluster, lab):
    for node in cluster.nodes:
        node.sh("mv /home/ada/.hostagent /home/ada/saved || true; ln -s /shared /home/ada/.hostagent")
    meet = 'touch "$SIZE"; until [ -e 1 ] && [ -e 2 ]; do sleep 0.1; done'
    lab.write('backend = "ssh"\ncwd = "/shared"\ntimeout = 30\nmatrix = { size = [1, 2] }', meet)
    try:
        assert lab("run", "--hosts", "node-1,node-2")["counts"] == {"succeeded": 2}
    finally:
        for node in cluster.nodes:
            node.sh("rm /home/ada/.hostagent; mv /home/ada/saved /home/ada/.hostagent || true")


def on_slurm(more="", own=""):
    return f'backend = "slurm"\n{more}\n[experiment.slurm]\nlogin = "node-1"\n{own}'


def test_the_life_of_an_experiment_on_slurm(slurm, lab):
    slurm.sh("mkdir /home/ada/work", "ada")
    lab.write(
        on_slurm('matrix = { size = [1, 2, 3] }\nresources = { vcpus = 1, memory = "100M" }\ntimeout = 120'),
        work="/home/ada/work",
    )
    lab.check_life(
        started=lambda: slurm.sh("cat /home/ada/work/started"), mend=lambda: slurm.sh("touch /home/ada/work/mended")
    )
    tasks = slurm.sh("squeue -h -r -t all -o '%j %K %m %l %u' | grep ^trial").splitlines()
    assert sorted(task.split()[1:] for task in tasks) == [[index, "100M", "3:00", "ada"] for index in "0001"]


def test_slurm_refuses_before_submitting(slurm, lab):
    assert "Did you mean `batch`" in lab.write(on_slurm(own='partition = "bach"'))("run", code=1)["error"]
    assert "Slurm would refuse" in lab.write(on_slurm("resources = { vcpus = 64 }"))("run", code=1)["error"]
    assert not lab.journal.parent.exists()


def test_stop_ends_running_and_waiting_slurm_jobs(slurm, lab):
    folder = f"folder = {json.dumps(f'~/50%jobs {ODD}')}"
    lab.write(on_slurm("matrix = { size = [1, 2] }\nparallel = 1", folder), "sleep 1234")("run", "--detach")
    lab.wait_for(queued=1, running=1)
    slurm.wait_until("pgrep -x sleep")
    assert lab("stop")["counts"] == {"stopped": 2}
    slurm.wait_until('[ -z "$(squeue -h)" ] && ! pgrep -x sleep')
    lab("cleanup")

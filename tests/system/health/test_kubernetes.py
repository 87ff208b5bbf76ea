"""The Kubernetes worker against a real API server, with a node's own credentials."""

import json
import os
import secrets

import pytest

from hostagent.base.errors import Failure
from hostagent.health.workers import kubernetes
from kit.buildbot_master import free_port

from .cluster import Cluster, pod
from .rig import check, gate_step

pytestmark = pytest.mark.xdist_group("kubernetes")
IN_SERVICE = "HostagentDrained", "False", "hostagent has no hold on this node"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.add_node("n1")
        yield cluster


@pytest.fixture
def worker_with(tmp_path, monkeypatch):
    monkeypatch.setattr(kubernetes, "_CORDONED", tmp_path / "cordoned")

    def worker_with(kubeconfig):
        (tmp_path / "kubeconfig").write_text(kubeconfig)
        return kubernetes.Kubernetes("kubernetes", kubeconfig=tmp_path / "kubeconfig")

    return worker_with


@pytest.fixture
def node():
    return f"node-{secrets.token_hex(3)}"


@pytest.fixture
def worker(cluster, node, worker_with):
    return worker_with(cluster.add_node(node))


def test_a_drain_is_a_cordon_a_condition_and_an_event(cluster, node, worker):
    assert (worker.state(), worker.reason(), worker.busy(), worker.ready()) == ("running", None, False, True)
    spec = cluster.get("node", node)["spec"]
    assert spec["taints"]
    worker.drain("first")
    since, reason = worker.out_since(), 'disk: "/scratch" is 100% full, übervoll\n' + "x" * 2000
    worker.drain(reason)
    assert (worker.state(), worker.reason(), worker.out_since()) == ("drained", reason, since)
    assert cluster.is_cordoned(node)
    assert cluster.condition(node) == ("HostagentDrained", "True", reason)

    worker.resume()
    assert (worker.state(), worker.reason(), worker.ready()) == ("running", None, True)
    assert (cluster.is_cordoned(node), cluster.condition(node)) == (False, IN_SERVICE)
    assert cluster.get("node", node)["spec"] == spec
    events = cluster.get("events", f"--field-selector=involvedObject.name={node}")["items"]
    assert sorted((each["type"], each["reason"], each["message"][:5]) for each in events) == [
        ("Normal", "HostagentResumed", "hosta"),
        ("Warning", "HostagentDrained", "disk:"),
        ("Warning", "HostagentDrained", "first"),
    ]


def test_an_admins_cordon_is_never_lifted(cluster, node, worker):
    def stays_cordoned():
        worker.resume()
        assert (worker.state(), cluster.is_cordoned(node), cluster.condition(node)) == ("stopped", True, IN_SERVICE)
        cluster.kubectl("uncordon", node)

    cluster.kubectl("cordon", node)
    assert (worker.state(), worker.taken_out_by()) == ("stopped", ("kubectl", "cordoned"))
    worker.drain("it raced the admin")
    stays_cordoned()

    worker.drain("the admin takes over")
    cluster.kubectl("uncordon", node)
    assert worker.reason() == "its cordon and its condition do not agree"
    assert not worker.vacate()
    cluster.kubectl("cordon", node)
    worker.drain("the admin takes over")
    stays_cordoned()

    worker.drain("the admin joins in")
    cordon = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}, "spec": {"unschedulable": True}}
    cluster.kubectl("apply", "--server-side", "--validate=false", "--filename=-", given=cordon)
    stays_cordoned()

    cluster.kubectl("cordon", node)
    cluster.kubectl("patch", "node", node, "--type=merge", '--patch={"metadata": {"managedFields": [{}]}}')
    assert worker.taken_out_by() == ("kubernetes", "cordoned")
    worker.drain("the server has no record of who cordoned it")
    stays_cordoned()


def test_a_deleted_node_is_not_made_again(cluster, node, worker):
    seen = worker._node.view()
    cluster.kubectl("delete", "node", node)
    with pytest.raises(Failure, match="409"):
        worker._node.set_cordon(seen, wanted=True)
    with pytest.raises(Failure, match=f'"{node}" not found'):
        worker.state()


def test_jobs_finish_and_services_leave_within_their_budgets(cluster, node, worker):
    def leaving():
        pods = cluster.get("pods", f"--field-selector=spec.nodeName={node}")["items"]
        return [each["metadata"]["name"] for each in pods if "deletionTimestamp" in each["metadata"]]

    budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "db"}}
    cluster.create(
        pod("bare", node),
        pod("build", node, "Job", "OnFailure"),
        pod("notebook", node, "StatefulSet", annotations={"karpenter.sh/do-not-disrupt": "true"}),
        pod("runner", node, "EphemeralRunner", "Never"),
        pod("elsewhere", "n2", "Job", "Never"),
        pod("exporter", node, "DaemonSet"),
        pod("static", node, annotations={"kubernetes.io/config.mirror": "1"}),
        pod("web", node, "ReplicaSet"),
        pod("db", node, "StatefulSet", labels={"app": "db"}),
        budget | {"spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}}},
    )
    cluster.set_status("pod/db", phase="Running", conditions=[{"type": "Ready", "status": "True"}])
    cluster.set_status("pdb/db", observedGeneration=1, disruptionsAllowed=0)
    worker.drain("it needs a reboot")
    assert worker.jobs() == ["default/bare", "default/build", "default/notebook", "default/runner"]
    for name, phase in ("build", "Succeeded"), ("runner", "Failed"), ("notebook", "Succeeded"):
        cluster.set_status(f"pod/{name}", phase=phase)
    assert (worker.busy(), worker.vacate(), leaving()) == (True, False, [])

    cluster.set_status("pod/bare", phase="Succeeded")
    assert (worker.busy(), leaving()) == (False, [])
    assert (worker.vacate(), worker.vacate(), leaving()) == (False, False, ["web"])
    cluster.set_status("pdb/db", disruptionsAllowed=1)
    assert (worker.vacate(), worker.vacate(), leaving()) == (False, False, ["db", "web"])
    cluster.kubectl("delete", "--force", "--wait=false", "pod/db", "pod/web")
    assert (worker.vacate(), leaving()) == (True, [])


def test_each_way_to_log_in(cluster, worker_with, tmp_path, mocker):
    """The host's name counts only where the credentials are no node's."""
    folder = cluster.folder
    (tmp_path / "both.pem").write_text((folder / "n1.crt").read_text() + (folder / "n1.key").read_text())
    (tmp_path / "token").write_text("node-secret\n")
    pair = {"clientCertificateData": (folder / "n1.crt").read_text(), "clientKeyData": (folder / "n1.key").read_text()}
    (tmp_path / "credential").write_text(json.dumps({"status": pair}))
    by_token = cluster.kubeconfig("token: node-secret")
    for kubeconfig in (
        cluster.kubeconfig("client-certificate: both.pem\n    client-key: both.pem"),
        cluster.kubeconfig(f"tokenFile: {tmp_path}/token"),
        cluster.kubeconfig(f'exec: {{apiVersion: v1, command: cat, args: ["{tmp_path}/credential"]}}'),
        "\ufeff" + by_token.replace("\n", "\r\n"),
        by_token.replace("server: https://127.0.0.1", "tls-server-name: kubernetes\n    server: https://localhost"),
    ):
        assert worker_with(kubeconfig).state() == "running"
    mocker.patch("os.uname", return_value=os.uname_result(("Linux", "N1", "", "", "")))
    assert worker_with(cluster.kubectl("config", "view", "--raw", "--output=json")).state() == "running"


def test_a_token_that_has_run_out_is_fetched_again(cluster, worker_with, tmp_path):
    (tmp_path / "plugin").write_text(
        "#!/bin/sh\ncase $KUBERNETES_EXEC_INFO in *ExecCredential*) ;; *) exit 1; esac\n"
        'test -e "$1" || TOKEN=expired; touch "$1"; echo "{\\"status\\": {\\"token\\": \\"$TOKEN\\"}}"\n'
    )
    (tmp_path / "plugin").chmod(0o755)
    plugin = {"apiVersion": "v1", "command": "./plugin", "args": [f"{tmp_path}/asked"]}
    plugin["env"] = [{"name": "TOKEN", "value": "node-secret"}]
    assert worker_with(cluster.kubeconfig(f"exec: {json.dumps(plugin)}")).state() == "running"


def test_a_server_that_gives_no_answer_never_reads_as_idle(cluster, worker_with):
    good = cluster.kubeconfig("token: node-secret")
    for kubeconfig, cause in (
        (cluster.kubeconfig("token: node-secret", f"https://127.0.0.1:{free_port()}"), "cannot reach Kubernetes"),
        (good.replace("127.0.0.1", "localhost"), "certificate verify failed"),
        (good.replace("node-secret", "wrong-secret"), "answered 401"),
        (good.replace("https:", "http:"), "must be an https address"),
        (good.replace("node-secret", '"node-secret'), "line 19 is not plain YAML"),
        (cluster.kubeconfig("client-certificate: gone.pem"), "gone.pem: No such file"),
        (cluster.kubeconfig("exec: {apiVersion: v1, command: 'false'}"), "false gave no credential"),
        (cluster.kubeconfig("username: ada"), "no client certificate, token or `exec` plugin"),
        ("", "is not a kubeconfig"),
    ):
        worker = worker_with(kubeconfig)
        for ask in worker.state, worker.busy, worker.vacate:
            with pytest.raises(Failure, match=cause) as raised:
                ask()
            assert "secret" not in str(raised.value)


def test_the_gate_steers_a_node_only_while_it_names_it(cluster, node, host):
    def row():
        (worker,) = host.ask("status", code=None).host["workers"]
        return worker["name"], worker["state"], worker["by"]

    host.put("/etc/kubernetes/kubelet.conf", cluster.add_node(node), 0o600)
    host.sh("touch /broken")
    host.provision(gate_step())
    assert (check(host)["workers"], cluster.is_cordoned(node)) == ([], False)

    host.provision(gate_step(gate=["kubernetes"]))
    assert cluster.is_cordoned(node)
    assert "scratch" in cluster.condition(node)[2]
    assert row() == ("kubernetes", "drained", "hostagent")
    assert not host.holds("ls /etc/systemd/system/kubelet*")

    # The admin's uncordon does not put an unfit node to work.
    cluster.kubectl("uncordon", node)
    check(host)
    assert cluster.is_cordoned(node)
    host.sh("rm /broken")
    check(host)
    assert (cluster.is_cordoned(node), cluster.condition(node)) == (False, IN_SERVICE)

    cluster.create(pod("training", node, "Job", "Never"))
    assert "kubernetes is still building" in host.ask("drain", "--timeout", 1, code=1).host["error"]
    assert "deletionTimestamp" not in cluster.get("pod", "training")["metadata"]
    host.provision(gate_step())
    host.ask("resume")
    assert (check(host)["workers"], cluster.is_cordoned(node)) == ([], False)

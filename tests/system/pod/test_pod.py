"""pod.* on three hosts in network namespaces, with real rsync and Open MPI. `vipu-admin` is a stand-in."""

import json
import os
import signal
import subprocess
import sysconfig
import time

import pytest

from kit import cli
from kit.pod_rig import SUBNET, cluster_for

pytestmark = pytest.mark.xdist_group("pod")
FROM_NODE_1 = ["--main", "node-1", "--hosts", "node-2,node-3"]
EVERY_NODE = ["--hosts", "node-1,node-2,node-3"]
ODD = """it's a "$name" * [x]"""
FROM_THE_BINDS = '#!/bin/sh\nPYTHONPATH=/opt/code:/opt/libraries exec python3 -m hostagent "$@"'
VIPU_ADMIN = """#!/bin/sh
[ "$1" = --server-version ] && printf 'version: 1.18.0\\nhost: localhost:8090\\n' && exit
echo ' Cluster | Partition | Size | State'; echo '-------------------'; echo ' c1 | p64 | 64 | ACTIVE'
"""


@pytest.fixture(scope="module")
def cluster(request, tmp_path_factory):
    shared = tmp_path_factory.mktemp("shared")
    binds = [f"--bind-ro={cli.ROOT}:/opt/code", f"--bind-ro={sysconfig.get_path('purelib')}:/opt/libraries"]
    with cluster_for(request.config, 3, [*binds, f"--bind={shared}:/shared", "--tmpfs=/small:size=4M"]) as cluster:
        cluster.shared = shared
        yield cluster


@pytest.fixture
def home(request):
    """A folder name of the test's own, for the hosts that all tests share."""
    return f"/localdata/{request.node.name}"


def listing(folder):
    return f"cd {folder}; find . -mindepth 1 -printf '%p %y %m %l\\n' | LC_ALL=C sort; find . -type f -print0 | LC_ALL=C sort -z | xargs -0 cat | cksum"


def here(script):
    return subprocess.run(["bash", "-ec", script], check=True, capture_output=True, text=True).stdout.strip()


def fill(folder, mebibytes):
    (folder / "private").mkdir(parents=True, mode=0o700)
    for number in range(mebibytes):
        (folder / "private" / f"{number}.bin").write_bytes(os.urandom(1 << 20))
    for name in ODD, "new\nline", "#-dash", "ünï", "back\\#101":
        (folder / name).write_text(name)
    (folder / "link").symlink_to("private/0.bin")
    (folder / "empty").mkdir()


def test_env_gives_the_references_variables_from_the_real_interface(cluster):
    main = cluster.nodes[0]
    main.put("/usr/local/bin/vipu-admin", VIPU_ADMIN, 0o755)
    env = cluster.ask("pod.env", "--preset", "graphcore-pod", "--partition", "p64", *FROM_NODE_1).json["env"]
    assert env == {
        "VIPU_PARTITION_NAME": "p64",
        "IPUOF_VIPU_API_PARTITION_ID": "p64",
        "IPUOF_VIPU_API_HOST": "localhost",
        "IPUOF_VIPU_API_PORT": "8090",
        "VIPU_SERVER_IP": "10.77.5.1",
        "HOSTS_LIST": "10.77.5.1,10.77.5.2,10.77.5.3",
        "MPI_GLOBAL_ARGS": f"--tag-output --mca btl_tcp_if_include {SUBNET} --mca oob_tcp_if_include {SUBNET}",
        "MPI_LOCAL_ARGS": "-x TF_CPP_VMODULE='poplar_compiler=0, poplar_executor=0' -x HOROVOD_LOG_LEVEL=WARN"
        " -x IPUOF_LOG_LEVEL=WARN -x POPLAR_LOG_LEVEL=WARN -x CPATH"
        " -x TF_POPLAR_FLAGS=--executable_cache_path=/localdata/root/exec_cache",
    }
    main.sh("rmdir /localdata/root/exec_cache")
    error = cluster.ask("pod.env", "--partition", "p46", *FROM_NODE_1, code=1).json["error"]
    assert "no partition `p46`" in error and "p64" in error
    assert not main.holds("test -e /localdata/root/exec_cache")


def test_env_on_a_gpu_pod_names_the_interface_and_writes_a_hostfile(cluster, tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: H100'; echo 'GPU 1: H100'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    env = cluster.ask("pod.env", "--hosts", "node-2", "--hostfile", tmp_path / "hosts", env=path).json["env"]
    assert (env["NCCL_SOCKET_IFNAME"], env["MPI_LOCAL_ARGS"]) == ("eth0", "-x NCCL_SOCKET_IFNAME")
    assert "POPLAR" not in json.dumps(env) and "VIPU" not in json.dumps(env)
    assert (tmp_path / "hosts").read_text() == "10.77.5.100 slots=2\n10.77.5.2 slots=2\n"


def test_env_finds_each_hosts_address_on_a_chosen_interface(cluster):
    for number, node in enumerate(cluster.nodes, 1):
        node.network.sh(f"ip link add ib0 up type bridge; ip address add 192.168.9.{number}/28 dev ib0")
    try:
        env = cluster.ask("pod.env", *FROM_NODE_1, "--interface", "ib0").json["env"]
        assert env["HOSTS_LIST"] == "192.168.9.1,192.168.9.2,192.168.9.3" and "192.168.9.0/28" in env["MPI_GLOBAL_ARGS"]
        assert SUBNET in cluster.ask("pod.env", *FROM_NODE_1).json["env"]["MPI_GLOBAL_ARGS"]
    finally:
        for node in cluster.nodes:
            node.network.sh("ip link del ib0")


def test_values_survive_eval_and_a_failure_fails_it(cluster, tmp_path):
    (tmp_path / "hostagent.toml").write_text(f"[pod]\nmpi_local_args = ['-x', {json.dumps('NOTE=' + ODD)}]")

    def evaluated(*arguments):
        script = 'eval "$("$@")" && eval "set -- $MPI_LOCAL_ARGS" && printf "%s\\n" "$@" "$HOSTS_LIST"'
        argv = [*cluster.desk.enter, "sh", "-c", script, "sh", *cli.HOSTAGENT, "pod.env", *arguments]
        return subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)

    assert evaluated().stdout.splitlines()[-3:] == ["-x", f"NOTE={ODD}", "10.77.5.100"]
    refused = evaluated("--hosts", "nowhere.invalid")
    assert (refused.returncode, refused.stdout) == (1, "") and "nowhere.invalid does not resolve" in refused.stderr


def test_sync_passes_data_from_host_to_host_and_deletes_only_when_asked(cluster, tmp_path):
    fill(data := tmp_path / "my data", 17)
    quoted, flags = f"'{data}'", [*EVERY_NODE, "--folder", data]
    cluster.nodes[0].put(f"{data}/private/only-on-node-1", "mine")
    dry = cluster.ask("pod.sync", *flags, "--dry-run").json["hosts"]
    assert [host["files"] for host in dry] == [22] * 3 and not cluster.nodes[1].holds(f"test -e {tmp_path}")
    data.chmod(0o750)
    cluster.nodes[1].sh(f"mkdir -p {tmp_path}; chmod 711 {tmp_path}")
    before = cluster.desk.sent()
    cluster.desk.limit_uplink("100mbit")
    try:
        hosts = cluster.ask("pod.sync", *flags).json["hosts"]
    finally:
        cluster.desk.limit_uplink(None)
    assert [(host["status"], host["notes"]) for host in hosts] == [("changed", [])] * 3
    assert cluster.desk.sent() - before < 0.8 * 3 * (17 << 20)
    assert [node.sh(listing(quoted)) for node in cluster.nodes[1:]] == [here(listing(quoted))] * 2
    assert cluster.nodes[1].sh(f"stat -c %a {tmp_path} {quoted}").split() == ["711", "750"]
    assert cluster.nodes[0].holds(f"test -e {quoted}/private/only-on-node-1")
    assert [host["status"] for host in cluster.ask("pod.sync", *flags).json["hosts"]] == ["ok"] * 3
    assert [host["deleted"] for host in cluster.ask("pod.sync", *flags, "--delete").json["hosts"]] == [1, 0, 0]
    assert cluster.nodes[0].sh(listing(quoted)) == here(listing(quoted))
    for node in cluster.nodes:
        node.wait_until("! ls -d /tmp/hostagent-* && ! pgrep -x ssh", 10)


def test_sync_comes_from_the_main_host_where_peers_cannot_log_in(cluster, tmp_path):
    fill(tmp_path / "data", 9)
    for node in cluster.nodes:
        node.sh("mv /root/.ssh/id_ed25519 /root/key")
    try:
        hosts = cluster.ask("pod.sync", *EVERY_NODE, "--folder", tmp_path / "data").json["hosts"]
    finally:
        for node in cluster.nodes:
            node.sh("mv /root/key /root/.ssh/id_ed25519")
    assert all(len(host["sources"]) == 1 for host in hosts)
    assert any("Permission denied" in note for host in hosts for note in host["notes"])
    assert {node.sh(listing(tmp_path / "data")) for node in cluster.nodes} == {here(listing(tmp_path / "data"))}


def test_an_interrupted_sync_resumes_inside_a_file(cluster, tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "big").write_bytes(os.urandom(12 << 20))
    node, flags = cluster.nodes[1], ["--hosts", "node-2", "--folder", data]
    cluster.desk.limit_uplink("24mbit")
    try:
        running = cluster.start("pod.sync", *flags)
        node.wait_until(f"find {data} -size +5M | grep .")
        os.killpg(running.pid, signal.SIGINT)
        assert "interrupted" in cli.finish(running, 1).stderr
    finally:
        cluster.desk.limit_uplink(None)
    node.wait_until("! pgrep -x rsync")
    assert not node.holds(f"test -e {data}/big")
    before = cluster.desk.sent()
    cluster.ask("pod.sync", *flags)
    assert cluster.desk.sent() - before < 9 << 20
    assert node.sh(listing(data)) == here(listing(data))


def test_sync_keeps_links_to_folders_and_reaches_ipv6(cluster, home):
    main, node = cluster.nodes[:2]
    main.sh(f"mkdir -p {home}/real/inner; echo hi >{home}/real/inner/file; ln -s real {home}/code")
    node.sh(f"mkdir -p -m 711 {home}-real {home}-disk; ln -s {home}-real {home}; ln -s {home}-disk {home}/code")
    for number, network in (1, main.network), (2, node.network), (100, cluster.desk):
        network.sh(f"ip address replace fd77::{number}/64 dev eth0 nodad")
    node.sh(
        "sed 's/^ListenAddress.*/ListenAddress [fd77::2]:22/' /etc/ssh/sshd_config.d/throwaway.conf >/root/six.conf; /usr/sbin/sshd -f /root/six.conf"
    )
    with cluster.ssh_config.open("a") as config:
        config.write(f"Host fd77::2\n  User root\n  IdentityFile {node.key}\n  UserKnownHostsFile {node.known_hosts}\n")
    flags = ["--main", "node-1", "--hosts", "fd77::2", "--home", home, "--folder", "code"]
    assert "--accept-new-keys" in cluster.ask("pod.sync", *flags, code=1).json["error"]
    cluster.ask("pod.sync", *flags, "--accept-new-keys")
    assert node.sh(f"cat {home}-disk/inner/file; readlink {home}/code; stat -Lc %a {home}").split() == [
        "hi",
        f"{home}-disk",
        "711",
    ]


def test_bad_input_is_refused_before_anything_is_copied(cluster, home):
    main, good, bad = cluster.nodes
    main.sh(f"mkdir -p {home}/code; touch {home}/code/file")

    def refusal(*flags, hosts="node-2,node-3"):
        error = cluster.ask(
            "pod.sync", "--main", "node-1", "--hosts", hosts, "--home", home, "--folder", "code", *flags, code=1
        )
        assert not good.holds(f"test -e {home}")
        return error.json["error"]

    assert "nowhere.invalid does not resolve" in refusal(hosts="node-2,nowhere.invalid")
    assert f"node-1 has no folder {home}/sdks" in refusal("--folder", "sdks")
    bad.sh(f"mkdir -p /localdata; touch {home}")
    assert f"node-3: {home}/code cannot be written" in refusal()
    bad.sh(f"rm {home}; cp /root/.bashrc /root/saved; sed -i '1i echo welcome' /root/.bashrc")
    try:
        assert "a login script prints `welcome`" in refusal()
    finally:
        bad.sh("mv /root/saved /root/.bashrc")
    main.sh("mkdir /small/data; truncate -s 20M /small/data/sparse")
    assert "the new files need 20 MiB, and /small has 4 MiB free" in refusal("--folder", "/small/data")


def test_a_synced_virtual_environment_works_where_it_lands(cluster, home):
    main, node = cluster.nodes[:2]
    main.sh(f"""
        mkdir -p {home}/python {home}/project; cp /usr/bin/python3.11 {home}/python/
        {home}/python/python3.11 -m venv --without-pip {home}/venvs/job
        echo {home}/project >{home}/venvs/job/lib/python3.11/site-packages/editable.pth
        echo 'print("trained")' >{home}/project/train.py
    """)
    flags = ["--main", "node-1", "--hosts", "node-2", "--home", home, "--folder", "venvs"]
    assert f"needs {home}/python/python3.11" in cluster.ask("pod.sync", *flags, code=1).json["error"]
    assert not node.holds(f"test -e {home}")
    assert f"uses {home}/project" in cluster.ask("pod.sync", *flags, "--folder", "python", code=1).host["error"]
    cluster.ask("pod.sync", *flags, "--folder", "python", "--folder", "project")
    assert node.sh(f". {home}/venvs/job/bin/activate; python -m train") == "trained"


def test_a_folders_name_is_no_wildcard_and_a_new_main_host_can_be_accepted(cluster, home, tmp_path):
    main, node = cluster.nodes[:2]
    main.sh(f"mkdir -p '{home}/run[1]'; echo new >'{home}/run[1]/file'")
    node.sh(f"mkdir -p {home}/run1; echo mine >{home}/run1/other")
    config = tmp_path / "ssh_config"
    config.write_text(f"Host node-1\n  UserKnownHostsFile {tmp_path}/known\nHost *\n{cluster.ssh_config.read_text()}")
    flags = ["--main", "node-1", "--hosts", "node-2", "--home", home, "--folder", "run[1]", "--delete"]
    cluster.desk.hostagent("pod.sync", *flags, "--ssh-config", config, "--accept-new-keys")
    assert node.sh(f"cd {home}; grep -r . | LC_ALL=C sort").split() == ["run1/other:mine", "run[1]/file:new"]


def test_a_folder_that_cannot_be_written_matters_only_if_it_differs(cluster, home):
    main, node = cluster.nodes[:2]
    for each in main, node:
        each.add_user("ada")
        each.sh(f"mkdir -p {home}/theirs; touch -d @0 {home}/theirs/data; install -d -o ada -m 555 {home}/own")
    main.sh(f"install -o ada /dev/null {home}/own/new")
    flags = ["--main", "ada@node-1", "--hosts", "ada@node-2", "--home", home, "--folder", "own", "--folder", "theirs"]
    assert cluster.ask("pod.sync", *flags).host["changes"] == [f"copy {home}/own/new"]
    assert node.sh(f"stat -c %a {home}/own; ls {home}/own").split() == ["555", "new"]
    main.sh(f"touch {home}/theirs/more")
    assert f"{home}/theirs differs, and cannot be written" in cluster.ask("pod.sync", *flags, code=1).json["error"]


def findings(run):
    return {
        (host["host"], it["name"]): it for host in run.json["hosts"] for it in host["checks"] if it["status"] != "ok"
    }


def test_check_starts_a_rank_on_each_host_and_finds_what_differs(cluster, home):
    main, second, third = cluster.nodes
    main.sh(f"mkdir -p {home}; echo one >{home}/file")
    flags = [*FROM_NODE_1, "--folder", home]
    cluster.ask("pod.sync", *flags)
    unaided = findings(cluster.ask("pod.check", *flags))
    assert {key: it["status"] for key, it in unaided.items()} == {
        (node.name, "mpirun"): "warn" for node in cluster.nodes
    }
    for node in cluster.nodes:
        node.put("/root/.ssh/config", "Port 2222\n")
        node.put("/root/.ssh/known_hosts", "".join(other.known_hosts.read_text() for other in cluster.nodes))
    healthy = cluster.ask("pod.check", *flags)
    assert findings(healthy) == {}
    assert [host["checks"][-1]["detail"] for host in healthy.json["hosts"]] == [f"rank {n} started" for n in range(3)]
    second.sh(f"echo changed >{home}/file")
    second.put("/usr/local/bin/date", '#!/bin/sh\nexec /usr/bin/date -d "+1 min" "$@"', 0o755)
    second.put("/usr/local/bin/nvidia-smi", "#!/bin/sh\necho 550.54", 0o755)
    third.put("/usr/local/bin/python3", "#!/bin/sh\necho Python 3.9.2", 0o755)
    third.put("/usr/local/bin/orted", "#!/bin/sh\necho orted is broken >&2; exit 1", 0o755)
    third.sh("mv /usr/bin/orted /root/")
    try:
        found = findings(cluster.ask("pod.check", *flags, code=1))
    finally:
        second.sh("rm /usr/local/bin/{date,nvidia-smi}")
        third.sh("rm /usr/local/bin/{python3,orted}; mv /root/orted /usr/bin/")
    wanted = {("node-2", "clock"), ("node-2", "drivers"), ("node-2", "trees"), ("node-3", "python")}
    assert set(found) == wanted | {(node.name, "mpirun") for node in cluster.nodes}
    assert all(it["status"] == "fail" and it["fix"] for it in found.values())
    unreachable = cluster.ask("pod.check", "--main", "node-1", "--hosts", "nobody@node-2", code=1)
    assert unreachable.json["hosts"][1]["status"] == "unreachable"


def test_an_interrupted_bench_ends_on_every_host(cluster):
    nodes, measuring = cluster.nodes[:2], "pgrep -f -- '-[-]start-at='"
    for node in nodes:
        node.put("/usr/local/bin/hostagent", FROM_THE_BINDS, 0o755)
    running = cluster.start("pod.bench", "--main", "node-1", "--hosts", "node-2", "--size", "8M", "--lead", "600")
    try:
        for node in nodes:
            node.wait_until(measuring)
        os.killpg(running.pid, signal.SIGINT)
        assert "interrupted" in cli.finish(running, 1).stderr
        for node in nodes:
            node.wait_until(f"! {measuring}")
    finally:
        running.kill()
        for node in nodes:
            node.sh("rm /usr/local/bin/hostagent")


def test_bench_measures_all_hosts_together_on_a_shared_folder(cluster, tmp_path):
    case = [
        "--dir",
        "/shared",
        "--size",
        "8M",
        "--block-size",
        "1M",
        "--engine",
        "posix",
        "--threads",
        "1",
        "--repeats",
        "3",
        "--seconds",
        "0.5",
    ]
    flags = ["--main", "node-1", "--hosts", "node-2", *case, "--slot", "1"]
    assert "node-2: it has no `hostagent` command" in cluster.ask("pod.bench", *flags, code=1).json["error"]
    for node in cluster.nodes[:2]:
        node.put("/usr/local/bin/hostagent", FROM_THE_BINDS, 0o755)
        node.sh(
            "hostagent bench --size 1M --block-size 1M --engine posix --repeats 1 --seconds 0.01"
        )  # compiles the core
    began = time.time()
    answer = cluster.ask("pod.bench", *flags, "--lead", "10", "--out", tmp_path).json
    results = [host["benchmark"]["results"][0] for host in answer["hosts"]]
    (total,) = answer["totals"]
    assert all(result["verified"] and result["began"][0] >= began + 10 for result in results)
    assert total["mib_per_s"] == pytest.approx(sum(result["mib_per_s"] for result in results), abs=0.1)
    assert sorted(path.parent.name for path in tmp_path.glob("*/*.json")) == ["node-1", "node-2"]
    assert list(cluster.shared.iterdir()) == []


def test_check_names_a_main_host_that_has_no_key_for_its_peers(cluster, home):
    main = cluster.nodes[0]
    main.sh(f"mkdir -p {home}; mv /root/.ssh/id_ed25519 /root/key")
    try:
        found = findings(cluster.ask("pod.check", *FROM_NODE_1, "--folder", home, code=1))
    finally:
        main.sh("mv /root/key /root/.ssh/id_ed25519")
    assert {name for _, name in found} == {"trees", "mpirun"}
    assert all("node-1 cannot log in to" in it["detail"] and "Give node-1 a key" in it["fix"] for it in found.values())

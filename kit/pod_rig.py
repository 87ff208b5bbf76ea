"""Hosts on a network of their own: a bridge in one namespace, and a namespace for each host."""

import contextlib
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hostagent.controller.fleet.throwaway.host import PORT
from hostagent.controller.fleet.throwaway.image import CannotBoot, base_image
from hostagent.system.commands import PATH
from hostagent.testing import TestHost
from kit import cli

PACKAGES = ("rsync", "openmpi-bin", "slurm-wlm", "gcc", "libc6-dev")
SUBNET = "10.77.4.0/22"


class Namespace:
    """It lasts until `close`, or until this process ends."""

    def __init__(self):
        argv = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
        self._holder = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout.readline()
        self.pid = self._holder.pid
        self.path = f"/proc/{self.pid}/ns/net"
        self.enter = ["nsenter", f"--net={self.path}"]
        self.sh("ip link set lo up")

    def sh(self, script):
        argv = [*self.enter, "sh", "-ec", script]
        return subprocess.run(argv, check=True, env={"PATH": PATH}, stdout=subprocess.PIPE, text=True).stdout

    def close(self):
        self._holder.communicate()

    def start(self, *arguments, cwd=None, env=None):
        """The `hostagent` command on this machine's files, and this namespace's network."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        argv = [*self.enter, *cli.HOSTAGENT, *map(str, arguments)]
        return subprocess.Popen(argv, cwd=cwd, env=os.environ | (env or {}), start_new_session=True, **pipes)

    def hostagent(self, *arguments, code=0, **options):
        return cli.finish(self.start(*arguments, **options), code)

    def limit_uplink(self, rate):
        self.sh(
            f"tc qdisc replace dev eth0 root tbf rate {rate} burst 256k latency 100ms"
            if rate
            else "tc qdisc del dev eth0 root"
        )

    def sent(self):
        return int(self.sh("grep eth0: /proc/net/dev").split()[9])


class Node(TestHost):
    def __init__(self, image, name, address, network, options):
        super().__init__(
            image, name, systemd=False, nspawn_options=[f"--network-namespace-path={network.path}", *options]
        )
        self.address, self.network = address, network

    def _answers(self):
        time.sleep(0.05)
        return f":{PORT} " in self.network.sh("ss -Hltn")


class Cluster(contextlib.ExitStack):
    """`desk` is this machine's place on the network. The nodes share a key, and trust only their own host keys."""

    def __init__(self, count, nspawn_options=()):
        super().__init__()
        self._count, self._options = count, nspawn_options

    def __enter__(self):
        try:
            self._build()
        except BaseException:
            self.close()
            raise
        return self

    def _build(self):
        image = base_image("bookworm", PACKAGES)
        self.switch = self.enter_context(contextlib.closing(Namespace()))
        self.switch.sh("ip link add br0 up type bridge")
        self.desk = self._plug(100)
        self.nodes = [
            Node(image, f"node-{n}", f"10.77.5.{n}", self._plug(n), self._options) for n in range(1, self._count + 1)
        ]
        for node in self.nodes:
            node.create()
            self.callback(node.destroy)
        first = self.nodes[0]
        for node in self.nodes:
            with (node.root / "etc/hosts").open("a") as hosts:
                hosts.writelines(f"{other.address} {other.name}\n" for other in self.nodes if other is not node)
            with (node.root / "root/.ssh/authorized_keys").open("a") as keys:
                keys.write(Path(f"{first.key}.pub").read_text())
            (node.root / "root/.ssh/id_ed25519").touch(0o600)
            (node.root / "root/.ssh/id_ed25519").write_bytes(first.key.read_bytes())
        with ThreadPoolExecutor() as pool:
            list(pool.map(Node.boot, self.nodes))
        self.ssh_config = first.folder / "pod_ssh_config"
        self.ssh_config.write_text("".join(node.ssh_config.read_text() for node in self.nodes))

    def _plug(self, number):
        network = self.enter_context(contextlib.closing(Namespace()))
        self.switch.sh(f"ip link add port{number} up master br0 type veth peer name eth0 netns {network.pid}")
        network.sh(f"ip address add 10.77.5.{number}/22 dev eth0; ip link set eth0 up")
        return network

    def start(self, command, *arguments, **options):
        return self.desk.start(command, "--ssh-config", self.ssh_config, *arguments, **options)

    def ask(self, command, *arguments, code=0, **options):
        return cli.finish(self.start(command, "--json", *arguments, **options), code)


@contextlib.contextmanager
def cluster_for(config, count, nspawn_options=()):
    try:
        with Cluster(count, nspawn_options) as cluster:
            yield cluster
    except CannotBoot as reason:
        (pytest.fail if config.getoption("--require-hosts") else pytest.skip)(str(reason))

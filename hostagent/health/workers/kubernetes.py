"""This host as a Kubernetes node.

It has no unit. The kubelet registers the node and may run its API server, so it must never wait for a cordon.
A cordon outlasts a reboot, and is lifted after the first good verdict.
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from hostagent.base.paths import STATE
from hostagent.system import processes

from ..settings import Settings
from . import Worker

if TYPE_CHECKING:
    from ._kube_node import Node

NAME = "kubernetes"
# While the node is cordoned, a link to its kubeconfig. The cordon is then lifted even if `gate` no longer names it.
_CORDONED = STATE / "kubernetes-cordon"
_KUBECONFIGS = (
    "/etc/kubernetes/kubelet.conf",  # kubeadm
    "/var/lib/kubelet/kubeconfig",  # EKS, GKE and AKS
    "/var/lib/rancher/k3s/agent/kubelet.kubeconfig",
    "/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
)
_KUBELETS = "kubelet", "kubelite", "k3s", "k3s-agent", "k3s-server"
_UNFINISHED = "its cordon and its condition do not agree"


@dataclass(frozen=True)
class Kubernetes(Worker):
    kubeconfig: Path = Path()

    @classmethod
    def find(cls) -> list[Worker]:
        """Only where `gate` names it. A kubelet whose kubeconfig is missing is still a worker: it may have jobs."""
        settings = Settings.installed() or Settings()
        if NAME not in (settings.gate or ()):
            return [cls(NAME, kubeconfig=_CORDONED.readlink())] if os.path.exists(_CORDONED) else []
        kubelet = running_kubelet()
        usual = next(filter(os.path.exists, _KUBECONFIGS), _KUBECONFIGS[0])
        kubeconfig = settings.kubeconfig or _option(kubelet, "kubeconfig") or usual
        return [cls(NAME, kubeconfig=Path(kubeconfig))] if kubelet or os.path.exists(kubeconfig) else []

    @cached_property
    def _node(self) -> "Node":
        from ._kube_node import Node  # every check of every host loads this file, and few need TLS

        default_name = _option(running_kubelet(), "hostname-override") or os.uname().nodename
        return Node(self.kubeconfig, default_name.lower())

    def state(self) -> Literal["running", "drained", "stopped"]:
        """Half a drain counts as one, with a reason of its own, so that the gate completes it or undoes it."""
        seen = self._node.view()
        if seen.is_cordoned_by_hostagent or seen.reason is not None:
            return "drained"
        return "stopped" if seen.is_cordoned else "running"

    def reason(self) -> str | None:
        seen = self._node.view()
        return seen.reason if seen.is_cordoned_by_hostagent == (seen.reason is not None) else _UNFINISHED

    def taken_out_by(self) -> tuple[str, str] | None:
        return ", ".join(self._node.view().cordoned_by) or NAME, "cordoned"

    def out_since(self) -> str | None:
        return self._node.view().since

    def busy(self) -> bool:
        return bool(self.jobs())

    def jobs(self) -> list[str]:
        return [f"{pod.namespace}/{pod.name}" for pod in self._node.pods() if pod.is_job]

    def drain(self, reason: str) -> None:
        seen = self._node.view()
        with suppress(OSError):  # a full disk must not stop a drain
            _CORDONED.symlink_to(self.kubeconfig)
        self._node.set_cordon(seen, wanted=True)
        self._node.announce(seen, reason)

    def resume(self) -> None:
        seen = self._node.view()
        self._node.set_cordon(seen, wanted=False)
        self._node.announce(seen, None)
        with suppress(OSError):
            _CORDONED.unlink()

    def ready(self) -> bool:
        return self._node.view().is_ready

    def vacate(self) -> bool:
        """Nothing is evicted while a job runs, which may need its neighbours, or while pods could come back."""
        if not self._node.view().is_cordoned:
            return False
        pods = self._node.pods()
        if not any(pod.is_job for pod in pods):
            for pod in (pod for pod in pods if not pod.is_leaving):
                self._node.evict(pod)
        return not pods


def running_kubelet() -> str:
    """Its command line."""
    return processes.command_line_of(*_KUBELETS)


def _option(command_line: str, name: str) -> str | None:
    given = re.findall(rf"--{name}[= ](\S+)", command_line)
    return given[-1] if given else None

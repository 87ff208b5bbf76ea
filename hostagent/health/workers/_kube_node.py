"""One Node and its pods, through no more than a node's own credentials allow."""

from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

from hostagent.base.errors import Failure
from hostagent.system import stored

from ._kube_api import Api

_MANAGER, _CONDITION = "hostagent", "HostagentDrained"
_OWN_USER = "system:node:"
# How a pod tells the autoscalers that an eviction would lose its work.
_DO_NOT_EVICT = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}
_LONGEST_MESSAGE = 1000


@dataclass(frozen=True)
class Pod:
    namespace: str
    name: str
    uid: str
    # It is left to finish, since it has an end or nothing would make it again.
    is_job: bool
    is_leaving: bool


@dataclass(frozen=True)
class NodeView:
    uid: str
    is_ready: bool
    is_cordoned: bool
    # The field managers that hold the cordon.
    cordoned_by: list[str]
    # Of hostagent's condition, while that is true.
    reason: str | None
    since: str | None

    @property
    def is_cordoned_by_hostagent(self) -> bool:
        return _MANAGER in self.cordoned_by


class Node:
    def __init__(self, kubeconfig: Path, default_name: str) -> None:
        self._api = Api(kubeconfig)
        self.name = self._name_in_credentials() or default_name
        self._path = f"/api/v1/nodes/{self.name}"

    def view(self) -> NodeView:
        node = self._api.ask("GET", self._path)
        true = {each["type"]: each for each in node["status"].get("conditions", ()) if each["status"] == "True"}
        managers = node["metadata"].get("managedFields", ())
        ours = true.get(_CONDITION, {})
        return NodeView(
            uid=node["metadata"]["uid"],
            is_ready="Ready" in true,
            is_cordoned=bool(node["spec"].get("unschedulable")),
            cordoned_by=[each["manager"] for each in managers if _holds_the_cordon(each)],
            reason=ours.get("message"),
            since=ours.get("lastTransitionTime"),
        )

    def set_cordon(self, seen: NodeView, *, wanted: bool) -> None:
        """By server-side apply, so the server lifts the cordon only when nobody else holds it."""
        # With the uid, a node that was deleted meanwhile is not made again.
        node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": self.name, "uid": seen.uid}}
        # Without a `spec`, the server would remove all of that, and the node's taints with it.
        node["spec"] = {"unschedulable": True} if wanted else {}
        self._api.ask("PATCH", f"{self._path}?fieldManager={_MANAGER}&force=true", node, form="apply-patch+yaml")

    def announce(self, seen: NodeView, reason: str | None) -> None:
        """Set the condition, and leave an Event. With no reason, the node is back in service."""
        now, is_out = stored.now(), reason is not None
        word = _CONDITION if is_out else "HostagentResumed"
        message = "hostagent has no hold on this node" if reason is None else reason
        condition = {"type": _CONDITION, "status": str(is_out), "reason": word, "message": message}
        condition["lastHeartbeatTime"] = now
        condition["lastTransitionTime"] = seen.since if is_out and seen.since else now
        change = {"status": {"conditions": [condition]}}
        self._api.ask("PATCH", f"{self._path}/status", change, form="strategic-merge-patch+json")
        event = {
            "metadata": {"generateName": f"{self.name}."},
            "involvedObject": {"kind": "Node", "name": self.name, "uid": seen.uid},
            "source": {"component": _MANAGER, "host": self.name},
            "type": "Warning" if is_out else "Normal",
            "reason": word,
            "message": message[:_LONGEST_MESSAGE],
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        with suppress(Failure):  # a busy cluster drops Events, and the condition says the same
            self._api.ask("POST", "/api/v1/namespaces/default/events", event)

    def pods(self) -> list[Pod]:
        """Those that have not ended, less those that belong to the node."""
        selector = f"spec.nodeName={self.name},status.phase!=Succeeded,status.phase!=Failed"
        pods = self._api.ask("GET", f"/api/v1/pods?fieldSelector={selector}")["items"]
        return [_pod(each) for each in pods if not _belongs_to_the_node(each["metadata"])]

    def evict(self, pod: Pod) -> None:
        """Nothing happens if its disruption budget forbids it, or if it has gone."""
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": pod.namespace, "name": pod.name},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},  # a StatefulSet's next pod has the same name
        }
        not_now = HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT
        self._api.ask("POST", f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/eviction", eviction, unless=not_now)

    def _name_in_credentials(self) -> str | None:
        """It need not be the host's. A server before 1.28 cannot say."""
        question = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
        path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
        answer = self._api.ask("POST", path, question, unless=(HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN))
        user = answer["status"]["userInfo"]["username"] if answer else ""
        return user.removeprefix(_OWN_USER) if user.startswith(_OWN_USER) else None


def _holds_the_cordon(managed: dict[str, Any]) -> bool:
    return "f:unschedulable" in managed.get("fieldsV1", {}).get("f:spec", {})


def _belongs_to_the_node(about: dict[str, Any]) -> bool:
    return _controller(about) == "DaemonSet" or "kubernetes.io/config.mirror" in about.get("annotations", {})


def _controller(about: dict[str, Any]) -> str:
    return next((owner["kind"] for owner in about.get("ownerReferences", ()) if owner.get("controller")), "")


def _pod(pod: dict[str, Any]) -> Pod:
    about, controller = pod["metadata"], _controller(pod["metadata"])
    has_an_end = controller.endswith("Job") or pod["spec"]["restartPolicy"] != "Always"
    asks_to_stay = bool(about.get("annotations", {}).items() & _DO_NOT_EVICT.items())
    is_job = has_an_end or asks_to_stay or not controller
    return Pod(about["namespace"], about["name"], about["uid"], is_job, "deletionTimestamp" in about)

"""Compute environments, queues and job definitions."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from hostagent.base.errors import Failure
from hostagent.controller.experiment.backend import Hopeless, Resource
from hostagent.controller.experiment.jobs import digest
from hostagent.controller.experiment.spec import Machine

from .access import Access, not_ours
from .account import Account
from .settings import TAG, Layout, present

_WAIT_SECONDS = 900
_DIGEST_TAG = "hostagent:digest"
_NEURON_AMI = "/aws/service/ecs/optimized-ami/amazon-linux-2023/neuron/recommended/image_id"
# Without this, a job that fits no instance stays RUNNABLE for ever.
_GIVE_UP = [
    {"reason": f"MISCONFIGURATION:{cause}", "state": "RUNNABLE", "maxTimeSeconds": 600, "action": "CANCEL"}
    for cause in ("JOB_RESOURCE_REQUIREMENT", "COMPUTE_ENVIRONMENT_MAX_RESOURCE")
]
_UNFINISHED = ("SUBMITTED", "PENDING", "RUNNABLE", "STARTING", "RUNNING")


@dataclass(frozen=True)
class Kind:
    """Queues and environments have the same life, under different words."""

    label: str
    operation: str
    key: str


QUEUE = Kind("job queue", "job_queue", "jobQueue")
ENVIRONMENT = Kind("compute environment", "compute_environment", "computeEnvironment")


def _await(look: Callable[[], Any], statuses: tuple[str, ...], what: str) -> Any:
    """What `look` finds, once that has one of the statuses. Nothing found counts as DELETED."""
    began = time.monotonic()
    while (found.get("status") if (found := look()) else "DELETED") not in statuses:
        if (waited := time.monotonic() - began) > _WAIT_SECONDS:
            raise Failure(f"after {_WAIT_SECONDS} s, AWS has still not {what}.", "Run the same command again later.")
        time.sleep(min(1 + waited / 10, 10))
    return found


class Compute:
    def __init__(self, account: Account, layout: Layout, tell: Callable[[str], None]) -> None:
        self._account, self._layout, self._tell = account, layout, tell

    def _all(self, kind: Kind, *names: str) -> list[Any]:
        request = {f"{kind.key}s": list(names)} if names else {}
        found = self._account.every(f"batch.describe_{kind.operation}s", f"{kind.key}s", **request)
        return [each for each in found if each.get("status") != "DELETED"]

    def _find(self, kind: Kind, name: str) -> Any:
        return next(iter(self._all(kind, name)), None)

    def _is_ours(self, found: Any, arn: str) -> bool:
        tags = found.get("tags") or self._account.call("batch.list_tags_for_resource", resourceArn=arn).get("tags", {})
        return bool(tags.get(TAG) == self._layout.spec.name)

    def check_valid(self, kind: Kind, name: str) -> Any:
        if (found := self._find(kind, name)) and found.get("status") == "INVALID":
            fix = "It will not recover: run experiment.cleanup, mend the cause, and run again."
            raise Hopeless(f"the {kind.label} {name} is INVALID: {found.get('statusReason')}.", fix)
        return found

    def check(self, machine: Machine) -> None:
        layout = self._layout
        wanted = [(QUEUE, layout.queue(machine), layout.makes_queue(machine))]
        if layout.makes_queue(machine):
            wanted.append((ENVIRONMENT, str(layout.environment(machine)), layout.manages(machine)))
        for kind, name, ours in wanted:
            found = self.check_valid(kind, name)
            if ours and found and not self._is_ours(found, found[f"{kind.key}Arn"]):
                raise not_ours(kind.label, name)
            if not ours and (not found or found.get("state") != "ENABLED"):
                cause = f"{self._account.region} has no {kind.label} `{name}` that is enabled."
                raise Failure(cause, "Check the name and the region.")
        if layout.manages(machine):
            _ = self._network
            if "." in (machine.instance_type or ""):
                self._check_fit(machine)

    def _check_fit(self, machine: Machine) -> None:
        name, missing = machine.instance_type, ("InvalidInstanceType", "InvalidInstanceType.NotFound")
        answer = self._account.call("ec2.describe_instance_types", unless=missing, InstanceTypes=[name])
        if not answer or not answer["InstanceTypes"]:
            raise Failure(f"{self._account.region} has no instance type {name}.", "Check the name and the region.")
        (kind,), (vcpus, mib) = answer["InstanceTypes"], self._layout.size(machine)

        def count(section: str, key: str) -> int:
            return sum(each.get("Count", 0) for each in kind.get(section, {}).get(key, ()))

        neuron = count("NeuronInfo", "NeuronDevices") or count("InferenceAcceleratorInfo", "Accelerators")
        for what, needed, there in (
            ("vCPUs", vcpus, kind["VCpuInfo"]["DefaultVCpus"]),
            ("MiB, less what its system keeps", mib, kind["MemoryInfo"]["SizeInMiB"]),
            ("GPUs", machine.gpus, count("GpuInfo", "Gpus")),
            ("Neuron devices", machine.neuron_devices, neuron),
        ):
            if needed > there or (needed == there and what.startswith("MiB")):
                cause = f"{name} has {there} {what}, and a job needs {needed:g}, so none would ever start."
                raise Failure(cause, "Ask for less, or choose a larger instance type.")

    @cached_property
    def _network(self) -> dict[str, list[str]]:
        aws, every = self._layout.aws, self._account.every
        default = {"Filters": [{"Name": "default-for-az", "Values": ["true"]}]}
        subnets = list(
            every("ec2.describe_subnets", "Subnets", **(present({"SubnetIds": list(aws.subnets)}) or default))
        )
        if len(networks := {subnet["VpcId"] for subnet in subnets}) != 1:
            cause = "`subnets` are in different VPCs." if networks else f"{self._account.region} has no default VPC."
            raise Failure(cause, "Set `subnets` under [experiment.aws] to those of one VPC.")
        default = {
            "Filters": [{"Name": "group-name", "Values": ["default"]}, {"Name": "vpc-id", "Values": [*networks]}]
        }
        chosen = present({"GroupIds": list(aws.security_groups)}) or default
        groups = list(every("ec2.describe_security_groups", "SecurityGroups", **chosen))
        if not groups or any(group.get("VpcId") not in networks for group in groups):
            raise Failure("the security groups are not in the subnets' VPC.", "Set `security_groups`.")
        return {"subnets": [it["SubnetId"] for it in subnets], "securityGroupIds": [it["GroupId"] for it in groups]}

    def _ami(self, machine: Machine) -> str | None:
        """Batch picks an image with NVIDIA's driver by itself, but not one with Neuron's."""
        if self._layout.aws.ami or not machine.neuron_devices:
            return self._layout.aws.ami
        unless = ("ParameterNotFound", "AccessDeniedException")
        if answer := self._account.call("ssm.get_parameter", unless=unless, Name=_NEURON_AMI):
            return str(answer["Parameter"]["Value"])
        self._tell("AWS's Neuron image was not found. If the jobs find no /dev/neuron0, set `ami`.")
        return None

    def _environment_request(self, machine: Machine, access: Access) -> dict[str, Any]:
        layout, aws = self._layout, self._layout.aws
        resources: dict[str, Any] = {"type": aws.compute.upper(), "maxvCpus": aws.max_vcpus, **self._network}
        if not layout.fargate:
            ami, system = self._ami(machine), "ECS_AL2023_NVIDIA" if machine.gpus else "ECS_AL2023"
            template = aws.launch_template and {"launchTemplateName": aws.launch_template}
            resources |= {
                "minvCpus": 0,
                "instanceTypes": [machine.instance_type or "optimal"],
                "allocationStrategy": "BEST_FIT_PROGRESSIVE",
                "instanceRole": access.named(aws.instance_role, profile=True) or access.role("instance"),
                "tags": layout.tags,
                **present({"ec2Configuration": ami and [{"imageType": system, "imageIdOverride": ami}]}),
                **present({"launchTemplate": template}),
            }
        return {"type": "MANAGED", "computeResources": resources, "serviceRole": access.service_role()}

    def _settle(self, kind: Kind, name: str) -> Any:
        """Wait out CREATING, UPDATING and DELETING."""
        settled = "VALID", "INVALID", "DELETED"
        return _await(partial(self._find, kind, name), settled, f"finished with the {kind.label} {name}")

    def ensure(self, kind: Kind, name: str, request: Callable[[], dict[str, Any]]) -> None:
        call = self._account.call
        if not (found := self._settle(kind, name)):
            self._tell(f"creating the {kind.label} {name}")
            named = {f"{kind.key}Name": name, "state": "ENABLED", "tags": self._layout.tags}
            call(f"batch.create_{kind.operation}", **named, **request())
        elif found["state"] != "ENABLED":  # a cleanup was interrupted
            call(f"batch.update_{kind.operation}", **{kind.key: name, "state": "ENABLED"})
        _await(partial(self.check_valid, kind, name), ("VALID",), f"made {name} ready")

    def make_queue(self, machine: Machine, access: Access) -> None:
        layout, environment = self._layout, str(self._layout.environment(machine))
        if layout.manages(machine):
            self.ensure(ENVIRONMENT, environment, lambda: self._environment_request(machine, access))

        def request() -> dict[str, Any]:
            order = [{"order": 1, "computeEnvironment": self._find(ENVIRONMENT, environment)["computeEnvironmentArn"]}]
            return {"priority": 1, "computeEnvironmentOrder": order, "jobStateTimeLimitActions": _GIVE_UP}

        if layout.makes_queue(machine):
            self.ensure(QUEUE, layout.queue(machine), request)

    def _definitions(self, **request: str) -> list[Any]:
        return list(self._account.every("batch.describe_job_definitions", "jobDefinitions", status="ACTIVE", **request))

    def define(self, request: dict[str, Any]) -> str:
        """The ARN of a revision that says just this."""
        tags = self._layout.tags | {_DIGEST_TAG: digest(request, 16)}
        for found in self._definitions(jobDefinitionName=request["jobDefinitionName"]):
            if tags.items() <= found.get("tags", {}).items():
                return str(found["jobDefinitionArn"])
        return str(self._account.call("batch.register_job_definition", **request, tags=tags)["jobDefinitionArn"])

    def ours(self, kind: Kind) -> list[str]:
        named = [it for it in self._all(kind) if it[f"{kind.key}Name"].startswith(f"{self._layout.prefix}-")]
        return [it[f"{kind.key}Name"] for it in named if self._is_ours(it, it[f"{kind.key}Arn"])]

    def _refuse_if_busy(self, queue: str) -> None:
        """Deleting a queue ends its jobs. This folder's have ended, so these are another's."""
        for status in _UNFINISHED:
            for job in self._account.call("batch.list_jobs", jobQueue=queue, jobStatus=status)["jobSummaryList"][:1]:
                cause = f"the queue {queue} holds the job {job['jobName']}, which was not submitted from this folder."
                raise Failure(cause, "Let it end, or terminate it. Nothing was removed.")

    def remove(self, dry: bool) -> list[Resource]:
        """AWS insists on this order, and on each step having finished."""
        call = self._account.call
        queues, environments = self.ours(QUEUE), self.ours(ENVIRONMENT)
        for queue in () if dry else queues:
            self._refuse_if_busy(queue)
        for kind, names in () if dry else ((QUEUE, queues), (ENVIRONMENT, environments)):
            for name in names:
                if (found := self._settle(kind, name)) and found["state"] != "DISABLED":
                    call(f"batch.update_{kind.operation}", **{kind.key: name, "state": "DISABLED"})
            for name in names:
                if self._settle(kind, name):
                    self._tell(f"deleting the {kind.label} {name}")
                    call(f"batch.delete_{kind.operation}", **{kind.key: name})
            for name in names:
                _await(partial(self._find, kind, name), ("DELETED",), f"deleted the {kind.label} {name}")
        definitions = [it for it in self._definitions() if it.get("tags", {}).get(TAG) == self._layout.spec.name]
        for definition in () if dry else definitions:
            call("batch.deregister_job_definition", jobDefinition=definition["jobDefinitionArn"])
        return [
            *(Resource(QUEUE.label, name) for name in queues),
            *(Resource(ENVIRONMENT.label, name) for name in environments),
            *(Resource("job definition", f"{it['jobDefinitionName']}:{it['revision']}") for it in definitions),
        ]

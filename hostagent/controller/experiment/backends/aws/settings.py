"""[experiment.aws], and the names and requests that follow from it. Nothing here calls AWS."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from hostagent.base.errors import Failure
from hostagent.base.values import AbsolutePath
from hostagent.controller.experiment.jobs import command_line, digest, slug
from hostagent.controller.experiment.spec import MIB, Machine, Spec, positive, read_table

TAG = "hostagent:experiment"
# The MiB that Fargate offers with each number of vCPUs.
FARGATE_SIZES: dict[float, Sequence[int]] = {
    0.25: (512, 1024, 2048),
    0.5: range(1024, 4097, 1024),
    1: range(2048, 8193, 1024),
    2: range(4096, 16385, 1024),
    4: range(8192, 30721, 1024),
    8: range(16384, 61441, 4096),
    16: range(32768, 122881, 8192),
    32: (61440, 122880, 249856),
}
_FETCH = "import sys, boto3; boto3.client('s3').upload_file(sys.argv[1], *sys.argv[2][5:].split('/', 1))"
# Runs the job, then sends its result. The job's exit code is kept, so that a failed benchmark is a failed job.
_WRAPPER = f"""\
"$@"; code=$?
if [ -f "$HOSTAGENT_RESULT" ]; then
  if command -v aws >/dev/null; then aws s3 cp --only-show-errors "$HOSTAGENT_RESULT" "$HOSTAGENT_RESULT_URL"
  else python3 -c "{_FETCH}" "$HOSTAGENT_RESULT" "$HOSTAGENT_RESULT_URL"
  fi || {{
    echo "hostagent: the result was not uploaded. The image needs the aws command, or python3 with boto3. It was:"
    head -c 100000 "$HOSTAGENT_RESULT"; [ $code -ne 0 ] || code=74
  }}
fi
exit $code"""


@dataclass(frozen=True)
class AwsSettings:
    image: str | None = None
    compute: Literal["ec2", "fargate"] = "ec2"
    region: str | None = None
    profile: str | None = None
    subnets: Sequence[str] = ()
    security_groups: Sequence[str] = ()
    max_vcpus: int = 256
    bucket: str | None = None
    manage_environment: bool = True
    compute_environment: str | None = None
    queue: str | None = None
    job_role: str | None = None
    execution_role: str | None = None
    instance_role: str | None = None
    service_role: str | None = None
    ami: str | None = None
    launch_template: str | None = None
    volumes: Sequence[AbsolutePath] = ()
    public_ip: bool = True


def nearest_fargate_size(vcpus: float, mib: int) -> tuple[float, int]:
    """The smallest that is no smaller, if there is one."""
    sizes = [(count, memory) for count, memories in FARGATE_SIZES.items() for memory in memories]
    return min(
        sizes,
        key=lambda it: (it[0] < vcpus or it[1] < mib, abs(math.log(it[0] / vcpus)) + abs(math.log(it[1] / mib))),
    )


class Layout:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.aws = aws = read_table(AwsSettings, spec.aws, "[experiment.aws]")
        self.fargate = aws.compute == "fargate"
        self.prefix = f"hostagent-{spec.name}"
        self.tags = {TAG: spec.name}
        positive("max_vcpus", aws.max_vcpus)
        if spec.timeout and spec.timeout < 60:
            raise Failure(f"`timeout` is {spec.timeout}, and AWS Batch's shortest is 60 seconds.", "Raise it.")
        if aws.bucket and not re.fullmatch(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]", aws.bucket):
            raise Failure(f"`{aws.bucket}` is not a bucket's name.", "Use 3 to 63 of a-z, 0-9, . and -, with no s3://.")
        for machine in spec.machines:
            try:
                self._check(machine)
            except Failure as failure:
                raise failure.at(machine.label) if machine.row else failure from None

    def size(self, machine: Machine) -> tuple[float, int]:
        return machine.resources.vcpus or 1, math.ceil((machine.resources.memory or 2048 * MIB) / MIB)

    def _check(self, machine: Machine) -> None:
        (vcpus, mib), aws = self.size(machine), self.aws
        if self.fargate:
            lacking = {
                "GPUs or other devices": machine.processor != "cpu",
                "`shared_memory`": machine.resources.shared_memory,
                "choice of `instance_type`": machine.instance_type,
                "`volumes`, `ami` or `launch_template`": aws.volumes or aws.ami or aws.launch_template,
            }
            problems = [f"Fargate has no {what}." for what, wanted in lacking.items() if wanted]
            if mib not in FARGATE_SIZES.get(vcpus, ()):
                near = 'The nearest is vcpus = {:g}, memory = "{}M".'.format(*nearest_fargate_size(vcpus, mib))
                problems.insert(0, f"Fargate has no size of {vcpus:g} vCPUs with {mib} MiB. {near}")
            if problems:
                raise Failure(" ".join(problems), 'Change that, or set compute = "ec2".')
        elif vcpus != int(vcpus):
            raise Failure(f"on EC2, `vcpus` cannot be {vcpus:g}.", "Give a whole number.")
        if not self.manages(machine):
            if not (machine.queue or aws.queue or aws.compute_environment):
                raise Failure("`manage_environment` is false.", "Name an existing `queue` or `compute_environment`.")
        elif vcpus > aws.max_vcpus:
            raise Failure(f"a job needs {vcpus:g} vCPUs, and `max_vcpus` is {aws.max_vcpus}.", "Raise it.")
        elif machine.processor != "cpu" and (machine.instance_type or "optimal").startswith(("optimal", "default_")):
            raise Failure("AWS never picks an instance with an accelerator.", "Give the row an `instance_type`.")

    def refuse_alike_rows(self) -> None:
        """An existing queue picks the instance, so a report would compare types that were never asked for."""
        types: dict[object, str] = {}
        for row in self.spec.machines:
            if row.instance_type and not self.manages(row):
                place = row.queue or self.aws.queue or self.aws.compute_environment
                first = types.setdefault((place, self.size(row), row.gpus, row.neuron_devices), row.instance_type)
                if first != row.instance_type:
                    cause = f"{first} and {row.instance_type} both go to {place}, which picks the instance itself."
                    raise Failure(cause, "Give each row its own `queue`, or let hostagent make the environments.")

    def manages(self, machine: Machine) -> bool:
        aws = self.aws
        return aws.manage_environment and not (machine.queue or aws.queue or aws.compute_environment)

    def _row_name(self, machine: Machine) -> str:
        """Settings that change give a new name, since little of an environment can be updated in place."""
        aws = self.aws
        placement = [aws.compute, aws.subnets, aws.security_groups, aws.ami, aws.launch_template, aws.max_vcpus]
        own = [machine.instance_type, machine.processor, aws.instance_role, aws.service_role, aws.compute_environment]
        return f"{self.prefix}-{slug(machine.instance_type or aws.compute)[:40]}-{digest([placement, own], 6)}"

    def environment(self, machine: Machine) -> str | None:
        return f"{self._row_name(machine)}-compute" if self.manages(machine) else self.aws.compute_environment

    def makes_queue(self, machine: Machine) -> bool:
        return not (machine.queue or self.aws.queue)

    def queue(self, machine: Machine) -> str:
        return machine.queue or self.aws.queue or f"{self._row_name(machine)}-queue"

    def definition(self, machine: Machine) -> str:
        return f"{self.prefix}-{slug(machine.label)[:40]}-job"

    def roles(self) -> list[str]:
        """The kinds that hostagent must make."""
        needed = {
            "job": not self.aws.job_role,
            "exec": self.fargate and not self.aws.execution_role,
            "instance": not self.fargate and not self.aws.instance_role and any(map(self.manages, self.spec.machines)),
        }
        return [kind for kind, wanted in needed.items() if wanted]

    def role(self, kind: str, region: str | None) -> str:
        """Roles are global, so an experiment in each region has its own."""
        return f"{self.prefix}-{digest(region, 4) if region else 'XXXX'}-{kind}"

    def bucket(self, account: str | None, region: str | None) -> str:
        """The same on every run and every machine."""
        suffix = digest([account, region, self.spec.name], 12) if account else "X" * 12
        return self.aws.bucket or f"{self.prefix.lower().replace('_', '-')}-{suffix}"

    def definition_request(self, machine: Machine, job_role: str, execution_role: str | None) -> dict[str, Any]:
        (vcpus, mib), shared = self.size(machine), machine.resources.shared_memory
        needs = {"VCPU": f"{vcpus:g}", "MEMORY": mib, "GPU": machine.gpus}
        devices = [f"/dev/neuron{number}" for number in range(machine.neuron_devices)]
        linux = {
            "sharedMemorySize": shared and math.ceil(shared / MIB),
            "devices": [{"hostPath": it, "containerPath": it, "permissions": ["READ", "WRITE"]} for it in devices],
        }
        volumes = {f"volume{number}": path for number, path in enumerate(self.aws.volumes)}
        enter = ["sh", "-c", 'cd "$0" && exec "$@"', self.spec.cwd] if self.spec.cwd else []
        container = {
            "image": machine.image or self.aws.image,
            "command": ["sh", "-c", _WRAPPER, "hostagent", *enter, *command_line(self.spec)],
            "resourceRequirements": [{"type": kind, "value": str(value)} for kind, value in needs.items() if value],
            "jobRoleArn": job_role,
            "executionRoleArn": execution_role,
            "linuxParameters": present(linux),
            "volumes": [{"name": name, "host": {"sourcePath": path}} for name, path in volumes.items()],
            "mountPoints": [{"sourceVolume": name, "containerPath": path} for name, path in volumes.items()],
            "networkConfiguration": self.fargate
            and {"assignPublicIp": "ENABLED" if self.aws.public_ip else "DISABLED"},
        }
        request = {
            "jobDefinitionName": self.definition(machine),
            "type": "container",
            "platformCapabilities": [self.aws.compute.upper()],
            "containerProperties": present(container),
            "timeout": self.spec.timeout and {"attemptDurationSeconds": self.spec.timeout},
            "propagateTags": True,
        }
        return present(request)


def present(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value}

"""The bucket and the IAM roles."""

import json
from collections.abc import Sequence
from typing import Any

from hostagent.base.errors import Failure
from hostagent.controller.experiment.backend import Resource, chunks

from .account import Account, Refused
from .settings import TAG, Layout

_MISSING = ("NoSuchEntity",)
_POLICY = "hostagent"
_PULL_AND_LOG = [
    "ecr:GetAuthorizationToken",
    "ecr:BatchCheckLayerAvailability",
    "ecr:GetDownloadUrlForLayer",
    "ecr:BatchGetImage",
    "logs:CreateLogStream",
    "logs:PutLogEvents",
]
_JOIN_CLUSTER = [
    *("ecs:RegisterContainerInstance", "ecs:DeregisterContainerInstance", "ecs:UpdateContainerInstancesState"),
    *("ecs:DiscoverPollEndpoint", "ecs:Poll", "ecs:StartTelemetrySession", "ecs:Submit*", "ecs:TagResource"),
    *("ecs:ListTagsForResource", "ec2:DescribeTags"),
]


def _policy(**statement: Any) -> str:
    return json.dumps({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", **statement}]})


def not_ours(kind: str, name: str) -> Failure:
    return Failure(f"the {kind} {name} exists, and hostagent did not make it.", "Give the experiment another `name`.")


class Access:
    def __init__(self, account: Account, layout: Layout) -> None:
        self._account, self._layout = account, layout
        self._tags = [{"Key": TAG, "Value": layout.spec.name}]
        self.bucket = layout.bucket(account.number, account.region)

    def _is_ours(self, tags: Sequence[dict[str, str]]) -> bool:
        return self._tags[0] in tags

    def _name(self, kind: str) -> str:
        return self._layout.role(kind, self._account.region)

    def _role(self, name: str) -> Any:
        return (self._account.call("iam.get_role", unless=_MISSING, RoleName=name) or {}).get("Role")

    def _profile(self, name: str) -> Any:
        answer = self._account.call("iam.get_instance_profile", unless=_MISSING, InstanceProfileName=name)
        return answer and answer["InstanceProfile"]

    def _bucket_exists(self, bucket: str) -> bool:
        try:
            return bool(self._account.call("s3.head_bucket", unless=("404", "NoSuchBucket"), Bucket=bucket))
        except Refused:
            raise Failure(f"the bucket {bucket} is another account's, or closed to you.", "Set `bucket`.") from None

    def named(self, name: str | None, *, profile: bool = False) -> str | None:
        """The ARN of a role or instance profile of the user's."""
        if not name or name.startswith("arn:"):
            return name
        if not (found := self._profile(name) if profile else self._role(name)):
            raise Failure(f"there is no {'instance profile' if profile else 'role'} `{name}`.", "Check the name.")
        return str(found["Arn"])

    def check(self) -> None:
        aws = self._layout.aws
        self._bucket_exists(self.bucket)
        for name in aws.job_role, aws.execution_role, aws.service_role:
            self.named(name)
        self.named(aws.instance_role, profile=True)
        for name in map(self._name, self._layout.roles()):
            if (role := self._role(name)) and not self._is_ours(role.get("Tags", ())):
                raise not_ours("role", name)

    def make_bucket(self) -> None:
        account = self._account
        if self._bucket_exists(self.bucket):
            return
        where = {"CreateBucketConfiguration": {"LocationConstraint": account.region}}
        account.call("s3.create_bucket", Bucket=self.bucket, **({} if account.region == "us-east-1" else where))
        account.call("s3.put_bucket_tagging", Bucket=self.bucket, Tagging={"TagSet": self._tags})

    def role(self, kind: str) -> str:
        """The ARN of hostagent's role of this kind, or for "instance", of its profile."""
        call, name, bucket = self._account.call, self._name(kind), f"arn:{self._account.partition}:s3:::{self.bucket}"
        service, actions, resources = {
            "job": ("ecs-tasks", ["s3:GetObject", "s3:PutObject", "s3:ListBucket"], [bucket, f"{bucket}/*"]),
            "exec": ("ecs-tasks", _PULL_AND_LOG, ["*"]),
            "instance": ("ec2", [*_JOIN_CLUSTER, *_PULL_AND_LOG], ["*"]),
        }[kind]
        trust = _policy(Principal={"Service": f"{service}.amazonaws.com"}, Action="sts:AssumeRole")
        role = self._role(name)
        role = role or call("iam.create_role", RoleName=name, AssumeRolePolicyDocument=trust, Tags=self._tags)["Role"]
        rights = _policy(Action=actions, Resource=resources)
        call("iam.put_role_policy", RoleName=name, PolicyName=_POLICY, PolicyDocument=rights)
        if kind != "instance":
            return str(role["Arn"])
        if not (profile := self._profile(name)):
            profile = call("iam.create_instance_profile", InstanceProfileName=name, Tags=self._tags)["InstanceProfile"]
        if not profile["Roles"]:
            call("iam.add_role_to_instance_profile", InstanceProfileName=name, RoleName=name)
        return str(profile["Arn"])

    def service_role(self) -> str:
        """Batch's own role, which the whole account shares. So `cleanup` leaves it."""
        if named := self.named(self._layout.aws.service_role):
            return named
        roles = self._account.every("iam.list_roles", "Roles", PathPrefix="/aws-service-role/batch.amazonaws.com/")
        role = next(roles, None)
        role = (
            role or self._account.call("iam.create_service_linked_role", AWSServiceName="batch.amazonaws.com")["Role"]
        )
        return str(role["Arn"])

    def remove_roles(self, dry: bool) -> list[Resource]:
        call, removed = self._account.call, []
        for name in map(self._name, ("job", "exec", "instance")):
            try:
                role = self._role(name)
            except Refused:
                if self._layout.roles():
                    raise
                continue  # someone who brings their own roles may have no right to look
            if not role or not self._is_ours(role.get("Tags", ())):
                continue
            removed.append(Resource("role", name))
            if dry:
                continue
            if (profile := self._profile(name)) and self._is_ours(profile.get("Tags", ())):
                if profile["Roles"]:
                    call("iam.remove_role_from_instance_profile", InstanceProfileName=name, RoleName=name)
                call("iam.delete_instance_profile", InstanceProfileName=name)
            for policy in list(
                self._account.every("iam.list_attached_role_policies", "AttachedPolicies", RoleName=name)
            ):
                call("iam.detach_role_policy", RoleName=name, PolicyArn=policy["PolicyArn"])
            call("iam.delete_role_policy", unless=_MISSING, RoleName=name, PolicyName=_POLICY)
            call("iam.delete_role", RoleName=name)
        return removed

    def remove_results(self, prefix: str, dry: bool) -> list[Resource]:
        """What is under `prefix`; and the bucket, if hostagent made it and nothing else is in it."""
        account, bucket = self._account, self.bucket
        if not self._bucket_exists(bucket):
            return []
        keys = [it["Key"] for it in account.every("s3.list_objects_v2", "Contents", Bucket=bucket, Prefix=prefix)]
        tags = account.call("s3.get_bucket_tagging", unless=("NoSuchTagSet", "AccessDenied"), Bucket=bucket)
        everything = account.every("s3.list_objects_v2", "Contents", Bucket=bucket)
        whole = bool(tags) and self._is_ours(tags["TagSet"]) and all(it["Key"].startswith(prefix) for it in everything)
        for some in () if dry else chunks(keys, 1000):
            answer = account.call("s3.delete_objects", Bucket=bucket, Delete={"Objects": [{"Key": it} for it in some]})
            for error in answer.get("Errors", ())[:1]:
                raise Failure(f"s3://{bucket}/{error['Key']} was not deleted: {error['Message']}.")
        if whole and not dry:
            account.call("s3.delete_bucket", Bucket=bucket)
        return [Resource("results", f"s3://{bucket}/{prefix}")] * bool(keys) + [Resource("bucket", bucket)] * whole

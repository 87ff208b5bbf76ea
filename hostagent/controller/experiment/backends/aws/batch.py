"""Jobs on AWS Batch. Each is a job of its own, because the members of an array cannot have their own variables."""

import json
import math
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from hostagent.base.errors import Failure
from hostagent.controller.experiment.backend import (
    LARGEST_RESULT,
    Attempt,
    Backend,
    Resource,
    Setting,
    Submission,
    chunks,
    own_variables,
)
from hostagent.controller.experiment.jobs import Job

from .access import Access
from .account import Account, Refused
from .compute import ENVIRONMENT, Compute
from .settings import Layout

_STOP_REASON = "Stopped by hostagent"
_EXITED = "Essential container in task exited"
_RESULT_FILE = "/tmp/hostagent-result"
# ECS takes 8,192 characters of overrides, the command and Batch's own variables among them.
_MOST_OVERRIDES = 6000
_AT_ONCE = 8
# A job that was just accepted may not be listed yet.
LISTING_SECONDS = 10
# A group's time is saved before it is sent, which throttling can draw out.
_LONGEST_SUBMISSION = 600
_STATES = {"STARTING": "running", "RUNNING": "running", "SUCCEEDED": "succeeded", "FAILED": "failed"}


class AwsBatch(Backend):
    poll_seconds = 15.0

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._layout = Layout(self.spec)
        self._prefix = f"{self.spec.name}/{setting.token}/"
        self._definitions: dict[int, str] = {}
        self._first_sought = math.inf

    @cached_property
    def account(self) -> Account:
        aws, memory = self._layout.aws, self.setting.memory
        account = Account(aws.profile, aws.region or memory.get("region"))
        for key, value in ("region", account.region), ("account", account.number):
            if memory.setdefault(key, value) != value:
                fix = "Go back to that one, or give the experiment another `name`."
                raise Failure(f"this experiment ran in the AWS {key} {memory[key]}, not {value}.", fix)
        return account

    @cached_property
    def _access(self) -> Access:
        return Access(self.account, self._layout)

    @cached_property
    def _compute(self) -> Compute:
        return Compute(self.account, self._layout, self.setting.tell)

    def resources(self) -> list[Resource]:
        layout, memory = self._layout, self.setting.memory
        found = []
        for machine in self.spec.machines:
            kind = "Fargate tasks" if layout.fargate else f"{machine.instance_type or 'EC2'} instances and their disks"
            price = f", at {machine.price_per_hour:g} an hour each" if machine.price_per_hour else ""
            if layout.manages(machine):
                cost = f"{kind} while jobs run, up to {layout.aws.max_vcpus} vCPUs{price}"
                found.append(Resource("compute environment", str(layout.environment(machine)), cost))
            else:
                found.append(Resource("jobs", f"in {layout.queue(machine)}", f"the compute that they use{price}"))
            found += [Resource("job queue", layout.queue(machine))] * layout.makes_queue(machine)
            found.append(Resource("job definition", layout.definition(machine)))
        found += [Resource("role", layout.role(kind, memory.get("region"))) for kind in layout.roles()]
        bucket = layout.bucket(memory.get("account"), memory.get("region"))
        found.append(Resource("bucket", bucket, "S3 storage for the results, until they are deleted"))
        found.append(Resource("log streams", "/aws/batch/job", "CloudWatch ingestion and storage of the jobs' output"))
        return list(dict.fromkeys(found))

    def check(self, jobs: Sequence[Job]) -> None:
        self._layout.refuse_alike_rows()
        _ = self.account
        if not all(machine.image or self._layout.aws.image for machine in self.spec.machines):
            raise Failure("AWS Batch needs a container image.", "Give --image, or set `image` under [experiment.aws].")
        for job in jobs:
            if len(json.dumps([_pairs(job.env), self.spec.command])) > _MOST_OVERRIDES:
                cause = (
                    f"the command and variables of {job.name} pass AWS's limit of about {_MOST_OVERRIDES} characters."
                )
                raise Failure(cause, "Move long values into the image or the bucket.")
        self._access.check()
        for machine in self.spec.machines:
            self._compute.check(machine)

    def create(self) -> None:
        access, layout = self._access, self._layout
        access.make_bucket()
        job_role = access.named(layout.aws.job_role) or access.role("job")
        execution_role = access.named(layout.aws.execution_role) or (access.role("exec") if layout.fargate else None)
        for machine in self.spec.machines:
            self._compute.make_queue(machine, access)
            request = layout.definition_request(machine, job_role, execution_role)
            self._definitions[id(machine)] = self._compute.define(request)

    def group(self, jobs: Sequence[Job]) -> Iterator[list[tuple[Job, dict[str, Any]]]]:
        for some in chunks(jobs, 40):
            common = {"bucket": self._access.bucket, "sent": round(time.time())}
            yield [(job, {"queue": self._layout.queue(job.machine), **common}) for job in some]

    def _name(self, attempt: Attempt) -> str:
        return f"{attempt.id}-{self.setting.token}"

    def submit(self, group: Submission) -> list[Attempt]:
        self.account.client("batch", once=True)  # a session is not safe to share between threads
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            return list(pool.map(lambda pair: self._submit_one(*pair), group))

    def _submit_one(self, job: Job, attempt: Attempt) -> Attempt:
        """SubmitJob is not idempotent, so it is sent again only when AWS has said that it did not take it."""
        url = f"s3://{attempt.handle['bucket']}/{self._prefix}{attempt.id}"
        own = {"HOSTAGENT_RESULT": _RESULT_FILE, "HOSTAGENT_RESULT_URL": url, **own_variables(self.spec, attempt)}
        env = {"S3_BUCKET_NAME": attempt.handle["bucket"], **job.env, **own}
        send = partial(
            self.account.call,
            "batch.submit_job",
            once=True,
            unless=("TooManyRequestsException", "ThrottlingException"),
            jobName=self._name(attempt),
            jobQueue=attempt.handle["queue"],
            jobDefinition=self._definitions[id(job.machine)],
            containerOverrides={"environment": _pairs(env)},
            tags=self._layout.tags,
        )
        for pause in 0.5, 1, 2, 4, 8, 16, 0:
            if answer := send():
                return replace(attempt, state="queued", handle={**attempt.handle, "id": answer["jobId"]})
            time.sleep(pause)
        raise Refused("AWS keeps refusing submissions as too many.", "Later, experiment.run resumes.")

    def _recover(self, attempt: Attempt) -> Attempt:
        """A job whose id was never saved is found by its name. With a filter, AWS lists jobs in every state."""
        if "id" in attempt.handle:
            return attempt
        queue, named = attempt.handle["queue"], [{"name": "JOB_NAME", "values": [self._name(attempt)]}]
        self._first_sought = min(self._first_sought, time.time())
        listed = min(self._first_sought, attempt.handle["sent"] + _LONGEST_SUBMISSION) + LISTING_SECONDS
        for pause in max(0, listed - time.time()), 0:
            for found in self.account.every("batch.list_jobs", "jobSummaryList", jobQueue=queue, filters=named):
                return replace(attempt, state="queued", handle={**attempt.handle, "id": found["jobId"]})
            if not pause:
                break
            time.sleep(pause)
        return replace(attempt, state="pending")

    def poll(self, attempts: Sequence[Attempt]) -> list[Attempt]:
        attempts = list(map(self._recover, attempts))
        jobs: dict[str, Any] = {}
        for some in chunks([attempt.handle["id"] for attempt in attempts if "id" in attempt.handle], 100):
            jobs |= {it["jobId"]: it for it in self.account.call("batch.describe_jobs", jobs=some)["jobs"]}
        return [_as_seen(it, jobs.get(it.handle["id"])) if "id" in it.handle else it for it in attempts]

    def check_progress(self) -> None:
        for name in filter(None, {self._layout.environment(machine) for machine in self.spec.machines}):
            self._compute.check_valid(ENVIRONMENT, name)

    def stop(self, attempts: Sequence[Attempt]) -> None:
        """TerminateJob, because CancelJob ignores a job that has started."""
        ids = [it.handle["id"] for it in map(self._recover, attempts) if "id" in it.handle]
        self.account.client("batch")
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            list(pool.map(lambda job: self.account.call("batch.terminate_job", jobId=job, reason=_STOP_REASON), ids))

    def results(self, attempts: Sequence[Attempt]) -> Iterator[tuple[Attempt, bytes]]:
        def fetch(attempt: Attempt) -> bytes | None:
            return self.account.download(attempt.handle["bucket"], self._prefix + attempt.id, LARGEST_RESULT + 1)

        with ThreadPoolExecutor(_AT_ONCE) as pool:
            for some in chunks(attempts, 4 * _AT_ONCE):
                self.account.client("s3")
                yield from (
                    (it, data) for it, data in zip(some, pool.map(fetch, some), strict=True) if data is not None
                )

    def logs(self, attempts: Sequence[Attempt]) -> Iterator[tuple[Attempt, bytes]]:
        for attempt in (it for it in attempts if it.handle.get("log")):
            request = {"logGroupName": "/aws/batch/job", "logStreamName": attempt.handle["log"], "startFromHead": True}
            lines = []
            while page := self.account.call("logs.get_log_events", unless=("ResourceNotFoundException",), **request):
                lines += [f"{event['message']}\n" for event in page["events"]]
                if page["nextForwardToken"] == request.get("nextToken"):
                    break
                request["nextToken"] = page["nextForwardToken"]
            yield attempt, "".join(lines).encode(errors="replace")

    def remove(self, *, results: bool, dry: bool) -> list[Resource]:
        removed = self._compute.remove(dry) + self._access.remove_roles(dry)
        return removed + (self._access.remove_results(self._prefix, dry) if results else [])


def _pairs(env: Any) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in env.items()]


def _as_seen(attempt: Attempt, job: Any) -> Attempt:
    if not job:
        if time.time() - attempt.handle["sent"] < 3600:
            return attempt
        return replace(attempt, state="failed", reason="AWS no longer knows it: it keeps a job for about 7 days")
    container, state, why = job.get("container", {}), _STATES.get(job["status"], "queued"), job.get("statusReason")
    code = container.get("exitCode")
    if state == "failed":
        state = "stopped" if _STOP_REASON in (why or "") else state
        # A timeout or a lost instance gives an exit code too, and only AWS's own words say which it was.
        why = container.get("reason") or (f"exited {code}" if code and (why or _EXITED) == _EXITED else why)
    timed = job.get("startedAt") and job.get("stoppedAt")
    return replace(
        attempt,
        state=state,
        exit_code=code,
        reason=why if state in ("queued", "failed") else None,
        seconds=(job["stoppedAt"] - job["startedAt"]) / 1000 if timed else None,
        handle={**attempt.handle, **({"log": container["logStreamName"]} if container.get("logStreamName") else {})},
    )

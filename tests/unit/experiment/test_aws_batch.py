import re
import time

import botocore.session
import pytest
from botocore.stub import ANY, Stubber

from hostagent.base.errors import Failure
from hostagent.controller.config.inventory import Inventory
from hostagent.controller.experiment.backend import Attempt, Hopeless, Setting
from hostagent.controller.experiment.backends.aws.account import Account
from hostagent.controller.experiment.backends.aws.batch import AwsBatch
from hostagent.controller.experiment.backends.aws.compute import ENVIRONMENT, Compute
from hostagent.controller.experiment.backends.aws.settings import FARGATE_SIZES, TAG, Layout
from hostagent.controller.experiment.jobs import plan_jobs
from hostagent.controller.experiment.spec import Spec
from tests.stand_in_batch import aws_environment


def spec(**more):
    return Spec.read({"name": "trial", "backend": "aws-batch", "command": "true", "aws": {"image": "job"}} | more)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"resources": {"vcpus": 4, "memory": "15000M"}}, 'The nearest is vcpus = 4, memory = "15360M"'),
        ({"resources": {"vcpus": 3, "memory": "1G"}}, 'The nearest is vcpus = 4, memory = "8192M"'),
        ({"resources": {"shared_memory": "1G"}}, "no `shared_memory`"),
        ({"machines": [{"processor": "gpu"}]}, "no GPUs"),
        ({"machines": [{"processor": "gpu"}], "aws": {}}, "Give the row an `instance_type`"),
        ({"aws": {"manage_environment": False}}, "Name an existing `queue`"),
    ],
)
def test_what_aws_cannot_run_is_refused_without_asking_it(more, message):
    with pytest.raises(Failure, match=re.escape(message)):
        Layout(spec(**{"aws": {"compute": "fargate"}} | more))


def test_the_fargate_sizes_are_those_of_botocores_model():
    text = (
        botocore.session.get_session()
        .get_service_model("batch")
        .shape_for("ResourceRequirement")
        .members["value"]
        .documentation
    )
    listed = re.findall(r"value = ([0-9.]+)\s+MEMORY = ([0-9, or]+)", re.sub(r"<[^>]+>", "", text))
    sizes = {float(vcpus): list(map(int, re.findall("[0-9]+", memory))) for vcpus, memory in listed}
    assert len(sizes) >= 7 and all(
        list(FARGATE_SIZES[vcpus]) == sizes[vcpus] for vcpus in sizes.keys() & FARGATE_SIZES.keys()
    )


def test_each_row_has_its_queue_and_gpus_are_a_requirement():
    rows = spec(
        machines=[
            {"instance_type": "g5.12xlarge", "processor": "gpu", "processor_count": 4},
            {"instance_type": "m5.large"},
        ]
    )
    layout = Layout(rows)
    assert len(set(map(layout.queue, rows.machines))) == len(set(map(layout.environment, rows.machines))) == 2
    container = layout.definition_request(rows.machines[0], "role", None)["containerProperties"]
    assert {"type": "GPU", "value": "4"} in container["resourceRequirements"] and "linuxParameters" not in container


@pytest.fixture
def stubbed(monkeypatch, tmp_path):
    """A back end whose Batch client takes only the calls that a test lists, in that order."""
    for name, value in aws_environment("http://127.0.0.1:9").items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    backend = AwsBatch(Setting(spec(), tmp_path, tmp_path, "token", Inventory(), None, lambda text: None, {}))
    backend.account = account = Account(None, None)
    client = account.client("batch")
    monkeypatch.setattr(account, "client", lambda service, once=False: client)
    backend.compute = Compute(account, Layout(backend.spec), lambda text: None)
    with Stubber(client) as backend.stub:
        yield backend
        backend.stub.assert_no_pending_responses()


def environment(status, state="ENABLED"):
    one = {"computeEnvironmentName": "hostagent-trial-e", "computeEnvironmentArn": "arn", "tags": {TAG: "trial"}}
    return "describe_compute_environments", {
        "computeEnvironments": [one | {"status": status, "state": state, "statusReason": "no such subnet"}]
        if status
        else []
    }


def queue(status, state="ENABLED"):
    one = {
        "jobQueueName": "hostagent-trial-q",
        "jobQueueArn": "arn",
        "priority": 1,
        "computeEnvironmentOrder": [],
        "tags": {TAG: "trial"},
    }
    return "describe_job_queues", {"jobQueues": [one | {"status": status, "state": state}] if status else []}


def test_teardown_waits_for_each_step_in_order(stubbed):
    for call in [
        *(queue("VALID"), environment("VALID"), *[("list_jobs", {"jobSummaryList": []})] * 5),
        *(queue("VALID"), ("update_job_queue", {}, {"jobQueue": "hostagent-trial-q", "state": "DISABLED"})),
        *(queue("UPDATING", "DISABLED"), queue("VALID", "DISABLED"), ("delete_job_queue", {})),
        *(queue("DELETING", "DISABLED"), queue("DELETED", "DISABLED")),
        *(
            environment("VALID"),
            ("update_compute_environment", {}, {"computeEnvironment": "hostagent-trial-e", "state": "DISABLED"}),
        ),
        *(environment("UPDATING", "DISABLED"), environment("VALID", "DISABLED"), ("delete_compute_environment", {})),
        *(environment("DELETING", "DISABLED"), environment(None), ("describe_job_definitions", {"jobDefinitions": []})),
    ]:
        stubbed.stub.add_response(*call)
    assert [it.kind for it in stubbed.compute.remove(dry=False)] == ["job queue", "compute environment"]


def test_a_queue_with_anothers_job_is_left(stubbed):
    for call in (
        queue("VALID"),
        environment("VALID"),
        ("list_jobs", {"jobSummaryList": [{"jobId": "1", "jobName": "hers"}]}),
    ):
        stubbed.stub.add_response(*call)
    with pytest.raises(Failure, match="holds the job hers"):
        stubbed.compute.remove(dry=False)


def test_an_invalid_environment_fails_at_once(stubbed):
    for call in environment(None), ("create_compute_environment", {}), environment("CREATING"), environment("INVALID"):
        stubbed.stub.add_response(*call)
    with pytest.raises(Hopeless, match="INVALID: no such subnet"):
        stubbed.compute.ensure(ENVIRONMENT, "hostagent-trial-e", lambda: {"type": "MANAGED"})


def test_polling_asks_for_a_hundred_jobs_at_a_time(stubbed):
    ids = [str(number) for number in range(250)]
    for some in ids[:100], ids[100:200], ids[200:]:
        common = {
            "jobName": "x",
            "jobQueue": "q",
            "jobDefinition": "d",
            "startedAt": 0,
            "status": "RUNNABLE",
            "statusReason": "CAPACITY",
        }
        stubbed.stub.add_response("describe_jobs", {"jobs": [{"jobId": it, **common} for it in some]}, {"jobs": some})
    seen = stubbed.poll([Attempt(it, 1, "queued", {"id": it}) for it in ids])
    assert [(it.job, it.state, it.reason) for it in seen] == [(it, "queued", "CAPACITY") for it in ids]


@pytest.mark.parametrize(
    ("why", "reason"),
    [("Essential container in task exited", "exited 137"), ("Job attempt duration exceeded timeout",) * 2],
)
def test_a_job_that_aws_ended_says_why(stubbed, why, reason):
    job = {"jobId": "1", "jobName": "x", "jobQueue": "q", "jobDefinition": "d", "startedAt": 0, "status": "FAILED"}
    stubbed.stub.add_response("describe_jobs", {"jobs": [job | {"statusReason": why, "container": {"exitCode": 137}}]})
    assert [it.reason for it in stubbed.poll([Attempt("x", 1, "running", {"id": "1"})])] == [reason]


def test_a_job_from_a_slow_submission_is_looked_for_twice(stubbed):
    job = {"jobId": "1", "jobName": "x"}
    stubbed.stub.add_response("list_jobs", {"jobSummaryList": []})
    stubbed.stub.add_response("list_jobs", {"jobSummaryList": [job]})
    stubbed.stub.add_response("describe_jobs", {"jobs": []})
    (seen,) = stubbed.poll([Attempt("x", 1, "submitting", {"queue": "q", "sent": time.time() - 60})])
    assert (seen.state, seen.handle["id"]) == ("queued", "1")


def test_only_a_throttled_submission_is_sent_again(stubbed):
    (job,) = plan_jobs(stubbed.spec)
    stubbed._definitions[id(job.machine)] = "definition"
    group = [(job, Attempt(job.name, 1, "submitting", {"queue": "q", "bucket": "b", "sent": 0}))]
    stubbed.stub.add_client_error("submit_job", "TooManyRequestsException", http_status_code=429)
    stubbed.stub.add_client_error("submit_job", "ServerException", http_status_code=500)
    with pytest.raises(Failure, match="ServerException"):
        stubbed.submit(group)
    by_name = {"jobQueue": ANY, "filters": [{"name": "JOB_NAME", "values": [f"{job.name}-a1-token"]}]}
    stubbed.stub.add_response("list_jobs", {"jobSummaryList": []}, by_name)
    assert [it.state for it in stubbed.poll([group[0][1]])] == ["pending"]

"""An experiment on AWS Batch, as moto plays it."""

import boto3
import pytest

from hostagent.controller.experiment.backends.aws.settings import TAG
from tests.experiments import Lab
from tests.stand_in_batch import serving

pytestmark = pytest.mark.xdist_group("moto")


@pytest.fixture(scope="module")
def moto():
    with serving() as environment:
        yield environment


@pytest.fixture
def lab(moto, tmp_path, monkeypatch):
    for name, value in moto.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    lab = Lab(tmp_path)
    lab.client = boto3.Session().client
    return lab


def inventory(lab):
    batch, iam = lab.client("batch"), lab.client("iam")
    found = {
        "environments": [
            it["computeEnvironmentName"] for it in batch.describe_compute_environments()["computeEnvironments"]
        ],
        "queues": [it["jobQueueName"] for it in batch.describe_job_queues()["jobQueues"]],
        "definitions": [
            it["jobDefinitionArn"] for it in batch.describe_job_definitions(status="ACTIVE")["jobDefinitions"]
        ],
        "roles": [
            it["RoleName"] for it in iam.list_roles()["Roles"] if not it["RoleName"].startswith("AWSServiceRole")
        ],
        "profiles": [it["InstanceProfileName"] for it in iam.list_instance_profiles()["InstanceProfiles"]],
        "buckets": [it["Name"] for it in lab.client("s3").list_buckets()["Buckets"]],
    }
    return {kind: sorted(names) for kind, names in found.items() if names}


def on_aws(more="", own=""):
    return f'backend = "aws-batch"\n{more}\n[experiment.aws]\nimage = "example/job"\n{own}'


def test_the_life_of_an_experiment_on_fargate(lab):
    lab.write(
        on_aws('matrix = { size = [1, 2, 3] }\nresources = { vcpus = 0.5, memory = "1G" }', 'compute = "fargate"')
    )
    lab.check_life(started=(lab.folder / "started").read_text, mend=(lab.folder / "mended").touch)
    assert list(inventory(lab)) == ["buckets"]
    assert lab.client("s3").list_objects_v2(Bucket=inventory(lab)["buckets"][0])["KeyCount"] == 3
    lab("cleanup", "--delete-results")
    assert inventory(lab) == {}


def test_the_references_preset_on_ec2_is_tagged_and_made_once(lab):
    flags, batch = ["--preset", "inferentia-doe"], lab.client("batch")
    assert "needs a container image" in lab("run", *flags, code=1)["error"]
    run = lab.run("run", *flags, "--image", "example/bert", code=1)  # there is no /job/startup.sh here
    assert run.json["counts"] == {"failed": 3}
    assert run.stderr.index("inf1.2xlarge instances") < run.stderr.index("creating the compute environment")
    made = inventory(lab)
    (environment,) = batch.describe_compute_environments()["computeEnvironments"]
    assert (
        environment["computeResources"].items()
        >= {"instanceTypes": ["inf1.2xlarge"], "minvCpus": 0, "maxvCpus": 256}.items()
    )
    assert batch.list_tags_for_resource(resourceArn=environment["computeEnvironmentArn"])["tags"] == {
        TAG: "inferentia-doe"
    }
    container = batch.describe_job_definitions(jobDefinitions=made["definitions"])["jobDefinitions"][0][
        "containerProperties"
    ]
    assert container["resourceRequirements"] == [{"type": "VCPU", "value": "4"}, {"type": "MEMORY", "value": "15000"}]
    assert container["linuxParameters"]["sharedMemorySize"] == 4000
    assert [device["hostPath"] for device in container["linuxParameters"]["devices"]] == ["/dev/neuron0"]
    lab("run", *flags, "--image", "example/bert", "--retry-failed", code=1)
    assert inventory(lab) == made
    lab("cleanup", *flags, "--delete-results")
    assert inventory(lab) == {}


def test_what_is_the_users_is_used_and_left(lab):
    batch, s3 = lab.client("batch"), lab.client("s3")
    role = lab.client("iam").create_role(RoleName="theirs", AssumeRolePolicyDocument="{}")["Role"]["Arn"]
    batch.create_compute_environment(
        computeEnvironmentName="hostagent-trial-theirs", type="UNMANAGED", state="ENABLED", serviceRole=role
    )
    s3.create_bucket(Bucket="theirs", CreateBucketConfiguration={"LocationConstraint": "us-west-2"})
    s3.put_object(Bucket="theirs", Key="trial/model", Body=b"weights")
    before = inventory(lab)
    own = 'manage_environment = false\ncompute_environment = "hostagent-trial-theirs"\njob_role = "theirs"\nbucket = "theirs"'
    lab.write(on_aws("", own), 'echo {} >"$HOSTAGENT_RESULT"; sleep 100')("run", "--detach")
    lab.wait_for(running=1)
    assert lab("stop")["counts"] == {"stopped": 1}
    lab("cleanup", "--delete-results")
    assert inventory(lab) == before
    assert [it["Key"] for it in s3.list_objects_v2(Bucket="theirs")["Contents"]] == ["trial/model"]
    batch.delete_compute_environment(computeEnvironment="hostagent-trial-theirs")
    lab.client("iam").delete_role(RoleName="theirs")
    s3.delete_object(Bucket="theirs", Key="trial/model")
    s3.delete_bucket(Bucket="theirs")


@pytest.mark.parametrize(
    ("text", "env", "message"),
    [
        (on_aws(), {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "there are no AWS credentials"),
        (on_aws("", 'queue = "absent"'), {}, "no job queue `absent`"),
        (
            on_aws('machines = [{ instance_type = "m5.large" }, { instance_type = "m6i.large" }]', 'queue = "q"'),
            {},
            "m5.large and m6i.large both go to q",
        ),
        (on_aws("", 'subnets = ["subnet-00000000"]'), {}, "subnet-00000000"),
        (on_aws('machines = [{ instance_type = "m5.large", processor = "gpu" }]'), {}, "m5.large has 0 GPUs"),
    ],
)
def test_it_refuses_before_creating_anything(lab, text, env, message):
    lab.env, before = env, inventory(lab)
    assert message in lab.write(text)("run", code=1)["error"]
    assert inventory(lab) == before and not lab.journal.parent.exists()


def environment(status, state="ENABLED"):
    one = {"computeEnvironmentName": "hostagent-trial-e", "computeEnvironmentArn": "arn", "tags": {TAG: "trial"}}
    return "describe_compute_environments", {
        "computeEnvironments": [one | {"status": status, "state": state, "statusReason": "no such subnet"}]
        if status
        else []
    }

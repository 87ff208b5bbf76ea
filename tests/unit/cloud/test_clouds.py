import logging

import boto3
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from moto.server import ThreadedMotoServer

from hostagent import Failure
from hostagent.agent.engine.host_config import HostConfig
from hostagent.agent.engine.secrets.masking import Mask
from hostagent.agent.engine.secrets.references import Secrets
from hostagent.cloud import _metadata, describe_instance, instance_settings, open_url, this_cloud
from hostagent.cloud._signature import sign
from hostagent.system.facts import Facts, as_json
from kit.cloud import AWS_KEYS, CUT


def test_ec2s_metadata_is_not_asked_where_that_is_switched_off(cloud, monkeypatch, mocker):
    for name, value in (cloud.environment("ec2") | {"AWS_EC2_METADATA_DISABLED": "True"}).items():
        monkeypatch.setenv(name, value)
    request = mocker.patch("hostagent.base.web.request")
    assert (describe_instance(), instance_settings("hostagent-")) == (None, {})
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(Failure, match="AWS_EC2_METADATA_DISABLED"):
        open_url("s3://bucket/name")
    request.assert_not_called()


MARKED = 'M4RKED it\'s "7f3a9c1e"/é'


@pytest.fixture
def on(cloud, monkeypatch, mocker):
    """Put this process on a cloud, with no identity but the instance's."""
    mocker.patch("time.sleep")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")

    def on(provider, aws=None):
        for name, value in cloud.environment(provider, aws).items():
            monkeypatch.setenv(name, value)

    on(None)
    return on


@pytest.fixture(scope="module")
def moto():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = "http://{}:{}".format(*server.get_host_and_port())
    session = boto3.Session("testing", "testing", region_name="us-east-1")
    s3 = session.client("s3", endpoint_url=url)
    s3.create_bucket(Bucket="bots")
    s3.put_object(Bucket="bots", Key="a b/pass+word", Body=MARKED.encode())
    session.client("ssm", endpoint_url=url).put_parameter(Name="/bots/password", Value=MARKED, Type="SecureString")
    yield url
    # moto's state belongs to the process, where the tests of AWS Batch count the buckets.
    s3.delete_object(Bucket="bots", Key="a b/pass+word")
    s3.delete_bucket(Bucket="bots")
    server.stop()


def read(reference):
    return Secrets(HostConfig("", [], [], [], {"it": reference}, {}), str, Mask(), print)["it"]


@pytest.mark.parametrize("faults", [[], [429, 503], [401], [CUT]])
@pytest.mark.parametrize(
    "reference",
    [
        "gs://bucket/a b/password",
        "gcp-secret:password",
        "gcp-secret:bots/password",
        "gcp-secret:projects/bots/secrets/password/versions/latest",
    ],
)
def test_googles_stores_are_read_with_the_instances_account(cloud, on, reference, faults):
    on("gce")
    cloud.files["a b/password"] = cloud.secrets["projects/bots/secrets/password/versions/latest"] = MARKED + "\n"
    cloud.faults["password"] = list(faults)
    assert read(reference) == MARKED and cloud.asked_for("password") == len(faults) + 1


@pytest.mark.xdist_group("moto")
def test_amazons_stores_are_read_with_the_instances_role(cloud, on, moto):
    on("ec2", moto)
    cloud.faults["security-credentials"] = [429, 503]
    assert read("s3://bots/a b/pass+word") == MARKED
    cloud.imds_token = "the first has expired"
    assert read("aws-ssm:/bots/password") == MARKED and cloud.asked_for("api/token") == 2
    with pytest.raises(Failure, match="s3://bots/none answered 404"):
        read("s3://bots/none")
    with pytest.raises(Failure, match="there is no parameter /none in us-east-1"):
        read("aws-ssm:/none")


def test_s3_is_asked_again_when_busy_and_in_the_buckets_own_region(cloud, on):
    on("ec2")
    cloud.faults["/far/key"] = [503, (400, "", {"x-amz-bucket-region": "eu-west-1"}), (200, MARKED)]
    assert read("s3://far/key") == MARKED
    headers = cloud.requests[-1][1]
    assert "/eu-west-1/s3/" in headers["Authorization"] and headers["x-amz-security-token"] == AWS_KEYS["Token"]


@pytest.mark.parametrize(("path", "body"), [("/b/a%20b/c%2Bd", None), ("/", b'{"Name": "x"}')])
def test_the_signature_is_botocores(path, body):
    """moto does not check signatures."""
    url, service = f"https://example.org{path}", "ssm" if body else "s3"
    ours = sign(AWS_KEYS, service, "eu-west-1", url, {"x-amz-target": "T"}, body)
    signature = ours.pop("authorization").rpartition("=")[2]
    request = AWSRequest("POST" if body else "GET", url, ours, body)
    request.context["timestamp"] = ours["x-amz-date"]
    signer = SigV4Auth(Credentials(*AWS_KEYS.values()), service, "eu-west-1")
    signer._normalize_url_path = str  # as its S3 signer does
    assert signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request) == signature


@pytest.mark.parametrize(
    ("provider", "reference", "faults", "said"),
    [
        ("gce", "gs://bucket/none", [], "gs://bucket/none answered 404"),
        ("gce", "gs://bucket/none", [403], "roles/storage.objectViewer"),
        ("gce", "gcp-secret:none", [503] * 5, "after 5 tries: gcp-secret:none answered 503"),
        (None, "gcp-secret:none", [], "not on GCE"),
        (None, "aws-ssm:none", [], "no AWS identity"),
        (None, "file:/no/such", [], "the host has no file /no/such"),
        (None, "file:/dev/null", [], "is empty"),
    ],
)
def test_a_secret_that_cannot_be_read_says_why(cloud, on, provider, reference, faults, said):
    on(provider)
    cloud.faults["none"] = list(faults)
    with pytest.raises(Failure, match=f"the secret `it`: .*{said}"):
        read(reference)


@pytest.mark.parametrize("saved", [b"a b", b"a b\n", b"a b\r\n", b"a b\n  \n", b"\xef\xbb\xbfa b\r\n\r\n"])
def test_a_secret_saved_by_any_editor_is_the_same(tmp_path, saved):
    (tmp_path / "it").write_bytes(saved)
    assert read(f"file:{tmp_path}/it") == "a b"


def test_a_space_at_a_secrets_end_is_kept_and_pointed_out(tmp_path, capsys):
    (tmp_path / "it").write_text("a b \n")
    assert read(f"file:{tmp_path}/it") == "a b " and "ends with white space" in capsys.readouterr().out


def test_credentials_do_not_follow_a_redirect(cloud, on):
    cloud.faults["first"] = [(302, "", {"Location": cloud.serve("second", "here")})]
    with open_url(f"http://me:word@{cloud.address}/first") as body:
        assert body.read() == b"here"
    assert [headers["Authorization"] for _, headers in cloud.requests] == ["Basic bWU6d29yZA==", None]


@pytest.mark.parametrize(
    ("provider", "wanted"),
    [
        ("gce", ["4520031799277581759", "bot-gce", "n2-standard-8", "us-central1-a", "us-central1"]),
        ("ec2", ["i-0abc", "i-0abc", "c6i.4xlarge", "us-east-1b", "us-east-1"]),
    ],
)
def test_cloud_facts(cloud, on, monkeypatch, provider, wanted):
    on(provider)
    monkeypatch.setenv("http_proxy", f"{cloud.url}/a-proxy-must-not-be-used")
    cloud.faults["instance"] = [503, 503]
    assert as_json(Facts())["instance"] is None
    assert Facts().cloud == provider and list(Facts().instance.values()) == [provider, *wanted]


def test_another_machine_asks_no_metadata_server(on, mocker):
    mocker.patch.object(_metadata, "read_line", return_value="Some Workstation")
    mocker.patch("socket.socket", side_effect=AssertionError("a request was made"))
    assert (Facts().cloud, Facts().instance, instance_settings("hostagent-")) == (None, None, {})


@pytest.mark.parametrize(
    ("dmi", "provider"),
    [
        ({"product_name": "Google Compute Engine"}, "gce"),
        ({"sys_vendor": "Amazon EC2"}, "ec2"),
        ({"sys_vendor": "Xen", "product_uuid": "EC2E19"}, "ec2"),
        ({"sys_vendor": "QEMU", "product_uuid": "ec2e19"}, None),
    ],
)
def test_the_cloud_is_told_from_dmi(mocker, dmi, provider):
    mocker.patch.object(_metadata, "read_line", lambda path: dmi.get(path.rpartition("/")[2], ""))
    assert getattr(this_cloud(), "name", None) == provider

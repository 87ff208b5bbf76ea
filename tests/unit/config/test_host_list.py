import io
import json

import pytest

from hostagent.base.errors import Failure
from hostagent.controller.config import host_list
from hostagent.controller.config.inventory import Inventory
from hostagent.tasks._hosts import HostFlags

FLEET = Inventory.read({"hosts": {"bot-[01:04]": {"groups": ["cpu"]}, "gpu-1": {"groups": ["gpu"]}}})


GCLOUD_TABLE = """\
NAME    ZONE           MACHINE_TYPE                PREEMPTIBLE  INTERNAL_IP  EXTERNAL_IP  STATUS
bot-01  us-central1-a  custom (8 vCPU, 30.00 GiB)               10.0.0.1     192.0.2.1    RUNNING
bot-02  us-central1-a  n2-standard-8               true         10.0.0.2                  RUNNING
bot-03  us-central1-a  n2-standard-8                            10.0.0.3                  TERMINATED
"""


GCLOUD_CSV = """\
name,zone,machine_type,internal_ip,external_ip,status
bot-01,a,"custom (8 vCPU, 30.00 GiB)",10.0.0.1,192.0.2.1,RUNNING
bot-02,a,n2,10.0.0.2,,RUNNING
bot-03,a,n2,10.0.0.3,,TERMINATED
"""


GCLOUD_JSON = json.dumps(
    [
        {"name": "bot-01", "networkInterfaces": [{"networkIP": "10.0.0.1", "accessConfigs": [{"natIP": "192.0.2.1"}]}]},
        {"name": "bot-02", "networkInterfaces": [{"networkIP": "10.0.0.2"}], "status": "STAGING"},
        {"name": "bot-03", "networkInterfaces": [{"networkIP": "10.0.0.3"}], "status": "TERMINATED"},
    ]
)


AWS_INSTANCES = [
    {"PublicIpAddress": "192.0.2.1", "PrivateIpAddress": "10.0.0.1", "State": {"Name": "running"}},
    {"PrivateIpAddress": "10.0.0.2", "State": {"Name": "pending"}},
    {"State": {"Name": "terminated"}},
]


AWS_JSON = json.dumps(
    {
        "Reservations": [
            {"Instances": [{"InstanceId": f"i-{n}", "Tags": [{"Key": "Name", "Value": f"bot-0{n}"}], **instance}]}
            for n, instance in enumerate(AWS_INSTANCES, 1)
        ]
    }
)


def chosen(selector, inventory=FLEET):
    return [target.name for target in HostFlags(hosts=selector).targets(inventory)]


@pytest.fixture
def listed(tmp_path):
    def listed(content, inventory=FLEET):
        (path := tmp_path / "my hosts, all.txt").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return chosen(f"@{path}", inventory)

    return listed


@pytest.mark.parametrize(
    "content",
    [
        "bot-01\nbot-02",
        "\ufeff# ours\r\n\r\n bot-01 # the old one\r\nbot-02\r\nbot-01\r\n",
        "bot-01\tNone\tbot-02\n",
        "bot-01, bot-02,\n",
        "bot-[01:02]\n",
        '"zone","name"\n"a","bot-01"\n"b","bot-02"\n',
        '[["bot-01"], [null, "bot-02"]]',
        "https://compute.example/zones/a/instances/bot-01\nhttps://compute.example/zones/a/instances/bot-02\n",
    ],
)
def test_a_list_of_names(listed, content):
    assert listed(content) == listed(content, Inventory()) == ["bot-01", "bot-02"]


@pytest.mark.parametrize(
    "content",
    [
        GCLOUD_TABLE,
        GCLOUD_TABLE.replace("\n", "\r\n"),
        GCLOUD_CSV,
        "Our bots\n" + GCLOUD_CSV.replace(",", ";").replace("name;", '"Name";'),
        GCLOUD_CSV.replace(",", "\t").replace("status", "STATUS"),
        GCLOUD_JSON,
        AWS_JSON,
    ],
)
def test_a_clouds_instances_go_by_name_if_listed_and_else_by_address(listed, content, capsys):
    assert listed(content) == ["bot-01", "bot-02"]
    assert listed(content, Inventory()) == ["192.0.2.1", "10.0.0.2"]
    assert "not running: bot-03 (terminated)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "names no running host"),
        ("[]", "names no running host"),
        (GCLOUD_TABLE.splitlines()[0], "names no running host"),
        ("bot-01\n".encode("utf-16"), "Save it as UTF-8"),
        (GCLOUD_JSON[:-9], "cannot be read"),
        ('[{"id": 3}]', "not a list of names or instances"),
        ("---\nname: bot-01\n", "this is YAML"),
        ("RESERVATIONS\t123\tr-1\n", "--query"),
        ("-oProxyCommand=x", "is not a host"),
    ],
)
def test_a_list_that_is_empty_or_unreadable_never_means_all(listed, content, said):
    with pytest.raises(Failure, match=said):
        listed(content, Inventory())


def test_a_table_needs_no_names_and_only_a_stopped_state_leaves_a_host_out(listed):
    assert listed("zone,internal_ip,status\na,10.0.0.1,active\na,10.0.0.2,Stopped\n", Inventory()) == ["10.0.0.1"]


@pytest.mark.parametrize(
    "content",
    [
        '"name"\n"bot-01"\n"bot-02"\n',
        '"bot-01"\nnull\n"bot-02"\n',
        "bot-01; bot-02\n",
        "Our bots\n\nName\nbot-01\nbot-02\n",
        "sep=;\nname\nbot-01\nbot-02\n",
        "Hostname,Rack\nbot-01,r1\nbot-02,r2\n",
        "Host;State\nbot-01;running\nbot-02;running\nbot-03;stopped\n",
        "name    zone\nbot-01  a\nbot-02  b\n",
        "NAME STATUS\nbot-01 RUNNING\nbot-02 RUNNING\nbot-03 TERMINATED\n",
        "name,zone\nbot-01,a\nname,zone\nbot-02,b\n",
        "ZONE  NAME\na     bot-01\nZONE        NAME\nus-east1-b  bot-02\n",
        '[{"name": null}, {"name": " bot-01 "}, {"name": "bot-02"}]',
    ],
)
def test_no_heading_or_other_column_is_taken_for_a_host(listed, content):
    assert listed(content, Inventory()) == ["bot-01", "bot-02"]


def test_a_table_whose_columns_cannot_be_told_apart_is_refused(listed):
    with pytest.raises(Failure, match="does not line up"):
        listed(GCLOUD_TABLE.replace("  ", " "), Inventory())


@pytest.mark.parametrize(
    ("selector", "inventory", "names"),
    [
        ("cpu,!@table", FLEET, "bot-04"),
        ("@table,!bot-01,!bot-03", Inventory(), "10.0.0.2"),
        ("@table,!@names", Inventory(), "192.0.2.1"),
        ("bot-[01:04],!@table", Inventory(), "bot-04"),
        ("admin@bot-[01:02],!bot-[02:09]", Inventory(), "admin@bot-01"),
    ],
)
def test_a_host_is_taken_away_under_any_of_its_names_and_in_any_state(
    tmp_path, monkeypatch, selector, inventory, names
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "table").write_text(GCLOUD_TABLE + "gone    us-central1-a" + " " * 69 + "TERMINATED\n")
    (tmp_path / "names").write_text("bot-02\nbot-77\n")
    assert chosen(selector, inventory) == names.split()


@pytest.mark.parametrize(("content", "said"), [(b"\xff\xfe", "not UTF-8"), (b"y", "more than")])
def test_a_pipe_that_holds_no_list(monkeypatch, content, said):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content * 9)))
    monkeypatch.setattr(host_list, "_LARGEST", 8 if content == b"y" else 99)
    with pytest.raises(Failure, match=said):
        chosen("@-", Inventory())

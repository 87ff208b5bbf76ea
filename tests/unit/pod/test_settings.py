import ipaddress

import pytest

from hostagent.base.errors import Failure
from hostagent.controller.config.inventory import Inventory
from hostagent.controller.fleet.options import Options
from hostagent.controller.fleet.shell import Shells
from hostagent.controller.pod.environment import work_out
from hostagent.controller.pod.network import parse_addresses
from hostagent.controller.pod.rsync import parse_item
from hostagent.controller.pod.settings import Pod, Settings
from hostagent.controller.pod.vipu import parse_partitions, parse_server


@pytest.mark.parametrize(
    ("text", "server"),
    [
        ("version: 1.18.0\nhost: localhost:8090\n", ("localhost", "8090")),
        ("a warning\nversion: 1.18.0\r\nHost:  [fd00::1]:8090\r\n", ("fd00::1", "8090")),
        ("host: vipu-1", ("vipu-1", None)),
    ],
)
def test_the_vipu_server_is_found_on_any_line(text, server):
    assert parse_server(text) == server


@pytest.mark.parametrize(
    "text",
    [
        " Partition | Cluster | ILDs | GW Routing | ILD Routing | Size | GCDs | State\n---\n p64 | c1 | 1 | N/A | DNC | 64 | 1 | ACTIVE\n",
        "+---+\n| Cluster | State | Partition |\n|---|---|---|\n| c1 | ACTIVE | p64 |\n|  |  |  |\n+---+",
    ],
)
def test_partitions_are_read_by_heading(text):
    assert parse_partitions(text) == {"p64": "ACTIVE"}


def test_a_real_ipv4_address_is_preferred():
    text = "127.0.1.1 STREAM node\n127.0.1.1 DGRAM\nfd00::2 STREAM\n10.1.2.3 STREAM\n10.1.2.3 RAW\n"
    assert parse_addresses(text) == [ipaddress.ip_address(each) for each in ("10.1.2.3", "fd00::2", "127.0.1.1")]


def test_rsyncs_list_gives_the_real_name():
    item = parse_item("/top", b"<f+++++++++|5|data/a|b\\#012c")
    assert (item.name, item.size, item.is_copied, item.is_new) == (b"data/a|b\nc", 5, True, True)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"host": ["a"]}, "Did you mean `hosts`"),
        ({"sync": "code"}, "not a list"),
        ({"home": 3}, "in quotes"),
        ({"sync": [""]}, "one line"),
    ],
)
def test_bad_settings_are_named(written, message):
    with pytest.raises(Failure, match=message):
        Settings.read(written, {})


@pytest.fixture
def alone(tmp_path):
    """A pod of this machine only."""
    with Shells(Options()) as shells:
        yield lambda **settings: Pod(Settings(home=str(tmp_path), **settings), Inventory(), shells)


def test_the_users_mpi_options_replace_those_that_they_would_clash_with(alone):
    own = ["--mca", "btl", "^openib", "--mca btl_tcp_if_exclude docker0", "--mca", "oob_tcp_if_include", "ib0"]
    assert work_out(alone(mpi_global_args=own)).variables["MPI_GLOBAL_ARGS"] == " ".join(["--tag-output", *own])

"""What pod.* reads, and how it shares out the copying."""

import ipaddress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostagent.agent.errors import Failure
from hostagent.pod.bench import totals
from hostagent.pod.network import parse_addresses
from hostagent.pod.rsync import parse_item
from hostagent.pod.settings import Settings
from hostagent.pod.swarm import Swarm
from hostagent.pod.vipu import parse_partitions, parse_server
from tests.cli import hostagent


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


def play(lacking, fails=lambda transfer: False):
    """Run a swarm in which every transfer takes one round. Gives the rounds."""
    swarm, has, rounds = Swarm("main", lacking), {host: set(range(16)) - it for host, it in lacking.items()}, []
    while transfers := swarm.start(64):
        assert len({it.sender for it in transfers}) == len({it.receiver for it in transfers}) == len(transfers)
        assert all(it.sender == "main" or it.piece in has[it.sender] for it in transfers)
        for transfer in transfers:
            assert transfer.piece not in has[transfer.receiver]
            has[transfer.receiver] |= set() if fails(transfer) else {transfer.piece}
            swarm.end(transfer, "refused" if fails(transfer) else None)
        rounds.append(transfers)
    assert all(len(pieces) == 16 for pieces in has.values())
    return rounds


@given(
    st.dictionaries(st.sampled_from("abcdefgh"), st.sets(st.integers(0, 15)), min_size=1),
    st.sets(st.sampled_from("abcdefgh")),
)
def test_every_host_gets_every_piece_whichever_peers_fail(lacking, mute):
    play(lacking, lambda transfer: transfer.sender in mute)


@pytest.mark.parametrize("hosts", [8, 64])
def test_more_hosts_add_few_rounds(hosts):
    assert len(play({f"h{n}": set(range(16)) for n in range(hosts)})) <= 32


def test_peers_that_cannot_log_in_are_not_tried_for_ever():
    rounds = play({f"h{n}": set(range(16)) for n in range(20)}, lambda transfer: transfer.sender != "main")
    assert sum(it.sender != "main" for transfers in rounds for it in transfers) <= 3 * 20


def entry(name, began, speed, offset=0):
    result = {
        "case": "seq_4m",
        "status": "ok",
        "mib_per_s": speed,
        "samples": [speed],
        "began": [began],
        "ended": [began + 1],
    }
    return {"host": name, "clock_offset": offset, "benchmark": {"results": [result]}}


def test_only_hosts_that_measured_together_are_summed():
    (together,) = totals([entry("a", 100, 300), entry("b", 160.25, 200, offset=60)])
    assert (together["mib_per_s"], together["overlap"], together["sustained_mib_per_s"]) == (500, 0.75, 400)
    (apart,) = totals([entry("a", 100, 300), entry("b", 102, 200)])
    assert apart["mib_per_s"] is None and "same time" in apart["reason"]
    (partial,) = totals([entry("a", 100, 300), {"host": "b", "benchmark": None}])
    assert partial["mib_per_s"] is None and partial["hosts"] == {"a": 300}


def test_a_mistyped_flag_fails_the_eval_too():
    assert hostagent("pod.env", "--typo", code=1).stdout == "false\n"

"""A list of hosts that is misread must never widen a run."""

import io
import json

import pytest

from hostagent import Failure
from hostagent.controller.config.inventory import Inventory
from hostagent.tasks._hosts import HostFlags

FLEET = Inventory.read({"hosts": {"bot-01": {}, "bot-02": {"groups": ["gpu"]}, "bot-010": {"groups": ["db"]}}})


@pytest.fixture
def piped(monkeypatch):
    def piped(text, inventory=FLEET):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        return [target.name for target in HostFlags(hosts="@-").targets(inventory)]

    return piped


@pytest.mark.parametrize("inventory", [FLEET, Inventory()], ids=["listed", "unlisted"])
@pytest.mark.parametrize(
    "text",
    [
        *(f"{bullet} bot-01\n" for bullet in ("*", "  -", "+", "\u2022", "1.", "12)")),
        "bot-01 slots=4 max_slots=8\n",
        "Server,Owner\nbot-01,Build sampler\n",
        "Name,Instance state\nbot-01,Running\nbot-02,Stopped\n",
    ],
)
def test_a_list_names_its_hosts_and_no_others(piped, text, inventory):
    assert piped(text, inventory) == ["bot-01"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        *((f"bot-02\n{marked}\n", "line 2 has") for marked in ("*", "**bot-01**", "*bot-01", "bot-01*", "bot-01 *")),
        ("name,zone\n*,a\n", "line 2 has"),
        ("gpu\n- bot-01\n", "line 1 has"),
        ("all\n* bot-01\n", "line 1 has"),
        ("bot-01 gpu\nbot-010 db\n", "line 1 has"),
        ("server,owner\nbot-01,ci\n", "looks like headings"),
        ("Server IP Owner\nbot-01 10.0.0.1 ci\n", "looks like headings"),
        ("```\nbot-01\n```\n", "line 1 has"),
        ("bot-01 ansible_host=10.0.0.1\n", "line 1 has"),
        ("[bots]\nbot-01\n", "Ansible inventory"),
        ("Box,Rack\nbot-01,r1\n", "looks like headings"),
        ("a\n" * 10_000_000, "more than 200,000 entries"),
        (json.dumps(["bot-01"] * 200_001), "more than 200,000 entries"),
    ],
    ids=lambda text: text[:20],
)
def test_a_misread_list_never_widens_a_run(piped, text, said):
    with pytest.raises(Failure, match=said):
        piped(text)


def test_a_tables_address_port_and_user_are_followed(piped):
    assert piped("Server,IP Address,Owner\nbot-01,10.0.0.1,ci\n", Inventory()) == ["10.0.0.1"]
    assert piped("host,port,user\nbot-01,2222,ci\n::1,22,\n", Inventory()) == ["ci@bot-01:2222", "[::1]:22"]


@pytest.mark.parametrize(
    ("text", "inventory", "chosen"),
    [
        ("name,user,port\nbot-01,Jo Smith,eth0\n", Inventory(), "bot-01"),
        ("name,user,port\nme@bot-01:23,ci,22\n", Inventory(), "me@bot-01:23"),
        ("name,user,port\nbot-01,ci,22\n", FLEET, "bot-01"),
    ],
)
def test_a_login_column_that_cannot_count_is_named(piped, capsys, text, inventory, chosen):
    assert piped(text, inventory) == [chosen]
    assert "`port` and `user`" in capsys.readouterr().err


def test_a_list_may_hold_globs_groups_and_rows_of_names(piped):
    assert piped("bot-0*\n") == ["bot-01", "bot-02", "bot-010"]
    assert piped("*-01\n") == ["bot-01"]
    assert piped("gpu,db\nbot-01,bot-02\n") == ["bot-02", "bot-010", "bot-01"]
    assert piped("alpha,beta\nweb1,web2\n", Inventory()) == ["alpha", "beta", "web1", "web2"]

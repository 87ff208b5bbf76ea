import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostagent.base.errors import Failure
from hostagent.base.toml import parse_toml
from hostagent.controller.config.inventory import Inventory, destination, expand

pytestmark = pytest.mark.usefixtures("no_commands")


FLEET = Inventory.read(
    parse_toml('[hosts]\n"bot-[08:10]" = { user = "admin", groups = ["bots"] }\n"gpu.example.org:2222" = {}')
)


@pytest.mark.parametrize(
    ("selectors", "names"),
    [
        (["bots", "bot-09"], ["bot-08", "bot-09", "bot-10"]),
        (["bot-0*"], ["bot-08", "bot-09"]),
        (["bot-[09:10]"], ["bot-09", "bot-10"]),
        (["gpu*", "ssh:me@new"], ["gpu.example.org:2222", "me@new"]),
    ],
)
def test_selectors(selectors, names):
    assert [target.name for target in FLEET.select(selectors)] == names


def test_an_unknown_host_or_group_is_refused():
    with pytest.raises(Failure, match=r"Did you mean `bot-10`\? .* `ssh:bot-100`"):
        FLEET.select(["bot-100"])
    with pytest.raises(Failure, match="Did you mean `bots`"):
        FLEET.select(["ssh:new"], groups=["bot"])


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("a", ("a", None, None)),
        ("u@a.b:22", ("a.b", "u", 22)),
        ("::1", ("::1", None, None)),
        ("u@[fe80::1]:2", ("fe80::1", "u", 2)),
    ],
)
def test_destinations(text, parts):
    target = destination(text)
    assert (target.address, target.user, target.port) == parts


@pytest.mark.parametrize("text", ["-oProxyCommand=x", "a b", "a;b", "a:99999", "$(x)", ""])
def test_a_destination_is_never_an_option_or_a_command(text):
    with pytest.raises(Failure, match="is not a host"):
        destination(text)


@given(st.integers(0, 120), st.integers(0, 30))
def test_a_range_keeps_its_padding(first, more):
    assert expand(f"n[{first:03}:{first + more}]x") == [f"n{number:03}x" for number in range(first, first + more + 1)]

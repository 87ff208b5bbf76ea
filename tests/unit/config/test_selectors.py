import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostagent.base.errors import Failure
from hostagent.controller.config.inventory import Inventory, expand
from hostagent.controller.report.terminal.failures import abridged
from hostagent.tasks._hosts import HostFlags

FLEET = Inventory.read({"hosts": {"bot-[01:04]": {"groups": ["cpu"]}, "gpu-1": {"groups": ["gpu"]}}})


def chosen(selector, inventory=FLEET):
    return [target.name for target in HostFlags(hosts=selector).targets(inventory)]


@pytest.mark.parametrize(
    ("selector", "names"),
    [
        ("gpu, bot-01", "gpu-1 bot-01"),
        ("cpu,!bot-[02:03]", "bot-01 bot-04"),
        ("!cpu", "gpu-1"),
        ("bot-0[24],bot-02", "bot-02 bot-04"),
        ("ssh:admin@other:2222", "admin@other:2222"),
    ],
)
def test_selectors(selector, names):
    assert chosen(selector) == names.split()


@pytest.mark.parametrize(
    ("selector", "said"),
    [
        ("bot-1", "Did you mean `bot-01`?"),
        ("cpu,!gpus", "Did you mean `gpu`?"),
        ("gpu,!gpu-*", "leaves no host"),
        ("@/nowhere", "no such file"),
        ("", "is empty"),
    ],
)
def test_a_selector_that_matches_nothing(selector, said):
    with pytest.raises(Failure) as refusal:
        chosen(selector)
    assert said in str(refusal.value)


@given(
    st.lists(
        st.tuples(st.sampled_from(["a-", "b1.", "10.0.0."]), st.integers(0, 120), st.integers(1, 3), st.integers(1, 12))
    )
)
def test_abridged_names_expand_to_the_same_hosts(runs):
    names = [f"{head}{number:0{width}}" for head, first, width, count in runs for number in range(first, first + count)]
    assert [name for pattern in abridged(names) for name in expand(pattern)] == names


@pytest.mark.parametrize(
    ("selector", "said"), [("bot-[01:03],!bot-2", "Did you mean `bot-02`"), ("a[1:15000],b[1:15000]", "20,000 hosts")]
)
def test_selectors_are_checked_with_no_hosts_table_too(selector, said):
    with pytest.raises(Failure, match=said):
        chosen(selector, Inventory())

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostagent.controller.pod.swarm import Swarm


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

import json

import pytest

from hostagent.base.errors import Failure
from hostagent.controller.fleet.replies import Replies
from tests.played_fleet import step


def test_a_large_job_may_say_more():
    steps = [{"role": "directory", "params": {"path": f"/srv/{number}"}} for number in range(20_000)]
    said, replies = (
        [json.dumps(event) for event in step("directory /srv/1", "changed")] * len(steps),
        Replies(steps),
    )
    assert len(list(map(replies.read, said))) == len(said)
    with pytest.raises(Failure, match="more than 32 MiB"):
        list(map(Replies([]).read, said))


def test_every_event_that_becomes_a_note_counts_towards_the_limit():
    with pytest.raises(Failure, match="more than 32 MiB"):
        list(map(Replies([]).read, [json.dumps({"event": "installing-python", "more": "x" * (1 << 20)})] * 33))

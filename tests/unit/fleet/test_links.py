import contextlib

import pytest

from hostagent.controller.config.inventory import Target
from hostagent.controller.fleet.links import Route
from hostagent.controller.fleet.options import Options


def test_a_host_that_takes_nothing_does_not_hold_the_sender_for_ever(mocker):
    mocker.patch("hostagent.controller.fleet.links.SEND_SECONDS", 0.1)
    with contextlib.closing(Route(Target("here"), Options()).open("exec sleep 600")) as link:
        with pytest.raises(BrokenPipeError):
            link.send(bytes(1 << 20))
        link.cut()

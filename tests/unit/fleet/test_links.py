import contextlib
import subprocess
import sys

import pytest

from hostagent.config.inventory import Target
from hostagent.fleet.links import Route
from hostagent.fleet.options import Options


def test_a_host_that_takes_nothing_does_not_hold_the_sender_for_ever(mocker):
    mocker.patch("hostagent.fleet.links.SEND_SECONDS", 0.1)
    with contextlib.closing(Route(Target("here"), Options()).open("exec sleep 600")) as link:
        with pytest.raises(BrokenPipeError):
            link.send(bytes(1 << 20))
        link.cut()


def test_invoke_is_imported_without_mock_and_still_works():
    script = """
import sys
from hostagent.fleet.ssh import quick_import, client
assert "unittest.mock" not in sys.modules
import invoke
(context := invoke.MockContext(run="said")).run("anything")
context.run.assert_called_once_with("anything")
"""
    subprocess.run([sys.executable, "-c", script], check=True)

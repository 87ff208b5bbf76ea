import time

import pytest

from hostagent.base.errors import Failure
from hostagent.controller.config.inventory import Target
from hostagent.controller.fleet.links import Route
from hostagent.controller.fleet.options import Options
from hostagent.controller.fleet.shell import Shell


def test_a_script_that_never_stops_talking_still_runs_out_of_time():
    def listen(chunk):
        heard.append(len(chunk))
        time.sleep(0.01)

    heard = []
    with pytest.raises(Failure, match="did not answer within"):
        Shell(Route(Target("here"), Options())).run("exec head -c 20M /dev/zero", timeout=0.2, on_output=listen)
    assert sum(heard) < 20 << 20

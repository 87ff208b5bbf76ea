import pytest

from hostagent.agent.engine.events import Events
from hostagent.agent.engine.outcome import HostOutcome
from hostagent.agent.engine.run import Run
from hostagent.agent.engine.selection import Selection
from hostagent.agent.engine.walk import Engine
from hostagent.controller.config.inventory import Target
from hostagent.controller.config.load import Config
from hostagent.controller.config.selection import select


@pytest.fixture
def no_commands(mocker):
    mocker.patch("hostagent.controller.config.checkout._git", return_value="")
    mocker.patch("subprocess.Popen", side_effect=AssertionError("a unit test ran a command unasked"))


@pytest.fixture
def engine(write, tmp_path, no_commands):
    """Run the real engine on roles that only touch the test's folder."""

    def run(text, roles=None, command="provision", variables=(), only=None, skip=None):
        config = Config(write(text, {f"roles/{name}.py": code for name, code in (roles or {}).items()}))
        outcome, configs = HostOutcome(), config.for_hosts([Target("here")], variables)
        job = Run(configs.by_host["here"], tmp_path, tmp_path / "state", Events(outcome.hear), command == "provision")
        if (only, skip) != (None, None):
            job.selection = Selection(**select(configs, config.roles, only, skip))
        job.events.emit(Engine(job).run())
        outcome.statuses = {name: step.status for name, step in outcome.steps.items()}
        return outcome

    return run

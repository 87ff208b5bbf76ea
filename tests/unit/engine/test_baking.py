"""Which steps a bake leaves. Only the walk runs here, with a role that changes nothing but the test's own state."""

import pytest

from hostagent.agent.engine.baking import BakingEngine
from hostagent.agent.engine.events import Events
from hostagent.agent.engine.run import Run
from hostagent.agent.engine.walk import Engine
from hostagent.agent.jobs import PlanBake
from hostagent.controller.config.load import Config
from hostagent.tasks.images import _bake_job
from hostagent.testing import step

NOTE = """
    from dataclasses import dataclass
    from functools import partial
    from hostagent import *

    @dataclass(frozen=True, kw_only=True)
    class Note(Role):
        name: str
        text: str = ""
        path: AbsolutePath | None = None
        watch: tuple[str, ...] = ()
        lacks: str = ""

        def changes(self, host):
            if self.lacks:
                raise Missing(f"there is no user `{self.lacks}`.")
            text = host.facts.hostname if self.text == "own name" else self.text
            if host.triggered or (not self.watch and host.recall(self.name) != text):
                yield Change(self.name, partial(host.remember, self.name, text))
            yield Require("this is a clone", lambda: not host.baking)
"""
TOP = """
    vars = { size = 1, rack = "", kind = "", nested = "{{ vars.rack }}" }
    secrets = { token = "host-cmd:echo never" }
    groups = { gpu = { vars = { kind = "gpu" } } }
    hosts = { bot = { vars = { rack = "r1" } } }
"""


def note(name, text="", **more):
    return step("note", id=name, name=name, text=text, **more)


@pytest.fixture
def bake(write, tmp_path, no_commands):
    def bake(*steps, groups=(), variables=(), files=None, applying=True):
        config = Config(write(TOP + "".join(steps), {"roles/note.py": NOTE, **(files or {})}))
        job = _bake_job(PlanBake, config.recipe(groups, variables, for_unlisted=False)[0])
        run = Run(job.config, tmp_path, tmp_path / "state", Events(), applying=applying, baking=True)
        engine = BakingEngine(run, job.host_variables, knows_groups=job.knows_groups)
        engine.error, engine.config = engine.run().error, job.config
        return engine

    return bake


@pytest.mark.parametrize(
    "written",
    [
        {"text": "{{ secrets.token | default('') }}"},
        {"text": "{{ facts.ipv4 | default('') }}"},
        {"text": "{{ facts['cpus'] }}"},
        {"text": "{{ inventory_hostname | default('') }}"},
        {"text": "{{ vars.nested }}"},
        {"text": "{{ vars.kind }}"},
        {"text": "{% ansible %}{{ rack }}"},
        {"text": "own name"},
        {"when": "'gpu' not in groups"},
        {"when": "facts.machine_id"},
        {"each": "{{ facts.gpus }}"},
    ],
    ids=str,
)
def test_what_is_of_one_host_is_left_and_the_rest_is_baked(bake, written):
    baked = bake(note("own", **written), note("shared", "{{ vars.size }} {{ facts.os.id }} {{ facts.arch }}"))
    assert (baked.error, list(baked.left)) == (None, ["own"])


def test_a_group_or_a_variable_that_is_given_is_the_same_on_every_clone(bake):
    steps = note("a", "{{ vars.kind }}", when="'gpu' in groups"), note("b", "{{ vars.rack }}")
    assert list(bake(*steps, groups=["gpu"]).left) == ["b"]
    assert list(bake(*steps, variables=["rack=r2"]).left) == ["a"]


def test_what_depends_on_a_left_step_is_left(bake):
    inner = note("inner", path="/srv/inner") + step("capture", var="seen", run="true")
    baked = bake(
        note("ci", "{{ secrets.token }}", path="/srv/a"),
        '[[step]]\ninclude = "inner.toml"\nwhen = "facts.gpus"\nid = "include"\n',
        note("below", path="/srv/a/b"),
        note("beside", path="/srv/ab"),
        note("elsewhere", "cat /opt/srv/a"),
        note("reads", "cat '/srv/inner'"),
        note("captured", "{{ vars.seen }}"),
        note("watcher", watch=["inner"]),
        note("its watcher", watch=["watcher"]),
        note("owned", lacks="ci"),
        note("drop-in", "{{ secrets.token }}", path="/etc/systemd/system/runner.service.d/token.conf"),
        note("its unit", "runner.service"),
        note("another unit", "myrunner.service"),
        files={"inner.toml": inner},
    )
    assert baked.error is None
    by_path, by_watch = ["below", "reads", "drop-in", "its unit"], ["watcher", "its watcher"]
    assert baked.left.keys() == {"ci", "include", "captured", "owned", *by_path, *by_watch}


def test_a_mistake_fails_the_bake_although_a_step_was_left(bake):
    assert "no user `typo`" in bake(note("ci", "{{ secrets.token }}"), note("b", lacks="typo")).error
    nameless = step("file", path="/srv/token", content="{{ secrets.token }}")
    assert "no user `typo`" in bake(nameless, note("b", lacks="typo")).error


def test_what_only_a_left_command_could_make_is_unproven_but_not_what_a_plan_has_yet_to_make(bake):
    command = step("command", id="c", run="true", creates="/srv/c", when="facts.machine_id")
    assert list(bake(command, note("user", "new"), note("b", lacks="ci"), applying=False).left) == ["c"]
    assert bake(command, note("b", lacks="typo")).unproven == {"b"}


def test_a_step_that_an_earlier_try_applied_may_not_be_left_or_dropped(bake):
    key, other = note("key", "made"), note("other", "made")
    assert bake(key, other).strays() == bake(key, other).strays() == []
    assert bake(note("key", "made", when="facts.machine_id"), other).strays() == bake(other).strays() == ["key"]


def test_a_left_watcher_is_still_owed_the_run_for_what_was_baked(bake, tmp_path):
    config = bake(note("baked", "new"), note("watcher", "{{ facts.hostname }}", watch=["baked"])).config
    heard = []
    Engine(Run(config, tmp_path, tmp_path / "state", Events(heard.append), applying=True)).run()
    assert [event.description for event in heard if hasattr(event, "description")] == ["watcher"]


def test_workers_are_known_before_their_steps_unless_a_host_names_them(bake):
    def worker(unit, **more):
        return step("worker", name="a", unit=unit, own_stop_waits=True, when="facts.cpus > 9999", **more)

    steps = worker("a-{{ vars.size }}"), worker("{{ facts.hostname }}"), '[[step]]\ninclude = "i.toml"\neach = [1, 2]\n'
    baked = bake(*steps, files={"i.toml": worker("b@{{ item }}.service")})
    assert baked.workers() == ["a-1.service", "b@1.service", "b@2.service"]

import pytest

from hostagent import Failure
from hostagent.controller.config.load import Config
from hostagent.controller.config.selection import select
from hostagent.testing import step

# It keeps a value in the host's state, in the test's own folder.
KEEP = """
    from dataclasses import dataclass
    from functools import partial
    from typing import Any
    from hostagent import *

    @dataclass(frozen=True, kw_only=True)
    class Keep(Role):
        name: str
        value: Any = 1
        watch: tuple[str, ...] = ()
        fault: str = ""

        def changes(self, host):
            if self.fault == "raise":
                raise Failure("it broke.", "Mend it.")
            if self.fault == "bug":
                {}["oops"]
            if self.fault == "missing":
                raise Missing("there is no user `bot`.")
            if self.fault == "require":
                yield Require("pigs fly", lambda: False)
            if host.triggered:
                yield Change("restart", lambda: None)
            if self.fault == "undone" or host.recall(self.name) != self.value:
                yield Change(f"{self.name}={self.value!r}", partial(host.remember, self.name, self.value))
"""


@pytest.fixture
def run(engine):
    def run(*steps, top="", **options):
        text = "".join(
            "[[step]]\n" + ("" if "include" in step else "role = 'keep'\n") + step.replace("; ", "\n") + "\n"
            for step in steps
        )
        return engine(text + top, {"keep": KEEP}, **options)

    return run


def changes(record):
    return [change for step in record.steps.values() for change in step.changes]


def test_plan_changes_nothing_and_a_second_run_changes_nothing(run):
    assert [
        run("name = 'a'", command=command).status for command in ("plan", "plan", "provision", "provision", "plan")
    ] == [
        *["changed"] * 3,
        *["ok"] * 2,
    ]


def test_the_first_failure_ends_the_run_unless_it_only_warns(run):
    record = run("name = 'a'; fault = 'raise'; on_failure = 'warn'", "name = 'b'; fault = 'raise'", "name = 'c'")
    assert record.statuses == {"keep a": "warned", "keep b": "failed"}
    assert record.error == "keep b: it broke. Mend it."


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("undone", "the change did not hold"),
        ("require", "required, but not so: pigs fly"),
        ("bug", "KeyError: 'oops' (keep.py, line"),
    ],
)
def test_a_role_that_does_not_get_there_fails(run, fault, said):
    assert said in run(f"name = 'a'; fault = '{fault}'").error


def test_plan_excuses_what_an_earlier_change_may_bring(run):
    record = run("name = 'a'", "name = 'b'; fault = 'missing'", "name = 'c'; fault = 'require'", command="plan")
    assert (record.status, changes(record)) == (
        "changed",
        ["a=1", "depends on earlier steps: there is no user `bot`.", "c=1"],
    )
    assert run("name = 'b'; fault = 'missing'", command="plan").status == "failed"


def test_each_when_and_step_variables(run):
    record = run(
        "name = '{{ item }}'; value = '{{ vars.n * 2 }}'; each = '{{ vars.keys }}'; when = 'item != \"y\"'; vars = { n = 4 }",
        "name = 'z'; value = '{{ vars.n }}'",
        "name = 'never'; when = false",
        top="[vars]\nn = 1\nkeys = ['x', 'y']",
    )
    assert changes(record) == ["x=8", "z=1"]
    assert list(record.statuses.values()) == ["changed", "skipped", "changed", "skipped"]


def test_every_watcher_gets_its_run_once(run):
    def steps(value, fault=""):
        return (
            f"id = 'a'; name = 'a'; value = {value}",
            "name = 'b'; watch = ['a']",
            f"name = 'c'; watch = ['a']; fault = '{fault}'",
        )

    run(*steps(1))
    assert changes(run(*steps(2, "raise"))) == ["a=2", "restart"]
    assert run(*steps(2)).statuses == {"a": "ok", "keep b": "ok", "keep c": "changed"}
    assert changes(run(*steps(2))) == []


def test_a_file_included_twice_watches_only_itself(run, tmp_path):
    (tmp_path / "one.toml").write_text(
        "[[step]]\nrole = 'keep'\nid = 'conf'\nname = '{{ item }}'\nvalue = '{{ vars[item] }}'\n"
        "[[step]]\nrole = 'keep'\nname = 'user of {{ item }}'\nwatch = ['conf']\n"
    )
    steps = "include = 'one.toml'; each = ['x', 'y']", "name = 'outside'; watch = ['conf']"
    run(*steps, top="[vars]\nx = 1\ny = 1")
    changed = [name for name, status in run(*steps, top="[vars]\nx = 2\ny = 1").statuses.items() if status == "changed"]
    assert changed == ["conf [x]", "keep user of x", "keep outside"]


CHOICE = (
    "id = 'conf'; name = 'conf'",
    "id = 'reload'; name = 'reload'; watch = ['conf']",
    "name = 'after'; watch = ['reload']",
    "name = '{{ item }}'; each = ['ann', 'bob']",
    "id = 'key'; name = 'key {{ item }}'; each = ['x', 'y']",
    "name = 'on {{ facts.arch[:0] }}it'",
    "id = 'site'; include = 'site.toml'; each = ['p', 'q']",
    "name = 'a, b'",
    "name = 'twice'",
    "name = 'twice'",
)
SITE = """
step = [
    { role = 'keep', id = 'page', name = 'page {{ item }}' },
    { role = 'keep', name = 'serve {{ item }}', watch = ['page'] },
]
"""


@pytest.mark.parametrize(
    ("only", "skip", "ran"),
    [
        ("conf", None, "conf|reload|keep after"),
        ("conf", "reload", "conf"),
        ("keep bob, key [y]", None, "keep bob|key [y]"),
        ("key", None, "key [x]|key [y]"),
        ("key [*]", "key [x]", "key [y]"),
        ("keep on it", None, "keep on it"),
        ("page [q]", None, "page [q]|keep serve q"),
        ("site [p]", None, "page [p]|keep serve p"),
        ("keep a, b", None, "keep a, b"),
        ("keep twice (2)", None, "keep twice (2)"),
        ("keep twice*", "keep twice", "keep twice (2)"),
        (None, "keep *,site,key", "conf|reload"),
    ],
)
def test_only_and_skip_choose_by_id_and_bring_the_watchers(run, tmp_path, only, skip, ran):
    (tmp_path / "site.toml").write_text(SITE)
    statuses = run(*CHOICE, only=only, skip=skip).statuses
    assert [name for name, status in statuses.items() if status != "skipped"] == ran.split("|")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"only": "cnof"}, "Did you mean `conf`"),
        ({"skip": "key [z]"}, r"no step has the id `key \[z\]`"),
        ({"skip": "keep eve"}, "no step has the id"),
        ({"only": " ,"}, "is empty"),
        ({"only": "conf", "skip": "c*"}, "leaves no step"),
    ],
)
def test_a_choice_that_names_nothing_is_refused_before_any_step(run, tmp_path, flags, said):
    (tmp_path / "site.toml").write_text(SITE)
    with pytest.raises(Failure, match=said):
        run(*CHOICE, **flags)


def test_an_id_that_only_the_host_could_rule_out_gives_a_note(run):
    record = run("name = 'on {{ facts.arch }}'", only="keep on mars")
    assert record.notes == ["--only keep on mars names no step that this host runs"] and not changes(record)


def test_a_skipped_watcher_still_gets_its_run_later(run):
    run(*CHOICE[:2])
    steps = CHOICE[0] + "; value = 2", CHOICE[1]
    assert [changes(run(*steps, skip=skip)) for skip in ("reload", None, None)] == [["conf=2"], ["restart"], []]


def test_an_id_that_holds_the_hosts_name_is_chosen_host_by_host(write):
    steps = step("directory", path="/{{ inventory_hostname }}") + step("directory", path="/all")
    config = Config(write("hosts = { a = {}, b = {} }\n" + steps))
    configs = config.for_hosts(config.inventory.select(["all"]))
    for name in "ab":
        for flags in (f"directory /{name}", None), (None, f"directory /{name}"):
            assert config.steps[0]["place"] in select(configs, config.roles, *flags)["candidates"]


def test_the_items_of_a_captured_list_are_not_taken_for_its_default(write):
    steps = step("capture", var="names", run="echo b") + step(
        "user", name="{{ item }}", each="{{ vars.names.split() }}"
    )
    config = Config(write("vars.names = 'a'\nhosts.here = {}\n" + steps))
    configs = config.for_hosts(config.inventory.select(["all"]))
    for flags in (None, "user a"), ("user b", None):
        assert len(select(configs, config.roles, *flags)["candidates"]) == 2

import pytest

from hostagent import Failure
from hostagent.agent.engine.templates import render
from hostagent.controller.config.inventory import Inventory, Target
from hostagent.controller.config.load import Config

ROLE = """
    from dataclasses import dataclass
    from hostagent import Role

    @dataclass(frozen=True, kw_only=True)
    class Greet(Role):
        def changes(self, host):
            host.note("%s")
            yield from ()
"""


def file_step(tmp_path, content, more=""):
    return f'[[step]]\nrole = "file"\npath = "{tmp_path}/it"\ncontent = "{content}"\n{more}\n'


def warnings(path):
    Config(path, (said := []).append).for_hosts([Target("here")])
    return said


@pytest.mark.parametrize(
    ("key", "said"), [("uid", "Choose from"), ("whne", "`when`?"), ("on-failure", "`on_failure`?")]
)
def test_a_key_of_the_step_is_suggested_only_for_its_own_letters(write, key, said):
    with pytest.raises(Failure) as refusal:
        Config(write(f'[[step]]\nrole = "service"\nname = "a"\n{key} = 1200'))
    assert said in refusal.value.fix and "`id`" not in refusal.value.fix


def test_a_variable_that_nothing_declares_or_uses_is_warned_of(write, tmp_path):
    inventory = '[groups.big]\nvars = { jbos = 8, jobs = "{{ vars.cores }}" }\n[hosts]\na = { vars = { cores = 1 } }'
    (said,) = warnings(write(file_step(tmp_path, "{{ vars.jobs }}", f"[vars]\njobs = 1\n{inventory}")))
    assert said == "[groups.big] sets `jbos`, which nothing declares or uses. Did you mean `jobs`?"


@pytest.mark.parametrize(("template", "warned"), [("a\n{# a note #}\n", True), ("${#a[@]} ${b#} #}\n", False)])
def test_a_jinja_comment_in_a_template_is_warned_of(write, template, warned):
    said = warnings(write('[[step]]\nrole = "file"\npath = "/a"\ntemplate = "a.j2"', {"a.j2": template}))
    assert ["a.j2, line 2" in each for each in said] == [True] * warned


def test_roles_beside_an_included_file_travel_with_the_others(write, tmp_path):
    files = {f"{name}/steps.toml": '[[step]]\nrole = "greet"' for name in "ab"} | {"a/roles/greet.py": ROLE % "a"}
    path = write('[[step]]\ninclude = "a/steps.toml"\n[[step]]\ninclude = "b/steps.toml"', files)
    assert Config(path).for_hosts([Target("here")]).files == {"roles/greet.py": tmp_path / "a/roles/greet.py"}
    write(path.read_text(), {"b/roles/greet.py": ROLE % "b"})
    with pytest.raises(Failure, match="have the same name, and differ"):
        Config(path)
    write(path.read_text(), {"roles/greet.py": ROLE % "main"})
    assert Config(path).for_hosts([Target("here")]).files == {"roles/greet.py": tmp_path / "roles/greet.py"}


def test_roles_beside_an_included_file_never_replace_a_built_in_one(write, tmp_path):
    files = {"a/steps.toml": file_step(tmp_path, "a"), "a/roles/file.py": "broken"}
    path = write('[[step]]\ninclude = "a/steps.toml"', files)
    assert Config(path).for_hosts([Target("here")]).files == {}
    write(path.read_text(), {"a/steps.toml": '[[step]]\nrole = "greet"', "a/roles/greet.py": ROLE % "a"})
    with pytest.raises(Failure, match="would replace the built-in"):
        Config(path)


def test_work_that_multiplies_is_refused_with_its_limit(write):
    with pytest.raises(Failure, match="1,000,000 times"):
        render("{% for a in range(20000) %}{% for b in range(20000) %}x{% endfor %}{% endfor %}", {})
    step = '[[step]]\nrole = "directory"\npath = "/{{ item }}"\neach = "{{ range(20000) }}"\n'
    with pytest.raises(Failure, match=r"step 6.*more than 100,000 times"):
        Config(write(step * 200)).for_hosts([Target("here")])
    with pytest.raises(Failure, match="at most 2,000 globs"):
        Inventory.read({"hosts": {"bot-[1:10000]": {}}}).select([f"bot-{number}*" for number in range(10_000)])

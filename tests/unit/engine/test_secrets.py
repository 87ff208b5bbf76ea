import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostagent import Failure
from hostagent.agent.engine.events import Events
from hostagent.agent.engine.run import Run
from hostagent.agent.engine.secrets.masking import Mask
from hostagent.agent.engine.walk import Engine
from hostagent.controller.config.inventory import Target
from hostagent.controller.config.load import Config
from hostagent.testing import step

MARKED = 'M4RKED it\'s "7f3a9c1e"/é'


@given(st.text(st.characters(codec="utf-8", exclude_characters="*"), min_size=10).filter(str.strip), st.text())
def test_no_masked_text_holds_the_secret(secret, around):
    mask = Mask()
    mask.add(secret)
    assert secret not in mask(around + secret + around + secret)


def test_what_programs_make_of_a_secret_is_masked_too():
    mask = Mask()
    for secret in MARKED, "first line\nsecond line", "pass":
        mask.add(secret)
    for shown in json.dumps(MARKED), repr(MARKED), f"`echo {MARKED[:9]}...`", MARKED[:12], "a second line":
        assert "***" in mask(shown) and "M4R" not in mask(shown)
    assert mask(base64.b64encode(MARKED.encode()).decode()).rstrip("=") == "***"
    assert mask("the password is pass") == "the password is ***"


@pytest.fixture
def provision(write, tmp_path, monkeypatch):
    """The real engine, with real commands, on the test's folder. Gives its error, and all that it said and kept."""
    monkeypatch.setenv("TOKEN", MARKED)

    def run(steps, command="provision"):
        config = Config(
            write('[secrets]\nit = "env:TOKEN"\nunused = "env:UNSET"\n' + steps.replace("HERE", str(tmp_path)))
        )
        own, events = config.for_hosts([Target("here")]).by_host["here"], []
        error = (
            Engine(Run(own, tmp_path, tmp_path / "state", Events(events.append), command == "provision")).run().error
        )
        kept = [f"{path} {path.is_file() and path.read_text()}" for path in (tmp_path / "state").rglob("*")]
        return error, str([error, events, kept])

    return run


def test_a_secret_reaches_its_file_and_no_diff_or_backup_even_after_it_changes(provision, tmp_path, monkeypatch):
    step = '[[step]]\nrole = "file"\npath = "HERE/it"\ncontent = "%s"'
    assert "M4R" not in provision(step % "{{ secrets.it }}")[1] and (tmp_path / "it").read_text() == MARKED
    monkeypatch.setenv("TOKEN", "the next secret")
    for content in "{{ secrets.it | upper }}", "nothing secret":
        for command in "plan", "provision":
            said = provision(step % content, command)[1]
            assert "M4R" not in said and "NEXT" not in said
    assert "-nothing secret" in provision(step % "plain")[1]


JOBS = '[[step]]\nrole = "line"\npath = "HERE/it"\ncreate = true\nmatch = "^JOBS"\nline = "JOBS=%d"\n'


TOKEN = '[[step]]\nrole = "line"\npath = "HERE/it"\nmatch = "^TOKEN"\nline = "TOKEN={{ secrets.it }}"\n'


ECHO = '[[step]]\nrole = "command"\nrun = "echo {{ secrets.it | quote }} >> HERE/it; touch HERE/ran"\ncreates = "HERE/ran"\n'


@pytest.mark.parametrize(
    ("writer", "later", "value"),
    [(TOKEN, TOKEN, MARKED), (TOKEN, TOKEN, "the next secret"), (TOKEN, "", MARKED), (ECHO, ECHO, MARKED)],
    ids=["same", "replaced", "step-removed", "by-a-command"],
)
def test_another_step_neither_shows_nor_copies_a_file_with_a_secret(
    provision, tmp_path, monkeypatch, writer, later, value
):
    assert provision(JOBS % 1 + writer)[0] is None
    monkeypatch.setenv("TOKEN", value)
    for command in "plan", "provision":
        error, said = provision(JOBS % 2 + later, command)
        assert error is None and "no diff: the file holds a secret" in said and "M4R" not in said
    assert (tmp_path / "it").read_text().startswith("JOBS=2\n")
    assert "+plain" in provision('[[step]]\nrole = "file"\npath = "HERE/other"\ncontent = "plain"')[1]


def test_a_secret_that_the_first_release_wrote_stays_out_of_diffs(provision, tmp_path):
    (tmp_path / "it").write_text("JOBS=1\nTOKEN=M4RKED, and replaced since\n")
    (tmp_path / "state").mkdir()
    remembered = {f"secret in line {tmp_path}/it (2)": True}
    (tmp_path / "state/state.json").write_text(json.dumps({"schema": 1, "owed": {}, "remembered": remembered}))
    assert "M4R" not in provision(JOBS % 2 + TOKEN, "plan")[1]


@pytest.mark.parametrize(
    ("step", "mode"),
    [
        ('role = "file"\ncontent = "{{ secrets.it | upper }}"', 0o600),
        ('role = "file"\ncontent = "{{ secrets.it }}"\nmode = "0640"', 0o640),
        ('role = "line"\nline = "{{ secrets.it }}"\ncreate = true', 0o600),
        ('role = "file"\ncontent = "plain"', 0o644),
    ],
)
def test_a_new_file_with_a_secret_is_private(provision, tmp_path, step, mode):
    provision(f'[[step]]\npath = "HERE/it"\n{step}')
    assert (tmp_path / "it").stat().st_mode & 0o777 == mode


def test_a_secret_that_comes_as_an_item_is_one_too(provision, tmp_path, monkeypatch):
    step = '[[step]]\nrole = "file"\nid = "it"\neach = ["{{ secrets.it }}"]\npath = "HERE/it"\ncontent = "{{ item }}"'
    provision(step)
    monkeypatch.setenv("TOKEN", "the next secret")
    assert "M4R" not in provision(step)[1] and (tmp_path / "it").read_text() == "the next secret"


def test_a_command_gets_the_secret_but_its_output_id_and_arguments_do_not_show_it(provision, tmp_path):
    run = "echo {{ secrets.it | quote }} | tee HERE/it; cat /proc/$$/cmdline > HERE/arguments; exit 3"
    error, said = provision(f'[[step]]\nrole = "command"\nrun = "{run}"\ncreates = "HERE/never"')
    assert "exited 3:\n***" in error and "M4R" not in said + (tmp_path / "arguments").read_text()
    assert (tmp_path / "it").read_text() == MARKED + "\n"


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ('role = "check"\nrun = ["echo", "--token={{ secrets.it }}"]', "a secret would be in a command's arguments"),
        ('role = "directory"\npath = "HERE/{{ secrets.it }}"', "`path` holds a secret"),
        ('role = "tmpfs"\npath = "HERE/t"\nsize = "{{ secrets.it }}"', '"***" is not a size'),
    ],
)
def test_a_secret_is_refused_where_others_could_read_it(provision, step, cause):
    error, said = provision(f"[[step]]\n{step}", "plan")
    assert cause in error and "M4R" not in said


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('secrets.it = "M4RKED"', "does not say where a secret is kept"),
        ('secrets.it = "env:UNSET"', "UNSET is not set here"),
        ('secrets.its = "file:/a"', "Did you mean `its`?"),
        ('secrets.it = "env:HOME"\n[[step]]\nrole = "bootstrap"', "so `bootstrap` cannot have it"),
    ],
)
def test_a_wrong_secret_is_refused_before_any_host_is_touched(write, text, said):
    with pytest.raises(Failure) as refusal:
        Config(write(text + '\n[[step]]\nrole = "check"\nrun = "{{ secrets.it }}"')).for_hosts([Target("here")])
    assert said in str(refusal.value) and "M4R" not in str(refusal.value)


def test_captured_output_is_text_and_a_plan_waits_for_it(provision, tmp_path):
    steps = """
        [[step]]
        role = "file"
        path = "HERE/in"
        content = "{% raw %}{{ 1 + 1 }}{% endraw %}\\n"
        [[step]]
        role = "capture"
        var = "found"
        run = "cat HERE/in"
        [[step]]
        role = "file"
        path = "HERE/out"
        content = "<{{ vars.found }}>"
    """
    error, said = provision(steps, "plan")
    assert error is None and "depends on earlier steps: `content`: `vars.found` is not captured yet" in said
    assert provision(steps)[0] is None and (tmp_path / "out").read_text() == "<{{ 1 + 1 }}>"
    assert "exited 4" in provision('[[step]]\nrole = "capture"\nvar = "a"\nrun = "exit 4"')[0]


def with_secret(write, reference):
    return Config(write(f"[secrets]\nit = {json.dumps(reference)}\nunused = 'cmd:false'\n" + SECRET_FILE))


SECRET_FILE = "[[step]]\nrole = 'file'\npath = '/x'\ncontent = '{{ secrets.it }}'\n"


def test_a_failed_command_shows_its_errors_and_never_its_output(write):
    with pytest.raises(Failure, match="the secret `it`: its command exited 3:\nno key") as failure:
        with_secret(write, "cmd:echo half; echo no key >&2; exit 3").for_hosts([Target("here")])
    assert "half" not in str(failure.value)


def test_a_bundle_refuses_a_command_of_this_machine_without_running_it(write, tmp_path):
    with pytest.raises(Failure, match="read where the command is typed"):
        with_secret(write, "cmd:touch ran").recipe((), (), for_unlisted=True)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("reference", "said"),
    [
        ("host-cmd:echo HALF | tr A-Z a-z; echo sealed >&2; false", "its command exited 1:\nsealed"),
        ("host-cmd:printf '\\377'", "is not UTF-8"),
        ("cmd:true", "is empty"),
        ("cmd:echo {{ facts.hostname }}", "cannot use facts"),
    ],
)
def test_a_command_that_gives_no_secret_fails_the_step(write, tmp_path, reference, said):
    own = with_secret(write, reference).for_hosts([Target("here")]).by_host["here"]
    error = Engine(Run(own, tmp_path, tmp_path / "state", Events(), False)).run().error
    assert said in error and "half" not in error


@pytest.mark.parametrize(
    ("output", "part"),
    [
        ('{"data": {"user": "postgres", "keys": ["hunter2-hunter2"]}}', "(secrets.it | from_json).data['keys'][0]"),
        ('{"key": "aHVudGVyMi1odW50ZXIy"}', "(secrets.it | from_json).get('key') | b64decode"),
        ("key: hunter2-hunter2", "secrets.it | regex_replace('key: ')"),
        ('{"a": {"key": "hunter2-hunter2"}}', "(secrets.it | from_json | string)[15:30]"),
        ("key: hunter2-hunter2", "secrets.it | regex_search('hunt.*')"),
        ("postgres:hunter2-hunter2", "secrets.it | split(':') | last"),
    ],
)
def test_what_a_filter_takes_out_of_a_secret_is_masked_too(write, tmp_path, output, part):
    steps = step("command", run=f"echo {{{{ {part} }}}}; false", unless="false")
    config = Config(write(f"secrets.it = 'cmd:cat out'\n{steps}", {"out": output}))
    own, heard = config.for_hosts([Target("here")]).by_host["here"], []
    ending = Engine(Run(own, tmp_path, tmp_path / "state", Events(heard.append), True)).run()
    assert "echo ***" in ending.error and "hunter2" not in repr([ending, heard])


@pytest.mark.parametrize("user", ["", "a", "ab"])
def test_a_secret_inside_a_longer_base64_text_is_masked(user):
    (mask := Mask()).add(secret := "s3cr3t-Tok/en+9911xyz")
    before, hidden, after = mask(base64.b64encode(f"{user}:{secret}@host".encode()).decode()).partition("***")
    assert hidden and len(before) <= 8 and len(after) <= 12

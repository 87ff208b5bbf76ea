import pytest

from hostagent import Failure
from hostagent.agent.engine.scope import host_scope
from hostagent.controller.config.inventory import Target
from hostagent.controller.config.load import Config

pytestmark = pytest.mark.usefixtures("no_commands")


STEP = '[[step]]\nrole = "directory"\npath = "/a"\n'


def includes(count, each):
    return {f"{n}.toml": f'[[step]]\ninclude = "{n + 1}.toml"\n' * each for n in range(count)} | {f"{count}.toml": STEP}


@pytest.mark.parametrize(
    ("text", "files", "said"),
    [
        ("#" * (8 << 20) + "\n", {}, "larger than 8 MiB"),
        ('[[step]]\ninclude = "0.toml"', includes(25, 1), "nested more than 20 deep"),
        ('[[step]]\ninclude = "0.toml"', includes(18, 10), "more than 20,000 steps"),  # 10**18 in all
        ('[hosts]\n"a[0:999999999]-[0:999999999]" = {}', {}, "more than 20,000 hosts"),
        ('[hosts]\n"a[1:20000]" = {}\n"b[1:20000]" = {}', {}, "more than 20,000 hosts"),
        (f"a = {'[' * 100_000}", {}, "nested more than 50 deep"),
        (f"[vars]\na = {'[' * 300}{']' * 300}", {}, "nested more than 50 deep"),
        (f"[vars]\na = '{{{{ {'[' * 500}{']' * 500} }}}}'", {}, "nested too deeply"),
    ],
    ids=["size", "depth", "steps", "range", "ranges", "brackets", "closed-brackets", "brackets-in-a-template"],
)
def test_a_configuration_past_a_limit_is_refused_before_it_is_spelt_out(write, text, files, said):
    with pytest.raises(Failure, match=said):
        Config(write(text, files))


FOLDER = '[[step]]\nrole = "directory"\npath = "/a"\n'


FILE = '[[step]]\nrole = "file"\npath = "/a"\n'


def jobs(path, *assignments, targets=None):
    return Config(path).for_hosts(targets or [Target("here")], assignments)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[[step]]\nrole = "file', "is not valid TOML"),
        ("[[step]]\nrole = \u201cfile\u201d", "U+201C"),
        ('[step]\nrole = "file"', "double brackets"),
        ('[[steps]]\nrole = "file"', "Did you mean `step`?"),
        ('[[step]]\nRole = "file"', "Write `Role` as `role`"),
        ("", "has no steps"),
        ('[[step]]\nrole = "tmpsf"', "step 1 (tmpsf): there is no role `tmpsf`. Did you mean `tmpfs`?"),
        (
            FOLDER + FOLDER + 'onwer = "x"',
            "step 2 (directory): the role `directory` has no parameter `onwer`. Did you mean `owner`?",
        ),
        ('[[step]]\nrole = "directory"', "`path` is missing"),
        (FOLDER + "mode = 755", "`mode`: 755 is not a mode"),
        (FOLDER + "mode = 755\nwhen = false", "is not a mode"),
        (FOLDER + 'mode = "{{ vars.m }}"\n[vars]\nm = "rwx"', '"rwx" is not a mode'),
        (FOLDER + 'owner = "{{ vars.ownr }}"\n[vars]\nowner = "x"', "Did you mean `owner`?"),
        (FOLDER + 'owner = "{{ facts.hostnme }}"', "Did you mean `hostname`?"),
        (FOLDER + 'owner = "{{ vars.x"', "bad template"),
        (FOLDER + 'when = "vars.nothing"', "`nothing` is not defined"),
        (FOLDER + 'owner = "{{ facts.hostname }}-{{ vars.nope }}"', "`nope` is not defined"),
        (FILE + 'source = "motd/{{ facts.hostname }}.txt"', "no file matches motd/*.txt"),
        ('[[step]]\nrole = "benchmark"\ngpu = -1', "is not a list of GPUs"),
        ('[[step]]\nrole = "benchmark"\nengine = "kvikio"\ntarget = "host"', "cannot measure into host memory"),
        (FOLDER + 'each = "a"', "not a list"),
        (FOLDER + 'on_failure = "ignore"', '"warn" or "stop"'),
        (FOLDER + 'id = "x"\n' + FOLDER + 'id = "x"', "already has the id"),
        ('[[step]]\nrole = "packages"\ninstall = "git"', 'Write it in brackets: ["git"]'),
        ('[[step]]\nrole = "packages"\ninstall = "git, make"', 'Write it in brackets: ["git", "make"]'),
        ('[[step]]\nrole = "cleanup"\npath = "/b"\nkeep = ["cache, *.keep"]', "Give each name its own quotes"),
        ('[[step]]\nrole = "cleanup"\npath = "/b"\nkeep = ["tools "]', "a space at its edge"),
        ('[[step]]\nrole = "cleanup"\npath = "/root/.ssh"', "never cleaned"),
        ('[[step]]\nrole = "packages"\ninstall = ["git curl"]', "not a package name"),
        ('[[step]]\nrole = "service"\nname = "a"\nwatch = ["later"]\n' + FOLDER + 'id = "later"', "no earlier step"),
        ('[[step]]\nrole = "command"\nrun = "ls"', "safe to run twice"),
        ('[[step]]\nrole = "check"\nrequire = ["libio"]', "Did you mean `libaio`?"),
        ('[[step]]\nrole = "benchmark"\nfloor = { seq4m = 1 }', "Did you mean `seq_4m`?"),
        (FILE + 'source = "gone.txt"', "gone.txt does not exist"),
        (FILE + 'source = "{{ facts.hostname }}"', "could name any file"),
        ('[[step]]\ninclude = "preset:bench"', "Did you mean `bench-host`?"),
        ('[[step]]\ninclude = "hostagent.toml"', "includes itself"),
        (FOLDER + "[hosts]\nbot.example.org = {}", "in double quotes"),
        (FOLDER + '[hosts]\n"a[1:2]" = {}\na2 = {}', "lists a2 twice"),
        (FOLDER + '[hosts]\n"a[1:999999]" = {}', "more than 20,000 hosts"),
        (FOLDER + '[hosts]\na = { group = "x" }', "Did you mean `groups`?"),
    ],
)
def test_what_is_wrong_is_refused_with_its_place_and_fix(write, text, said):
    with pytest.raises(Failure) as refusal:
        jobs(write(text))
    assert said in str(refusal.value) and "hostagent.toml" in str(refusal.value)


def test_a_step_that_may_not_run_may_use_what_is_not_defined(write):
    assert jobs(write(FOLDER + 'owner = "{{ vars.gpu_user }}"\nwhen = "facts.gpus"')).by_host["here"].steps


def test_a_byte_order_mark_and_windows_line_ends_change_nothing(write):
    path = write(FILE + 'content = """\none\ntwo\n"""\n')
    clean = jobs(path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert jobs(path) == clean
    path.write_text(FOLDER, encoding="utf-16")
    with pytest.raises(Failure, match="Save it as UTF-8"):
        jobs(path)


def test_variables_from_weakest_to_strongest(write):
    path = write(
        """
        vars = { bench_size = "2G", a = "file", b = "file", c = "file", d = "file", more = ["x"] }
        step = [{ include = "common.toml" }, { include = "preset:bench-host" }]
        groups.g.vars = { b = "group", c = "group", d = "group" }
        hosts.h = { groups = ["g"], vars = { c = "host", d = "host", more = "{{ vars.more + ['y'] }}" } }
        """,
        {"common.toml": 'vars = { a = "included", bench_dir = "/included" }'},
    )
    job = jobs(path, "d=flag", targets=Config(path).inventory.select(["h"])).by_host["h"]
    names = "bench_engine", "bench_dir", "bench_size", "a", "b", "c", "d", "more"
    assert list(map(host_scope(job).variable, names)) == [
        "auto",
        "/included",
        "2G",
        "file",
        "group",
        "host",
        "flag",
        ["x", "y"],
    ]


@pytest.mark.parametrize(
    ("default", "text", "value"),
    [
        ("1", "16", 16),
        ("1.5", "2.5", 2.5),
        ("true", "False", False),
        ("'a'", "007", "007"),
        ("'a'", "x=y, z", "x=y, z"),
        ("[1]", "2, 3", [2, 3]),
        ("[]", '["a,b"]', ["a,b"]),
        ("{}", "{ a = 1 }", {"a": 1}),
    ],
)
def test_an_override_has_the_type_of_its_default(write, default, text, value):
    found = jobs(write(f"{FOLDER}[vars]\nv = {default}"), f"v={text}").by_host["here"].vars[-1]["v"]
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("assignment", "said"), [("jobs=many", "not a whole number"), ("job=1", "`jobs`?"), ("jobs", "name=value")]
)
def test_a_bad_override_is_refused(write, assignment, said):
    with pytest.raises(Failure) as refusal:
        jobs(write(FOLDER + "[vars]\njobs = 1"), assignment)
    assert said in str(refusal.value)


def test_only_the_files_that_steps_name_travel(write):
    text = FILE + 'source = "a.txt"\n' + FILE + 'source = "per/{{ facts.hostname }}.conf"'
    files = dict.fromkeys(
        ["a.txt", "private.key", "per/x.conf", "per/y.bak", "roles/_mine.py", "roles/web/tasks.yml"], ""
    )
    assert set(jobs(write(text, files)).files) == {"files/a.txt", "files/per/x.conf", "roles/_mine.py"}


@pytest.mark.parametrize("each", ["range(10**9)", "[1] * 20001"])
def test_an_endless_each_is_refused(write, each):
    with pytest.raises(Failure, match="20,000"):
        jobs(write(f'[[step]]\nrole = "directory"\npath = "/a"\neach = "{{{{ {each} }}}}"'))

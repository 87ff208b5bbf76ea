"""What all commands share, and the small ones."""

import os
import subprocess
import sys

import pytest

from kit.cli import hostagent


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("provision", "hostagent init"),
        ("provision --preset bench-host", "--local"),
        ("plan --preset bench", "Did you mean `bench-host`?"),
        ("plan --preset bench-host --local --hosts a", "do not go together"),
        ("plan --preset bench-host --local --group gpus", "there is no group `gpus`"),
        ("plan --preset bench-host --local --var bench_size=big", "is not a size"),
        ("facts --parallel many", "whole number"),
        ("facts --rekey", "--rekey needs --hosts"),
        ("facts --ssh-config /nowhere", "there is no /nowhere"),
        ("facts --colour", "--colour"),
        ("doctor --check libio", "Did you mean `libaio`?"),
        ("roles --name fiel", "Did you mean `file`?"),
        ("bench --engine uring", "Did you mean `io_uring`?"),
        ("bench --threads 0", "--threads"),
        ("bench --size 80%", "percentage"),
        ("bench --seconds nan", "--seconds"),
        ("bench --dir /nowhere", "cannot make a scratch file in /nowhere"),
    ],
)
@pytest.mark.usefixtures("no_other_benchmark")
def test_bad_input_gives_one_message_and_one_json_document(tmp_path, arguments, said):
    run = hostagent(*arguments.split(), "--json", code=1, cwd=tmp_path)
    assert said in run.json["error"] and run.stderr == f"hostagent: {run.json['error']}\n"


@pytest.mark.parametrize("flags", [[], ["--preset", "bench-host"]])
def test_init_writes_a_valid_file_and_never_replaces_one(tmp_path, flags):
    hostagent("init", *flags, cwd=tmp_path)
    written = (tmp_path / "hostagent.toml").read_text()
    assert "no host is named" in hostagent("plan", code=1, cwd=tmp_path).stderr
    assert "already exists" in hostagent("init", code=1, cwd=tmp_path).stderr
    assert (tmp_path / "hostagent.toml").read_text() == written


def test_looking_defaults_to_this_machine():
    assert hostagent("facts", "--json").host["facts"]["kernel"] == os.uname().release
    assert {"last_run", "benchmark"} <= set(hostagent("status", "--json").host)
    checks = hostagent("doctor", "--json", code=None).host["checks"]
    assert len(checks) == 12 and all(check["fix"] for check in checks if check["status"] != "ok")


def test_roles_lists_a_users_own(write):
    role = 'from dataclasses import dataclass\nfrom hostagent import Role\n@dataclass(frozen=True, kw_only=True)\nclass Mine(Role):\n    "Do mine."\n    n: int = 3\n    "How many."\n'
    folder = write("", {"roles/mine.py": role}).parent
    assert "Do mine." in hostagent("roles", cwd=folder).stdout
    (parameter,) = hostagent("roles", "--name", "mine", "--json", cwd=folder).json["roles"][0]["parameters"]
    assert parameter == {"name": "n", "type": "integer", "required": False, "default": 3, "help": "How many."}
    assert "mine" in hostagent("schema", cwd=folder).json["properties"]["step"]["items"]["properties"]["role"]["enum"]


def test_a_team_adds_the_tasks_to_its_own_file(tmp_path):
    (tmp_path / "tasks.py").write_text(
        "import invoke, hostagent.tasks\nnamespace = invoke.Collection(hosts=hostagent.tasks.namespace)\n"
    )
    run = subprocess.run([sys.executable, "-m", "invoke", "hosts.facts"], cwd=tmp_path, capture_output=True, text=True)
    assert os.uname().release in run.stdout


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["provison"], "Did you mean `provision`?"),
        (["pod.chek"], "`pod.check`?"),
        (["plan", "--host", "a"], "`--hosts`?"),
    ],
)
def test_an_unknown_command_or_flag_gets_the_nearest(arguments, said):
    assert said in hostagent(*arguments, code=1).stderr


@pytest.mark.parametrize(
    "arguments", [["--help"], ["--list"], ["provision", "--help"], ["report", "--help"], ["roles"], ["roles", "health"]]
)
def test_a_reader_that_has_left_is_no_error(arguments):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([sys.executable, "-m", "hostagent", *arguments], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert done.stderr == b""

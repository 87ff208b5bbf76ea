"""`health` on this machine. Its own disks and log are left out, since they may hold anything."""

import os

import pytest

from hostagent.testing import step
from kit import cli
from tests import idle_machine

LEFT_OUT = ["file_systems", "xid", "io_errors", "nvme_health", "nvme_wear", "memory_errors"]


@pytest.fixture
def health(tmp_path):
    def health(*flags, code, before="", preexec_fn=None, **parameters):
        (tmp_path / "hostagent.toml").write_text(before + step("health", ignore=LEFT_OUT, **parameters))
        return cli.hostagent("health", *flags, code=code, cwd=tmp_path, preexec_fn=preexec_fn)

    return health


def test_the_exit_code_follows_the_verdict(health):
    assert (
        ": fit."
        in health(
            code=0, expect={"cpus": "{{ vars.cpus }}", "mounts": ["/"]}, before=f"[vars]\ncpus = {os.cpu_count()}\n"
        ).stdout
    )
    said = health("--json", code=2, expect={"gpus": 99}, commands={"slow": "sleep 600"}, timeout=3).host
    assert (said["status"], said["health"]["verdict"], said["health"]["action"]) == ("ok", "unfit", "replace")
    assert health("--json", code=1, commands={"slow": "sleep 600"}, timeout=3).host["health"]["verdict"] == "unknown"


@pytest.mark.parametrize(
    ("parameters", "said"),
    [
        ({"expect": {"gpu": 8}}, "Did you mean `gpus`"),
        ({"floor": {"gem": 1}}, "Did you mean `gemm`"),
        ({"ceiling": {"nose": 1}}, "Did you mean `noise`"),
        ({"floor": {"noise": 1}}, "`floor` names `noise`"),
        ({"interval": 0}, "above 0"),
    ],
)
def test_a_bad_step_is_refused(health, parameters, said):
    run = health(code=1, **parameters)
    assert said in run.stdout + run.stderr


def test_full_measures_again_before_a_floor_fails_and_learns(health, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    said = health(
        "--level",
        "full",
        "--json",
        "--learn",
        "learnt.toml",
        code=2,
        preexec_fn=idle_machine.for_a_command(tmp_path),
        dir=str(disk),
        size="8M",
        floor={"rand_4k": 10**9},
    ).host["health"]
    assert {each["name"]: each["status"] for each in said["checks"]} == {
        "seq_4m": "ok",
        "rand_64k": "ok",
        "rand_4k": "fail",
    }
    assert list(disk.iterdir()) == [] and "seq_4m = " in (tmp_path / "learnt.toml").read_text()
    learnt = cli.hostagent("health", "--config", "learnt.toml", "--json", code=None, cwd=tmp_path).host["health"]
    assert {each["name"]: each["status"] for each in learnt["checks"]}.items() >= {("cpus", "ok"), ("memory", "ok")}
    assert "--learn did not write it" in health("--learn", "hostagent.toml", code=1).stderr

"""The `pod` commands, on this machine alone."""

import json
import subprocess
import sys

from kit.cli import ROOT, hostagent


def test_bench_on_this_machine_ignores_the_modules_in_the_working_directory(tmp_path):
    (tmp_path / "statistics.py").write_text("raise SystemExit('mine')")
    installed = f"import sys; sys.path[0] = {str(ROOT)!r}; import hostagent.__main__"
    case = ["--dir", tmp_path, "--size=1M", "--block-size=1M", "--engine=posix", "--threads=1", "--seconds=0.01"]
    argv = [sys.executable, "-c", installed, "pod.bench", "--json", *case, "--repeats=1", "--lead=0.001"]
    answer = json.loads(subprocess.run(argv, cwd=tmp_path, capture_output=True).stdout)
    assert answer["hosts"][0]["error"] is None and answer["totals"][0]["mib_per_s"] > 0


def test_check_warns_of_a_broken_environment_and_of_data_behind_a_link(tmp_path):
    for folder in "code/venv", "disk":
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "code/venv/pyvenv.cfg").touch()
    (tmp_path / "code/data").symlink_to("../disk")
    run = hostagent("pod.check", "--json", "--home", tmp_path, "--folder", "code", "--folder", "code/data", code=None)
    (found,) = (it for it in run.host["checks"] if it["name"] == "folders")
    assert found["status"] == "warn"
    assert f"sync {tmp_path}/disk." in found["detail"] and "code/venv does not start" in found["detail"]


def test_a_mistyped_flag_fails_the_eval_too():
    assert hostagent("pod.env", "--typo", code=1).stdout == "false\n"

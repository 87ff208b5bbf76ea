"""A blank host becomes a benchmark host."""

import json
import shutil
import subprocess
import sys

import pytest

from kit.cli import ROOT

QUICK = ["--preset", "bench-host", "--var", "bench_size=32M", "--var", "bench_seconds=0.02"]
RESULTS = "/var/lib/hostagent/results"


def copy_checkout(target):
    listed = subprocess.run(["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT, capture_output=True, text=True)
    for name in listed.stdout.splitlines():
        if (ROOT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name)


def newest_result(host):
    return json.loads(host.sh(f"cat $(ls {RESULTS}/*.json | tail -n 1)"))


@pytest.mark.long
def test_the_readmes_command_as_a_user_with_sudo(boot):
    host = boot("trixie")
    host.add_user("dev", sudo="NOPASSWD: ALL")
    copy_checkout(host.root / "home/dev/hostagent")
    host.sh("chown -R dev: /home/dev")
    command = f"cd ~/hostagent; ./run provision --local {' '.join(QUICK)}"
    shown = host.sh(command, user="dev")
    assert "Debian 13" in shown and "rand_4k" in shown and "No GPU was found" in shown
    assert [result["verified"] for result in newest_result(host)["results"]] == [True] * 3
    assert (
        host.sh("systemctl show -P Result hostagent-bench; systemctl is-active hostagent-bench.timer")
        == "success\nactive"
    )
    assert json.loads(host.sh(f"{command} --json", user="dev"))["hosts"][0]["status"] == "ok"
    unprivileged = json.loads(host.sh("~/hostagent/run bench --size 8M --seconds 0.01 --json", user="dev"))
    assert [result["status"] for result in unprivileged["results"]] == ["ok"] * 3


@pytest.mark.long
@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_installed_hostagent_does_the_main_job(boot, tmp_path, source):
    """The wheel's host is like a container: no systemd, and no right to mount."""
    host = boot(systemd=source == "git")
    copy_checkout(checkout := tmp_path / "checkout")
    if source == "git":
        script = "git init -q; git add -A; git -c user.name=tests -c user.email=tests@example.org commit -qm all"
        subprocess.run(["sh", "-ec", script], cwd=checkout, check=True)
        package = f"git+file://{checkout}"
    else:
        subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, checkout], check=True)
        (package,) = tmp_path.glob("*.whl")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "venv/bin/python", "install", "-q", "--no-compile"]
    subprocess.run([*pip, package], check=True)
    shutil.rmtree(checkout)
    assert not [*tmp_path.glob("venv/lib/*/site-packages/roles"), *tmp_path.glob("venv/lib/*/site-packages/systemd")]

    argv = [tmp_path / "venv/bin/hostagent", "provision", *host.flags(), *QUICK]
    run = subprocess.run(argv, cwd="/", capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert [result["status"] for result in newest_result(host)["results"]] == ["ok"] * 3
    assert host.sh("systemctl is-enabled hostagent-bench.timer") == "enabled"
    if source == "wheel":
        assert "may not mount a tmpfs" in run.stdout and "the benchmark ran directly" in run.stdout
        assert "timer was not started" in run.stdout


@pytest.mark.long
def test_doctors_own_fixes_mend_the_host(any_host):
    names = "compiler,libaio,io_uring"
    any_host.sh("apt-get update; echo 'APT::Install-Recommends false;' > /etc/apt/apt.conf.d/lean")
    fixes = []
    while failed := [
        c for c in any_host.ask("doctor", "--check", names, code=None).host["checks"] if c["status"] == "fail"
    ]:
        for check in failed:
            assert check["fix"] not in fixes
            fixes.append(check["fix"])
            any_host.sh(check["fix"].removeprefix("Run: "))
    assert len(fixes) == 4

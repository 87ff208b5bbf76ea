"""What `startup-script` and `bundle` write. tests/system runs it."""

import email
import os
import random
import shutil
import subprocess

import pytest

from kit import cli

STEP = '[[step]]\nrole = "file"\npath = "/a"\nsource = "a"\n'


def shellcheck(script):
    if not shutil.which("shellcheck"):
        pytest.skip("shellcheck is not installed")
    checked = subprocess.run(["shellcheck", "-"], input=script, text=True, capture_output=True)
    assert checked.returncode == 0, checked.stdout


def test_llvm_buildbot_fits_with_room_to_spare_and_is_the_same_each_time(tmp_path):
    arguments = "startup-script", "--preset", "llvm-buildbot", "--cloud", "gce", "--on-failure", "poweroff"
    script = cli.hostagent(*arguments).stdout
    assert len(script.encode()) < 245_000
    assert script == cli.hostagent(*arguments, "--json", cwd=tmp_path).json["script"]
    shellcheck(script)


def test_ec2s_user_data_is_a_per_boot_part_that_pins_the_bundle(write, tmp_path):
    config = write("vars.size = 1\n" + STEP, {"a": "text"})
    made = cli.hostagent("bundle", "--config", config, "--out", tmp_path / "b.zip", "--json").json
    assert made["sha256"] in subprocess.run(["sha256sum", made["path"]], capture_output=True, text=True).stdout
    flags = "--cloud", "ec2", "--bundle-url", "s3://bots/b.zip", "--var", "size=2"
    text = cli.hostagent("startup-script", *flags, cwd=tmp_path).stdout
    (part,) = email.message_from_string(text).get_payload()
    assert len(text.encode()) < 16_000 and made["sha256"] in text
    assert part.get_content_type() == "text/x-shellscript-per-boot"
    shellcheck(part.get_payload())


@pytest.mark.parametrize(
    ("more", "flags", "said"),
    [
        ("", ["--cloud", "gce"], "and GCE takes 262,144. Upload what `hostagent bundle"),
        ("", ["--cloud", "ec2"], "give its address as --bundle-url"),
        ("", ["--cloud", "gcp"], "Did you mean `gce`?"),
        ("", ["--cloud", "ec2", "--bundle-url", "b.zip"], "Give the https://"),
        ("", ["--cloud", "gce", "--group", "none"], "there is no group `none`"),
        ('[[step]]\ninclude = "preset:buildbot-worker"', ["--cloud", "gce"], "no master is named"),
        ('[[step]]\nrole = "benchmark"', ["--cloud", "gce"], "installs all of hostagent"),
        ('mode = "{{ secrets.it }}"\n[secrets]\nit = "env:HOME"', ["--cloud", "gce"], "cannot have it"),
    ],
)
def test_a_script_that_cannot_work_is_refused_and_the_last_one_stays(write, tmp_path, more, flags, said):
    write(STEP + more, {"script.sh": "the last one"})
    (tmp_path / "a").write_bytes(random.Random(1).randbytes(200_000))
    run = cli.hostagent("startup-script", *flags, "--out", "script.sh", code=1, cwd=tmp_path)
    assert said in run.stderr and not run.stdout and (tmp_path / "script.sh").read_text() == "the last one"


@pytest.mark.parametrize("command", ["bundle", "startup-script --cloud gce"])
def test_a_pipe_or_a_device_is_written_to_and_not_replaced(write, tmp_path, command):
    write(STEP, {"a": "text"})
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(tmp_path / "read", "wb") as copy, subprocess.Popen(["cat", pipe], stdout=copy) as reader:
        try:
            size = cli.hostagent(*command.split(), "--out", pipe, "--json", cwd=tmp_path).json["bytes"]
            assert pipe.is_fifo() and reader.wait(60) == 0 and (tmp_path / "read").stat().st_size == size
        finally:
            reader.kill()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["bundle", "--sign="], "there is no key"),
        (["bundle", "--sign", "a"], "could not sign with a."),
        (["startup-script", "--cloud", "gce", "--signers="], "--signers is empty"),
        (["startup-script", "--cloud", "gce", "--signers", "a"], "a, line 1 is not a public key"),
    ],
)
def test_a_bad_key_never_gives_something_unsigned(write, tmp_path, words, said):
    write(STEP, {"a": "text"})
    run = cli.hostagent(words[0], "--out", "out", *words[1:], code=1, cwd=tmp_path)
    assert said in run.stderr and not (tmp_path / "out").exists()


def test_a_users_role_may_have_any_name(write, tmp_path):
    role = "import dataclasses, hostagent\n@dataclasses.dataclass(frozen=True, kw_only=True)\nclass Mine(hostagent.Role):\n    'Do nothing.'\n    def changes(self, host): return []\n"
    steps = '[[step]]\nrole = "health"\n[[step]]\nrole = "user"\nname = "bot"\n'
    write(steps, {"roles/health.py": role, "roles/_support.py": "HELPER = 1\n"})
    shellcheck(cli.hostagent("startup-script", "--cloud", "gce", cwd=tmp_path).stdout)


def test_a_bundle_warns_of_a_key_that_is_not_among_its_signers(write, tmp_path):
    for name in "ours", "other":
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / name], check=True)
    write('[[step]]\nrole = "bootstrap"\nsigners = "ours.pub"\n')
    for key, is_warned in ("ours", False), ("other", True):
        said = cli.hostagent("bundle", "--out", "b.zip", "--sign", key, cwd=tmp_path).stderr
        assert ("not among the `signers`" in said) == is_warned

"""A host that has signers runs only what they signed."""

import io
import json
import subprocess
import zipfile

import pytest

from hostagent.testing import step
from kit import cli
from kit.cloud_rig import instance

URL = "gs://bucket/b.zip"


@pytest.fixture
def keys(tmp_path):
    for name, kind in ("old", "ed25519"), ("new", "ecdsa"), ("stranger", "ed25519"):
        subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", "", "-f", tmp_path / name], check=True)
    return tmp_path


@pytest.fixture
def make(keys, write):
    """Write the configuration, and give its bundle."""

    def make(word, key, more=""):
        write(more + step("file", path="/run/note", content=word))
        cli.hostagent("bundle", "--out", "b.zip", *(["--sign", key] if key else []), cwd=keys)
        return (keys / "b.zip").read_bytes()

    return make


def repacked(bundle, *, touching=False, **label):
    """What someone who can write to the bucket, and has no key, could make of it."""
    with zipfile.ZipFile(io.BytesIO(bundle)) as old, zipfile.ZipFile(output := io.BytesIO(), "w") as new:
        for entry in old.infolist():
            first = b"open('/ran', 'w')\n" * (touching and entry.filename == "hostagent/boot/start.py")
            new.writestr(entry, first + old.read(entry))
        new.comment = json.dumps(json.loads(old.comment) | label).encode()
    return output.getvalue()


def test_a_pulling_host_refuses_what_is_unsigned_altered_or_older_and_follows_a_rotation(request, cloud, keys, make):
    def pulled(bundle):
        cloud.files["b.zip"] = bundle
        host.sh("rm -f /run/note; systemctl reset-failed; systemctl start hostagent-bootstrap; test ! -e /ran")
        return host.sh("cat /run/note"), host.last_run.get("warning")

    def refused(bundle, why, good):
        note, warning = pulled(bundle)
        assert note == good and why in warning

    def pull(*signers):
        return step("bootstrap", url=URL, signers=list(signers))

    with instance(request.config, cloud.environment("gce"), packages=()) as host:
        first = make("one", "old", pull("old.pub"))
        host.provision(keys / "hostagent.toml")
        subprocess.run(
            "git init -q; git -c user.name=Test -c user.email=test@example.org commit -q --allow-empty -m First",
            shell=True,
            cwd=keys,
            check=True,
        )
        second = make("two", "old", pull("old.pub"))
        assert pulled(first) == ("one", None) and pulled(second) == pulled(second) == ("two", None)
        status = host.ask("status", "--config", keys / "hostagent.toml").host
        head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=keys, text=True).strip()
        assert (status["last_run"]["config"]["commit"], status["behind"]) == (head, False)

        refused(make("bad", None, step("bootstrap", url=URL, signers=[])), "it is not signed,", "two")
        assert "is refused: it is not signed" in cli.hostagent("status", *host.flags(), cwd=host.folder).stdout
        refused(make("bad", "stranger", pull("stranger.pub")), "not signed by one of this host's signers", "two")
        refused(repacked(second, touching=True), "altered", "two")
        refused(second + b"more", "altered", "two")
        refused(repacked(first, signed=2e9), "altered", "two")
        refused(repacked(second, signature=["\ud800"]), "not signed by", "two")
        host.provision(keys / "hostagent.toml", "--skip", "bootstrap")
        refused(first, "older", "two")
        assert "older" in host.ask("history").host["runs"][0]["warning"]

        assert pulled(make("both", "old", pull("old.pub", (keys / "new.pub").read_text()))) == ("both", None)
        assert pulled(make("new", "new", pull("new.pub"))) == ("new", None)
        refused(make("bad", "old", pull("old.pub")), "not signed by", "new")
        assert pulled(make("silent", "new", step("bootstrap", url=URL))) == ("silent", None)
        refused(make("bad", None, step("bootstrap", url=URL)), "it is not signed,", "silent")
        assert pulled(make("off", "new", pull())) == ("off", None)
        assert pulled(make("unsigned", None, pull())) == ("unsigned", None)


@pytest.mark.parametrize(
    ("name", "url"), [("gce", URL), pytest.param("ec2", "s3://bots/b.zip", marks=pytest.mark.slow)]
)
def test_one_startup_script_runs_each_newer_signed_bundle_and_no_other(request, cloud, keys, make, name, url):
    def script_for(signers):
        flags = "--cloud", name, "--bundle-url", url, "--signers", signers
        text = cli.hostagent("startup-script", *flags, cwd=keys).stdout
        assert len(text) < 16_000
        return text[text.index("#!/bin/sh") :].partition("--==hostagent==")[0]

    def booted(bundle, code=0):
        cloud.files["b.zip"], cloud.faults["/bots/b.zip"] = bundle, [(200, bundle)]
        host.sh("rm -f /run/note")
        host.run_script(script, code)
        return host.sh("test ! -e /ran; cat /run/note 2>/dev/null || true"), host.last_run.get("warning") or ""

    first, script = make("one", "old"), script_for("old.pub")
    with instance(request.config, cloud.environment(name), packages=()) as host:
        assert booted(repacked(first, touching=True), code=1)[0] == "" and "altered" in host.last_run["error"]
        assert booted(first) == ("one", "") and booted(make("two", "old")) == ("two", "")
        assert booted(make("broken", "old", step("check", exists="/nowhere")), code=1)[0] == ""
        note, warning = booted(first)
        assert note == "two" and "older" in warning

        rotated = step("bootstrap", signers="new.pub")
        assert booted(make("rotated", "old", rotated)) == ("rotated", "")
        assert booted(make("bad", "old"))[0] == "rotated", "the script does not bring its own key back"
        assert booted(make("new", "new")) == ("new", "")
        script = script_for("stranger.pub")
        lost = step("bootstrap", signers="stranger.pub")
        assert booted(make("taken over", "stranger", lost)) == ("taken over", "")

        make("pushed", None, rotated)
        host.provision(keys / "hostagent.toml")
        note, warning = booted(make("bad", "stranger", lost))
        assert note == "pushed" and "not signed by" in warning, "an older bundle must not bring a lost key back"


def test_a_pinned_bundle_may_have_a_label(request, cloud, keys, make):
    cloud.files["b.zip"] = make("one", "old")
    with instance(request.config, cloud.environment("gce"), packages=()) as host:
        host.run_script(host.script_for(keys / "hostagent.toml", "--bundle-url", URL))
        assert host.sh("cat /run/note") == "one"

import json
import shutil
import subprocess
import time

import pytest

from hostagent import Failure
from hostagent.boot import signatures
from hostagent.controller.bundle.script import _signed_label
from hostagent.system.signers import allowed_signers
from kit import cli

SAMPLES = cli.ROOT / "tests/samples"
KEY = " ".join((SAMPLES / "signers.txt").read_text().split()[-2:])


@pytest.fixture
def signers(mocker, tmp_path):
    path = tmp_path / "signers"
    mocker.patch.multiple(signatures, SIGNING=str(tmp_path), SIGNERS=str(path), _NEWEST=str(tmp_path / "newest.json"))
    return path


def keygen(path, *words):
    subprocess.run(["ssh-keygen", "-q", *(words or ("-t", "ed25519", "-N", "", "-f", path))], check=True)
    return str(path)


def test_label_and_newest_format_1(signers, tmp_path):
    shutil.copy(SAMPLES / "signers.txt", signers)
    label = json.loads((SAMPLES / "label-1.json").read_text())
    signatures.verify("it", "0" * 64, label)
    shutil.copy(SAMPLES / "newest-1.json", tmp_path / "newest.json")
    with pytest.raises(Failure, match="older"):
        signatures.verify("it", "0" * 64, label)


def test_a_date_in_the_future_keeps_no_later_bundle_out(signers, tmp_path, mocker):
    signers.write_text(allowed_signers([(key := keygen(tmp_path / "key")) + ".pub"]))
    now = _signed_label("sum", {}, key)
    clock = mocker.patch("time.time", return_value=time.time() + 400 * 86400)
    ahead = _signed_label("sum", {}, key)
    mocker.stop(clock)
    with pytest.raises(Failure, match="future"):
        signatures.verify("it", "sum", ahead)
    signatures.verify("it", "sum", now)


def test_certificates_and_expiry_work_as_in_ssh_keygen(signers, tmp_path):
    authority, key = keygen(tmp_path / "authority"), keygen(tmp_path / "key")
    keygen("", "-s", authority, "-I", "ci", "-n", "ci@example.org", f"{key}.pub")
    label, public = _signed_label("sum", {}, f"{key}-cert.pub"), (tmp_path / "authority.pub").read_text()
    signers.write_text(allowed_signers([f"*@example.org cert-authority {public}"]))
    signatures.verify("it", "sum", label)
    signers.write_text(allowed_signers([f'ci valid-before="20200101" {(tmp_path / "key.pub").read_text()}']))
    with pytest.raises(Failure, match="not signed by"):
        signatures.verify("it", "sum", _signed_label("sum", {}, key))


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (f"\ufeff# Ops\r\n\r\n  {KEY} Zoë's ssh-key \r\n{KEY}", f"signer {KEY}"),
        (f"ops@example.org,ci\t{KEY}\n", f"ops@example.org,ci {KEY}"),
        (f'* namespaces="git,host*" {KEY} laptop', f'* namespaces="git,host*" {KEY}'),
    ],
)
def test_a_signers_file_as_people_save_it(tmp_path, text, line):
    (tmp_path / "keys").write_bytes(text.encode())
    assert allowed_signers([str(tmp_path / "keys")]) == line + "\n"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("# none yet\n", "holds no key"),
        (f"\n{KEY[:40]}\n{KEY[40:]}", "line 2 has a key that is cut short"),
        (f"{KEY} a{KEY}", "more than one key"),
        (f'namespaces="git" {KEY}', "line 1 is not a public key"),
        (f'ops namespaces="git" {KEY}', "may not sign bundles"),
        ("-----BEGIN OPENSSH PRIVATE KEY-----\nb3Bl\n", "is a private key"),
    ],
)
def test_a_signers_file_that_could_not_work_is_refused(tmp_path, text, said):
    (tmp_path / "keys").write_text(text)
    with pytest.raises(Failure, match=said):
        allowed_signers([str(tmp_path / "keys")])

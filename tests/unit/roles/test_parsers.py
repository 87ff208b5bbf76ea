import contextlib
import dataclasses
import json
import os
import subprocess

import pytest
from hostagent.roles import alternatives
from hostagent.roles._support.disks import fstab
from hostagent.roles._support.packages import apt, dnf, dpkg, openpgp, pins
from hostagent.roles.timer import Timer
from hypothesis import given, settings
from hypothesis import strategies as st

from hostagent import Failure, Size
from hostagent.agent.engine.loader import RoleLoader
from hostagent.base.values import convert, is_required, parameters
from hostagent.controller.config.inventory import destination, expand
from hostagent.system.gpus import parse_query
from tests.system.apt_mirror import Signer
from tests.texts import NAME, NASTY

few = settings(max_examples=40)


@pytest.mark.parametrize(
    "parse",
    [
        *(Size.parse, destination, expand, parse_query, dpkg.parse_choices, apt.parse_policy, dnf.parse_listing),
        *(fstab.entries, alternatives.parse_record, lambda text: openpgp.keys(text.encode())),
        lambda text: pins.is_on_server(text, text),
    ],
)
@given(text=NASTY)
def test_a_parser_answers_or_explains(parse, text):
    with contextlib.suppress(Failure):
        assert parse(text) is not None


def test_red_hats_record_of_alternatives():
    record = "manual\n/usr/bin/mta\nmailq\n/usr/bin/mailq\n\n/a\n@big@30 postfix\n/a.q\n/b\n-5\n\n"
    group = alternatives.parse_record(record)
    assert group.by_hand and (group.choices["/b"].priority, group.choices["/b"].companions) == (-5, [])
    assert (
        " ".join(group.choices["/a"].companions)
        == "--family big --initscript postfix --slave /usr/bin/mailq mailq /a.q"
    )


VALID = {
    "alternatives": {"name": "a", "link": "/a", "path": "/b", "priority": 1},
    "apt_repo": {"name": "a", "url": "http://a", "key": "/k", "fingerprint": "A" * 40},
    "benchmark_tuning": {},
    "kernel_module": {"name": "a"},
    "limits": {"values": {"nofile": 1}},
    "line": {"path": "/a", "line": "a"},
    "mount": {"path": "/a", "source": "/b"},
    "nvidia": {},
    "packages": {},
    "reboot": {},
    "scratch_disk": {"path": "/a"},
    "sudoers": {"name": "a", "user": "a", "commands": ["ALL"]},
    "swap": {},
    "sysctl": {"values": {"a.b": 1}},
    "timer": {"name": "a", "run": "a", "schedule": "daily"},
    "tmpfs": {"path": "/a"},
}


KEYS = st.sampled_from(["memlock", "nofile", "a.b"]) | NASTY


VALUES = NASTY | st.integers() | st.booleans() | st.lists(NASTY, max_size=2) | st.dictionaries(KEYS, NASTY, max_size=2)


@pytest.mark.parametrize("name", VALID)
@few
@given(data=st.data())
def test_a_role_takes_any_value_or_explains(name, data):
    role = RoleLoader().load(name)
    assert {field.name for field in dataclasses.fields(role) if is_required(field)} <= set(VALID[name])
    written = VALID[name] | {data.draw(st.sampled_from(sorted(parameters(role)))): data.draw(VALUES)}
    with contextlib.suppress(Failure):
        values = {key: convert(value, parameters(role)[key], lambda path, _: path) for key, value in written.items()}
        assert isinstance(role(**values).subject(), str)


@few
@given(NAME, NAME)
def test_util_linux_reads_fstab_as_it_was_meant(tmp_path_factory, source, path):
    table = tmp_path_factory.getbasetemp() / "fstab"
    table.write_bytes(fstab.with_entry("", fstab.Entry(f"/{source}", f"/{path}", "none", ("bind",))).encode())
    shown = subprocess.run(
        ["findmnt", "--json", "--tab-file", table], capture_output=True, env={"LC_ALL": "C.UTF-8", "PATH": os.defpath}
    )
    (entry,) = json.loads(shown.stdout)["filesystems"]
    assert (entry["source"], entry["target"]) == (f"/{source}", f"/{path}")


@few
@given(NASTY, NASTY)
def test_a_timers_words_reach_its_command(word, value):
    timer = Timer(
        name="a", schedule="daily", run=("sh", "-c", 'printf "%s|%s" "$1" "$V"', "sh", word), env={"V": value}
    )
    said = subprocess.run(["bash", "-c", 'eval "$(cat)"'], input=timer.script().encode(), capture_output=True).stdout
    assert said.decode() == f"{word}|{value}"


@pytest.fixture(scope="module", params=["ed25519", "rsa2048"])
def signer(request, tmp_path_factory):
    return Signer(tmp_path_factory.mktemp("gpg") / "home", request.param)


def test_fingerprints_agree_with_gpg(signer):
    saved = "\ufeffOur key:\r\n" + signer.armoured.replace("\n", "\r\n")
    for data in signer.binary, signer.armoured.encode(), saved.encode():
        assert openpgp.keys(data) == {signer.fingerprint: signer.binary}
    with pytest.raises(Failure, match="private key"):
        openpgp.keys(signer.gpg("--armor", "--export-secret-keys"))


@given(data=st.data())
def test_a_damaged_key_is_refused_or_split_without_loss(signer, data):
    at, noise = data.draw(st.integers(0, len(signer.binary))), data.draw(st.binary(max_size=4))
    damaged = signer.binary[:at] + noise + signer.binary[at + data.draw(st.integers(0, 400)) :]
    with contextlib.suppress(Failure):
        assert len(b"".join(openpgp.keys(damaged).values())) <= len(damaged)


PATH_TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\ufdd0"))


@given(PATH_TEXT.filter(lambda name: "/" not in name and name not in ("", ".", "..")))
def test_any_path_survives_fstab(name):
    entry = fstab.Entry("tmpfs", f"/{name}", "tmpfs", ("size=1G",))
    text = fstab.with_entry("# mine\nUUID=1 / ext4 defaults 0 1", entry)
    assert fstab.find(text, entry.path) == entry and text.startswith("# mine\nUUID=1 / ext4 defaults 0 1\n")
    assert fstab.with_entry(text, entry) == text

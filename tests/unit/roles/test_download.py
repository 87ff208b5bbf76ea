"""`download` through the real engine, into the test's folder."""

import gzip
import hashlib
import os
import stat
import subprocess
import tarfile

import pytest

from kit.cloud import CUT
from tests.archives import tar_of, zip_of


@pytest.fixture
def download(engine, cloud, tmp_path, mocker):
    mocker.patch("time.sleep")
    mocker.patch("hostagent.roles._support.files.archive.flush")  # it runs `sync`; test_guest.py cuts the power

    def run(content, name="it", **parameters):
        lines = [f"{key} = {value!r}" for key, value in {"url": cloud.serve(name, content), **parameters}.items()]
        return engine("\n".join(['[[step]]\nrole = "download"', *lines]).replace("HERE", str(tmp_path)))

    return run


def tree(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_a_busy_server_and_a_cut_download_are_tried_again(download, cloud, tmp_path):
    cloud.faults["it"] = [429, 503, CUT]
    assert download(b"whole", path="HERE/out/it").status == "changed" and tree(tmp_path / "out") == {"it": "whole"}
    assert download(b"newer", path="HERE/out/it").status == "ok" and cloud.asked_for("it") == 4
    assert download(b"other", "an other", path="HERE/out/it").status == "changed"
    assert tree(tmp_path / "out") == {"it": "other"}


@pytest.mark.parametrize(
    ("faults", "said", "tries"),
    [
        ([], "has the checksum", 1),
        ([CUT] * 5, "was cut short", 5),
        ([404], "answered 404", 1),
        ([401], "answered 401", 1),
    ],
)
def test_a_bad_download_leaves_the_previous_file(download, cloud, tmp_path, faults, said, tries):
    download(b"old", "first", path="HERE/out/it", sha256=hashlib.sha256(b"old").hexdigest().upper())
    cloud.faults["second"] = list(faults)
    assert said in download(b"new", "second", path="HERE/out/it", sha256="0" * 64).error
    assert tree(tmp_path / "out") == {"it": "old"} and cloud.asked_for("second") == tries


@pytest.mark.parametrize("pack", [tar_of, zip_of])
def test_an_archive_lands_beside_what_is_there_and_a_version_can_be_gone_back_to(download, tmp_path, pack):
    (tmp_path / "out/bin").mkdir(parents=True)
    (tmp_path / "out/bin/mine").write_text("mine")
    for version in "1", "2", "1":
        archive = pack({"top/bin/tool": version, "top/lib/link": ("link", "../bin/tool")})
        assert download(archive, version, unpack_to="HERE/out", strip=1).status == "changed"
        assert tree(tmp_path / "out") == {"bin/mine": "mine", "bin/tool": version, "lib/link": version}
    assert stat.S_IMODE(os.stat(tmp_path / "out/bin/tool").st_mode) == 0o755
    assert download(pack({"more": "x"}), "more", unpack_to="HERE/out").status == "changed"
    assert download(archive, "1", unpack_to="HERE/out", strip=1).status == "ok"


@pytest.mark.parametrize(
    ("archive", "said"),
    [
        (tar_of({"good": "new", "../outside": "x"}), "leads out"),
        (zip_of({"good": "new", "a/../../outside": "x"}), "leads out"),
        (tar_of({"good": "new", "up": ("link", "..")}), "leads out"),
        (tar_of({"good": "new", "a": ("link", "."), "b": ("link", "a/..")}), "leads out"),
        (tar_of({"a": ("link", "good"), "a/inside": "x"}), "leads out"),
        (tar_of({"good": "new", "hard": (tarfile.LNKTYPE, "../hostagent.toml")}), "leads out"),
        (tar_of({"good": "new", "pipe": (tarfile.FIFOTYPE, "")}), "device or a pipe"),
        (tar_of({"a": "x", "good/inside": "x"}), "is in the way"),
        (tar_of({"good": "new", "away/outside": "x"}), "is a link that leads out"),
        (tar_of({"good": "new" * 9000})[:-6], "not a whole tar or zip"),
        (zip_of({"good": "new"})[:-30], "not a whole tar or zip"),
        (b"<html>Sign in</html>", "not a whole tar or zip"),
        (gzip.decompress(tar_of({"good": "new", "more": "x"}))[:1100], "not a whole tar or zip"),
        (gzip.decompress(tar_of({"good": "new", "more": "x"}))[:1024], "not a whole tar or zip"),
        (gzip.decompress(tar_of({"good": "new", "more": "x"})).replace(b"more", b"m0re"), "not a whole tar or zip"),
        (tar_of({"a": "x", "a/inside": "x"}), "entry 'a/inside' does not fit"),
        (tar_of({"good": "new", "hard": (tarfile.LNKTYPE, "none")}), "entry 'hard' does not fit"),
    ],
    ids=range(17),
)
def test_a_bad_archive_changes_nothing(download, tmp_path, archive, said):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/good").write_text("old")
    (tmp_path / "out/away").symlink_to(tmp_path)
    assert said in download(archive, path="HERE/kept", unpack_to="HERE/out").error
    assert sorted(os.listdir(tmp_path / "out")) == ["away", "good"] and (tmp_path / "out/good").read_text() == "old"
    assert not {"outside", "kept"} & set(os.listdir(tmp_path))


@pytest.fixture
def made_by_tar(tmp_path):
    """A name that starts as a zip file does, a name given twice, and a private folder."""
    (tmp_path / "in/private").mkdir(0o700, parents=True)
    (tmp_path / "in/PKG-INFO").write_text("info")
    (tmp_path / "in/private/key").write_text("key")
    return subprocess.check_output(["tar", "c", "PKG-INFO", "private", "private/key"], cwd=tmp_path / "in")


def test_an_archive_unpacks_as_with_tar(made_by_tar, download, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/.hostagent-unpacking~").symlink_to("../in")
    assert download(made_by_tar, unpack_to="HERE/out").error is None
    assert tree(tmp_path / "out") == tree(tmp_path / "in") == {"PKG-INFO": "info", "private/key": "key"}
    assert stat.S_IMODE((tmp_path / "out/private").stat().st_mode) == 0o700


@pytest.mark.parametrize("mark", "/?#[")
def test_a_password_that_breaks_its_address_is_not_shown_in_part(engine, cloud, tmp_path, mocker, mark):
    mocker.patch("time.sleep")
    (tmp_path / "password").write_text(f"M4RKED{mark}and-the-rest")
    url = f"http://me:{{{{ secrets.it }}}}@{cloud.address}/it"
    run = engine(
        f'secrets.it = "file:{tmp_path}/password"\n[[step]]\nrole = "download"\nurl = "{url}"\npath = "{tmp_path}/it"'
    )
    assert "%2F" in run.error and "M4RKED" not in str([run.error, run.steps])


@pytest.mark.parametrize("folder", ["", "tool-%s/"])
def test_a_newer_archive_takes_away_only_what_the_older_one_left_unedited(download, tmp_path, folder):
    def version(number, *names):
        entries = {folder.replace("%s", number) + name: number for name in names}
        return download(tar_of(entries), f"tool-{number}.tgz", unpack_to="HERE/out")

    download(tar_of({"other/program": "x"}), "other.tgz", unpack_to="HERE/out")
    version("1.9", "bin/tool", "lib/old/plugin", "etc/settings")
    old, new = (folder.replace("%s", number) for number in ("1.9", "2.0"))
    (tmp_path / "out" / old / "etc/settings").write_text("edited")
    (tmp_path / "out/mine").write_text("mine")
    (step,) = version("2.0", "bin/tool").steps.values()
    wanted = {"other/program": "x", "mine": "mine", f"{old}etc/settings": "edited", f"{new}bin/tool": "2.0"}
    assert tree(tmp_path / "out") == wanted and not (tmp_path / "out" / old / "lib").exists()
    assert "removed" in step.notes[0] and "etc/settings" in step.notes[1]


def test_an_archive_leaves_the_files_of_another_program(download, tmp_path):
    for program in "helm", "sops":
        download(tar_of({"LICENSE": "x", program: "x"}), f"{program}.tgz", unpack_to="HERE/out")
    assert set(tree(tmp_path / "out")) == {"LICENSE", "helm", "sops"}


def test_an_archive_leaves_the_files_of_a_step_that_is_skipped(download, engine, cloud, tmp_path):
    steps = [
        f'[[step]]\nrole = "download"\nurl = "{url}"\nunpack_to = "{tmp_path}/out"\nwhen = "vars.v == {version}"\n'
        for version in ("311", "312")
        for url in [cloud.serve(f"py-{version}.tgz", tar_of({version: "x"}))]
    ]
    for version in 311, 312:
        engine("".join(steps) + f"[vars]\nv = {version}")
    assert set(tree(tmp_path / "out")) == {"311", "312"}


def test_a_file_that_was_already_there_is_fetched_when_the_url_changes(download, tmp_path):
    (tmp_path / "it").write_text("put there by hand")
    assert download(b"one", "one", path="HERE/it").status == "ok"
    assert download(b"two", "two", path="HERE/it").status == "changed" and (tmp_path / "it").read_text() == "two"
    assert (tmp_path / f"state/backups{tmp_path}/it/1").read_text() == "put there by hand"


@pytest.mark.parametrize("marked_as_utf8", [False, True])
def test_a_zips_names_are_those_that_unzip_gives(download, tmp_path, marked_as_utf8):
    archive = (
        zip_of({"köln.txt": "x"}) if marked_as_utf8 else zip_of({"k__ln.txt": "x"}).replace(b"k__ln", "köln".encode())
    )
    download(archive, unpack_to="HERE/out")
    assert tree(tmp_path / "out") == {"köln.txt": "x"}

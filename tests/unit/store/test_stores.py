"""Every kind of store keeps the same promises."""

import errno
import json
import logging
import os
import re
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from moto.server import ThreadedMotoServer

from hostagent import Failure
from hostagent.base.registry import use_extensions
from hostagent.store import documents, guard, mounted, open_store
from hostagent.store.fleet import Purpose
from hostagent.store.stores import LARGEST, folder
from hostagent.system.mounts import Mount
from kit import stores
from kit.cli import ROOT
from kit.cloud import CUT, LOST


@pytest.fixture(scope="module")
def moto():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    s3 = stores.client("s3", url := "http://{}:{}".format(*server.get_host_and_port()))
    s3.create_bucket(Bucket="bots")
    yield url
    for each in s3.list_objects_v2(Bucket="bots").get("Contents", ()):  # moto's state belongs to the process
        s3.delete_object(Bucket="bots", Key=each["Key"])
    s3.delete_bucket(Bucket="bots")
    server.stop()


@pytest.fixture(scope="module")
def minio():
    with stores.minio() as url:
        yield url


@pytest.fixture
def address_of(request, cloud, monkeypatch, tmp_path):
    """A new store of that kind. A bucket is reached through `cloud`, with the instance's identity."""
    monkeypatch.setattr(guard, "_PAUSES", (0, 0))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    cloud.aws_keys = dict(zip(("AccessKeyId", "SecretAccessKey"), stores.MINIO_KEYS.values(), strict=True))

    def address_of(kind):
        for name, value in cloud.environment("gce" if kind == "gcs" else "ec2").items():
            monkeypatch.setenv(name, value)
        if kind in ("moto", "minio"):
            cloud.s3 = request.getfixturevalue(kind)
        return str(tmp_path) if kind == "folder" else f"{'gs' if kind == 'gcs' else 's3'}://bots/é +/{uuid.uuid4()}"

    return address_of


@pytest.mark.parametrize("kind", ["folder", "moto", "minio", "gcs"])
def test_a_write_holds_only_if_nothing_changed(address_of, kind):
    store, key = open_store(address_of(kind)), "a/b%20&c.json"
    assert (store.read(key), store.list("a/")) == (None, [])
    assert store.write(key, b"1", None) and not store.write(key, b"x", None)
    first = store.read(key)
    assert store.write(key, b"2", first.tag) and not store.write(key, b"x", first.tag)
    assert (first.data, store.read(key).data) == (b"1", b"2")
    more = [f"a/more/{number}" for number in range(7)]
    for each in *more, "ab", more[0]:
        store.put(each, b"")
    assert store.list("a/") == [key, *more] and store.list("a/m") == more
    assert abs(store.written("a/")[key] - store.now()) < 60 and abs(store.now() - time.time()) < 60
    store.delete(key)
    store.delete(key)
    assert store.read(key) is None


@pytest.mark.parametrize("kind", ["folder", "minio", "gcs"])
def test_hosts_that_race_get_no_more_than_the_budget(address_of, kind, cloud, tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "PATIENCE", 120)
    address, cloud.gcs.seconds_between_writes = address_of(kind), 0.1
    hosts = [stores.member(address, f"bot-{number}", tmp_path, "3") for number in range(10)]
    with ThreadPoolExecutor(10) as pool:
        assert sum(pool.map(lambda host: host.take_slot(Purpose.REPAIR, "a fault"), hosts)) == 3


@pytest.mark.parametrize("kind", ["moto", "gcs"])
@pytest.mark.parametrize("faults", [[LOST], [409] * 4, [503, LOST, 429]])
def test_a_lost_reply_or_a_conflict_costs_one_slot(address_of, kind, faults, cloud, tmp_path):
    host = stores.member(address_of(kind), "bot", tmp_path, "2")
    cloud.faults["slots.json"] = [None, *faults]
    assert host.take_slot(Purpose.REPAIR, "a fault")
    assert len(documents.load(host.store, "budget/slots.json", 1)["slots"]) == 1 and not cloud.faults["slots.json"]


@pytest.mark.parametrize("header", ["if-match", "if-none-match"])
def test_a_store_that_ignores_a_condition_is_refused(address_of, cloud, header, tmp_path):
    host, cloud.dropped = stores.member(address_of("moto"), "bot", tmp_path), [header]
    with pytest.raises(Failure, match="ignores the conditions"):
        host.take_slot(Purpose.REPAIR, "a fault")
    assert host.store.read("budget/slots.json") is None


def test_a_host_whose_clock_is_wrong_goes_by_the_stores(address_of, monkeypatch, minio):
    store, now = open_store(address_of("minio")), time.time()
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio)
    monkeypatch.setattr(time, "time", lambda: now - 86400)
    assert store.write("key", b"", None) and abs(store.now() - now) < 60


def test_the_manuals_policy_is_enough_and_no_more(address_of, cloud, minio, tmp_path):
    policy = re.search(r'```json\n(\{\s*"Version".*?)```', (ROOT / "docs/reference/fleet.md").read_text(), re.S)[1]
    role = {"RoleArn": "arn:aws:iam::0:role/bot", "RoleSessionName": "bot", "Policy": json.dumps(json.loads(policy))}
    keys = stores.client("sts", minio).assume_role(**role)["Credentials"]
    address_of("minio")
    cloud.aws_keys = {name: keys[name] for name in ("AccessKeyId", "SecretAccessKey")} | {"Token": keys["SessionToken"]}
    host = stores.member("s3://bots/ci-prod", "bot", tmp_path)
    host.publish(stores.standing())
    assert host.take_slot(Purpose.REPAIR, "a fault")
    host.leave()
    with pytest.raises(Failure, match=r"403 Forbidden \(AccessDenied\)\. Check the credentials"):
        open_store("s3://bots/bundles").put("bundle.zip", b"")


def test_a_bucket_that_is_missing_or_down_is_not_an_empty_one(address_of, monkeypatch, minio, cloud):
    store = open_store(address_of("minio"))
    cloud.faults["key"] = [507] * 3
    with pytest.raises(Failure, match="507 Insufficient Storage"):
        store.put("key", b"")
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio)
    with pytest.raises(Failure, match="there is no bucket `absent`"):
        open_store("s3://absent/x").read("key")


def test_a_reply_that_is_cut_short_is_read_again_and_a_huge_one_is_damage(address_of, cloud):
    store = open_store(address_of("gcs"))
    store.put("key", b"whole")
    cloud.faults["key"] = [CUT, None, (200, bytes(3 * LARGEST), {"X-Goog-Generation": 1})]
    assert store.read("key").data == b"whole"
    with pytest.raises(Failure, match="more than 4 MiB"):
        store.read("key")
    assert store.read("key").data == b"whole"


@pytest.mark.parametrize(("scheme", "asked"), [("http", "http://127.0.0.1:1/bots/key"), ("https", "127.0.0.1:1")])
def test_a_bucket_is_reached_through_the_proxy(cloud, monkeypatch, scheme, asked):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv(f"{scheme}_proxy", f"http://me:p%40ss@{cloud.address}")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"{scheme}://127.0.0.1:1")
    monkeypatch.setattr(guard, "_PAUSES", ())
    with pytest.raises(Failure, match="401"):
        open_store("s3://bots").read("key")
    assert [(path, headers["Proxy-Authorization"]) for path, headers in cloud.requests] == [
        (asked, "Basic bWU6cEBzcw==")
    ]


def test_a_bucket_in_another_region_is_found(address_of, cloud):
    store = open_store(address_of("moto"))
    cloud.faults["key"] = [(301, "", {"x-amz-bucket-region": "eu-west-1"})]
    assert store.read("key") is None and "/eu-west-1/s3/" in cloud.requests[-1][1]["Authorization"]


@pytest.mark.parametrize("address", ["", "/", "share", "s3://", "s3://a//b", "gs://a b", "folder://x", "ftp://a/b"])
def test_a_bad_address_is_refused(address):
    with pytest.raises(Failure, match=r"not the address of a store|there is no store `ftp`"):
        open_store(address)


def test_a_store_of_the_users_is_found_by_its_scheme(write):
    kind = "from hostagent import Store, Version\nclass Mine(Store):\n    def read(self, key): return Version(key.encode(), '')"
    assert list(use_extensions(write("", {"stores/mine.py": kind}))) == ["hostagent/extensions/stores/mine.py"]
    assert open_store("mine://x").read("key").data == b"key"


def test_a_store_that_hangs_fails_in_time_and_once(tmp_path, monkeypatch, mocker):
    monkeypatch.setattr(guard, "PATIENCE", 0.2)
    read = mocker.patch.object(folder.Folder, "read", side_effect=lambda _: mended.wait() and None)
    store, mended = open_store(str(tmp_path)), threading.Event()
    for _ in range(2):
        with pytest.raises(Failure, match="gave no answer"):
            store.read("key")
    mended.set()
    store._hung.join()
    assert read.call_count == 1


def test_the_lock_of_a_killed_process_is_broken(tmp_path, monkeypatch):
    dies = f"""if True:
        import os
        from hostagent.store.stores import folder
        take = folder._take_lock
        folder._take_lock = lambda *given: os._exit(bool(take(*given)))
        folder.Folder({str(tmp_path)!r}).write("key", b"dead", None)"""
    subprocess.run([sys.executable, "-c", dies])
    assert os.listdir(tmp_path / ".key.lock")
    monkeypatch.setattr(folder, "_SECONDS_TO_BREAK_A_LOCK", 0.1)
    assert open_store(str(tmp_path)).write("key", b"alive", None) and (tmp_path / "key").read_text() == "alive"


def test_a_slow_process_whose_lock_was_broken_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "_SECONDS_TO_BREAK_A_LOCK", 0.1)
    rename, fast = os.rename, []

    def stalled(source, target, **folders):
        if target == "key" and not fast:
            fast.append(folder.Folder(str(tmp_path)))
            assert fast[0].write("key", b"fast", None)
        rename(source, target, **folders)

    monkeypatch.setattr(os, "rename", stalled)
    assert not open_store(str(tmp_path)).write("key", b"slow", None)
    assert (tmp_path / "key").read_text() == "fast" and not os.listdir(tmp_path / ".drafts")


def test_a_folder_follows_no_link_and_reads_only_files_of_a_sane_size(tmp_path):
    (share := tmp_path / "share").mkdir()
    (outside := tmp_path / "outside").mkdir()
    (outside / "secret").write_text("secret")
    (share / "hosts").symlink_to(outside)
    (share / "link").symlink_to(outside / "secret")
    os.mkfifo(share / "pipe")
    (share / "huge").write_bytes(bytes(LARGEST + 1))
    store = open_store(str(share))
    for key in "hosts/secret", "link", "pipe", "huge":
        with pytest.raises(Failure):
            store.read(key)
    for act in lambda: store.put("hosts/secret", b""), lambda: store.delete("hosts/secret"):
        with pytest.raises(Failure):
            act()
    assert (outside / "secret").read_text() == "secret"


def test_a_full_folder_keeps_what_it_had(tmp_path, mocker):
    store = open_store(str(tmp_path))
    store.write("key", b"old", None)
    mocker.patch("os.fsync", side_effect=OSError(errno.ENOSPC, "No space left on device"))
    with pytest.raises(Failure, match="The disk is full"):
        store.write("key", b"new", store.read("key").tag)
    assert store.read("key").data == b"old" and not os.listdir(tmp_path / ".drafts")


def test_what_is_made_in_a_folder_has_its_mode(tmp_path):
    tmp_path.chmod(0o2770)
    open_store(str(tmp_path)).write("budget/key", b"", None)
    assert [(tmp_path / name).stat().st_mode & 0o7777 for name in ("budget", "budget/key")] == [0o2770, 0o660]


def test_a_share_that_is_not_mounted_is_no_store(tmp_path, mocker):
    share, memory, fstab = tmp_path / "a share", tmp_path / "memory.json", tmp_path / "fstab"
    with pytest.raises(Failure, match="there is no folder"):
        open_store(str(share)).put("key", b"")
    share.mkdir()
    mocker.patch.object(mounted, "_FSTAB", str(fstab))
    fstab.write_text(f"files:/bots {tmp_path}/a\\040share nfs defaults 0 0\nnone swap swap\n")
    with pytest.raises(Failure, match=r"nothing is mounted at .*a share"):
        open_store(str(share)).put("key", b"")
    fstab.unlink()
    remembered = (ROOT / "tests/samples/store-mount-1.json").read_text().replace("/mnt/share", str(share))
    memory.write_text(remembered)
    with pytest.raises(Failure, match=r"take that mount out of .*memory\.json"):
        open_store(str(share), memory).put("key", b"")
    assert not os.listdir(share)
    mocker.patch.object(mounted, "mount_holding", return_value=Mount(str(share), "nfs", "", ()))
    assert open_store(str(share), memory).write("key", b"", None)

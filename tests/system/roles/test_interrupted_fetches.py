"""Kill a run while git, pip or an archive is writing its many files. `--slow` tries every moment, three times."""

import base64
import hashlib
import io
import os
import random
import time
import zipfile

import pytest

from hostagent.testing import step
from kit import cli
from kit.cloud_rig import instance
from tests.archives import tar_of
from tests.system.engine.test_interruptions import SEED, kill

pytestmark = pytest.mark.xdist_group("interrupted fetches")
FILES = 1500
PACKAGES = "lib/python3.11/site-packages"
# For each moment: the role, and the path whose coming begins it.
MOMENTS = {
    "git init": ("git", ".git"),
    "git fetch": ("git", ".git/FETCH_HEAD"),
    "git checkout": ("git", "0"),
    "git update": ("git", "0.new"),
    "venv": ("venv", "pyvenv.cfg"),
    "ensurepip": ("venv", f"{PACKAGES}/pip"),
    "pip files": ("venv", f"{PACKAGES}/many"),
    "pip record": ("venv", f"{PACKAGES}/many-1.dist-info/METADATA"),
    "unpack": ("download", ".hostagent-unpacking~/0"),
    "merge": ("download", "0"),
}
QUICK = "git update", "pip record"
WHOLE = {
    "git": 'diff -r -x .git . /srv/origin; test -z "$(git status --porcelain)"; git fsck --no-dangling',
    "venv": f"bin/python -m pip check; bin/many; test $(ls {PACKAGES}/many/*.py | wc -l) = {FILES + 1}",
    "download": f"test $(cat * | wc -c) = {FILES} -a $(ls -A | wc -l) = {FILES}",
}


def wheel():
    files = {f"many/m{number}.py": "x = 1\n" for number in range(FILES)} | {
        "many/__init__.py": "def main(): pass\n",
        "many-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: many\nVersion: 1\n",
        "many-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "many-1.dist-info/entry_points.txt": "[console_scripts]\nmany = many:main\n",
    }
    digests = {name: base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()) for name, text in files.items()}
    record = "".join(
        f"{name},sha256={digests[name].decode().rstrip('=')},{len(text)}\n" for name, text in files.items()
    )
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, text in (files | {"many-1.dist-info/RECORD": record}).items():
            archive.writestr(name, text)
    return packed.getvalue()


@pytest.fixture(scope="module")
def host(request):
    with instance(request.config, {}) as host:
        host.put("/srv/wheels/many-1-py3-none-any.whl", wheel())
        host.put("/etc/pip.conf", "[global]\nno-index = true\nfind-links = /srv/wheels\n")
        host.sh(f"""
            git config --system user.name Tests; git config --system user.email tests@example.org
            git init -qb main /srv/origin; cd /srv/origin
            for n in $(seq 0 {FILES}); do echo old $n > $n; done; git add .; git commit -qm old; git tag old
            for n in $(seq 0 {FILES}); do echo new $n | tee $n > $n.new; done; rm 7; git add .; git commit -qm new
        """)
        yield host


@pytest.mark.parametrize(
    ("moment", "round_"),
    [
        pytest.param(moment, round_, marks=[pytest.mark.slow] * (round_ > 0 or moment not in QUICK))
        for moment in MOMENTS
        for round_ in range(3)
    ],
)
def test_the_next_run_finishes_the_work(host, cloud, moment, round_):
    (role, sign), path = MOMENTS[moment], f"/opt/{moment.replace(' ', '-')}-{round_}"
    given = {
        "git": {"url": "file:///srv/origin", "path": path, "depth": 1},
        "venv": {"path": path, "packages": ["many"]},
        "download": {
            "url": cloud.serve("many.tgz", tar_of(dict.fromkeys(map(str, range(FILES)), "x"))),
            "unpack_to": path,
        },
    }[role]
    if moment == "git update":
        host.provision(step(role, **given, ref="old"))
    config = host.config(step(role, **given))
    run = cli.start("provision", *host.flags(), "--config", config)
    while not os.path.lexists(f"{host.root}{path}/{sign}"):
        assert run.poll() is None, cli.finish(run)
        time.sleep(0.0005)
    time.sleep(round_ * 0.02 * random.Random(f"{SEED} {moment} {round_}").random())
    kill(host, run)
    cli.finish(run)

    host.provision(config)
    host.sh(f"cd {path}; {WHOLE[role]}")
    host.plan(config, code=0)


def test_edits_made_after_a_checkout_ran_out_of_space_are_kept(host):
    clone = {"url": "file:///srv/origin", "path": "/opt/small/copy"}
    host.sh("mkdir /opt/small; mount -t tmpfs -o size=9m small /opt/small")
    host.provision(step("git", **clone, ref="old"))
    assert "The disk is full" in host.refuses(step("git", **clone))
    host.sh("mount -o remount,size=50m /opt/small; echo mine > /opt/small/copy/1")
    assert host.plan(step("git", **clone), code=2).changes == ["finish an interrupted git run in /opt/small/copy"]
    assert "refs/hostagent/interrupted" in host.provision(step("git", **clone)).notes[0]
    host.sh(f"cd /opt/small/copy; {WHOLE['git']}; git show refs/hostagent/interrupted:1 | grep -x mine")


def test_a_refused_checkout_is_not_taken_for_an_interrupted_one(host):
    clone = {"url": "file:///srv/origin", "path": "/opt/refused"}
    host.provision(step("git", **clone, ref="old"))
    host.sh("echo mine > /opt/refused/0.new")
    for _ in range(2):
        assert "would be overwritten" in host.refuses(step("git", **clone))
    assert host.sh("cat /opt/refused/0.new") == "mine"

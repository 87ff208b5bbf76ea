"""`packages` on Debian's build of dnf, with a repository of tiny rpms, on a host that calls itself Rocky Linux 9."""

import pytest

from hostagent.testing import step
from kit import cli
from tests.system.apt_mirror import Mirror
from tests.system.conftest import booting
from tests.system.engine.test_interruptions import kill

pytestmark = pytest.mark.xdist_group("dnf")

BUILD = r"""
    rpm_of() {
        printf 'Name: %s\nVersion: %s\nRelease: 1\nSummary: t\nLicense: none\nBuildArch: noarch\nAutoReqProv: no\n%b\n%%description\n%b\n%%files\n' "$@" > /tmp/spec
        rpmbuild --quiet -bb --define '_rpmdir /served' /tmp/spec
    }
    for name in alpha unwanted extra late NetworkThing_x; do rpm_of $name 1.0 '' ''; done
    rpm_of beta 1.9 '' ''; rpm_of beta 1.10 '' ''; rpm_of beta 2.0 '' ''
    rpm_of chosen 1.0 'Recommends: extra' ''; rpm_of real 1.0 'Provides: virtual' ''; rpm_of rival 1.0 'Conflicts: alpha' ''
    rpm_of needy 1.0 'Requires: needed' ''; rpm_of needed 1.0 '' ''
    for name in gcc glibc-devel libaio-devel python3-libs; do rpm_of $name 1.0 '' ''; done
    rpm_of python3.12 3.12 '' '%post -p <lua>\nposix.symlink("/usr/libexec/platform-python", "/usr/bin/python3.12")'
    for version in 1 2; do
        rpm_of slow $version '' "%post -p <lua>\nio.open('/begun', 'w'):close(); while not posix.access('/go') do posix.sleep(1) end; io.open('/configured$version', 'w'):close()"
    done
    createrepo_c --quiet /served
    rm /usr/lib/python3/dist-packages/dnf-plugins/local.py  # Debian ships it switched on, and broken
"""


@pytest.fixture(scope="module")
def rocky(request, tmp_path_factory):
    mirror = Mirror(tmp_path_factory.mktemp("rpms"))
    with booting(request.config) as boot:
        host = boot(
            packages=["dnf", "dnf-plugins-core", "rpm", "createrepo-c"],
            nspawn_options=[f"--bind={mirror.folder}:/served"],
        )
        host.sh(
            BUILD + "rm /usr/bin/apt-get /etc/os-release; mkdir -p /etc/dnf/vars; echo 9 > /etc/dnf/vars/releasever"
        )
        host.put("/etc/os-release", 'NAME="Rocky Linux"\nID=rocky\nID_LIKE="rhel centos fedora"\nVERSION_ID=9.4\n')
        host.put("/etc/yum.repos.d/tests.repo", f"[tests]\nname=tests\nbaseurl={mirror.url}\ngpgcheck=0\n")
        host.mirror = mirror
        yield host
    mirror.server.shutdown()


def test_contract(rocky):
    install = ["alpha", "beta=1.*", "no-such | chosen", "virtual", "NetworkThing_x"]
    rocky.check_contract(
        step(
            "packages",
            install=install,
            optional=["nowhere"],
            remove=["unwanted", "unheard-of"],
            hold=["beta"],
            clean=True,
        ),
        holds="""
            test "$(rpm -qa --qf '%{name}-%{version}\\n' | sort | xargs)" = 'NetworkThing_x-1.0 alpha-1.0 beta-1.10 chosen-1.0 real-1.0'
            dnf -q check-update
        """,
        breaks=["rpm -e alpha real", "dnf install -y unwanted", "dnf versionlock clear; dnf upgrade -y"],
    )
    rocky.provision(step("packages", install=["beta=2.0"], hold=["beta"]))
    rocky.sh("rpm -q beta-2.0; dnf versionlock list | grep beta-0:2.0")


def test_what_cannot_be_installed_fails_at_once_and_removes_nothing(rocky):
    rocky.provision(step("packages", install=["alpha"]))
    assert "nothing has no candidate on Rocky Linux 9.4" in rocky.refuses(
        step("packages", install=["nothing"], remove=["alpha"])
    )
    assert "Choose from: 1.9-1, 1.10-1, 2.0-1" in rocky.refuses(step("packages", install=["beta=3"]))
    assert "under `remove`" in rocky.refuses(step("packages", install=["rival"]))
    rocky.sh("rpm -q alpha")


def test_a_dependency_that_is_asked_for_outlives_autoremove(rocky):
    rocky.sh("dnf install -y needy")
    assert "mark needed.noarch" in rocky.provision(step("packages", install=["needed"])).changes[0]
    rocky.plan(step("packages", install=["needed"]), code=0)
    rocky.sh("dnf remove -y needy; dnf autoremove -y; rpm -q needed")


def test_plan_names_all_that_a_removal_takes_and_a_fixed_version_outlasts_an_upgrade(rocky):
    rocky.sh("dnf install -y needy")
    assert "needy" in rocky.plan(step("packages", remove=["needed"]), code=2).changes[0]
    rocky.sh("dnf versionlock clear")
    rocky.provision(step("packages", install=["beta=1.9"]) + step("packages", upgrade=True))
    rocky.sh("rpm -q beta-1.9")


def test_a_weak_mirror_is_tried_again(rocky):
    rocky.mirror.faults = {"repomd.xml": [503] * 6, "late": [429] * 4}
    run = rocky.provision(step("packages", install=["late"]))
    assert sum("failed, again" in note for note in run.notes) >= 2 and rocky.holds("rpm -q late")


def test_it_waits_for_another_dnf_and_names_it(rocky):
    rocky.mirror.hanging = True
    rocky.sh("systemd-run --setenv HOME=/root dnf makecache --refresh")
    rocky.wait_until("test -s /var/cache/dnf/metadata_lock.pid")
    run = cli.start("provision", *rocky.flags(), "--config", rocky.config(step("packages", install=["extra"])))
    try:
        assert any("waiting for dnf (process" in line for line in run.stdout)
    finally:
        rocky.mirror.hanging = False
    cli.finish(run, code=0)


def test_an_install_or_an_upgrade_that_was_killed_is_finished(rocky):
    for version in 1, 2:
        config = rocky.config(step("packages", install=[f"slow={version}"]))
        rocky.sh("rm -f /go /begun")
        run = cli.start("provision", *rocky.flags(), "--config", config)
        rocky.wait_until("test -e /begun")
        kill(rocky, run)
        cli.finish(run)
        rocky.sh("touch /go")
        rocky.provision(config)
        assert rocky.sh(f"test -e /configured{version}; rpm -q slow") == f"slow-{version}-1.noarch"
        rocky.plan(config, code=0)


def test_plan_knows_of_an_upgrade_that_the_hosts_cache_lacks(rocky):
    def publish(version, fields=""):
        builds = "".join(f"rpm_of {name} {version} '{fields}' ''; " for name in ("patched", "pinned", long))
        rocky.sh(BUILD.partition("    for name")[0] + builds + "createrepo_c --quiet /served")

    long, cache = "a-name-so-long-that-it-has-a-line-of-dnfs-table-to-itself", "sha256sum /var/cache/dnf/*/repodata/*"
    publish(1)
    rocky.provision(step("packages", install=["patched", "pinned", long], hold=["pinned"], upgrade=True))
    publish(2, "Requires: extra")
    config, before = rocky.config(step("packages", upgrade=True)), rocky.sh("rpm -e extra || :;" + cache)
    assert rocky.plan(config, code=2).changes == [f"upgrade {long}, extra, patched"] and rocky.sh(cache) == before
    assert rocky.provision(step("packages", upgrade=["patched", "pinned"])).changes == ["upgrade extra, patched"]
    rocky.provision(config)
    rocky.sh(f"rpm -q patched-2 pinned-1 {long}-2")
    rocky.plan(config, code=0)


def test_doctor_and_the_preset_name_this_familys_packages(rocky):
    fix = rocky.ask("doctor", "--check", "compiler", code=1).host["checks"][0]["fix"]
    assert fix == "Run: dnf install -y gcc glibc-devel"
    run = rocky.ask("provision", "--preset", "bench-host", code=1)  # the rpm called gcc is empty
    assert run.statuses["benchmark packages"] == "changed" and rocky.holds("rpm -q gcc glibc-devel libaio-devel")


def test_a_host_with_only_python_3_9_gets_a_newer_one(rocky):
    rocky.put("/usr/lib/python3-too-old.py", "import sys; sys.version_info = (3, 9, 18); exec(sys.argv[-1])")
    rocky.sh(r"""
        mv /usr/bin/python3.11 /usr/libexec/platform-python; rm /usr/bin/python3
        sed -i '1s|.*|#!/usr/libexec/platform-python|' $(realpath /usr/bin/dnf)
        printf '#!/bin/sh\nexec /usr/libexec/platform-python /usr/lib/python3-too-old.py "$@"\n' > /usr/bin/python3; chmod +x /usr/bin/python3
    """)
    assert "installing Python" in rocky.provision(step("file", path="/x", content="made")).notes[0]
    rocky.sh("rpm -q python3.12; grep made /x")

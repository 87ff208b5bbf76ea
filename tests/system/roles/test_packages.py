import subprocess

import pytest

from kit import cli
from tests.system.apt_mirror import Mirror


@pytest.fixture
def mirror(tmp_path):
    mirror = Mirror(tmp_path)
    mirror.add("alpha")
    yield mirror
    mirror.server.shutdown()


def step(parameters):
    return f'[[step]]\nrole = "packages"\n{parameters}'


def version(host, name):
    return host.attempt(f"dpkg-query -W -f '${{db:Status-Abbrev}}${{Version}}' {name}").stdout


def test_contract(any_host, mirror):
    mirror.add("beta", "1.0")
    mirror.add("beta", "2.0")
    mirror.add("gamma", architecture="i386")
    mirror.add("unwanted")
    mirror.add("extra")
    mirror.add("chosen", fields="Recommends: extra\n")
    mirror.serve_only(any_host)
    any_host.check_contract(
        step("""
            install = ["alpha", "beta=1.0", "gamma:i386", "no-such | chosen"]
            optional = ["nowhere"]
            remove = ["unwanted", "google-fluentd"]
            hold = ["beta"]
            architectures = ["i386"]
            clean = true
        """),
        holds="""
            test "$(dpkg-query -W -f '${db:Status-Abbrev}${Version},' alpha beta chosen gamma:i386)" = 'ii 1.0,hi 1.0,ii 1.0,ii 1.0,'
            test -z "$(dpkg -l unwanted extra 2>/dev/null | grep ^ii)"
            test -z "$(find /var/cache/apt/archives -name '*.deb')"
        """,
        breaks=[
            "dpkg -P alpha",
            "apt-get install -y unwanted",
            "apt-get install -y --allow-change-held-packages beta=2.0",
        ],
    )


def test_a_weak_mirror_is_retried(host, mirror):
    mirror.serve_only(host)
    mirror.faults = {"Packages": [503, 429], ".deb": [503]}
    run = host.provision(step('install = ["alpha"]'))
    assert version(host, "alpha") == "ii 1.0"
    assert sum("failed, again in" in note for note in run.notes) == 3


def test_a_dead_mirror_fails_after_five_tries(host, mirror):
    mirror.serve_only(host)
    mirror.faults = {"/": [503] * 1000}
    error = host.refuses(step('install = ["alpha"]'))
    assert "after 5 tries" in error and "503" in error


def test_a_new_suite_is_accepted_and_a_new_origin_needs_a_setting(host, mirror):
    mirror.add("beta")
    mirror.add("gamma")
    mirror.serve_only(host)
    host.provision(step('install = ["alpha"]'))
    mirror.publish(suite="oldstable")
    host.provision(step('install = ["beta"]'))
    mirror.publish(origin="stranger")
    assert "accept_release_change" in host.refuses(step('install = ["gamma"]'))
    host.provision(step('install = ["gamma"]\naccept_release_change = true'))
    assert version(host, "beta") == version(host, "gamma") == "ii 1.0"


@pytest.mark.parametrize("lock", ["/var/lib/dpkg/lock-frontend", "/var/lib/apt/lists/lock"])
def test_a_held_lock_is_waited_for_and_named(host, mirror, lock):
    mirror.serve_only(host)
    hold = f"import fcntl, sys; f = open('{lock}', 'w'); fcntl.lockf(f, fcntl.LOCK_EX); print(flush=True); sys.stdin.read()"
    with subprocess.Popen(
        host.inside("/usr/bin/python3", "-c", hold), stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        assert "waited 0.5 s for python3 (process" in host.refuses(step('install = ["alpha"]\nlock_timeout = 0.5'))
        waiting = cli.start("provision", *host.flags(), "--config", host.config(step('install = ["alpha"]')))
        assert lock in waiting.stdout.readline()
        assert holder.poll() is None
    cli.finish(waiting, code=0)
    assert version(host, "alpha") == "ii 1.0"


@pytest.mark.parametrize("script", ["preinst", "postinst"])
def test_a_killed_dpkg_is_repaired(host, mirror, script):
    mirror.add("beta", files={f"DEBIAN/{script}": "#!/bin/sh\n[ -e /killed ] || { touch /killed; kill -9 $PPID; }\n"})
    mirror.serve_only(host)
    assert not host.holds("apt-get update; apt-get install -y beta")
    assert "finish an interrupted dpkg run" in host.provision(step('install = ["alpha", "beta"]')).changes
    assert version(host, "alpha") == version(host, "beta") == "ii 1.0"
    assert host.sh("dpkg --audit") == ""


def test_an_edited_configuration_file_is_kept(host, mirror):
    for number in "1.0", "2.0":
        mirror.add("beta", number, files={"DEBIAN/conffiles": "/etc/beta\n", "etc/beta": number})
    mirror.serve_only(host)
    host.provision(step('install = ["beta=1.0"]'))
    host.put("/etc/beta", "mine")
    host.provision(step('install = ["beta=2.0"]'))
    assert (version(host, "beta"), host.sh("cat /etc/beta")) == ("ii 2.0", "mine")


def test_nothing_is_removed_to_make_room(host, mirror):
    mirror.add("rival", fields="Conflicts: alpha\n")
    mirror.serve_only(host)
    host.provision(step('install = ["alpha"]'))
    assert "`remove`" in host.refuses(step('install = ["rival"]'))
    assert version(host, "alpha") == "ii 1.0"


def test_plan_refreshes_no_lists(host, mirror):
    mirror.serve_only(host)
    assert "install alpha" in host.plan(step('install = ["alpha"]'), code=2).changes
    assert mirror.requests == []


def test_plan_does_not_trust_old_lists_about_a_new_package(host, mirror):
    mirror.serve_only(host)
    host.provision(step('install = ["alpha"]'))
    mirror.add("beta")
    host.plan(step('install = ["beta"]'), code=2)
    host.provision(step('install = ["beta"]'))
    assert version(host, "beta") == "ii 1.0"


def test_debian_13s_own_names(boot):
    host = boot("trixie")
    run = host.provision(step('install = ["python3-distutils"]'), code=1)
    assert (
        run.host["error"]
        == "packages: python3-distutils has no candidate on Debian 13. Remove it, or list it under `optional`."
    )
    assert run.notes == []
    virtual = step('install = ["libgcrypt-dev", "libaio1t64 | libaio1"]')
    host.provision(virtual)
    assert version(host, "libgcrypt20-dev").startswith("ii")
    assert host.provision(virtual).changes == []


def test_plan_knows_of_an_upgrade_that_the_hosts_lists_lack_and_the_reboot_follows(any_host, mirror):
    host, lists = any_host, "find /var/lib/apt/lists -type f | sort | xargs sha256sum; ls /var/tmp /hook* 2>&1 || :"
    for name in "held", "kernel", "rude":
        mirror.add(name)
    mirror.serve_only(host)
    host.provision(step('install = ["alpha", "held", "kernel", "rude"]\nhold = ["held"]'))
    host.put("/etc/apt/apt.conf.d/hook", 'APT::Update::Post-Invoke-Success {"touch /hooked";};')
    config = host.config(step('upgrade = true\n[[step]]\nrole = "reboot"'))
    mirror.add("held", "2.0")
    assert "in need of a removal: held" in host.plan(config, code=0).notes[0]

    mirror.add("alpha", "2.0")
    mirror.add("kernel-2", files={"DEBIAN/postinst": "#!/bin/sh\ntouch /run/reboot-required\n"})
    mirror.add("kernel", "2.0", fields="Depends: kernel-2\n")
    mirror.add("rude", "2.0", fields="Conflicts: sudo\n")
    before = host.sh(lists)
    assert host.plan(config, code=2).changes == ["upgrade alpha, kernel, kernel-2"] and host.sh(lists) == before
    assert "nowhere has no candidate" in host.refuses(step('upgrade = ["alpha", "nowhere"]'))
    assert host.provision(step('upgrade = ["alpha", "held"]')).changes == ["upgrade alpha"]
    with host.following_reboots():
        assert host.provision(config).host["reboots"] == 1
    found = [version(host, name) for name in ("alpha", "held", "kernel", "kernel-2", "rude")]
    assert found == ["ii 2.0", "hi 1.0", "ii 2.0", "ii 1.0", "ii 1.0"] and host.holds("sudo true")
    host.plan(config, code=0)

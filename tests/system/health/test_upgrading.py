"""`packages` with `upgrade`, `reboot` and `provision --drain` together."""

from hostagent.testing import step
from kit import cli
from tests.system.apt_mirror import Mirror
from tests.system.health.rig import begin_job, gate_step, install_runners


def test_only_a_host_with_an_upgrade_is_drained_and_its_job_ends_before_the_upgrade_and_the_reboot(host, tmp_path):
    mirror = Mirror(tmp_path)
    mirror.add("kernel")
    mirror.serve_only(host)
    patching = step("packages", install=["kernel"], upgrade=True) + step("reboot")
    config = host.config(patching + gate_step() + install_runners(host, "gitlab"))
    host.provision(config)
    begin_job(host, "gitlab")
    assert host.provision(config, "--drain").host["status"] == "ok" and not host.holds("ls /jobs/gitlab/stopping")

    script = "#!/bin/sh\necho upgraded >> /jobs/gitlab/log; touch /run/reboot-required\n"
    mirror.add("kernel", "2.0", files={"DEBIAN/postinst": script})
    with host.following_reboots():
        run = cli.start("provision", *host.flags(), "--config", config, "--drain", "--json")
        host.wait_until("test -e /var/lib/hostagent/at-boot/rollout")
        host.sh("touch /jobs/gitlab/go")
        done = cli.finish(run, 0).host
    assert (done["status"], done["reboots"], done["health"]["verdict"]) == ("changed", 1, "fit")
    host.wait_until("tail -1 /jobs/gitlab/log | grep started")
    assert host.sh("cat /jobs/gitlab/log").split() == ["started", "finished", "upgraded", "started"]
    host.plan(config, code=0)

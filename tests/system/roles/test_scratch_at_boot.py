"""A QEMU guest whose local disks come back blank."""

import pytest

from hostagent.testing import step
from tests.system.health.rig import install_runners
from tests.system.roles.test_guest import guest  # noqa: F401

pytestmark = pytest.mark.slow


def test_the_disk_is_made_again_before_any_worker_and_none_starts_without_it(guest):  # noqa: F811
    workers = install_runners(guest, "gitlab")
    guest.put(
        "/etc/systemd/system/gitlab.service.d/look.conf", "[Service]\nExecStartPre=mountpoint /scratch\nRestart=no\n"
    )
    config = guest.config(step("scratch_disk", path="/scratch", mode="1777") + workers)
    guest.provision(config)
    guest.shut_down(), guest.blank("local0", "local1", "local2"), guest.boot()
    assert guest.sh("systemctl is-active gitlab; stat -c %a /scratch").split() == ["active", "1777"]
    guest.plan(config, code=0)
    guest.shut_down()
    guest.attached = ["data"]
    guest.boot()
    (worker,) = guest.ask("status").host["workers"]
    assert worker["state"] == "drained" and "no blank local disk" in worker["reason"]

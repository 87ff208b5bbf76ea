"""A host that nobody watches: it reboots by itself, outlives damage, and does not fill its disk."""

import pytest

from hostagent.testing import step
from kit.cloud_rig import instance

BOOT = "systemctl start hostagent-bootstrap"
USED = "du -sk /var/lib/hostagent | cut -f1; find /var/lib/hostagent | wc -l"


@pytest.fixture
def host(request, cloud):
    with instance(request.config, cloud.environment("gce"), packages=()) as host:
        yield host


def test_a_startup_script_goes_on_after_a_reboot(host):
    config = step("file", id="setting", path="/setting", content="") + step("reboot", watch=["setting"])
    config += step("command", run="cp /proc/sys/kernel/random/boot_id /after", creates="/after")
    first = host.sh("cat /proc/sys/kernel/random/boot_id")
    host.run_at_boot(host.script_for(config, "--on-failure", "poweroff"))
    host.sh("systemctl start --no-block runner")
    assert host._process.wait(120) == 133 and host.last_run["status"] == "rebooting"
    assert not (host.root / "after").exists()
    host.reboot_and_wait()
    assert host.sh("cat /after") == host.sh("cat /proc/sys/kernel/random/boot_id") != first
    assert host.last_run["status"] == "changed"


def test_damaged_bytecode_does_not_stop_later_boots(host):
    config = host.config(step("bootstrap") + step("file", path="/run/made", content=""))
    script = host.script_for(config)
    host.run_script(script)
    host.sh(BOOT)
    damage = "rm /run/made; find /var/lib/hostagent -name '*.pyc' -exec truncate -s 40 {} +"
    host.sh(f"{damage}; {BOOT}; test -e /run/made; {damage}")
    host.run_script(script)
    host.sh("test -e /run/made")


@pytest.mark.long
@pytest.mark.slow
def test_a_year_of_boots_does_not_fill_the_disk(host, record_property):
    """Each run replaces a file and prints 100 kB, and each month brings a new bundle."""
    config = step("bootstrap") + step("capture", var="today", run="cat /proc/sys/kernel/random/uuid")
    config += step("file", id="daily", path="/etc/daily", content="{{ vars.today * 1000 }}")
    config += step("command", run="seq -f %01000g 100", watch=["daily"]) + step(
        "file", path="/etc/month", source="month"
    )
    host.put("/etc/systemd/system/hostagent-bootstrap.service.d/often.conf", "[Unit]\nStartLimitIntervalSec=0\n")
    used = []
    for month in range(12):
        host.provision(host.config(config, {"month": str(month)}))
        host.sh(f"for day in {{1..30}}; do {BOOT}; done")
        used.append([int(figure) for figure in host.sh(USED).split()])
    record_property("KiB and files, by month", used)
    assert host.last_run["journal"].endswith(f"{12 * 31:08}.jsonl")
    assert all(end <= middle * 1.02 for middle, end in zip(used[5], used[-1], strict=True))

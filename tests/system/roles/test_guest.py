"""The roles that change the kernel and the disks, in one QEMU guest. Each test builds on the last."""

import io
import tarfile

import pytest

from hostagent.controller.fleet.throwaway.image import CannotBoot
from hostagent.testing import step
from kit import cli
from tests.system.apt_mirror import Mirror
from tests.system.guest import DISKS, Guest

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("guest")]


def disk(serial):
    return f"/dev/disk/by-id/nvme-QEMU_NVMe_Ctrl_{serial}"


@pytest.fixture(scope="module")
def guest():
    try:
        guest = Guest()
    except CannotBoot as reason:
        pytest.skip(str(reason))
    with guest:
        yield guest


def test_sysctl(guest):
    guest.check_contract(
        '[[step]]\nrole = "sysctl"\nvalues = { vm.swappiness = 7, "net/ipv4/tcp_rmem" = [4096, 8192, 65536], '
        '"kernel.core_pattern" = "/tmp/é $x \'%e\'" }',
        holds="""
            test "$(sysctl -n vm.swappiness net.ipv4.tcp_rmem | xargs)" = '7 4096 8192 65536'
            grep -q 'swappiness = 7' /etc/sysctl.d/99-zz-hostagent.conf
        """,
        breaks=["sysctl vm.swappiness=60", "rm /etc/sysctl.d/99-zz-hostagent.conf"],
    )
    assert "the kernel refused" in guest.refuses(step("sysctl", values={"vm.swappiness": "many"}))
    assert "has no setting" in guest.refuses(step("sysctl", values={"vm.swapiness": 1}))
    assert not guest.holds("grep -e many -e swapiness /etc/sysctl.d/*")


def test_kernel_module(guest):
    guest.check_contract(
        step("kernel_module", name="nbd", options={"nbds_max": 3})
        + step("kernel_module", name="veth", state="blocked"),
        holds="test -b /dev/nbd2 -a ! -e /dev/nbd3 -a ! -e /sys/module/veth; modprobe -c | grep '^install veth'",
        breaks=["rmmod nbd", "modprobe --ignore-install veth"],
    )
    assert "has no module" in guest.refuses(step("kernel_module", name="no_such"))
    assert "has no option `colour`" in guest.refuses(step("kernel_module", name="dummy", options={"colour": "red"}))


def test_swap(guest):
    guest.check_contract(
        step("swap", path="/var/swap é/a file", size="32M"),
        holds="test $(swapon --show=SIZE --bytes --noheadings) -gt 33000000; grep -q ' swap ' /etc/fstab",
        breaks=["swapoff -a", "swapoff -a; rm /var/swap*/a*; sed -i '/ swap /d' /etc/fstab"],
    )
    guest.provision(step("swap", path=disk("spare")))
    assert guest.sh("swapon --noheadings | wc -l; grep -c '^UUID.* swap ' /etc/fstab") == "2\n1"
    guest.provision(step("swap", state="off"))
    assert guest.sh("swapon; grep swap /etc/fstab || ls /var/swap*") == "a file"
    assert "is not a swap file" in guest.refuses(step("swap", path="/etc/passwd", size="8M"))
    assert "cannot become swap" in guest.refuses(step("swap", path="/dev/vda"))
    for size in "32M", "48M":
        guest.provision(step("swap", path="/var/swap é/a file", size=size))
    assert guest.sh("swapon --show=SIZE --noheadings") == "48M"


def test_mount_of_a_disk(guest):
    assert "format = true" in guest.refuses(step("mount", path="/data é", source=disk("data")))
    guest.check_contract(
        step("mount", path="/data é", source=disk("data"), format=True, options="noatime", owner="daemon"),
        holds="findmnt -M '/data é' -t ext4 | grep noatime; test $(stat -c %U '/data é') = daemon; grep '^UUID=.* /data' /etc/fstab",
        breaks=["touch '/data é/kept'; umount '/data é'", "mount -o remount,relatime,atime '/data é'"],
    )
    assert "holds ext4, not xfs" in guest.refuses(
        step("mount", path="/x", source=disk("data"), type="xfs", format=True)
    )
    assert "is not there" in guest.provision(step("mount", path="/x", source="LABEL=none", optional=True)).notes[0]
    guest.sh("ls '/data é/kept'")


def test_mount_of_nfs(guest):
    guest.sh("""
        mkdir -p /srv/export; echo served > /srv/export/file
        echo '/srv/export 127.0.0.1(rw,no_subtree_check)' > /etc/exports; systemctl start nfs-server
    """)
    guest.check_contract(
        step("mount", path="/mnt/nfs", source="127.0.0.1:/srv/export", options="ro"),
        holds="grep served /mnt/nfs/file; findmnt -M /mnt/nfs -O ro; grep '/mnt/nfs.*nofail' /etc/fstab",
        breaks="umount /mnt/nfs",
    )
    on_use = step("mount", path="/mnt/auto", source="127.0.0.1:/srv/export", options="ro,x-systemd.automount")
    guest.provision(on_use)
    guest.sh("umount /mnt/auto; systemctl start mnt-auto.automount")  # as after a boot
    assert guest.provision(on_use).changes == []
    guest.provision(step("mount", path="/mnt/auto", state="absent"))
    assert not guest.holds("grep /mnt/auto /etc/fstab /proc/mounts")
    guest.sh("umount /mnt/nfs")  # its server is this very guest, and will not be there after the reboot


SCRATCH = step("scratch_disk", path="/scratch", mode="1777")


def test_scratch_disk(guest):
    guest.sh(f"echo precious | dd of={disk('local2')} conv=fsync")
    guest.check_contract(
        SCRATCH,
        holds="findmnt -M /scratch -t ext4 | grep /dev/md; test $(findmnt -nbo SIZE -M /scratch) -gt 600000000 -a -k /scratch",
        breaks=["touch /scratch/kept; umount /scratch", "umount /scratch; mdadm --stop --scan"],
    )
    assert guest.sh(f"ls /scratch/kept; head -c 8 {disk('local2')}") == "/scratch/kept\nprecious"
    with_data = step("scratch_disk", path="/other", disks=[f"*_Ctrl_{name}" for name in ("data", "spare", "local2")])
    run = guest.provision(with_data, code=1)
    assert "no blank local disk" in run.host["error"] and len(run.notes) == 3
    guest.sh("ln -s /dev/vda /dev/disk/by-id/google-local-ssd-root")
    run = guest.provision(step("scratch_disk", path="/other", disks=["google-*"], optional=True))
    assert "/dev/vda holds ext4" in run.notes[0] and guest.holds("test -d /other; ls '/data é/kept'")


TUNING = step("benchmark_tuning", smt=False, huge_pages="never", reserved_huge_pages=4)


def test_benchmark_tuning(guest):
    guest.check_contract(
        TUNING,
        holds="""
            test $(nproc) = 1; grep -F '[never]' /sys/kernel/mm/transparent_hugepage/enabled
            grep 'HugePages_Total: *4' /proc/meminfo; systemctl cat fstrim.service | grep flock
        """,
        breaks=["echo on > /sys/devices/system/cpu/smt/control", "rm /etc/systemd/system/fstrim.service.d/*"],
    )
    assert "no control for the governor" in " ".join(guest.provision(TUNING).notes)


def test_governor_and_turbo_against_a_stand_in(guest):
    """QEMU's CPUs have no frequency controls."""
    guest.sh("""
        cd /sys/devices/system/cpu; mount -t tmpfs stand-in cpufreq; cd cpufreq; mkdir policy{0,1}
        echo powersave | tee policy{0,1}/scaling_governor; echo 1 > boost
    """)
    holds = "cd /sys/devices/system/cpu/cpufreq; test \"$(cat policy*/* boost | xargs)\" = 'performance performance 0'"
    damage = "cd /sys/devices/system/cpu/cpufreq; echo 1 > boost; echo powersave > policy1/scaling_governor"
    guest.provision(TUNING)
    guest.sh(f"{holds}; {damage}; systemctl restart hostagent-tuning; {holds}")
    guest.sh("umount /sys/devices/system/cpu/cpufreq")


def test_all_of_it_is_there_after_a_reboot_which_a_module_asks_for(guest):
    guest.sh("dpkg-divert --rename /usr/sbin/update-initramfs")  # minutes under emulation, and QEMU brings its own
    guest.put("/usr/sbin/update-initramfs", '#!/bin/sh\necho "$@" >> /rebuilt\n', 0o755)
    run = guest.provision(step("kernel_module", name="nbd", options={"nbds_max": 5}) + step("reboot") + SCRATCH)
    assert run.host["reboots"] == 1 and guest.sh("cat /rebuilt") == "-u -k all"
    assert not any("scratch" in change for change in run.changes)
    guest.sh("""
        systemctl is-system-running --wait || :
        test -b /dev/nbd4; test $(sysctl -n vm.swappiness) = 7; test "$(sysctl -n kernel.core_pattern)" = "/tmp/é \\$x '%e'"
        swapon | grep 48M; ls '/data é/kept' /scratch/kept
        test $(nproc) = 1; grep -F '[never]' /sys/kernel/mm/transparent_hugepage/enabled; grep 'HugePages_Total: *4' /proc/meminfo
        sed -i /nfs/d /etc/fstab; echo on > /sys/devices/system/cpu/smt/control; systemctl disable hostagent-tuning
    """)


def test_a_missing_disk_does_not_stop_the_boot_which_makes_blank_scratch_disks_again(guest):
    """The run at boot meets systemd still waiting for the old file system."""
    guest.provision(SCRATCH + step("bootstrap"))
    guest.shut_down()
    guest.blank("local0", "local1", "local2")
    guest.attached = [name for name in reversed(DISKS) if name != "data"]
    guest.boot()
    guest.wait_until('systemctl is-active multi-user.target && test -z "$(systemctl list-jobs --no-legend)"', 300)
    assert int(guest.sh("findmnt -nbo SIZE -M /scratch")) > 1 << 30 and not guest.holds("findmnt '/data é'")
    assert guest.ask("status").host["last_run"]["status"] == "changed"
    guest.provision(step("bootstrap", enabled=False))
    assert guest.sh("grep -c /scratch /etc/fstab") == "1" and guest.provision(SCRATCH).changes == []


def test_a_stripe_with_one_blank_disk_is_made_again_and_one_disk_needs_none(guest):
    guest.provision(SCRATCH)
    guest.sh(f"touch /scratch/old; umount /scratch; mdadm --stop --scan; blkdiscard -fz {disk('local1')}")
    guest.provision(SCRATCH)
    assert guest.sh("ls /scratch") == "lost+found"
    guest.sh(f"blkdiscard -fz {disk('spare')}")
    guest.provision(step("scratch_disk", path="/one", type="xfs", disks=["*_spare"]))
    guest.sh("findmnt -M /one -t xfs | grep nvme")


def test_another_blank_disk_never_costs_the_array_its_files(guest):
    stop = "umount /scratch; mdadm --stop --scan"
    guest.sh(f"touch /scratch/kept; {stop}; umount /one; sed -i /one/d /etc/fstab; blkdiscard -fz {disk('spare')}")
    with_spare = step("scratch_disk", path="/scratch", disks=["*Instance_Storage*", "*_spare"])
    assert "stays unused" in guest.provision(with_spare).notes[0] and guest.holds("test -e /scratch/kept")
    guest.sh(
        f"{stop}; echo 1 > /sys/block/$(basename $(realpath {disk('local1')}))/device/device/remove; udevadm settle"
    )
    assert "not whole" in guest.refuses(with_spare)
    guest.sh("echo 1 > /sys/bus/pci/rescan")
    guest.wait_until(f"test -b {disk('local1')} && udevadm settle")
    guest.provision(with_spare)
    guest.sh("test -e /scratch/kept")


def test_a_copy_of_the_root_disk_is_not_listed_by_its_uuid(guest):
    guest.sh(f"mkfs.ext4 -q -U $(blkid -s UUID -o value /dev/vda) {disk('spare')}")
    copy = step("mount", path="/copy", source=disk("spare"))
    assert "shares its UUID" in guest.provision(copy).notes[0] and guest.provision(copy).changes == []
    assert guest.sh("findmnt --fstab -no SOURCE /copy") == disk("spare")


def test_a_clock_that_jumps_during_a_run(guest):
    for number, jump in enumerate(("-10 years", "+20 years", "-10 years")):
        config = step("file", id="setting", path="/setting", content=str(number))
        config += step("command", run=["date", "-s", jump], watch=["setting"])
        config += step("command", run="sleep 1; cp /setting /applied", timeout=60, watch=["setting"])
        assert 1 < guest.provision(config).host["steps"][-1]["seconds"] < 60
        assert guest.sh("cat /applied") == str(number) and guest.provision(config).changes == []
    assert guest.sh("cat /var/lib/hostagent/backups/setting/*") == "01"
    assert guest.ask("status").host["last_run"]["status"] == "ok"


def test_a_power_cut_that_loses_the_page_cache(guest):
    """The bundle is new and was never synced, and the watcher has not run."""
    config = step("file", id="setting", path="/setting", content="{{ 'new' * 500000 }}")
    config += step(
        "command", run="test -e /go || { touch /reached; sleep 600; }; cp /setting /applied", watch=["setting"]
    )
    guest.sh("rm -r /var/lib/hostagent/bundles; sync")
    run = cli.start("provision", *guest.flags(), "--config", guest.config(config))
    guest.wait_until("test -e /reached", 120)
    guest.cut_power()
    run.kill()
    run.communicate()
    guest.boot()
    assert guest.sh("touch /go; wc -c < /setting") == "1500000"
    guest.provision(config)
    guest.sh("cmp /setting /applied")


@pytest.mark.parametrize(
    ("role", "given", "whole"),
    [
        ("git", {"url": "/srv/origin", "path": "/opt/git"}, "cmp /srv/origin/file /opt/git/file; git -C /opt/git fsck"),
        ("download", {"url": "http://127.0.0.1:8000/a.tar", "unpack_to": "/opt/a"}, "cmp /srv/origin/file /opt/a/file"),
        ("venv", {"path": "/opt/env"}, "/opt/env/bin/pip --version | grep /opt/env"),
        ("command", {"run": "cp /srv/origin/file /opt/made", "creates": "/opt/made"}, "cmp /srv/origin/file /opt/made"),
    ],
    ids=["git", "download", "venv", "command"],
)
def test_what_a_run_has_fetched_outlives_a_power_cut(guest, role, given, whole):
    guest.sh("""
        rm -rf /srv/origin; git init -q /srv/origin; cd /srv/origin; seq 9999 > file; tar -cf /srv/a.tar file
        git add file; git -c user.name=Tests -c user.email=tests@example.org commit -qm one; sync
        systemd-run python3 -m http.server --bind 127.0.0.1 --directory /srv
    """)
    guest.provision(step(role, **given) + step("file", path=f"/after-{role}", content="which commits the names"))
    guest.cut_power()
    guest.boot()
    guest.sh(whole)


SMI = """#!/bin/sh
test -e /sys/module/nvidia && echo 'GPU-1, 00000000:00:1F.0, 81559, 580.65.06, 9.0, 5, 16, Stand-in'
"""
# A module of the right name, from one whose name is as long.
RENAMED = """#!/usr/bin/python3
import os, subprocess
old = open(subprocess.getoutput("modinfo -n {old}"), "rb").read().replace(b"~Module signature", b"~Module was once ")
open(f"/lib/modules/{{os.uname().release}}/{new}.ko", "wb").write(old.replace(b"{old}\\0", b"{new}\\0"))
subprocess.run(["depmod"])
"""
DAEMON = "[Unit]\nStopWhenUnneeded=true\n[Service]\nExecStart=/usr/bin/nvidia-persistenced --no-persistence-mode\n"
LIBCUDA = "#!/bin/sh\necho 'The stand-in works.'\n"


def test_nvidia_against_a_stand_in(guest, tmp_path):
    """Real apt, modprobe and systemd; the card, the packages and the CUDA probe are made up."""
    assert "no NVIDIA GPU" in guest.refuses(step("nvidia"))
    mirror = Mirror(tmp_path)
    mirror.server.shutdown()
    mirror.add(f"linux-headers-{guest.sh('uname -r')}")
    files = {"usr/bin/nvidia-smi": SMI, "DEBIAN/postinst": RENAMED.format(old="eeprom", new="nvidia")}
    mirror.add("nvidia-open", "580.65.06-1", files=files)
    files = {
        "usr/bin/nvidia-persistenced": "#!/bin/sh\nsleep infinity\n",
        "lib/systemd/system/nvidia-persistenced.service": DAEMON,
    }
    mirror.add("nvidia-persistenced", files=files)
    mirror.add("nvidia-fs-dkms", files={"DEBIAN/postinst": RENAMED.format(old="nls_cp852", new="nvidia_fs")})
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        archive.add(tmp_path, "repository")
    guest.put("/repository.tar", packed.getvalue())
    guest.put("/opt/hostagent/venv/bin/python", LIBCUDA, 0o755)
    guest.sh("""
        tar -xf /repository.tar -C /; chmod -R a+rX /repository; echo 'deb [trusted=yes] file:/repository ./' > /etc/apt/sources.list
        mount -t tmpfs stand-in /proc/driver; mkdir /proc/driver/nvidia-fs; echo 2.26 > /proc/driver/nvidia-fs/version
        mount -t tmpfs stand-in /sys/bus/pci/devices; mkdir /sys/bus/pci/devices/0000:00:1f.0; cd /sys/bus/pci/devices/*
        echo 0x10de > vendor; echo 0x2330 > device; echo 0x030200 > class
    """)
    guest.check_contract(
        step("nvidia", branch=580, nvidia_fs=True, reboot=True),
        holds="nvidia-smi; test -e /sys/module/nvidia_fs; pgrep -f 'persistenced --persistence-mod[e]'; systemctl is-enabled nvidia-persistenced",
        breaks="rmmod nvidia nvidia_fs; systemctl disable --now nvidia-persistenced",
    )
    guest.sh("rmmod nvidia")
    assert "not of the branch 570" in guest.refuses(step("nvidia", branch=570, packages=["nvidia-open"]))
    guest.sh("rmmod nvidia; rm /lib/modules/*/nvidia.ko")
    assert "dkms status" in guest.refuses(step("nvidia"))

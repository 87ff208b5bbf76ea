"""Trees and logs as the kernel writes them."""

import json
import os

import pytest

from hostagent.base.errors import Failure
from hostagent.health import expectations
from hostagent.health.hardware import Hardware, file_systems, infiniband, kernel_log, machine, nvme, raid
from hostagent.system.commands import Completed
from hostagent.system.facts import Facts
from hostagent.system.mounts import Mount

GIB = 1 << 30


@pytest.fixture
def tree(tmp_path):
    def tree(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return tmp_path

    return tree


def troubles(check):
    return [(each.name, each.status, each.action) for each in check.findings() if each.status != "ok"]


@pytest.fixture
def log(tree, monkeypatch):
    monkeypatch.setattr(
        kernel_log, "_BLOCK", tree({"sda/size": 1, "nvme0n1/size": 1, "dm-0/size": 1, "loop0/size": 1, "md0/size": 1})
    )
    check = kernel_log.KernelLog(Facts(), "/")

    def log(*lines, first=0):
        records = (f"3,{number},{number * 9},-;{line}\n SUBSYSTEM=pci" for number, line in enumerate(lines, first))
        monkeypatch.setattr(kernel_log, "_LOG", tree({"kmsg": "\n".join(records)}) / "kmsg")
        return troubles(check)

    return log


def xid(code):
    return f"NVRM: Xid (PCI:0000:3b:00): {code}, pid=1234, name=python, something"


@pytest.mark.parametrize(
    ("line", "found"),
    [
        (xid(79), [("xid", "fail", "reboot")]),
        *((xid(code), [("xid", "fail", "reset")]) for code in (46, 48, 62, 64, 74, 95, 109, 119, 120, 140, 155, 158)),
        *((xid(code), []) for code in (13, 31, 32, 43, 94)),
        (f"a.out[7]: segfault at 0 in {xid(79)}", []),
        (xid(151), [("xid", "fail", "reboot")]),
        ("NVRM: Xid (PCI:0000:3b:00 GPU-I:05): 79, pid=1, GPU has fallen off the bus.", [("xid", "fail", "reboot")]),
        ("NVRM: Xid (PCI:0000:3b:00 GPU-I:05 GPU-CI:00): 48, pid=1", [("xid", "fail", "reset")]),
        *(
            (f"NVRM: Xid (PCI:0018:01:00): {code}, NETIR_LINK_EVT  Fatal   XC0 i0 Link 08", [("xid", "fail", "reset")])
            for code in range(144, 151)
        ),
        ("NVRM: Xid (PCI:0018:01:00): 145, RLW_RXPIPE Nonfatal XC0 i0 Link 00", [("xid", "warn", "none")]),
        (
            "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 30 LTSSM Fault Up",
            [("xid", "fail", "reboot")],
        ),
        (
            "nvidia-nvswitch3: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 32 egress non-posted PRIV error",
            [("xid", "warn", "none")],
        ),
        ("NVRM: GPU 0000:3b:00.0: RmInitAdapter failed! (0x23:0x65:1426)", [("xid", "fail", "reboot")]),
        ("NVRM: RmInitAdapter failed! (0x26:0xffff:1190)", [("xid", "fail", "reboot")]),
        ("NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.", [("xid", "fail", "reboot")]),
        *(
            (line, [("io_errors", "fail", "replace")])
            for line in (
                "XFS (dm-0): Metadata corruption detected at xfs_inode_buf_verify+0x14d/0x160 [xfs], xfs_inode block 0x80",
                "XFS (sda): Metadata CRC error detected at xfs_agf_read_verify+0x5e/0x110 [xfs], xfs_agf block 0x1",
                "BTRFS error (device sda): bdev /dev/sda errs: wr 1, rd 0, flush 0, corrupt 0, gen 0",
                "BTRFS: error (device sda: state A) in btrfs_commit_transaction:2460: errno=-5 IO failure",
                "BTRFS warning (device sda): csum failed root 5 ino 257 off 0 csum 0x1 expected csum 0x2 mirror 1",
                "md/raid1:md0: Disk failure on sdb1, disabling device.",
                "md/raid:md0: Disk failure on sdb1, disabling device.",
            )
        ),
        ("BTRFS info (device sda): using free space tree", []),
        ("XFS (loop0): Metadata corruption detected at xfs_inode_buf_verify", []),
        (xid(63), [("xid", "warn", "none")]),
        ("I/O error, dev sda, sector 2048 op 0x1:(WRITE) flags 0x0", [("io_errors", "fail", "replace")]),
        (
            "blk_update_request: critical medium error, dev nvme0n1, sector 8 op 0x0:(READ)",
            [("io_errors", "fail", "replace")],
        ),
        ("EXT4-fs error (device dm-0): ext4_find_entry:1455: inode #2", [("io_errors", "fail", "replace")]),
        ("critical target error, dev sda, sector 2048 op 0x3:(DISCARD) flags 0x0", []),
        ("I/O error, dev loop0, sector 0 op 0x0:(READ)", []),
        ("I/O error, dev sdz, sector 0 op 0x0:(READ)", []),
    ],
)
def test_the_kernels_log(log, line, found):
    assert log("Linux version 6.1", line) == found


def test_an_xid_outlasts_the_ring_but_not_a_new_driver(log):
    assert log(xid(48)) == log("noise", first=9000) != []
    assert log("NVRM: loading NVIDIA UNIX x86_64 Kernel Module  580.1", first=9001) == []


def test_processors_memory_and_its_errors(tree, monkeypatch):
    root = tree(
        {"cpu/online": "0-95,98", "meminfo": "MemTotal: 1024 kB", "edac/mc/mc0/ue_count": 0, "edac/mc/mc0/ce_count": 9}
    )
    monkeypatch.setattr(machine, "_SYSTEM", root), monkeypatch.setattr(machine, "_MEMINFO", root / "meminfo")
    assert troubles(check := machine.Machine(Facts(), "/")) == []
    assert (check.found["cpus"], check.found["memory"]) == (97, 1 << 20)
    tree({"edac/mc/mc1/ue_count": 1})
    assert troubles(check) == [("memory_errors", "fail", "replace")]


@pytest.mark.parametrize(
    ("expected", "has", "status"),
    [("2048G", 2015, "ok"), ("2000G", 1952, "fail"), ("16G", 15.3, "ok"), ("64G", 61.6, "ok"), ("64G", 55, "fail")],
)
def test_what_the_kernel_keeps_passes_and_a_missing_dimm_does_not(expected, has, status):
    assert next(expectations.judge(expectations.parsed({"memory": expected}), {"memory": has * GIB})).status == status


@pytest.mark.parametrize(
    "written", [{"gpu": 8}, {"gpus": "many"}, {"gpus": -1}, {"memory": 512}, {"mounts": ["scratch"]}, 8]
)
def test_a_bad_expectation_is_refused(written):
    with pytest.raises(Failure):
        expectations.parsed(written)


@pytest.mark.parametrize("tool", ["nvme", "smartctl"])
@pytest.mark.parametrize(
    ("values", "found"),
    [
        ((0, 100, 10, 80), []),
        ((0, 100, 10, 81), [("nvme_wear", "warn", "none")]),
        ((0, 100, 10, 101), [("nvme_wear", "fail", "replace")]),
        ((0, 9, 10, 1), [("nvme_health", "fail", "replace")]),
        ((4, 100, 10, 1), [("nvme_health", "fail", "replace")]),
        ((2, 100, 10, 1), [("nvme_health", "fail", "none")]),
        (None, []),
    ],
)
def test_a_drives_own_log(tree, monkeypatch, tool, values, found):
    keys = {
        "nvme": ("critical_warning", "avail_spare", "spare_thresh", "percent_used"),
        "smartctl": ("critical_warning", "available_spare", "available_spare_threshold", "percentage_used"),
    }
    log = dict(zip(keys[tool], values or (), strict=False))
    said = json.dumps(log if tool == "nvme" else {"nvme_smart_health_information_log": log})
    monkeypatch.setattr(
        nvme, "_NVME", tree({"nvme0/model": "Fast 7T  ", "nvme0/transport": "pcie", "nvme1/transport": "tcp"})
    )
    monkeypatch.setattr(nvme, "_device", lambda _: os.devnull)
    monkeypatch.setattr(nvme.commands, "which", lambda name: name == tool)
    monkeypatch.setattr(nvme.commands, "run", lambda argv, check: Completed(argv, 0, said, ""))
    assert troubles(check := nvme.Nvme(Facts(), "/")) == found
    assert check.found == {"nvme": 1, "disk_model": {"nvme0": "Fast 7T"}}


@pytest.mark.parametrize(
    ("change", "fails"),
    [
        ({}, False),
        ({"state": "1: DOWN"}, True),
        ({"counters/link_downed": 3}, True),
        ({"counters/symbol_error": 5120}, False),
        ({"counters/symbol_error": 5121}, True),
    ],
)
def test_infiniband_goes_by_rises_and_leaves_an_uncabled_port_alone(tree, monkeypatch, change, fails):
    def port(name, files):
        return tree({f"{name}/ports/1/{key}": text for key, text in ({"link_layer": "InfiniBand"} | files).items()})

    port("mlx5_0", {"state": "4: ACTIVE", "counters/link_downed": 2, "counters/symbol_error": 5000})
    monkeypatch.setattr(infiniband, "_ADAPTERS", port("mlx5_1", {"state": "1: DOWN", "counters/link_downed": 0}))
    assert troubles(check := infiniband.Infiniband(Facts(), "/")) == [] and check.found["infiniband"] == 1
    port("mlx5_0", change)
    assert troubles(check) == [("infiniband_links", "fail", "none")] * fails


def test_a_rise_is_forgotten_after_its_window_and_when_the_counter_is_cleared(monkeypatch):
    check = Hardware(Facts(), "/")

    def rise(when, value):
        monkeypatch.setattr("time.monotonic", lambda: when)
        return check.rise("errors", value, 60)

    assert [rise(0, 500), rise(30, 510), rise(60, 510), rise(120, 510), rise(720, 610), rise(721, 5)] == [
        0,
        10,
        10,
        0,
        10,
        0,
    ]


@pytest.mark.parametrize(
    ("mount", "free", "found"),
    [
        (Mount("/data", "ext4", "/dev/a", ("rw", "rw")), (16, 16), []),
        (Mount("/data", "ext4", "/dev/a", ("rw", "rw")), (15, 50), [("file_systems", "warn", "none")]),
        (Mount("/data", "ext4", "/dev/a", ("rw", "rw")), (50, 6), [("file_systems", "warn", "none")]),
        (Mount("/data", "ext4", "/dev/a", ("rw", "rw")), (5, 50), [("file_systems", "fail", "none")]),
        (Mount("/data", "xfs", "/dev/a", ("rw", "rw")), (50, 5), [("file_systems", "fail", "none")]),
        (Mount("/boot", "ext4", "/dev/a", ("rw", "rw")), (0, 50), [("file_systems", "warn", "none")]),
        (Mount("/b/image", "ext4", "/dev/loop3", ("rw", "rw")), (0, 0), []),
        (Mount("/b", "tmpfs", "tmpfs", ("rw", "rw")), (0, 0), []),
        (Mount("/shared", "nfs4", "a:/b", ("rw", "rw")), (0, 0), []),
        (Mount("/data", "ext4", "/dev/a", ("rw", "ro")), (50, 50), [("file_systems", "fail", "reboot")]),
        (
            Mount("/data", "ext4", "/dev/a", ("rw", "rw", "emergency_ro")),
            (50, 50),
            [("file_systems", "fail", "reboot")],
        ),
        (Mount("/listed", "ext4", "/dev/a", ("ro", "ro")), (50, 50), [("file_systems", "fail", "reboot")]),
        (Mount("/dataset", "ext4", "/dev/a", ("ro", "ro")), (0, 0), []),
    ],
)
def test_file_systems(tree, monkeypatch, mount, free, found):
    fstab = "/dev/a /listed ext4 errors=remount-ro 0 0\n/dev/b /dataset ext4 ro 0 0"
    monkeypatch.setattr(file_systems, "_FSTAB", tree({"fstab": fstab}) / "fstab")
    monkeypatch.setattr(file_systems, "read_mounts", lambda: [mount])
    monkeypatch.setattr("os.statvfs", lambda _: os.statvfs_result((1, 1, 100, free[0], free[0], 100, free[1], 0, 0, 0)))
    assert troubles(file_systems.FileSystems(Facts(), "/")) == found


def test_a_part_that_the_host_had_is_missed():
    most, now = {}, {"gpus": 7, "cpus": 96, "memory": 511 * GIB, "nvme": 3}
    assert expectations.with_losses([], most, {"gpus": 8, "cpus": 192, "memory": 512 * GIB, "nvme": 2}) == []
    found = expectations.with_losses(list(expectations.judge({"cpus": 96}, now)), most, now)
    assert [(each.name, each.status) for each in found if each.status != "ok"] == [("gpus", "warn")]


def test_a_part_that_is_lost_is_the_hosts_own_fault_and_one_that_was_never_there_may_be_the_configurations():
    unexpected = list(expectations.judge({"gpus": 8}, {"gpus": 7}))
    faults = [expectations.with_losses(unexpected, {"gpus": most}, {"gpus": 7})[0] for most in (8, 7)]
    assert [fault.is_of_own_hardware for fault in faults] == [True, False]


@pytest.fixture
def ports(tree, monkeypatch, tmp_path):
    monkeypatch.setattr(infiniband, "_ADAPTERS", tmp_path)

    def port(name, *, rate=400, layer="InfiniBand", state="4: ACTIVE", **of_adapter):
        files = {"ports/1/link_layer": layer, "ports/1/state": state, "ports/1/rate": f"{rate} Gb/sec (4X NDR)"}
        tree({f"{name}/{key}": text for key, text in (files | of_adapter).items()})

    return port


def test_a_port_is_slow_beside_its_twins_or_its_own_past(ports):
    slow = [("infiniband_links", "fail", "none")]
    for number in range(3):
        ports(f"mlx5_{number}")
    ports("mlx5_8", rate=200, board_id="another model")
    assert troubles(check := infiniband.Infiniband(Facts(), "/")) == []
    ports("mlx5_8", rate=100)
    assert troubles(check) == slow and troubles(infiniband.Infiniband(Facts(), "/")) == []
    ports("mlx5_2", rate=200)
    assert troubles(infiniband.Infiniband(Facts(), "/")) == slow
    assert troubles(check := infiniband.Infiniband(Facts(), "/", {"infiniband_rate": 400})) == []
    assert next(expectations.judge(check.expect, check.found)).status == "fail"


def test_a_roce_port_is_judged_and_a_b200s_management_ports_are_left_out(ports):
    ports("mlx5_0")
    ports("mlx5_1", rate=100, **{"device/vpd": "V0SMDL=SW_MNG"})
    ports("mlx5_2", layer="Ethernet", state="1: DOWN", **{"device/net/eth2/carrier_up_count": 0})
    assert troubles(check := infiniband.Infiniband(Facts(), "/")) == [] and check.found["infiniband"] == 1
    ports("mlx5_2", layer="Ethernet", state="1: DOWN", **{"device/net/eth2/carrier_up_count": 1})
    assert troubles(check) == [("infiniband_links", "fail", "none")]


@pytest.mark.parametrize(
    ("degraded", "action", "found"),
    [(0, "idle", []), (1, "idle", [("raid", "fail", "replace")]), (1, "recover", [("raid", "warn", "none")])],
)
def test_an_array_that_lacks_a_disk(tree, monkeypatch, degraded, action, found):
    monkeypatch.setattr(raid, "_BLOCK", tree({"md0/md/degraded": degraded, "md0/md/sync_action": action}))
    assert troubles(raid.Raid(Facts(), "/")) == found

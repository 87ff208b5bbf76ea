"""NVIDIA's own binding, over a stand-in library. Each check runs in a child, so this process never loads it."""

import ctypes

import pytest

from hostagent.health import peers
from hostagent.health.hardware import gpus
from hostagent.health.quick import quick_level
from hostagent.health.settings import Settings
from tests import stand_in_nvml


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return stand_in_nvml.build(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def look(library, tmp_path, monkeypatch):
    load = gpus.gpus.load_nvml
    monkeypatch.setattr(gpus.gpus, "load_nvml", lambda: ctypes.CDLL(str(library)) and load())
    monkeypatch.setattr("hostagent.system.gpus._PCI", tmp_path / "pci")
    monkeypatch.setattr("hostagent.system.gpus._DRIVEN", tmp_path / "driven")
    monkeypatch.setenv("STAND_IN_NVML", str(tmp_path / "state"))

    def look(changes="", memory=None, timeout=60, **expect):
        (tmp_path / "state").write_text(f"{stand_in_nvml.HEALTHY}{changes}\n")
        return quick_level(Settings(expect, timeout=timeout), {} if memory is None else memory, only="gpus")

    return look


def troubles(health):
    return [(each.name, each.status, each.action) for each in health.checks if each.status != "ok"]


def test_the_power_cap_old_errors_and_mended_rows_are_normal(look):
    health = look("clocks 0x25", gpus=8, gpu_model=["*h100*"], pcie_width=16, driver=["580.*"])
    assert health.verdict == "fit" and {each.name for each in health.checks} >= set(gpus.Gpus.gives)


def test_with_no_expectation_no_model_is_held_to_a_table(look):
    assert look("count 1\nwidth 8\nnvlinks 0\nname NVIDIA A100").verdict == "fit"


def test_what_a_small_gpu_lacks_is_no_fault_and_no_claim(look):
    health = look("ecc !3\nremap !3\nnvlinks !3\nfabric !3\nrecovery !3")
    assert health.verdict == "fit" and not {"gpu_ecc", "gpu_remap", "fabric_manager"} & {
        it.name for it in health.checks
    }


@pytest.mark.parametrize(
    ("change", "name", "action"),
    [
        ("3.ecc 1", "gpu_ecc", "reset"),
        ("3.remap 0 1 1 0", "gpu_remap", "reset"),
        ("3.remap 0 9 0 1", "gpu_remap", "replace"),
        ("3.remap !3\n3.retired 1", "gpu_remap", "reset"),
        *((f"3.clocks {bit:#x}", "gpu_slowdown", "none") for bit in (0x8, 0x40, 0x80)),
        ("3.mig 1\n3.remap !3\n3.rows_pending 1\n3.rows_failed 0", "gpu_remap", "reset"),
        ("3.mig 1\n3.remap !3\n3.rows_pending 0\n3.rows_failed 1", "gpu_remap", "replace"),
        ("3.recovery 1", "gpu_driver", "reset"),
        ("3.recovery 2", "gpu_driver", "reboot"),
        ("3.ecc !16", "gpu_driver", "reset"),
        ("3.fabric 1 0", "fabric_manager", "none"),
        ("3.fabric 3 999", "fabric_manager", "none"),
        ("3.width 4\n3.clocks 0", "pcie_width", "replace"),
        ("3.nvlinks 17", "nvlinks", "reset"),
        ("3.name NVIDIA A100", "gpu_model", "replace"),
    ],
)
def test_a_fault_names_its_gpu_and_its_action(look, change, name, action):
    health = look(change, pcie_width=16, nvlinks=18, gpu_model=["*H100*"])
    assert (name, "fail", action) in troubles(health) and health.action == action
    assert all("GPU 3" in each.detail and "GPU 2" not in each.detail for each in health.faults)


def test_a_gpu_that_is_gone_fails(look):
    assert [(each.name, each.detail) for each in look("count 7", gpus=8).faults] == [("gpus", "7 GPUs, expected 8")]
    assert {(each.name, each.action) for each in look("3.handle !15", gpus=8).faults} >= {("gpu_driver", "reboot")}
    assert troubles(look("init !9", gpus=8))[0][:2] == ("gpus", "fail")
    assert look("3.handle !999", gpus=8).verdict == look("init !15").verdict == "unfit"
    assert look("init !9").verdict == "fit"
    assert look("init !18").action == "reboot"


@pytest.mark.parametrize("change", ["init !4", "3.handle !4", "3.ecc !999", "3.ecc hang"])
def test_what_cannot_be_read_is_unknown(look, change):
    assert look(change, timeout=3 if "hang" in change else 60, gpus=8).verdict == "unknown"


@pytest.mark.parametrize(("generation", "rise", "verdict"), [(5, 31, "fit"), (5, 32, "unfit"), (4, 17, "unfit")])
def test_replays_are_judged_by_their_rise(look, generation, rise, verdict):
    assert look(memory=(memory := {})).verdict == "fit"
    assert look(f"generation {generation}\n3.replays {1000000 + rise}", memory).verdict == verdict


def test_a_process_on_a_gpu_is_seen(look):
    assert {gpu for gpu, count in look("3.processes 2").found["gpu_processes"].items() if count} == {"GPU 3"}


@pytest.fixture
def bus(tmp_path):
    def plug(*drivers, kind="0x030200", device="0x2330"):
        for driver in drivers:
            card = tmp_path / f"pci/0000:{len(list(tmp_path.glob('pci/*'))):02x}:00.0"
            card.mkdir(parents=True)
            for name, text in {"vendor": "0x10de", "class": kind, "device": device}.items():
                (card / name).write_text(f"{text}\n")
            if driver:
                (card / "driver").symlink_to(f"../../drivers/{driver}")

    return plug


@pytest.mark.parametrize(
    "change", ["count 7", "count 0", "init !9", "init !999", *(f"3.handle !{n}" for n in (8, 11, 15, 999))]
)
@pytest.mark.parametrize("expect", [{}, {"gpus": 8}])
def test_a_gpu_that_is_on_the_bus_and_does_not_work_is_one_fault(look, bus, change, expect):
    bus(*["nvidia"] * 8)
    assert look(**expect).verdict == "fit"
    assert troubles(look(change, **expect)) == [("gpu_driver", "fail", "reboot")]


def test_a_card_for_a_guest_or_a_display_and_one_that_a_container_hides_are_not_missed(look, bus, tmp_path):
    bus(*["nvidia"] * 8, "vfio-pci")
    bus(None, kind="0x030000", device="0x128b")
    assert look().verdict == "fit" and look("count 1").verdict == "unfit"
    (tmp_path / "driven").mkdir()
    assert look("count 1").verdict == "fit"


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ("3.nvlinks 0", "unfit"),
        ("3.nvlinks 0\n4.nvlinks 0", "unfit"),
        ("fabric !3\n3.nvlinks 0", "unfit"),
        ("fabric !3\n3.nvlinks 17\n4.nvlinks 17", "unfit"),
        ("fabric !3\nnvlinks 12\n6.nvlinks 0\n7.nvlinks 0", "fit"),
        ("fabric !3\ncount 3\nnvlinks 12\n2.nvlinks 0", "fit"),
        ("3.mig 1\n3.nvlinks 0", "fit"),
    ],
)
def test_nvlinks_are_judged_beside_the_hosts_other_gpus(look, change, verdict):
    assert look(change).verdict == verdict


def test_a_brief_slowdown_fails_only_when_it_recurs(look):
    memory = {}
    statuses = [troubles(look("3.clocks brief 0x8", memory))[0][1] for _ in range(6)]
    assert statuses == ["warn"] * 5 + ["fail"]


def test_a_link_is_judged_under_load_and_an_idle_reading_clears_nothing(look):
    memory = {}
    assert troubles(look("3.width 4", memory, pcie_width=16)) == [("pcie_width", "warn", "none")]
    assert look("3.clocks 0", memory, pcie_width=16).verdict == "fit"
    assert troubles(look("3.width 4", memory, pcie_width=16)) == []
    assert look("3.width 4\n3.clocks 0", memory, pcie_width=16).verdict == "unfit"
    assert look("3.width 4", memory, pcie_width=16).verdict == "unfit"
    assert look("", memory, pcie_width=16).verdict == "fit"


def test_a_host_with_no_fabric_is_fine(look):
    assert troubles(look("fabric 3 3")) == []


@pytest.mark.parametrize(
    ("change", "warned"),
    [
        ("3.trained 3\n3.clocks 0", ["pcie_generation"]),
        ("3.trained 1", []),
        ("3.remap 300 4 0 0", ["remapped_rows"]),
        ("3.remap 9 0 0 0", []),
    ],
)
def test_a_gpu_that_stands_out_among_its_peers_gets_a_warning(look, change, warned):
    found = peers.worn_gpus({"a": look(), "b": look(change), "c": look()})
    assert {host: [(each.name, each.status) for each in own] for host, own in found.items()} == {
        "a": [],
        "b": [(name, "warn") for name in warned],
        "c": [],
    }

"""A simulated delivery: every figure scatters by 4%, a disk's by 12%, and one run in 200 is disturbed."""

import io
import random

import pytest

from hostagent.agent.engine.outcome import HostOutcome
from hostagent.agent.jobs.health_check import _settings_in
from hostagent.base.terminal import Terminal
from hostagent.bench.measurement import Measurement
from hostagent.controller.config.inventory import Target
from hostagent.controller.config.load import Config
from hostagent.controller.fleet.acceptance import compare
from hostagent.controller.report.terminal.health import show_matrix
from hostagent.health import expectations, floors
from hostagent.health.learning import learnt_step
from hostagent.health.settings import Settings
from hostagent.health.verdict import Health

GPUS = [f"GPU {number}" for number in range(8)]
PLANTED = {
    "gpu-1": ({"gpus": 7}, "gpus"),
    "gpu-2": ({"pcie_width": dict.fromkeys(GPUS, 16) | {"GPU 5": 4}}, "pcie_width"),
    "gpu-3": ({"memory": 1952 << 30}, "memory"),
    "gpu-4": ({"disk_model": {"nvme0": "Boot 1T", "nvme1": "Cheap 7T"}}, "disk_model"),
    "gpu-5": ({"cpus": 96}, "cpus"),
    "gpu-6": ({"p99": 20}, "rand_4k"),
    "gpu-7": ({"disk": 0.4}, "rand_4k"),
    "gpu-8": ({"GPU 2": 0.6}, "gemm"),
}


class Delivery:
    def __init__(self, count, planted, settings=None):
        self.random, self.planted, self.settings = random.Random(count), planted, settings or Settings()
        self.outcomes = self.ask([f"gpu-{number}" for number in range(1, count + 1)])
        self.healths = compare(self.outcomes, self.ask)

    def ask(self, names):
        told = {"expected": [*self.settings.expect, *self.settings.floor], "ignored": []}
        return [HostOutcome(name, "ok", answers={"health": self._health(name).as_json() | told}) for name in names]

    def _figure(self, usual, scatter):
        return usual * self.random.lognormvariate(0, scatter) * (0.5 if self.random.random() < 0.005 else 1)

    def _run(self, odd):
        disk = {"dir": "/scratch", "size": 1 << 30, "latency_us": {"p99": self._figure(90, 0.3) * odd.get("p99", 1)}}
        return [
            Measurement(
                probe="storage",
                name="rand_4k",
                subject="/scratch",
                unit="MiB/s",
                settings=disk,
                value=self._figure(3000, 0.12) * odd.get("disk", 1),
            ),
            *(
                Measurement(
                    probe="gemm",
                    name="gemm",
                    subject=gpu,
                    unit="TFLOP/s",
                    value=self._figure(650, 0.04) * odd.get(gpu, 1),
                )
                for gpu in GPUS
            ),
        ]

    def _health(self, name):
        odd = self.planted.get(name, [{}])[0]
        found = {
            "cpus": 192,
            "cpu_model": "Xeon 8468",
            "memory": (2015 << 30) + self.random.randrange(1 << 26),
            "gpus": 8,
            "kernel": "6.1",
        }
        found |= {
            "gpu_model": dict.fromkeys(GPUS, "H100"),
            "pcie_width": dict.fromkeys(GPUS, 16),
            "disk_model": {"nvme0": "Boot 1T", "nvme1": "Fast [7T]"},
        }
        found |= {key: odd[key] for key in found if key in odd}
        before, newest = self._run(odd), self._run(odd)
        return Health(
            [*expectations.judge(self.settings.expect, found), *floors.judge(newest, before, self.settings.floor)],
            "full",
            found,
            newest,
        )

    def named(self, *statuses):
        found = {
            host: {each.name for each in health.checks if each.status in statuses}
            for host, health in self.healths.items()
        }
        return {host: names for host, names in found.items() if names}


def test_all_eight_faults_are_named_with_no_expectation():
    delivery = Delivery(32, PLANTED)
    assert delivery.named("fail", "warn") == {host: {name} for host, (_, name) in PLANTED.items()}
    assert delivery.named("warn") == {"gpu-4": {"disk_model"}}
    said = {each.host: each.answers["health"] for each in delivery.outcomes}
    show_matrix(
        Terminal(shown := io.StringIO()),
        {host: it["checks"] for host, it in said.items()},
        {host: it["verdict"] for host, it in said.items()},
    )
    for part in (
        "gpu-[9:32]",
        "GPU 5: x4, where most hosts have x16. Action: replace.",
        "GPU 2 reached",
        "p99",
        "32 hosts: 7 unfit, 25 fit",
    ):
        assert part in shown.getvalue()


def test_a_healthy_thousand_has_no_false_alarm():
    assert Delivery(1000, {}).named("fail", "warn", "unknown") == {}


@pytest.mark.parametrize("other", [{"cpus": 96, "memory": 1000 << 30}, {"cpu_model": "Epyc", "gpus": 4}, {"gpus": 9}])
def test_another_kind_of_machine_is_no_fault(other):
    assert Delivery(12, {"gpu-1": [other]}).named("fail") == {}


def test_a_group_is_no_fault_and_two_hosts_are_no_peers():
    assert Delivery(12, {f"gpu-{number}": [{"gpus": 4}] for number in range(1, 5)}).named("fail") == {}
    assert Delivery(2, {"gpu-1": [{"gpus": 7}]}).named("fail", "warn") == {}


def test_one_hosts_gpus_are_each_others_peers():
    assert Delivery(1, {"gpu-1": [{"GPU 2": 0.5}]}).named("fail") == {"gpu-1": {"gemm"}}


def test_what_is_learnt_from_a_faulty_delivery_fails_its_faults_and_no_other_host(write):
    path = write('[[step]]\ninclude = "learnt.toml"', {"learnt.toml": learnt_step(Delivery(32, PLANTED).healths)})
    settings = _settings_in(Config(path).for_hosts([Target("any")]).by_host["any"])
    assert "kernel" not in settings.expect and settings.dir == "/scratch" and 470 < settings.floor["gemm"] < 500
    assert Delivery(32, PLANTED, settings).named("fail") == {host: {name} for host, (_, name) in PLANTED.items()}

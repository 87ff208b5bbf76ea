"""Every way that starts a worker, tried on one that has had its job."""

from hostagent.testing import step
from tests.system.health.rig import check, gate_step

# It dies in its job, and asks systemd in both ways to start it again.
UNIT = """\
[Service]
ExecStart=/bin/sh -c 'echo started >>/log; until rm /go; do sleep 0.1; done; exit 7'
Restart=always
RestartForceExitStatus=7
[Install]
WantedBy=multi-user.target
"""


def configuration(unit="once", version=1):
    return (
        gate_step(repair=["restart"])
        + step("file", id="unit", path=f"/etc/systemd/system/{unit}.service", content=f"# {version}\n{UNIT}")
        + step("worker", name="once", unit=unit, drain_signal="SIGTERM", one_job=True)
        + step("service", name=unit, enabled=True, state="running", stay_up=0, watch=["unit"])
    )


def test_nothing_gives_a_used_machine_a_second_job(host):
    host.provision(configuration())
    running = host.sh("systemctl show -P MainPID once")
    host.provision(configuration(version=2))
    assert host.sh("systemctl show -P MainPID once") == running
    host.sh("touch /go")
    host.wait_until("systemctl is-failed once")
    assert check(host)["verdict"] == "fit" and host.sh("systemctl show -P NRestarts once") == "0"
    assert "once is stopped: it has had its one job" in host.sh("hostagent status")
    host.provision(configuration(version=3), "--drain")
    host.sh("touch /broken")
    assert check(host)["verdict"] == "unfit"
    host.sh("rm /broken; hostagent drain; hostagent resume --mended; systemctl restart once")
    host.provision(configuration("renamed"))
    host.cut_power()
    host.boot()
    assert check(host)["verdict"] == "fit"
    assert not host.provision(configuration("renamed")).changes
    assert host.sh("cat /log") == "started"

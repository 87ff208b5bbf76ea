"""`health` and `doctor` on several real hosts at once."""

import pytest

from hostagent.base.toml import read_toml
from hostagent.testing import step
from kit import cli
from tests import idle_machine
from tests.commands.test_health import LEFT_OUT
from tests.system.conftest import booting
from tests.system.health.test_measuring import TOOLS

pytestmark = pytest.mark.xdist_group("health-delivery")


@pytest.fixture(scope="module")
def ask(request, tmp_path_factory):
    """Runs a command on three hosts. The second lacks its licence and libaio's header."""
    folder = tmp_path_factory.mktemp("delivery")
    with booting(request.config) as boot:
        idle = idle_machine.for_a_host(tmp_path_factory.mktemp("counters"))
        hosts = [
            boot(
                packages=TOOLS,
                name=f"bot-{number}",
                nspawn_options=[f"--bind={tmp_path_factory.mktemp('disk')}:/disk", *idle],
            )
            for number in (1, 2, 3)
        ]
        for host in hosts[::2]:
            host.sh("touch /licence")
        hosts[1].sh("rm /usr/include/libaio.h")
        (folder / "ssh").write_text("".join(host.ssh_config.read_text() + "\n" for host in hosts))
        (folder / "hostagent.toml").write_text(
            step("health", ignore=LEFT_OUT, commands={"licence": "test -e /licence"}, dir="/disk", size="8M")
        )
        where = "--hosts", "bot-[1:3]", "--ssh-config", folder / "ssh", "--parallel", "1"
        yield lambda *words, code: (cli.hostagent(*words, *where, code=code, cwd=folder).stdout, folder)


def rows(shown):
    return [line.split() for line in shown.partition("\n\n")[0].splitlines()]


def test_health_gives_one_matrix_and_a_line_for_each_fault(ask):
    shown, _ = ask("health", code=2)
    assert rows(shown) == [
        ["host", "verdict", "licence"],
        ["bot-1,", "bot-3", "fit", "ok"],
        ["bot-2", "unfit", "fail"],
    ]
    assert "fail     bot-2  licence: its command exited 1." in shown and "3 hosts: 2 fit, 1 unfit" in shown


def test_the_full_level_measures_every_host_and_learns_their_floors(ask):
    """The figures' verdicts are left out, since they depend on how busy this machine is."""
    shown, folder = ask("health", "--level", "full", "--learn", "learnt.toml", code=2)
    cases = {"seq_4m", "rand_64k", "rand_4k"}
    heading, *hosts = rows(shown)
    assert cases < set(heading) and not {"-", "unknown"} & {cell for row in hosts for cell in row}
    assert read_toml(folder / "learnt.toml")["step"][0]["floor"].keys() == cases
    ask("collect", code=0)
    report = cli.hostagent("report", "results", "--json", cwd=folder, code=None).json
    assert [host["runs"] >= 1 for host in report["hosts"]] == [True] * 3


def test_doctor_gives_a_matrix_too(ask):
    shown, _ = ask("doctor", "--check", "compiler,libaio", code=1)
    assert rows(shown) == [["host", "compiler", "libaio"], ["bot-1,", "bot-3", "ok", "ok"], ["bot-2", "ok", "fail"]]
    assert "fail     bot-2  libaio: the header libaio.h is not installed." in shown

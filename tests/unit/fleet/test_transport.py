import pytest

from hostagent.base.errors import Failure
from hostagent.controller.config.inventory import Target
from hostagent.controller.fleet.options import Options
from hostagent.controller.fleet.ssh.settings import SshSettings
from hostagent.tasks._hosts import HostFlags


def test_the_flags_of_a_rollout_take_shares():
    flags = HostFlags(parallel="3", batch="50%", max_fail="34%", host_timeout="7", boot_wait="0", transport="OpenSSH")
    assert flags.options(6) == Options(None, "openssh", parallel=3, batch=3, max_fail=2, boot_wait=0, host_timeout=7)


@pytest.mark.parametrize("transport", ["local", "ssh", ""])
def test_an_unknown_transport_is_refused_and_so_is_this_machine(transport):
    with pytest.raises(Failure, match="--transport"):
        HostFlags(transport=transport).options()


@pytest.mark.parametrize(
    ("written", "ticket", "wanted"),
    [
        ("", True, False),
        ("ControlMaster auto\nControlPath /run/%C", False, True),
        ("ControlPath /run/%C", False, True),
        ("Host other\nControlMaster auto", False, False),
        ("GSSAPIAuthentication yes", False, True),
    ],
)
def test_auto_is_openssh_where_the_settings_need_it(tmp_path, mocker, written, ticket, wanted):
    mocker.patch("hostagent.controller.fleet.ssh.settings._has_ticket", return_value=ticket)
    (tmp_path / "config").write_text(written)
    assert SshSettings.of(Target("bot", "bot"), str(tmp_path / "config")).need_openssh == wanted


@pytest.mark.parametrize("ticket", [True, False])
def test_the_distributions_own_gssapi_counts_only_with_a_ticket(mocker, ticket):
    mocker.patch("hostagent.controller.fleet.ssh.settings._has_ticket", return_value=ticket)
    assert SshSettings("bot", (), {"gssapiauthentication": ["yes"], "controlmaster": ["false"]}).need_openssh == ticket

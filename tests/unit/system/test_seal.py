"""Only ever on a tree of the test's own."""

import pytest

from hostagent.system.seal import sealing, without_host
from hostagent.system.traces import Traces

ID = "0a1b2c3d4e5f60718293a4b5c6d7e8f9"
OWN = "etc/machine-id", "etc/hostname", "etc/ssh/ssh_host_rsa_key", "var/lib/dbus/machine-id", "var/log/syslog"
OWN += f"var/log/journal/{ID}/system.journal", "var/lib/dhcp/dhclient.eth0.leases", "var/lib/cloud/instances/i-1/obj"
OWN += "etc/nvme/hostnqn", "etc/nvme/hostid"
SHARED = "etc/ssh/sshd_config", "root/.ssh/authorized_keys", "var/lib/cloud/scripts/per-boot/mine"


@pytest.fixture
def root(tmp_path):
    for name in *OWN, *SHARED:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(ID if name in OWN else "shared")
    (tmp_path / "etc/ssh/ssh_host_rsa_key").chmod(0o600)
    (tmp_path / "var/log/link").symlink_to(tmp_path / SHARED[0])
    return tmp_path


def test_the_search_finds_nothing_after_the_seal_and_the_rest_stays(root):
    traces = Traces({ID.encode(): "the machine id"})
    assert len(list(traces.found_under(root))) == len(OWN)
    with sealing(root, "bot-1"):
        assert list(traces.found_under(root)) == []
    assert {(root / name).read_text() for name in SHARED} == {"shared"}
    assert (root / "etc/machine-id").read_text() == ""


def test_a_seal_that_is_found_wanting_gives_the_keys_back(root):
    with pytest.raises(LookupError), sealing(root, "bot-1"):
        raise LookupError
    key = root / "etc/ssh/ssh_host_rsa_key"
    assert (key.read_text(), key.stat().st_mode & 0o777, (root / "etc/machine-id").read_text()) == (ID, 0o600, ID)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("127.0.1.1\tbot-1.example.org bot-1\n", "127.0.1.1 hostagent-unnamed\n"),
        ("127.0.0.1 localhost bot-1\r\n", "127.0.0.1 localhost hostagent-unnamed\r\n"),
        ("10.0.0.7 bot-1.c.project.internal bot-1  # Added by Google\n", ""),
        ("10.0.0.8 bot-10 my-bot-1\n# bot-1\n", "10.0.0.8 bot-10 my-bot-1\n# bot-1\n"),
    ],
)
def test_the_hosts_file_loses_only_this_machine(before, after):
    assert without_host(before, "bot-1") == after

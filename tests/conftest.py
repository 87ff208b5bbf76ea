import contextlib
import signal
import textwrap

import pytest
from hypothesis import settings

from hostagent.base import registry
from hostagent.bench.exclusive import machine_to_itself
from hostagent.testing import _command
from tests import warm

pytest.register_assert_rewrite("tests.experiments", "kit.cloud_rig")
pytest_plugins = ["tests.played_fleet"]
settings.register_profile("project", deadline=None, database=None)
settings.load_profile("project")


# A shell's background job ignores SIGINT, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the slow tests")
    parser.addoption("--require-hosts", action="store_true", help="fail, not skip, where test hosts cannot boot")


def pytest_configure(config):
    config.addinivalue_line("markers", "long: takes minutes and is in no group, so it starts first")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
    if hasattr(config, "workerinput"):
        items.sort(key=_longest_first)


def _longest_first(item):
    """So that all of xdist's processes end together. A group runs in one process, from first to last."""
    is_long, is_in_a_group = (bool(item.get_closest_marker(name)) for name in ("long", "xdist_group"))
    return not is_long, item.nodeid.startswith("tests/unit"), not is_in_a_group, "/system/" not in item.nodeid


@pytest.fixture(autouse=True, scope="session")
def warm_commands():
    """For each command that a test only waits for. One that it starts, or gives other streams, starts afresh."""
    with contextlib.closing(warm.Server()) as server, pytest.MonkeyPatch.context() as patch:
        patch.setattr(_command, "start", server.start)
        yield


@pytest.fixture(autouse=True)
def no_real_cloud(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "testing")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "testing")
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.delenv("SSH_ASKPASS", raising=False)


@pytest.fixture(autouse=True)
def nothing_left_from_other_tests(monkeypatch):
    monkeypatch.setattr("hostagent.cloud._made", {})
    monkeypatch.setattr("hostagent.cloud._described", [])
    monkeypatch.setattr(registry, "_roots", registry._roots[-1:])


@pytest.fixture
def no_other_benchmark():
    """On a host that has the service, a benchmark waits its turn and says so, unless its ancestor has the lock."""
    with machine_to_itself(print):
        yield


@pytest.fixture
def cloud():
    from kit.cloud import Cloud

    with Cloud() as cloud:
        yield cloud


@pytest.fixture
def write(tmp_path):
    """Write files into the test's folder, and give the path of the first."""

    def write(text, files=None):
        for name, content in {"hostagent.toml": text, **(files or {})}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(content))
        return tmp_path / "hostagent.toml"

    return write

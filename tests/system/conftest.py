import contextlib
import subprocess

import pytest

from hostagent.controller.fleet.throwaway.host import ThrowawayHost
from hostagent.controller.fleet.throwaway.image import CannotBoot, base_image
from hostagent.testing import TestHost

RELEASES = ["bookworm", "trixie"]


@contextlib.contextmanager
def booting(config):
    """Gives `boot(release, packages, **options)`. Its hosts are destroyed at the end."""
    with contextlib.ExitStack() as hosts:

        def boot(release="bookworm", packages=(), **options):
            try:
                return hosts.enter_context(TestHost(base_image(release, packages), **options))
            except CannotBoot as reason:
                (pytest.fail if config.getoption("--require-hosts") else pytest.skip)(str(reason))

        yield boot


@pytest.fixture(autouse=True, scope="session")
def own_memory_of_machines(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(autouse=True, scope="session")
def deleting_in_the_background():
    """On a disk that discards what is freed, deleting a host's files is seconds of waiting."""
    deletions = []

    def delete(folder):
        deletions.append(subprocess.Popen(["rm", "--recursive", "--one-file-system", folder]))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ThrowawayHost, "_delete", staticmethod(delete))
        yield
    assert {deletion.wait() for deletion in deletions} <= {0}


@pytest.fixture
def boot(request):
    with booting(request.config) as boot:
        yield boot


@pytest.fixture
def host(boot):
    """A fresh Debian 12."""
    return boot()


@pytest.fixture(params=RELEASES)
def any_host(request, boot):
    """A fresh Debian 12, then 13."""
    return boot(request.param)

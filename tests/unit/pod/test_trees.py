import json
import shutil
import venv

import pytest

from hostagent.base.errors import Failure
from hostagent.controller.config.inventory import Inventory
from hostagent.controller.fleet.options import Options
from hostagent.controller.fleet.shell import Shells
from hostagent.controller.pod.settings import Pod, Settings
from hostagent.controller.pod.trees import find_trees, try_venvs


@pytest.fixture
def alone(tmp_path):
    """A pod of this machine only."""
    with Shells(Options()) as shells:
        yield lambda **settings: Pod(Settings(home=str(tmp_path), **settings), Inventory(), shells)


def make_venv(folder):
    venv.create(folder, symlinks=True)
    return str(folder)


def test_exclusions_hide_the_virtual_environments_that_rsync_leaves_out(alone, tmp_path):
    kept, _, _ = (make_venv(tmp_path / "data/code" / it) for it in ("new/old", "old", ".venv"))
    trees = find_trees(alone(sync=["data/code"], exclude=["data", "/old", "**/.venv"]))
    assert [it.path for it in trees.venvs] == [kept]


def test_an_editable_install_behind_a_hook_must_be_there(alone, tmp_path):
    make_venv(tmp_path / "venv")
    (project := tmp_path / "my project").mkdir()
    (record := next(tmp_path.glob("venv/lib/*/site-packages")) / "job-1.dist-info").mkdir()
    (record / "direct_url.json").write_text(json.dumps({"dir_info": {"editable": True}, "url": project.as_uri()}))
    trees = find_trees(pod := alone(sync=["venv"]))
    shutil.rmtree(project)
    with pytest.raises(Failure, match="my project, which this host lacks"):
        try_venvs(pod.main, trees)

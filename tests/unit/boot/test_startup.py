import ast
import json
import shutil

import pytest

from hostagent import Failure
from hostagent.agent.engine.bootstrap_copy import BootstrapCopy
from hostagent.agent.engine.scope import host_scope
from hostagent.agent.recipe import config_from
from hostagent.base.paths import library_files, package_files
from hostagent.controller.bundle import carried, packing
from kit import cli

SAMPLES = cli.ROOT / "tests/samples"


def test_stripping_keeps_every_statement_on_its_line():
    def statements(source):
        tree = ast.parse(source, feature_version=(3, 10))
        return [(type(node), node.lineno) for node in ast.walk(tree) if isinstance(node, ast.stmt)]

    for name, path in (package_files() | library_files()).items():
        if name.endswith(".py") and name.startswith(
            ("jinja2", "hostagent/agent", "hostagent/system", "hostagent/roles")
        ):
            assert statements(packing.stripped(path.read_bytes())) == statements(path.read_bytes()), name


@pytest.mark.parametrize(
    ("identity", "metadata", "wanted"),
    [
        ({}, {}, (1, [])),
        ({"groups": ["big"]}, {}, (9, ["big"])),
        ({"name": "bot-1", "groups": []}, {}, (5, ["big"])),
        ({"overrides": {"size": "3"}}, {"groups": " big,\n"}, (3, ["big"])),
        ({"overrides": {"size": "3"}}, {"var-size": "4\r\n"}, (4, [])),
    ],
)
def test_recipe_format_1_gives_each_host_its_job(identity, metadata, wanted):
    job = config_from(json.loads((SAMPLES / "recipe-1.json").read_text()), identity, metadata)
    assert (host_scope(job).variable("size"), job.groups) == wanted


@pytest.mark.parametrize(
    ("metadata", "said"),
    [({"groups": "bigg"}, "`big`"), ({"var-sise": "1"}, "`size`"), ({"var-size": "many"}, "hostagent-var-size")],
)
def test_wrong_metadata_is_named(metadata, said):
    with pytest.raises(Failure, match=said):
        config_from(json.loads((SAMPLES / "recipe-1.json").read_text()), {}, metadata)


def test_kept_format_1(tmp_path):
    (tmp_path / "bootstrap/current").mkdir(parents=True)
    shutil.copy(SAMPLES / "kept-1.json", tmp_path / "bootstrap/current/kept.json")
    document = BootstrapCopy(tmp_path).load()
    assert document.url == "gs://bots/bundle.zip" and host_scope(document.config).variable("size") == 5


def test_a_seam_that_a_users_file_imports_is_packed():
    sources = {name: path.read_bytes() for name, path in package_files().items()}
    needed = packing.needed(["mine.py"], sources | {"mine.py": b"from hostagent import Worker"})
    assert (
        "hostagent/health/workers/__init__.py" in needed
        and "hostagent/controller/fleet/links/__init__.py" not in needed
    )


@pytest.mark.parametrize(
    ("require", "wanted"),
    [([], set()), (["O-Direct"], {"o_direct"}), (["{{ vars.which }}"], {"o_direct", "memlock"})],
)
def test_a_script_carries_only_the_checks_that_its_run_can_ask_for(require, wanted):
    step = {"role": "check", "params": {"require": require, "exists": "/"}, "subject": ""}
    files = carried.agent({"steps": [step]}, {})
    assert {name for name in ("o_direct", "memlock") if f"hostagent/health/checks/{name}.py" in files} == wanted

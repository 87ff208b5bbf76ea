import json

import jsonschema
import pytest

from hostagent.agent.engine.loader import RoleLoader
from hostagent.base.toml import parse_toml, read_toml
from hostagent.controller.config.schema import json_schema
from hostagent.controller.config.steps import preset_names, preset_path
from kit.cli import ROOT

pytestmark = pytest.mark.usefixtures("no_commands")


FOLDER = '[[step]]\nrole = "directory"\npath = "/a"\n'


@pytest.mark.parametrize(
    "path", [*map(preset_path, preset_names()), ROOT / "benchmarks/workload/hostagent.toml"], ids=lambda p: p.stem
)
def test_the_schema_accepts_our_own_files(path):
    validator = jsonschema.Draft202012Validator(json.loads(json.dumps(json_schema(RoleLoader()))))
    assert list(validator.iter_errors(read_toml(path))) == []


def test_the_schema_takes_a_table_of_expectations():
    written = parse_toml('[[step]]\nrole = "health"\nexpect = { gpus = 8, memory = "1T", mounts = ["/scratch"] }')
    assert jsonschema.Draft202012Validator(json_schema(RoleLoader())).is_valid(written)


@pytest.mark.parametrize(
    "text", [FOLDER + "onwer = 'x'", FOLDER + "mode = 755", '[[step]]\nrole = "user"\nname = "a"\nsystem = "yes"']
)
def test_the_schema_refuses_mistakes(text):
    assert not jsonschema.Draft202012Validator(json_schema(RoleLoader())).is_valid(parse_toml(text))

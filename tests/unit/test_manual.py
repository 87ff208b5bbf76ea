"""The manual's links lead somewhere, and its examples fit the code."""

import ast
import json
import re
import shlex
import subprocess
from pathlib import Path

import jsonschema
import pytest

from docs.generate import pages
from hostagent.agent.engine.loader import RoleLoader
from hostagent.base.toml import parse_toml
from hostagent.controller.config.inventory import Target
from hostagent.controller.config.load import Config
from hostagent.controller.config.schema import json_schema
from hostagent.tasks import namespace
from kit.cli import ROOT
from tests.manual import PAGES, anchors, blocks, links

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
# The files that examples take for granted.
BESIDE = {
    "learnt.toml": '[[step]]\nrole = "health"',
    "inventory/hosts.json": '{"_meta": {"hostvars": {}}, "bots": {"hosts": ["a"]}}',
    **dict.fromkeys(["startup.sh", "templates/cache.conf.j2", "runner.service", "files/ci/build.sh"], ""),
    **dict.fromkeys(["vendor.asc", "dist/toolchain.tar.xz"], ""),
    **dict.fromkeys(["release.pub", "keys/release.pub"], (ROOT / "tests/samples/signers.txt").read_text()),
}


def test_the_generated_pages_are_current() -> None:
    assert {path: path.read_text() for path in pages()} == pages(), "run `./run docs`"


@each_page
def test_every_link_and_anchor_resolves(page: Path) -> None:
    assert [(to, at) for to, at in links(page) if not to.exists() or (at and at not in anchors(to))] == []


def test_the_readme_shows_what_the_tutorial_prints() -> None:
    (shown,) = (block.text for block in blocks(ROOT / "README.md") if block.language == "console")
    assert shown.partition("\n")[2] in (ROOT / "docs/tutorial.md").read_text()


def test_the_index_lists_every_page() -> None:
    index = ROOT / "docs/README.md"
    assert set((ROOT / "docs").rglob("*.md")) - {path for path, _ in links(index)} == {index}


def test_the_pages_that_the_code_names_exist() -> None:
    sources = (
        path for folder in ("hostagent", "roles", "benchmarks", "tests") for path in (ROOT / folder).rglob("*.py")
    )
    named = {name for path in sources for name in re.findall(r"\bdocs/[\w/-]+\.md", path.read_text())}
    assert [name for name in named if not (ROOT / name).exists()] == []


@pytest.fixture(scope="module")
def schema() -> jsonschema.Draft202012Validator:
    return jsonschema.Draft202012Validator(json.loads(json.dumps(json_schema(RoleLoader()))))


@each_page
def test_the_examples_load(page: Path, schema: jsonschema.Draft202012Validator, write) -> None:
    saved = dict(re.findall(r"(?s)Save (?:this|it) as `(\S+)`[^`]*?```python\n(.*?)```", page.read_text()))
    for block in blocks(page):
        if block.language == "toml":
            tables = parse_toml(block.text)
            config = Config(write(block.text.replace("hosts.ini", "hosts.json"), BESIDE | saved))
            if tables.pop("step", None):
                config.digest_for(Target("any"))  # checks the parameters, and reads no secret
            assert [error.message for error in schema.iter_errors(tables)] == [], block.text
        elif block.language == "json":
            json.loads(block.text)
        elif block.language == "python":
            ast.parse(block.text)
        elif block.language == "sh":
            subprocess.run(["bash", "-n"], input=block.text, text=True, check=True)


@each_page
def test_the_examples_use_commands_and_flags_that_exist(page: Path) -> None:
    own = {"test", "lint", "docs", "benchmark"}
    for block in blocks(page):
        lines = block.text.replace("\\\n", " ") if block.language in ("sh", "console") else ""
        for line in re.findall(
            r"(?m)(?:^|sudo |[$|&] )(?:hostagent|\./run) (?:--dry )?([a-z](?:'[^']*'|[^&|\n])*)", lines
        ):
            command, *words = shlex.split(line, comments=True)
            if command not in own:
                known = {f"--{flag.names[0]}" for flag in namespace[command].get_arguments()}
                assert {word for word in words if word.startswith("--")} <= known, line

"""The rules of docs/explanation/architecture.md that no linter holds."""

import ast
import graphlib
import importlib
import subprocess
import sys

from hostagent.base.paths import BUILT_IN_ROLES, package_files
from hostagent.bench.storage.core import build
from hostagent.controller.bundle.packing import _imports
from kit.cli import ROOT

OF_THE_USERS_MACHINE = "controller", "tasks", "testing"


def test_no_modules_import_each_other_in_a_circle():
    files = {name: path for name, path in package_files().items() if name.endswith(".py")}
    imports = {
        name: {
            each for module in _imports(name, path.read_bytes()) for each in (f"{module}.py", f"{module}/__init__.py")
        }
        for name, path in files.items()
    }
    graph = {name: (imports[name] & files.keys()) - {name} for name in files}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(files)


def test_every_module_can_be_imported():
    """mypy lets a missing module pass, since `hostagent` has a `__getattr__`."""
    for name in package_files():
        if name.startswith("hostagent/") and name.endswith(".py") and not name.endswith(("__main__.py", "fast.py")):
            importlib.import_module(name.removesuffix(".py").removesuffix("/__init__").replace("/", "."))


def test_what_runs_on_a_host_imports_only_what_travels_with_it():
    """At the top of a file. The benchmark's libraries are imported where they are used."""
    found = set()
    for name, path in package_files().items():
        if name.endswith(".py") and not name.startswith(tuple(f"hostagent/{top}" for top in OF_THE_USERS_MACHINE)):
            for node in ast.parse(path.read_bytes()).body:
                if isinstance(node, ast.Import):
                    found |= {alias.name.partition(".")[0] for alias in node.names}
                elif isinstance(node, ast.ImportFrom) and not node.level:
                    found.add(node.module.partition(".")[0])
    assert found - sys.stdlib_module_names == {"hostagent", "jinja2", "torch"}  # the last only in its own engine


def test_no_files_of_the_core_call_each_other_in_a_circle(tmp_path):
    sources = sorted(build.SOURCES.glob("*.c"))
    subprocess.run([build.find_compiler(), "-c", *sources], cwd=tmp_path, check=True)

    def symbols(source, kind):
        return set(subprocess.check_output(["nm", "-gj", kind, f"{source.stem}.o"], cwd=tmp_path).split())

    defined = {source.stem: symbols(source, "--defined-only") for source in sources}
    calls = {source.stem: {name for name in defined if defined[name] & symbols(source, "-u")} for source in sources}
    assert list(graphlib.TopologicalSorter(calls).static_order())[-1] == "loop"


def test_no_built_in_role_touches_a_private_name_of_the_host():
    nodes = (node for path in BUILT_IN_ROLES.rglob("*.py") for node in ast.walk(ast.parse(path.read_text())))
    private = (ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute) and node.attr.startswith("_"))
    assert [name for name in private if "host." in name] == []


def test_the_shell_scripts_pass_shellcheck():
    assert subprocess.run(["shellcheck", "--severity=warning", "run", ".ci/run"], cwd=ROOT).returncode == 0

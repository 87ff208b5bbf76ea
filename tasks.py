"""hostagent's tasks, and the project's own: test, lint, docs and benchmark."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

sys.dont_write_bytecode = False  # Invoke switches it off, and start-up is most of a run that changes nothing

from invoke import Collection, Context, Exit, task  # noqa: E402

import hostagent.tasks  # noqa: E402

_ROOT = Path(__file__).parent
_TOOLS = Path(sys.executable).parent


def _run(*argv: str | Path) -> None:
    environment = os.environ | {"PATH": f"{_TOOLS}:{os.environ['PATH']}"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of the tests' thousands of commands compiles hostagent
    if code := subprocess.run(argv, cwd=_ROOT, env=environment).returncode:
        raise Exit(code=code)


def _install_test_packages(lists: str) -> None:
    """tests/packages/: what the tests need from Debian or Ubuntu. Tests that lack something skip, and say so."""
    if not shutil.which("apt-get"):
        return
    lines = (line for path in (_ROOT / "tests/packages").glob(lists) for line in path.read_text().splitlines())
    wanted = sorted({line.partition("#")[0].strip() for line in lines})
    query = ["dpkg-query", "--show", "--showformat=${Package} ${db:Status-Status}\n"]
    present = subprocess.run(query, capture_output=True, text=True).stdout.splitlines()
    if lacking := [name for name in wanted if name and f"{name} installed" not in present]:
        print(f"Installing for the tests: {' '.join(lacking)}", flush=True)
        apt = "DEBIAN_FRONTEND=noninteractive apt-get -qq -oAcquire::Retries=4 -oDPkg::Lock::Timeout=600"
        script = f"{apt} update; {apt} install --no-install-recommends {shlex.join(lacking)} >/dev/null"
        if os.geteuid() == 0 or shutil.which("sudo"):
            subprocess.run([*(["sudo"] if os.geteuid() else []), "sh", "-c", script])


@task
def lint(context: Context) -> None:
    """Run ruff, mypy and import-linter."""
    _run("ruff", "check", ".")
    _run("ruff", "format", "--check", "--quiet", ".")
    _run("mypy")
    _run("lint-imports")


@task(
    auto_shortflags=False,
    help={
        "only": "Arguments for pytest, such as tests/unit. Skips the linters.",
        "quick": "Only the linters and the unit tests.",
        "slow": "Also run the slow tests.",
        "require_hosts": "Fail, not skip, where test hosts cannot boot.",
    },
)
def test(
    context: Context, only: str = "", quick: bool = False, slow: bool = False, require_hosts: bool = False
) -> None:
    """Run the linters and the tests."""
    _install_test_packages("unit.txt" if quick else "*.txt")
    if not only:
        lint(context)
    if quick:
        only = f"tests/unit {only}"
    flags = [*(["--slow"] if slow else []), *(["--require-hosts"] if require_hosts else [])]
    # More processes than cores, since tests wait for hosts half of the time. tests/conftest.py gives their order.
    _run("pytest", "--numprocesses=6", "--dist=loadgroup", "--no-loadscope-reorder", *flags, *shlex.split(only))


@task
def docs(context: Context) -> None:
    """Write the reference pages that come from the code: commands, roles and checks."""
    _run(sys.executable, "-m", "docs.generate")


@task(auto_shortflags=False, help={"name": "A module of benchmarks/.", "args": "Its arguments."})
def benchmark(context: Context, name: str, args: str = "") -> None:
    """Compare hostagent with other tools."""
    _run(sys.executable, "-m", f"benchmarks.{name}", *shlex.split(args))


namespace = Collection(lint, test, docs, benchmark)
for _task in hostagent.tasks.namespace.tasks.values():
    namespace.add_task(_task)
for _name, _collection in hostagent.tasks.namespace.collections.items():
    namespace.add_collection(_collection, _name)

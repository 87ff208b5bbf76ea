import io
import os
import subprocess
import sys
import zipfile

from hostagent.base.store import digest, files_in
from hostagent.controller.bundle.archive import Bundle


def test_the_bundle_is_reproducible_and_runs_with_no_site_packages(tmp_path):
    source = tmp_path / "mine.txt"
    source.write_text("mine")
    bundle, first, second = Bundle({"files/mine.txt": source}), io.BytesIO(), io.BytesIO()
    bundle.write(first)
    os.utime(source, (0, 0))
    Bundle({"files/mine.txt": source}).write(second)
    assert first.getvalue() == second.getvalue()
    zipfile.ZipFile(first).extractall(tmp_path / "bundle")
    assert digest(files_in(str(tmp_path / "bundle"))) == bundle.digest
    script = """
import importlib, pkgutil, sys
sys.path.insert(0, sys.argv[1])
from hostagent.agent.engine.loader import RoleLoader
from hostagent.agent import entry, jobs
for module in pkgutil.iter_modules(jobs.__path__):
    importlib.import_module(f"hostagent.agent.jobs.{module.name}")
print(*(RoleLoader().load(name).__name__ for name in RoleLoader().names()))
"""
    run = subprocess.run([sys.executable, "-ISc", script, tmp_path / "bundle"], capture_output=True, text=True)
    assert "Benchmark" in run.stdout, run.stderr

"""The releases, to run beside today's code."""

import subprocess

from kit import cli

COMMITS = {"0.1.0": "bc090c6", "0.2.0": "d2f783e"}
# These hold what the machine has, and not what hostagent promises.
_OF_THE_MACHINE = ("gpus", "instance", "notes")


def check_out(commit, folder):
    """False where the history lacks it."""
    archive = subprocess.run(["git", "archive", commit], cwd=cli.ROOT, capture_output=True)
    if not archive.returncode:
        subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
    return not archive.returncode


def keys(value, path=""):
    """Every key of a JSON document, with the way to it."""
    if isinstance(value, list):
        return {key for item in value for key in keys(item, f"{path}[]")}
    if not isinstance(value, dict) or path.rpartition(".")[2].removesuffix("[]") in _OF_THE_MACHINE:
        return set()
    return {found for key, item in value.items() for found in (f"{path}.{key}", *keys(item, f"{path}.{key}"))}

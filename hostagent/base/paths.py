"""Where hostagent keeps things, on a host and inside its own package."""

import hashlib
import os
import posixpath
from importlib.util import find_spec
from pathlib import Path

STATE = Path("/var/lib/hostagent")
RUN = Path("/run/hostagent")
RESULTS = STATE / "results"
# A link to what `bootstrap` would go back to. It is there only while a new bundle is on trial.
LAST_GOOD = STATE / "bootstrap/last-good"
# While this is there too, the host had its trouble before that bundle, and the trial waits for the repair.
TRIAL_PAUSED = STATE / "trial-paused"
FULL_TIER = Path("/opt/hostagent")
FULL_TIER_PYTHON = FULL_TIER / "venv/bin/python"

PACKAGE = Path(__file__).parent.parent
_DATA = PACKAGE if (PACKAGE / "roles").is_dir() else PACKAGE.parent
BUILT_IN_ROLES = _DATA / "roles"
UNIT_TEMPLATES = _DATA / "systemd"
_SOURCES = ".py", ".c", ".h", ".toml", ".j2"


def bundled_name(folder: str, path: str, *, packed: bool = False) -> str:
    """The name in a bundle of the file that a configuration file in `folder` calls `path`."""
    parts = posixpath.normpath(posixpath.join(folder, path)).split("/")
    if packed:  # apart, since a file or a folder inside it may travel too
        return f"folders/{hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]}"
    return "/".join(["files", *({"": "__root__", "..": "__up__"}.get(part, part) for part in parts)])


def package_files() -> dict[str, Path]:
    """hostagent's own source files, by the names that they have in the wheel, and NVML's binding."""
    files = {"pynvml.py": Path(str(spec.origin))} if (spec := find_spec("pynvml")) else {}
    for prefix, folder in ("", PACKAGE), ("roles/", BUILT_IN_ROLES), ("systemd/", UNIT_TEMPLATES):
        for inner, folders, names in os.walk(folder):
            folders[:] = [name for name in folders if name != "__pycache__"]
            place, known_as = Path(inner), f"hostagent/{prefix}{f'{inner}/'[len(str(folder)) + 1 :]}"
            files |= {known_as + name: place / name for name in names if name.endswith(_SOURCES) and name[0] != "."}
    return files


def library_files() -> dict[str, Path]:
    """The libraries of the light tier. MarkupSafe works without its C part."""
    folders = [Path(str(spec.origin)).parent for spec in map(find_spec, ("jinja2", "markupsafe")) if spec]
    return {f"{folder.name}/{path.name}": path for folder in folders for path in folder.glob("*.py")}

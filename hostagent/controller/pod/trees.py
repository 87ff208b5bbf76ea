"""The folders to sync, the virtual environments in them, and whether a host can take both."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from hostagent.base.errors import Failure
from hostagent.controller.fleet.shell import Shell

from .settings import Pod

_VENV_PLACES = ("", "*/", ".venv/", "*/*/", "*/.venv/", "*/*/.venv/", "*/*/venv/")
_ASK_BASE = "import os, sys; print(os.uname().machine, '%d.%d' % sys.version_info[:2])"
_ASK_VENV = """
import glob, json, os, sys, sysconfig, urllib.parse
def editable():
    # setuptools finds a flat project through a hook, so that it is not in sys.path.
    for record in glob.glob(glob.escape(sysconfig.get_path("purelib")) + "/*.dist-info/direct_url.json"):
        with open(record, "rb") as file:
            origin = json.load(file)
        if origin.get("dir_info", {}).get("editable"):
            yield urllib.parse.unquote(urllib.parse.urlsplit(origin["url"]).path)
def interpreter(script):
    with open(script, "rb") as file:
        line = file.readline(4096)
    return os.fsdecode(line[2:].strip()) if line.startswith(b"#!/") else ""
scripts = [it for it in glob.glob(glob.escape(sys.prefix) + "/bin/*") if os.path.isfile(it) and os.access(it, os.R_OK)]
print(json.dumps({
    "kind": "%s %d.%d" % (os.uname().machine, *sys.version_info[:2]),
    "base": os.path.realpath(sys.executable),
    "base_prefix": sys.base_prefix,
    "uses": [path for path in [*sys.path, *editable(), *set(map(interpreter, scripts))] if os.path.exists(path)],
}))
"""


@dataclass(frozen=True)
class Venv:
    path: str
    kind: str
    base: str
    base_prefix: str
    uses: Sequence[str]


@dataclass(frozen=True)
class Trees:
    folders: Sequence[str]
    # As they are on the main host.
    venvs: Sequence[Venv]
    notes: Sequence[str]
    # What may keep a job from starting, although the folders match.
    doubts: Sequence[str]


def _holder(folders: Sequence[str], path: str) -> str | None:
    return next((folder for folder in folders if f"{path}/".startswith(f"{folder}/")), None)


def _ask_venv(shell: Shell, path: str) -> Venv:
    done = shell.run(shlex.join([f"{path}/bin/python", "-IB", "-c", _ASK_VENV]))
    if done.code:
        raise Failure(f"the virtual environment {path} does not start: {done.complaint()}.")
    return Venv(path, **json.loads(done.text.splitlines()[-1]))


def find_trees(pod: Pod) -> Trees:
    pod.reach(pod.main)
    required, optional = (list(map(pod.path, each)) for each in (pod.settings.sync, pod.settings.sync_if_present))
    look = f'for it in {shlex.join([*required, *optional])}; do [ -d "$it" ] && printf "%s\\0" "$it"; done'
    present = sorted(set(pod.main.run(look).text.split("\0")) - {""})
    if missing := [folder for folder in required if folder not in present]:
        fix = "Make it, mend `home` or `sync`, or move it to `sync_if_present`."
        raise Failure(f"{pod.main.name} has no folder {', '.join(missing)}.", fix)
    if present and pod.main.run("command -v rsync").code:
        raise Failure(f"rsync is not installed on {pod.main.name}.", "Install it.")
    notes = [f"{folder} is not on {pod.main.name}, so it is left out." for folder in optional if folder not in present]
    folders = [folder for folder in present if not any(folder.startswith(f"{outer}/") for outer in present)]
    patterns = " ".join(f"{shlex.quote(it)}/{inner}pyvenv.cfg" for it in folders for inner in _VENV_PLACES)
    found = pod.main.run(f'for it in {patterns}; do [ -f "$it" ] && printf "%s\\0" "${{it%/*}}"; done').text
    paths = [it for it in dict.fromkeys(found.split("\0")) if it and not _excluded(it, folders, pod.settings.exclude)]
    venvs, doubts = [], _links_out(pod.main, present, folders)
    for answer in pod.shells.each(lambda path: _ask_venv(pod.main, path), paths):
        if isinstance(answer, Failure):
            doubts.append(f"on {pod.main.name} itself, {answer}")
        else:
            venvs.append(answer)
    return Trees(folders, venvs, notes, doubts)


def _links_out(main: Shell, named: Sequence[str], folders: Sequence[str]) -> list[str]:
    """A named folder inside another travels with that one, which copies links and not what they lead to."""
    if len(named) == len(folders):
        return []
    real = dict(zip(named, main.must(f"realpath -z {shlex.join(named)}").text.split("\0"), strict=False))
    return [
        f"{it} leads out of {_holder(folders, it)}, so only its link is copied. For its data, sync {real[it]}."
        for it in named
        if not _holder([real[folder] for folder in folders], real[it])
    ]


def _excluded(venv: str, folders: Sequence[str], patterns: Sequence[str]) -> bool:
    """As for rsync, a pattern sees only the part of a path that is inside the synced folder."""
    marker = PurePosixPath(f"{venv}/pyvenv.cfg".removeprefix(_holder(folders, venv) or ""))
    plain = [pattern.removeprefix("**/") for pattern in patterns]
    return any(path.match(it) for it in plain if it.strip("/.") for path in [marker, *marker.parents][:-1])


def admit(shell: Shell, trees: Trees) -> tuple[dict[str, tuple[str, int]], set[str]]:
    """Refuse a host that cannot take the trees.

    Gives each folder's file system with its free bytes, and the folders that are there and cannot be written.
    """
    bases = {venv.base: venv for venv in trees.venvs if not _holder(trees.folders, venv.base)}
    script = f"""
        command -v rsync >/dev/null && echo yes || echo no
        for folder in {shlex.join(trees.folders)}; do
            it=$folder; until [ -e "$it" ]; do it=$(dirname "$it"); done
            # rsync can open a read-only folder of the user's own.
            own=$([ -O "$folder" ] && find -H "$folder" -maxdepth 0 ! -perm -200)
            if [ -d "$it" ] && [ -w "$it" -o -n "$own" ]; then df -Pk "$it" | tail -n 1 | grep . || echo
            elif [ -d "$folder" ]; then echo "?"
            else printf '!%s\\n' "$it"; fi
        done
        for it in {shlex.join(bases)}; do "$it" -ISB -c {shlex.quote(_ASK_BASE)} 2>/dev/null || echo none; done
    """
    try:
        done = shell.must(script)
    except Failure:
        shell.connect()
        done = shell.must(script)
    has_rsync, *lines = done.data.decode(errors="replace").splitlines()
    if done.noise:
        fix = "Make it print only in interactive shells."
        raise Failure(f"a login script prints `{done.noise.strip()[:60]}`, which breaks rsync.", fix)
    if has_rsync != "yes":
        raise Failure("rsync is not installed.", "Install it there.")
    room, closed = {}, set()
    for folder, line in zip(trees.folders, lines, strict=False):
        if line.startswith("!"):
            raise Failure(f"{folder} cannot be written: {line[1:]} is not a folder of this user's.", "Make it one.")
        if line == "?":
            closed.add(folder)
        if len(words := line.split(None, 5)) == 6 and words[3].isdecimal() and words[1] != "0":
            room[folder] = words[5], int(words[3]) * 1024
    for venv, kind in zip(bases.values(), lines[len(trees.folders) :], strict=True):
        if kind != venv.kind:
            has = "it is not there" if kind == "none" else f"there it is {kind}"
            also = "" if venv.base_prefix in ("/usr", "/usr/local") else f", or add {venv.base_prefix} to `sync`"
            cause = f"the virtual environment {venv.path} needs {venv.base} ({venv.kind}), and {has}."
            raise Failure(cause, f"Install the same Python there{also}.")
    return room, closed


def try_venvs(shell: Shell, trees: Trees) -> None:
    """Start each environment where it landed."""
    for venv in trees.venvs:
        there = _ask_venv(shell, venv.path)
        if there.kind != venv.kind:
            cause = f"the virtual environment {venv.path} runs Python {there.kind}, not {venv.kind}."
            raise Failure(cause, "Install the same Python there.")
        if lacking := [path for path in venv.uses if path not in there.uses]:
            cause = f"the virtual environment {venv.path} uses {lacking[0]}, which this host lacks."
            raise Failure(cause, "Add its folder to `sync`.")

"""Read a configuration file and what it includes into a tree of steps, as the engine takes it."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from hostagent.agent.engine.loader import STEP_KEYS, RoleLoader
from hostagent.agent.engine.secrets.references import check_reference
from hostagent.agent.engine.templates import as_template, check_syntax, is_template, with_numbers_as_typed
from hostagent.base.errors import Failure, failures_at, nearest
from hostagent.base.toml import names, read_toml, table
from hostagent.base.values import is_required, parameters, show

PRESETS = Path(__file__).with_name("presets")
_DEEPEST = 20
_MOST_STEPS = 20_000
_INCLUDED_TABLES = ("vars", "secrets", "step")

Step = dict[str, Any]


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def preset_path(name: str) -> Path:
    if name not in preset_names():
        raise Failure(f"there is no preset `{name}`.", nearest(name, preset_names()))
    return PRESETS / f"{name}.toml"


def file_label(path: Path) -> str:
    return f"preset:{path.stem}" if path.parent == PRESETS else str(path)


class StepReader:
    def __init__(self, root: Path, roles: RoleLoader) -> None:
        self._root = root
        self._roles = roles
        self._by_id: dict[str, list[Step]] = {}
        self._count = 0
        self._documents: dict[Path, dict[str, Any]] = {}
        self.used_variables: set[str] = set()

    def documents(self) -> list[dict[str, Any]]:
        """Every file read, weakest first: presets, then included files, each before the file that includes it."""
        return [self._documents[path] for path in sorted(self._documents, key=lambda path: path.parent != PRESETS)]

    def read(self, path: Path, document: dict[str, Any], outer: tuple[Path, ...] = ()) -> list[Step]:
        document = with_numbers_as_typed(document)
        with failures_at(file_label(path)):
            self.used_variables |= check_syntax(table(document.get("vars", {}), "[vars]"))
            self.used_variables |= _check_secrets(table(document.get("secrets", {}), "[secrets]"))
            written = document.get("step", [])
            if not isinstance(written, list):
                raise Failure("`step` is one table.", "Start each step with [[step]], in double brackets.")
        steps: list[Step] = []
        ids: set[str] = set()
        for number, entry in enumerate(written, 1):
            steps.append(self._step(entry, _place(path, number, entry), path, outer, ids))
        self._documents[path] = document
        return steps

    def _step(self, entry: Any, place: str, path: Path, outer: tuple[Path, ...], ids: set[str]) -> Step:
        with failures_at(place):
            step = self._common_keys(table(entry, "the step"), ids)
            step["place"] = place
            if "role" in entry:
                self._roles.look_beside([path, *reversed(outer)], entry["role"])
                step |= self._role_keys(entry, path)
                if self._roles.replaces_built_in(entry["role"]):
                    step["own"] = True
            else:
                included = _included_path(entry, path, (*outer, path))
                document = self._documents.get(included) or read_toml(included)
                if included.parent != PRESETS:
                    table(document, "an included file", _INCLUDED_TABLES)
        if "include" in entry:
            step |= {"subject": entry["include"], "steps": self.read(included, document, (*outer, path))}
        if "id" in step:
            self._by_id.setdefault(step["id"], []).append(step)
        return step

    def _common_keys(self, entry: dict[str, Any], ids: set[str]) -> Step:
        self._count += 1
        if self._count > _MOST_STEPS:
            raise Failure(f"there are more than {_MOST_STEPS:,} steps.", "Split the configuration.")
        if ("role" in entry) == ("include" in entry):
            misspelt = next((key for key in entry if key.lower().rstrip("s") in ("role", "include")), None)
            fix = f"Write `{misspelt}` as `{misspelt.lower().rstrip('s')}`." if misspelt else "Give one."
            raise Failure("a step needs exactly one of `role` and `include`.", "Give one." if "role" in entry else fix)
        for key in "role", "include", "id":
            if not isinstance(entry.get(key, "-"), str) or entry.get(key) == "":
                raise Failure(f"`{key}` is {show(entry[key])}, not a name.", "Write one name in quotes.")
        if entry.get("id") in ids:
            raise Failure(f"an earlier step already has the id `{entry['id']}`.", "Rename one of them.")
        ids.update([entry["id"]] if "id" in entry else [])
        when, each = entry.get("when", True), entry.get("each", [])
        if not isinstance(when, str | bool):
            raise Failure(f"`when` is {show(when)}, not an expression.", 'Write one such as "facts.cpus > 8".')
        if not isinstance(each, list) and not (isinstance(each, str) and is_template(each)):
            raise Failure(f"`each` is {show(each)}, not a list.", 'Write a list, or "{{ vars.name }}".')
        if entry.get("on_failure", "stop") not in ("warn", "stop"):
            raise Failure(f"`on_failure` is {show(entry['on_failure'])}.", 'Write "warn" or "stop".')
        table(entry.get("vars", {}), "`vars`")
        self.used_variables |= check_syntax({**entry, "when": as_template(when) if isinstance(when, str) else when})
        return {key: entry[key] for key in STEP_KEYS if key in entry and key != "include"}

    def _role_keys(self, entry: dict[str, Any], path: Path) -> Step:
        role = self._roles.load(entry["role"])
        given = {key: value for key, value in entry.items() if key not in STEP_KEYS}
        for name in given:
            if name not in parameters(role):
                fix = nearest(name, _mistyped_key(name) or parameters(role))
                raise Failure(f"the role `{entry['role']}` has no parameter `{name}`.", fix)
        for field in dataclasses.fields(role):
            if is_required(field) and field.name not in given:
                raise Failure(f"`{field.name}` is missing.", f"Add it; see `hostagent roles --name {entry['role']}`.")
        role.check_given(given)
        watch = names(given.get("watch", []), "`watch`")
        for name in watch:
            if name not in self._by_id:
                raise Failure(
                    f"`watch` names `{name}`, which is the id of no earlier step.", nearest(name, self._by_id)
                )
            for watched in self._by_id[name]:
                watched["watched"] = True
        first = given.get(next(iter(parameters(role)), ""))
        # A preset has no files of its own: a path in one of its variables is the user's.
        folder = "." if path.parent == PRESETS else os.path.relpath(path.parent, self._root)
        return {"params": given, "watch": watch, "folder": folder, "subject": first if isinstance(first, str) else ""}


def _mistyped_key(name: str) -> list[str]:
    """Only one with the very same letters. `uid` is near `id` too, and a step with that would pass and be wrong."""
    return [key for key in STEP_KEYS[2:] if sorted(name.lower().replace("-", "_")) == sorted(key)]


def _check_secrets(references: dict[str, Any]) -> set[str]:
    for name, reference in references.items():
        with failures_at(f"the secret `{name}`"):
            if not (isinstance(reference, str) and is_template(reference)):
                check_reference(reference)
    return check_syntax(references)


def _place(path: Path, number: int, entry: Any) -> str:
    name = entry.get("id") or entry.get("role") or entry.get("include") if isinstance(entry, dict) else None
    return f"{file_label(path)}, step {number}" + (f" ({name})" if isinstance(name, str) else "")


def _included_path(entry: dict[str, Any], path: Path, chain: tuple[Path, ...]) -> Path:
    table(entry, "an `include` step", STEP_KEYS)
    name = entry["include"]
    if is_template(name):
        raise Failure("`include` cannot be a template.", "Include each file in a step of its own, with a `when`.")
    included = preset_path(name.removeprefix("preset:")) if name.startswith("preset:") else path.parent / name
    if not included.is_file():
        fix = f'Write "preset:{name}".' if name in preset_names() else "Relative paths start at this file's folder."
        raise Failure(f"the file {included} does not exist.", fix)
    if any(map(included.samefile, chain)):
        raise Failure(f"{file_label(included)} includes itself.", "Remove one `include` of the circle.")
    if len(chain) > _DEEPEST:
        raise Failure(f"includes are nested more than {_DEEPEST} deep.", "Flatten them.")
    return included

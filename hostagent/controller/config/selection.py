"""--only and --skip, before any host is reached: refuse a misspelt id, and find the steps that may have to run."""

import contextlib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from hostagent.agent.engine.host_config import HostConfig
from hostagent.agent.engine.loader import RoleLoader, build_role, parameter_value
from hostagent.agent.engine.role import Role
from hostagent.agent.engine.scope import Scope
from hostagent.agent.engine.selection import matches
from hostagent.agent.engine.step_ids import item_suffix, rendered_id, written_id
from hostagent.agent.engine.templates import as_template, strings_in
from hostagent.base.errors import Failure, nearest
from hostagent.base.paths import bundled_name
from hostagent.base.values import Bundled, parameters

from .load import HostConfigs
from .preflight import ask_host, hostless_scope, possible_rounds
from .steps import Step

# Stands for the rest of an id, which only the host can work out.
_UNKNOWN = "\0"
_VARIABLE = re.compile(r"""\bvars\b\s*(?:\.\s*(\w+)|\[\s*["']([^"']+)["']\s*\])?""")
_ANY_VARIABLE = ""
_Captured = dict[str, Callable[[], None]]


@dataclass(frozen=True)
class _Round:
    step: Step
    scope: Scope
    ids: tuple[str, ...]
    # The includes around it, outermost first.
    around: tuple["_Round", ...]

    def all_ids(self) -> list[str]:
        return [name for each in (*self.around, self) for name in each.ids]


def select(configs: HostConfigs, roles: RoleLoader, only: str | None, skip: str | None) -> dict[str, list[str]]:
    """The fields of the engine's `Selection`."""
    kinds, rounds = _kinds(list(configs.by_host.values())), list[list[_Round]]()
    for config in kinds:
        captured: _Captured = {}
        rounds.append(list(_rounds(config.steps, hostless_scope(config, captured), "", (), roles, captured)))
    ids = {name for listed in rounds for each in listed for name in each.ids}
    wanted, unwanted = _patterns("only", only, ids), _patterns("skip", skip, ids)
    running, captures = list[_Round](), list[_Round]()
    for config, listed in zip(kinds, rounds, strict=True):
        times = Counter(each.ids[0] for each in listed)
        left = [each for each in listed if "role" in each.step and not _is_skipped(each, unwanted, times)]
        running += (chosen := list(_chosen(left, wanted)) if wanted else left)
        captures += _captures_for(chosen, left, config, configs, roles)
    if not running:
        raise Failure("--skip leaves no step to run.", "Skip fewer.")
    candidates = {each.step["place"] for inner in (*running, *captures) for each in (*inner.around, inner)}
    places = {"candidates": sorted(candidates), "captures": sorted({each.step["place"] for each in captures})}
    return {"only": wanted, "skip": unwanted, **places}


def _kinds(configs: Sequence[HostConfig]) -> list[HostConfig]:
    """One of each set of hosts whose steps have the same ids."""
    names_hosts = any("inventory_hostname" in text for config in configs[:1] for text in strings_in(config.steps))
    kinds: dict[tuple[str, object], HostConfig] = {}
    for config in configs:
        kind = json.dumps([config.groups, config.vars])
        kinds[kind, (names_hosts or "inventory_hostname" in kind) and config.identity["name"]] = config
    return list(kinds.values())


def _patterns(flag: str, written: str | None, ids: set[str]) -> list[str]:
    if written is None:
        return []
    patterns = [written] if written in ids else [word.strip() for word in written.split(",") if word.strip()]
    if not patterns:
        raise Failure(f"--{flag} is empty.", "Give it the id of a step, as `plan` shows it.")
    for pattern in patterns:
        if not any(_may_match(name, pattern) for name in ids):
            known = (re.sub(f"{_UNKNOWN}.*", "*", name) for name in ids)
            raise Failure(f"--{flag}: no step has the id `{pattern}`.", nearest(pattern, known))
    return patterns


def _may_match(name: str, pattern: str) -> bool:
    known, unknown, _ = name.partition(_UNKNOWN)
    if not unknown:  # the host numbers an id that comes again
        return matches(name, pattern) or matches(name, re.sub(r" \([0-9]+\)$", "", pattern))
    start = re.split(r"[*?\[]", pattern)[0]
    return start.startswith(known) or (known.startswith(start) and start != pattern)


def _is_skipped(each: _Round, patterns: Sequence[str], times: Counter[str]) -> bool:
    """Surely, that is. A default id that comes again gets a number on the host."""
    is_numbered = "id" not in each.step and times[each.ids[0]] > 1
    sure = [name + _UNKNOWN * (is_numbered and name in each.ids) for name in each.all_ids()]
    return any(matches(name, pattern) and "?" not in pattern for name in sure for pattern in patterns)


def _chosen(rounds: Iterable[_Round], patterns: Sequence[str]) -> Iterator[_Round]:
    watched: set[str | None] = set()
    for each in rounds:
        named = any(_may_match(name, pattern) for name in each.all_ids() for pattern in patterns)
        if named or watched.intersection(each.step["watch"]):
            watched.update(one.step.get("id") for one in (*each.around, each))
            yield each


def _captures_for(
    chosen: Sequence[_Round], rounds: Sequence[_Round], config: HostConfig, configs: HostConfigs, roles: RoleLoader
) -> Iterator[_Round]:
    used, running = set[str](), set(map(id, chosen))

    def use(value: object) -> None:
        for text in strings_in(value):
            for name in {dotted or quoted for dotted, quoted in _VARIABLE.findall(text)} - used:
                used.add(name)
                use([layer.get(name) for layer in config.vars])

    use(config.secrets)
    for each in reversed(rounds):
        variable = each.step["params"].get("var", "") if each.step["role"] == "capture" else None
        if needed := variable is not None and bool({variable, _ANY_VARIABLE} & used or "{" in variable):
            yield each
        if needed or id(each) in running:
            for step in (one.step for one in (*each.around, each)):
                written = [as_template(str(step.get("when", "true"))), step.get("params"), step.get("id")]
                use([_expressions(text) for text in strings_in([*written, step.get("each"), step.get("vars")])])
            use([_expressions(text) for text in _templates(each, configs, roles)])


def _expressions(text: str) -> list[str]:
    return re.findall(r"(?s)\{\{.*?\}\}|\{%.*?%\}", text)


def _templates(each: _Round, configs: HostConfigs, roles: RoleLoader) -> list[str]:
    """The text of the step's template files. One that reads others may use any variable."""
    role, texts = roles.load(each.step["role"]), list[str]()

    def read(path: str, kind: Bundled) -> str:
        from hostagent.agent.engine import jinja

        if kind.template:
            texts.append(text := configs.files[bundled_name(each.step["folder"], path)].read_text("utf-8-sig"))
            texts.extend("{{ vars." + name + " }}" for name in jinja.variables_of(text))  # Ansible's have no prefix
        return path

    for name, written in each.step["params"].items():
        try:
            if "template=True" in repr(parameters(role)[name]):
                parameter_value(role, name, written, each.scope, read)
        except Exception:  # only the host knows which file it is
            return ["{{ vars }}"]
    return ["{{ vars }}"] if re.search(r"\{%[-+\s]*(include|import|from|extends)\b", "".join(texts)) else texts


def _rounds(
    steps: Sequence[Step], outer: Scope, suffix: str, around: tuple[_Round, ...], roles: RoleLoader, captured: _Captured
) -> Iterator[_Round]:
    for step in steps:
        for number, (scope, _) in enumerate(possible_rounds(step, outer, False), 1):
            own = suffix
            if "each" in step:
                is_known = isinstance(item := scope.names["item"], str | int | float | list | dict)
                own += item_suffix(item, number) if is_known else f" [{_UNKNOWN}"
            yield (found := _Round(step, scope, _ids(step, scope, own, roles), around))
            yield from _rounds(step.get("steps", ()), scope, own, (*around, found), roles, captured)
        if step.get("role") == "capture":
            captured[step["subject"]] = ask_host


def _ids(step: Step, scope: Scope, suffix: str, roles: RoleLoader) -> tuple[str, ...]:
    written = written_id(step)
    if "steps" in step or ("id" in step and "{" not in written):
        return written, written + suffix
    with contextlib.suppress(Exception):
        return (rendered_id(step, "" if "id" in step else _subject(step, scope, roles), scope, suffix),)
    start = written if "id" in step or _is_named_plainly(roles.load(step["role"])) else step["role"]
    return (start.partition("{")[0] + _UNKNOWN,)


def _is_named_plainly(role: type[Role]) -> bool:
    return role.subject is Role.subject


def _subject(step: Step, scope: Scope, roles: RoleLoader) -> str:
    role = roles.load(step["role"])
    first = next(iter(parameters(role)), "")
    if _is_named_plainly(role) and first in step["params"]:  # the other parameters may need the host
        value = parameter_value(role, first, step["params"][first], scope)
        return value if isinstance(value, str) else ""
    return build_role(role, step["params"], scope).subject()

"""The walk that makes an image: a step that needs a secret, or anything of one host, is left for the first boot."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from hostagent.base.errors import Failure, LeftForFirstBoot, Missing
from hostagent.base.values import AbsolutePath, alternatives, parameters
from hostagent.system.facts import NAMES, Facts

from .host import Host
from .loader import parameter_value
from .named_workers import named_workers
from .role import Change, Require, Role, Watched
from .run import Run
from .scope import Scope, host_scope
from .secrets.references import Secrets
from .step_ids import Step, role_steps, written_id
from .walk import Context, Engine, Outcome

_FACTS_OF_AN_IMAGE = "os", "arch", "kernel", "cloud"
# Before a step's id, in the state: a bake has changed this machine by it.
_BEGUN, _DONE = "bake began ", "bake did "


def _leave(reason: str, *_: object) -> NoReturn:
    raise LeftForFirstBoot(reason)


def _facts_with_only(known: Collection[str]) -> Facts:
    unknown = {name: property(partial(_leave, f"it uses facts.{name}")) for name in NAMES if name not in known}
    facts: Facts = type("Facts", (Facts,), unknown)()
    return facts


class _UnreadSecrets(Secrets):
    def __getitem__(self, name: str) -> str:
        if name not in self:
            raise KeyError(name)
        _leave(f"it uses the secret `{name}`")


@dataclass(frozen=True, kw_only=True)
class _PartOfAStep(Role):
    """Stands for a step that is left, and applies what its role can put into the image all the same."""

    name: str
    reason: str
    part: Role | None

    def changes(self, host: Host) -> Iterator[Change | Require | Role | Watched]:
        if self.part:
            yield from self.part.changes(host)
        _leave(self.reason)


class BakingEngine(Engine):
    """What depends on a step that is left is left too: it watches that step, names its path, or lacks what it makes."""

    def __init__(self, run: Run, host_variables: Collection[str], *, knows_groups: bool) -> None:
        super().__init__(run)
        # Each step's reason, by its id.
        self.left: dict[str, str] = {}
        # Those of them that lack something, which only a command that is left may make.
        self.unproven: set[str] = set()
        self._baked: set[str] = set()
        self._step_id = ""
        self._knows_groups = knows_groups
        self._left_ids: set[str] = set()
        self._left_paths: set[str] = set()
        self._left_names: set[str] = set()
        self._has_left_a_command = False
        self._step: Step = {}
        # A role may install what this machine's GPUs need. No template may tell machines apart by them.
        self._host.facts = _facts_with_only([*_FACTS_OF_AN_IMAGE, "gpus"])
        run.check_paths = self._check_paths
        for name in host_variables:
            run.captured[name] = partial(_leave, f"hosts differ in vars.{name}")

    def workers(self) -> list[str]:
        """The units that are workers on every clone, or on some."""
        return list(named_workers(self._run.config.steps, self._outermost_scope()))

    def strays(self) -> list[str]:
        """After the walk: the steps that an earlier try applied here, and that this image must not have."""
        done, begun = ({key.removeprefix(mark) for key in self._state.keys(mark)} for mark in (_DONE, _BEGUN))
        return sorted((done - self._baked) | (begun & self.left.keys()))

    def _change(self, change: Change, context: Context, outcome: Outcome) -> None:
        if self._step.get("role") == "command":  # one that fails may have made a key all the same
            self._state.remember(_BEGUN + self._step_id, True)
        super()._change(change, context, outcome)

    def _outermost_scope(self) -> Scope:
        names: dict[str, Any] = {"inventory_hostname": LeftForFirstBoot("it uses inventory_hostname")}
        if not self._knows_groups:
            names["groups"] = LeftForFirstBoot("it uses groups, and no --group was given")
        names["facts"] = _facts_with_only(_FACTS_OF_AN_IMAGE)
        names["secrets"] = _UnreadSecrets(self._run.config, str, self._mask, self._host.note)
        return host_scope(self._run.config, self._run.captured, **names)

    def _run_round(self, step: Step, context: Context) -> None:
        self._step = step
        super()._run_round(step, context)

    def _report_unrun(self, step: Step, context: Context, error: Exception | None, step_id: str | None = None) -> None:
        self._step = step
        super()._report_unrun(step, context, error, step_id)

    def _build_role(self, step: Step, scope: Scope) -> Role:
        try:
            role = super()._build_role(step, scope)
            for watched in self._left_ids.intersection(step["watch"]):
                _leave(f"it watches `{watched}`")
            self._check_paths(" ".join(map(str, vars(role).values())))
        except LeftForFirstBoot as left:
            known, kind = self._known_parameters(step, scope), self._roles.load(step["role"])
            first = known.get(next(iter(parameters(kind)), ""))
            subject = first if isinstance(first, str) else step["subject"]
            part = kind.for_image(known, unknown=step["params"].keys() - known.keys())
            return _PartOfAStep(name=subject, reason=str(left), part=part)
        return role

    def _check_paths(self, text: str) -> None:
        for path in sorted(self._left_paths):
            if re.search(rf"(?<![\w./]){re.escape(path)}(?![\w.-])", text):
                _leave(f"it names {path}, which comes at the first boot")

    def _known_parameters(self, step: Step, scope: Scope) -> dict[str, Any]:
        known, kind = {}, self._roles.load(step["role"])
        for name, written in step["params"].items():
            with suppress(LeftForFirstBoot, Failure):
                known[name] = parameter_value(kind, name, written, scope, self._locator(step))
        return known

    def _require(self, requirement: Require, outcome: Outcome) -> None:
        """It is each clone that must meet it."""

    @contextmanager
    def _reporting(self, step_id: str, role: str, context: Context) -> Iterator[Outcome]:
        is_part, reason = self._events.step is not None, None
        if not is_part:
            self._step_id = step_id
        with super()._reporting(step_id, role, context) as outcome:
            try:
                yield outcome
            except LeftForFirstBoot as left:
                reason = str(left)
            except Missing as missing:
                if not self._may_come_later(missing):
                    raise
                reason = missing.cause.partition("\n")[0].rstrip(".")
            outcome.skipped |= reason is not None
            if reason and not is_part:
                self._host.note(f"left for the first boot: {reason}")
        if reason and is_part:
            _leave(reason)
        if reason:
            self.left[step_id] = reason
            self._remember_as_left(self._step, context)
        elif not (is_part or outcome.skipped):
            self._baked.add(step_id)
            if outcome.changed:
                self._state.remember(_DONE + step_id, True)

    def _may_come_later(self, missing: Missing) -> bool:
        """A misspelt package must fail the bake, and not each clone."""
        if self._step.get("role") == "packages":
            return False
        named = {word.rstrip(".").removesuffix(".service") for word in re.findall(r"[\w@.-]+", missing.cause)}
        if not named.isdisjoint(self._left_names - {""}):
            return True
        if self._has_left_a_command and not self._run.pending:  # in a plan, an earlier step may yet make it
            self.unproven.add(self._step_id)
        return self._step_id in self.unproven

    def _remember_as_left(self, step: Step, context: Context) -> None:
        self._left_ids |= {debt.rpartition(" > ")[2] for debt in context.watched_as} | _ids_in(step)
        for inner in role_steps([step]):
            known = self._known_parameters(inner, context.scope)
            self._has_left_a_command |= inner["role"] == "command"
            paths = _paths_in(known, self._roles.load(inner["role"]))
            self._left_paths |= paths | _units_in(known, paths)
            for subject in *paths, known.get("name", ""):
                self._left_names.add(os.path.basename(str(subject)).removesuffix(".service"))
            if inner["role"] == "capture" and "var" in known:
                reason = f"it uses what `{written_id(inner)}` captures"
                self._run.captured[known["var"]] = partial(_leave, reason)


def _ids_in(step: Step) -> set[str]:
    ids = {step["id"]} if "id" in step else set()
    return ids.union(*map(_ids_in, step.get("steps", ())))


def _paths_in(known: Mapping[str, Any], kind: type[Role]) -> set[str]:
    """Those that a step may write at or under. Where it only runs or measures, it makes nothing that is known."""
    hints = parameters(kind)
    names = {name for name in known if AbsolutePath in alternatives(hints[name])} - {"cwd", "dir"}
    return {known[name] for name in names if isinstance(known[name], str)} - {"/"}


def _units_in(known: Mapping[str, Any], paths: Collection[str]) -> set[str]:
    """Those whose settings a step changes. Nothing may enable one before that."""
    units = {unit for path in paths for unit in re.findall(r"/systemd/system/([^/]+\.service)\b", path)}
    if "unit" in known:
        units.add(f"{str(known['unit']).removesuffix('.service')}.service")
    return units

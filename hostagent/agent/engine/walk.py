"""Walk a job's steps, and plan or apply what each role yields."""

import importlib
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from hostagent.base.errors import Failure, Missing, explain
from hostagent.base.paths import bundled_name
from hostagent.base.registry import snake_case
from hostagent.base.values import AbsolutePath, Bundled, alternatives, parameters
from hostagent.system import facts

from . import events
from .host import Host
from .ledger import Ledger, Leftover
from .loader import RoleLoader, build_role
from .login_guard import LoginGuard
from .role import Change, Require, Role, Watched
from .run import Run
from .scope import Scope, host_scope
from .secrets.references import Secrets
from .secrets.secret_files import SecretFiles
from .state import State
from .step_ids import Step, item_suffix, label, rendered_id, role_steps, written_id


class Context(NamedTuple):
    """What a step inherits from the includes and roles around it."""

    scope: Scope
    warn: bool = False
    # The ids whose watchers are owed a run if anything changes here.
    watched_as: tuple[str, ...] = ()
    suffix: str = ""
    # The includes around the step, outermost first. One file may be included many times.
    includes: tuple[str, ...] = ()
    # Whether --only names the step, or an include around it.
    chosen: bool = False

    def tolerating(self) -> AbstractContextManager[None]:
        return suppress(_Reported) if self.warn else nullcontext()


@dataclass
class Outcome:
    changed: bool = False
    skipped: bool = False

    @property
    def status(self) -> str:
        if self.changed:
            return "changed"
        return "skipped" if self.skipped else "ok"


class _Reported(Exception):
    """A step has failed and said so."""


class Engine:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._events = run.events
        self._mask = run.events.mask
        self._roles = RoleLoader(run.bundle / "roles")
        self._state = State(run.folder, read_only=not run.applying)
        self._secret_files = SecretFiles(self._state, self._mask, run.folder, read_only=not run.applying)
        self._onlookers = [each for each in run.events.listeners if isinstance(each, events.Onlooker)]
        self._ledger = Ledger(run.folder, run.config, read_only=not run.applying, onlookers=self._onlookers)
        self._host = Host(run, self._state, self._secret_files, self._ledger)
        self._guard = LoginGuard(self._host.login)
        self._ids: Counter[str] = Counter()
        self._watchers: dict[str, set[str]] = {}
        self._watchable: dict[str, list[tuple[str, ...]]] = {}
        self._chosen_debts: set[str] = set()

    def run(self) -> events.RunEnded:
        run = self._run
        context = Context(self._outermost_scope())
        try:
            self._walk(run.config.steps, context)
            if not (run.rebooting or run.selection):
                self._see_to_leftovers(context)
        except _Reported as failure:
            for take_back in run.on_failure:
                with suppress(Failure):
                    take_back()
            return events.RunEnded("failed", self._mask(str(failure)))
        self._secret_files.end_run()
        if not run.rebooting:  # or some watchers have not been met yet
            self._state.settle(self._watchers)
            if run.selection:
                for pattern in run.selection.unmatched():
                    self._host.note(f"--only {pattern} names no step that this host runs")
            else:
                self._state.keep_claims(run.config.name, run.claims)
        return events.RunEnded("changed" if run.changed else "ok")

    def _outermost_scope(self) -> Scope:
        scope = partial(host_scope, self._run.config, self._run.captured, facts=self._host.facts)
        secrets = Secrets(self._run.config, scope().render_text, self._mask, self._host.note)
        self._secret_files.secrets = secrets
        secrets.mask_files()
        return scope(secrets=secrets)

    def _see_to_leftovers(self, context: Context) -> None:
        run = self._run
        leftovers = self._ledger.leftovers()
        if run.applying and not run.pruning:
            return
        for remark in self._ledger.remarks():
            self._host.note(remark)
        if not leftovers:
            return
        if run.should_stop():
            raise _Reported("interrupted before pruning. Run again to do the rest.")
        if run.pruning:
            self._prune(leftovers, context)
            self._ledger.let_go()
        else:
            list(_prune_role(leftovers, removing=False).changes(self._host))

    def prune_only(self, is_chosen: Callable[[Leftover], bool]) -> events.RunEnded:
        """Run no step, and remove some of what the configuration has made."""
        try:
            self._prune(list(filter(is_chosen, self._ledger.leftovers())), Context(self._run.scope))
        except _Reported as failure:
            return events.RunEnded("failed", str(failure))
        return events.RunEnded("changed" if self._run.changed else "ok")

    def _prune(self, leftovers: list[Leftover], context: Context) -> None:
        step_id = self._unique("prune")
        with self._reporting(step_id, "prune", context) as outcome, self._guard.guarding_step():
            self._converge(_prune_role(leftovers, removing=True), step_id, step_id, context, outcome)

    def _walk(self, steps: Sequence[Step], outer: Context) -> None:
        for step in steps:
            if self._run.rebooting:
                return
            context = outer
            if "on_failure" in step:
                context = context._replace(warn=step["on_failure"] == "warn")
            if step.get("watched"):
                self._watchable.setdefault(step["id"], []).append(outer.includes)
                context = context._replace(watched_as=(*outer.watched_as, _debt(outer.includes, step["id"])))
            if self._run.selection and step["place"] not in self._run.selection.candidates:
                self._leave_out(step, context, None)
                continue
            try:
                rounds = outer.scope.rounds(step)
            except Exception as error:
                self._report_unrun(step, context, error)
                continue
            if not rounds:
                self._report_unrun(step, context, None)
            for number, scope in enumerate(rounds, 1):
                suffix = item_suffix(self._mask.within(scope.names["item"]), number) if "each" in step else ""
                self._run_round(step, context._replace(scope=scope, suffix=outer.suffix + suffix))

    def _run_round(self, step: Step, context: Context) -> None:
        if self._run.rebooting:
            return
        if self._run.should_stop():
            raise _Reported(f"interrupted before `{written_id(step)}`. Run again to do the rest.")
        role = None
        self._mask.used = False
        try:
            wanted = context.scope.holds(step.get("when", True))
            if wanted and "role" in step:
                role = self._build_role(step, context.scope)
                step_id = self._unique(rendered_id(step, self._mask(role.subject()), context.scope, context.suffix))
            elif wanted:
                step_id = self._unique(written_id(step) + context.suffix)
        except Exception as error:
            self._report_unrun(step, context, error)
            return
        if not wanted:
            self._report_unrun(step, context, None)
        elif not (chosen := self._selected(step, step_id, context)):
            self._leave_out(step, context, step_id)
        elif role:
            with context.tolerating():
                self._run_watcher(step, role, step_id, context)
        else:
            self._walk(step["steps"], chosen._replace(includes=(*context.includes, step_id)))

    def _selected(self, step: Step, step_id: str, context: Context) -> Context | None:
        """None if --only or --skip leaves it out."""
        if not (selection := self._run.selection):
            return context
        ids = [step_id]
        if "id" in step or "steps" in step:
            ids.append(written_id(step))
        chosen = selection.names(selection.only, *ids) or context.chosen or not selection.only
        if selection.names(selection.skip, *ids):
            return None
        if "steps" in step:
            return context._replace(chosen=chosen)
        if chosen or self._chosen_debts.intersection(self._debts_watched(step, context)):
            self._chosen_debts.update(context.watched_as)
            return context
        return context if step["place"] in selection.captures else None

    def _leave_out(self, step: Step, context: Context, step_id: str | None) -> None:
        """A variable that is not captured must not fall back on a weaker value unnoticed."""

        def refuse(name: str) -> str:
            raise Failure(f"`vars.{name}` is captured by a step that is left out.", "Run that step too, or give --var.")

        for inner in role_steps([step]):
            if inner["role"] == "capture" and inner["subject"] not in self._run.config.identity["overrides"]:
                self._run.captured[inner["subject"]] = partial(refuse, inner["subject"])
        self._report_unrun(step, context, None, step_id)

    def _report_unrun(self, step: Step, context: Context, error: Exception | None, step_id: str | None = None) -> None:
        """Report a step that was skipped, or that failed before its role could be asked."""
        step_id = step_id or self._unique(written_id(step) + context.suffix)
        if error or "when" in step:  # and not one whose `each` has lost its last item
            self._ledger.unrun(step, failed=bool(error))
        for watched in self._debts_watched(step, context):
            self._watchers.setdefault(watched, set()).add(step_id)
        with context.tolerating(), self._reporting(step_id, step.get("role", "include"), context) as outcome:
            if error:
                raise error
            outcome.skipped = True

    def _run_watcher(self, step: Step, role: Role, step_id: str, context: Context) -> None:
        watched = [*self._debts_watched(step, context), _own_debt(step_id)]
        for name in watched:
            self._watchers.setdefault(name, set()).add(step_id)
        self._run.is_triggered = lambda: self._state.is_owed(step_id, watched)
        self._run.scope = context.scope
        self._run.place = step.get("place", "")
        with self._reporting(step_id, step["role"], context) as outcome:
            self._secret_files.begin_step(step_id)
            with self._ledger.watching(step, self._mask(role.subject()), repr(role)), self._guard.guarding_step():
                self._converge(role, step_id, step_id, context, outcome)
            self._state.pay(step_id, watched)
            self._secret_files.end_step()

    def _build_role(self, step: Step, scope: Scope) -> Role:
        role = build_role(self._roles.load(step["role"]), step["params"], scope, self._locator(step))
        # A secret may also come by way of `item`, or of a captured variable.
        self._mask.used |= self._mask.surely_in(repr(role))
        if self._mask.used:
            for name, hint in parameters(type(role)).items():
                if AbsolutePath in alternatives(hint) and self._mask.surely_in(str(getattr(role, name))):
                    raise Failure(f"`{name}` holds a secret, and every user can read a path.", "Take it out.")
        return role

    def _debts_watched(self, step: Step, context: Context) -> list[str]:
        """Where several steps have a watched id, those in the watcher's own include are meant."""
        debts = []
        for name in _watched_by(step):
            places = self._watchable.get(name, [])
            for depth in range(len(context.includes), -1, -1):
                if nearest := [place for place in places if place[:depth] == context.includes[:depth]]:
                    debts += [_debt(place, name) for place in nearest]
                    break
        return debts

    def _converge(self, role: Role, step_id: str, top_id: str, context: Context, outcome: Outcome) -> None:
        is_leaf = True
        for item in role.changes(self._host):
            if isinstance(item, Change):
                self._change(item, context, outcome)
            elif isinstance(item, Require):
                self._require(item, outcome)
            elif isinstance(item, Role | Watched):
                is_leaf = False
                outcome.changed |= self._run_child(item, step_id, top_id, context)
            else:
                raise Failure(f"the role yielded {item!r}.", "Yield a Change, a Require or another role.")
        if is_leaf and outcome.changed and self._run.applying and not self._run.rebooting:
            self._confirm(role)

    def _run_child(self, child: Role | Watched, parent_id: str, top_id: str, context: Context) -> bool:
        if isinstance(child, Watched):
            child = child.role
            context = context._replace(watched_as=(*context.watched_as, _own_debt(top_id)))
        name = snake_case(type(child))
        child_id = self._unique(f"{parent_id}/{label(name, self._mask(child.subject()))}")
        with self._reporting(child_id, name, context) as outcome:
            self._converge(child, child_id, top_id, context, outcome)
        return outcome.changed

    def _change(self, change: Change, context: Context, outcome: Outcome) -> None:
        self._state.owe(context.watched_as)
        diff = self._secret_files.shown(change.diff)
        if self._run.applying:
            for onlooker in self._onlookers:
                onlooker.before_change()
            self._secret_files.before_change()
            self._ledger.before_change()
            if self._run.guards_login:
                self._guard.before_change()
            self._events.emit(events.Progress(change.description))
            try:
                change.action()
            finally:
                facts.forget(self._host.facts)
        outcome.changed = self._run.changed = True
        self._events.emit(events.Change(change.description, diff))

    def _require(self, requirement: Require, outcome: Outcome) -> None:
        if self._run.pending:
            outcome.skipped = True
            self._host.note(f"to be checked after the earlier changes: {requirement.description}")
            return
        self._events.emit(events.Progress(f"check that {requirement.description}"))
        if not requirement.probe():
            raise Failure(f"required, but not so: {requirement.description}.")

    def _confirm(self, role: Role) -> None:
        """Ask the role once more, as if its watchers' debt were paid."""
        is_triggered = self._run.is_triggered
        self._run.is_triggered = lambda: False
        try:
            left = next((item for item in role.changes(self._host) if isinstance(item, Change)), None)
        finally:
            self._run.is_triggered = is_triggered
        if left:
            fix = "Look for something on the host that undoes it, or for a fault in the role."
            raise Failure(f"the change did not hold, and is still needed: {left.description}.", fix)

    @contextmanager
    def _reporting(self, step_id: str, role: str, context: Context) -> Iterator[Outcome]:
        outcome = Outcome()
        began = time.monotonic()
        outer_step = self._events.step
        self._events.step = step_id
        self._events.emit(events.StepStarted(role))

        def end(status: str, error: str | None = None) -> None:
            self._events.emit(events.StepEnded(status, round(time.monotonic() - began, 3), error))
            self._events.step = outer_step

        failed = "warned" if context.warn else "failed"
        try:
            yield outcome
        except _Reported:  # by a child
            end(failed)
            raise
        except Exception as error:
            if not (isinstance(error, Missing) and self._run.pending):
                end(failed, explain(error))
                raise _Reported(f"{step_id}: {explain(error)}") from None
            self._change(Change(f"depends on earlier steps: {error.cause}", lambda: None), context, outcome)
        end(outcome.status)

    def _locator(self, step: Step) -> Callable[[str, Bundled], str]:
        def locate(path: str, kind: Bundled) -> str:
            found = self._run.bundle / bundled_name(step["folder"], path, packed=bool(kind.pack))
            if not found.is_file():
                raise Failure(f"the file {path} does not exist.", "Relative paths start at the configuration's folder.")
            return str(found)

        return locate

    def _unique(self, step_id: str) -> str:
        step_id = self._mask(step_id)
        self._ids[step_id] += 1
        return step_id if self._ids[step_id] == 1 else self._unique(f"{step_id} ({self._ids[step_id]})")


def _prune_role(leftovers: list[Leftover], *, removing: bool) -> Role:
    # By name, so that startup scripts, which never prune, do not carry it.
    role: Role = importlib.import_module("hostagent.roles._support.prune").Prune(leftovers=leftovers, removing=removing)
    return role


def _debt(includes: tuple[str, ...], step_id: str) -> str:
    return " > ".join((*includes, step_id))


def _own_debt(step_id: str) -> str:
    return f"{step_id}/"


def _watched_by(step: Step) -> list[str]:
    """The ids that this step, or any step inside it, watches."""
    return [name for inner in role_steps([step]) for name in inner.get("watch", ())]

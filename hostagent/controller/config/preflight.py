"""Render a configuration as far as that works with no host: refuse what is wrong, and find the files to send."""

import atexit
import contextlib
import glob
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

from hostagent.agent.engine.host_config import HostConfig
from hostagent.agent.engine.loader import RoleLoader, parameter_value
from hostagent.agent.engine.scope import Scope, host_scope
from hostagent.agent.engine.secrets.masking import Mask
from hostagent.agent.engine.secrets.references import Secrets
from hostagent.agent.engine.templates import check_syntax, holds_template, is_template, strings_in
from hostagent.base.errors import Failure, explain, failures_at
from hostagent.base.paths import bundled_name
from hostagent.base.toml import read_text
from hostagent.base.values import Bundled, convert, parameters
from hostagent.system import facts

from .steps import Step


class _NeedsHost(Exception):
    """Only the host can render this."""


_MOST_RUNS = 100_000
# Not the shell's ${#name}.
_JINJA_COMMENT = re.compile(r"(?<!\$)\{#[^{}]*(?:\{\{[^{}]*\}\}[^{}]*)*#\}")


def ask_host(*_: object) -> None:
    raise _NeedsHost


_UnknownFacts = type("facts", (), dict.fromkeys(facts.NAMES, property(ask_host)))


class _UnknownText:
    __str__ = __repr__ = __eq__ = __hash__ = __add__ = __radd__ = __iter__ = __bool__ = ask_host  # type: ignore[assignment]
    __getattr__ = __getitem__ = __len__ = ask_host


_scope = partial(host_scope, facts=_UnknownFacts(), inventory_hostname=_UnknownText())


class _UnknownSecrets(Secrets):
    """Their names and addresses are known here, and their values are not."""

    def _read(self, reference: str) -> str:
        if reference.startswith("env:") and not os.environ.get(reference[4:]):
            raise Failure(f"the environment variable {reference[4:]} is not set here.", "Set it, and run again.")
        raise _NeedsHost


def hostless_scope(config: HostConfig, captured: Mapping[str, Callable[[], None]]) -> Scope:
    scope = partial(_scope, config, captured)
    return scope(secrets=_UnknownSecrets(config, scope().render_text, Mask(), lambda _: None))


class Preflight:
    def __init__(self, root: Path, roles: RoleLoader, warn: Callable[[str], None]) -> None:
        self._warn = cache(warn)
        self._root = root
        self._roles = roles
        self.files: dict[str, Path] = {}
        self.used_variables: set[str] = set()
        self.templates: dict[Path, str] = {}
        self._followed: set[object] = set()
        self._packed: dict[str, Path] = {}
        self._captured: dict[str, Callable[[], None]] = {}

    def check(self, config: HostConfig, *, certain: bool = True) -> dict[str, Path]:
        """Gives the files that this host needs, which `files` then has too."""
        of_others, self.files, self._captured = self.files, {}, {}
        self._followed = set()
        scope = hostless_scope(config, self._captured)
        _count_runs(config.steps, scope, 0)
        self._walk(config.steps, scope, certain=certain)
        own, self.files = self.files, of_others | self.files
        return own

    def secrets_from_here(self, config: HostConfig) -> dict[str, str]:
        """The reference of each `env:` and `cmd:` secret that the job may use."""
        scope, references = _scope(config), {}
        for name, written in config.secrets.items():
            with contextlib.suppress(_NeedsHost, Failure):
                reference = scope.render_text(written).strip()
                if reference.startswith(("env:", "cmd:")) and self._may_use(config, name):
                    references[name] = reference
        return references

    def _may_use(self, config: HostConfig, secret: str) -> bool:
        use = re.compile(rf"\bsecrets\s*(\.\s*{re.escape(secret)}\b|\[|\|)")
        return any(map(use.search, [*strings_in([config.steps, config.vars]), *self.templates.values()]))

    def _walk(self, steps: Sequence[Step], outer: Scope, *, certain: bool) -> None:
        """`certain`: these steps will run. In one that may not, only what is wrong on every host is refused."""
        for step in steps:
            with _placed(step):
                rounds = list(possible_rounds(step, outer, certain))
            for scope, will_run in rounds:
                if "steps" in step:
                    self._walk(step["steps"], scope, certain=will_run)
                else:
                    with _placed(step):
                        self._check_role(step, scope, will_run)

    def _check_role(self, step: Step, scope: Scope, certain: bool) -> None:
        role, values = self._roles.load(step["role"]), {}
        for name, written in step["params"].items():
            locate = partial(self._add_file, step["folder"], scope, certain)
            try:
                values[name] = parameter_value(role, name, written, scope, locate)
            except _NeedsHost:
                self._add_possible_files(step["folder"], scope, certain, written, parameters(role)[name])
                for text in strings_in(written) if certain else ():
                    _check_each_expression(text, scope)
            except Failure:
                if certain or not holds_template(written):
                    raise
        if len(values) == len(step["params"]) and (certain or not holds_template(step["params"])):
            role(**values)
        if step["role"] == "capture" and "var" in values:
            self._captured[values["var"]] = ask_host
        if certain and "id" in step:
            with contextlib.suppress(_NeedsHost):
                scope.render_text(step["id"])

    def _add_file(self, folder: str, scope: Scope, certain: bool, path: str, kind: Bundled) -> str:
        found = Path(os.path.normpath(self._root / folder / path))
        if kind.pack:
            return self._add_folder(found, bundled_name(folder, path, packed=True), kind.pack)
        if not found.is_file():
            cause = f"{found} is a folder, not a file." if found.is_dir() else f"the file {found} does not exist."
            raise Failure(cause, "Name one file. Relative paths start at the configuration file's folder.")
        known = (name := bundled_name(folder, path)) in self.files
        self.files[name] = found
        if kind.template:
            text = self._add_template(folder, os.path.dirname(path), found)
            with failures_at(str(found)), contextlib.suppress(_NeedsHost, *([] if certain else [Failure])):
                _check_each_expression(text, scope)
                scope.with_variables({}, _folder=str(found.parent)).render_text(text)
        for companion in kind.companions(read_text(found)) if kind.companions and not known else ():
            self._add_file(folder, scope, certain, os.path.join(os.path.dirname(path), companion), kind)
        return str(found)

    def _add_folder(self, found: Path, name: str, pack: Callable[[Path, IO[bytes]], None]) -> str:
        if not found.is_dir():
            cause = f"{found} is a file, not a folder." if found.exists() else f"the folder {found} does not exist."
            raise Failure(cause, "Name one folder. Relative paths start at the configuration file's folder.")
        if name not in self._packed:
            packed = tempfile.NamedTemporaryFile(prefix="hostagent-", buffering=1 << 20)  # noqa: SIM115
            atexit.register(packed.close)
            pack(found, packed.file)
            packed.flush()
            self._packed[name] = Path(packed.name)
        self.files[name] = self._packed[name]
        return str(self.files[name])

    def _add_template(self, folder: str, beside: str, found: Path, ansible: bool = False) -> str:
        """Check its syntax, and send what it may include. Names start at `beside`, the outermost template's folder."""
        from hostagent.agent.engine import jinja

        if (key := (folder, beside, found, ansible)) in self._followed:
            return self.templates[found]
        self._followed.add(key)
        is_new = found not in self.templates
        text = self.templates[found] = read_text(found)
        with failures_at(str(found)):
            if ansible or "{%" in text:
                ansible = ansible or jinja.is_for_ansible(text)
                self.used_variables |= jinja.variables_of(text, ansible)
                for patterns, needed in jinja.included_files(text, ansible):
                    for included in self._add_included(folder, beside, patterns, needed):
                        self._add_template(folder, beside, included, ansible)
            else:
                self.used_variables |= check_syntax(text)
        if is_new and not ansible and (comment := _JINJA_COMMENT.search(text)):
            line = text.count("\n", 0, comment.start()) + 1
            fix = "For a comment that does not, write {% if false %} ... {% endif %}."
            self._warn(f"{found}, line {line}: {{# ... #}} is plain text here, and reaches the host. {fix}")
        return text

    def _add_included(self, folder: str, beside: str, patterns: Sequence[str], needed: bool) -> list[Path]:
        start, files = Path(os.path.normpath(self._root / folder / beside)), {}
        for pattern in patterns:
            _refuse_any_file(pattern)
            for path in glob.glob(pattern, root_dir=start):
                name = bundled_name(folder, os.path.join(beside, path))
                if name != os.path.normpath(f"{bundled_name(folder, beside)}/{path}"):
                    raise Failure(f"it includes {path}, outside the configuration's folder.", "Move that file in.")
                files[name] = start / path
        files = {name: path for name, path in files.items() if path.is_file()}
        if needed and not files:
            fix = "Names start at the folder of the step's own template."
            raise Failure(f"it includes {' or '.join(patterns)}, which {start} does not have.", fix)
        self.files |= files
        return list(files.values())

    def _add_possible_files(self, folder: str, scope: Scope, certain: bool, written: Any, hint: Any) -> None:
        """A path that depends on the host: send every file that it could name."""

        def add(pattern: str, kind: Bundled) -> str:
            _refuse_any_file(pattern)
            paths = glob.glob(pattern, root_dir=self._root / folder)
            if certain and not paths:
                raise Failure(f"no file matches {pattern}.", "Relative paths start at the configuration file's folder.")
            for path in paths:
                if (Path.is_dir if kind.pack else Path.is_file)(self._root / folder / path):
                    self._add_file(folder, scope, False, path, kind)
            return pattern

        if "Bundled(" in repr(hint):
            for text in strings_in(written):
                convert(_as_pattern(text, scope), hint, add, loose=True)


def _refuse_any_file(pattern: str) -> None:
    if pattern.startswith("*") and not Path(pattern).suffix:
        fix = 'Write its folder or ending out, as in "files/{{ facts.hostname }}", so that they can be sent.'
        raise Failure("a path that only the host can work out could name any file.", fix)


def _check_each_expression(text: str, scope: Scope) -> None:
    """Rendering stops at the first fact, and would hide a misspelt name after it. A statement could guard one."""
    for expression in re.findall(r"\{\{.*?\}\}", text) if "{%" not in text else ():
        if re.fullmatch(r"\{\{[\w\s.|]+\}\}", expression):  # with no quotes or braces, it is surely whole
            with contextlib.suppress(_NeedsHost):
                scope.render_text(expression)


def _as_pattern(text: str, scope: Scope) -> str:
    def piece(part: str) -> str:
        try:
            return glob.escape(scope.render_text(part) if is_template(part) else part)
        except (_NeedsHost, Failure):
            return "*"

    return "".join(map(piece, re.split(r"(\{%.*%\}|\{\{.*?\}\})", text)))


def _count_runs(steps: Sequence[Step], outer: Scope, count: int) -> int:
    """A quick look first, because checking millions of rounds takes minutes."""
    for step in steps:
        scopes = [outer]
        with contextlib.suppress(Exception):  # the check itself names what is wrong
            scopes = outer.rounds(step) if "each" in step or "steps" in step else scopes
        count += len(scopes)
        for scope in scopes if "steps" in step else ():
            count = _count_runs(step["steps"], scope, count)
        if count > _MOST_RUNS:
            cause = f"with their `each`, the steps up to here run more than {_MOST_RUNS:,} times."
            raise Failure(cause, "Split the configuration.").at(step["place"])
    return count


def possible_rounds(step: Step, outer: Scope, certain: bool) -> Iterator[tuple[Scope, bool]]:
    """Each scope of the step, and whether it is sure to run there."""
    from jinja2 import StrictUndefined

    scopes: list[Scope] = []
    try:
        scopes = outer.rounds(step)
    except _NeedsHost:
        pass
    except Failure:
        if certain:
            raise
    if not scopes:
        unknown = StrictUndefined(exc=_NeedsHost)  # type: ignore[arg-type]
        yield outer.with_variables(step.get("vars", {}), item=unknown), False
    for scope in scopes:
        try:
            yield scope, certain and scope.holds(step.get("when", True))
        except _NeedsHost:
            yield scope, False


@contextlib.contextmanager
def _placed(step: Step) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise (error if isinstance(error, Failure) else Failure(explain(error))).at(step["place"]) from None

"""The machine, as a role sees it."""

import grp
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from hostagent.base.errors import Failure, LeftForFirstBoot, Missing
from hostagent.base.retry import retry
from hostagent.base.sysfs import CAP_SYS_ADMIN, boot_id, has_capability
from hostagent.cloud import open_url
from hostagent.store.settings import DEFAULT_MAX_OUT, FleetSettings
from hostagent.system import commands, units
from hostagent.system.facts import Facts
from hostagent.system.files import Files
from hostagent.system.login import Login
from hostagent.system.mounts import Mount, read_mounts

from .events import Attachment, Note, Output
from .ledger import Ledger
from .observed_files import ObservedFiles
from .run import Run
from .secrets.host_secrets import HostSecrets
from .secrets.secret_files import SecretFiles
from .state import State

if TYPE_CHECKING:
    from hostagent.base.web import Body


T = TypeVar("T")


class Host:
    """The engine makes this and hands it to `Role.changes`."""

    def __init__(self, run: Run, state: State, secret_files: SecretFiles, ledger: Ledger) -> None:
        self.facts = Facts()
        self.login = Login(unattended=run.unattended)
        self.files: Files = ObservedFiles(ledger, run.folder / "backups", secret_files.before_write, self.note)
        self.secrets = HostSecrets(run.events, secret_files, self.note)
        self._run, self._events, self._state, self._ledger = run, run.events, state, ledger
        self._noted: set[tuple[str | None, str]] = set()

    @property
    def step_id(self) -> str:
        return self._events.step or ""

    @property
    def step_place(self) -> str:
        """Where the step is written, as messages say it."""
        return self._run.place

    @property
    def state_folder(self) -> Path:
        """For records that are too large for `remember`."""
        return self._run.folder

    @property
    def fleet(self) -> FleetSettings:
        """The configuration's `[fleet]` table."""
        config = self._run.config
        return FleetSettings(config.fleet, config.store, config.max_out or DEFAULT_MAX_OUT)

    @property
    def unattended(self) -> bool:
        """Whether a startup script or `bootstrap` started this run."""
        return self._run.unattended

    @property
    def baking(self) -> bool:
        """Whether this run makes an image. systemd then counts as not running."""
        return self._run.baking

    @property
    def rebooting(self) -> bool:
        return self._run.rebooting

    @property
    def triggered(self) -> bool:
        """Whether a step that this one watches has changed since this one last succeeded."""
        return self._run.is_triggered()

    @property
    def systemd_running(self) -> bool:
        return units.systemd_is_running()

    @property
    def may_mount(self) -> bool:
        """False in most containers."""
        return has_capability(CAP_SYS_ADMIN)

    def run(
        self,
        command: str | Sequence[str],
        *,
        check: bool = True,
        user: str | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float = 300,
        stream: bool = False,
        as_typed: bool = False,
    ) -> commands.Completed:
        """Run a list directly, or a string in `bash -eo pipefail`. `stream` shows and journals its output.

        `as_typed` is for a string that answers yes or no: it exits as it does by hand.
        """
        on_lines = (lambda lines: self._events.emit(Output(lines))) if stream else None
        if not isinstance(command, str):
            if any(map(self._events.mask.surely_in, command)):
                fix = "Pass it in `env`, or in a file with mode 0600."
                raise Failure("a secret would be in a command's arguments, which every user can read.", fix)
        elif not as_typed and self._events.mask(command) != command:
            # Every user can read a process's arguments, but not its environment.
            command, env = commands.EVAL, {**(env or {}), commands.SCRIPT: command}
        self._ledger.before_command(command)
        return commands.run(
            command, check=check, user=user, cwd=cwd, env=env, timeout=timeout, on_lines=on_lines, as_typed=as_typed
        )

    def open_url(self, url: str) -> "Body":
        """Start to read an http, https, gs or s3 address. Use it in `with`, inside `retry`."""
        return open_url(url)

    def which(self, program: str) -> str | None:
        return commands.which(program)

    def retry(self, action: Callable[[], T], tries: int = 5) -> T:
        """Call `action` until it stops raising `Transient`, pausing about 1, 2, 4 and 8 s."""
        return retry(action, tries, self.note)

    def uid(self, user: str | None) -> int | None:
        if user is None:
            return None
        return int(user) if user.isdecimal() else commands.account(user).pw_uid

    def gid(self, group: str | None) -> int | None:
        if group is None:
            return None
        try:
            return int(group) if group.isdecimal() else grp.getgrnam(group).gr_gid
        except KeyError:
            raise Missing(f"there is no group `{group}`.", "Make it in a `user` step before this one.") from None

    def mounts(self) -> list[Mount]:
        """The mounts that can be reached now: at most one for each path."""
        return read_mounts()

    def render(self, template: str, names: Mapping[str, object] | None = None) -> str:
        """Render text with the step's `vars`, `facts` and `item`, and with `names`."""
        return self._run.scope.with_variables({}, **names or {}).render_text(template)

    def render_file(self, path: str) -> str:
        """Render a `TemplateFile`, which may include others."""
        return self.render(Path(path).read_text("utf-8-sig"), {"_folder": os.path.dirname(path)})

    def note(self, text: str) -> None:
        """Tell the user something that is neither a change nor a failure. A step says each thing once."""
        if (self._events.step, text) not in self._noted:
            self._noted.add((self._events.step, text))
            self._events.emit(Note(text))

    def recall(self, key: str) -> Any:
        return self._state.recall(key)

    def remember(self, key: str, value: Any) -> None:
        """Keep a small JSON value on the host, for what the live state cannot show. Call it from an action."""
        self._state.remember(key, value)

    def claim(self, what: str) -> None:
        """Tell other steps of this, in any configuration. It lasts until a whole run of this one no longer says it."""
        name = self._run.config.name
        self._run.claims.add(what)
        self._state.keep_claims(name, {what, *self._state.claims().get(name, ())})

    def claims(self) -> set[str]:
        return {what for own in self._state.claims().values() for what in own}

    def capture(self, name: str, read: Callable[[], str]) -> None:
        """Set `vars.<name>` for the later steps."""

        def not_yet() -> str:
            raise Missing(f"`vars.{name}` is not captured yet.")

        if self._run.pending:
            self._run.captured[name] = not_yet
        value = read()
        self._run.captured[name] = lambda: value

    def attach(self, name: str, data: Any) -> None:
        """Add a key to this host's entry in the JSON document."""
        self._events.emit(Attachment(name, data))

    def on_failure(self, take_back: Callable[[], object]) -> None:
        """Have this called if a later step fails the run."""
        self._run.on_failure.append(take_back)

    def leave_for_first_boot(self, reason: str) -> None:
        """During `bake`, the step ends here. Each clone applies all of it."""
        if self.baking:
            raise LeftForFirstBoot(reason)

    def depend_on_paths_in(self, text: str) -> None:
        """During `bake`, the step ends here if `text` names a path whose own step was left for the first boot."""
        self._run.check_paths(text)

    def reboot(self) -> None:
        """Call it from an action. No later step runs: after the boot, the run starts again from its first step."""
        self._run.rebooting = True
        self.attach("rebooting", {"boot_id": boot_id()})

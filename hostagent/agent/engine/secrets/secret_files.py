"""Which files hold a secret. Such a file gets no diff and no backup."""

import os
import re
from contextlib import suppress
from pathlib import Path

from hostagent.base.errors import Failure
from hostagent.system.files import Files

from ..state import State
from .masking import HIDDEN, Mask
from .past_secrets import PastSecrets
from .references import Secrets

_MARK = "secret in "
_SEARCHED_BYTES = 16 << 20


class SecretFiles:
    """The host remembers the steps that used a secret and the files that they wrote.

    A command may have put one in any other file, so those are searched, for today's values and for past ones.
    """

    def __init__(self, state: State, mask: Mask, folder: Path, *, read_only: bool) -> None:
        self._state, self._mask, self._read_only = state, mask, read_only
        self._past, self._backups = PastSecrets(folder), folder / "backups"
        self._step = ""
        self._step_had_one = False
        self._remembered = frozenset[str]()
        self.secrets: Secrets | None = None

    def begin_step(self, step_id: str) -> None:
        self._step, self._step_had_one = step_id, bool(self._state.recall(_MARK + step_id))

    def before_change(self) -> None:
        if self._mask.used:  # a kill may cut the change short
            self._state.remember(_MARK + self._step, True)
        self._remember_values()

    def end_run(self) -> None:
        self._remember_values()

    def remember_all(self) -> None:
        """Also the secrets that no step uses."""
        if self.secrets:
            self.secrets.mask_the_rest()
        self._remember_values()

    def _remember_values(self) -> None:
        if not self._read_only and self._mask.values != self._remembered:
            self._remembered, is_first = self._mask.values, not self._past
            if self._past.remember(self._remembered, self.secrets.files() if self.secrets else ()):
                self._mask_backups(is_first)

    def _mask_backups(self, is_first: bool) -> None:
        for folder, _, names in os.walk(self._backups):
            # A copy from before the host kept fingerprints may hold an unknown secret where today's file has one.
            leads = self._leads_of_secrets(folder.removeprefix(str(self._backups))) if is_first and names else []
            for path in (f"{folder}/{name}" for name in names):
                old = new = _text_of(path)
                for lead in leads:
                    new = re.sub(rf"(?m)^({re.escape(lead)})\S.*", rf"\g<1>{HIDDEN}", new)
                if (new := self._masked(new)) != old:
                    Files().write(path, new)

    def _leads_of_secrets(self, path: str) -> list[str]:
        """What comes before each secret in its line, such as `token = `."""
        lines = _text_of(path).splitlines()
        masked = [hidden for line in lines if (hidden := self._mask(line)) != line]
        leads = [line.partition(HIDDEN)[0] for line in masked]
        return [lead for lead in leads if lead.strip() or len(masked) == len(lines)]

    def end_step(self) -> None:
        self._state.remember(_MARK + self._step, self._mask.used or None)

    def before_write(self, path: str) -> bool:
        """Whether what is there now may be copied."""
        may_copy = not (self._step_had_one or self._is_in_file(path))
        if self._mask.used:
            self._state.remember(_MARK + path, True)
        return may_copy

    def replaced_whole(self, path: str) -> None:
        for mark in () if self._mask.used else self._marks_of(path):
            self._state.remember(mark, None)

    def is_in_new(self, text: str, step_id: str | None) -> bool:
        """A step's own template may disguise a secret. Among the parts of a larger role, only the value counts."""
        return self._mask.used and (step_id == self._step or self._mask(text) != text)

    def shown(self, diff: str | None) -> str | None:
        if diff and (self._step_had_one or self._mask.used):
            return "no diff: this step handles a secret\n"
        if diff and (self._is_in(diff) or any(map(self._is_in_file, re.findall(r"^\+\+\+ (/.*)", diff, re.M)))):
            return "no diff: the file holds a secret\n"
        return diff

    def _marks_of(self, path: str) -> list[str]:
        """A step's id names its path too, which is all that early releases recorded."""
        return [mark for mark in self._state.keys(_MARK) if f" {path} " in f"{mark} "]

    def _is_in_file(self, path: str) -> bool:
        if self._marks_of(path):
            return True
        knows_any = bool(self._state.keys(_MARK) or self._past or self._mask.values)
        return knows_any and self._is_in(_text_of(path))

    def _is_in(self, text: str) -> bool:
        if self.secrets and self._state.keys(_MARK):
            self.secrets.mask_the_rest()
        return self._masked(text) != text

    def _masked(self, text: str) -> str:
        return self._mask(self._past.masked(text))


def _text_of(path: str) -> str:
    """Empty for what is no file, or is too large to be a configuration."""
    with suppress(Failure, OSError), Files().open(path) as file:
        if os.fstat(file.fileno()).st_size <= _SEARCHED_BYTES:
            return file.read().decode(errors="surrogateescape")
    return ""

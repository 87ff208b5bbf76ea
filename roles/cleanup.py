import os
from collections.abc import Iterator
from dataclasses import dataclass

from hostagent import AbsolutePath, Change, Failure, Host, Role, Size
from hostagent.health import cleanup
from hostagent.health.settings import Settings

from .file import File


@dataclass(frozen=True, kw_only=True)
class Cleanup(Role):
    """Let the gate free a file system before it is full, between jobs. Put this step after the `health` step.

    It deletes nothing itself, and the gate stops when the step is removed. See [Repair](repair.md#cleaning).
    """

    path: AbsolutePath | None = None
    """What lies directly in this folder may go, least recently used first."""
    keep: tuple[str, ...] = ()
    """Globs for the names in it that stay."""
    run: str | None = None
    """A command that frees space. It runs before anything in `path` is deleted."""
    watch_path: AbsolutePath | None = None
    """Without `path`: a folder on the file system that `run` frees."""
    min_free: Size = Size(15, percent=True)  # noqa: RUF009
    """Clean when the free bytes or inodes fall under this share, or a size such as `"20G"`."""
    until_free: Size | None = None
    """Stop at this. Default: twice `min_free`."""

    def __post_init__(self) -> None:
        if not (self.path or (self.run and self.watch_path)):
            raise Failure("nothing says what to clean.", "Give `path`, or `run` and `watch_path`.")
        if self.path and self.watch_path:
            raise Failure(
                "`path` names the file system already.", "Remove `watch_path`, or give `run` a step of its own."
            )
        if self.path:
            cleanup.check_path(self.path)
        for glob in self.keep:
            if "," in glob or glob != glob.strip():
                cause = f"`keep` has `{glob}`, with a comma or a space at its edge."
                raise Failure(cause, "Give each name its own quotes. If the name really has that letter, write `?`.")
            if "/" in glob.rstrip("/") or not self.path:
                raise Failure(
                    f"`keep` has `{glob}`, which would keep nothing.", "Give the name of something directly in `path`."
                )
        least, enough = self.min_free, self._until_free
        if (least.percent and least.amount >= 100) or (enough.percent and enough.amount > 100):
            raise Failure("no file system has more than 100% free.", "Lower `min_free` or `until_free`.")
        if least.percent == enough.percent and enough.amount < least.amount:
            raise Failure("`until_free` is less than `min_free`.", "Raise it.")
        for size in least, enough:
            if not size.percent and size.amount < 1 << 10:
                raise Failure(
                    f"{size.amount} bytes is too little to keep free.", 'Give its unit, as in "15%" or "20G".'
                )

    @property
    def _until_free(self) -> Size:
        twice = 2 * self.min_free.amount
        return self.until_free or Size(min(twice, 100) if self.min_free.percent else twice, self.min_free.percent)

    def subject(self) -> str:
        return self.path or self.watch_path or ""

    def changes(self, host: Host) -> Iterator[Change | Role]:
        path = self.path and os.path.normpath(self.path)
        if path:
            cleanup.check_place(path)
        if host.secrets.are_in(self.run or ""):
            raise Failure("`run` holds a secret, which every user could read.", "Have the command read a file.")
        keep = [glob.rstrip("/") for glob in self.keep]
        watched = path or str(self.watch_path)
        rule = cleanup.Rule(watched, path, keep, self.run, str(self.min_free), str(self._until_free))
        rule.check_size()
        yield File(path=str(rule.file), content=rule.text(), owner="0", mode=0o644)
        host.claim(str(rule.file))
        if not os.path.isdir(watched):
            host.note(f"there is no folder {watched} yet")
        if "clean" not in getattr(Settings.installed(), "repair", ()):
            host.note("nothing is cleaned until the host has a `health` step, with `clean` in its `repair`")

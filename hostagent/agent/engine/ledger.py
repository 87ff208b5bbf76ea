"""The units, mounts and configuration files that hostagent made, and the steps that keep them.

No role has to say so. What a step looks at through `host.files` and then creates, it has made. Any step that looks at
it later, or gives systemctl a unit that its parameters name, has a claim on it too. What has only the claims of steps
that are gone is left over.
"""

import hashlib
import os
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hostagent.base.errors import Failure
from hostagent.base.store import checksum_of
from hostagent.system import stored
from hostagent.system.files import Files
from hostagent.system.mounts import read_mounts, unescape

from .events import Onlooker
from .host_config import HostConfig
from .step_ids import Step, role_steps

SCHEMA = 1
UNITS = "/etc/systemd/system"
# Any other file may be data. The last two would go on having an effect once their units were gone.
CONFIGURATION = "/etc/", "/var/lib/hostagent/at-boot/", "/opt/hostagent/bench.json"
# Only built-in roles write these, so they are hostagent's even if a release that kept no ledger made them.
_OWN_NAMES = (
    r"/etc/(systemd/system|modprobe\.d|modules-load\.d)/(.*/)?(zz-)?hostagent[\w.-]*"
    r"|/etc/hostagent/(timers/.*\.sh|hostagent-.*\.env|tuning\.sh)|/(var|opt)/.*"
)
_MOUNT = "mount "


@dataclass(frozen=True)
class Leftover:
    path: str
    is_mount: bool
    steps: frozenset[str]
    is_edited: bool
    # The other configurations that keep it.
    others: tuple[str, ...]
    # Of a mount: whether only its line in fstab is hostagent's, and whether a step works below it.
    was_mounted: bool
    is_used: bool
    # A unit that the same step made, and that another step keeps.
    needed_by: str | None


class Ledger:
    """`things` maps a path, or "mount PATH", to a `mark` of its content, its `maker` and each configuration's `claims`.

    A claim maps a step's role and subject, which a new id leaves as they are, to the same two as they are written.
    """

    def __init__(
        self, folder: Path, config: HostConfig, *, read_only: bool, onlookers: Sequence[Onlooker] = ()
    ) -> None:
        self._onlookers = onlookers
        self._path = folder / "made.json"
        self._read_only = read_only
        self._fstab = os.path.realpath("/etc/fstab")
        document: Mapping[str, Any] = {}
        with suppress(stored.Damaged):  # what is forgotten is never pruned
            document = stored.load(self._path, SCHEMA) or {}
        self._things: dict[str, Any] = document.get("things", {})
        self._configs: dict[str, Any] = document.get("configs", {})
        self._own = self._recognise(config)
        self._is_dirty = False
        self._ever_looked: set[str] = set()
        self._live: set[str] = set()
        self._unrun: set[str] = set()
        self._failed_roles: set[str] = set()
        self._begin_step({}, "")

    def _begin_step(self, step: Step, parameters: str) -> None:
        self._step, self._parameters = step, parameters
        self.looked: set[str] = set()
        self.opened: set[str] = set()
        self.read_as_text: set[str] = set()
        self._marks_before: dict[str, str | None] = {}
        self._fstab_before: dict[str, str] | None = None
        self._mounted_before: set[str] | None = None

    def _recognise(self, config: HostConfig) -> str:
        """Most are called hostagent.toml. One is the same if it is in the same place, or shares most of its steps."""
        source = config.revision.get("source")
        steps = {zlib.crc32(repr(step["subject"] or step["params"]).encode()) for step in config.steps}

        def likeness(key: str) -> float:
            other = self._configs[key]
            if other["name"] != config.name:
                return 0
            if source and source == other["source"]:
                return 2
            if all(str(each).startswith("git:") for each in (source, other["source"])):
                return 0
            return len(steps.intersection(other["steps"])) / (min(len(steps), len(other["steps"])) or 1)

        key = max(self._configs, key=likeness, default="")
        if not key or likeness(key) <= (0.5 if source else 0):
            key = str(max(map(int, self._configs), default=0) + 1)
        known = self._configs.get(key, {})
        self._description = {"name": config.name, "source": source or known.get("source"), "steps": sorted(steps)}
        return key

    def before_change(self) -> None:
        if self._fstab in self.looked and self._mounted_before is None:
            self._mounted_before = {mount.path for mount in read_mounts()}

    def before_write(self, path: str) -> None:
        for onlooker in self._onlookers:
            onlooker.before_write(self._step, path)
        if path == self._fstab:
            if self._fstab_before is None:
                self._fstab_before = self._fstab_lines()
        elif path.startswith(CONFIGURATION) and path not in self._marks_before:
            self._marks_before[path] = self._mark(path)

    def before_command(self, argv: str | Sequence[str]) -> None:
        """A role that goes through all of the host's units claims none of them."""
        if "systemctl" not in argv[:1]:
            return
        for word in argv[1:]:
            if word.removesuffix(".service") in self._parameters:
                unit = re.sub(r"@.*[.]", "@.", word)
                self.looked |= {f"{UNITS}/{unit}", f"{UNITS}/{unit}.service"}

    def unrun(self, step: Step, *, failed: bool) -> None:
        """A step that is still there keeps what it made."""
        for inner in role_steps([step]):
            self._unrun.add(as_written(inner))
            if failed:
                self._failed_roles.add(inner["role"])

    @contextmanager
    def watching(self, step: Step, subject: str, parameters: str) -> Iterator[None]:
        self._begin_step(step, parameters)
        name = f"{step['role']} {subject[:300]}".strip()
        self._live.add(name)
        try:
            yield
            for path in self.opened - self._things.keys():
                is_own = "hostagent" in path and path.startswith(CONFIGURATION) and re.fullmatch(_OWN_NAMES, path)
                # A path that the user gave may be a file of theirs, whatever it is called.
                if is_own and not (subject and path.startswith(subject)):
                    self._marks_before[path] = None
        except Exception:
            self.unrun(step, failed=True)  # it may not have got as far as looking
            raise
        finally:
            self._ever_looked |= self.looked
            if self._fstab in self.looked:
                self.looked |= {_MOUNT + os.path.realpath(path) for path in self.looked}
            self._record_writes(name)
            for thing in self.looked & self._things.keys():
                claims = self._things[thing]["claims"].setdefault(self._own, {})
                self._is_dirty |= claims.get(name) != as_written(step)
                claims[name] = as_written(step)
            self._save()

    def _record_writes(self, maker: str) -> None:
        if self._fstab_before is not None:
            now = self._fstab_lines()
            for thing in self._fstab_before | now:
                if self._fstab_before.get(thing) != now.get(thing):
                    self._marks_before[thing] = self._fstab_before.get(thing)
        for thing, old in self._marks_before.items():
            new = self._mark(thing)
            record = self._things.get(thing)
            # Someone's edit lives on in a file that a step only changed a line of.
            is_replaced = thing in self.opened and thing not in self.read_as_text
            if new is None:
                self._things.pop(thing, None)
            elif record and (old in (None, record["mark"]) or is_replaced):
                record["mark"] = new
            elif old is None and thing in self.looked:
                self._things[thing] = {"mark": new, "maker": maker, "claims": {}}
                if thing.removeprefix(_MOUNT) in (self._mounted_before or ()):
                    self._things[thing]["was_mounted"] = True
            self._is_dirty |= bool(record) or thing in self._things

    def leftovers(self) -> list[Leftover]:
        """After a run through all the steps."""
        kept_units = {}
        for thing, record in self._things.items():
            if self._held_claims(record) and os.path.dirname(thing) == UNITS:
                kept_units[record["maker"]] = thing
        found = []
        for thing, record in list(self._things.items()):
            claims = record["claims"].get(self._own)
            if not claims:
                continue
            if held := self._held_claims(record):
                self._is_dirty |= held != claims
                record["claims"][self._own] = held
            elif (mark := self._mark(thing)) is None:
                del self._things[thing]
                self._is_dirty = True
            else:
                found.append(self._leftover(thing, mark, kept_units))
        self._save()
        return found

    def _leftover(self, thing: str, mark: str, kept_units: Mapping[str, str]) -> Leftover:
        record = self._things[thing]
        path = thing.removeprefix(_MOUNT)
        is_mount = thing.startswith(_MOUNT)
        return Leftover(
            path=path,
            is_mount=is_mount,
            steps=frozenset(record["claims"][self._own]),
            is_edited=mark != record["mark"],
            others=tuple(self._label(key) for key in record["claims"] if key != self._own),
            was_mounted="was_mounted" in record,
            is_used=is_mount and any(each.startswith(f"{path}/") for each in self._ever_looked),
            needed_by=kept_units.get(record["maker"]),
        )

    def let_go(self) -> None:
        """After a prune: forget what is gone, and leave to other configurations what they keep."""
        for leftover in self.leftovers():
            if leftover.others:
                thing = _MOUNT + leftover.path if leftover.is_mount else leftover.path
                del self._things[thing]["claims"][self._own]
                self._is_dirty = True
        self._save()

    def remarks(self) -> Iterator[str]:
        """On what a user might take for this configuration's."""
        owners = {key for record in self._things.values() for key in record["claims"]} - {self._own}
        for key in sorted(owners):
            if self._configs[key]["name"] == self._description["name"]:
                yield f"{self._label(key)} counts as another configuration, so what it made is not pruned"
        for path in sorted(map(str, Path(UNITS).glob("hostagent-*.*"))):
            if path not in self._things and path not in self._ever_looked and os.path.isfile(path):
                yield f"no step of this run keeps {path}, but there is no record of who made it, so --prune leaves it"

    def _held_claims(self, record: Mapping[str, Any]) -> dict[str, str]:
        """This configuration's claims whose steps are still there."""
        held = {}
        for name, written in record["claims"].get(self._own, {}).items():
            role = name.partition(" ")[0]
            if name in self._live or written in self._unrun or role in self._failed_roles:
                held[name] = written
        return held

    def _label(self, key: str) -> str:
        config = self._configs[key]
        return f"{config['name']} from {config['source']}" if config["source"] else str(config["name"])

    def _mark(self, thing: str) -> str | None:
        """None if nothing is there."""
        if thing.startswith(_MOUNT):
            return self._fstab_lines().get(thing)
        return mark_of(thing)

    def _fstab_lines(self) -> dict[str, str]:
        """As digests, since options may hold a password."""
        entries = re.findall(r"(?m)^[ \t]*([^#\s]\S*[ \t]+(/\S*).*)", Files().read_text(self._fstab) or "")
        lines: dict[str, str] = {}
        for line, path in entries:
            thing = _MOUNT + os.path.normpath(unescape(path))
            lines[thing] = hashlib.sha256(os.fsencode(lines.get(thing, "") + line)).hexdigest()
        return lines

    def _save(self) -> None:
        if self._is_dirty or self._configs.get(self._own, self._description) != self._description:
            self._configs[self._own] = self._description
            self._is_dirty = False
            if not self._read_only:
                with suppress(OSError):  # on a full disk, the step's own error matters more
                    document = {"schema": SCHEMA, "configs": self._configs, "things": self._things}
                    stored.save(self._path, document, 0o600, indent=None)


def mark_of(path: str) -> str | None:
    """Stands for the content of a file, or the target of a link. None if nothing is there."""
    try:
        if (target := Files().link_target(path)) is not None:
            return f"link to {target}"
        with Files().open(path) as file:
            return checksum_of(file)
    except FileNotFoundError:
        return None
    except (Failure, OSError):
        return "unreadable"


def as_written(step: Step) -> str:
    return f"{step['role']} {step['subject'][:300]}".strip()

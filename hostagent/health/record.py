"""What the gate keeps between its runs."""

import contextlib
import time
from dataclasses import asdict, field, replace
from typing import Any

from ..base.structs import Struct
from ..base.sysfs import boot_id
from ..system import stored
from . import record_file
from .checks import Finding
from .settings import Settings
from .verdict import Health


class Record(Struct):
    # The newest verdict, and the boot in which it was given.
    health: dict[str, Any] | None = None
    boot: str = ""
    # Why the host is out. A fault stays here until its check is seen to pass.
    faults: list[dict[str, Any]] = field(default_factory=list)
    # The Unix times at which a fault took the working host out, and whether that has been too often.
    outings: list[float] = field(default_factory=list)
    flapping: bool = False
    # The reason for each worker that cannot keep one itself.
    drained: dict[str, str] = field(default_factory=dict)
    # The units that wait for an idle host and since when, and the one that has it.
    due: dict[str, str] = field(default_factory=dict)
    measuring: str | None = None
    # The most that the host has had of each part that can go missing.
    most: dict[str, int] = field(default_factory=dict)
    # For this boot only: what the checks keep, and the last run that the gate asked of each unit.
    memory: dict[str, Any] = field(default_factory=dict)
    asked: dict[str, tuple[str, float]] = field(default_factory=dict)

    @classmethod
    def load(cls) -> "Record":
        with contextlib.suppress(ValueError, LookupError, TypeError):
            written = record_file.read()
            record = cls(**{name: written[name] for name in vars(cls()) if name in written})
            kinds = (
                type(getattr(record, name)) is type(blank) for name, blank in vars(cls()).items() if blank is not None
            )
            if all(kinds) and Health(record.findings()) and (not record.health or Health.from_json(record.health)):
                return record if record.boot == boot_id() else replace(record, memory={}, asked={}, measuring=None)
        return cls()

    def save(self) -> None:
        if self != Record() or record_file.read():
            record_file.write({"schema": record_file.SCHEMA, **asdict(self)})

    @property
    def is_of_this_boot(self) -> bool:
        return bool(self.health) and self.boot == boot_id()

    def findings(self) -> list[Finding]:
        return [Finding(**each) for each in self.faults]

    def verdict(self, settings: Settings) -> Health:
        """The newest, unless it is too old to say anything."""
        health = Health.from_json(self.health) if self.health else Health([])
        late = time.time() - stored.seconds(health.checked) > 3 * (settings.interval + settings.timeout) + 60
        if not self.is_of_this_boot or late:
            since = f"since {health.checked}" if self.is_of_this_boot else "in this boot"
            fix = "See `systemctl status hostagent-health.timer hostagent-health.service`."
            health.checks = [Finding("gate", "unknown", f"there has been no check {since}", fix), *self.findings()]
        return health

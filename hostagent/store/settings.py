"""The `[fleet]` table, and the host's copy of it."""

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path

from hostagent.base.errors import Failure
from hostagent.base.values import show
from hostagent.system import stored

SCHEMA = 1
FILE = Path("/etc/hostagent/fleet.json")
DEFAULT_MAX_OUT = "10%"


@dataclass(frozen=True)
class FleetSettings:
    name: str | None = None
    store: str | None = None
    # A count, or a percentage of the hosts.
    max_out: str = DEFAULT_MAX_OUT

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[1-9][0-9]{0,8}|([1-9][0-9]?|100)%", self.max_out):
            fix = 'Write a count of 1 or more, or a whole percentage from "1%" to "100%".'
            raise Failure(f"`max_out` is {show(self.max_out)}.", fix)

    @classmethod
    def installed(cls) -> "FleetSettings":
        try:
            written = stored.load(FILE, SCHEMA)
            return cls(written["name"], written["store"], written["max_out"]) if written else cls()
        except (Failure, KeyError, TypeError, OSError):
            raise stored.Damaged(f"{FILE} is damaged.", "Run `hostagent provision`.") from None

    @property
    def has_no_limit(self) -> bool:
        return self.max_out == "100%"

    @property
    def is_share(self) -> bool:
        return self.max_out.endswith("%")

    def most_out(self, hosts: int) -> int:
        """Of a fleet of that many hosts."""
        number = int(self.max_out.removesuffix("%"))
        return max(1, hosts * number // 100) if self.is_share else number

    def text(self) -> str:
        return json.dumps({"schema": SCHEMA, **asdict(self)}, indent=1) + "\n"

"""How to reach the hosts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    ssh_config: str | None = None
    accept_new_keys: bool = False
    rekey: bool = False
    parallel: int = 32

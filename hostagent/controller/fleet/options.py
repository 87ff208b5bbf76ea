"""How to reach the hosts, and in what order."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    ssh_config: str | None = None
    transport: str = "auto"
    accept_new_keys: bool = False
    rekey: bool = False
    parallel: int = 32
    # Hosts in each rolling batch. None: all in one.
    batch: int | None = None
    # Once more hosts than this have failed, no further batch starts; with no batches, no further host.
    max_fail: int | None = None
    # Hosts go out of service. One that is slow, or fails, then keeps its place among the `parallel`.
    draining: bool = False
    # Seconds to keep trying a host that does not let us in yet. None: only a few, and only if it does not answer.
    boot_wait: int | None = None
    # Seconds after which a host is left to finish its step alone.
    host_timeout: int | None = None

"""Try a configuration on a throwaway host."""

import contextlib
import re
import signal
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hostagent.agent.engine.outcome import HostOutcome, StepOutcome
from hostagent.base.errors import Failure, nearest
from hostagent.controller.config.inventory import Inventory, Target

from .throwaway.host import PORT, ThrowawayHost
from .throwaway.image import base_image

_RELEASES = {"12": "bookworm", "13": "trixie", "14": "forky"}


def release_name(written: str) -> str:
    """`bookworm`, `12` and `debian-12` are the same."""
    short = re.sub(r"^debian[-: ]?", "", written.strip().lower())
    if (name := _RELEASES.get(short, short)) not in (*_RELEASES.values(), "sid"):
        raise Failure(f"`{written}` is not a Debian release from 12 on.", nearest(short, [*_RELEASES.values(), "sid"]))
    return name


@contextlib.contextmanager
def blank_host(release: str, hostname: str, tell: Callable[[str], None]) -> Iterator[ThrowawayHost]:
    """A booted host, which is removed also after Ctrl-C or when a CI job is cancelled."""
    earlier = {number: signal.signal(number, signal.default_int_handler) for number in (signal.SIGTERM, signal.SIGHUP)}
    try:
        image = base_image(
            release, on_build=lambda: tell(f"Building the image of {release}, which is kept for next time.")
        )
        with ThrowawayHost(image, hostname) as host, host.following_reboots():
            yield host
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


@dataclass(frozen=True)
class Rehearsal:
    release: str
    first: HostOutcome
    # None after a dry run, or if the first failed.
    second: HostOutcome | None

    @property
    def last(self) -> HostOutcome:
        return self.second or self.first

    @property
    def changed_again(self) -> list[StepOutcome]:
        return [step for step in self.second.steps.values() if step.changes] if self.second else []

    def remarks(self) -> Iterator[tuple[str, str]]:
        """Each with its colour."""
        for step in (step for step in self.last.steps.values() if step.status == "warned" and step.error):
            yield f"Failed, but only as a warning: {step.id}", "yellow"
        for step in self.changed_again:
            yield f"Changed again: {step.id}: {'; '.join(step.changes)}", "yellow"
        if not self.last.succeeded:
            yield f"The {'second' if self.second else 'first'} run failed on {self.release}: {self.last.error}", "red"
        elif self.second and not self.changed_again:
            yield f"It works on {self.release}, and a second run changes nothing.", "green"

    def as_json(self) -> dict[str, Any]:
        failure = {} if self.last.succeeded else {"status": self.last.status, "error": self.last.error}
        again = [{"id": step.id, "changes": step.changes} for step in self.changed_again]
        second = self.second and self.second.as_json()
        return self.first.as_json() | failure | {"second_run": second, "changed_again": again}


def rehearse(
    model: Target,
    release: str,
    apply: Callable[[Target, str], HostOutcome],
    drain: Callable[[Target, str], None],
    tell: Callable[[str], None],
    *,
    once: bool,
) -> Rehearsal:
    """Boot a host that is named like `model`. `apply` and `drain` get it, and the SSH configuration that reaches it."""
    hostname = re.sub(r"[^A-Za-z0-9-]", "-", model.name.rpartition("@")[2].partition(".")[0])[:63].strip("-")
    with blank_host(release, hostname, tell) as host:
        way = replace(model, address=host.address, user="root", port=PORT, ssh_options=()), str(host.ssh_config)
        tell(f"First run, on a blank {release}")
        first, second = apply(*way), None
        if first.succeeded and not once:
            tell("Second run, which should change nothing")
            second = apply(*way)
        drain(*way)  # its worker may have taken a real job
        return Rehearsal(release, first, second)


def model_host(inventory: Inventory, like: str | None, groups: Sequence[str]) -> Target:
    if like is not None and groups:
        raise Failure("--like and --group do not go together.", "Give one.")
    if like is not None and like not in inventory.hosts:
        raise Failure(f"--like: [hosts] has no `{like}`.", nearest(like, inventory.hosts))
    return inventory.hosts[like] if like else inventory.unlisted(Target("rehearsal"), groups)

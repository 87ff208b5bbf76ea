"""Run each host's job, many hosts at once."""

import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn

from hostagent.agent.engine.events import Attachment, Event, Note
from hostagent.agent.engine.outcome import HostEnded, HostOutcome
from hostagent.agent.jobs import Activity, Job, Load
from hostagent.base.errors import Failure
from hostagent.controller.bundle.archive import Bundle
from hostagent.controller.config.inventory import Target

from .fan_out import FanOut
from .host_run import HostRun
from .links import Route
from .machines import Machines
from .options import Options
from .ssh.prompts import Prompts


@dataclass
class Rollout:
    options: Options
    # The user's, by their names in the bundle.
    files: Mapping[str, Path] = field(default_factory=dict)
    watcher: Callable[[str, Event], None] = lambda *_: None
    prompts: Prompts = field(default_factory=Prompts)

    def idle_first(self, targets: Sequence[Target]) -> Sequence[Target]:
        """So that no idle host waits behind a long job. With batches, the user's order counts."""
        if self.options.batch or len(targets) <= self.options.parallel:
            return targets
        at_once = replace(self.options, parallel=Options.parallel, draining=False, max_fail=None, boot_wait=None)
        survey = replace(self, options=at_once, watcher=lambda *_: None)
        outcomes = survey.run(targets, {target.name: Activity() for target in targets}, _interrupt)
        loads = {each.host: each.answers["load"] for each in outcomes if isinstance(each.answers["load"], int)}
        return sorted(targets, key=lambda target: loads.get(target.name, Load.BUSY))

    def host_run(self, *arguments: Any) -> HostRun:
        return HostRun(*arguments)

    def run(
        self, targets: Sequence[Target], jobs: Mapping[str, Job], on_interrupt: Callable[[], None] = lambda: None
    ) -> list[HostOutcome]:
        """In order. Ctrl-C lets each host finish its step; a second one does not wait for that."""
        fan_out, bundle, machines = FanOut(self.options, len(targets)), _once(self.files), Machines()
        ended: dict[str, HostOutcome] = {}
        left = threading.Event()

        def hear(target: Target, event: Event) -> None:
            if not left.is_set():
                self.watcher(target.name, event)
            match event:
                case Attachment(name="machine") if news := machines.meet(target, event.data):
                    runs[target.name].hear(Note(news))

        def work(target: Target) -> bool:
            outcome = ended[target.name] = runs[target.name].run()
            hear(target, HostEnded(outcome))
            return outcome.status not in ("failed", "unreachable")

        runs = {
            each.name: self.host_run(
                Route(each, self.options, self.prompts), jobs[each.name], fan_out, bundle, functools.partial(hear, each)
            )
            for each in targets
        }
        try:
            fan_out.run([functools.partial(work, target) for target in targets], on_interrupt)
        except KeyboardInterrupt:
            left.set()
        machines.save()
        outcomes = ended.copy()
        for name in (name for name in runs if name not in outcomes):
            outcomes[name] = runs[name].abandon()
            self.watcher(name, HostEnded(outcomes[name]))
        return [outcomes[name] for name in runs]


def _interrupt() -> NoReturn:
    """The run has not begun, so Ctrl-C ends the command."""
    raise Failure("interrupted before any host was changed.")


def _once(files: Mapping[str, Path]) -> Callable[[], Bundle]:
    """The first host to need the bundle reads its files, while that host's agent starts."""
    make, making = functools.cache(lambda: Bundle(files)), threading.Lock()

    def bundle() -> Bundle:
        with making:
            return make()

    return bundle

"""Run each host's job, many hosts at once."""

import contextlib
import getpass
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..agent.commands import inherited_environment
from ..agent.errors import explain
from ..agent.events import Event, RunRecord
from ..boot.bundle import Bundle
from ..boot.launcher import launcher
from ..config.inventory import Target
from .conversation import Conversation
from .link import Link, LocalLink, Unreachable
from .options import Options
from .prompts import Prompts

Job = Mapping[str, Any]
# Hears each host's events, and then `host-ended`, which carries the host's entry in the JSON document.
Watcher = Callable[[str, Event], None]
_NEED_ROOT = ("provision", "plan")


def host_entry(name: str, job: Job, record: RunRecord, seconds: float) -> dict[str, Any]:
    assert record.ending
    entry = {
        "host": name,
        "status": record.ending["status"],
        "seconds": round(seconds, 3),
        "error": record.ending["error"],
    }
    steps = {"steps": list(record.steps.values())} if "steps" in job else {}
    own = dict.fromkeys(job.get("answers", ())) | record.attachments
    return entry | {key: value for key, value in own.items() if key not in entry} | steps | {"notes": record.notes}


@dataclass
class Rollout:
    options: Options
    files: Mapping[str, Path]
    watcher: Watcher
    prompts: Prompts
    _stopping: threading.Event = field(default_factory=threading.Event)

    def run(
        self, targets: Sequence[Target], jobs: Mapping[str, Job], on_interrupt: Callable[[], None]
    ) -> list[dict[str, Any]]:
        """The hosts' entries, in order. Ctrl-C lets each host finish its step."""
        bundle = Bundle(self.files)
        pool = ThreadPoolExecutor(self.options.parallel)
        futures = [pool.submit(self._run_host, target, jobs[target.name], bundle) for target in targets]
        pool.shutdown(wait=False)
        try:
            wait(futures)
        except KeyboardInterrupt:
            self._stopping.set()
            on_interrupt()
            wait(futures)
        return [future.result() for future in futures]

    def _run_host(self, target: Target, job: Job, bundle: Bundle) -> dict[str, Any]:
        began, record = time.monotonic(), RunRecord()

        def hear(event: Event) -> None:
            record(event)
            self.watcher(target.name, event)

        if self._stopping.is_set():
            hear({"event": "run-ended", "status": "skipped", "error": "interrupted before it was reached."})
        else:
            try:
                for event in self._events(target, job, bundle, hear):
                    hear(event)
            except Exception as error:
                status = "unreachable" if isinstance(error, Unreachable) else "failed"
                hear({"event": "run-ended", "status": status, "error": explain(error)})
        entry = host_entry(target.name, job, record, time.monotonic() - began)
        self.watcher(target.name, {"event": "host-ended", "entry": entry})
        return entry

    def _events(self, target: Target, job: Job, bundle: Bundle, hear: Callable[[Event], None]) -> Iterator[Event]:
        hear({"event": "progress", "step": None, "text": "connecting"})
        job = {**job, "by": _who()}
        command = launcher(
            "required" if job["command"] in _NEED_ROOT else "if-free",
            install_python=job["command"] == "provision",
            more_pythons=[] if target.address else [os.path.realpath(sys.executable)],
        )
        link: Link
        if target.address:
            from .ssh import SshLink

            link = SshLink(
                target, command, self.options, self.prompts, lambda text: hear({"event": "note", "text": text})
            )
        else:
            job["environment"] = inherited_environment()  # sudo would drop the proxy settings
            link = LocalLink(command)
        with contextlib.closing(link):
            yield from Conversation(link, self.prompts, self._stopping.is_set).events(job, bundle)


def _who() -> str:
    try:
        return f"{getpass.getuser()}@{os.uname().nodename}"
    except (KeyError, OSError):  # a container's user may have no name
        return os.uname().nodename

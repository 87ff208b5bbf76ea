"""A runner that must never take a second job on a machine. Its first start uses the machine up."""

import re
from collections.abc import Iterator
from functools import partial

from hostagent import Change, Failure, Host, Require, Role
from hostagent.health import conditions
from hostagent.health.workers import runner
from hostagent.system import units

from ...absent import Absent
from ...directory import Directory
from ...file import File
from ...service import Service
from . import systemd
from .gating import HEAD, drop_in
from .own_units import without_unit

_DROP_IN = "zz-hostagent-one-job.conf"


def _after_job_unit(unit: str) -> str:
    return "hostagent-after-" + re.sub(r"[^\w.-]", "-", unit)


def _script(unit: str) -> str:
    return f"{runner.FOLDER}/{unit}.after-job"


def one_job(host: Host, unit: str, after_job: str | None) -> Iterator[Change | Require | Role]:
    used, follower = conditions.used_mark(unit), _after_job_unit(unit)
    in_words = str(used).replace("\\", "\\\\")
    yield Directory(path=str(used.parent))
    # On the disk before the runner starts, so that not even a power cut gives it a second job.
    text = f"{HEAD}[Unit]\nConditionPathExists=!{used}\n\n[Service]\nRestart=no\nRestartForceExitStatus=\n"
    text += f"ExecStartPre=+/bin/touch {in_words}\nExecStartPre=+/bin/sync {in_words} {used.parent}\n"
    if after_job:
        text += f"ExecStopPost=-+/bin/systemctl start --no-block {follower}\n"
        yield File(path=_script(unit), content=f"{after_job}\n", owner="0", mode=0o600)
        words = {"quoted": systemd.quote(unit), "script": systemd.quote(_script(unit)), "used_word": in_words}
        content = systemd.from_template(host, "hostagent-after-job.service", worker=unit, used=used, **words)
        yield File(path=f"{conditions.UNITS}/{follower}", content=content, mode=0o644)
        yield Service(name=follower, enabled=True)
    else:
        yield from _without_after_job(host, unit)
    yield from drop_in(host, unit, _DROP_IN, text)
    if not units.is_down(units.show(unit, "ActiveState")) and not conditions.is_used(unit):
        yield Change(f"count this start of {unit} as its last", partial(conditions.mark_used, unit))
    if host.systemd_running:
        yield Require(f"systemd does not restart {unit}", partial(_never_restarts, unit))


def _never_restarts(unit: str) -> bool:
    if systemd.show(unit, "Restart")["Restart"] != "no":
        fix = "Take that out, or give the file a name that sorts before `zz-`."
        raise Failure(f"another drop-in sets Restart= for {unit}, so it could take a second job.", fix)
    return True


def many_jobs(host: Host, unit: str) -> Iterator[Change | Role]:
    yield from drop_in(host, unit, _DROP_IN, None)
    yield from _without_after_job(host, unit)
    if conditions.is_used(unit):
        yield Change(f"let {unit} start again", partial(conditions.forget_use, unit))


def _without_after_job(host: Host, unit: str) -> Iterator[Role]:
    yield from without_unit(host, _after_job_unit(unit))
    if host.files.stat(_script(unit)):
        yield Absent(path=_script(unit))

"""Ask and steer systemd."""

import time
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from hostagent import Change, Failure, Host
from hostagent.health import conditions
from hostagent.health.workers import _marks
from hostagent.system import units

UNITS = "/etc/systemd/system"
_PROPERTIES = "Id,LoadState,ActiveState,SubState,NeedDaemonReload,Job,Result,NRestarts,Type,InvocationID"
_PROPERTIES += ",CanReload,ReloadResult,RemainAfterExit"


def from_template(host: Host, template: str, **names: object) -> str:
    """One of the files in systemd/."""
    return host.render((Path(__file__).parents[3] / f"systemd/{template}.j2").read_text(), names)


def show(unit: str, properties: str = _PROPERTIES) -> dict[str, str]:
    return units.show(unit, properties)


def file_state(host: Host, unit: str) -> str:
    """What `is-enabled` says. It reads the disk, so it works with no systemd running."""
    return host.run(["systemctl", "is-enabled", "--", unit], check=False).stdout.strip() or "not-found"


def reloading(host: Host, unit: str) -> Iterator[Change]:
    """Have systemd read the unit's file again, if that has changed. Nothing is restarted."""
    if host.systemd_running:
        yield from reload_if_stale(host, show(unit))


def reload_if_stale(host: Host, live: Mapping[str, str]) -> Iterator[Change]:
    unloaded = live["LoadState"] == "not-found" and file_state(host, live["Id"]) != "not-found"
    if live["NeedDaemonReload"] == "yes" or unloaded:
        yield Change("reload systemd", partial(host.run, ["systemctl", "daemon-reload"]))


def run_job(host: Host, verb: str, unit: str, timeout: float) -> dict[str, str]:
    """Queue a job and wait for it. A blocking call would never return for a unit that waits for this very boot."""
    host.run(["systemctl", verb, "--no-block", "--", unit])
    deadline, pause = time.monotonic() + timeout, 0.01
    while (state := show(unit))["Job"]:
        if state["ActiveState"] == "deactivating" and conditions.is_worker(state["Id"]):
            deadline = time.monotonic() + timeout  # its jobs take as long as they take
        if time.monotonic() > deadline:
            fix = "`systemctl list-jobs` shows what it waits for."
            raise Failure(f"{unit} did not {verb} within {timeout:g} s.", fix)
        time.sleep(pause)
        pause = min(pause * 2, 0.5)
    return state


def start(host: Host, verb: str, unit: str, timeout: float, stay_up: float) -> None:
    """Start or restart, and see that the unit stays up: systemd reports success as soon as it has forked."""
    if verb == "restart" and conditions.is_used(unit):
        host.note(f"{unit} goes on as it is, since it would not start a second time")
        return
    _marks.unmark(unit)
    admit(host, unit)
    started = run_job(host, verb, unit, timeout)
    has_process = started["Id"].endswith(".service") and started["SubState"] == "running"
    state, deadline = started, time.monotonic() + stay_up * has_process
    while state["ActiveState"] in ("active", "reloading") and state["InvocationID"] == started["InvocationID"]:
        if (left := deadline - time.monotonic()) <= 0:
            return
        time.sleep(min(left, 0.25))
        state = show(unit)
    if conditions.is_used(unit) and state["Result"] == "success":  # its one job was a short one
        return
    fix = f"`journalctl -u {unit}` has the rest."
    if state["Type"] == "oneshot" and state["Result"] == "success":
        fix = "A oneshot service counts as running only with RemainAfterExit=yes."
    raise Failure(f"{unit} did not stay up ({state['ActiveState']}, {state['Result']}):\n{log_tail(host, unit)}", fix)


def stop_soon(host: Host, unit: str) -> None:
    """It waits only for a worker that has no job."""
    host.run(["systemctl", "stop", "--no-block", "--", unit], check=False)
    deadline = time.monotonic() + 10
    while show(unit)["Job"] and time.monotonic() < deadline:
        time.sleep(0.05)


def admit(host: Host, unit: str) -> None:
    """Let a worker start in this boot. If the run then fails, one that had been waiting for it stops again."""

    def take_back() -> None:
        conditions.admitted_mark(unit).unlink(missing_ok=True)
        stop_soon(host, unit)

    if conditions.is_worker(unit) or conditions.is_gated(unit):
        if conditions.awaits_the_run_at_boot(unit) and units.is_down(show(unit)):
            host.on_failure(take_back)
        host.files.write(str(conditions.admitted_mark(unit)), "", backup=False)


def log_tail(host: Host, unit: str, invocation: str = "") -> str:
    """The end of the unit's log; with `invocation`, only what that start printed, if it printed anything."""
    host.run(["journalctl", "--sync"], check=False)
    match = f"_SYSTEMD_INVOCATION_ID={invocation}" if invocation else f"--unit={unit}"
    said = host.run(["journalctl", "--quiet", "--output=cat", "--lines=10", match], check=False).tail()
    return said or (log_tail(host, unit) if invocation else "")


def check_schedule(host: Host, schedule: str) -> None:
    command = ["systemd-analyze", "calendar", "--", schedule]
    if schedule and host.which(command[0]) and not host.run(command, check=False).ok:
        raise Failure(f"`{schedule}` is not a schedule.", 'Write one such as "daily" or "Mon *-*-* 03:00".')


def escape(text: str) -> str:
    """A value for a unit file, in which `%` is otherwise a specifier."""
    if not text.isprintable():
        raise Failure(f"{text!r} holds a control character, which a unit file cannot.", "Remove it.")
    return text.replace("%", "%%")


def quote(word: str) -> str:
    """One word of a setting that takes a list."""
    return '"' + escape(word).replace("\\", "\\\\").replace('"', '\\"') + '"'


def command_line(words: list[str]) -> str:
    """An ExecStart= line, in which `$` is otherwise a variable."""
    return " ".join(quote(word).replace("$", "$$") for word in words)


def held_back(host: Host, unit: str) -> list[Change] | None:
    """For a worker that must not start now: what has it started when it may. None for any other unit."""
    if conditions.is_used(unit):
        host.note(f"{unit} has had its one job, and does not start again on this machine")
        return []
    reason = conditions.why_held(unit)
    if not reason:
        return None
    host.note(f"{unit} is held, and starts when that ends: {reason}")

    def start_later() -> None:
        admit(host, unit)
        _marks.mark(unit, reason)
        host.on_failure(partial(_marks.dismiss, unit))

    will_start = _marks.path(unit).exists() and not conditions.awaits_the_run_at_boot(unit)
    return [] if will_start else [Change(f"have {unit} start later", start_later)]


def left_stopped(unit: str) -> Iterator[Change]:
    """For a worker that is drained, and that its step wants stopped."""
    if _marks.will_start(unit):
        yield Change(f"leave {unit} stopped after its drain", partial(_marks.dismiss, unit))

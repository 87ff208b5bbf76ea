"""Measurements against their floors. A figure fails only when two undisturbed runs in a row have missed."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from hostagent.base.values import figure
from hostagent.bench.disturbance import in_words
from hostagent.bench.measurement import NOISE, STORAGE, Measurement, best_of

from .finding import Code, Finding

_WRONG_DATA = "A gate holds this against the host until a reboot, or `hostagent resume --mended`."


def label(measurement: Measurement) -> str:
    return " ".join(filter(None, (measurement.subject, measurement.settings.get("direction"))))


def slow(measurement: Measurement, beside: str) -> Finding:
    detail = f"{label(measurement)} reached {figure(measurement.value)} {measurement.unit}, {beside}".strip()
    if measurement.disturbances:
        detail += f": {in_words(measurement.disturbances)}"
    if measurement.probe == NOISE:
        return Finding(NOISE, "fail", detail, "Stop what else runs on the host, or move it.", code=Code.SLOW)
    part = "part"
    if measurement.probe == STORAGE:
        part = "disk"
    elif measurement.subject.startswith("GPU"):
        part = "GPU"
    fix = f"Check that {part}'s slot and cooling first."
    return Finding(measurement.name, "fail", detail, fix, "replace", Code.SLOW)


def unconfirmed(name: str, detail: str) -> Finding:
    return Finding(name, "warn", detail, "It will be measured again.", code=Code.UNCONFIRMED)


def judge(
    newest: Sequence[Measurement],
    before: Sequence[Measurement],
    floors: Mapping[str, float],
    past: Callable[[], Sequence[Measurement]] = list,
) -> list[Finding]:
    """`past` gives the runs before those two. It is called only for a figure that fails."""
    findings = []
    earlier = best_of(before)
    for name in dict.fromkeys([*(each.name for each in newest), *floors]):
        own = [each for each in newest if each.name == name]
        faults = list(_faults(name, own, earlier, floors.get(name), past))
        figures = sorted(each.value for each in best_of(own).values() if each.value)
        span = " to ".join(dict.fromkeys(map(figure, figures[:1] + figures[-1:])))
        findings += faults or [Finding(name, "ok", f"{span} {own[0].unit}")]
    return findings


def _faults(
    name: str,
    own: Sequence[Measurement],
    before: Mapping[tuple[str, str], Measurement],
    floor: float | None,
    past: Callable[[], Sequence[Measurement]],
) -> Iterator[Finding]:
    if not own:
        yield Finding(name, "unknown", "it has a floor, and could not be measured here")
    # Wrong data needs no second run: a fault that comes and goes would pass that.
    if wrong := [each for each in own if each.verified is False]:
        for each in wrong:
            yield Finding(name, "fail", f"{label(each)}: {each.reason}", _WRONG_DATA, "replace", Code.WRONG_DATA)
        return
    for key, each in best_of(own).items():
        if not each.value:
            yield Finding(name, "unknown", ": ".join(filter(None, (label(each), each.reason))))
        elif floor is not None and not each.meets(floor):
            side = "below its floor" if each.better == "higher" else "above its limit"
            fault = slow(each, f"{side} of {figure(floor)}")
            earlier = before.get(key)
            twice = earlier and earlier.value and not earlier.is_disturbed and not earlier.meets(floor)
            if each.is_disturbed:  # a warning would clear a fault that stands
                yield Finding(name, "unknown", fault.detail, "It was disturbed, and will be measured again.")
            elif not twice:
                yield unconfirmed(name, fault.detail)
            elif each.probe == NOISE or _has_fallen(best_of(past()).get(key), each, floor):
                yield fault
            else:
                fix = "It is not known to have been faster. Check the floor."
                yield Finding(name, "fail", fault.detail, fix, code=Code.UNEXPECTED)


def _has_fallen(best: Measurement | None, now: Measurement, floor: float) -> bool:
    """From above its floor, and by more than the runs of one host differ."""
    if not (best and best.value and now.value and best.meets(floor)):
        return False
    return min(best.value, now.value) < 0.9 * max(best.value, now.value)

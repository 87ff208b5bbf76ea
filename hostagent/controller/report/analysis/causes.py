"""Findings and verdicts, grouped by cause and put in the sentences that the terminal and the page both show."""

import math
import re
import shlex
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import TypeVar

from hostagent.base.values import figure
from hostagent.health.finding import Finding as Check
from hostagent.health.verdict import Health

from .. import grouped
from ..terminal.failures import abridged
from .findings import Finding, depth
from .host_facts import Difference
from .out_of_service import DrainedWorker
from .records import scale_of

T = TypeVar("T")
_MOST_NAMES, _MOST_LINES = 8, 6
# A host that has lost this much more than the others of its cause has a trouble of its own.
_DEEPER = -math.log(0.75)
# For the order only: what a finding with no loss of speed counts as.
_NOMINAL_LOSS = 0.2
_ACTIONS = {"replace": "Action: replace.", "reboot": "Action: reboot.", "reset": "Action: reset.", "none": ""}
_FIGURES = re.compile(r"[0-9][0-9,.:TZ-]*")
_COMPARED = ("outlier", "regression", "odd")


@dataclass(frozen=True)
class Cause:
    state: str  # unfit, out, flagged or unknown
    title: str
    hosts: list[str]
    evidence: list[str]
    advice: str

    @property
    def sentences(self) -> list[str]:
        return [*self.evidence, *[f"Hosts: {some_names(self.hosts)}."] * (len(self.hosts) > 1)]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_names(hosts: Iterable[str]) -> str:
    names = abridged(hosts := sorted(hosts))
    shown = hosts[:_MOST_NAMES]
    return ", ".join(names) if len(names) <= _MOST_NAMES else f"{', '.join(shown)} and {len(hosts) - len(shown):,} more"


def as_changes(differences: Iterable[Difference]) -> str:
    return "; ".join(f"{each.fact} {each.value} (was {each.usual})" for each in differences)


def causes(
    findings: Sequence[Finding], verdicts: Mapping[str, Health], drained: Sequence[DrainedWorker] = ()
) -> list[Cause]:
    """The worst first: unfit hosts, those that give no figure, the most speed lost in all, and then the unknown."""
    parts = {(each.host, each.setup): each.share_lost for each in findings if each.kind == "part"}
    # One slow part takes its share from the whole, which is then no second cause.
    compared = [
        it
        for it in findings
        if it.kind in _COMPARED and (it.differences or it.share_lost > parts.get((it.host, it.setup), 0) / 2)
    ]
    slow = [(part, _slowness(part)) for group in _by_suspect(compared) for part in _by_depth(group)]
    hidden = ([each for each in findings if each.kind == kind] for kind in ("part", "tail"))
    slow += [(group, _hidden_fault(group)) for group in hidden if group]
    slow.sort(key=lambda each: -sum(_losses(each[0]).values()))
    broken = (each for each in findings if each.kind in ("failure", "silence"))
    alike = _grouped(broken, lambda each: (each.kind, _FIGURES.sub("", each.what)))
    no_figure = map(_no_figure, sorted(alike, key=lambda group: (group[0].kind, -len(_hosts(group)))))
    out = _out_of_service([it for it in drained if it.host not in verdicts or verdicts[it.host].verdict != "unfit"])
    speed = [*no_figure, *(cause for _, cause in slow)]
    return [*_of_gates(verdicts, "unfit"), *out, *speed, *_of_gates(verdicts, "unknown")]


def _out_of_service(drained: Sequence[DrainedWorker]) -> Iterator[Cause]:
    for group in _grouped(drained, lambda each: (each.by, each.reason)):
        hosts, first = sorted({each.host for each in group}), group[0]
        since = min((each.since for each in group if each.since), default=None)
        workers = ", ".join(sorted({each.worker for each in group}))
        evidence = f"{workers}: drained by {first.by}{f' since {since}' if since else ''}: {first.reason}"
        advice = f"Ask {first.by}."
        if first.by == "hostagent":
            advice = f"When that is over, run {_command('resume', hosts)}."
        yield Cause("out", f"{_who(hosts, 'is', 'are')} out of service.", hosts, [evidence], advice)


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    return list(grouped((key(item), item) for item in items).values())


def _hosts(findings: Iterable[Finding]) -> list[str]:
    return sorted({each.host for each in findings})


def _who(hosts: Sequence[str], one: str, many: str) -> str:
    return f"{hosts[0]} {one}" if len(hosts) == 1 else f"{len(hosts):,} hosts {many}"


def _sentence(words: str) -> str:
    return words.rstrip(".") + "."


def _few(lines: Iterable[str]) -> list[str]:
    lines = list(map(_sentence, lines))
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 1 :] = [f"And {len(lines) - _MOST_LINES + 1:,} more."]
    return lines


def _of_gates(verdicts: Mapping[str, Health], verdict: str) -> Iterator[Cause]:
    def is_why(check: Check) -> bool:
        return check.status == "fail" if verdict == "unfit" else not check.passes

    faults = [(host, it) for host, its in verdicts.items() if its.verdict == verdict for it in its.checks if is_why(it)]
    groups = _grouped(faults, lambda fault: (fault[1].name, fault[1].action, fault[1].fix))
    for group in sorted(groups, key=lambda group: (list(_ACTIONS).index(group[0][1].action), -len(group))):
        hosts, check = sorted({host for host, _ in group}), group[0][1]
        title = f"{_who(hosts, 'is', 'are')} unfit: the {check.name} check fails."
        if verdict == "unknown":
            title = f"{_who(hosts, 'has', 'have')} no verdict: the {check.name} check cannot tell."
        details = _grouped(group, lambda fault: fault[1].detail)
        lines = [
            f"{some_names({host for host, _ in it})}: " * (len(details) > 1 < len(hosts)) + it[0][1].detail
            for it in details
        ]
        advice = f"{check.fix} {_ACTIONS[check.action]}".strip() or f"See {_command('health', hosts)}."
        yield Cause(verdict, title, hosts, _few(lines), advice)


def _command(name: str, hosts: Sequence[str]) -> str:
    return f"`hostagent {name} --hosts {shlex.quote(hosts[0])}`"


def _by_suspect(findings: Sequence[Finding]) -> Iterator[list[Finding]]:
    """The fact that most hosts share takes its findings first."""
    suspected = grouped(((it.fact, it.value), place) for place, each in enumerate(findings) for it in each.differences)
    left, groups = dict(enumerate(findings)), list[list[Finding]]()
    for places in sorted(suspected.values(), key=lambda places: -len({findings[place].host for place in places})):
        groups += filter(None, [[left.pop(place) for place in places if place in left]])
    # Noise may hide the suspect from one finding, where another of the same drop names it.
    explained = {(it.host, it.setup, it.since): group for group in groups for it in group}
    explained |= {(it.host, (), it.since): group for group in groups for it in group if it.kind == "regression"}
    unexplained: list[Finding] = []
    for it in left.values():
        (explained.get((it.host, it.setup, it.since)) or explained.get((it.host, (), it.since), unexplained)).append(it)
    yield from groups
    yield from _grouped(unexplained, lambda each: (scale_of(each.setup).probe, bool(each.faster_hosts)))


def _losses(findings: Iterable[Finding]) -> dict[str, float]:
    """Each host's, as a share of its speed."""
    hosts = _grouped(findings, lambda each: each.host)
    measured = ([each.share_lost for each in its if each.value and each.kind != "tail"] for its in hosts)
    return {its[0].host: median(each or [_NOMINAL_LOSS]) for its, each in zip(hosts, measured, strict=True)}


def _by_depth(findings: Sequence[Finding]) -> list[list[Finding]]:
    losses = _losses(each for each in findings if each.value)
    depths = {host: depth(loss) for host, loss in losses.items()}
    limit = median(depths.values() or [0]) + _DEEPER
    return _grouped(findings, lambda each: depths.get(each.host, 0) > limit)


def _slowness(findings: Sequence[Finding]) -> Cause:
    hosts = _hosts(findings)
    outliers, fallen, odd = ([each for each in findings if each.kind == kind] for kind in _COMPARED)
    fell = bool(fallen) and len(_hosts(fallen)) >= len(_hosts(outliers))
    shown = fallen if fell else outliers
    side = "worse" if any(scale_of(each.setup).better == "lower" for each in shown) else "slower"
    loss = f"{median(_losses(shown).values()):.0%} {side}" if shown else ""
    faster = max((each.faster_hosts for each in shown), default=0) if len(hosts) > 1 else 0
    if fell:
        days = sorted(min(each.since[:10] for each in its) for its in _grouped(fallen, lambda each: each.host))
        when = f"on {days[0]}" if days[0] == days[-1] else f"between {days[0]} and {days[-1]}"
        title = f"{_who(hosts, 'became', 'became')} {loss} {when}."
    elif faster:
        title = f"Two groups: {len(hosts):,} hosts are {loss} than the other {faster:,}."
    elif odd:
        title = _who(hosts, "is the odd one of its group", "are the odd ones of their group")
        title += f", and {loss}." if _hosts(shown) == hosts else "."
    else:
        title = f"{_who(hosts, 'is', 'are')} {loss} than like hosts."
    shared = _shared(fallen if fell else [*odd, *outliers])
    if fell:
        why = f"What changed with it: {as_changes(shared)}"
    else:
        why = "What tells them apart: " if faster else f"What sets {'it' if len(hosts) == 1 else 'them'} apart: "
        why += "; ".join(f"{each.fact} {each.value} (others: {each.usual})" for each in shared)
    if odd:
        advice = " ".join(dict.fromkeys(each.fix for each in odd))
    elif shared:
        advice = "Undo that change on one host" if fell else "Give one slow host what the others have"
        advice += ", and measure it again."
    else:
        test = _command("health --level full", hosts)
        advice = f"Look for other work on the host, and at its cooling. {test} tests each part."
    lines = _few(map(_case_line, _grouped(shown, lambda each: (each.setup[0], each.unit))))
    lines.append(_sentence(why if shared else "No recorded fact explains it"))
    return Cause("flagged", title, hosts, lines, advice)


def _shared(findings: Sequence[Finding]) -> list[Difference]:
    """The suspects of every host that has any."""
    suspects: dict[tuple[str, str], tuple[Difference, set[str]]] = {}
    for finding in findings:
        for each in finding.differences:
            suspects.setdefault((each.fact, each.value), (each, set()))[1].add(finding.host)
    hosts = {finding.host for finding in findings if finding.differences}
    return [difference for difference, having in suspects.values() if having == hosts]


def _case_line(findings: Sequence[Finding]) -> str:
    first, hosts = findings[0], _hosts(findings)
    if len(findings) == 1:
        return f"{first.case}: {first.what}"
    case, subjects = first.case, some_names({scale_of(each.setup).subject for each in findings})
    if any(each.case != case for each in findings):
        case = first.setup[0] + f" ({subjects})" * bool(subjects)
    value, usual = median(each.value or 0 for each in findings), median(each.usual or 0 for each in findings)
    whose = "like hosts" if first.kind == "outlier" else "its own past" if len(hosts) == 1 else "their own past"
    gap = f"{abs(1 - value / usual):.0%} {'below' if value < usual else 'above'} the {figure(usual)} of {whose}"
    return f"{case}: {figure(value)} {first.unit}, {gap}" + f", on {len(hosts):,} hosts" * (len(hosts) > 1)


def _hidden_fault(findings: Sequence[Finding]) -> Cause:
    """Slow parts, or long tails. The worst first, and each host before any has a second line."""
    hosts = _hosts(findings)
    if findings[0].kind == "part":
        part = "GPU" if all(each.what.startswith("GPU ") for each in findings) else "part"
        title, advice = f"{_who(hosts, 'has', 'have')} a slow {part}.", f"Check that {part}'s slot, link and cooling."
    else:
        title = f"{_who(hosts, 'keeps', 'keep')} some requests waiting far longer than like hosts do."
        advice = "Look for other work on the disk, and for errors in `dmesg`."
    ranked = _grouped(sorted(findings, key=lambda each: -each.share_lost), lambda each: each.host)
    ordered = [*(its[0] for its in ranked), *(each for its in ranked for each in its[1:])]
    lines = (f"{each.host}, " * (len(hosts) > 1) + f"{each.case}: {each.what}" for each in ordered)
    return Cause("flagged", title, hosts, _few(lines), advice)


def _no_figure(findings: Sequence[Finding]) -> Cause:
    hosts, first = _hosts(findings), findings[0]
    title = _who(hosts, "fails", "fail") + " the benchmark."
    if first.kind == "silence":
        title = _who(hosts, "has", "have") + " gone silent."
    alike = _grouped(findings, lambda each: each.what)
    lines = [
        f"{some_names(_hosts(its))}, " * (len(alike) > 1 < len(hosts))
        + f"{some_names({it.case for it in its})}: {its[0].what}"
        for its in alike
    ]
    changed = [f"What changed with it: {as_changes(shared)}."] if (shared := _shared(findings)) else []
    return Cause("flagged", title, hosts, [*_few(lines), *changed], f"See {_command('status', hosts)}.")

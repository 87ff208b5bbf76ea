"""Plots as inline SVG. They have classes and no colours, so that a colour means one thing on the whole page."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from statistics import median

from markupsafe import Markup

from hostagent.base.values import figure

from ..analysis.causes import as_changes, counted
from ..analysis.findings import Series
from ..analysis.host_facts import Difference
from ..analysis.records import Point
from .page import text

_WIDTH, _HEIGHT = 380, 190
_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 372, 8, 168
_NEWEST_RUNS = 100
_NAMED_HOSTS, _NAMED_MARKS, _SLICES = 4, 3, 50
_LINE_HEIGHT = 13

# When, what to write beside the mark, and what to say to the pointer.
Mark = tuple[float, str, str]


def mark(when: float, changed: Sequence[Difference], whose: str = "") -> Mark:
    more = f" +{len(changed) - 1}" if len(changed) > 1 else ""
    label = _short(f"{changed[0].fact} {changed[0].value}", 26) + more
    return when, label, f"{_date(when)}{whose}: {as_changes(changed)}"


def _short(name: str, most: int = 18) -> str:
    return name if len(name) <= most else f"{name[: most // 2]}\u2026{name[1 - most // 2 :]}"


def _date(seconds: float, form: str = "%Y-%m-%d") -> str:
    return time.strftime(form, time.gmtime(seconds))


def _figure(caption: str, drawing: Iterable[str]) -> Markup:
    svg = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}">{"".join(drawing)}</svg>'
    return Markup(f"<figure><figcaption>{text(caption)}</figcaption>{svg}</figure>")


def _label(x: float, y: float, words: str, style: str = "") -> str:
    """It runs towards the middle, so that it stays inside."""
    side, shift = ("end", -6) if x > _WIDTH / 2 else ("start", 6)
    return f'<text class="label {side} {style}" x="{x + shift:.0f}" y="{y:.0f}">{text(words)}</text>'


def _name(x: float, y: float, host: str, style: str, taken: list[float]) -> str:
    """Below its point, where no other label stands, and joined to it."""
    below = _apart(y + _LINE_HEIGHT + 4, taken)
    return f'<path class="leader" d="M{x:.0f} {y:.0f}V{below - 4:.0f}"/>{_label(x, below, _short(host), style)}'


def _apart(y: float, taken: list[float]) -> float:
    """The first free height from `y` down, or else up."""
    heights = (*range(int(y), _BOTTOM), *range(min(int(y), _BOTTOM - 1), _TOP + _LINE_HEIGHT, -1))
    taken.append(next((it for it in heights if all(abs(it - each) >= _LINE_HEIGHT for each in taken)), y))
    return taken[-1]


def _tick(value: float) -> str:
    return f"{value / 1e6:g}M" if value >= 1e6 else f"{value / 1e3:g}k" if value >= 1e5 else figure(value)


class _Axis:
    """From zero, so that a drop looks as large as it is."""

    def __init__(self, most: float) -> None:
        power = 10 ** math.floor(math.log10(max(most, 1e-9) / 4))
        self._step = next(power * each for each in (1, 2, 2.5, 5, 10, 20) if power * each * 4.5 >= most)
        self._top = max(most, 1e-9) * 1.08
        self.per_unit = (_TOP - _BOTTOM) / self._top

    def y(self, value: float) -> float:
        return _BOTTOM + value * self.per_unit

    def grid(self) -> str:
        return "".join(
            f'<path class="grid" d="M{_LEFT} {self.y(value):.0f}H{_RIGHT}"/>'
            f'<text class="end" x="{_LEFT - 4}" y="{self.y(value) + 4:.0f}">{_tick(value)}</text>'
            for value in (self._step * count for count in range(int(self._top / self._step) + 1))
        )


def hosts_plot(caption: str, worst_first: Sequence[tuple[str, float, bool]], unit: str) -> Markup:
    """A dot for each host, its value, and whether this figure is flagged."""
    axis, taken = _Axis(max(value for _, value, _ in worst_first)), list[float]()
    dots, labels, radius = [], list[str](), 4 if len(worst_first) <= 40 else 2.5
    for place, (host, value, flagged) in enumerate(worst_first):
        x, y = _LEFT + 6 + (place + 0.5) / len(worst_first) * (_RIGHT - _LEFT - 8), axis.y(value)
        style = "flagged" if flagged else ""
        about = f"<title>{text(host)}: {figure(value)} {text(unit)}</title>"
        dots.append(f'<circle class="{style}" cx="{x:.1f}" cy="{y:.0f}" r="{radius}">{about}</circle>')
        if (flagged or not place or len(worst_first) <= _NAMED_HOSTS) and len(labels) < _NAMED_HOSTS:
            labels.append(_name(x, y, host, style, taken))
    below = f'<text x="{_LEFT}" y="{_HEIGHT - 6}">{counted(len(worst_first), "host")}, worst first</text>'
    return _figure(caption, [axis.grid(), below, *labels, *dots[::-1]])


class HistoryPlots:
    """Of one setup on one hardware. All its hosts share one background, which the page then holds once."""

    def __init__(self, name: str, group: Sequence[Series]) -> None:
        self._name = name
        runs = [points for series in group if (points := series.measured[-_NEWEST_RUNS:])]
        self._first = min(points[0].run.time for points in runs)
        self._last = max(series.newest.run.time for series in group)
        self._per_second = (_RIGHT - _LEFT - 8) / (self._last - self._first or 1)
        self._axis = _Axis(max(point.value for points in runs for point in points))
        form = "%Y-%m-%d" if self._last - self._first > 86400 else "%Y-%m-%d %H:%M"
        dates = (
            f'<text x="{_LEFT}" y="{_HEIGHT - 6}">{_date(self._first, form)}</text>'
            f'<text class="end" x="{_RIGHT}" y="{_HEIGHT - 6}">{_date(self._last, form)}</text>'
        )
        band = self._band(runs) if len(runs) > 2 else ""
        self.background = Markup(f'<g id="{name}">{self._axis.grid()}{band}{dates}</g>')

    def _x(self, seconds: float) -> float:
        return _LEFT + 4 + (seconds - self._first) * self._per_second

    def _band(self, runs: Sequence[Sequence[Point]]) -> str:
        # No more slices than runs, or each would hold a few hosts only.
        count = min(_SLICES, int(median(map(len, runs))))
        first, per_second = self._first, count / (self._last - self._first + 1)
        slices: list[list[Point]] = [[] for _ in range(count)]
        for points in runs:
            for point in points:
                slices[int((point.run.time - first) * per_second)].append(point)
        edges: dict[float, list[str]] = {0.25: [], 0.5: [], 0.75: []}
        for points in filter(None, slices):
            values, x = sorted([point.value for point in points]), self._x(median([it.run.time for it in points]))
            for share, edge in edges.items():
                y = self._axis.y(values[int(share * len(values))])
                edge += [f"{each:.0f} {y:.0f}" for each in ([x] if count > 1 else [_LEFT, _RIGHT])]
        low, middle, high = edges.values()
        return f'<path class="band" d="M{" ".join(low + high[::-1])}z"/><path class="middle" d="M{" ".join(middle)}"/>'

    def _line(self, series: Series, style: str) -> str:
        if not (points := series.measured[-_NEWEST_RUNS:]):
            return ""
        x, y = self._x, self._axis.y
        # Not by `x` and `y`, whose calls would take most of a large page's time.
        left, across, up = x(0) + 0.5, self._per_second, self._axis.per_unit
        path = " ".join([f"{int(left + it.run.time * across)} {int(_BOTTOM + 0.5 + it.value * up)}" for it in points])
        end = f'<circle cx="{x(points[-1].run.time):.0f}" cy="{y(points[-1].value):.0f}" r="3"/>'
        return f'<g class="line {style}"><title>{text(series.host)}</title><path d="M{path}"/>{end}</g>'

    def _marks(self, marks: Sequence[Mark], taken: list[float]) -> Iterable[str]:
        shown = [each for each in marks if self._first < each[0] <= self._last][-_SLICES:]
        for place, (when, label, about) in enumerate(reversed(shown)):
            x = self._x(when)
            words = _label(x, _apart(_BOTTOM - 5, taken), label) if place < _NAMED_MARKS else ""
            yield f'<g class="change"><title>{text(about)}</title><path d="M{x:.0f} {_TOP}V{_BOTTOM}"/>{words}</g>'

    def of_host(self, caption: str, series: Series, flagged: bool, marks: Sequence[Mark]) -> Markup:
        line = self._line(series, "flagged" * flagged)
        return _figure(caption, [f'<use href="#{self._name}"/>', *self._marks(marks, []), line])

    def of_group(self, caption: str, flagged: Mapping[Series, bool], marks: Sequence[Mark]) -> Markup:
        """`flagged` has the worst first. Only a few get a line, so that each can carry its name."""
        drawing, names, taken = [f'<use href="#{self._name}"/>'], [], list[float]()
        drawing += self._marks(marks, taken)
        named = [it for it in flagged if it.measured and (flagged[it] or len(flagged) <= _NAMED_HOSTS)]
        for series in named[:_NAMED_HOSTS]:
            style, end = "flagged" * flagged[series], series.measured[-1]
            names.append(_name(self._x(end.run.time), self._axis.y(end.value), series.host, style, taken))
            drawing.append(self._line(series, style))
        return _figure(caption, drawing + names)

"""A sweep on a terminal: block sizes down, depths across."""

from collections.abc import Sequence

from hostagent.base.terminal import Terminal, plain
from hostagent.base.values import Size, figure

from ..analysis.grids import Result, grids

_SHADES = " .:+#"
# 256-colour backgrounds, from dark blue to yellow.
_COLOURS = (17, 24, 30, 71, 184)
_WIDTH = 10


def show_heat_maps(terminal: Terminal, results: Sequence[Result]) -> None:
    """One map for each combination of the other settings, all on one scale."""
    across, maps = grids(results)
    best = max((result["mib_per_s"] or 0 for result in results), default=0)
    for title, cells in maps.items():
        columns = sorted({column for _, column in cells})
        terminal.say(f"\n{title}: MiB/s by block size and {across.replace('_', ' ')}", "bold")
        terminal.say(" " * 6 + "".join(f"{column or '':>{_WIDTH - 2}}  " for column in columns).rstrip())
        for block in sorted({block for block, _ in cells}):
            row = "".join(_cell(terminal, cells.get((block, column)), best) for column in columns)
            terminal.write(f"{Size(block)!s:>5} {row}")
    terminal.say("\nShades, in tenths of the best: under 6, then . : + #", "dim")


def _cell(terminal: Terminal, result: Result | None, best: float) -> str:
    if not result or result["status"] != "ok":
        return f"{plain(result['status'])[:6] if result else '':>{_WIDTH - 2}}  "
    level = min(max(int(result["mib_per_s"] / best * 10) - 5, 0), len(_SHADES) - 1)
    text = f"{figure(result['mib_per_s']):>{_WIDTH - 2}}{_SHADES[level]} "
    in_colour = terminal.paint("", "bold")
    return f"\x1b[48;5;{_COLOURS[level]};38;5;{16 if level > 2 else 255}m{text}\x1b[0m" if in_colour else text

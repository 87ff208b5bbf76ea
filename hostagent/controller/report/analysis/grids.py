"""A sweep's results, laid out for heat maps: block sizes down, depths across."""

from collections.abc import Mapping, Sequence
from typing import Any

Result = Mapping[str, Any]
_OTHER_SETTINGS = (
    *("pattern", "threads", "processes", "submit", "overlap"),
    *("size", "target", "torch_format", "buffer_size"),
)


def grids(results: Sequence[Result]) -> tuple[str, dict[str, dict[tuple[int, int], Result]]]:
    """The setting that goes across; and for each combination of the other settings, a title and its cells."""
    across = "queue_depth" if len({result["queue_depth"] for result in results}) > 1 else "threads"
    varied = [name for name in _OTHER_SETTINGS if name != across and len({each.get(name) for each in results}) > 1]
    maps: dict[str, dict[tuple[int, int], Result]] = {}
    for result in results:
        title = ", ".join([f"{result['engine']} {result['op']}", *(f"{name} {result.get(name)}" for name in varied)])
        maps.setdefault(title, {})[result["block_size"], result[across] or 0] = result
    return across, maps

"""A `health` step that holds what most hosts have and measure."""

import json
import statistics
from collections.abc import Mapping
from typing import Any

from .expectations import KEYS, Rule
from .peers import SLOW, pools, usual_values
from .verdict import Health

HEAD = "# Written by `hostagent health --learn`."
# A host that is patched before the others is not unfit.
_CHANGING = ("driver", "kernel")


def learnt_step(healths: Mapping[str, Health]) -> str:
    lines = [HEAD, "[[step]]", 'role = "health"']
    largest = sorted(pools(healths), key=len, reverse=True)
    settings = [pool[0][1].settings for pool in largest]
    storage = next((each for each in settings if "dir" in each), None)
    if storage and storage["dir"]:
        lines += [f"dir = {_written(storage['dir'])}", f"size = {int(storage['size'])}"]
    lines += ["", "[step.expect]"]
    for key in KEYS:
        value = _expected(key, usual_values(key, healths.values()))
        if value and "{" not in str(value):
            comment = "# " if key in _CHANGING else ""
            lines.append(f"{comment}{key} = {_written(value)}")
    floors: dict[str, float] = {}
    for pool in largest:
        hosts = {host for host, _ in pool}
        if len(hosts) > len(healths) / 2:
            name = pool[0][1].name
            floor = SLOW * statistics.median(each.value or 0 for _, each in pool)
            floors[name] = min(float(f"{floor:.3g}"), floors.get(name, float("inf")))
    if floors:
        lines += ["", f"# {SLOW:.0%} of the median.", "[step.floor]"]
    for name, floor in floors.items():
        key = name if name.isidentifier() else _written(name)
        lines.append(f"{key} = {floor:.15g}")
    disturbed = {each.name for health in healths.values() for each in health.figures if each.is_disturbed}
    if unlearnt := sorted(disturbed - floors.keys()):
        lines += ["", f"# No floor was learnt for {', '.join(unlearnt)}: too many hosts were disturbed."]
    return "\n".join([*lines, ""])


def _expected(key: str, usual: list[Any]) -> Any:
    if not usual or (KEYS[key].rule is Rule.EXACT and len(usual) > 1):
        return None
    if key == "memory":
        return f"{usual[0] >> 30}G" if usual[0] >= 64 << 30 else f"{usual[0] >> 20}M"
    return usual if KEYS[key].rule is Rule.GLOB and len(usual) > 1 else usual[0]


def _written(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)

"""What a host should have, against what it has."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from hostagent.base.errors import Failure, failures_at, nearest
from hostagent.base.values import AbsolutePath, ByteCount, convert, readable_bytes
from hostagent.base.word import Word

from .finding import Action, Code, Finding


class Rule(Word):
    EXACT = "exact"
    LEAST = "least"
    GLOB = "glob"


@dataclass(frozen=True)
class Key:
    rule: Rule
    # How a value reads.
    form: str
    fix: str
    action: Action = "replace"

    def shown(self, value: Any) -> str:
        return self.form.format(value) if self.form else readable_bytes(value)

    def told(self, wanted: Any) -> str:
        """How an expectation reads."""
        if self.rule is Rule.GLOB:
            return " or ".join(wanted)
        return self.shown(wanted) if self.rule is Rule.LEAST else str(wanted)


KEYS = {
    "cpus": Key(Rule.EXACT, "{} CPUs", "Check the sockets, and SMT in the firmware."),
    "cpu_model": Key(Rule.GLOB, "{}", "Check what was delivered."),
    "memory": Key(Rule.LEAST, "", "`dmidecode -t memory` shows the empty slot."),
    "gpus": Key(Rule.EXACT, "{} GPUs", "See what `lspci -d 10de:` and `dmesg` say of the missing one."),
    "gpu_model": Key(Rule.GLOB, "{}", "Check what was delivered."),
    "driver": Key(Rule.GLOB, "driver {}", "Install the expected driver.", "none"),
    "kernel": Key(Rule.GLOB, "kernel {}", "Install the expected kernel, and boot it.", "none"),
    "pcie_width": Key(Rule.LEAST, "x{}", "Reseat the card or its riser first."),
    "nvlinks": Key(Rule.EXACT, "{} NVLinks", "`nvidia-smi nvlink --status` shows each.", "reset"),
    "nvme": Key(Rule.EXACT, "{} NVMe drives", "Reseat the missing one first."),
    "disk_model": Key(Rule.GLOB, "{}", "Check what was delivered."),
    "infiniband": Key(Rule.EXACT, "{} active InfiniBand ports", "Check the cables and the subnet manager.", "none"),
    "infiniband_rate": Key(Rule.LEAST, "{} Gb/s", "Reseat or change the cable.", "none"),
}
_OF_GPUS = ("gpu_model", "driver", "pcie_width", "nvlinks")


def parsed(written: object) -> dict[str, Any]:
    if not isinstance(written, dict):
        raise Failure("it is not a table.", "Write one such as { gpus = 8 }.")
    return {key: _value(key, value) for key, value in written.items()}


def _value(key: str, value: Any) -> Any:
    if key not in (*KEYS, "mounts"):
        raise Failure(f"`{key}` cannot be expected.", nearest(key, [*KEYS, "mounts"]))
    hint: Any = int
    if key == "mounts":
        hint = list[AbsolutePath]
    elif key == "memory":
        hint = ByteCount
    elif KEYS[key].rule is Rule.GLOB:
        hint = list[str]
        if not isinstance(value, list):
            value = [value]
    with failures_at(f"`{key}`"):
        value = convert(value, hint, loose=True)
    if key == "memory" and value < 1 << 20:
        raise Failure(f"`memory` is {value} bytes.", 'Give its unit, as in "512G".')
    if hint is int and value < 0:
        raise Failure(f"`{key}` is below 0.", "Give a count.")
    return value


def parts_of(found: Any) -> dict[str, Any]:
    return found if isinstance(found, dict) else {"": found}


def meets(key: str, value: Any, wanted: Any) -> bool:
    if key == "memory":  # less what the kernel keeps, which on a large host is less than one DIMM
        return bool(value >= wanted - min(wanted * 0.06, wanted * 0.02 + (2 << 30)))
    if KEYS[key].rule is Rule.GLOB:
        return any(value == glob or fnmatchcase(value.lower(), glob.lower()) for glob in wanted)
    return bool(value >= wanted if KEYS[key].rule is Rule.LEAST else value == wanted)


def described(key: str, part: str, value: Any) -> str:
    return f"{part}: {KEYS[key].shown(value)}" if part else KEYS[key].shown(value)


def judge(expect: Mapping[str, Any], found: Mapping[str, Any]) -> Iterator[Finding]:
    for key, wanted in expect.items():
        if key not in KEYS:
            continue
        about = KEYS[key]
        parts = parts_of(found.get(key, {}))
        told = about.told(wanted)
        if (key in _OF_GPUS and found.get("gpus") == 0) or (key == "gpus" and wanted and found.get("driver") == "none"):
            yield Finding(key, "fail", f"no GPU answers, expected {told}", "`hostagent doctor` gives the fix.")
        elif key == "pcie_width" and (idle := _narrow_while_idle(found, wanted)):
            yield from (each for each in judge({key: wanted}, {key: parts}) if each.status == "fail")
            yield Finding(key, "warn", f"{idle} while idle, expected {told}", "It is judged when it is under load.")
        elif key == "pcie_width" and not parts and found.get("idle_pcie_width"):
            yield Finding(key, "ok", f"at least {told}")
        elif not parts:
            yield Finding(key, "unknown", "it could not be read")
        elif wrong := [described(key, *part) for part in parts.items() if not meets(key, part[1], wanted)]:
            detail = f"{', '.join(wrong)}, expected {told}"
            if about.rule is Rule.EXACT and min(parts.values()) > wanted:
                yield Finding(key, "fail", detail, "Mend `expect`, if the host is right.", "none", Code.UNEXPECTED)
            else:
                yield Finding(key, "fail", detail, about.fix, about.action, Code.UNEXPECTED)
        else:
            yield Finding(key, "ok", ", ".join(dict.fromkeys(map(about.shown, parts.values()))))


def _narrow_while_idle(found: Mapping[str, Any], wanted: int) -> str:
    widths = found.get("idle_pcie_width", {}).items()
    return ", ".join(described("pcie_width", gpu, width) for gpu, width in widths if width < wanted)


def with_losses(findings: list[Finding], most: dict[str, int], found: Mapping[str, Any]) -> list[Finding]:
    """Against the host's own past, which `most` holds. Alone that only warns: a part may be taken out on purpose."""
    judged = {finding.name for finding in findings}
    for key in "cpus", "memory", "gpus", "nvme", "infiniband":
        if key not in found:
            continue
        most[key] = max(most.get(key, 0), found[key])
        if meets(key, found[key], most[key]):
            continue
        findings = [replace(it, code=Code.PART_LOST) if it.name == key and not it.passes else it for it in findings]
        if key not in judged:
            detail = f"{KEYS[key].shown(found[key])}, and it had {KEYS[key].shown(most[key])}"
            fix = "If that is meant, run `hostagent resume --mended`."
            findings.append(Finding(key, "warn", detail, fix, code=Code.PART_LOST))
    return findings

"""The catalogue of kernel messages that say something of the hardware, and what each calls for."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from ..finding import Action, Code, Status

# From NVIDIA's catalogue. Any other Xid only warns.
_XID_ACTIONS: dict[int, Action] = {
    **dict.fromkeys((46, 48, 62, 64, 74, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158), "reset"),
    **dict.fromkeys((79, 151), "reboot"),
}
_XIDS_OF_APPLICATIONS = 13, 31, 32, 43, 45, 94
# These are NVLink's, and each line says whether it is fatal.
_XIDS_THAT_SAY = range(144, 151)
_FALLEN_OFF_THE_BUS = 79
_FATAL = re.compile(r"(?<![\w-])Fatal\b")
_ADDRESS = r"(?:PCI:)?(?P<address>[0-9A-Fa-f:.]+)"
DRIVER_LOADED = "NVRM: loading NVIDIA"


@dataclass(frozen=True)
class Message:
    # Of the finding.
    name: str
    status: Status
    action: Action
    text: str
    code: str = ""
    # The block device, for a disk's error.
    device: str = ""


def _xid(line: re.Match[str]) -> Message | None:
    number = int(line["number"])
    if number in _XIDS_OF_APPLICATIONS:
        return None
    text = f"Xid {number} on the GPU at {line['address'].lower()}"
    if number in _XIDS_THAT_SAY and _FATAL.search(line.string):
        return Message("xid", "fail", "reset", f"a fatal {text}")
    if number not in _XID_ACTIONS:
        return Message("xid", "warn", "none", text)
    return Message("xid", "fail", _XID_ACTIONS[number], text, Code.GPU_LOST if number == _FALLEN_OFF_THE_BUS else "")


def _sxid(line: re.Match[str]) -> Message:
    text = f"SXid {line['number']} on the NVSwitch at {line['address'].lower()}"
    if _FATAL.search(line.string):
        return Message("xid", "fail", "reboot", f"a fatal {text}")
    return Message("xid", "warn", "none", text)


def _gpu_did_not_start(line: re.Match[str]) -> Message:
    where = f" at {line['address'].lower()}" if line["address"] else ""
    return Message("xid", "fail", "reboot", f"the driver could not start the GPU{where}", Code.GPU_LOST)


def _gpu_fell(line: re.Match[str]) -> Message:
    return Message(
        "xid", "fail", "reboot", f"the GPU at {line['address'].lower()} has fallen off the bus", Code.GPU_LOST
    )


def _disk_error(line: re.Match[str]) -> Message:
    return Message("io_errors", "fail", "replace", line.string[:200], device=line["device"])


_CATALOGUE: dict[str, Callable[[re.Match[str]], Message | None]] = {
    # Under MIG, the address is followed by the instance.
    rf"NVRM: Xid \({_ADDRESS}[^)]*\): (?P<number>\d+),": _xid,
    rf"(?:nvidia-nvswitch\d*: )?SXid \({_ADDRESS}\): (?P<number>\d+), (?!Severity|Data \{{)": _sxid,
    rf"NVRM: (?:GPU {_ADDRESS}: )?RmInitAdapter failed": _gpu_did_not_start,
    rf"NVRM: GPU (?:at )?{_ADDRESS}:? (?:GPU )?has fallen off the bus": _gpu_fell,
    r"(?:blk_update_request: |print_req_error: )?(?:I/O|critical medium|critical target) error, dev (?P<device>\w+), "
    r"sector \d+(?! op 0x\w+:\((?:DISCARD|WRITE_ZEROES))\b": _disk_error,
    r"(?:EXT[234]|F2FS)-fs error \(device (?P<device>[\w-]+)\)": _disk_error,
    r"XFS \((?P<device>[\w-]+)\): (?:Corruption|Metadata (?:corruption|CRC error|I/O Error)|metadata I/O error"
    r"|[Ll]og I/O [Ee]rror|Internal error|Filesystem has been shut down)": _disk_error,
    r"BTRFS:? (?:error|critical) \(device (?P<device>[\w-]+)": _disk_error,
    r"BTRFS warning \(device (?P<device>[\w-]+)[^)]*\): (?:csum failed|checksum (?:error|verify failed))": _disk_error,
    r"md/raid\d*:(?P<device>\w+): Disk failure on ": _disk_error,
}
_PATTERNS = {re.compile(pattern): judge for pattern, judge in _CATALOGUE.items()}


def message_in(line: str) -> Message | None:
    """Each pattern holds from the line's start, so that a job cannot forge one by its program's name."""
    for pattern, judge in _PATTERNS.items():
        if match := pattern.match(line):
            return judge(match)
    return None

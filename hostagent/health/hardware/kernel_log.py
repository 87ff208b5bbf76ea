"""What the kernel has logged in this boot about GPUs and disks."""

import os
import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hostagent.base.errors import Failure

from ..finding import Finding
from . import Hardware, or_fine
from ._kernel_messages import DRIVER_LOADED, Message, message_in

_LOG, _BLOCK = "/dev/kmsg", Path("/sys/class/block")
# A job's own images, and drives that are empty.
_NOT_A_DISK = ("loop", "nbd", "sr", "fd", "ram", "zram")
_FIX = "If you mend it without a reboot, run `hostagent resume --mended`."


class KernelLog(Hardware):
    """xid: A GPU or an NVSwitch logged a fatal error in this boot. An application's Xid is left out, and others warn.
    io_errors: The kernel logged an I/O, file system or RAID error in this boot.
    """

    gives = ("xid", "io_errors")

    def findings(self) -> Iterator[Finding]:
        if not os.path.exists(_LOG):  # a container has no log of its own
            return
        # Kept, because the log is a ring that later lines overwrite.
        kept: dict[str, dict[str, Any]] = self.memory.setdefault("messages", {})
        for number, line in _records():
            if number <= self.memory.get("read", -1):
                continue
            self.memory["read"] = number
            if line.startswith(DRIVER_LOADED):
                for key in [key for key in kept if kept[key]["name"] == "xid"]:
                    del kept[key]
            elif (message := message_in(line)) and not message.device.startswith(_NOT_A_DISK):
                kept.setdefault(message.device or message.text, asdict(message))
        messages = [Message(**each) for each in kept.values()]
        messages = [each for each in messages if (_BLOCK / each.device).exists() or not each.device]  # not detached
        for name in self.gives:
            own = [each for each in messages if each.name == name]
            findings = [Finding(name, each.status, each.text, _FIX, each.action, each.code) for each in own]
            yield from or_fine(findings, name, "none since the boot")


def _records() -> Iterator[tuple[int, str]]:
    """With their sequence numbers."""
    try:
        descriptor = os.open(_LOG, os.O_RDONLY | os.O_NONBLOCK)
    except PermissionError:
        raise Failure("this user may not read the kernel's log", "Run as root.") from None
    chunks = []
    with open(descriptor, "rb", buffering=0) as log:
        while True:
            try:
                if not (chunk := log.read(1 << 16)):
                    break
            except BrokenPipeError:  # the next record was overwritten
                continue
            chunks.append(chunk)
    for number, line in re.findall(r"(?m)^\d+,(\d+),[^;]*;(.*)", b"".join(chunks).decode(errors="replace")):
        yield int(number), line

"""The kernel's mount table."""

import os
import re
from dataclasses import dataclass

# Of a disk that one host has to itself.
LOCAL_TYPES = ("ext2", "ext3", "ext4", "xfs", "btrfs", "bcachefs", "f2fs", "zfs")


@dataclass(frozen=True)
class Mount:
    path: str
    type: str
    source: str
    options: tuple[str, ...]


def unescape(field: str) -> str:
    return re.sub(r"\\([0-3][0-7]{2})", lambda match: chr(int(match[1], 8)), field)


def parse_mountinfo(text: str) -> list[Mount]:
    """The mounts that can be reached: one that a later mount covers is left out."""
    entries: dict[str, tuple[str, Mount]] = {}
    for line in filter(None, text.split("\n")):
        before, _, after = line.partition(" - ")
        number, parent, _, _, path, options = before.split(" ")[:6]
        kind, source, more_options = after.split(" ")[:3]
        mount = Mount(unescape(path), kind, unescape(source), (*options.split(","), *more_options.split(",")))
        entries[number] = parent, mount
    children: dict[str, list[str]] = {}
    for number, (parent, _) in entries.items():
        children.setdefault(parent if parent in entries and parent != number else "", []).append(number)

    def reachable(number: str) -> list[Mount]:
        mount = entries[number][1]
        inner = children.get(number, [])
        paths = {entries[child][1].path for child in inner}
        uncovered = [child for child in inner if paths.isdisjoint(_ancestors(entries[child][1].path))]
        return [mount] * (mount.path not in paths) + [found for child in uncovered for found in reachable(child)]

    return [mount for root in children.get("", []) for mount in reachable(root)]


def _ancestors(path: str) -> list[str]:
    return [] if path == "/" else [os.path.dirname(path), *_ancestors(os.path.dirname(path))]


def read_mounts() -> list[Mount]:
    with open("/proc/self/mountinfo", encoding="utf-8", errors="surrogateescape", newline="\n") as table:
        return parse_mountinfo(table.read())


def mount_holding(path: str) -> Mount:
    real = os.path.realpath(path)
    by_path = {mount.path: mount for mount in read_mounts()}
    # A chroot's own root need not be in the table.
    return next((by_path[at] for at in (real, *_ancestors(real)) if at in by_path), Mount("/", "unknown", "", ()))

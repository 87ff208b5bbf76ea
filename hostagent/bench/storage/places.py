"""What a folder or a file allows: O_DIRECT, its alignment, and room."""

import ctypes
import errno
import mmap
import os
import struct
import tempfile
from dataclasses import dataclass
from typing import IO

from hostagent.base.errors import Failure
from hostagent.system.mounts import mount_holding

_AT_EMPTY_PATH, _STATX_DIOALIGN, _DIOALIGN_AT = 0x1000, 0x2000, 152
_LOCAL_FILE_SYSTEMS = ("ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs")


@dataclass(frozen=True)
class Storage:
    path: str
    file_system: str
    # False only on a tmpfs, which has no cache to get past.
    direct: bool
    alignment: int

    @property
    def in_memory(self) -> bool:
        return self.file_system == "tmpfs"

    @property
    def counts_io(self) -> bool:
        """Whether /proc/self/io is known to count every byte that reaches the device."""
        return self.file_system in _LOCAL_FILE_SYSTEMS


def nameless_file(folder: str) -> IO[bytes]:
    """It goes when it is closed, so not even a kill leaves a scratch file."""
    try:
        return tempfile.TemporaryFile(dir=folder, prefix="hostagent-scratch-", buffering=0)
    except OSError as error:
        fix = {
            errno.ENOENT: "Make it, or give another folder.",
            errno.ENOTDIR: "Give a folder, or a file with --file.",
            errno.EROFS: "Mount it read-write, or measure a file that is there with --file.",
            errno.ENOSPC: "Free some space there.",
            errno.EDQUOT: "Free some space there.",
        }.get(error.errno or 0, f"Give a folder that {_user()} may write, in folders that it may enter.")
        raise Failure(f"cannot make a scratch file in {folder}: {error.strerror}.", fix) from None


def _user() -> str:
    return f"the user {os.environ.get('USER') or os.geteuid()}"


def examine_folder(folder: str) -> Storage:
    with nameless_file(folder) as scratch:
        return _examine(folder, f"/proc/self/fd/{scratch.fileno()}", os.O_RDWR)


def examine_file(path: str) -> Storage:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        raise Failure(
            f"{path} is not a regular file that {_user()} may read.", "Give a folder with --dir, or a file with --file."
        )
    return _examine(path, path, os.O_RDONLY)


def _examine(shown: str, path: str, access: int) -> Storage:
    file_system = mount_holding(shown).type
    try:
        with open(os.open(path, access | os.O_DIRECT), "rb", buffering=0) as file:
            alignment = _alignment(file.fileno())
            with mmap.mmap(-1, max(alignment, mmap.PAGESIZE)) as page:
                if access == os.O_RDWR:
                    os.pwrite(file.fileno(), page, 0)
                os.preadv(file.fileno(), [page], 0)
    except OSError as error:
        if error.errno != errno.EINVAL:
            error.filename = shown
            raise
        alignment = 0
    if not alignment and file_system != "tmpfs":
        cause = f"{shown} ({file_system}) refuses O_DIRECT, so a run there would measure the page cache."
        raise Failure(cause, "Choose a folder on ext4, XFS or another file system that has it.")
    return Storage(shown, file_system, bool(alignment), alignment or mmap.PAGESIZE)


def _alignment(descriptor: int) -> int:
    """From statx, or else the page size. 0 if the file system takes the flag and ignores it."""
    answer = ctypes.create_string_buffer(256)
    failed = ctypes.CDLL(None).statx(descriptor, b"", _AT_EMPTY_PATH, _STATX_DIOALIGN, answer)
    if failed or not struct.unpack_from("I", answer)[0] & _STATX_DIOALIGN:
        return mmap.PAGESIZE
    return int(max(struct.unpack_from("II", answer, _DIOALIGN_AT)))

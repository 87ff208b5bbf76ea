"""The C core, as ctypes sees it. c/core.h explains the fields."""

import ctypes
from ctypes import POINTER, c_char, c_char_p, c_uint64, c_void_p
from functools import cache

from hostagent.base.errors import Failure

from .build import library_path

BUCKET_BITS = 5
NOT_LANDED = 2**64 - 1
DRIVER_CALLS = (
    *("cuCtxSetCurrent", "cuStreamCreate", "cuStreamSynchronize", "cuStreamQuery", "cuStreamDestroy_v2"),
    *("cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2", "cuMemcpyBatchAsync"),
)


class Driver(ctypes.Structure):
    _fields_ = [(name, c_void_p) for name in ("context", *DRIVER_CALLS)]


def _numbers(names: str) -> list[tuple[str, type[c_uint64]]]:
    return [(name, c_uint64) for name in names.split()]


class Extent(ctypes.Structure):
    _fields_ = _numbers("fd start end first_block")


class Job(ctypes.Structure):
    _fields_ = (
        ("engine", c_char_p),
        ("path", c_char_p),
        *_numbers("open_flags write random submit_singly wait_for_all sqpoll register_buffers"),
        *_numbers("block file_blocks depth threads slot_blocks slots places pieces buffers window"),
        ("extents", POINTER(Extent)),
        *_numbers("streams host_window"),
        ("driver", POINTER(Driver)),
        ("cufile_handle", c_void_p),
        ("cufile_transfer", c_void_p),
        *_numbers("seed stamp start_ns duration_ns"),
        ("landed", c_void_p),
        *_numbers("bytes began_ns ended_ns cpu_ns"),
        ("histogram", c_uint64 * (64 << BUCKET_BITS)),
        ("error", c_char * 256),
    )


@cache
def library() -> ctypes.CDLL:
    path = library_path()
    try:
        core = ctypes.CDLL(str(path))
    except OSError as error:
        raise Failure(f"the benchmark's core does not load: {error}.", f"Remove {path}, and run again.") from None
    for name, result, arguments in (
        ("core_run", None, [POINTER(Job)]),
        ("core_fill", None, [c_void_p, c_uint64, c_uint64, c_uint64]),
        ("core_shuffle", c_uint64, [c_uint64, c_uint64, c_uint64]),
        ("core_wrong_reads", c_uint64, [c_void_p, c_uint64, c_void_p, c_uint64, c_uint64]),
        ("core_wrong_writes", c_uint64, [c_void_p, c_uint64, c_uint64, c_uint64, c_uint64, c_uint64]),
    ):
        function = getattr(core, name)
        function.restype, function.argtypes = result, arguments
    return core


def bucket_of(nanoseconds: int) -> int:
    shift = max(nanoseconds.bit_length() - 1 - BUCKET_BITS, 0)
    return (shift << BUCKET_BITS) + (nanoseconds >> shift)


def bucket_middle(bucket: int) -> float:
    """In nanoseconds."""
    shift = max((bucket >> BUCKET_BITS) - 1, 0)
    return (bucket - (shift << BUCKET_BITS) + 0.5) * 2.0**shift

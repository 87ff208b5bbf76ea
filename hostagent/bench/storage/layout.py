"""How much staging and window a case gets. Neither depends on the file's size."""

from dataclasses import dataclass

from .case import CUFILE_ENGINES, Case

_WINDOW_BYTES = 128 << 20
# One copy for this many bytes: each copy costs the GPU about 3 microseconds, whatever its size.
_SLOT_BYTES = 2 << 20
# Besides those that requests are filling: one on its way to the device, and one ready.
_SPARE_SLOTS = 2
_BLOCKING_SLOTS = 8
_PAGE = 4096


@dataclass(frozen=True)
class Layout:
    """For each thread. See struct job in c/core.h."""

    # What one request moves.
    block: int
    depth: int
    slot_blocks: int
    slots: int
    places: int

    @classmethod
    def of(cls, case: Case) -> "Layout":
        assert case.size
        threads, block = case.threads or 1, case.block_size
        # No more can be in flight than the thread's slice of the file has.
        depth = min(case.queue_depth or 1, max(-(-(case.size // block) // threads), 1))
        if case.target == "host":
            return cls(block, depth, 1, depth, depth)
        if case.engine in CUFILE_ENGINES:
            places = max(min(_WINDOW_BYTES // (threads * block), 1024), depth, 2)
            return cls(block, depth, 1, places, places)
        staging = case.staging_size or _SPARE_SLOTS * max(_SLOT_BYTES, block)
        if case.engine == "posix":
            if case.op == "read" and case.ring_size:
                staging = -(-case.ring_size // threads)
            if case.op == "read" and staging < block:
                block = _piece_of(block, staging)
            blocks = max(staging // block, 1)
            slot_blocks = max(blocks // _BLOCKING_SLOTS, 1)
            slots = blocks // slot_blocks
        else:
            slot_blocks = max(staging // _SPARE_SLOTS // block, 1)
            slots = -(-depth // slot_blocks) + _SPARE_SLOTS
        # One more than the slots, so that a slot meets a new place each time and a stale one shows.
        return cls(block, depth, slot_blocks, slots, slots + 1)


def _piece_of(block: int, staging: int) -> int:
    """Whole pages, of which six fit: two are being filled or waiting, and four are on their way."""
    while 6 * block > staging and block % (2 * _PAGE) == 0:
        block //= 2
    return block


def buffer_bytes(case: Case) -> int:
    layout = Layout.of(case)
    return (case.threads or 1) * layout.slots * layout.slot_blocks * layout.block


def window_bytes(case: Case) -> int:
    layout = Layout.of(case)
    return (case.threads or 1) * layout.places * layout.slot_blocks * layout.block

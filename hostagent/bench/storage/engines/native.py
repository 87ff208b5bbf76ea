"""posix, libaio and io_uring, on the C core."""

import ctypes
import os
import resource

from hostagent.base.errors import Failure
from hostagent.base.sysfs import CAP_IPC_LOCK, has_capability

from ..case import Case
from ..core import verify
from ..core.bindings import Job, library
from ..core.memory import Device, DeviceBuffer, HostBuffer
from ..layout import Layout, buffer_bytes, window_bytes
from . import Assignment, Sample

_WIDE_WINDOW_BYTES, _WIDE_WINDOW_NS = 16 << 20, 30_000_000
_FIXES = {
    "No space": "Free some space, or give a smaller size.",
    "Too many open files": "Raise `ulimit -n`, or give fewer threads.",
    "a short": "Check that nothing else changes the file, and that the disk has room.",
}


def run_job(job: Job) -> None:
    library().core_run(job)
    if error := job.error.decode():
        raise Failure(f"{error}.", next((fix for words, fix in _FIXES.items() if words in error), ""))


def job_of(case: Case, device: Device | None) -> Job:
    """All but its file and its memory."""
    layout = Layout.of(case)
    return Job(
        engine=case.engine.encode(),
        write=case.op == "write",
        stamp=case.op == "write",
        random=case.pattern == "rand",
        submit_singly=case.submit == "single",
        wait_for_all=case.overlap == "sequential",
        sqpoll=case.sqpoll,
        register_buffers=_may_lock(buffer_bytes(case) * len(case.members())),
        block=layout.block,
        pieces=case.block_size // layout.block,
        depth=layout.depth,
        threads=case.threads,
        slot_blocks=layout.slot_blocks,
        slots=layout.slots,
        places=layout.places,
        driver=ctypes.pointer(device.driver) if device else None,
    )


class Native:
    def __init__(self, assignment: Assignment, device: Device | None) -> None:
        case = assignment.case
        self._assignment = assignment
        self._device = device
        self._job = job_of(case, device)
        self._landed = verify.nothing_landed(window_bytes(case) // self._job.block)
        self._job.engine = b"nothing" if assignment.copies_only else case.engine.encode()
        self._job.path, self._job.open_flags = os.fsencode(assignment.path), assignment.open_flags
        self._job.file_blocks = assignment.blocks
        self._staging: HostBuffer | None = None
        self._window: HostBuffer | DeviceBuffer
        self._allocate()

    def _allocate(self) -> None:
        case = self._assignment.case
        self._window = buffers = HostBuffer(buffer_bytes(case))
        self._job.buffers = buffers.address
        self.data_path = "host"
        if self._device:
            self._window = self._device.allocate(window_bytes(case))
            self._device.pin(buffers)
            self._staging, self._job.window, self.data_path = buffers, self._window.address, "bounce"

    def arm(self, seed: int) -> None:
        self._job.seed = seed
        self._landed = verify.nothing_landed(len(self._landed))
        if self._staging:
            self._staging.poison()
        if self._job.write:
            verify.fill_window(self._window, seed)
        else:
            self._window.poison()

    def run(self, start_ns: int, duration_ns: int) -> Sample:
        job = Job.from_buffer_copy(self._job)
        job.start_ns, job.duration_ns, job.landed = start_ns, duration_ns, ctypes.addressof(self._landed)
        run_job(job)
        latencies = [(bucket, count) for bucket, count in enumerate(job.histogram) if count]
        return Sample(job.bytes, job.began_ns, job.ended_ns, job.cpu_ns, latencies)

    def wrong_blocks(self) -> int:
        assignment, job = self._assignment, self._job
        if job.write:
            period = 0 if job.stamp else self._window.size
            return verify.wrong_writes(
                assignment.path, assignment.read_flags, job.block, job.file_blocks, job.seed, period
            )
        wrong = verify.wrong_reads(self._window, job.block, self._landed, assignment.file_seed, assignment.path)
        return wrong or (0 if self._device else self._wrong_in_a_wider_window())

    def _wrong_in_a_wider_window(self) -> int:
        """Timed reads into host memory reuse a few buffers, as fio's do, so an untimed run checks many more blocks."""
        job = Job.from_buffer_copy(self._job)
        job.slots = _WIDE_WINDOW_BYTES // (job.threads * job.block)
        if job.slots <= self._job.slots:
            return 0
        window, landed = HostBuffer(job.threads * job.slots * job.block), verify.nothing_landed(job.threads * job.slots)
        job.buffers, job.landed, job.duration_ns = window.address, ctypes.addressof(landed), _WIDE_WINDOW_NS
        job.register_buffers = False
        run_job(job)
        return verify.wrong_reads(window, job.block, landed, self._assignment.file_seed, self._assignment.path)

    def close(self) -> None:
        if self._device and self._staging:
            self._device.unpin(self._staging)


def _may_lock(size: int) -> bool:
    """Rings count against the same limit, so buffers that nearly fill it would leave the next thread with no ring."""
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    return limit == resource.RLIM_INFINITY or size <= limit // 2 or has_capability(CAP_IPC_LOCK)

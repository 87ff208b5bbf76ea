"""Refuse, with the numbers, a case that cannot work here. Nothing has been written yet."""

import os
import shutil
from collections import Counter
from dataclasses import replace
from functools import cached_property

from hostagent.base.errors import Failure
from hostagent.base.sysfs import read_line
from hostagent.base.values import Size, readable_bytes
from hostagent.system.gpus import Gpu, find_gpus

from . import kernel
from .case import DEFAULT_SIZE, TORCH_ENGINES, Case
from .layout import buffer_bytes
from .places import Storage, examine_file, examine_folder

_LARGEST_BLOCK = 1 << 30
_MOST_THREADS = 4096
_MOST_PROCESSES = 256


def available_memory() -> int:
    return int(read_line("/proc/meminfo").partition("MemAvailable:")[2].split()[0]) << 10


class Admission:
    def __init__(self) -> None:
        self._storages: dict[str, Storage] = {}
        # As it was before this suite made any file.
        self._free: dict[int, int] = {}

    @cached_property
    def gpus(self) -> list[Gpu]:
        """Those that CUDA will show to a worker, in its order."""
        gpus, visible = find_gpus(), os.environ.get("CUDA_VISIBLE_DEVICES")
        if visible is None:
            return gpus
        names = [name.strip() for name in visible.split(",") if name.strip()]
        found = [
            gpu
            for name in names
            for n, gpu in enumerate(gpus)
            if name == str(n) or (gpu["uuid"] or "").startswith(name)
        ]
        return found or (gpus[:1] if visible.startswith("MIG-") else [])

    def storage(self, case: Case, place: str) -> Storage:
        if place not in self._storages:
            self._storages[place] = examine_file(place) if case.file else examine_folder(place)
        return self._storages[place]

    def admit(self, case: Case) -> Case:
        """The case with its size, target and GPUs filled in."""
        storages = [self.storage(case, place) for place in case.places]
        case = self.with_target(self._with_size(case))
        assert case.size
        for storage in storages:
            unit = max(storage.alignment, 4096 if case.engine == "torch_fast" else 512)
            if case.block_size % unit:
                cause = f"a block of {case.block_size} bytes is not a multiple of {unit}, as {storage.path} needs."
                raise Failure(cause, f"Give a --block-size such as {-(-case.block_size // unit) * unit}.")
        if case.engine == "torch_fast" and case.buffer_size < 2 * case.block_size:
            cause = f"a buffer of {readable_bytes(case.buffer_size)} does not hold two blocks."
            raise Failure(cause, f"Give a --buffer-size of {Size(2 * case.block_size)} or more.")
        if case.block_size > min(case.size, _LARGEST_BLOCK) and case.engine not in TORCH_ENGINES:
            limit = "the largest, 1 GiB" if case.block_size <= case.size else f"the file, {readable_bytes(case.size)}"
            cause = f"a block of {readable_bytes(case.block_size)} is larger than {limit}."
            raise Failure(cause, "Give a smaller --block-size, or a larger file.")
        self._check_concurrency(case)
        if case.engine in TORCH_ENGINES:
            self._check_checkpoint(case)
        if not case.file:
            self._check_room(case)
        return case

    def _with_size(self, case: Case) -> Case:
        if not case.file:
            return replace(case, size=case.size or DEFAULT_SIZE)
        has = os.path.getsize(case.file)
        if not has or (case.size or 0) > has:
            wanted = readable_bytes(case.size or case.block_size)
            raise Failure(f"{case.file} has {readable_bytes(has)}, less than {wanted}.", "Give a larger file.")
        return replace(case, size=case.size or has)

    def with_target(self, case: Case) -> Case:
        if case.target == "host" or (case.target == "auto" and not case.gpus and not self.gpus):
            return replace(case, target="host")
        for number in case.gpus or (0,):
            if not 0 <= number < len(self.gpus):
                fix = f"Give a number from 0 to {len(self.gpus) - 1}." if self.gpus else "Use --target host."
                raise Failure(f"there is no GPU {number}: this host has {len(self.gpus)}.", fix)
            if not self.gpus[number]["driver"]:
                fix = "`hostagent doctor` gives the fix; --target host measures without the GPU."
                raise Failure(f"GPU {number} ({self.gpus[number]['name']}) is present, but no driver answers.", fix)
        return replace(case, target="gpu", gpus=case.gpus or (0,))

    def _check_concurrency(self, case: Case) -> None:
        assert case.size
        threads, depth = case.threads or 1, case.queue_depth or 1
        if case.processes > _MOST_PROCESSES:
            raise Failure(f"{case.processes} processes are more than {_MOST_PROCESSES}.", "Give fewer --processes.")
        if threads > (most := min(_MOST_THREADS, max(case.size // case.block_size, 1))):
            cause = f"{threads} threads are more than {most}: each needs a block of the file to itself."
            raise Failure(cause, "Give fewer --threads, or a larger --size.")
        if depth > kernel.IO_URING_DEEPEST and case.engine != "libaio":
            raise Failure(
                f"a depth of {depth} is past the kernel's {kernel.IO_URING_DEEPEST}.", "Give a smaller --queue-depth."
            )
        events, free = depth * threads * len(case.members()), kernel.free_aio_events()
        if case.engine == "libaio" and free is not None and events > free:
            cause = f"{events} requests in flight are past the {free} that fs.aio-max-nr leaves."
            raise Failure(cause, "Give a smaller --queue-depth, or raise that limit.")
        needed, available = buffer_bytes(case) * len(case.members()), available_memory()
        if needed > available * 0.8:
            cause = f"the buffers need {readable_bytes(needed)}, and {readable_bytes(available)} of memory is free."
            raise Failure(cause, "Give a smaller --queue-depth, --threads or --block-size.")

    def _check_checkpoint(self, case: Case) -> None:
        """It is in memory twice while it is verified."""
        assert case.size
        for gpu, count in Counter(gpu for _, gpu in case.members()).items():
            has = available_memory() if gpu is None else self.gpus[gpu]["memory"]
            if has and (needed := 2 * case.size * count) > has:
                where = "the host" if gpu is None else f"GPU {gpu}"
                cause = (
                    f"{case.engine} needs {readable_bytes(needed)} of memory, and {where} has {readable_bytes(has)}."
                )
                raise Failure(cause, "Give a smaller size, or name other engines.")

    def _check_room(self, case: Case) -> None:
        assert case.size
        devices = {place: os.stat(place).st_dev for place in case.dirs}
        files = Counter(devices[place] for place, _ in case.members())
        for place, device in devices.items():
            if device not in self._free:
                memory = [available_memory()] if self._storages[place].in_memory else []
                self._free[device] = min([shutil.disk_usage(place).free, *memory])
            if (needed := case.size * files[device]) > self._free[device]:
                free = readable_bytes(self._free[device])
                cause = f"{place} has {free} free, and the run needs {readable_bytes(needed)}."
                raise Failure(cause, "Free some space, or give a smaller size or another folder.")


def every_gpu() -> tuple[int, ...]:
    if not (count := len(Admission().gpus)):
        raise Failure("--gpu is all, and this host has no GPU.", "Use --target host.")
    return tuple(range(count))

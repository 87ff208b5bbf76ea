"""What one measurement of a model is."""

from dataclasses import dataclass

from hostagent.base.errors import Failure
from hostagent.base.values import Size

# Windows are cut, and checksums taken, at multiples of this. No read is larger.
BLOCK_BYTES = 4 << 20
# NVIDIA's driver takes freed memory back at the next allocation: up to 15 ms for 15 GiB. This one is made before each
# load, so that no load is charged for the one before it.
SETTLING_BYTES = 32 << 20


@dataclass(frozen=True, kw_only=True)
class ModelCase:
    path: str
    loaders: tuple[str, ...] = ("auto",)
    target: str = "auto"
    gpus: tuple[int, ...] = ()
    repeats: int = 3
    # The longest that a trial of settings, or of the copy alone, may take.
    seconds: float = 1.0
    # The most bytes that are loaded at once. Default: what the memory has room for.
    window: int | None = None

    def __post_init__(self) -> None:
        if self.window is not None and self.window < BLOCK_BYTES:
            raise Failure(f"a window of {self.window:,} bytes is too small.", f"Give {Size(BLOCK_BYTES)} or more.")

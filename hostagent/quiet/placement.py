"""Which CPUs the command gets."""

from collections.abc import Callable, Collection

from hostagent.base.errors import Failure
from hostagent.system import cpus


def choose(
    count: int | None,
    allowed: Collection[int],
    reserved: Collection[int] = (),
    core_of: Callable[[int], frozenset[int]] = cpus.core_of,
) -> set[int]:
    """Reserved CPUs come first. While cores last, each CPU is on its own one. The first core is given last."""
    usable = {*allowed, *reserved}
    if count and count > len(usable):
        raise Failure(f"--cpus is {count}, and only {len(usable)} can be used here.", "Give a smaller number.")
    first_core = core_of(min(allowed))
    if not count:
        return set(reserved) or usable - first_core or usable

    def rank(cpu: int) -> tuple[bool, bool, int, int]:
        siblings = sorted(core_of(cpu) & usable)
        return cpu not in reserved, cpu in first_core, siblings.index(cpu), -cpu

    return set(sorted(usable, key=rank)[:count])

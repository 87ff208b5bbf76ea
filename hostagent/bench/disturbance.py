"""What spoilt a timing."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from hostagent.base.word import Word


class Kind(Word):
    CPU = "cpu"
    STEAL = "steal"
    IO = "io"
    MEMORY = "memory"
    THROTTLE = "throttle"
    GPU = "gpu"


@dataclass(frozen=True)
class Disturbance:
    # A `Kind`, or a word that a later release has added.
    kind: str
    detail: str

    def as_json(self) -> dict[str, str]:
        return {"kind": str(self.kind), "detail": self.detail}

    @classmethod
    def from_json(cls, written: Mapping[str, object]) -> "Disturbance":
        """Raises LookupError or TypeError for a damaged one."""
        return cls(str(written["kind"])[:40], str(written["detail"])[:2000])


def one_of_each_kind(disturbances: Iterable[Disturbance]) -> list[Disturbance]:
    return list({each.kind: each for each in disturbances}.values())


def in_words(disturbances: Iterable[Disturbance]) -> str:
    return "; ".join(each.detail for each in disturbances)

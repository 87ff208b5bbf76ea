"""A closed set of words."""

from enum import Enum


class Word(str, Enum):
    """As `enum.StrEnum`, which Python 3.10 lacks."""

    def __str__(self) -> str:
        return str(self.value)

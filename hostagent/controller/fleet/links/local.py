"""This machine."""

from . import ProcessLink


class Local(ProcessLink):
    needs_terminal = True  # sudo remembers a password for each terminal

    def argv(self, command: str) -> list[str]:
        return ["sh", "-c", command]

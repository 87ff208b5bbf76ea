"""The real `hostagent` command, and the checkout that it is in."""

from pathlib import Path

from hostagent.testing._command import HOSTAGENT, Run, finish, hostagent, start

__all__ = ["HOSTAGENT", "ROOT", "Run", "finish", "hostagent", "start"]
ROOT = Path(__file__).parent.parent

"""Test your own roles on throwaway hosts, as the built-in ones are. See docs/how-to/write-a-role.md."""

from hostagent.controller.fleet.throwaway.image import CannotBoot

from ._command import Run
from ._host import TestHost, boot
from ._steps import step

__all__ = ["CannotBoot", "Run", "TestHost", "boot", "step"]

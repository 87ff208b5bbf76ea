"""The Invoke tasks. Only `namespace` is public: add it to your own tasks.py."""

import functools
import importlib
import pkgutil

import invoke

from ._command import Command

__all__ = ["namespace"]
namespace: invoke.Collection
_WITH_A_PREFIX = "experiment", "pod"


def _collect(*modules: str) -> invoke.Collection:
    """The commands of those modules, or of all."""
    whole = invoke.Collection("hostagent")
    for name in modules or [found.name for found in pkgutil.iter_modules(__path__) if not found.name.startswith("_")]:
        members = vars(importlib.import_module(f"{__name__}.{name}")).values()
        tasks = [member.task() for member in members if isinstance(member, Command)]
        if name in _WITH_A_PREFIX:
            whole.add_collection(invoke.Collection(*tasks), name)
        else:
            for task in tasks:
                whole.add_task(task)
    return whole


@functools.cache
def __getattr__(name: str) -> invoke.Collection:
    """`namespace` is made when first used, since one command does not need the others."""
    if name != "namespace":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _collect()

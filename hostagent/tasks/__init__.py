"""The Invoke tasks. Only `namespace` is public: add it to your own tasks.py."""

import importlib as _importlib
import pkgutil as _pkgutil

import invoke as _invoke

__all__ = ["namespace"]


def _collect() -> _invoke.Collection:
    """Every task of the modules here; a module with a `namespace` of its own becomes `name.task`."""
    collection = _invoke.Collection("hostagent")
    for found in _pkgutil.iter_modules(__path__):
        if not found.name.startswith("_"):
            module = _importlib.import_module(f"{__name__}.{found.name}")
            if hasattr(module, "namespace"):
                collection.add_collection(module.namespace, found.name)
            else:
                for task in _invoke.Collection.from_module(module).tasks.values():
                    collection.add_task(task)
    return collection


namespace = _collect()

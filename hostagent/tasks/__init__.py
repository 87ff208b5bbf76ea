"""The Invoke tasks. Only `namespace` is public: add it to your own tasks.py."""

from types import ModuleType

import invoke

from . import bench, configuration, exec, experiment, health, pod, provision, results, startup, status, workers
from ._command import Command

__all__ = ["namespace"]


def _tasks_in(*modules: ModuleType) -> invoke.Collection:
    members = [member for module in modules for member in vars(module).values()]
    return invoke.Collection("hostagent", *(member.task() for member in members if isinstance(member, Command)))


def _collect() -> invoke.Collection:
    whole = _tasks_in(bench, configuration, exec, health, provision, results, startup, status, workers)
    whole.add_collection(_tasks_in(experiment), "experiment")
    whole.add_collection(_tasks_in(pod), "pod")
    return whole


namespace = _collect()

"""The API for authors of roles, and of checks, workers, probes, links, clouds and stores. See docs/how-to/extend.md."""

import importlib as _importlib
import os as _os
import typing as _typing

if _typing.TYPE_CHECKING:
    from .agent.engine.host import Host
    from .agent.engine.role import Change, Require, Role, Watched
    from .base.errors import Failure, Missing
    from .base.retry import Transient
    from .base.values import AbsolutePath, Bundled, ByteCount, Mode, Parsed, Size, SourceFile, TemplateFile
    from .bench.measurement import Measurement
    from .bench.probes import Probe
    from .cloud import Cloud
    from .controller.fleet.links import Link, ProcessLink
    from .health.checks import Check
    from .health.finding import Finding
    from .health.ladder import Impact
    from .health.remedies import Remedy
    from .health.workers import Worker
    from .store import Store, Version
    from .system.commands import CommandFailed, Completed

# Imported when first used: most runs need only some, and a startup script has no room for all.
_NAMES = {
    ".base.errors": "Failure Missing",
    ".base.retry": "Transient",
    ".base.values": "AbsolutePath Bundled ByteCount Mode Parsed Size SourceFile TemplateFile",
    ".bench.measurement": "Measurement",
    ".bench.probes": "Probe",
    ".cloud": "Cloud",
    ".agent.engine.host": "Host",
    ".agent.engine.role": "Change Require Role Watched",
    ".controller.fleet.links": "Link ProcessLink",
    ".health.checks": "Check",
    ".health.finding": "Finding",
    ".health.ladder": "Impact",
    ".health.remedies": "Remedy",
    ".health.workers": "Worker",
    ".store": "Store Version",
    ".system.commands": "CommandFailed Completed",
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}

__all__ = [
    "AbsolutePath",
    "Bundled",
    "ByteCount",
    "Change",
    "Check",
    "Cloud",
    "CommandFailed",
    "Completed",
    "Failure",
    "Finding",
    "Host",
    "Impact",
    "Link",
    "Measurement",
    "Missing",
    "Mode",
    "Parsed",
    "Probe",
    "ProcessLink",
    "Remedy",
    "Require",
    "Role",
    "Size",
    "SourceFile",
    "Store",
    "TemplateFile",
    "Transient",
    "Version",
    "Watched",
    "Worker",
]


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'hostagent' has no attribute {name!r}")
    return getattr(_importlib.import_module(_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]


# A checkout keeps roles/ and systemd/ beside this package; the wheel and the bundle keep them inside it.
if not _os.path.isdir(_os.path.join(__path__[0], "roles")):
    __path__.append(_os.path.dirname(__path__[0]))

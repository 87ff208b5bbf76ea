"""One step that a unit applies again at each boot, with a copy of hostagent of its own."""

import json
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from hostagent.base.paths import FULL_TIER, library_files, package_files
from hostagent.system import code_copy

from .host import Host
from .role import Change
from .templates import is_template

_CODE = FULL_TIER / "at-boot/code"


def installing_code() -> Iterator[Change]:
    if not code_copy.is_current(_CODE, files := package_files() | library_files()):
        yield Change(f"install hostagent in {_CODE}", partial(code_copy.install, _CODE, files))


def command(host: Host, role: str, subject: str, parameters: Mapping[str, Any]) -> list[str]:
    """It runs as a part of today's configuration, so what it makes stays that one's."""
    given = {name: _as_plain_text(value) for name, value in parameters.items() if value is not None}
    step = {"role": role, "params": given, "subject": subject, "place": role, "folder": ".", "watch": []}
    request = {"by": role, "config": host._run.config.name, "step": step}
    return [sys.executable, "-I", "-S", "-X", "utf8", f"{_CODE}/hostagent/boot/start.py", json.dumps(request)]


def _as_plain_text(value: Any) -> Any:
    return "{{ " + repr(value) + " }}" if isinstance(value, str) and is_template(value) else value

"""Import Invoke, which Fabric and Paramiko need, without `unittest.mock`.

Invoke takes that for one test helper, and it brings asyncio along: a twentieth of a run that changes nothing.
"""

import contextlib
import importlib
import sys
from types import ModuleType
from typing import Any

_MOCK = "unittest.mock"


def _mock(*arguments: Any, **named: Any) -> Any:
    return importlib.import_module(_MOCK).Mock(*arguments, **named)


_stand_in = ModuleType(_MOCK)
vars(_stand_in)["Mock"] = _mock
if sys.modules.setdefault(_MOCK, _stand_in) is _stand_in:
    with contextlib.suppress(ImportError):  # an Invoke that wants more of it is imported the usual way
        importlib.import_module("invoke")
    del sys.modules[_MOCK]

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from hostagent.roles._support.units import systemd
from hostagent.roles.service import Service

from hostagent import Completed, Failure
from hostagent.system import commands, units


@pytest.mark.parametrize(
    ("said", "fails"), [("", False), ("ReloadResult=success\n", False), ("ReloadResult=exit-code\n", True)]
)
def test_a_reload_fails_only_if_systemd_says_so(monkeypatch, said, fails):
    def run(argv, **_):
        return Completed(argv, 0, f"CanReload=yes\n{said}", "")

    monkeypatch.setattr(commands, "run", run)
    monkeypatch.setattr(units, "systemd_is_running", lambda: True)
    monkeypatch.setattr(systemd, "start", lambda *_: None)
    step = Service(name="data.mount", watch=("settings",), on_change="reload")
    with pytest.raises(Failure, match="did not reload") if fails else nullcontext():
        step._start(SimpleNamespace(run=run), "reload", step.name)

import pytest

from hostagent.tasks import _program
from hostagent.tasks.provision import provision


@pytest.mark.parametrize("how", ["variable", "file"])
def test_a_dry_run_in_invokes_own_settings_is_never_missed(tmp_path, monkeypatch, mocker, how):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr("sys.argv", ["hostagent", "provision"])
    monkeypatch.setattr("sys.dont_write_bytecode", False)
    if how == "variable":
        monkeypatch.setenv("INVOKE_RUN_DRY", "1")
    else:
        (tmp_path / ".invoke.yaml").write_text("run: {dry: true}")
    run = mocker.patch.object(provision, "run", return_value=0)
    _program.main()
    assert run.call_args.kwargs == {"dry": True}

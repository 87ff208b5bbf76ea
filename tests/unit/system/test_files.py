import pytest

from hostagent.system.files import Files


@pytest.mark.parametrize(("size", "kept"), [(1, [1, *range(7, 16)]), (25 << 20, [1, 13, 14, 15])])
def test_backups_keep_the_original_and_the_newest(tmp_path, size, kept):
    files, path = Files(tmp_path / "backups"), tmp_path / "file"
    for version in range(15):
        with path.open("wb") as file:
            file.truncate(size if version > 10 else 1)
        files.write(str(path), "ours")
    assert sorted(int(copy.name) for copy in (tmp_path / f"backups{path}").iterdir()) == kept


def test_selinux_labels_what_is_new_under_its_real_name(tmp_path, mocker):
    mocker.patch("hostagent.system.selinux._ENABLED", tmp_path)
    commands, files = mocker.patch("hostagent.system.selinux.commands"), Files()
    files.make_folder(str(tmp_path / ".ssh"), mode=0o700)
    for content in "new", "replaced":
        files.write(str(tmp_path / ".ssh/authorized_keys"), content)
    labelled = [call.args[0][-1] for call in commands.run.call_args_list]
    assert labelled == [f"{tmp_path}/.ssh", f"{tmp_path}/.ssh/authorized_keys"]

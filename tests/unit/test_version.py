import re

from packaging.version import Version

from hostagent.base.version import __version__
from kit import cli


def test_pip_sees_this_release_as_newer_than_the_others():
    newest, *older = map(Version, re.findall(r"(?m)^## (\d[\d.]+)", (cli.ROOT / "CHANGELOG.md").read_text()))
    assert Version(__version__) == newest > max(older)

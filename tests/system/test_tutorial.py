"""The tutorial's own commands print what the page says that they print."""

import contextlib
import itertools
import re
import shlex
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import pytest

from kit import cli
from tests import manual

DONE = "-- the block is done --"
# The gate starts and stops workers without waiting, so a block that only looks may be early.
ONLY_LOOKS = "hostagent health"


def exchanges() -> Iterator[tuple[str, str]]:
    """Each block of commands, with the output that the page shows under it."""
    blocks = manual.blocks(cli.ROOT / "docs/tutorial.md")
    for block, following in itertools.pairwise([*blocks, manual.Block("", "")]):
        if block.language == "sh":
            yield block.text, following.text if following.language == "text" else ""


def shows(printed: str, shown: str) -> bool:
    """The page's lines come in that order. Other hardware adds lines, and widens the columns."""

    def lines(text: str) -> list[str]:
        text = re.sub(r"in [\d.]+ s|\d+ take writes", "N", text)
        return [" ".join(line.split()) for line in text.splitlines() if line not in ("", "...")]

    left = iter(lines(printed))
    return all(line in left for line in lines(shown))


@contextlib.contextmanager
def throwaway(*arguments: str, tmp_path: Path) -> Iterator["subprocess.Popen[str]"]:
    shell = cli.start(*arguments, stdin=subprocess.PIPE, stderr=subprocess.STDOUT, env={"TMPDIR": str(tmp_path)})
    try:
        yield shell
    finally:
        if shell.poll() is None:
            shell.terminate()
            shell.communicate(timeout=120)


def enter(shell: "subprocess.Popen[str]", commands: str) -> str:
    print(f"{{\n{commands}\n}} </dev/null; echo {DONE}", file=shell.stdin, flush=True)
    return "".join(itertools.takewhile(lambda line: DONE not in line, shell.stdout))


@pytest.mark.long
def test_the_tutorial(boot, tmp_path: Path) -> None:
    boot().destroy()  # skips where no host can boot
    (install, _), (opening, greeting), *middle, (leaving, farewell) = exchanges()
    packages = install.splitlines()[0].removeprefix("sudo apt-get install").split()
    assert set(packages) <= {
        word for path in (cli.ROOT / "tests/packages").iterdir() for word in path.read_text().split()
    }
    with throwaway(*shlex.split(opening.removeprefix("sudo ./run")), tmp_path=tmp_path) as shell:
        assert shows(printed := enter(shell, ":"), greeting), printed
        folder = Path(enter(shell, "command -v ssh")).parent.parent
        assert (folder / "root/etc/hostname").read_text() == "demo\n"
        for commands, shown in middle:
            deadline = time.monotonic() + 180
            while not shows(printed := enter(shell, commands), shown):
                assert commands.startswith(ONLY_LOOKS) and time.monotonic() < deadline, commands + printed
                time.sleep(2)
            assert shown or not printed, commands + printed
        assert shows(shell.communicate(leaving, timeout=120)[0], farewell) and shell.returncode == 0
    assert not folder.exists()


def test_a_closed_terminal_removes_the_host(boot, tmp_path: Path) -> None:
    boot().destroy()
    with throwaway("throwaway", tmp_path=tmp_path) as shell:
        enter(shell, ":")
        folder = Path(enter(shell, "command -v ssh")).parent.parent
        assert (folder / "root").is_dir()
        shell.send_signal(signal.SIGHUP)
        shell.wait(120)
    assert not folder.exists()


def test_a_dry_throwaway_boots_nothing() -> None:
    run = cli.hostagent("--dry", "throwaway", "--release", "13", "--json")
    assert run.json == {"schema": 1, "host": "demo", "release": "trixie"} and "Would boot" in run.stderr

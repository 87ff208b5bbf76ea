import io
import os
import pty

from hypothesis import given
from hypothesis import strategies as st

from hostagent.agent.engine.events import Change, Output, StepStarted
from hostagent.base.terminal import Terminal, plain
from hostagent.controller.report.terminal.progress import ProgressView


def test_a_terminal_gets_live_progress_and_a_log_gets_plain_lines(monkeypatch):
    def play(stream, wait):
        with ProgressView(Terminal(stream), ["bot"], planning=False, verbose=False) as progress:
            progress("bot", StepStarted("packages", step="packages"))
            progress("bot", Output("Unpacking [bold]git", step="packages"))
            wait()
            progress("bot", Change("install \x1b[2Jgit", step="packages"))

    play(log := io.StringIO(), lambda: None)
    assert log.getvalue() == "bot  changed  packages: install git\n"

    monkeypatch.setenv("TERM", "xterm")
    screen, device = pty.openpty()

    def wait_for_the_live_line():
        shown = b""
        while b"Unpacking [bold]git" not in shown:
            shown += os.read(screen, 4096)

    with open(device, "w") as terminal:
        play(terminal, wait_for_the_live_line)
        assert b"install git" in os.read(screen, 1 << 16)
    os.close(screen)


@given(st.text())
def test_a_hosts_text_puts_no_control_code_on_the_terminal(text):
    assert not set(plain(f"{text}\x1b]0;title\x07\r\x9b")) & set("\x1b\x07\r\x9b\x08")

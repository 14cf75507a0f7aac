"""The progress bar, on a pseudo-terminal."""

import os
import pty
import re
import select
import termios

import pytest
from system.processes import ENDLESS

FIGURES = [r"rounds?/s", r"clients?/s", r"(?i)acc", r"(?i)left|eta\b"]


class Terminal:
    def __init__(self):
        self.screen, self.device = pty.openpty()
        termios.tcsetwinsize(self.device, (24, 160))
        self.received = b""

    def read(self):
        """All that has been written so far."""
        while select.select([self.screen], [], [], 0)[0]:
            self.received += os.read(self.screen, 1 << 16)
        return self.received.decode(errors="replace")

    def redrawn_lines(self):
        """Text written after a return to the start of the same line."""
        return re.findall(r"\r([^\r\n]+)", self.read())


@pytest.fixture
def terminal():
    terminal = Terminal()
    yield terminal
    os.close(terminal.screen)
    os.close(terminal.device)


def test_bar_redraws_in_place_with_rates_accuracy_and_time_left(experiment, start, terminal):
    args = ("run", experiment, "--out", experiment.parent / "out", "--device", "cpu", *ENDLESS)
    process = start(*args, stderr=terminal.device, env=os.environ | {"TERM": "xterm"})

    def full_bars():
        return {bar for bar in terminal.redrawn_lines() if all(re.search(f, bar) for f in FIGURES)}

    try:
        process.wait_until(lambda: len(full_bars()) >= 2, "two states of a bar with every figure")
    finally:
        print(terminal.read()[-1000:])  # Shown if the test fails.
    process.press_ctrl_c()
    assert process.wait() == 130

    # The shell's prompt must find the cursor visible, and on a line of its own.
    text = terminal.read()
    assert text.rfind("\x1b[?25h") >= text.rfind("\x1b[?25l")
    assert re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", text).endswith("\n")

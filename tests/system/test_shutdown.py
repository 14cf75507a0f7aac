"""However a run ends, it does not hang and leaves no worker behind."""

import os
import signal

import pytest
from support import Run, assert_mentions, error_line
from system.processes import ENDLESS, is_alive, wait_for


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def running(experiment, start, out):
    options = ("--device", "cpu", "--workers", 2, "--threads", 1)
    return start("run", experiment, "--out", out, *options, *ENDLESS)


@pytest.fixture
def workers(running, out):
    """The child processes of a run that is under way."""
    running.wait_for_round(out)
    children = running.children()
    assert len(children) == 2
    return children


def wait_until_gone(workers):
    wait_for(lambda: not any(map(is_alive, workers)), "the workers to end")


@pytest.mark.parametrize("whole_group", [True, False], ids=["ctrl_c", "only_the_parent"])
def test_interrupt(running, workers, out, whole_group):
    if whole_group:
        running.press_ctrl_c()
    else:
        running.popen.send_signal(signal.SIGINT)
    assert running.wait() == 130, running.output
    wait_until_gone(workers)
    rounds = [row["round"] for row in Run(out, running.output).metrics]
    assert rounds == list(range(1, len(rounds) + 1))


def test_interrupt_while_workers_start(running):
    children = running.wait_until(running.children, "a child process")
    running.press_ctrl_c()
    assert running.wait() == 130, running.output
    wait_until_gone(children)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "term"])
def test_death_of_the_parent(running, workers, number):
    running.popen.send_signal(number)
    assert running.wait() != 0
    wait_until_gone(workers)


@pytest.mark.parametrize("victim", [0, 1])
def test_killed_worker_fails_the_run(running, workers, victim):
    os.kill(workers[victim][0], signal.SIGKILL)
    assert running.wait() == 1, running.output
    assert_mentions(error_line(running.output), "worker")
    wait_until_gone(workers)

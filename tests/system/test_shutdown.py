"""However a run ends, it does not hang and leaves no worker behind."""

import os
import signal
import time

import pytest
from support import Run, assert_mentions
from system.faults import endless_client
from system.processes import ENDLESS, is_alive, rows_in, wait_for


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


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["int", "term"])
@pytest.mark.parametrize("send", [os.killpg, os.kill], ids=["whole_group", "only_the_parent"])
def test_interrupt_saves_every_round_that_is_done(running, workers, out, send, number):
    send(running.popen.pid, number)
    assert running.wait() == 130, running.output
    wait_until_gone(workers)
    result = Run(out, running.output)
    last = result.checkpoints[-1]
    assert [row["round"] for row in result.metrics] == list(range(1, last + 1))
    assert_mentions(result.stderr, f"stopped, with a checkpoint after round {last}")
    assert "warning" not in result.stderr


def test_second_interrupt_does_not_wait_for_the_round(start, tmp_path, out):
    process = start("run", endless_client(tmp_path), "--out", out, "--device", "cpu")
    process.wait_until(process.group_sizes, "the start")
    children = process.children()
    process.press_ctrl_c()
    time.sleep(0.5)
    assert process.popen.poll() is None, process.output
    process.press_ctrl_c()
    # The first alone would take 5 seconds.
    assert process.popen.wait(3) == 130
    wait_until_gone(children)


def test_interrupt_while_workers_start(running):
    children = running.wait_until(running.children, "a child process")
    running.press_ctrl_c()
    assert running.wait() == 130, running.output
    wait_until_gone(children)


def test_death_of_the_parent(running, workers):
    running.popen.kill()
    assert running.wait() != 0
    wait_until_gone(workers)


@pytest.mark.parametrize("victim", [0, 1])
def test_killed_worker_is_replaced_and_its_successor_ends_too(running, workers, out, victim):
    os.kill(workers[victim][0], signal.SIGKILL)
    running.announced(r"warning: .*(worker \d).*going on from round 1")
    running.wait_until(lambda: running.group_sizes()[1:][-1:] == [2], "two workers again")
    running.wait_for_round(out, rows_in(out) + 1)
    successors = running.children()
    assert len(successors) == 2
    assert set(successors) & set(workers) == {workers[1 - victim]}
    running.press_ctrl_c()
    assert running.wait() == 130, running.output
    wait_until_gone(successors)

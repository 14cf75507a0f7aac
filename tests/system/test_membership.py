"""Workers and coordinators that come and go during a service's runs."""

import math
import resource
import signal

import pytest
from support import (
    Run,
    assert_mentions,
    assert_same_results,
    error_line,
    parse_json,
    run,
)
from system.faults import endless_client
from system.processes import ANY_PORT, cpu_seconds, rows_in

POISON = "the same work has ended 3 workers in a row"


def test_a_new_worker_joins_at_a_round_boundary(service, start, heavy, undisturbed):
    service.add_workers(1)
    submit = start(*service.submit_command(heavy, "out"), "--set", "checkpoint.every=0")
    submit.wait_for_round(service.folder / "out")
    # However slowly the second starts, the run is not over by then.
    service.workers[0].popen.send_signal(signal.SIGSTOP)
    service.add_workers(1)
    service.workers[0].popen.send_signal(signal.SIGCONT)
    assert submit.wait() == 0, submit.output
    assert submit.group_sizes() == [1, 2]
    assert "warning" not in submit.output
    result = Run(service.folder / "out", submit.output)
    assert_same_results(result, undisturbed)
    # Both worked, and no round was played again.
    joined = result.checkpoints[0]
    clients = [worker["clients"] for worker in result.summary["workers"]]
    assert joined > 0
    assert min(clients) > 0
    assert sum(clients) == sum(row["clients"] for row in result.metrics[joined:])


def test_a_run_that_loses_its_last_worker_waits(service, heavy, undisturbed):
    service.add_workers(1)
    number = service.enqueue(heavy)
    service.coordinator.wait_for_round(service.folder_of(number), 12)
    service.workers[0].kill()
    status = service.wait_for_status(number, lambda status: status["detail"], "the detail")
    assert (status["workers"], status["detail"]) == (0, "waiting for a worker: none is attached")
    service.add_workers(1)
    assert_same_results(service.result(number), undisturbed)


def test_a_worker_that_cannot_write_its_cache_leaves_and_fails_no_run(service, experiment):
    service.add_workers(2)
    full = service.workers[0]
    resource.prlimit(full.popen.pid, resource.RLIMIT_FSIZE, (1000, 1000))
    assert_same_results(service.submit(experiment, "out"), run(experiment))
    assert full.wait() == 1
    assert_mentions(error_line(full.output), "cannot write")


def test_work_that_kills_fails_its_run_and_the_service_goes_on(service, experiment, tmp_path):
    service.add_workers(4)
    for worker in service.workers:
        limit = math.ceil(cpu_seconds(worker.popen.pid) + 0.5)
        resource.prlimit(worker.popen.pid, resource.RLIMIT_CPU, (limit, limit))
    failed = service.submit(endless_client(tmp_path), "failed", "--max-workers", 1, status=1)
    assert_mentions(error_line(failed.stderr), POISON)
    status = service.status()
    assert len(status["workers"]) == 1
    assert status["runs"][0]["state"] == "failed"
    assert POISON in status["runs"][0]["detail"]
    assert POISON in error_line(service.ask("watch", 1, status=1).stderr)
    assert len(service.submit(experiment, "next").metrics) == 4


def test_run_says_what_ended_its_workers(tmp_path):
    def limit_cpu():
        resource.setrlimit(resource.RLIMIT_CPU, (2, 2))

    result = run(endless_client(tmp_path), "--threads", 1, status=1, preexec_fn=limit_cpu)
    assert result.stderr.count("going on from round 1") == 2
    assert_mentions(error_line(result.stderr), POISON, "signal 9")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "term"])
def test_a_coordinator_takes_up_its_runs_again(
    service, start, heavy, undisturbed, experiment, number
):
    service.add_workers(1)
    done = service.submit(experiment, "done")
    service.workers[0].kill()
    service.wait_for_workers(0)
    running, cancelled, queued = (service.enqueue(path) for path in (heavy, heavy, experiment))
    service.ask("cancel", cancelled)
    watch = start("watch", running, *service.access(), "--json")
    watch.wait_until(lambda: watch.output, "the news")
    service.start_worker()
    stopped = Run(service.folder_of(running), "")
    service.coordinator.wait_for_round(stopped.out, 12)
    service.coordinator.popen.send_signal(number)
    service.coordinator.wait()
    left = len(undisturbed.metrics) - stopped.checkpoints[-1]
    assert 0 < left < len(undisturbed.metrics)
    if number == signal.SIGTERM:
        assert stopped.checkpoints[-1] == rows_in(stopped.out)

    service.start_coordinator()
    assert watch.wait() == 0, watch.output
    events = [parse_json(line) for line in watch.output.splitlines() if line.startswith("{")]
    rounds = [event["round"] for event in events if event["event"] == "round"]
    assert rounds == sorted(set(rounds))
    assert events[-1]["event"] == "ended"
    assert_same_results(service.result(running), undisturbed)
    assert_same_results(service.result(queued), done)
    assert_same_results(service.result(1), done)
    assert service.coordinator.scrape()["fedflock_rounds_total"] == left + 4
    states = [status["state"] for status in service.status()["runs"]]
    assert states == ["done", "done", "cancelled", "done"]
    assert service.enqueue(experiment) == 5


def test_a_worker_follows_the_credentials_file_to_a_new_address(service, start, experiment):
    worker = start("worker", "--credentials", service.credentials, "--device", "cpu")
    service.wait_for_workers(1)
    service.coordinator.kill()
    service.credentials.unlink()
    service.start_coordinator(ANY_PORT)
    assert len(service.submit(experiment, "out").metrics) == 4
    assert [attached["pid"] for attached in service.status()["workers"]] == [worker.popen.pid]

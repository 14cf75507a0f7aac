"""The service's queue, as `submit`, `status`, `watch`, `cancel` and `fetch` show it."""

import shutil
import time
from datetime import datetime

from support import (
    assert_mentions,
    assert_same_results,
    error_line,
    files_of,
    parse_json,
    run,
)
from system.processes import ENDLESS, rows_in

NO_WORKER = "waiting for a worker: none is attached"


def events_of(text):
    return [parse_json(line) for line in text.splitlines()]


def states(service):
    return [status["state"] for status in service.status()["runs"]]


def test_a_run_waits_for_a_worker_and_says_so(service, experiment, start):
    submitted = parse_json(service.ask("submit", experiment, "--name", "a try", "--json").stdout)
    assert (submitted["run"], submitted["name"]) == (1, "a try")
    waiting = service.wait_for_status(1, lambda status: status["detail"], "the detail")
    assert abs(datetime.fromisoformat(waiting["submitted"]).timestamp() - time.time()) < 600
    expected = {"run": 1, "name": "a try", "rounds": 4, "submitted": waiting["submitted"]}
    assert waiting == expected | {"state": "queued", "round": 0, "workers": 0, "detail": NO_WORKER}
    assert_mentions(service.ask("status").stdout, "a try", "queued", NO_WORKER)
    watch = start("watch", 1, *service.access(), "--json")
    watch.wait_until(lambda: NO_WORKER in watch.output, "the news")

    service.add_workers(1, threads=2)
    assert watch.wait() == 0, watch.output
    events = events_of(watch.output)
    assert [event["event"] for event in events] == ["news", "started", *["round"] * 4, "ended"]
    result = service.fetch(1, "fetched")
    assert [event | {"event": 0} for event in events[2:6]] == [
        row | {"event": 0} for row in result.metrics
    ]
    assert_same_results(result, run(experiment))

    status = service.status()
    assert status["runs"] == [expected | {"state": "done", "round": 4, "workers": 0, "detail": ""}]
    (worker,) = status["workers"]
    assert worker.pop("device_name")
    assert worker.pop("peer_port") > 0
    pid = service.workers[0].popen.pid
    assert worker == {"host": "127.0.0.1", "pid": pid, "device": "cpu", "threads": 2}


def test_runs_take_turns_and_can_be_cancelled(service, experiment, start):
    service.add_workers(2)
    numbers = [service.enqueue(experiment, *options) for options in (ENDLESS, ENDLESS, ())]
    assert numbers == [1, 2, 3]
    assert service.wait_for_round(1)["workers"] == 2
    assert states(service) == ["running", "queued", "queued"]
    watch = start("watch", 1, *service.access())
    watch.wait_until(watch.group_sizes, "the start")

    never_started = parse_json(service.ask("cancel", 2, "--json").stdout)
    assert (never_started["state"], never_started["round"]) == ("cancelled", 0)
    assert states(service) == ["running", "cancelled", "queued"]
    service.ask("cancel", 1)
    assert watch.wait() != 0
    assert_mentions(watch.output, "cancelled")
    assert_same_results(service.result(3), run(experiment))

    service.ask("cancel", 3)
    assert states(service) == ["cancelled", "cancelled", "done"]
    assert service.fetch(1, "cancelled").metrics


def test_runs_with_a_limit_go_side_by_side(service, experiment):
    service.add_workers(2)
    endless = service.enqueue(experiment, *ENDLESS, "--max-workers", 1)
    beside = service.submit(experiment, "beside", "--max-workers", 1)
    assert len(beside.summary["workers"]) == 1
    assert_same_results(beside, run(experiment))
    status = service.wait_for_round(endless)
    assert (status["state"], status["workers"]) == ("running", 1)


def test_an_unknown_run_is_refused(service, tmp_path):
    for command in (("status",), ("watch",), ("cancel",), ("fetch", "--out", tmp_path / "out")):
        assert_mentions(error_line(service.ask(*command, 77, status=2).stderr), "run 77")


def test_a_run_outlives_its_submitter_and_its_files(service, start, heavy, undisturbed, tmp_path):
    inputs = shutil.copytree(heavy.parent, tmp_path / "inputs")
    service.add_workers(1)
    submit = start(*service.submit_command(inputs / heavy.name, "out"))
    submit.wait_for_round(tmp_path / "out")
    submit.kill()
    shutil.rmtree(inputs)
    assert rows_in(tmp_path / "out") < len(undisturbed.metrics)
    assert_same_results(service.result(1), undisturbed)


def test_a_run_fetched_midway_goes_on_locally(service, heavy, undisturbed):
    service.add_workers(1)
    number = service.enqueue(heavy)
    service.wait_for_round(number, 12)
    midway = service.fetch(number, "midway")
    service.ask("cancel", number)
    result = run(heavy, "--resume", out=midway.out)
    assert_mentions(result.stderr, r"resuming after round [1-9]\d*")
    assert_same_results(result, undisturbed)


def test_fetch_overwrites_no_other_run(service, experiment):
    service.add_workers(1)
    out = service.submit(experiment, "out").out
    service.submit(experiment, "other", "--set", "seed=2")
    before = files_of(out)
    assert str(out) in error_line(service.ask("fetch", 2, "--out", out, status=2).stderr)
    assert files_of(out) == before
    assert parse_json(service.ask("fetch", 1, "--out", out.with_name("again"), "--json").stdout)
    assert files_of(out.with_name("again")) == before

"""The coordinator, workers and `submit` as separate processes."""

import json
import os
import stat

from support import assert_mentions, error_line, fedflock, run, small_experiment
from system.processes import ANY_PORT, ENDLESS


def test_credentials_are_private_and_name_the_address(service):
    assert stat.S_IMODE(service.credentials.stat().st_mode) == 0o600
    credentials = json.loads(service.credentials.read_text())
    assert credentials["address"] == service.address
    assert len(credentials["token"]) >= 16


def test_wrong_credentials_are_refused(service, experiment, tmp_path):
    service.add_workers(1)
    credentials = json.loads(service.credentials.read_text())
    token = credentials["token"]
    credentials["token"] = token[:-1] + ("1" if token.endswith("0") else "0")
    wrong = tmp_path / "wrong.json"
    wrong.write_text(json.dumps(credentials))
    wrong.chmod(0o600)

    for args in (service.worker_command(wrong), service.submit_command(experiment, "out", wrong)):
        message = error_line(fedflock(*args, status=2).stderr)
        assert_mentions(message, "credentials|token")
    samples = service.coordinator.scrape()
    assert (samples["fedflock_workers"], samples["fedflock_rounds_total"]) == (1, 0)
    assert token not in service.coordinator.output + service.workers[0].output


def test_submit_writes_what_run_writes(service, experiment):
    service.add_workers(2)
    for engine in ("native", "torch"):
        local = run(experiment, "--engine", engine)
        remote = service.submit(experiment, f"remote-{engine}", "--engine", engine)
        assert remote.model_bytes == local.model_bytes
        assert sorted(os.listdir(remote.out)) == sorted(os.listdir(local.out))
        assert [row["train_loss"] for row in remote.metrics] == [
            row["train_loss"] for row in local.metrics
        ]
        assert remote.checkpoints == local.checkpoints == [0, 4]
        assert remote.summary["engine"] == engine
        assert len(remote.summary["workers"]) == 2


def test_coordinator_metrics_add_up_over_runs(service, experiment):
    service.add_workers(2)
    rows = service.submit(experiment, "first").metrics + service.submit(experiment, "next").metrics
    expected = {
        "fedflock_rounds_total": 8,
        "fedflock_round_duration_seconds_count": 8,
        'fedflock_round_duration_seconds_bucket{le="+Inf"}': 8,
        "fedflock_clients_trained_total": 8 * 7,
        "fedflock_examples_trained_total": sum(row["examples"] for row in rows),
        "fedflock_workers": 2,
    }
    samples = service.coordinator.scrape()
    assert {name: samples.get(name) for name in expected} == expected


def test_worker_metrics_move_with_its_work(service, experiment):
    service.add_workers(1)
    (worker,) = service.workers
    before = worker.scrape()
    service.submit(experiment, "out")
    risen = [name for name, value in worker.scrape().items() if value > before.get(name, 0)]
    assert any(name.startswith("fedflock_") for name in risen), risen


def test_killed_worker_ends_neither_its_run_nor_the_service(service, experiment, start):
    service.add_workers(2)
    submit = start(*service.submit_command(experiment, "endless"), *ENDLESS)
    out = service.folder / "endless"
    submit.wait_for_round(out)
    service.workers[0].kill()
    submit.announced(r"warning: .*(worker \d).*going on from round 1")
    submit.wait_until(lambda: submit.group_sizes() == [2, 1], "the survivor")
    submit.wait_for_round(out, service.status(1)["round"] + 1)
    assert service.coordinator.scrape()["fedflock_recoveries_total"] == 1
    service.ask("cancel", 1)

    expected = run(experiment).model_bytes
    service.wait_for_workers(1)
    assert service.submit(experiment, "survivor").model_bytes == expected
    service.add_workers(1)
    assert service.submit(experiment, "replaced").model_bytes == expected


def test_refused_experiment_does_not_stop_the_service(service, experiment, tmp_path):
    service.add_workers(1)
    unfit = small_experiment(tmp_path / "unfit", model={"name": "lenet"})  # Too small an image.
    refused = service.submit(unfit, "refused", status=2)
    assert error_line(refused.stderr)
    assert not (refused.out / "metrics.jsonl").exists()
    assert len(service.submit(experiment, "out").metrics) == 4


def test_second_coordinator_cannot_share_the_port(service, tmp_path):
    """gRPC's default, SO_REUSEPORT, would let it."""
    addresses = ("--listen", service.address, "--metrics", ANY_PORT)
    done = fedflock("coordinator", "--state", tmp_path / "second", *addresses, status=2)
    assert_mentions(error_line(done.stderr), service.address)


def test_metrics_port_in_use_for_worker(service, busy_address):
    done = fedflock(*service.worker_command(metrics=busy_address), status=2)
    assert_mentions(error_line(done.stderr), busy_address)

"""What a worker reports about its device, and groups of GPU workers."""

import itertools
import json
import signal

import pytest
from support import assert_mentions, assert_models_close, error_line, fedflock, run
from system.processes import ENDLESS

PHASES = {"gather", "train", "reduce", "server_step", "evaluate", "idle"}


def test_the_summary_accounts_for_each_workers_time(experiment, device):
    result = run(experiment, device=device)
    (worker,) = result.summary["workers"]
    phases = worker["phase_seconds"]
    assert set(phases) == PHASES
    assert phases["train"] > 0
    assert phases["evaluate"] > 0
    in_rounds = sum(phases.values()) - phases["evaluate"] - phases["idle"]
    assert in_rounds == pytest.approx(result.summary["totals"]["seconds"])
    busy = phases["train"] + phases["server_step"] + phases["evaluate"]
    assert worker["busy_seconds"] == pytest.approx(busy)
    assert worker["peak_memory_bytes"] > 0
    for transfers in worker["transfers"].values():
        assert len(transfers["bucket_counts"]) == len(transfers["bucket_seconds"]) + 1
        assert (
            (transfers["bytes"] > 0) == (sum(transfers["bucket_counts"]) > 0) == (device != "cpu")
        )


def test_prometheus_agrees_with_the_summary(service, experiment, device):
    service.add_workers(1, device=device)
    (worker,) = service.submit(experiment, "out").summary["workers"]
    samples = service.workers[0].scrape()
    for phase, seconds in worker["phase_seconds"].items():
        name = f'fedflock_worker_phase_seconds_total{{phase="{phase}"}}'
        assert samples[name] == pytest.approx(seconds)
    for direction, transfers in worker["transfers"].items():
        label = f'{{direction="{direction}"}}'
        assert samples[f"fedflock_worker_transfer_bytes_total{label}"] == transfers["bytes"]
        count = samples[f"fedflock_worker_transfer_duration_seconds_count{label}"]
        assert count == sum(transfers["bucket_counts"])
    assert samples["fedflock_worker_memory_bytes"] > 0
    busy = samples["fedflock_worker_device_busy_seconds_total"]
    assert busy == pytest.approx(worker["busy_seconds"])


def test_the_profile_is_one_trace_of_all_processes(experiment, tmp_path):
    trace = tmp_path / "run" / "trace.json"
    run(experiment, "--workers", 2, "--profile", trace, out=trace.parent)
    events = json.loads(trace.read_text())
    names = {event["args"]["name"]: event["pid"] for event in events if event["ph"] == "M"}
    assert set(names) == {"coordinator", "worker 0 on cpu", "worker 1 on cpu"}
    for name, pid in names.items():
        spans = [event for event in events if event["ph"] == "X" and event["pid"] == pid]
        assert {span["name"] for span in spans} == (
            {"assign", "commit"} if name == "coordinator" else PHASES
        )
        assert {span["args"]["round"] for span in spans} == {1, 2, 3, 4}
        for span, following in itertools.pairwise(spans):
            assert 0 <= span["ts"] + span["dur"] <= following["ts"] + 1


def test_a_profile_that_cannot_be_written_is_refused(experiment, tmp_path):
    result = run(experiment, "--profile", tmp_path / "absent" / "trace.json", status=2)
    assert_mentions(error_line(result.stderr), "absent/trace.json")
    assert not (result.out / "metrics.jsonl").exists()


def test_a_tpu_is_refused_with_the_reason(experiment):
    assert_mentions(error_line(run(experiment, device="tpu", status=2).stderr), "LibTorch")


def test_streams_change_no_result(experiment, device):
    expected = run(experiment).model
    for streams in (1, 3):
        result = run(experiment, "--stack", 5, "--streams", streams, device=device)
        assert_models_close(result.model, expected, 1e-4)


@pytest.mark.usefixtures("cuda")
def test_rounds_copy_no_model_to_the_host(experiment):
    def bytes_to_host(rounds):
        options = ("--set", f"rounds={rounds}", "--set", "evaluation.every=0")
        (worker,) = run(experiment, *options, device="cuda:0").summary["workers"]
        return worker["transfers"]["to_host"]["bytes"]

    # The model has over 3,000 bytes.
    assert bytes_to_host(11) - bytes_to_host(1) < 10 * 500


@pytest.mark.usefixtures("cuda")
def test_the_choice_of_streams_is_measured_once(experiment, tmp_path, monkeypatch):
    monkeypatch.setenv("FEDFLOCK_CACHE", str(tmp_path / "cache"))
    for grounds in ("a trial by streams", "measured in an earlier run"):
        assert grounds in run(experiment, "--engine", "torch", device="cuda:0").stderr


@pytest.mark.usefixtures("cuda")
def test_kernels_are_kept_and_a_run_repeats_byte_for_byte(experiment, tmp_path, monkeypatch):
    monkeypatch.setenv("FEDFLOCK_CACHE", str(tmp_path / "cache"))
    first = run(experiment, "--engine", "native", device="cuda:0")
    damaged, *others = (tmp_path / "cache/kernels").iterdir()
    whole = damaged.read_bytes()
    damaged.write_bytes(whole[:-100])
    written = [path.stat().st_mtime_ns for path in others]
    assert run(experiment, device="cuda:0").model_bytes == first.model_bytes
    assert len(damaged.read_bytes()) == len(whole)
    assert [path.stat().st_mtime_ns for path in others] == written


@pytest.mark.usefixtures("cuda")
def test_doctor_measures_copies():
    assert_mentions(fedflock("doctor").stdout, "cuDNN", "NCCL", "1 MB", "5 MB", "10 MB")


@pytest.mark.usefixtures("cuda")
def test_workers_that_share_a_gpu_use_grpc_and_say_so(experiment):
    shared = run(experiment, device="cuda:0,0")
    assert "over gRPC" in shared.stderr
    assert_models_close(shared.model, run(experiment, device="cuda:0").model, 1e-4)


def add_nccl_rank(service):
    """With a host id of its own, NCCL accepts another rank on the same GPU."""
    env = {"NCCL_HOSTID": f"host{len(service.workers)}", "NCCL_SOCKET_IFNAME": "lo"}
    service.add_workers(1, env=env | {"NCCL_IB_DISABLE": "1"}, device="cuda:0")


@pytest.mark.usefixtures("cuda")
def test_two_nccl_ranks_agree_with_one_and_survive_a_death(service, experiment, start):
    expected = run(experiment, device="cuda:0").model
    add_nccl_rank(service)
    add_nccl_rank(service)
    submit = start(*service.submit_command(experiment, "endless"), *ENDLESS)
    submit.wait_for_round(service.folder / "endless")
    assert "with NCCL" in submit.output
    service.workers[1].popen.send_signal(signal.SIGKILL)
    service.workers[1].wait()
    submit.wait_until(lambda: submit.group_sizes() == [2, 1], "the survivor")
    service.wait_for_round(1, service.status(1)["round"] + 1)
    service.ask("cancel", 1)

    add_nccl_rank(service)
    result = service.submit(experiment, "out")
    assert len(result.summary["workers"]) == 2
    assert_models_close(result.model, expected, 1e-4)

"""`fedflock sweep`: a grid of settings and seeds from one file."""

import csv
import itertools
import shutil
import statistics

import pytest
import yaml
from support import (
    ROOT,
    Run,
    assert_mentions,
    assert_same_results,
    blobs,
    error_line,
    fedflock,
    kind,
    run,
    small_gossip,
    write_experiment,
)
from system.processes import ENDLESS, rows_in

LR, SERVER = "client.optimizer.lr", "federated.server_optimizer"
LOCAL = ("--device", "cpu", "--workers", 2, "--threads", 1)


@pytest.fixture
def experiment(tmp_path):
    keys = {
        "rounds": 4,
        "data": {"partition": kind("dirichlet", clients=12, min_examples=2)},
        "model": {"name": kind("mlp", hidden=[8])},
        "client": {"batch_size": 5},
        "federated": {"clients_per_round": 7},
    }
    return write_experiment(tmp_path, keys, blobs(200), blobs(100, seed=1))


class Sweep:
    """An experiment with a `sweep` section added, and the folder of its results."""

    def __init__(self, experiment, out="sweep", **section):
        self.file = experiment.with_name("sweep.yaml")
        self.file.write_text(experiment.read_text() + yaml.safe_dump({"sweep": section}))
        self.out = experiment.with_name(out)
        self.command = ("sweep", self.file, "--out", self.out)

    def run(self, *args, on=LOCAL, **options):
        self.stderr = fedflock(*self.command, *on, *args, **options).stderr
        return self

    def table(self, name):
        with (self.out / name).open(newline="") as file:
            return list(csv.DictReader(file, strict=True))

    @property
    def runs(self):
        return {row["folder"]: Run(self.out / row["folder"], "") for row in self.table("runs.csv")}

    @property
    def untimed_results(self):
        rows = self.table("results.csv")
        return [{key: x for key, x in row.items() if "seconds" not in key} for row in rows]

    def rounds_done(self):
        return [rows_in(folder) for folder in self.out.glob("*/seed-*")]

    def write_times(self):
        return {path: path.stat().st_mtime_ns for path in self.out.glob("*/seed-*/*.*")}


def assert_same_sweeps(actual, expected):
    assert actual.untimed_results == expected.untimed_results
    assert list(actual.runs) == list(expected.runs)
    for ours, theirs in zip(actual.runs.values(), expected.runs.values(), strict=True):
        assert_same_results(ours, theirs)


def assert_summarises(row, runs):
    finals = [result.untimed_metrics[-1] for result in runs]
    assert (row["runs"], row["failed"]) == (str(len(runs)), "0")
    # A gossip run's spread over its nodes is left out.
    for name in (x for x in finals[0] if not x.endswith(("round", "_std", "_min", "_max"))):
        values = [final[name] for final in finals]
        assert float(row[f"{name}_mean"]) == pytest.approx(statistics.mean(values)), name
        assert float(row[f"{name}_std"]) == pytest.approx(statistics.stdev(values)), name


def test_results_are_those_of_separate_runs(experiment):
    rates, servers, seeds = [0.01, 0.1], ["sgd", kind("adam", lr=0.02)], [7, 2, 3]
    sweep = Sweep(experiment, grid={LR: rates, SERVER: servers}, seeds=seeds).run()
    rows, listed = sweep.table("results.csv"), sweep.table("runs.csv")
    assert list(rows[0])[:4] == [LR, SERVER, "runs", "failed"]
    assert [row["state"] for row in listed] == ["done"] * 12
    for row, (rate, server) in zip(rows, itertools.product(rates, servers), strict=True):
        assert (float(row[LR]), yaml.safe_load(row[SERVER])) == (rate, server)
        settings = ("--set", f"{LR}={rate}", "--set", f"{SERVER}={server}")
        alone = {seed: run(experiment, *settings, "--set", f"seed={seed}") for seed in seeds}
        assert_summarises(row, alone.values())
        folders = [x["folder"] for x in listed if (x[LR], x[SERVER]) == (row[LR], row[SERVER])]
        assert {name.split("/")[1]: sweep.runs[name].model_bytes for name in folders} == {
            f"seed-{seed}": result.model_bytes for seed, result in alone.items()
        }


def test_gossip_and_a_count_of_seeds(tmp_path):
    experiment = small_gossip(tmp_path)
    sweep = Sweep(experiment, grid={"gossip.drop": [0.3]}, seeds=2).run("--set", "rounds=3")
    settings = ("--set", "gossip.drop=0.3", "--set", "rounds=3")
    (row,) = sweep.table("results.csv")
    assert_summarises(row, [run(experiment, *settings, "--set", f"seed={n}") for n in (1, 2)])


def test_one_run_has_no_deviation(experiment):
    sweep = Sweep(experiment, grid={LR: [0.1]}, seeds=1).run()
    (row,), (result,) = sweep.table("results.csv"), sweep.runs.values()
    assert float(row["test_loss_mean"]) == result.metrics[-1]["test_loss"]
    assert {x for key, x in row.items() if key.endswith("_std")} == {""}


def test_finished_runs_are_skipped_and_the_grid_may_grow(experiment):
    first = Sweep(experiment, grid={LR: [0.1]}, seeds=2).run()
    written, results = first.write_times(), first.table("results.csv")
    assert len(written) == 2 * 7
    first.run()
    assert (first.write_times(), first.table("results.csv")) == (written, results)

    section = {"grid": {LR: [0.01, 0.1]}, "seeds": 3}
    grown = Sweep(experiment, **section).run()
    assert written.items() < grown.write_times().items()
    assert_same_sweeps(grown, Sweep(experiment, "fresh", **section).run())


def test_a_run_that_stopped_early_is_finished(experiment):
    stop = ("--set", "evaluation.every=1", "--set", "stop={metric: test_loss, target: 100}")
    sweep = Sweep(experiment, seeds=1).run(*stop)
    assert sweep.rounds_done() == [1]
    written = sweep.write_times()
    assert sweep.run(*stop).write_times() == written


def test_runs_of_another_experiment_are_not_taken_as_finished(experiment):
    sweep = Sweep(experiment, grid={LR: [0.1]}, seeds=1).run()
    written = sweep.write_times()
    sweep.run("--set", "client.epochs=2", status=2)
    assert_mentions(sweep.stderr, "client.epochs")
    assert sweep.write_times() == written


def test_killed_sweep_resumes(experiment, start):
    section = {"grid": {LR: [0.01, 0.1]}, "seeds": 2}
    longer = ("--set", "rounds=1000", "--set", "checkpoint.every=50")
    sweep = Sweep(experiment, **section)
    process = start(*sweep.command, *LOCAL, *longer)

    def one_is_finished_and_one_half_done():
        finished = any(sweep.out.rglob("summary.json"))
        return finished and any(150 < done < 700 for done in sweep.rounds_done())

    process.wait_until(one_is_finished_and_one_half_done, "a good moment")
    process.kill()
    files = {path: path.read_text().splitlines() for path in sweep.out.rglob("metrics.jsonl")}
    assert any(150 < len(rows) < 1000 for rows in files.values())

    sweep.run(*longer)
    # A round that was trained again would have taken another time.
    for path, rows in files.items():
        if len(rows) > 150:
            assert path.read_text().splitlines()[:50] == rows[:50]
    assert_same_sweeps(sweep, Sweep(experiment, "undisturbed", **section).run(*longer))


def test_diverged_runs_are_reported_and_the_rest_go_on(experiment):
    sweep = Sweep(experiment, grid={LR: [1e30, 0.1]}, seeds=2)
    for _ in range(2):
        sweep.run()
        assert_mentions(sweep.stderr, "diverged")
        states = [(row["state"], "diverged" in row["detail"]) for row in sweep.table("runs.csv")]
        assert states == [("failed", True)] * 2 + [("done", False)] * 2
        wild, tame = sweep.table("results.csv")
        assert (wild["failed"], wild["test_loss_mean"], wild["test_loss_std"]) == ("2", "", "")
        assert_summarises(tame, list(sweep.runs.values())[2:])


def test_any_other_failure_gives_status_1_once_the_rest_have_run(experiment):
    sweep = Sweep(experiment, grid={LR: [0.1]}, seeds=3).run()
    folders = [result.out for result in sweep.runs.values()]
    for folder in folders:
        shutil.rmtree(folder)
    folders[0].write_text("in the way")
    assert error_line(sweep.run(status=1).stderr)
    assert [row["state"] for row in sweep.table("runs.csv")] == ["failed", "done", "done"]
    assert sweep.table("results.csv")[0]["failed"] == "1"


def test_runs_go_side_by_side(experiment, start):
    sweep = Sweep(experiment, grid={LR: [0.1]}, seeds=3)
    process = start(*sweep.command, *LOCAL, *ENDLESS)
    process.wait_until(lambda: sum(done > 200 for done in sweep.rounds_done()) == 2, "two runs")
    assert sum(map(bool, sweep.rounds_done())) == 2


def test_on_a_service_a_second_sweep_finds_the_runs_of_the_first(service, experiment, start):
    section = {"grid": {LR: [0.01, 0.1]}, "seeds": 2}
    sweep = Sweep(experiment, **section)

    def states():
        return [entry["state"] for entry in service.status()["runs"]]

    first = start(*sweep.command, *service.access())
    first.wait_until(lambda: len(states()) == 4, "four runs in the queue")
    first.kill()
    service.add_workers(2)
    sweep.run(on=service.access())
    assert states() == ["done"] * 4
    assert_same_sweeps(sweep, Sweep(experiment, "local", **section).run())


def test_on_a_service_a_diverged_run_is_told_from_a_failure(service, experiment):
    service.add_workers(1)
    sweep = Sweep(experiment, grid={LR: [1e30, 0.1]}, seeds=1).run(on=service.access())
    assert [row["state"] for row in sweep.table("runs.csv")] == ["failed", "done"]


def test_on_a_service_a_run_whose_folder_was_removed_is_played_again(service, experiment):
    service.add_workers(1)
    first = Sweep(experiment, "first", seeds=1).run(on=service.access())
    shutil.rmtree(service.folder_of(1))
    assert_same_sweeps(Sweep(experiment, "second", seeds=1).run(on=service.access()), first)


def test_odd_values_stay_text_and_stay_in_the_folder(experiment, tmp_path):
    names = ["=1+1.npz", "@a.npz", "-a.npz", "+a.npz", 'a,"b".npz', f"../{tmp_path.name}/train.npz"]
    for name in names[:-1]:
        shutil.copy(tmp_path / "train.npz", tmp_path / name)
    sweep = Sweep(experiment, grid={"data.train": names}, seeds=1).run()
    for table in ("results.csv", "runs.csv"):
        rows = sweep.table(table)
        assert [row["data.train"].removeprefix("'") for row in rows] == names
        assert not any(cell.startswith(tuple("=@+-")) for row in rows for cell in row.values())
    assert len(list(sweep.out.glob("*/seed-1/summary.json"))) == len(names)


@pytest.mark.parametrize(
    ("section", "says"),
    [
        ({"grid": {"client.optimiser.lr": [0.1]}}, "optimiser"),
        ({"grid": {LR: []}}, LR),
        ({"grid": {LR: 0.1}}, LR),
        ({"grid": {LR: [0.1, -1]}}, "-1"),
        ({"grid": {LR: [0.1, 0.1]}}, "twice"),
        ({"grid": [LR]}, "grid"),
        ({"grids": {LR: [0.1]}}, "grids"),
        ({"seeds": []}, "seeds"),
        ({"seeds": 0}, "seeds"),
        ({"seeds": [1, 1]}, "seeds?"),
        ({"seeds": [1, "two"]}, "two"),
        ({"seeds": 10**12}, "10,?000"),
        ({"grid": {"rounds": list(range(1, 102))}, "seeds": 100}, "10,?000"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_input_is_refused_before_any_training(experiment, section, says):
    sweep = Sweep(experiment, **section).run(status=2)
    assert_mentions(error_line(sweep.stderr), "sweep.yaml", says)
    assert not any(sweep.rounds_done())


def test_file_without_a_sweep_is_refused(experiment, tmp_path):
    done = fedflock("sweep", experiment, "--out", tmp_path / "out", *LOCAL, status=2)
    assert_mentions(error_line(done.stderr), "sweep")


def test_example(tmp_path):
    if not (ROOT / "examples/mnist_5k.csv.gz").exists():
        pytest.skip("`make demo` has not put the images in examples/")
    out = tmp_path / "out"
    fedflock("sweep", ROOT / "examples/sweep.yaml", "--out", out, *LOCAL, "--set", "rounds=1")
    assert len({path.read_bytes() for path in out.rglob("model.safetensors")}) == 12

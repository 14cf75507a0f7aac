"""Checkpoints on disk: which are kept, and what damage or a full disk does to a run."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import (
    Run,
    assert_mentions,
    assert_same_results,
    error_line,
    files_of,
    kind,
    run,
    small_experiment,
)


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    return small_experiment(tmp_path_factory.mktemp("original"), rounds=8, checkpoint={"every": 3})


@pytest.fixture(scope="module")
def expected(experiment):
    return run(experiment)


@pytest.fixture
def saved(expected, tmp_path):
    """A copy of that run as it was just before it wrote its results."""
    results = shutil.ignore_patterns("model.safetensors", "summary.json")
    return Run(shutil.copytree(expected.out, tmp_path / "out", ignore=results), "")


def pieces_of(result, after_round):
    """The files that a manifest names by their hashes."""
    manifest = result.manifest(after_round).read_bytes()
    return [
        path for path in result.out.glob("checkpoint/blobs/*") if path.name.encode() in manifest
    ]


def test_only_the_latest_two_are_kept(expected):
    assert expected.checkpoints == [6, 8]
    kept = [expected.manifest(6), expected.manifest(8), *pieces_of(expected, 6)]
    kept += pieces_of(expected, 8)
    folder = expected.out / "checkpoint"
    assert set(files_of(folder)) == {str(path.relative_to(folder)) for path in kept}


def test_checkpoints_change_no_result(experiment, expected):
    for every, kept in ((0, [0, 8]), (1, [7, 8])):
        result = run(experiment, "--set", f"checkpoint.every={every}")
        assert result.checkpoints == kept
        assert_same_results(result, expected)


def cut_off(path):
    os.truncate(path, path.stat().st_size // 2)


def empty(path):
    path.write_bytes(b"")


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("part", "damage"),
    [
        ("manifest", cut_off),
        ("manifest", empty),
        ("manifest", flip_a_bit),
        ("piece", cut_off),
        ("piece", flip_a_bit),
        ("piece", os.unlink),
    ],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(
    experiment, expected, saved, part, damage
):
    damage(saved.manifest(8) if part == "manifest" else pieces_of(saved, 8)[-1])
    result = run(experiment, "--resume", out=saved.out)
    warning = f"warning: the checkpoint {re.escape(str(saved.manifest(8)))} is damaged"
    assert_mentions(result.stderr, warning, "resuming after round 6")
    assert_same_results(result, expected)
    assert result.checkpoints == [6, 8]
    pieces = "checkpoint/blobs/*"
    assert files_of(result.out, pieces) == files_of(expected.out, pieces)


def refusal(experiment, saved):
    before = files_of(saved.out)
    result = run(experiment, "--resume", out=saved.out, status=2)
    assert files_of(saved.out) == before
    return error_line(result.stderr)


def test_no_whole_checkpoint(experiment, saved):
    cut_off(saved.manifest(8))
    pieces_of(saved, 6)[0].unlink()
    assert_mentions(refusal(experiment, saved), "round-000000008", "damaged")


def test_a_later_format_is_refused_and_not_passed_over(experiment, saved):
    manifest = saved.manifest(8)
    manifest.write_bytes(manifest.read_bytes().replace(b"checkpoint 1 ", b"checkpoint 77 ", 1))
    assert_mentions(refusal(experiment, saved), manifest.name, "version 1", 77)


def test_missing_rows_are_not_passed_over(experiment, saved):
    cut_off(saved.out / "metrics.jsonl")
    assert_mentions(refusal(experiment, saved), "metrics.jsonl")


def test_a_cut_off_row_after_the_checkpoint_is_written_again(experiment, expected, saved):
    saved.manifest(8).unlink()
    metrics = saved.out / "metrics.jsonl"
    os.truncate(metrics, metrics.stat().st_size - 20)
    assert_same_results(run(experiment, "--resume", out=saved.out), expected)


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 4 MB, mounted in a namespace of its own and reached through /proc."""
    if shutil.which("unshare") is None:
        pytest.skip("there is no `unshare`")
    disk = tmp_path / "disk"
    disk.mkdir()
    script = 'mount -t tmpfs -o size=4m none "$0" && echo mounted && read -r _'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, disk]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this user cannot mount a tmpfs in a namespace")
        yield Path(f"/proc/{holder.pid}/root{disk}")


@pytest.mark.parametrize(
    ("spare", "every", "failed"),
    [(0, 1, "disk/out"), (2**13, 0, "metrics.jsonl"), (2**16, 1, "checkpoint")],
)
def test_a_full_disk_loses_nothing_that_was_saved(tmp_path, small_disk, spare, every, failed):
    keys = {"model": {"name": kind("mlp", hidden=[200])}, "checkpoint": {"every": every}}
    experiment = small_experiment(tmp_path, rounds=100, **keys)
    out = run(experiment, "--set", "rounds=2", out=small_disk / "out").out
    before = files_of(out / "checkpoint")
    filler = small_disk / "filler"
    filler.write_bytes(bytes(shutil.disk_usage(small_disk).free - spare))

    full = run(experiment, "--resume", out=out, status=1)
    assert_mentions(error_line(full.stderr), failed, "No space left on device")
    assert files_of(out / "checkpoint") == before

    filler.unlink()
    result = run(experiment, "--resume", out=out)
    assert_mentions(result.stderr, "resuming after round 2")
    assert_same_results(result, run(experiment))

"""Methods that are written in Python do what they say, and what the built-in ones do."""

import inspect
import re
import signal

import fedflock
import numpy as np
import pytest
import torch
from oracle.methods.cases import NORMED, SIGN_FLIPS, WIDE, MethodCase
from support import ENGINES, ROOT, Run, assert_same_results, kind, regression, small_gossip
from system.processes import rows_in, wait_for
from torch.nn import functional

SETUPS = {
    name: dict(zip([f[2:] for f in flags[::2]], flags[1::2], strict=True))
    for name, flags in ENGINES.items()
}
EVERY_ENGINE = pytest.mark.parametrize("setup", SETUPS)
GOSSIP = {"timing": "async", "delay": kind("uniform", max=15), "protocol": "push_pull"}


@pytest.fixture
def twins(example, tmp_path):
    """By example: its method, and what writes its experiment without or with the built-in one."""

    def federated(own, built_in, **options):
        return lambda with_it, **changes: MethodCase(
            own | built_in if with_it else own, **options
        ).write(tmp_path / str(with_it), **changes)

    def gossip(with_it, **changes):
        merge = {"merge": kind("limited", max_age_gap=9)} if with_it else {}
        return small_gossip(tmp_path / str(with_it), gossip=GOSSIP | merge, **changes)

    return {
        "scaffold": (
            example("scaffold").Scaffold(),
            federated({}, {"algorithm": "scaffold"}, layers=NORMED),
        ),
        "krum": (
            example("krum").Krum(2),
            federated(
                {}, {"aggregator": kind("krum", attackers=2)}, sections=SIGN_FLIPS, layers=WIDE
            ),
        ),
        "limited_merge": (example("limited_merge").LimitedMerge(9), gossip),
    }


EXAMPLES = pytest.mark.parametrize("name", ["scaffold", "krum", "limited_merge"])


def assert_close(result, expected):
    torch.testing.assert_close(result.state_dict, expected.state_dict, rtol=0, atol=1e-5)
    columns = ["train_loss", "test_loss", "bytes_sent"]
    np.testing.assert_allclose(
        result.metrics[columns], expected.metrics[columns], rtol=0, atol=1e-5
    )


@EXAMPLES
def test_an_example_matches_the_built_in_method(twins, served, name):
    assert len((ROOT / f"examples/python/{name}.py").read_text().splitlines()) < 50
    method, write = twins[name]
    fedflock.export_method(method, "method.zip")
    plain = fedflock.run(write(False), **served)
    for setup in SETUPS.values():
        result = fedflock.run(write(False), method="method.zip", **setup, **served)
        assert_close(result, fedflock.run(write(True), **setup, **served))
        assert abs(result.metrics.test_loss.iloc[-1] - plain.metrics.test_loss.iloc[-1]) > 1e-3


@EXAMPLES
def test_an_example_in_a_yaml_file_survives_a_killed_worker(twins, tmp_path, service, name):
    method, write = twins[name]
    fedflock.export_method(method, tmp_path / "method.zip")
    path = write(False, method="../method.zip", rounds=150, checkpoint={"every": 7})
    expected = service.submit(path, f"{name}-alone", "--max-workers", 1)
    number = service.enqueue(path)
    wait_for(lambda: rows_in(service.folder_of(number)) > 8, "a checkpoint", interval=0.0005)
    victim = service.workers.pop()
    victim.popen.send_signal(signal.SIGKILL)
    result = service.result(number)
    victim.wait()
    service.add_workers(1)
    assert result.summary["workers_from_round"] > 1
    assert_same_results(Run(result.out, ""), expected)


class Reordered(fedflock.Method):
    """FedProx with server momentum, through functions that are not element-wise."""

    velocity = fedflock.ServerState()

    def correct(self, gradient, weights, start):
        return (gradient.flip(0) + 0.7 * (weights - start).flip(0)).flip(0)

    def server_step(self, weights, update, velocity):
        velocity = torch.stack([0.5 * velocity, update]).sum(0)
        return {"weights": weights - velocity, "velocity": velocity}


@EVERY_ENGINE
def test_own_steps_match_fedprox_with_server_momentum(tmp_path, served, setup):
    built_in = {"algorithm": kind("fedprox", mu=0.7), "server_optimizer": kind("sgd", momentum=0.5)}
    expected = fedflock.run(MethodCase(built_in, layers=NORMED).write(tmp_path), **served)
    path = MethodCase({}, layers=NORMED).write(tmp_path)
    assert_close(fedflock.run(path, method=Reordered(), **SETUPS[setup], **served), expected)


class Ramp(fedflock.Method):
    """It needs the model's size as a Python number."""

    def send(self, start):
        return start - torch.tensor(range(len(start)))


@EVERY_ENGINE
def test_a_vector_is_in_the_order_of_the_parameters(tmp_path, served, setup):
    case = MethodCase({}, layers=NORMED)
    result = fedflock.run(case.write(tmp_path, rounds=1), method=Ramp(), **SETUPS[setup], **served)
    values = torch.cat(
        [result.state_dict[name].flatten() for name, _ in case.start.named_parameters()]
    )
    torch.testing.assert_close(values, torch.arange(len(values)).float())


class Counting(fedflock.Method):
    """The model becomes a record of what the functions were given."""

    visits = fedflock.ClientState(shape=(), initial=10)
    totals = fedflock.Message(shape=(3,), combine="sum")
    typical = fedflock.Message(shape=())
    calls = fedflock.ServerState(shape=(), initial=100)

    def send(self, visits, steps, examples, lr, round):
        return {
            "visits": visits + 1,
            "totals": torch.stack([visits, steps, lr * round]),
            "typical": examples,
        }

    def aggregate(self, updates, shares):
        return updates[0] * 0 + shares[-1]

    def server_step(self, update, totals, typical, calls, cohort, clients):
        numbers = torch.stack([typical, calls, cohort, clients, update[0]])
        return {"weights": torch.cat([totals, numbers]), "calls": calls + 1}


@EVERY_ENGINE
def test_functions_get_what_their_arguments_name(tmp_path, served, setup):
    client = {"batch_size": 2, "optimizer": kind("sgd", lr=0.001)}
    path = regression(
        tmp_path, np.zeros((8, 8)), [0] * 8, [0] * 3 + [1] * 5, rounds=3, client=client
    )
    result = fedflock.run(path, method=Counting(), **SETUPS[setup], **served)
    expected = [2 * 12, 2 + 3, 2 * 0.003, (3 * 3 + 5 * 5) / 8, 102, 2, 2, 5 / 8]
    assert result.state_dict["0.weight"][0].tolist() == pytest.approx(expected, abs=1e-5)
    assert result.metrics.bytes_sent[0] == 2 * 4 * (8 + 8 + 4)


class Random(fedflock.Method):
    def send(self, noise, uniform):
        return torch.where(uniform < 0.25, noise, 0)


def test_random_values_come_from_the_seed_on_every_engine(tmp_path, served):
    path = regression(tmp_path, np.zeros((2, 20_000)), [0, 0], [0, 1])
    fedflock.export_method(Random(), "method.zip")
    runs = [fedflock.run(path, method="method.zip", **setup, **served) for setup in SETUPS.values()]
    weights = runs[0].state_dict["0.weight"]
    assert (weights == 0).float().mean() == pytest.approx(0.75**2, abs=0.02)
    assert weights.var() == pytest.approx(0.25 / 2, rel=0.07)
    for other in runs[1:]:
        torch.testing.assert_close(other.state_dict["0.weight"], weights)


class Fragile(fedflock.Method):
    seen = fedflock.Message(shape=(), combine="sum")
    inverse = fedflock.ClientState(shape=())

    def send(self, examples):
        return {"seen": examples, "inverse": 1 / (examples - 2)}

    def server_step(self, update, seen):
        return update - seen


@EVERY_ENGINE
def test_a_client_whose_results_are_not_finite_counts_for_nothing(tmp_path, served, setup):
    path = regression(tmp_path, [1] * 3, [5, 9, 9], [0, 1, 1])
    result = fedflock.run(path, method=Fragile(), **SETUPS[setup], **served)
    assert (result.state_dict["0.weight"].item(), result.metrics.diverged_clients[0]) == (6, [1])


class Cancelling(fedflock.Method):
    small = fedflock.Message(shape=(), combine="sum")
    large = fedflock.Message(shape=(), combine="sum")

    def send(self, examples):
        sign = 2 * examples - 3
        return {"small": sign * 2.0**10, "large": sign * 2.0**22}

    def server_step(self, update, small, large):
        return update + small + large


def test_messages_that_need_different_ranges_end_their_round(tmp_path, served):
    path = regression(tmp_path, [1] * 3, [6, 9, 9], [0, 1, 1])
    assert fedflock.run(path, method=Cancelling(), **served).state_dict["0.weight"].item() == 8


class Smoothed(fedflock.Method):
    class_weights = torch.tensor([1.0, 2.0, 0.5])

    def loss(self, output, target):
        return functional.cross_entropy(
            output, target, self.class_weights, reduction="none", label_smoothing=0.1
        )

    def metric_top2(self, output, target):
        return (output.topk(2).indices == target[:, None]).any(1)


@EVERY_ENGINE
def test_a_loss_and_a_metric_match_pytorch(tmp_path, served, setup):
    case, method = MethodCase({"clients_per_round": "all"}), Smoothed()
    path = case.write(tmp_path, rounds=1, client={"batch_size": "full"})
    result = fedflock.run(path, method=method, **SETUPS[setup], **served)
    (x, y), (test_x, test_y) = ([torch.from_numpy(d[k]) for k in "xy"] for d in case.data)
    loss = method.loss(case.start(x), y).mean()
    loss.backward()
    torch.optim.SGD(case.start.parameters(), lr=0.1).step()
    torch.testing.assert_close(result.state_dict, dict(case.start.state_dict()), rtol=0, atol=1e-6)
    top2 = method.metric_top2(case.start(test_x), test_y).float().mean()
    assert result.metrics.loc[0, ["train_loss", "test_top2"]].tolist() == pytest.approx(
        [loss.item(), top2.item()]
    )


class Missed(fedflock.Method):
    def metric_missed(self, output, target):
        return 1 - output.softmax(1).gather(1, target[:, None])[:, 0]


def test_stopping_on_a_metric_needs_its_direction(tmp_path, served):
    def run_with(**direction):
        stop = {"metric": "test_missed"} | direction
        path = MethodCase({"clients_per_round": "all"}).write(tmp_path, rounds=3, stop=stop)
        return fedflock.run(path, method=Missed(), **served)

    with pytest.raises(fedflock.BadInput, match="lower_is_better"):
        run_with()
    for lower, best_of in ((True, min), (False, max)):
        result = run_with(lower_is_better=lower)
        assert result.metrics["test_missed"].nunique() == 3
        assert result.summary["best"]["value"] == best_of(result.metrics["test_missed"])


class Huber(fedflock.Method):
    def loss(self, output, target):
        return functional.huber_loss(output, target, reduction="none").mean(1)


def test_a_loss_takes_real_targets(tmp_path, served):
    result = fedflock.run(regression(tmp_path, [1, 1], [7, 0.5], [0, 0]), method=Huber(), **served)
    assert result.state_dict["0.weight"].item() == pytest.approx(0.5 * (1 + 0.5) / 2)


class Branching(fedflock.Method):
    def send(self, update):
        if update.norm() > 1:  # here: torch.where
            return update / 2
        return update


class Drawing(fedflock.Method):
    def send(self, update):
        doubled = 2 * update
        return doubled + torch.randn_like(update)  # here: `noise`


class Masking(fedflock.Method):
    def send(self, update):
        return update * update[update > 0].mean()  # here: by a mask


class ToNumpy(fedflock.Method):
    def aggregate(self, updates):
        return torch.from_numpy(np.median(updates.numpy(), 0))  # here: numpy


class Looping(fedflock.Method):
    def aggregate(self, updates):  # here: loop over rows
        return sum(update for update in updates)


class ByParity(fedflock.Method):
    def aggregate(self, updates):  # here: other sizes
        return updates[0] if updates.shape[0] % 2 else updates[1]


class Misspelt(fedflock.Method):
    def send(self, updte):  # here: did you mean `update`
        return updte


class MisspeltFunction(fedflock.Method):
    def agregate(self, updates):  # here: did you mean `aggregate`
        return updates[0]


class WrongShape(fedflock.Method):
    def aggregate(self, updates):  # here: expected the shape
        return updates.mean(1)


class Reduced(fedflock.Method):
    def loss(self, output, target):  # here: one value for each example
        return functional.cross_entropy(output, target)


class Remembering(fedflock.Method):
    last = None

    def server_step(self, update):  # here: sets `self.last`
        self.last = update
        return update


class ThroughSelf(fedflock.Method):
    velocity = fedflock.ServerState()

    def server_step(self, update):
        return update + self.velocity  # here: as an argument


class Trespassing(fedflock.Method):
    total = fedflock.ServerState()

    def send(self, update):  # here: cannot return `total`
        return {"total": update}


@pytest.mark.parametrize(
    "method",
    [
        Branching,
        Drawing,
        Masking,
        ToNumpy,
        Looping,
        ByParity,
        Misspelt,
        MisspeltFunction,
        WrongShape,
        Reduced,
        Remembering,
        ThroughSelf,
        Trespassing,
    ],
)
def test_an_error_points_at_the_users_line(tmp_path, method):
    lines, first = inspect.getsourcelines(method)
    ((number, words),) = [
        (first + i, line.split("# here: ")[1].strip())
        for i, line in enumerate(lines)
        if "# here" in line
    ]
    with pytest.raises(
        fedflock.BadInput, match=rf"test_own_methods\.py:{number}: .*{re.escape(words)}"
    ):
        fedflock.run(MethodCase({}).write(tmp_path), method=method())


class ForLargeCohorts(fedflock.Method):
    def aggregate(self, updates):
        return updates[0] if updates.shape[0] > 20 else updates[1]


class Exploding(fedflock.Method):
    def server_step(self, update):
        return update / 0


@pytest.mark.parametrize(
    ("method", "words"),
    [
        (ForLargeCohorts, "at least 21 rows of `updates`, and got 7"),
        (Exploding, "not finite in `update`"),
    ],
)
def test_a_run_fails_where_a_function_does_not_hold(tmp_path, served, method, words):
    with pytest.raises(fedflock.RunFailed, match=words):
        fedflock.run(MethodCase({}).write(tmp_path), method=method(), **served)


def test_a_method_that_does_not_suit_the_experiment_is_refused(tmp_path, example):
    fedflock.export_method(example("scaffold").Scaffold(), "scaffold.zip")
    fedflock.export_method(Reordered(), "sized.zip", size=12)
    fedflock.export_method(Reordered(), "weights.zip")
    (tmp_path / "text.zip").write_text("def send(): ...")
    privacy = {"privacy": {"clip": 1, "noise_multiplier": 1}}
    for name, federated, sections, words in [
        ("scaffold", {}, privacy, "without noise"),
        ("scaffold", {"algorithm": "fednova"}, {}, "build on `fedavg`"),
        ("sized", {}, {}, "size=206"),
        ("weights", {"server_optimizer": "adam"}, {}, "returns the weights itself"),
        ("text", {}, {}, "export_method"),
    ]:
        with pytest.raises(fedflock.BadInput, match=words):
            fedflock.run(MethodCase(federated, sections).write(tmp_path), method=f"{name}.zip")
    with pytest.raises(fedflock.BadInput, match="federated run"):
        fedflock.run(small_gossip(tmp_path), method="scaffold.zip")

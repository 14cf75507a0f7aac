"""A case for each method, on uneven clients, and for combinations that must work together."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from oracle.case import ORACLE_TOLERANCE, assert_metrics_close
from oracle.methods.simulator import Simulation
from oracle.models import build, randomize, state_arrays
from support import assert_models_close, blobs, kind, write_experiment

SHAPE = (1, 5, 5)
SIZES = (11, 4, 7, 19, 2, 14, 6, 10, 3, 8, 15, 5)


def dense(width, classes=3):
    return [
        "flatten",
        kind("linear", out_features=width),
        "tanh",
        kind("linear", out_features=classes),
    ]


# The robust rules cut it into two blocks, so that two workers each hold a part of every update.
WIDE = dense(90)
NORMED = [
    kind("conv2d", out_channels=3, kernel_size=3, bias=False),
    "batch_norm2d",
    "tanh",
    *dense(7),
]
MOMENTUM = {"optimizer": kind("sgd", lr=0.05, momentum=0.6, weight_decay=0.01)}
OWN_TESTS = {"data": {"local_test": "own"}}
PHONES = {
    "examples_per_second": kind("lognormal", median=5, sigma=0.8),
    "download_bytes_per_second": 4000,
    "upload_bytes_per_second": kind("uniform", min=500, max=3000),
}
COMING_AND_GOING = {"availability": kind("exponential", mean_online=25, mean_offline=20)}
SIGN_FLIPS = {"attack": kind("flip_sign", fraction=0.25, factor=4)}


@dataclass
class MethodCase:
    federated: dict
    sections: dict = field(default_factory=dict)
    client: dict = field(default_factory=dict)
    layers: list = field(default_factory=lambda: dense(7))
    private: tuple = ()  # The modules that `federated` makes private.
    # Names of counts, each of which must be above zero in some round.
    must_count: tuple = ()
    seed: int = 1

    @property
    def classes(self):
        return self.layers[-1]["out_features"]

    @property
    def keys(self):
        client = {"epochs": 2, "batch_size": 4, "shuffle": False, "optimizer": kind("sgd", lr=0.1)}
        return {
            "seed": self.seed,
            "rounds": 5,
            "data": {},
            "model": {"layers": self.layers},
            "client": client | self.client,
            "federated": {"clients_per_round": 7} | self.federated,
            "evaluation": {"every": 1},
        } | self.sections

    def examples(self, sizes, seed):
        ids = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes)) * 3, sizes))
        return blobs(len(ids), SHAPE, self.classes, seed) | {"client": ids}

    @cached_property
    def data(self):
        return self.examples(SIZES, 0), self.examples([size - 1 for size in SIZES[::-1]], 5)

    @cached_property
    def start(self):
        torch.manual_seed(0)
        return randomize(build(self.keys["model"], SHAPE, self.classes))

    def write(self, folder, **changes):
        return write_experiment(folder, self.keys | changes, *self.data, state_arrays(self.start))

    def simulate(self, dtype):
        keys = self.keys
        if keys["federated"].get("algorithm") == "pooled":
            keys["federated"] = {"algorithm": "pooled", "clients_per_round": 1}
        simulation = Simulation(self.start, keys, *self.data, dtype, self.private)
        rows, clients = simulation.run()
        return state_arrays(simulation.model.float()), simulation.personal_tensors(), rows, clients

    @cached_property
    def expected(self):
        """The model, the clients' tensors, the rows and the clients' scores."""
        result, exact = self.simulate(torch.float32), self.simulate(torch.float64)
        # No choice, such as of the top k, may hang on a rounding.
        assert_models_close(result[0], exact[0], ORACLE_TOLERANCE)
        assert_metrics_close(result[2], exact[2], ORACLE_TOLERANCE)
        for name in self.must_count:
            assert any(row.get(name) for row in result[2]), f"the case has no {name}"
        return result


Case = MethodCase
CASES = {
    "fedprox": Case({"algorithm": kind("fedprox", mu=0.7)}),
    "fedprox_adam_fedper": Case(
        {
            "algorithm": kind("fedprox", mu=0.5),
            "private_layers": ["3"],
            "server_optimizer": kind("sgd", momentum=0.5, weight_decay=0.1),
        },
        OWN_TESTS,
        {"optimizer": kind("adam", lr=0.02, eps=1e-3)},
        private=("3",),
    ),
    "scaffold": Case({"algorithm": "scaffold"}, layers=NORMED),
    "scaffold_momentum_top_k": Case(
        {
            "algorithm": "scaffold",
            "compression": kind("top_k", fraction=0.3),
            "weighting": "uniform",
        },
        client=MOMENTUM | {"lr_schedule": kind("exp_decay", decay_rate=0.8)},
    ),
    "fednova_partial_work": Case(
        {"algorithm": "fednova"},
        {"devices": PHONES | {"deadline": 4, "partial_work": True}},
        MOMENTUM,
        NORMED,
    ),
    "fedbuff": Case(
        {"algorithm": kind("fedbuff", buffer=3), "server_optimizer": kind("sgd", momentum=0.5)},
        {"devices": PHONES},
        layers=NORMED,
    ),
    "fedbuff_unreliable_median": Case(
        {
            "algorithm": kind("fedbuff", buffer=3, max_staleness=1, staleness_power=1),
            "selection": "size",
            "aggregator": "median",
        },
        {"devices": PHONES | COMING_AND_GOING | {"dropout": 0.2}},
        must_count=("dropped_clients",),
    ),
    "local": Case({"algorithm": "local"}, OWN_TESTS, private=("1", "3")),
    "pooled": Case({"algorithm": "pooled", "server_optimizer": "adam"}, OWN_TESTS),
    "fedbn": Case({"private_layers": ["batch_norm"]}, OWN_TESTS, layers=NORMED, private=("1",)),
    "ditto": Case(
        {"algorithm": kind("ditto", **{"lambda": 0.5})},
        OWN_TESTS | {"devices": PHONES},
        layers=NORMED,
    ),
    "fine_tuning_two_classes": Case(
        {},
        OWN_TESTS | {"evaluation": {"every": 1, "fine_tune_epochs": 3}},
        layers=dense(7, classes=2),
        must_count=("clients_without_auc",),
    ),
    "central_noise": Case(
        {"server_optimizer": kind("sgd", momentum=0.5)},
        {"privacy": {"clip": 0.5, "noise_multiplier": 0.3}, "devices": {"dropout": 0.2}},
        must_count=("clipped_clients", "dropped_clients"),
    ),
    "central_noise_adaptive_fedbn": Case(
        {"private_layers": ["1"]},
        OWN_TESTS
        | {
            "privacy": {
                "clip": 0.3,
                "noise_multiplier": 0.4,
                "adaptive_clip": {"count_noise": 0.35},
            }
        },
        layers=NORMED,
        private=("1",),
    ),
    "local_noise_top_k": Case(
        {"compression": kind("top_k", fraction=0.5, error_feedback=False)},
        {"privacy": {"clip": 0.5, "noise_multiplier": 0.1, "noise": "local"}},
    ),
    "adaptive_zeroing_and_clipping": Case(
        {"zeroing": "adaptive", "clip": 0.4, "adaptive_clip": {"rate": 0.5}},
        {"attack": kind("scale", fraction=0.25, factor=200)},
        must_count=("zeroed_clients", "clipped_clients"),
    ),
    "quantize_fixed_zeroing": Case(
        {
            "compression": kind("quantize", bits=3, min_values=4),
            "zeroing": kind("fixed", threshold=1),
        },
        {"attack": kind("scale", fraction=0.25)},
        must_count=("zeroed_clients",),
    ),
    "top_k": Case({"compression": kind("top_k", fraction=0.02)}),
    "median": Case({"aggregator": "median", "clients_per_round": 8}, SIGN_FLIPS, layers=NORMED),
    "trimmed_mean": Case(
        {"aggregator": kind("trimmed_mean", fraction=0.3)},
        {"attack": kind("flip_labels", fraction=0.25)},
        layers=WIDE,
    ),
    "krum": Case({"aggregator": kind("krum", attackers=2)}, SIGN_FLIPS, layers=WIDE),
    "multi_krum_dropouts": Case(
        {"aggregator": kind("multi_krum", attackers=1)},
        {"attack": kind("scale", fraction=0.1, factor=1e7), "devices": {"dropout": 0.2}},
        layers=NORMED,
        must_count=("attackers", "dropped_clients"),
    ),
    "geometric_median": Case({"aggregator": "geometric_median"}, SIGN_FLIPS, layers=WIDE),
    "geometric_median_few_steps": Case(
        {"aggregator": kind("geometric_median", iterations=3)}, SIGN_FLIPS, layers=WIDE
    ),
    "over_selection_by_size": Case(
        {"selection": "size", "clients_per_round": 4},
        {"devices": PHONES | {"over_selection": 0.5, "deadline": 9}},
        must_count=("dropped_clients",),
    ),
    "selection_by_loss_availability": Case(
        {"selection": kind("loss", candidates=1.5), "clients_per_round": 3},
        {"devices": PHONES | COMING_AND_GOING},
    ),
}

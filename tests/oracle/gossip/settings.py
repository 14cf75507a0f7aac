"""The settings that cases are drawn from. `None` leaves a key to its default."""

from oracle.models import conv, linear
from support import kind

SGD = kind("sgd", lr=0.1)
MLP = {"layers": [linear(5), "tanh", linear(3)]}
NORMED = [conv(3, 2, bias=False), "batch_norm2d", "tanh", "flatten", linear(2)]
HEAVY_BALL = kind("sgd", lr=0.05, momentum=0.6, weight_decay=0.05)
DECAY = kind("exp_decay", decay_rate=0.7)
FACTORS = kind("matrix_factorisation", rank=3, lr=0.03, **{"lambda": 0.2})

# The data that each learner takes, its `model` and its `client`.
NETWORKS = {
    "logistic": ("two classes", {"name": "logistic"}, {"batch_size": "full"}),
    "mlp": ("three classes", MLP, {"batch_size": 3, "lr_schedule": DECAY}),
    "batch_norm": ("images", {"layers": NORMED}, {"batch_size": 4, "optimizer": SGD}),
    "momentum": ("three classes", MLP, {"batch_size": 3, "epochs": 2, "optimizer": HEAVY_BALL}),
    "max_steps": ("three classes", MLP, {"batch_size": 2, "epochs": 2, "max_steps": 3}),
    "mse": ("values", {"layers": [linear(2)], "loss": "mse"}, {"batch_size": 4, "shuffle": False}),
    "bce": ("one flag", {"layers": [linear(1)], "loss": "bce_with_logits"}, {"batch_size": 3}),
    "multilabel": ("two flags", {"layers": [linear(2)], "loss": "bce_with_logits"}, {}),
}
SMALL_LEARNERS = {
    "pegasos": ("two values", {"name": kind("pegasos", **{"lambda": 0.3})}, {}),
    "adaline": ("two values", {"name": kind("adaline", lr=0.03)}, {}),
    "adaline_steps": (
        "two values",
        {"name": kind("adaline", lr=0.03)},
        {"batch_size": 2, "epochs": 2, "max_steps": 3, "shuffle": True},
    ),
    "factorisation": ("ratings", {"name": FACTORS}, {}),
    "kmeans": ("three classes", {"name": kind("kmeans", k=3, alpha=0.2)}, {}),
    "hungarian": (
        "three classes",
        {"name": kind("kmeans", k=4, alpha=0.1, matching="hungarian")},
        {},
    ),
}
LEARNERS = NETWORKS | SMALL_LEARNERS


def words(*names):
    return {name: None if name == "default" else name for name in names}


# For each key of `gossip`, its values by name.
GOSSIP = {
    "topology": words("complete", "ring", "star", "torus", "exponential")
    | {
        "one_peer": kind("exponential", one_peer=True),
        "file": kind("file", path="graph.edges"),
        "directed_file": kind("file", path="graph.edges", directed=True),
    },
    "protocol": words("push", "pull", "push_pull", "all_to_all", "dsgd"),
    "on_receive": words("default", "merge_update", "update", "update_merge", "pass"),
    "node": words("plain", "pass_through", "cache_neighbour")
    | {
        "sampled": kind("sampled", fraction=0.4),
        "partitioned": kind("partitioned", parts=4),
        "pens": kind("pens", sampled=2, top=1, search_rounds=3),
    },
    "merge": words("default", "mean", "age_weighted") | {"limited": kind("limited", max_age_gap=2)},
    "mixing": words("default", "metropolis", "uniform", "weighted"),
    "tokens": words("proactive")
    | {
        "reactive": kind("reactive", k=2),
        "simple": kind("simple", capacity=2),
        "generalised": kind("generalised", capacity=3, spread=2),
        "randomised": kind("randomised", capacity=3, spread=2),
    },
    "utility": words("default", "not_younger", "lower_loss") | {"zero": kind("constant", value=0)},
    "timing": words("sync", "async"),
    "round_ticks": {"short": 3, "long": 12},
    "delay": words("default")
    | {
        "constant": kind("constant", ticks=2),
        "uniform": kind("uniform", min=0, max=7),
        "late": kind("uniform", min=2, max=4),
        "linear": kind("linear", ticks_per_value=0.11, overhead=1),
    },
    "drop": {"never": None, "some": 0.2},
    "online": {"always": None, "mostly": 0.8},
    "churn": words("default", "none")
    | {
        "exponential": kind("exponential", mean_online=12, mean_offline=3),
        "lognormal": kind("lognormal", mean_online=10, mean_offline=3, sigma=0.6),
        "trace": kind("trace", path="trace.csv", ticks_per_unit=2.5),
        "repeated_trace": kind("trace", path="trace.csv", ticks_per_unit=0.5, repeat=True),
    },
    "start": words("default", "own", "shared") | {"init": None},
}
EVALUATION = {
    "every": {"second": 2, "last": 100},
    "node_fraction": {"all": None, "zero": 0, "half": 0.5},
}
# `own_tests` gives nodes test rows; `empty_node` holds out all the rows of one node.
DATA = words("own_tests", "shared_test", "empty_node")
AXES = {"learner": LEARNERS, "data": DATA} | GOSSIP | EVALUATION


def unused_keys(chosen):
    """The keys that the protocol or the node has no use for."""
    unused = {
        "dsgd": {"node", "tokens", "merge", "on_receive", "timing", "delay"},
        "all_to_all": {"node", "tokens", "merge"},
    }.get(chosen["protocol"], {"mixing"})
    if chosen["protocol"] != "push" or chosen["tokens"] in ("proactive", "reactive"):
        unused.add("utility")
    return unused


def is_allowed(chosen):
    learner, node, mode = chosen["learner"], chosen.get("node"), chosen.get("on_receive")
    refused = [
        node in ("sampled", "partitioned") and mode == "pass",
        node == "partitioned" and learner in SMALL_LEARNERS,
        node == "sampled" and learner == "factorisation",
        node == "pens" and (chosen["protocol"] != "push" or mode in ("update", "update_merge")),
        node == "pens" and (mode == "pass" or chosen["topology"] == "one_peer"),
        node == "pens" and learner in ("mse", "kmeans", "hungarian", "factorisation"),
        chosen["protocol"] == "all_to_all" and mode in ("update", "pass"),
        chosen.get("mixing") == "weighted" and "file" not in chosen["topology"],
        chosen.get("mixing") == "metropolis" and chosen["topology"] == "directed_file",
        learner == "factorisation" and chosen["data"] != "own_tests",
    ]
    return not any(refused)

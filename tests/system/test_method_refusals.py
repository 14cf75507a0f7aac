"""A combination that makes no sense is refused before round 1, with the reason."""

import pytest
from oracle.methods.cases import NORMED, MethodCase
from support import assert_mentions, error_line, kind, run, small_gossip

PRIVATE = {"privacy": {"clip": 1, "noise_multiplier": 1}}
LOCAL_NOISE = {"clip": 1, "noise_multiplier": 1, "noise": "local"}
TUNING = {"evaluation": {"fine_tune_epochs": 1}}
OWN = {"data": {"local_test": "own"}}

REFUSALS = [
    ({}, PRIVATE | {"model": {"layers": NORMED}}, ["1.running_mean", "privacy", "group norm"]),
    ({"algorithm": "scaffold"}, PRIVATE, ["scaffold", "controls"]),
    ({"algorithm": "fednova"}, PRIVATE, ["fednova", "sizes"]),
    ({"algorithm": "fedbuff"}, PRIVATE, ["fedbuff", "same chance"]),
    ({"algorithm": "local"}, PRIVATE, ["local", "privacy"]),
    ({"selection": "size"}, PRIVATE, ["selection: size", "same chance"]),
    ({"weighting": "examples"}, PRIVATE, ["weighting", "clipping norm"]),
    ({"aggregator": "median"}, PRIVATE, ["median", "noise: local"]),
    ({"compression": "top_k"}, PRIVATE, ["top_k", "exceed"]),
    ({"zeroing": "adaptive"}, PRIVATE, ["zeroing", "without noise"]),
    ({"clip": 1}, PRIVATE, ["federated.clip"]),
    ({}, PRIVATE | {"devices": {"over_selection": 0.1}}, ["over_selection"]),
    (
        {},
        PRIVATE | {"devices": {"availability": kind("exponential", mean_online=5, mean_offline=5)}},
        ["availability"],
    ),
    ({}, PRIVATE | {"stop": {"metric": "train_loss"}}, ["train_loss", "test_loss"]),
    ({}, {"privacy": LOCAL_NOISE | {"adaptive_clip": {}}}, ["adaptive_clip", "noise: local"]),
    ({}, {"privacy": {"clip": 1}}, ["noise_multiplier", "target_epsilon"]),
    ({}, {"privacy": {"clip": 1, "target_epsilon": 1e-9}}, ["target_epsilon"]),
    ({}, {"privacy": PRIVATE["privacy"] | {"adaptive_clip": {}}}, ["count_noise", "0.35"]),
    ({"algorithm": "scaffold"}, {"client": {"optimizer": "adam"}}, ["adam", "sgd"]),
    ({"algorithm": "scaffold", "aggregator": "krum"}, {}, ["krum", "controls"]),
    (
        {"algorithm": "fednova"},
        {"client": {"optimizer": {"momentum": 0.5, "nesterov": True}}},
        ["nesterov"],
    ),
    ({"algorithm": "ditto", "private_layers": ["3"]}, OWN, ["ditto", "private_layers"]),
    ({"algorithm": "scaffold", "zeroing": "adaptive"}, {}, ["zeroing", "control"]),
    ({}, {"privacy": LOCAL_NOISE, "devices": {"deadline": 1}}, ["deadline", "large"]),
    ({"algorithm": "ditto"}, {}, ["data.local_test"]),
    ({"algorithm": "fedsgd"}, OWN | TUNING, ["fedsgd", "fine_tune_epochs"]),
    ({"algorithm": kind("fedbuff", buffer=13)}, {}, ["buffer", "12"]),
    ({"algorithm": "fedbuff", "selection": "loss"}, {}, ["fedbuff", "loss"]),
    ({"algorithm": "pooled"}, {"devices": {}}, ["pooled", "devices"]),
    ({"private_layers": ["head"]}, OWN, ["head", "1.weight"]),
    ({"private_layers": ["batch_norm"]}, OWN, ["batch_norm"]),
    ({"private_layers": ["*"]}, OWN, ["algorithm: local"]),
    ({"save_clients": True}, {}, ["save_clients"]),
    ({"adaptive_clip": {}}, {}, ["adaptive_clip", "clip"]),
    ({"aggregator": kind("krum", attackers=3)}, {}, ["at least 9", "found 7"]),
    ({"aggregator": kind("multi_krum", keep=8)}, {}, ["keep", "7"]),
    ({}, TUNING, ["data.local_test"]),
    ({}, {"devices": {"partial_work": True}}, ["deadline"]),
    ({}, {"devices": {"examples_per_second": kind("uniform", min=2, max=1)}}, ["max", "min"]),
    ({}, {"devices": {"examples_per_second": 0}}, ["examples_per_second", "at least"]),
    ({}, {"stop": {"metric": "test_acuracy"}}, ["did you mean `test_accuracy`"]),
    ({}, {"stop": {"metric": "test_accuracy", "target": 90}}, ["0 to 1", "90"]),
    ({}, {"stop": {"metric": "test_loss"}, "evaluation": {"every": 0}}, ["evaluation.every"]),
]


def assert_refused(path, words):
    result = run(path, status=2)
    assert_mentions(error_line(result.stderr), *words)
    assert not result.out.exists()


@pytest.mark.parametrize(
    ("federated", "sections", "words"), REFUSALS, ids=[r[2][0] for r in REFUSALS]
)
def test_federated(tmp_path, federated, sections, words):
    layers = sections.get("model", {}).get("layers")
    case = MethodCase(federated, sections, **({"layers": layers} if layers else {}))
    assert_refused(case.write(tmp_path), words)


@pytest.mark.parametrize(
    "section", [PRIVATE, {"devices": {}}, {"attack": kind("scale", fraction=0.1)}, TUNING], ids=str
)
def test_gossip(tmp_path, section):
    assert_refused(small_gossip(tmp_path, **section), [*section, "gossip"])

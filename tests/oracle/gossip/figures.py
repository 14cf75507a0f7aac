"""The figures of an evaluated round."""

import math

import numpy as np
from oracle.gossip.draws import Purpose, Stream
from sklearn.metrics import precision_recall_fscore_support, roc_auc_score


def class_figures(labels, predictions, scores):
    """`scores` is None with more than two classes."""
    precision, recall, f1, _ = precision_recall_fscore_support(
        labels, predictions, average="macro", zero_division=0
    )
    accuracy = np.mean(labels == predictions)
    figures = {"accuracy": accuracy, "precision": precision, "recall": recall, "f1": f1}
    if scores is not None:
        figures["auc"] = roc_auc_score(labels, scores) if len(set(labels)) == 2 else 0.5
    return figures


def score(learner, state, rows):
    return {"loss": learner.loss(state, rows)} | learner.figures(state, rows)


def over_nodes(prefix, scores):
    row = {}
    for name in scores[0] if scores else ():
        for suffix, reduce in (("", np.mean), ("_std", np.std), ("_min", min), ("_max", max)):
            row[f"{prefix}_{name}{suffix}"] = reduce([figures[name] for figures in scores])
    return row


def scored_nodes(keys, size, round_number):
    fraction = keys["evaluation"].get("node_fraction", 1)
    if fraction in (0, 1):
        return range(size)
    stream = Stream(keys["seed"], Purpose.SCORED_NODES, round_number)
    return [stream.below(size) for _ in range(max(1, math.floor(fraction * size)))]


def stack(states):
    return {name: np.stack([state[name] for state in states]) for name in states[0]}


def consensus(learner, states):
    """The mean model, and the nodes' root mean squared distance from it."""
    stacked = stack([learner.aligned(state, states[0]) for state in states])
    mean = {
        name: np.asarray(values.max(0) if values.dtype == np.int64 else values.mean(0))
        for name, values in stacked.items()
    }
    squares = sum(((stacked[name] - mean[name]) ** 2).sum() for name in learner.parameters)
    return mean, math.sqrt(squares / len(states))


def evaluate(keys, learner, states, test, local_tests, round_number):
    """`test` is None where there is no shared test set. A node's local test may be empty."""
    mean, distance = consensus(learner, states)
    row = {"consensus_distance": distance}
    nodes = scored_nodes(keys, len(states), round_number)
    if test is not None:
        row["test_accuracy"] = None
        row |= over_nodes("test", [score(learner, states[n], test) for n in nodes])
        row |= {f"mean_model_{name}": x for name, x in score(learner, mean, test).items()}
    local = [score(learner, states[n], local_tests[n]) for n in nodes if len(local_tests[n])]
    return row | over_nodes("local", local)

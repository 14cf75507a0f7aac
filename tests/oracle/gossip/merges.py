"""Ways to combine models. None changes the models that it is given."""

import copy

import numpy as np
from oracle.gossip.learners import Model
from oracle.models import split


def share(rule, own_age, other_age):
    """The weight of the received model."""
    name, options = split(rule)
    if name == "limited" and abs(own_age - other_age) > options.get("max_age_gap", 1):
        return float(other_age > own_age)
    if name == "mean" or own_age + other_age == 0:
        return 0.5
    return float(other_age / (own_age + other_age))


def mix(learner, own, others):
    """`others` are pairs of a weight and a model. The node's own model has the rest."""
    total = sum(weight for weight, _ in others)
    weights = [max(0, 1 - total)] + [weight / max(1, total) for weight, _ in others]
    states = [own.state] + [learner.aligned(model.state, own.state) for _, model in others]
    mixed = {}
    for name, value in own.state.items():
        values = [state[name] for state in states]
        if value.dtype == np.int64:
            value = max(values)
        elif name not in learner.private:
            value = sum(w * v for w, v in zip(weights, values, strict=True))
        mixed[name] = np.array(value)
    ages = [own.ages] + [model.ages for _, model in others if learner.ages_merge]
    return Model(mixed, np.max(ages, axis=0))


def merge_whole(learner, rule, own, other):
    return mix(learner, own, [(share(rule, own.ages[0], other.ages[0]), other)])


def merge_items(learner, rule, own, other):
    """Matrix factorisation: each item has an age of its own."""
    merged = copy.deepcopy(own)
    for item, ages in enumerate(zip(own.state["item_ages"], other.state["item_ages"], strict=True)):
        s = share(rule, *ages)
        for name in learner.parameters:
            merged.state[name][item] = (1 - s) * own.state[name][item] + s * other.state[name][item]
        merged.state["item_ages"][item] = max(ages)
    return merged


def merge_masked(learner, own, other, s, masks):
    """Merges only the parameters' elements that `masks` picks, and leaves the ages."""
    merged, whole = copy.deepcopy(own), mix(learner, own, [(s, other)])
    for name, mask in masks.items():
        merged.state[name][mask] = whole.state[name][mask]
    return merged


def lay_out(learner, values, order):
    """Cuts a vector with an element for each parameter into the parameters' shapes."""
    shapes = [learner.starts[name][0] for name in learner.parameters]
    pieces = np.split(values, np.cumsum([np.prod(shape) for shape in shapes])[:-1])
    arrays = [p.reshape(shape, order=order) for p, shape in zip(pieces, shapes, strict=True)]
    return dict(zip(learner.parameters, arrays, strict=True))

"""The figures of clients that are scored one by one."""

import math

import numpy as np
import torch
from oracle.fedavg import evaluate, tensors


def auc(margins, labels):
    pairs = margins[labels == 1, None] - margins[labels == 0]
    return ((pairs.sign() + 1) / 2).mean().item() if pairs.numel() else None


@torch.no_grad()
def client_figures(modules, tests):
    """Returns the figures of a row of metrics, and those of each client."""
    scores = [evaluate(m, "cross_entropy", test) for m, test in zip(modules, tests, strict=True)]
    each = [{"loss": s["test_loss"], "accuracy": s["test_accuracy"]} for s in scores]
    sizes = [len(test["y"]) for test in tests]
    row = {f"pooled_{name}": np.average([c[name] for c in each], weights=sizes) for name in each[0]}
    data = [tensors(test, next(modules[0].parameters()).dtype) for test in tests]
    outputs = [module(x) for module, (x, _) in zip(modules, data, strict=True)]
    if outputs[0].shape[1] == 2:
        margins, labels = [o[:, 1] - o[:, 0] for o in outputs], [y for _, y in data]
        for client, own, y in zip(each, margins, labels, strict=True):
            client["auc"] = auc(own, y)
        row["pooled_auc"] = auc(torch.cat(margins), torch.cat(labels))
        row["clients_without_auc"] = sum(client["auc"] is None for client in each)
    for name in each[0]:
        values = sorted((c[name] for c in each if c[name] is not None), reverse=name == "loss")
        row[f"client_mean_{name}"] = np.mean(values)
        row[f"worst_tenth_{name}"] = np.mean(values[: math.ceil(len(values) / 10)])
    return row, each

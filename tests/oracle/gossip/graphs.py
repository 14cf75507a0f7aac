"""Who sends to whom, and what a neighbour's model weighs."""

import math

from oracle.models import split


class Graph:
    """`edges` maps (sender, receiver) to a weight. A loop only weighs the node's own model."""

    def __init__(self, size, edges, directed=False):
        self.edges = dict(edges)
        if not directed:
            self.edges |= {(to, source): weight for (source, to), weight in edges.items()}
        nodes = range(size)
        self.neighbours = [[j for j in nodes if j != i and (i, j) in self.edges] for i in nodes]
        self.senders = [[j for j in nodes if j != i and (j, i) in self.edges] for i in nodes]

    def mixing_weight(self, mixing, sender, receiver):
        degree = len(self.senders[receiver])
        if mixing == "metropolis":
            return 1 / (1 + max(degree, len(self.senders[sender])))
        if mixing == "uniform":
            return 1 / (1 + degree)
        own = self.edges.get((receiver, receiver), 1)
        others = sum(self.edges[j, receiver] for j in self.senders[receiver])
        return self.edges[sender, receiver] / (own + others)


def graph_of_round(topology, size, round_number, file_edges=None):
    name, options = split(topology)
    nodes = range(size)
    match name:
        case "file":
            return Graph(size, file_edges, options.get("directed", False))
        case "complete":
            pairs = [(i, j) for i in nodes for j in nodes]
        case "ring":
            pairs = [(i, (i + 1) % size) for i in nodes]
        case "star":
            pairs = [(0, i) for i in nodes]
        case "torus":
            divisors = [d for d in range(1, math.isqrt(size) + 1) if size % d == 0]
            width = size // options.get("rows", divisors[-1])
            pairs = [(i, i - i % width + (i + 1) % width) for i in nodes]
            pairs += [(i, (i + width) % size) for i in nodes]
        case "exponential":
            hops = [2**k for k in nodes if 2**k < size]
            if hops and options.get("one_peer"):
                hops = [hops[(round_number - 1) % len(hops)]]
            pairs = [(i, (i + hop) % size) for i in nodes for hop in hops]
    return Graph(size, dict.fromkeys(pairs, 1), directed=name == "exponential")


def write_edges(path, size, edges, weighted=False):
    """An edge file. Its first line is the number of nodes, so that the last may be isolated."""
    lines = [f"{i} {j} {edges[i, j]}" if weighted else f"{i} {j}" for i, j in edges]
    path.write_text("\n".join([str(size), *lines, ""]))

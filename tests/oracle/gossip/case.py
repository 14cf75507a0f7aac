"""One gossip experiment that both the program and the oracle can run."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from oracle.gossip.draws import Purpose, Stream, held_out
from oracle.gossip.graphs import write_edges
from oracle.gossip.kinds import simulate
from oracle.gossip.learners import Rows, make_learner
from oracle.gossip.nodes import Inputs
from oracle.gossip.settings import EVALUATION, GOSSIP, LEARNERS
from support import blobs, write_experiment

ITEMS = 7
TEST_ROWS = 36
HELD_OUT = 15  # Rows, in a case with an empty node.


def examples(sort, rows, random):
    seed = random.integers(2**32)
    if sort == "ratings":
        return Rows(random.permutation(rows) % ITEMS, np.float32(random.integers(1, 6, rows)))
    shape = (2, 3, 3) if sort == "images" else (6,)
    x, y = blobs(rows, shape, 3 if sort == "three classes" else 2, seed).values()
    targets = {
        "two values": 3 * y + 2,
        "values": np.tanh(x[:, :2]),
        "one flag": np.float32(y),
        "two flags": np.float32(x[:, :2] > 0),
    }
    return Rows(x, targets.get(sort, y))


def file_id(number):
    """The id of a client or an item. Ids have gaps, and sort otherwise as text."""
    return 7 * number + 3


def write_table(path, header, rows):
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in [header, *rows]))


@dataclass
class Case:
    chosen: dict  # The name of a value for each axis of settings.py that is in use.
    seed: int
    size: int  # Nodes.
    rounds: int = 8

    def random(self, purpose):
        return np.random.default_rng([self.seed, *purpose.encode()])

    def values(self, axes):
        values = {key: axes[key][self.chosen[key]] for key in axes if key in self.chosen}
        return {key: value for key, value in values.items() if value is not None}

    @property
    def sort(self):
        return LEARNERS[self.chosen["learner"]][0]

    @property
    def keys(self):
        _, model, client = LEARNERS[self.chosen["learner"]]
        data = {
            "own_tests": {"local_test": "own"},
            "shared_test": {},
            "empty_node": {"test_fraction": HELD_OUT / len(self.train[1])},
        }[self.chosen["data"]]
        if self.sort == "ratings":
            data = {"holds": "ratings", "train": "train.csv", "test": "test.csv"}
        return {
            "seed": self.seed,
            "rounds": self.rounds,
            "data": data,
            "model": model,
            "client": client,
            "gossip": self.values(GOSSIP) | {"save_nodes": True},
            "evaluation": self.values(EVALUATION),
        }

    @cached_property
    def train(self):
        """The training file's rows and their nodes, which are mixed and unequal."""
        random = self.random("train")
        owners = random.permutation(np.repeat(range(self.size), random.integers(1, 9, self.size)))
        if self.chosen["data"] == "empty_node":
            others = owners[owners != 1]
            owners = np.ones(len(others) + HELD_OUT, int)
            owners[~held_out(self.seed, len(owners), HELD_OUT)] = others
        return examples(self.sort, len(owners), random), owners

    @cached_property
    def test(self):
        """Likewise for the test file, in which node 2 has no rows."""
        random = self.random("test")
        owners = random.choice([n for n in range(self.size) if n != 2], TEST_ROWS)
        return examples(self.sort, len(owners), random), owners

    @cached_property
    def edges(self):
        """A weighted graph whose last node is isolated. Its loop shows that ids count from 0."""
        random, directed = self.random("edges"), self.chosen["topology"] == "directed_file"
        nodes = range(self.size - 1)
        pairs = [(i, j) for i in nodes for j in nodes if i < j or (directed and i > j)]
        edges = {pair: int(random.integers(1, 9)) / 4 for pair in pairs if random.random() < 0.45}
        return edges | {(0, 0): 2.5}

    @cached_property
    def trace(self):
        """Three stretches online for each node but node 3."""
        random = self.random("trace")
        lengths = random.integers([0, 12] * 3, [5, 30] * 3, (self.size, 6)) / 2
        bounds = lengths.cumsum(1).reshape(self.size, 3, 2)
        return [(n, *stretch) for n in range(self.size) if n != 3 for stretch in bounds[n]]

    @cached_property
    def init(self):
        if self.chosen["start"] != "init":
            return None
        learner = make_learner(self.keys, self.train[0], np.float32)
        return learner.draw(lambda i: Stream(0, Purpose.INITIAL_WEIGHTS, i), np.float32)

    def simulate(self, dtype):
        (train, owners), (test, test_owners) = self.train, self.test
        if self.sort != "ratings":
            train, test = (Rows(rows.x.astype(dtype), rows.y) for rows in (train, test))
        if self.chosen["data"] == "empty_node":
            train, owners, test = train[owners != 1], owners[owners != 1], train[owners == 1]
        has_own = self.chosen["data"] == "own_tests"
        inputs = Inputs(
            train=[train[owners == n] for n in range(self.size)],
            local_tests=[test[test_owners == n] if has_own else [] for n in range(self.size)],
            test=None if self.sort == "ratings" else test,
            init=self.init,
            edges=self.edges,
            trace=self.trace,
        )
        return simulate(self.keys, inputs, dtype)

    def write(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        weighted = self.chosen.get("mixing") == "weighted"
        write_edges(folder / "graph.edges", self.size, self.edges, weighted)
        write_table(folder / "trace.csv", ("node", "start", "end"), self.trace)
        files = {}
        for name in ("train",) if self.chosen["data"] == "empty_node" else ("train", "test"):
            rows, owners = getattr(self, name)
            if self.sort == "ratings":
                ratings = zip(file_id(owners), file_id(rows.x), rows.y, strict=True)
                write_table(folder / f"{name}.csv", ("user", "item", "rating"), ratings)
            else:
                files[name] = {"x": rows.x, "y": rows.y, "client": file_id(owners)}
        return write_experiment(folder, self.keys, files.get("train"), files.get("test"), self.init)

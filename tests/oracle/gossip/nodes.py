"""What every protocol shares: nodes that train, and a network that loses and counts messages."""

import copy
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from oracle.gossip.clock import Clock
from oracle.gossip.draws import Purpose, Stream
from oracle.gossip.figures import consensus, evaluate, stack
from oracle.gossip.graphs import graph_of_round
from oracle.gossip.learners import Model, Network, Rows, make_learner
from oracle.models import split

COUNTS = ("clients", "examples", "messages_sent", "messages_lost", "bytes_sent", "bytes_lost")


@dataclass
class Inputs:
    """What an experiment's files hold."""

    train: list  # The Rows of each node.
    local_tests: list  # Likewise.
    test: Rows | None = None
    init: dict | None = None
    edges: dict | None = None
    trace: list | None = None


@dataclass
class Node:
    number: int
    rows: Rows
    model: Model
    events: Stream
    updates: int = 0
    balance: int = 0
    held: dict = field(default_factory=dict)  # The latest message of each sender.
    # PENS: how often it sent to each peer, how often each was among the best, and its choice.
    sent_to: Counter = field(default_factory=Counter)
    among_best: Counter = field(default_factory=Counter)
    chosen: list | None = None


@dataclass
class Message:
    sender: int
    receiver: int
    model: Model | None  # A snapshot, or None in a pull request.
    size: int  # In bytes.
    is_reply: bool = False
    sender_degree: int = 0
    part: int = 0
    weight: float = 0  # In the receiver's mix.


@dataclass
class Outcome:
    nodes: dict  # The tensors of nodes.safetensors.
    model: dict
    metrics: list
    start: dict  # As `nodes`, before any training.
    seen: Counter  # How often each rule came into play.


class Simulation:
    """Rounds of a protocol, which a subclass gives as `play_round`."""

    def __init__(self, keys, inputs, dtype):
        self.keys, self.inputs, self.dtype = keys, inputs, dtype
        self.seed, self.gossip, self.size = keys["seed"], keys["gossip"], len(inputs.train)
        self.protocol = self.gossip.get("protocol", "push")
        x, y = (np.concatenate([getattr(rows, name) for rows in inputs.train]) for name in "xy")
        self.learner = make_learner(keys, Rows(x, y), dtype)
        self.clock = Clock(keys, self.size, inputs.trace)
        self.seen = Counter()
        self.nodes = [
            Node(n, rows, self.first_model(n), Stream(self.seed, Purpose.NODE_EVENTS, n))
            for n, rows in enumerate(inputs.train)
        ]

    def first_model(self, node):
        logistic = self.keys["model"].get("name") == "logistic"
        default = "shared" if logistic or self.protocol == "dsgd" else "own"
        key = (Purpose.NODE_WEIGHTS, node)
        if self.gossip.get("start", default) == "shared":
            key = (Purpose.INITIAL_WEIGHTS,)
        state = self.learner.draw(lambda tensor: Stream(self.seed, *key, tensor), self.dtype)
        if self.inputs.init:
            state = {name: self.inputs.init[name].astype(x.dtype) for name, x in state.items()}
        return Model(state, np.zeros(1, np.int64))

    def states(self):
        return [node.model.state for node in self.nodes]

    def run(self):
        start, metrics = stack(self.states()), []
        topology, every = self.gossip.get("topology", "complete"), self.keys["evaluation"]["every"]
        for number in range(1, self.keys["rounds"] + 1):
            self.round = number
            self.graph = graph_of_round(topology, self.size, self.round, self.inputs.edges)
            self.counts, self.loss_sum, self.diverged = dict.fromkeys(COUNTS, 0), 0, set()
            self.play_round()
            examples = self.counts["examples"]
            row = {"round": self.round} | self.counts
            row["train_loss"] = self.loss_sum / examples if examples else None
            if self.diverged:
                row["diverged_clients"] = sorted(self.diverged)
            if every and (self.round % every == 0 or self.round == self.keys["rounds"]):
                tests = self.inputs.test, self.inputs.local_tests
                row |= evaluate(self.keys, self.learner, self.states(), *tests, self.round)
            metrics.append(row)
        mean, _ = consensus(self.learner, self.states())
        return Outcome(stack(self.states()), mean, metrics, start, self.seen)

    def batches(self, node):
        client = self.keys.get("client", {})
        size = client.get("batch_size", 20)
        size = len(node.rows) if size == "full" else size
        order, batches = list(range(len(node.rows))), []
        for _ in range(client.get("epochs", 1)):
            if client.get("shuffle", isinstance(self.learner, Network)):
                step = len(batches) + 1
                Stream(self.seed, Purpose.SHUFFLE, node.updates, node.number, step).shuffle(order)
            batches += [node.rows[order[i : i + size]] for i in range(0, len(order), size)]
        return batches[: client.get("max_steps")]

    def trained(self, node, model):
        """A copy of the model after an update on the node's rows."""
        result = copy.deepcopy(model)
        if not len(node.rows):
            self.seen["no rows"] += 1
            return result
        node.updates += 1
        batches = self.batches(node)
        with np.errstate(all="ignore"):
            loss = self.learner.train(result, batches, self.round)
            finite = all(np.isfinite(np.float32(x)).all() for x in result.state.values())
        if not finite:
            self.seen["diverged"] += 1
            self.diverged.add(node.number)
            return Model(copy.deepcopy(model.state), result.ages)
        self.counts["clients"] += 1
        self.counts["examples"] += sum(map(len, batches))
        self.loss_sum += loss
        return result

    def adopted(self, node, model):
        """A received model, with the node's private tensors in place of the sender's."""
        own = {name: node.model.state[name] for name in self.learner.private}
        return copy.deepcopy(Model(model.state | own, model.ages))

    def broadcast(self, node):
        """A message for each neighbour, with its weight in that neighbour's mix."""
        name, topology = split(self.gossip.get("topology", "complete"))
        directed_file = name == "file" and topology.get("directed")
        mixing = self.gossip.get("mixing", "uniform" if directed_file else "metropolis")
        snapshot, size = copy.deepcopy(node.model), self.learner.model_bytes(node.model.state)
        for peer in self.graph.neighbours[node.number]:
            weight = self.graph.mixing_weight(mixing, node.number, peer)
            yield Message(node.number, peer, snapshot, size, weight=weight)

    def count(self, fate, message):
        self.counts[f"messages_{fate}"] += 1
        self.counts[f"bytes_{fate}"] += message.size

    def leaves(self, message):
        """Whether a message escapes `drop`. A request counts as sent even if it does not."""
        if not message.is_reply:
            self.count("sent", message)
        drop = self.gossip.get("drop", 0)
        if drop > 0 and self.nodes[message.sender].events.uniform() < drop:
            self.seen["reply dropped" if message.is_reply else "request dropped"] += 1
            self.count("lost", message)
            return False
        return True

    def arrives(self, message, tick):
        """Whether the receiver takes a message. A reply counts as sent only if it does."""
        if not self.clock.can_receive(message.receiver, tick):
            self.seen["reply missed" if message.is_reply else "request missed"] += 1
            self.count("lost", message)
            return False
        if message.is_reply:
            self.count("sent", message)
        self.seen["delivered"] += 1
        return True

    def take_held(self, node):
        """Empties the node's store, and returns its messages by ascending sender."""
        held, node.held = node.held, {}
        return [held[sender] for sender in sorted(held)]

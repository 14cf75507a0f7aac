"""The kinds of node, each as its differences from a plain one."""

import math

import numpy as np
from oracle.gossip import merges
from oracle.gossip.draws import Purpose, Stream, nearest
from oracle.gossip.protocols import AllToAll, Dsgd, Plain
from oracle.models import split


def count_parameters(learner):
    return sum(math.prod(learner.starts[name][0]) for name in learner.parameters)


class PassThrough(Plain):
    def model_message(self, node, peer):
        message = super().model_message(node, peer)
        message.sender_degree = self.degree(node)
        message.size += 4
        return message

    def take(self, node, message):
        degree = self.degree(node)
        if node.events.uniform() * degree < message.sender_degree or degree == 0:
            super().take(node, message)
        else:
            self.seen["passed through"] += 1
            node.model = self.adopted(node, message.model)


class CacheNeighbour(Plain):
    def take(self, node, message):
        self.seen["cached model replaced"] += message.sender in node.held
        node.held[message.sender] = message

    def send(self, node):
        if cache := list(node.held.values()):
            self.seen["choice of cached models"] += len(cache) > 2
            index = node.events.below(len(cache))
            message, cache[index] = cache[index], cache[-1]
            node.held = {kept.sender: kept for kept in cache[:-1]}
            super().take(node, message)
        super().send(node)


class Sampled(Plain):
    small_learners_replace = False

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.parameters = count_parameters(self.learner)
        self.draws = max(1, nearest(self.options["fraction"] * self.parameters))

    def model_message(self, node, peer):
        message = super().model_message(node, peer)
        message.size = 4 * (self.draws + 1)
        return message

    def take(self, node, message):
        stream = Stream(self.seed, Purpose.SAMPLE, node.number, node.events.bits())
        drawn = np.zeros(self.parameters, bool)
        drawn[[stream.below(self.parameters) for _ in range(self.draws)]] = True
        masks = merges.lay_out(self.learner, drawn, order="C")

        def merge(own, other):
            share = merges.share(self.rule, own.ages[0], other.ages[0])
            return merges.merge_masked(self.learner, own, other, share, masks)

        self.consume(node, message, merge, partial=True)


class Partitioned(Plain):
    default_merge = "age_weighted"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        parts = self.options["parts"]
        size, longer = divmod(count_parameters(self.learner), parts)
        self.sizes = [size + (part < longer) for part in range(parts)]
        # Within a tensor, the first index runs fastest.
        numbers = np.repeat(range(parts), self.sizes)
        self.learner.part_of = merges.lay_out(self.learner, numbers, order="F")
        for node in self.nodes:
            node.model.ages = np.zeros(parts, np.int64)

    def model_message(self, node, peer):
        message = super().model_message(node, peer)
        message.part = node.events.below(len(self.sizes))
        message.size = 4 * (self.sizes[message.part] + 1)
        return message

    def take(self, node, message):
        part = message.part
        masks = {name: numbers == part for name, numbers in self.learner.part_of.items()}

        def merge(own, other):
            ages = own.ages[part], other.ages[part]
            merged = merges.merge_masked(
                self.learner, own, other, merges.share(self.rule, *ages), masks
            )
            merged.ages[part] = max(ages)
            return merged

        self.consume(node, message, merge, partial=True)


class Pens(Plain):
    small_learners_replace = False

    def searching(self):
        return self.round <= self.options.get("search_rounds", 200)

    def quotas(self, node):
        """How many models the node compares, and how many of those it merges."""
        senders = len(self.graph.senders[node.number])
        compared = max(1, min(self.options.get("sampled", 10), senders))
        return compared, min(self.options.get("top", 2), compared)

    def pick_peer(self, node):
        if self.searching():
            peer = super().pick_peer(node)
            node.sent_to[peer] += 1
            return peer
        if node.chosen is None:
            compared, top = self.quotas(node)
            node.chosen = [
                peer
                for peer in self.graph.neighbours[node.number]
                if node.among_best[peer] * compared > node.sent_to[peer] * top
            ]
        if not node.chosen:
            self.seen["no peer chosen"] += 1
            return super().pick_peer(node)
        self.seen["sent to a chosen peer"] += 1
        return node.chosen[node.events.below(len(node.chosen))]

    def take(self, node, message):
        if not self.searching():
            super().take(node, message)
            return
        node.held[message.sender] = message
        compared, top = self.quotas(node)
        if len(node.held) < compared:
            return
        self.seen["models ranked"] += top < compared
        ranked = sorted(self.take_held(node), key=lambda held: -self.accuracy(node, held))
        best = sorted(ranked[:top], key=lambda held: held.sender)
        node.among_best.update(held.sender for held in best)
        others = [(1 / (top + 1), held.model) for held in best]
        node.model = self.trained(node, merges.mix(self.learner, node.model, others))

    def accuracy(self, node, message):
        if not len(node.rows):
            return 0
        return self.learner.figures(message.model.state, node.rows)["accuracy"]


KINDS = {
    "plain": Plain,
    "pass_through": PassThrough,
    "cache_neighbour": CacheNeighbour,
    "sampled": Sampled,
    "partitioned": Partitioned,
    "pens": Pens,
}


def simulate(keys, inputs, dtype):
    """Runs the experiment `keys`, with weights of `dtype`, and returns its Outcome."""
    gossip = keys["gossip"]
    pairwise = KINDS[split(gossip.get("node", "plain"))[0]]
    simulation = {"dsgd": Dsgd, "all_to_all": AllToAll}.get(gossip.get("protocol"), pairwise)
    return simulation(keys, inputs, dtype).run()

"""The protocols, one event at a time."""

import copy
import math
from collections import defaultdict, deque

from oracle.gossip import merges
from oracle.gossip.learners import Factorisation, SmallLearner
from oracle.gossip.nodes import Message, Simulation
from oracle.gossip.tokens import proactive_chance, reactions
from oracle.models import split


class Dsgd(Simulation):
    def play_round(self):
        tick = self.clock.ticks_of(self.round)[0]
        present = [node for node in self.nodes if self.clock.presence[node.number][tick]]
        for node in present:
            node.model = self.trained(node, node.model)
        for node in present:
            for message in self.broadcast(node):
                if self.leaves(message) and self.arrives(message, tick):
                    self.nodes[message.receiver].held[node.number] = message
        for node in self.nodes:
            others = [(message.weight, message.model) for message in self.take_held(node)]
            node.model = merges.mix(self.learner, node.model, others)


class Ticking(Simulation):
    """Timeouts and delayed messages. A subclass gives `time_out` and `receive`."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.due = defaultdict(deque)  # By tick, and by whether they are replies.

    def play_round(self):
        if self.round == 1:
            for node in self.nodes:
                node.model = self.trained(node, node.model)
        for tick in self.clock.ticks_of(self.round):
            self.tick = tick
            for number in self.clock.firing(self.tick):
                self.time_out(self.nodes[number])
            for queue in (self.due[self.tick, False], self.due[self.tick, True]):
                while queue:
                    message = queue.popleft()
                    if self.arrives(message, self.tick):
                        self.receive(self.nodes[message.receiver], message)

    def post(self, message):
        if not self.leaves(message):
            return
        name, delay = split(self.gossip.get("delay", "constant"))
        if name == "constant":
            ticks = delay.get("ticks", 0)
        elif name == "uniform":
            least = delay.get("min", 0)
            ticks = least + self.nodes[message.sender].events.below(delay["max"] - least + 1)
        else:
            ticks = math.floor(delay["ticks_per_value"] * (message.size // 4))
            ticks += delay.get("overhead", 0)
        self.seen["crossed rounds"] += self.tick + ticks not in self.clock.ticks_of(self.round)
        self.due[self.tick + ticks, message.is_reply].append(message)


class AllToAll(Ticking):
    def time_out(self, node):
        others = [(m.weight, self.adopted(node, m.model)) for m in self.take_held(node)]
        if others and self.gossip.get("on_receive") == "update_merge":
            own = self.trained(node, node.model)
            others = [(weight, self.trained(node, model)) for weight, model in others]
            node.model = merges.mix(self.learner, own, others)
        elif others:
            node.model = self.trained(node, merges.mix(self.learner, node.model, others))
        for message in self.broadcast(node):
            self.post(message)

    def receive(self, node, message):
        self.seen["held model replaced"] += message.sender in node.held
        node.held[message.sender] = message


class Plain(Ticking):
    """`push`, `pull` and `push_pull`. The other kinds of node change some of its steps."""

    default_merge = "mean"
    small_learners_replace = True  # Whether their default is `update`.

    def __init__(self, *arguments):
        super().__init__(*arguments)
        _, self.options = split(self.gossip.get("node", "plain"))
        self.tokens = self.gossip.get("tokens", "proactive")
        self.has_account = split(self.tokens)[0] != "proactive"
        self.by_item = isinstance(self.learner, Factorisation)
        self.rule = self.gossip.get("merge", "age_weighted" if self.by_item else self.default_merge)
        replace = self.small_learners_replace and isinstance(self.learner, SmallLearner)
        self.mode = self.gossip.get("on_receive", "update" if replace else "merge_update")

    def degree(self, node):
        return len(self.graph.neighbours[node.number])

    def time_out(self, node):
        if self.degree(node) == 0:
            self.seen["no neighbour"] += 1
        elif not self.has_account or node.events.uniform() < proactive_chance(
            self.tokens, node.balance
        ):
            self.send(node)
        else:
            node.balance += 1

    def send(self, node):
        peer = self.pick_peer(node)
        if self.protocol == "pull":
            self.post(Message(node.number, peer, None, size=4))
        else:
            self.post(self.model_message(node, peer))

    def pick_peer(self, node):
        return self.graph.neighbours[node.number][node.events.below(self.degree(node))]

    def model_message(self, node, peer):
        size = self.learner.model_bytes(node.model.state)
        return Message(node.number, peer, copy.deepcopy(node.model), size)

    def receive(self, node, message):
        reacts = self.protocol == "push" and self.has_account
        utility = self.utility(node, message) if reacts else None
        if message.model is not None:
            self.take(node, message)
        if reacts:
            count = reactions(self.tokens, node.balance, utility, node.events)
            self.seen[f"utility {'above 0' if utility else '0'}"] += 1
            if self.degree(node) > 0:
                node.balance = max(0, node.balance - count)
                for _ in range(count):
                    self.seen[f"{split(self.tokens)[0]} reaction"] += 1
                    self.send(node)
        elif self.protocol != "push" and not message.is_reply:
            reply = self.model_message(node, message.sender)
            reply.is_reply = True
            self.post(reply)

    def utility(self, node, message):
        name, options = split(self.gossip.get("utility", "constant"))
        own, other = node.model, self.adopted(node, message.model)
        if name == "constant":
            return options.get("value", 1)
        if name == "not_younger":
            return int(other.ages[message.part] >= own.ages[message.part])
        if not len(node.rows):
            return 0
        own_loss, other_loss = (self.learner.loss(m.state, node.rows) for m in (own, other))
        return int(other_loss < own_loss)

    def take(self, node, message):
        merge = merges.merge_items if self.by_item else merges.merge_whole
        self.consume(node, message, lambda own, other: merge(self.learner, self.rule, own, other))

    def consume(self, node, message, merge, partial=False):
        """A `partial` message never takes the place of the whole model."""
        own, other = node.model, self.adopted(node, message.model)
        if self.mode == "merge_update":
            node.model = self.trained(node, merge(own, other))
        elif self.mode == "update_merge":
            node.model = merge(self.trained(node, own), self.trained(node, other))
        elif self.mode == "update":
            other = self.trained(node, other)
            node.model = merge(own, other) if partial else other
        else:
            node.model = other

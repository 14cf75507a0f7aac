"""When nodes time out, when they are there, and when they can receive."""

import math

from oracle.gossip.draws import Purpose, Stream, nearest
from oracle.models import split


class Clock:
    """`trace` lists the rows of a churn trace: node, start and end."""

    def __init__(self, keys, size, trace):
        gossip = keys["gossip"]
        self.seed = keys["seed"]
        self.round_ticks = gossip.get("round_ticks", 100)
        self.online = gossip.get("online", 1)
        self.timeouts = [self.draw_timeout(gossip.get("timing", "sync"), n) for n in range(size)]
        name, churn = split(gossip.get("churn", "none"))
        ticks = keys["rounds"] * self.round_ticks
        if name == "none":
            self.presence = [[True] * ticks] * size
        elif name == "trace":
            self.presence = [traced_presence(churn, trace, n, ticks) for n in range(size)]
        else:
            streams = (Stream(self.seed, Purpose.CHURN, n) for n in range(size))
            self.presence = [drawn_presence(name, churn, stream, ticks) for stream in streams]

    def draw_timeout(self, timing, node):
        """The node's period, and its offset in the period."""
        stream, ticks = Stream(self.seed, Purpose.TIMEOUT, node), self.round_ticks
        if timing == "sync":
            return ticks, stream.below(ticks)
        return max(1, math.trunc(ticks + ticks / 10 * stream.normal())), 0

    def ticks_of(self, round_number):
        return range((round_number - 1) * self.round_ticks, round_number * self.round_ticks)

    def firing(self, tick):
        """The nodes that act on a timeout, in order."""
        due = [n for n, (period, offset) in enumerate(self.timeouts) if tick % period == offset]
        Stream(self.seed, Purpose.FIRING_ORDER, tick).shuffle(due)
        return [node for node in due if self.presence[node][tick]]

    def can_receive(self, node, tick):
        listening = Stream(self.seed, Purpose.ONLINE, node, tick).uniform() < self.online
        return listening and self.presence[node][tick]


def drawn_presence(name, churn, stream, ticks):
    means = {True: churn["mean_online"], False: churn["mean_offline"]}
    sigma = churn.get("sigma", 1)
    online = stream.uniform() < means[True] / (means[True] + means[False])
    presence = []
    while len(presence) < ticks:
        if name == "exponential":
            length = -means[online] * math.log(stream.uniform())
        else:
            length = means[online] * math.exp(sigma * stream.normal() - sigma**2 / 2)
        presence += [online] * max(1, nearest(length))
        online = not online
    return presence


def traced_presence(churn, trace, node, ticks):
    unit = churn.get("ticks_per_unit", 1)
    rows = [(n, math.floor(start * unit), math.floor(end * unit)) for n, start, end in trace]
    period = max(end for _, _, end in rows) if churn.get("repeat") else ticks
    own = [range(start, end) for n, start, end in rows if n == node]
    return [any(tick % period in stretch for stretch in own) for tick in range(ticks)]

"""Who takes part in each round, and when it ends on the virtual clock."""

import itertools
import math
from dataclasses import dataclass

from oracle.gossip.clock import drawn_presence
from oracle.gossip.draws import Purpose, Stream
from oracle.models import split

SPEEDS = ("examples_per_second", "download_bytes_per_second", "upload_bytes_per_second")
HORIZON = 5000  # Simulated seconds.


@dataclass
class Errand:
    client: int
    steps: int
    start_round: int
    end: float = 0
    lot: int = 0
    arrives: bool = True


class Population:
    """`trip` is the bytes down and up."""

    def __init__(self, keys, sizes, trip):
        self.keys, self.sizes, self.trip = keys, sizes, trip
        self.seed = keys["seed"]
        self.algorithm, self.options = split(keys["federated"].get("algorithm", "fedavg"))
        self.selection, self.selection_options = split(
            keys["federated"].get("selection", "uniform")
        )
        wanted = keys["federated"]["clients_per_round"]
        self.wanted = len(sizes) if wanted == "all" else wanted
        self.devices = keys.get("devices", {})
        self.now = 0
        self.last_losses = {}
        self.presence = None
        if "availability" in self.devices:
            streams = (Stream(self.seed, Purpose.CHURN, c) for c in range(len(sizes)))
            name, churn = split(self.devices["availability"])
            self.presence = [drawn_presence(name, churn, s, HORIZON) for s in streams]

    def batches(self, client):
        """The size of each of its steps' batches."""
        size, rows = self.keys["client"]["batch_size"], self.sizes[client]
        epoch = [min(size, rows - first) for first in range(0, rows, size)]
        return epoch * self.keys["client"].get("epochs", 1)

    def online(self, client):
        return self.presence is None or self.presence[client][int(self.now)]

    def speed(self, index, client):
        rate = self.devices.get(SPEEDS[index], math.inf if index else 100)
        if not isinstance(rate, dict):
            return rate
        stream = Stream(self.seed, Purpose.DEVICE_SPEED, client, index)
        if rate["kind"] == "uniform":
            return rate["min"] + (rate["max"] - rate["min"]) * stream.uniform()
        return rate["median"] * math.exp(rate.get("sigma", 1) * stream.normal())

    def send(self, client, round_number, occasion):
        events = Stream(self.seed, Purpose.DEVICE_EVENTS, occasion, client)
        lot, quits = events.bits(), events.uniform() < self.devices.get("dropout", 0)
        speed = self.speed(0, client) / (2 if self.algorithm == "ditto" else 1)
        transfer = self.trip[0] / self.speed(1, client) + self.trip[1] / self.speed(2, client)
        times = [transfer + done / speed for done in itertools.accumulate(self.batches(client))]
        deadline = self.devices.get("deadline", math.inf)
        if self.devices.get("partial_work"):
            times = [time for time in times if time <= deadline] or times
        end = self.now + min(times[-1] * (events.uniform() if quits else 1), deadline)
        leaves = self.presence[client].index(False, int(self.now)) if self.presence else math.inf
        arrives = not quits and times[-1] <= deadline and end <= leaves
        return Errand(client, len(times), round_number, min(end, leaves), lot, arrives)

    def draw(self, count, stream, by_size, eligible):
        """Single draws, and after as many as there are clients, a race among the rest."""
        owners = [c for c, rows in enumerate(self.sizes) for _ in range(rows if by_size else 1)]
        drawn = []
        for _ in self.sizes:
            if len(drawn) < count and eligible(c := owners[stream.below(len(owners))]):
                drawn += [c] * (c not in drawn)
        rest = [c for c in range(len(self.sizes)) if eligible(c) and c not in drawn]
        rest.sort(key=lambda c: -math.log(stream.uniform()) / owners.count(c))
        return (drawn + rest)[:count]

    def select(self, round_number):
        stream, clients = Stream(self.seed, Purpose.COHORT, round_number), len(self.sizes)
        if "privacy" in self.keys:
            miss = math.log1p(-self.wanted / clients)
            gaps = (1 + int(math.log(stream.uniform()) / miss) for _ in range(clients))
            return [place - 1 for place in itertools.accumulate(gaps) if place <= clients]
        count = self.wanted + math.ceil(self.wanted * self.devices.get("over_selection", 0))
        if self.selection == "uniform" and self.presence is None:
            return stream.distinct(count, clients)
        if self.selection != "loss":
            return self.draw(count, stream, self.selection == "size", self.online)
        more = math.ceil(count * self.selection_options.get("candidates", 2))
        candidates = self.draw(min(more, clients), stream, True, self.online)
        return sorted(candidates, key=lambda c: -self.last_losses.get(c, math.inf))[:count]

    def rounds(self):
        """Yields each round's errands that count, how many began, and how many were lost."""
        return self.buffered_rounds() if self.algorithm == "fedbuff" else self.waiting_rounds()

    def waiting_rounds(self):
        for number in itertools.count(1):
            while not any(map(self.online, range(len(self.sizes)))):
                self.now = int(self.now) + 1
            errands = [self.send(client, number, number) for client in self.select(number)]
            arrived = []
            for errand in sorted(errands, key=lambda e: (e.end, e.lot)):
                if len(arrived) < self.wanted or "privacy" in self.keys:
                    self.now = errand.end
                    arrived += [errand] * errand.arrives
            yield arrived, len(errands), len(errands) - len(arrived)

    def buffered_rounds(self):
        flying, sent = [], 0
        for number in itertools.count(1):
            arrived, sent_before, lost = [], sent, 0
            while len(arrived) < self.options["buffer"]:
                busy = {errand.client for errand in flying + arrived}
                if all(errand.end > self.now for errand in flying):
                    stream = Stream(self.seed, Purpose.COHORT, number, sent)
                    idle = {c for c in range(len(self.sizes)) if self.online(c)} - busy
                    places, by_size = self.wanted - len(flying), self.selection == "size"
                    for client in self.draw(places, stream, by_size, idle.__contains__):
                        sent += 1
                        flying.append(self.send(client, number, sent))
                flying.sort(key=lambda e: (e.end, e.lot))
                # Somebody may come online at any whole second.
                if not flying or (self.presence and int(self.now) + 1 < flying[0].end):
                    self.now = int(self.now) + 1
                    continue
                errand = flying.pop(0)
                self.now = errand.end
                fresh = number - errand.start_round <= self.options.get("max_staleness", math.inf)
                arrived += [errand] * (errand.arrives and fresh)
                lost += not (errand.arrives and fresh)
            yield arrived, sent - sent_before, lost

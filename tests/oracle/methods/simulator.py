"""Every federated method as a plain PyTorch loop, one client at a time, rows in file order."""

import copy
import itertools
import math
from collections import Counter

import torch
from oracle.fedavg import evaluate, tensors
from oracle.gossip.draws import Purpose, Stream, nearest
from oracle.methods import updates
from oracle.methods.cohorts import Population
from oracle.methods.scores import client_figures
from oracle.models import split
from oracle.optimizers import apply_schedule, make_optimizer
from torch.nn import functional


def flat(values):
    return torch.cat([value.detach().flatten() for value in values])


def pieces(vector, like):
    parts = vector.split([tensor.numel() for tensor in like])
    return [part.view_as(tensor) for part, tensor in zip(parts, like, strict=True)]


def track(estimate, share, quantile, rate):
    return estimate * math.exp(-rate * (share - quantile))


class Simulation:
    """`private` names the modules that stay with each client."""

    def __init__(self, start, keys, train, test, dtype, private=()):
        self.keys, self.federated, self.test = keys, keys["federated"], test
        self.seed, self.privacy = keys["seed"], keys.get("privacy", {})
        self.algorithm, self.options = split(self.federated.get("algorithm", "fedavg"))
        self.model = copy.deepcopy(start).to(dtype)
        self.private = [n for n in start.state_dict() if n.split(".")[0] in private]
        self.server = make_optimizer(
            self.federated.get("server_optimizer", "sgd"),
            self.shared() or [torch.zeros(1)],
            sgd_lr=1,
        )
        self.ids = sorted(set(train["client"]))
        x, y = tensors(train, dtype)
        self.data = [(x[train["client"] == i], y[train["client"] == i]) for i in self.ids]
        if self.algorithm == "pooled":
            self.data = [tuple(map(torch.cat, zip(*self.data, strict=True)))]
        self.attack, attack = split(keys.get("attack", {"kind": "none", "fraction": 0}))
        count = nearest(attack["fraction"] * len(self.data))
        self.attackers = Stream(self.seed, Purpose.ATTACKERS).distinct(count, len(self.data))
        self.factor = {"flip_sign": -attack.get("factor", 1), "scale": attack.get("factor", 10)}
        for client in self.attackers if self.attack == "flip_labels" else ():
            self.data[client] = self.data[client][0], y.max() - self.data[client][1]
        self.counts = [parameter.numel() for parameter in self.shared()]
        self.trip = self.round_trip()
        self.population = Population(keys, [len(y) for _, y in self.data], self.trip)
        self.clipping = self.privacy or self.federated
        self.clip, self.zeroing_estimate = self.clipping.get("clip"), 10
        self.control = torch.zeros(sum(self.counts), dtype=dtype)
        self.personal, self.controls, self.errors, self.history = {}, {}, {}, {}

    def shared(self, module=None):
        named = (module or self.model).named_parameters()
        return [parameter for name, parameter in named if name not in self.private]

    def buffers(self, module, floating):
        named = ((n, b) for n, b in module.named_buffers() if b.is_floating_point() == floating)
        return [buffer for name, buffer in named if name not in self.private]

    def round_trip(self):
        if self.algorithm == "pooled":
            return 0, 0
        both = sum(4 * b.numel() for b in self.buffers(self.model, True))
        both += sum(8 * b.numel() for b in self.buffers(self.model, False))
        both += 4 * sum(self.counts) * (self.algorithm == "scaffold")
        up = updates.update_bytes(self.federated.get("compression", "none"), self.counts)
        return 4 * sum(self.counts) + both, up + both

    def model_of(self, client, base):
        module = copy.deepcopy(base)
        own = self.personal.get(client, {})
        module.load_state_dict(own, strict=False)
        return module

    def train(self, module, client, steps, done, pull=0, towards=None, drift=None):
        """Trains in place. Returns the sum of the losses, the examples and the learning rate."""
        settings = self.keys["client"]
        optimizer = make_optimizer(settings["optimizer"], list(module.parameters()), sgd_lr=0.1)
        if done is not None:
            apply_schedule(optimizer, settings.get("lr_schedule", "constant"), done)
        rate = optimizer.param_groups[0]["lr"]
        anchors = [parameter.detach().clone() for parameter in (towards or module).parameters()]
        batches = zip(
            *(part.split(settings["batch_size"]) for part in self.data[client]), strict=True
        )
        loss_sum = seen = 0
        for x, y in itertools.islice(itertools.cycle(batches), steps):
            optimizer.zero_grad()
            loss = functional.cross_entropy(module.train()(x), y)
            pairs = zip(module.parameters(), anchors, strict=True)
            (loss + pull / 2 * sum((p - a).square().sum() for p, a in pairs)).backward()
            optimizer.step()
            if drift is not None:
                for p, part in zip(self.shared(module), pieces(drift, self.shared()), strict=True):
                    p.data -= rate * part
            loss_sum, seen = loss_sum + loss.item() * len(y), seen + len(y)
        return loss_sum, seen, rate

    def visit(self, errand, number, tally):
        """Trains one client. Returns its update and its trained module."""
        client, base = errand.client, self.history[errand.start_round]
        own_model = self.model_of(client, base)
        module = copy.deepcopy(base) if self.algorithm == "ditto" else own_model
        own_control = self.controls.get(client, 0)
        drift = self.control - own_control if self.algorithm == "scaffold" else None
        pull = self.options.get("mu", 0)
        loss, seen, rate = self.train(module, client, errand.steps, number - 1, pull, drift=drift)
        self.population.last_losses[client] = loss / seen
        tally.update(loss=loss, examples=seen)
        if self.algorithm == "ditto":
            self.train(own_model, client, errand.steps, number - 1, self.options["lambda"], base)
        state = own_model.state_dict()
        self.personal[client] = (
            state if self.algorithm == "ditto" else {n: state[n] for n in self.private}
        )
        if not self.counts:
            return None, module
        update = flat(self.shared(base)) - flat(self.shared(module))
        if self.algorithm == "scaffold":
            self.controls[client] = own_control - self.control + update / (errand.steps * rate)
        return self.send(update, client, number, tally), module

    def noise(self, number, client):
        z = self.privacy["noise_multiplier"]
        if "adaptive_clip" in self.privacy:
            z = (z**-2 - (2 * self.privacy["adaptive_clip"]["count_noise"]) ** -2) ** -0.5
        stream = Stream(self.seed, Purpose.UPDATE_NOISE, number, client)
        return z * self.clip * updates.normals(stream, self.control)

    def send(self, update, client, number, tally):
        if client in self.attackers:
            update = update * self.factor.get(self.attack, 1)
        zeroing, options = split(self.federated.get("zeroing", "none"))
        if zeroing != "none":
            largest = update.abs().max().item()
            zeroed = largest > options.get("threshold", 2 * self.zeroing_estimate + 1)
            tally.update(zeroed_clients=int(zeroed), small=largest <= self.zeroing_estimate)
            update = update * (not zeroed)
        if self.clip:
            norm = update.norm().item()
            tally.update(clipped_clients=int(norm > self.clip))
            update = update * self.clip / max(norm, self.clip)
        if self.privacy.get("noise") == "local":
            update = update + self.noise(number, client)
        compression, options = split(self.federated.get("compression", "none"))
        if compression == "quantize":
            key = Stream(self.seed, Purpose.ROUNDING, number, client).bits()
            return updates.quantize(update, self.counts, key, **options)
        if compression == "top_k":
            owed = update + self.errors.get(client, 0)
            update = updates.top_k(owed, options["fraction"])
            self.errors[client] = (owed - update) * options.get("error_feedback", True)
        return update

    def weigh(self, errands, number):
        """Each update's weight and factor, and the factor on their combination."""
        by_size = self.algorithm != "fedbuff" and self.population.selection == "uniform"
        default = "examples" if by_size and not self.privacy else "uniform"
        uniform = self.federated.get("weighting", default) == "uniform"
        weights = torch.tensor(
            [1.0 if uniform else len(self.data[e.client][1]) for e in errands]
        ).double()
        if self.algorithm == "fednova":
            rho = self.keys["client"]["optimizer"].get("momentum", 0)
            work = [sum(rho**i for k in range(e.steps) for i in range(k + 1)) for e in errands]
            mean_work = (weights @ torch.tensor(work).double() / weights.sum()).item()
            return weights, [1 / a for a in work], mean_work
        power = self.options.get("staleness_power", 0.5)
        return weights, [(1 + number - e.start_round) ** -power for e in errands], 1

    @torch.no_grad()
    def step(self, errands, results, number):
        weights, factors, gain = self.weigh(errands, number)
        rows = [
            flat([update * factor, *self.buffers(module, True)])
            for (update, module), factor in zip(results, factors, strict=True)
        ]
        rule, size = self.federated.get("aggregator", "mean"), sum(self.counts)
        central = self.privacy and self.privacy.get("noise", "central") == "central"
        if not rows and not central:
            return
        if self.privacy and rule == "mean":
            row = (sum(rows) + (self.noise(number, -1) if central else 0)) / self.population.wanted
        else:
            row = updates.combine(rule, torch.stack(rows), weights, size)
        for parameter, gradient in zip(
            self.shared(), pieces(gain * row[:size], self.shared()), strict=True
        ):
            parameter.grad = gradient.clone()
        self.server.step()
        floats = self.buffers(self.model, True)
        for buffer, value in zip(floats, pieces(row[size:], floats), strict=True):
            buffer.copy_(value)
        for i, buffer in enumerate(self.buffers(self.model, False)):
            buffer.copy_(max(self.buffers(module, False)[i] for _, module in results))

    def follow_norms(self, clients, tally, number):
        if self.federated.get("zeroing") == "adaptive" and clients:
            share = tally["small"] / clients
            self.zeroing_estimate = track(self.zeroing_estimate, share, 0.98, math.log(10))
        if (adaptive := self.clipping.get("adaptive_clip")) is None:
            return
        within = clients - tally["clipped_clients"]
        if self.privacy:
            noise = (
                adaptive["count_noise"] * Stream(self.seed, Purpose.COUNT_NOISE, number).normal()
            )
            share = (within - clients / 2 + noise) / self.population.wanted + 0.5
            self.clip = track(self.clip, min(max(share, 0), 1), 0.5, 0.2)
        elif clients:
            self.clip = track(self.clip, within / clients, 0.8, adaptive.get("rate", 0.2))

    def score(self):
        row = {} if self.private else evaluate(self.model, "cross_entropy", self.test)
        if "local_test" not in self.keys["data"]:
            return row, []
        modules = [self.model_of(client, self.model) for client in range(len(self.ids))]
        epochs = self.keys["evaluation"].get("fine_tune_epochs", 0)
        for client, module in enumerate(modules if epochs else ()):
            in_epoch = math.ceil(len(self.data[client][1]) / self.keys["client"]["batch_size"])
            self.train(module, client, epochs * in_epoch, None)
        tests = [{k: v[self.test["client"] == i] for k, v in self.test.items()} for i in self.ids]
        figures, each = client_figures(modules, tests)
        return row | figures, each

    def run(self):
        """Returns the rows of metrics, and the clients' last scores."""
        rows, rounds = [], self.population.rounds()
        for number in range(1, self.keys["rounds"] + 1):
            self.history[number] = copy.deepcopy(self.model)
            errands, sent, lost = next(rounds)
            errands.sort(key=lambda errand: errand.client)
            tally = Counter()
            results = [self.visit(errand, number, tally) for errand in errands]
            if self.counts:
                self.step(errands, results, number)
            self.control = sum(self.controls.values(), 0 * self.control) / len(self.data)
            row = {
                "clients": len(errands),
                "examples": tally["examples"],
                "train_loss": tally["loss"] / tally["examples"] if errands else None,
                "bytes_sent": sent * self.trip[0] + len(errands) * self.trip[1],
            }
            row |= {name: count for name, count in tally.items() if name.endswith("_clients")}
            if "devices" in self.keys:
                row |= {"simulated_seconds": self.population.now, "dropped_clients": lost}
            if "adaptive_clip" in self.clipping:
                row["clip"] = self.clip
            if self.attackers:
                row["attackers"] = sum(errand.client in self.attackers for errand in errands)
            self.follow_norms(len(errands), tally, number)
            figures, each = self.score()
            rows.append(row | figures)
        return rows, each

    def personal_tensors(self):
        """As clients.safetensors has them."""
        names = list(self.model.state_dict()) if self.algorithm == "ditto" else self.private
        states = [self.model_of(c, self.model).state_dict() for c in range(len(self.ids))]
        stacks = {name: torch.stack([state[name] for state in states]) for name in names}
        return {n: (s.float() if s.is_floating_point() else s).numpy() for n, s in stacks.items()}

"""The optimisers and schedules of an experiment: torch.optim where it has them, else by hand."""

import math

import torch
from oracle.models import split

DEFAULTS = {
    "adam": {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "initial_accumulator": 0},
    "yogi": {"lr": 1e-2, "beta1": 0.9, "beta2": 0.999, "eps": 1e-3, "initial_accumulator": 1e-6},
    "adagrad": {"lr": 1e-2, "beta1": 0, "eps": 1e-10, "initial_accumulator": 0},
}


class Adaptive(torch.optim.Optimizer):
    """Adam, Yogi and Adagrad in the forms that torch.optim lacks."""

    @torch.no_grad()
    def step(self):
        (o,) = self.param_groups
        for w in o["params"]:
            g = w.grad + o["weight_decay"] * w
            t, m, v = self.state.get(w, (0, 0, o["initial_accumulator"]))
            t += 1
            m = o["beta1"] * m + (1 - o["beta1"]) * g
            if o["kind"] == "adam":
                v = o["beta2"] * v + (1 - o["beta2"]) * g**2
            elif o["kind"] == "yogi":
                v = v + (1 - o["beta2"]) * torch.sign(g**2 - v) * g**2
            else:
                v = v + g**2
            self.state[w] = (t, m, v)

            if o["kind"] == "adagrad" and o["form"] == "tff":
                step = m / (v + o["eps"]).sqrt()
            elif o["kind"] == "adagrad" or o["form"] == "paper":
                step = m / (v.sqrt() + o["eps"])
            else:
                c1, c2 = 1 - o["beta1"] ** t, 1 - o["beta2"] ** t
                if o["form"] == "tff":
                    step = math.sqrt(c2) / c1 * m / (v.sqrt() + o["eps"])
                else:
                    step = m / c1 / ((v / c2).sqrt() + o["eps"])
            w -= o["lr"] * step


def make_optimizer(choice, parameters, sgd_lr):
    """`sgd_lr` is the default rate of `sgd`, which differs between clients and server."""
    name, given = split(choice)
    if name == "sgd":
        return torch.optim.SGD(parameters, **({"lr": sgd_lr} | given))
    o = {"kind": name, "form": "torch", "weight_decay": 0} | DEFAULTS[name] | given
    common = {key: o[key] for key in ("lr", "eps", "weight_decay")}
    start = o["initial_accumulator"]
    if name == "adam" and o["form"] == "torch" and start == 0:
        return torch.optim.Adam(parameters, betas=(o["beta1"], o["beta2"]), **common)
    if name == "adagrad" and o["form"] == "torch" and o["beta1"] == 0:
        return torch.optim.Adagrad(parameters, initial_accumulator_value=start, **common)
    return Adaptive(parameters, o)


def schedule_factor(choice, rounds_done):
    name, s = split(choice)
    warmup = s.get("warmup_rounds", 0)
    if rounds_done < warmup:
        return (rounds_done + 1) / warmup
    q = (rounds_done - warmup) / s.get("decay_rounds", 1)
    if s.get("staircase"):
        q = math.floor(q)
    match name:
        case "constant":
            return 1
        case "exp_decay":
            return s["decay_rate"] ** q
        case "inv_lin_decay":
            return 1 / (1 + s["decay_rate"] * q)
        case "inv_sqrt_decay":
            return 1 / math.sqrt(1 + s["decay_rate"] * q)
        case "cosine":
            final = s.get("final_factor", 0)
            return final + (1 - final) * (1 + math.cos(math.pi * min(q, 1))) / 2
    raise ValueError(f"unknown schedule {name}")


def apply_schedule(optimizer, choice, rounds_done):
    optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * schedule_factor(
        choice, rounds_done
    )

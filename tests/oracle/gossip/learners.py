"""What a node can learn: how each kind of model starts, trains and is scored."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from oracle.fedavg import mean_loss
from oracle.gossip.figures import class_figures
from oracle.models import build, split, state_arrays
from oracle.optimizers import apply_schedule, make_optimizer
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import normalized_mutual_info_score


@dataclass
class Model:
    state: dict  # Arrays by name, in the order of the state dict.
    ages: np.ndarray  # One age, or one for each part.


@dataclass
class Rows:
    """Examples. For ratings, `x` is the item's number and `y` the rating."""

    x: np.ndarray
    y: np.ndarray

    def __len__(self):
        return len(self.y)

    def __getitem__(self, rows):
        return Rows(self.x[rows], self.y[rows])


class Learner:
    """Each kind gives `parameters`, `starts`, `train`, `loss` and `figures`."""

    private = ()  # Tensors that never leave their node.
    ages_merge = True  # Whether a merge or mix takes the largest age.

    def draw(self, stream_of_tensor, dtype):
        """`starts` has each tensor's shape, and either a constant or a range to draw from."""
        state = {}
        for index, (name, (shape, start)) in enumerate(self.starts.items()):
            if isinstance(start, tuple):
                (low, high), stream = start, stream_of_tensor(index)
                values = [low + (high - low) * stream.uniform() for _ in range(math.prod(shape))]
                state[name] = np.float32(values).reshape(shape).astype(dtype)
            else:
                state[name] = np.full(shape, start, np.int64 if "num_batches" in name else dtype)
        return state

    def model_bytes(self, state):
        return 4 * sum(state[name].size for name in self.parameters)

    def aligned(self, state, reference):
        """The state, arranged for a merge with `reference`."""
        return state


class Network(Learner):
    def __init__(self, keys, train, dtype):
        self.client = keys.get("client", {})
        self.loss_name = keys["model"].get("loss", "cross_entropy")
        module = build(keys["model"], train.x.shape[1:], int(train.y.max()) + 1)
        self.module = module.to(torch.float32 if dtype == np.float32 else torch.float64)
        self.parameters = [name for name, _ in module.named_parameters()]
        self.starts = {name: (t.shape, self.start(name)) for name, t in module.state_dict().items()}
        self.part_of = None  # For partitioned nodes: each parameter's part numbers.

    def start(self, name):
        layer = self.module[int(name.split(".")[0])]
        if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d):
            bound = 1 / math.sqrt(layer.weight[0].numel())
            return -bound, bound
        return 1 if name.endswith(("weight", "running_var")) else 0

    def model_bytes(self, state):
        return sum(value.size * (8 if value.dtype == np.int64 else 4) for value in state.values())

    def load(self, state):
        self.module.load_state_dict({name: torch.tensor(value) for name, value in state.items()})
        return self.module

    def train(self, model, batches, round_number):
        """Changes the model in place, and returns the sum of the examples' losses."""
        module = self.load(model.state).train()
        optimizer = make_optimizer(self.client.get("optimizer", "sgd"), module.parameters(), 0.1)
        apply_schedule(optimizer, self.client.get("lr_schedule", "constant"), round_number - 1)
        total = 0.0
        for batch in batches:
            model.ages += 1
            optimizer.zero_grad()
            loss = mean_loss(self.loss_name, module(torch.tensor(batch.x)), torch.tensor(batch.y))
            loss.backward()
            if self.part_of:
                for name, parameter in module.named_parameters():
                    parameter.grad /= torch.tensor(model.ages[self.part_of[name]])
            optimizer.step()
            total += loss.item() * len(batch)
        model.state = state_arrays(module)
        return total

    @torch.no_grad()
    def outputs(self, state, rows):
        return self.load(state).eval()(torch.tensor(rows.x))

    def loss(self, state, rows):
        return mean_loss(self.loss_name, self.outputs(state, rows), torch.tensor(rows.y)).item()

    def figures(self, state, rows):
        if self.loss_name == "mse":
            return {"rmse": math.sqrt(self.loss(state, rows))}
        out = self.outputs(state, rows).numpy()
        if self.loss_name == "cross_entropy":
            scores = out[:, 1] - out[:, 0] if out.shape[1] == 2 else None
            return class_figures(rows.y, out.argmax(1), scores)
        if out.shape[1] == 1:
            return class_figures(rows.y > 0.5, out[:, 0] > 0, out[:, 0])
        return {"accuracy": np.mean((out > 0) == (rows.y > 0.5))}


class SmallLearner(Learner):
    """Takes one example at a time. Each kind gives `example_loss` and `step`."""

    def train(self, model, batches, round_number):
        total = 0.0
        for batch in batches:
            for x, y in zip(batch.x, batch.y, strict=True):
                total += float(self.example_loss(model.state, x, y))
                model.ages += 1
                self.step(model.state, x, y, int(model.ages[0]))
        return total

    def loss(self, state, rows):
        pairs = zip(rows.x, rows.y, strict=True)
        return np.mean([float(self.example_loss(state, x, y)) for x, y in pairs])


class Linear(SmallLearner):
    parameters = ("weight",)

    def __init__(self, options, train):
        self.options = options
        self.positive = train.y.max()
        self.starts = {"weight": (train.x.shape[1:], 0)}

    def sign(self, y):
        return 1 if y == self.positive else -1

    def figures(self, state, rows):
        scores = rows.x @ state["weight"]
        return class_figures(rows.y == self.positive, scores >= 0, scores)


class Pegasos(Linear):
    def example_loss(self, state, x, y):
        return max(0, 1 - self.sign(y) * (state["weight"] @ x))

    def step(self, state, x, y, age):
        rate = 1 / (self.options["lambda"] * age)
        inside_margin = self.example_loss(state, x, y) > 0
        state["weight"] *= 1 - rate * self.options["lambda"]
        if inside_margin:
            state["weight"] += rate * self.sign(y) * x


class Adaline(Linear):
    def example_loss(self, state, x, y):
        return (self.sign(y) - state["weight"] @ x) ** 2

    def step(self, state, x, y, age):
        state["weight"] += self.options["lr"] * (self.sign(y) - state["weight"] @ x) * x


class Factorisation(SmallLearner):
    parameters = ("item_factors", "item_bias")
    private = ("user_factors", "user_bias")
    ages_merge = False

    def __init__(self, options, train):
        self.options = options
        items, rank = int(train.x.max()) + 1, options["rank"]
        least, largest = float(train.y.min()), float(train.y.max())
        factors = (0, math.sqrt((largest - least) / rank))
        self.starts = {
            "item_factors": ((items, rank), factors),
            "item_bias": ((items,), least / 2),
            "item_ages": ((items,), 0),
            "user_factors": ((rank,), factors),
            "user_bias": ((1,), least / 2),
        }

    def error(self, state, item, rating):
        product = state["user_factors"] @ state["item_factors"][item]
        return float(rating) - product - state["user_bias"][0] - state["item_bias"][item]

    def example_loss(self, state, item, rating):
        return self.error(state, item, rating) ** 2

    def step(self, state, item, rating, age):
        move = self.options["lr"] * self.error(state, item, rating)
        keep = 1 - self.options["lr"] * self.options["lambda"]
        user, items = state["user_factors"], state["item_factors"]
        items[item] = keep * items[item] + move * user
        user[:] = keep * user + move * items[item]
        state["user_bias"] += move
        state["item_bias"][item] += move
        state["item_ages"][item] += 1

    def figures(self, state, rows):
        return {"rmse": math.sqrt(self.loss(state, rows))}


class Kmeans(SmallLearner):
    parameters = ("centroids",)
    ages_merge = False

    def __init__(self, options, train):
        self.options = options
        self.starts = {"centroids": ((options["k"], train.x.shape[1]), (0, 1))}

    def squared_distances(self, state, x):
        return ((state["centroids"] - x) ** 2).sum(1)

    def example_loss(self, state, x, y):
        return self.squared_distances(state, x).min()

    def step(self, state, x, y, age):
        centroid = state["centroids"][self.squared_distances(state, x).argmin()]
        centroid += self.options["alpha"] * (x - centroid)

    def train(self, model, batches, round_number):
        after = model.ages + 1
        total = super().train(model, batches, round_number)
        model.ages = after
        return total

    def aligned(self, state, reference):
        if self.options.get("matching") != "hungarian":
            return state
        distances = np.sqrt([self.squared_distances(state, c) for c in reference["centroids"]])
        return {"centroids": state["centroids"][linear_sum_assignment(distances)[1]]}

    def figures(self, state, rows):
        clusters = [self.squared_distances(state, x).argmin() for x in rows.x]
        return {"nmi": normalized_mutual_info_score(rows.y, clusters)}


SMALL_LEARNERS = {
    "pegasos": Pegasos,
    "adaline": Adaline,
    "matrix_factorisation": Factorisation,
    "kmeans": Kmeans,
}


def make_learner(keys, train, dtype):
    name, options = split(keys["model"].get("name", "layers"))
    if name in SMALL_LEARNERS:
        return SMALL_LEARNERS[name](options, train)
    return Network(keys, train, dtype)

"""What is timed: FedAvg or `dsgd` with one epoch of plain SGD, on IID clients."""

import math
from dataclasses import dataclass, replace
from functools import partial

from bench import modules
from bench.layers import (
    Conv,
    Dropout,
    Flatten,
    GlobalMean,
    GroupNorm,
    Layer,
    Layers,
    Linear,
    MaxPool,
    Relu,
    Shape,
    shapes_by_layer,
    training_multiplications,
)

FASHION_MNIST: Shape = (1, 28, 28)


@dataclass(frozen=True, kw_only=True)
class Workload:
    layers: Layers = ()
    # In place of layers.
    module: modules.Module | None = None
    # fedflock's name for the same model. Without one, it is given the layers.
    zoo: str | dict[str, object] | None = None
    image: Shape = FASHION_MNIST
    clients: int
    # For each client.
    examples: int
    cohort: int
    batch: int
    lr: float = 0.05
    # In place of FedAvg, the whole cohort is a ring: each node trains, then takes the mean of its
    # own model and its two neighbours'.
    ring: bool = False
    left_out_peers: tuple[str, ...] = ()
    # Speed-ups over the fastest peer at fp32. Missing the first step fails the benchmark.
    first_step: float | None = None
    target: float = 2
    # On a GPU, the speed-up over the plain loop.
    loop_target: float = 10

    @property
    def steps(self) -> int:
        return math.ceil(self.examples / self.batch)

    @property
    def parameter_shapes(self) -> list[Shape]:
        return [shape for shapes in shapes_by_layer(self.layers, self.image) for shape in shapes]

    @property
    def parameter_count(self) -> int:
        return self.module.parameters if self.module else sum(map(math.prod, self.parameter_shapes))

    @property
    def example_multiplications(self) -> int:
        if self.module:
            return self.module.multiplications
        return training_multiplications(self.layers, self.image)

    @property
    def round_multiplications(self) -> int:
        return self.cohort * self.examples * self.example_multiplications


def _dense(*widths: int) -> Layers:
    hidden = (layer for width in widths[:-1] for layer in (Linear(width), Relu()))
    return (Flatten(), *hidden, Linear(widths[-1]))


def _pooled(*layers: Layer) -> Layers:
    return (*layers, Relu(), MaxPool(2))


def _emnist_cnn(classes: int) -> Layers:
    features = (*_pooled(Conv(32, 3), Relu(), Conv(64, 3)), Dropout(0.25), Flatten())
    return (*features, Linear(128), Relu(), Dropout(0.5), Linear(classes))


def _vgg(blocks: int, width: int) -> Layers:
    def conv(channels: int, stride: int = 1) -> Conv:
        return Conv(channels * width, 3, stride, padding=1, bias=False)

    layers: list[Layer] = [conv(16)]
    for channels, stride in ((16, 1), (32, 2), (64, 2)):
        layers += [conv(channels, stride), Relu()] + [conv(channels), Relu()] * (2 * blocks - 1)
    return (*layers, GlobalMean(), *_dense(10))


MAIN = {
    "logreg": Workload(
        layers=_dense(10),
        zoo="logistic",
        clients=1000,
        examples=60,
        cohort=200,
        batch=10,
        first_step=3,
        target=6,
    ),
    "mlp": Workload(
        layers=_dense(200, 200, 10),
        zoo="mlp",
        clients=100,
        examples=600,
        cohort=10,
        batch=10,
        first_step=1.3,
        target=2,
    ),
    "lenet": Workload(
        layers=(*_pooled(Conv(6, 5)), *_pooled(Conv(16, 5)), *_dense(120, 84, 10)),
        zoo="lenet",
        clients=1000,
        examples=60,
        cohort=50,
        batch=10,
        first_step=2,
        target=4,
    ),
    "emnist-cnn": Workload(
        layers=_emnist_cnn(62),
        zoo={"kind": "emnist_cnn", "classes": 62},
        clients=300,
        examples=200,
        cohort=10,
        batch=20,
        first_step=1.2,
        target=2,
    ),
    "vgg-14-4": Workload(
        layers=_vgg(blocks=2, width=4),
        zoo="vgg",
        clients=600,
        examples=32,
        cohort=16,
        batch=16,
        lr=0.008,
        first_step=1,
        target=1.5,
    ),
}

# Models outside the zoo, to show that the speed is not tied to the five above.
OTHER = {
    "odd-mlp": Workload(layers=_dense(301, 77, 10), clients=300, examples=192, cohort=20, batch=32),
    # Group norm and not batch norm, since pfl does not average buffers.
    "norm-cnn": Workload(
        layers=(
            *_pooled(Conv(12, 3, padding=1), GroupNorm(2)),
            *_pooled(Conv(24, 3, padding=1), GroupNorm(4)),
            *_dense(10),
        ),
        clients=500,
        examples=96,
        cohort=20,
        batch=16,
        lr=0.01,
    ),
    "mcmahan-cnn": Workload(
        layers=(
            *_pooled(Conv(32, 5, padding=2)),
            *_pooled(Conv(64, 5, padding=2)),
            *_dense(512, 10),
        ),
        clients=600,
        examples=100,
        cohort=10,
        batch=10,
        lr=0.01,
    ),
}

_lenet, _mlp = MAIN["lenet"].layers, MAIN["mlp"].layers
_wide = partial(Workload, clients=200, examples=60, cohort=10, batch=10, lr=0.02)
# Corners of the space of models and batches.
WIDE = {
    "mlp-batch-1": _wide(layers=_mlp, batch=1, lr=0.005),
    "mlp-full-batch": _wide(layers=_mlp, clients=100, examples=600, batch=600),
    "mlp-one-client": _wide(layers=_mlp, clients=10, examples=3200, cohort=1, batch=64),
    "tiny-mlp": _wide(layers=_dense(7, 10), cohort=200),
    "deep-mlp": _wide(layers=_dense(*[65] * 5, 10), cohort=50, lr=0.2),
    "broad-mlp": _wide(layers=_dense(2049, 10)),
    "lenet-batch-1": _wide(layers=_lenet, batch=1, lr=0.005),
    "lenet-batch-64": _wide(layers=_lenet, clients=90, examples=640, batch=64, lr=0.1),
    "strided-cnn": _wide(layers=(Conv(9, 4, 2), Relu(), Conv(21, 3, 2), Relu(), *_dense(10))),
    "pointwise-cnn": _wide(
        layers=(*_pooled(Conv(20, 7, padding=3)), Conv(50, 1), Relu(), Conv(5, 1), *_dense(10))
    ),
    "colour-cnn": _wide(
        layers=(*_pooled(Conv(6, 5)), *_pooled(Conv(16, 5)), *_dense(120, 84, 10)),
        image=(3, 32, 32),
    ),
}

# The peers in JAX know only lists of layers.
_exported = partial(Workload, clients=100, cohort=10, target=1.2, left_out_peers=("jax",))
TWIN = "lenet-exported"
# fedflock gets these as files from `torch.export.save`.
EXPORTED = {
    "resnet18": _exported(
        module=modules.RESNET, image=(3, 24, 24), examples=60, batch=20, lr=0.001, target=1.5
    ),
    # vmap has no rule for an LSTM.
    "shakespeare-lstm": _exported(
        module=modules.LSTM, examples=48, batch=4, lr=1, left_out_peers=("vmap", "jax")
    ),
    "transformer": _exported(module=modules.TRANSFORMER, examples=32, batch=8),
    "distilgpt2-lora": _exported(module=modules.LORA, examples=4, cohort=4, batch=2, lr=0.5),
    # It is set against fedflock on the same layers, with a margin for noise.
    TWIN: replace(MAIN["lenet"], zoo=None, first_step=None, target=0.95),
}

DSGD = "dsgd"
# A rehearsal's few examples lack some classes.
_ring = replace(MAIN["lenet"], zoo={"kind": "lenet", "classes": 10}, ring=True, first_step=None)

WORKLOADS = {
    **MAIN,
    **OTHER,
    **WIDE,
    **EXPORTED,
    # On a CPU its target is set against the plain loop.
    DSGD: replace(
        _ring,
        clients=100,
        examples=600,
        cohort=100,
        target=3,
        left_out_peers=("pfl", "vmap", "jax"),
    ),
}

_on_gpu = {name: replace(workload, first_step=None, target=2) for name, workload in MAIN.items()}
GPU = {
    **{
        name: replace(_on_gpu[name], clients=1000, examples=60, cohort=1000)
        for name in ("logreg", "mlp", "lenet")
    },
    "emnist-cnn": _on_gpu["emnist-cnn"],
    # pfl's own benchmark.
    "cifar-cnn": Workload(
        layers=_emnist_cnn(10),
        zoo="emnist_cnn",
        image=(3, 32, 32),
        clients=1000,
        examples=50,
        cohort=50,
        batch=10,
    ),
    "vgg-14-4": replace(_on_gpu["vgg-14-4"], examples=100, loop_target=3),
    "resnet18": replace(
        EXPORTED["resnet18"], zoo="resnet18", examples=100, target=2, loop_target=3
    ),
    # pfl has no gossip.
    DSGD: replace(_ring, cohort=1000, target=2, left_out_peers=("pfl",)),
}

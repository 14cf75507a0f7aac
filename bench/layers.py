"""A model as a list of layers, and the sizes that follow from it."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import ClassVar

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Layer:
    """Kinds and fields carry the names that the experiment file gives them."""

    kind: ClassVar[str]

    def entry(self) -> dict[str, object]:
        return {"kind": self.kind, **asdict(self)}


@dataclass(frozen=True)
class Linear(Layer):
    kind = "linear"
    out_features: int


@dataclass(frozen=True)
class Conv(Layer):
    kind = "conv2d"
    out_channels: int
    kernel_size: int
    stride: int = 1
    padding: int = 0
    bias: bool = True


@dataclass(frozen=True)
class GroupNorm(Layer):
    kind = "group_norm"
    num_groups: int
    eps: float = 1e-5


@dataclass(frozen=True)
class MaxPool(Layer):
    kind = "max_pool2d"
    kernel_size: int


@dataclass(frozen=True)
class Dropout(Layer):
    kind = "dropout"
    p: float


class GlobalMean(Layer):
    kind = "adaptive_avg_pool2d"

    def entry(self) -> dict[str, object]:
        return {"kind": self.kind, "output_size": 1}


class Relu(Layer):
    kind = "relu"


class Flatten(Layer):
    kind = "flatten"


Layers = tuple[Layer, ...]


def _walk(layers: Layers, shape: Shape) -> Iterator[tuple[list[Shape], int]]:
    """Yields each layer's parameter shapes and its forward multiplications for one example."""
    for layer in layers:
        match layer:
            case Linear(width):
                yield [(width, shape[0]), (width,)], width * shape[0]
                shape = (width,)
            case Conv(channels, kernel, stride, padding, bias):
                weight = (channels, shape[0], kernel, kernel)
                side = (shape[1] + 2 * padding - kernel) // stride + 1
                yield [weight, (channels,)] if bias else [weight], math.prod(weight) * side**2
                shape = (channels, side, side)
            case GroupNorm():
                yield [shape[:1], shape[:1]], 0
            case MaxPool(kernel):
                shape = (shape[0], shape[1] // kernel, shape[2] // kernel)
            case GlobalMean():
                shape = (shape[0], 1, 1)
            case Flatten():
                shape = (math.prod(shape),)


def shapes_by_layer(layers: Layers, image: Shape) -> list[list[Shape]]:
    """The parameters' shapes in PyTorch's order, for each layer that has any."""
    return [shapes for shapes, _ in _walk(layers, image)]


def training_multiplications(layers: Layers, image: Shape) -> int:
    """Direct multiplications to train on one example; the first layer needs no input gradient."""
    forward = [count for _, count in _walk(layers, image)]
    return 3 * sum(forward) - forward[0]


def has_convolutions(layers: Layers) -> bool:
    return any(isinstance(layer, Conv) for layer in layers)

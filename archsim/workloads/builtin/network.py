"""Layers with seeded float weights, scaled so that a signal keeps its size through any depth."""

from math import hypot, inf, prod, sqrt

import numpy as np

from archsim.workloads.builder import GraphBuilder
from archsim.workloads.builtin.checkpoint import SEEDED, Checkpoint, SavedAs, seeded_normal
from archsim.workloads.dtypes import DType, Quant
from archsim.workloads.graph import Graph, Operator, Shape
from archsim.workloads.operators.elementwise import Add, Clamp
from archsim.workloads.operators.layout import Reshape
from archsim.workloads.operators.pools import GlobalAvgPool, MaxPool2d
from archsim.workloads.operators.products import Conv2d, DepthwiseConv2d, FullyConnected, Weighted

RELU, RELU6 = Clamp(0.0, inf), Clamp(0.0, 6.0)

PIXELS = Quant(scale=0.0187, zero_point=-14)  # spans what ImageNet's normalisation gives
_INPUT_SPREAD = 256 * PIXELS.scale / sqrt(12)
_SUM_SPREAD = 3.0  # large enough that ReLU6 clips at both ends
_KEPT_BY_RELU = 0.56  # of the standard deviation of a centred normal value
_KEPT_BY_POOL = 0.8
_BIAS_SPREAD = 0.25


class Network:
    """Tracks the expected standard deviation of each tensor, so weights need no data to be scaled."""

    def __init__(self, name: str, shape: Shape, seed: int, checkpoint: Checkpoint | None = None) -> None:
        self._builder = GraphBuilder(name)
        self._seed = seed
        self._checkpoint = checkpoint
        self.input = self._builder.input("input", shape, DType.FLOAT32, PIXELS)
        self._spread = {self.input: _INPUT_SPREAD}

    def channels(self, x: str) -> int:
        return self._builder.tensors[x].shape[-1]

    def conv(
        self,
        name: str,
        x: str,
        channels: int,
        kernel: int = 1,
        stride: int = 1,
        *,
        then: Clamp | None = None,
        pad: int | None = None,
        saved_as: SavedAs | None = None,
    ) -> str:
        operator = Conv2d(pad=_border(kernel, pad), stride=(stride, stride))
        return self._weighted(operator, name, x, (channels, kernel, kernel, self.channels(x)), then, saved_as)

    def depthwise(
        self,
        name: str,
        x: str,
        kernel: int,
        stride: int,
        *,
        then: Clamp | None = None,
        pad: int | None = None,
        saved_as: SavedAs | None = None,
    ) -> str:
        operator = DepthwiseConv2d(pad=_border(kernel, pad), stride=(stride, stride))
        return self._weighted(operator, name, x, (kernel, kernel, self.channels(x), 1), then, saved_as)

    def dense(self, name: str, x: str, channels: int, saved_as: SavedAs | None = None) -> str:
        return self._weighted(FullyConnected(), name, x, (channels, self.channels(x)), None, saved_as)

    def add(self, name: str, a: str, b: str, *, then: Clamp | None = None) -> str:
        return self._activated(Add(), name, [a, b], hypot(self._spread[a], self._spread[b]), then)

    def max_pool(self, name: str, x: str, kernel: int, stride: int) -> str:
        self._spread[name] = self._spread[x] * _KEPT_BY_POOL
        pool = MaxPool2d(kernel=(kernel, kernel), stride=(stride, stride), pad=_border(kernel))
        return self._builder.node(pool, name, [x])

    def classifier(self, x: str, classes: int, module: str) -> str:
        pooled = self._builder.node(GlobalAvgPool(), "pool", [x])
        batch, _, _, channels = self._builder.shape(pooled)
        flat = self._builder.node(Reshape((batch, channels)), "features", [pooled])
        self._spread[flat] = self._spread[x]
        return self.dense("logits", flat, classes, SavedAs(module))

    def finish(self, output: str) -> Graph:
        return self._builder.finish([output], self._checkpoint.notes() if self._checkpoint else [SEEDED])

    def _weighted(
        self, operator: Weighted, name: str, x: str, shape: Shape, then: Clamp | None, saved_as: SavedAs | None
    ) -> str:
        summed = operator.summed_axes
        terms = prod(shape[axis] for axis in summed)
        outputs, filter_length = prod(shape) // terms, _SUM_SPREAD / self._spread[x]
        trained = self._checkpoint.weighted(operator, shape, saved_as) if self._checkpoint and saved_as else None

        def make_weights() -> np.ndarray:
            if trained:
                return trained.weights
            values = seeded_normal(self._seed, f"{name}.w", shape)
            if terms > 2:  # filters that sum to zero ignore the offset that a ReLU leaves, as batch norm would
                values -= values.mean(summed, keepdims=True)
            return values * (filter_length / np.sqrt(np.square(values).sum(summed, keepdims=True)))

        def make_bias() -> np.ndarray:
            return trained.bias if trained else _BIAS_SPREAD * seeded_normal(self._seed, f"{name}.b", (outputs,))

        w = self._builder.constant(f"{name}.w", shape, DType.FLOAT32, make_weights)
        b = self._builder.constant(f"{name}.b", (outputs,), DType.FLOAT32, make_bias)
        return self._activated(operator, name, [x, w, b], _SUM_SPREAD, then)

    def _activated(self, operator: Operator, name: str, inputs: list[str], spread: float, then: Clamp | None) -> str:
        self._spread[name] = spread * _KEPT_BY_RELU if then else spread
        if not then:
            return self._builder.node(operator, name, inputs)
        return self._builder.node(then, name, [self._builder.node(operator, f"{name}.linear", inputs)])


def _border(kernel: int, pad: int | None = None) -> tuple[int, ...]:
    """The same on all four sides. By default it keeps the image's size."""
    return (kernel // 2 if pad is None else pad,) * 4

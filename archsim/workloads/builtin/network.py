"""Layers with seeded float weights, scaled so that a signal keeps its size through any depth."""

from dataclasses import replace
from math import hypot, inf, prod, sqrt

import numpy as np

from archsim.workloads.builder import GraphBuilder
from archsim.workloads.builtin.checkpoint import SEEDED, Checkpoint, SavedAs, seeded_normal
from archsim.workloads.dtypes import DType, Quant
from archsim.workloads.graph import Graph, Operator, Shape
from archsim.workloads.operators.elementwise import Add, Clamp
from archsim.workloads.operators.functions import Function
from archsim.workloads.operators.layout import Concat, Reshape
from archsim.workloads.operators.pools import GlobalAvgPool, MaxPool2d
from archsim.workloads.operators.products import Conv2d, DepthwiseConv2d, FullyConnected, Weighted

RELU, RELU6 = Clamp(0.0, inf), Clamp(0.0, 6.0)
SILU, SIGMOID = Function("silu"), Function("sigmoid")
_Then = Clamp | Function | None

PIXELS = Quant(scale=0.0187, zero_point=-14)  # spans what ImageNet's normalisation gives
_INPUT_SPREAD = 256 * PIXELS.scale / sqrt(12)
_SUM_SPREAD = 3.0  # large enough that ReLU6 clips at both ends
_KEPT_BY_RELU = 0.56  # of the standard deviation of a centred normal value
_KEPT_BY_SILU = 0.6
_KEPT_BY_POOL = 0.8
_BIAS_SPREAD = 0.25


class Network:
    """Tracks the expected standard deviation of each tensor, so weights need no data to be scaled."""

    def __init__(self, name: str, shape: Shape, seed: int, checkpoint: Checkpoint | None = None) -> None:
        self.builder = GraphBuilder(name)
        self._seed = seed
        self._parameters = 0
        self._checkpoint = checkpoint
        self.input = self.builder.input("input", shape, DType.FLOAT32, PIXELS)
        self._spread = {self.input: _INPUT_SPREAD}

    def channels(self, x: str) -> int:
        return self.builder.tensors[x].shape[-1]

    def conv(
        self,
        name: str,
        x: str,
        channels: int,
        kernel: int = 1,
        stride: int = 1,
        *,
        then: _Then = None,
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
        then: _Then = None,
        pad: int | None = None,
        saved_as: SavedAs | None = None,
    ) -> str:
        operator = DepthwiseConv2d(pad=_border(kernel, pad), stride=(stride, stride))
        return self._weighted(operator, name, x, (kernel, kernel, self.channels(x), 1), then, saved_as)

    def dense(self, name: str, x: str, channels: int, saved_as: SavedAs | None = None) -> str:
        return self._weighted(FullyConnected(), name, x, (channels, self.channels(x)), None, saved_as)

    def add(self, name: str, a: str, b: str, *, then: _Then = None) -> str:
        return self._activated(Add(), name, [a, b], hypot(self._spread[a], self._spread[b]), then)

    def max_pool(self, name: str, x: str, kernel: int, stride: int) -> str:
        self._spread[name] = self._spread[x] * _KEPT_BY_POOL
        pool = MaxPool2d(kernel=(kernel, kernel), stride=(stride, stride), pad=_border(kernel))
        return self.builder.node(pool, name, [x])

    def concat(self, name: str, *parts: str) -> str:
        """Along the channels."""
        power = sum(self._spread[part] ** 2 * self.channels(part) for part in parts)
        self._spread[name] = sqrt(power / sum(map(self.channels, parts)))
        return self.builder.node(Concat(axis=3), name, parts)

    def node(self, operator: Operator, name: str, *inputs: str, keeps: float = 1.0) -> str:
        """Any operator without weights. It `keeps` this share of its first input's standard deviation."""
        self._spread[name] = self._spread[inputs[0]] * keeps
        return self.builder.node(operator, name, inputs)

    def like(self, source: str, moved: str) -> str:
        """Takes on a tensor that was made with the builder, by moving the elements of `source`."""
        self._spread[moved] = self._spread[source]
        return moved

    def classifier(self, x: str, classes: int, module: str) -> str:
        pooled = self.builder.node(GlobalAvgPool(), "pool", [x])
        batch, _, _, channels = self.builder.shape(pooled)
        flat = self.builder.node(Reshape((batch, channels)), "features", [pooled])
        self._spread[flat] = self._spread[x]
        return self.dense("logits", flat, classes, SavedAs(module))

    def finish(self, output: str) -> Graph:
        graph = self.builder.finish([output], self._checkpoint.notes() if self._checkpoint else [SEEDED])
        return replace(graph, parameters=self._parameters)

    def _weighted(
        self, operator: Weighted, name: str, x: str, shape: Shape, then: _Then, saved_as: SavedAs | None
    ) -> str:
        summed = operator.summed_axes
        terms = prod(shape[axis] for axis in summed)
        outputs, filter_length = prod(shape) // terms, _SUM_SPREAD / self._spread[x]
        self._parameters += prod(shape) + outputs * (2 if saved_as and saved_as.norm else 1)  # a batch norm has two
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

        w = self.builder.constant(f"{name}.w", shape, DType.FLOAT32, make_weights)
        b = self.builder.constant(f"{name}.b", (outputs,), DType.FLOAT32, make_bias)
        return self._activated(operator, name, [x, w, b], _SUM_SPREAD, then)

    def _activated(self, operator: Operator, name: str, inputs: list[str], spread: float, then: _Then) -> str:
        kept = _KEPT_BY_SILU if then == SILU else _KEPT_BY_RELU
        self._spread[name] = spread * kept if then else spread
        if not then:
            return self.builder.node(operator, name, inputs)
        return self.builder.node(then, name, [self.builder.node(operator, f"{name}.linear", inputs)])


def _border(kernel: int, pad: int | None = None) -> tuple[int, ...]:
    """The same on all four sides. By default it keeps the image's size."""
    return (kernel // 2 if pad is None else pad,) * 4

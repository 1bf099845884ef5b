"""Layers with seeded float weights, scaled so that a signal keeps its size through any depth."""

from math import hypot, inf, prod, sqrt

import numpy as np

from archsim.workloads.builder import GraphBuilder
from archsim.workloads.builtin.checkpoint import SEEDED, Checkpoint, seeded_normal
from archsim.workloads.graph import Graph, Quantisation, Shape

RELU, RELU6 = (0.0, inf), (0.0, 6.0)
Activation = tuple[float, float] | None
SavedAs = tuple[str, str | None] | None
"""In a PyTorch checkpoint: the module with the weights, and the batch norm after it."""

PIXELS = Quantisation(scale=0.0187, zero_point=-14)  # spans what ImageNet's normalisation gives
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
        self.input = self._builder.input("input", shape, "float32", PIXELS)
        self._spread = {self.input: _INPUT_SPREAD}

    def channels(self, x: str) -> int:
        return self._builder.tensors[x].shape[-1]

    def conv(
        self, name: str, x: str, channels: int, kernel: int = 1, stride: int = 1, *, then: Activation = None,
        pad: int | None = None, saved_as: SavedAs = None,
    ) -> str:  # fmt: skip
        shape = channels, kernel, kernel, self.channels(x)
        return self._weighted("conv2d", name, x, shape, (1, 2, 3), then, saved_as, **_window(kernel, stride, pad))

    def depthwise(
        self,
        name: str,
        x: str,
        kernel: int,
        stride: int,
        *,
        then: Activation = None,
        pad: int | None = None,
        saved_as: SavedAs = None,
    ) -> str:
        shape = kernel, kernel, self.channels(x), 1
        return self._weighted(
            "depthwise_conv2d", name, x, shape, (0, 1), then, saved_as, **_window(kernel, stride, pad)
        )

    def dense(self, name: str, x: str, channels: int, saved_as: SavedAs = None) -> str:
        return self._weighted("fully_connected", name, x, (channels, self.channels(x)), (1,), None, saved_as)

    def add(self, name: str, a: str, b: str, *, then: Activation = None) -> str:
        return self._activated("add", name, [a, b], hypot(self._spread[a], self._spread[b]), then)

    def max_pool(self, name: str, x: str, kernel: int, stride: int) -> str:
        self._spread[name] = self._spread[x] * _KEPT_BY_POOL
        return self._builder.node("max_pool2d", name, [x], kernel=[kernel] * 2, **_window(kernel, stride, None))

    def classifier(self, x: str, classes: int, saved_as: str) -> str:
        pooled = self._builder.node("global_avg_pool", "pool", [x])
        batch, _, _, channels = self._builder.tensors[pooled].shape
        flat = self._builder.node("reshape", "features", [pooled], new_shape=[batch, channels])
        self._spread[flat] = self._spread[x]
        return self.dense("logits", flat, classes, (saved_as, None))

    def finish(self, output: str) -> Graph:
        return self._builder.finish([output], self._checkpoint.notes() if self._checkpoint else [SEEDED])

    def _weighted(
        self,
        op: str,
        name: str,
        x: str,
        shape: Shape,
        summed: tuple[int, ...],
        then: Activation,
        saved_as: SavedAs,
        **attrs: object,
    ) -> str:
        terms = prod(shape[axis] for axis in summed)
        norm = _SUM_SPREAD / self._spread[x]

        def weights() -> np.ndarray:
            values = self._normal(f"{name}.w", shape)
            if terms > 2:  # filters that sum to zero ignore the offset that a ReLU leaves, as batch norm would
                values -= values.mean(summed, keepdims=True)
            return values * (norm / np.sqrt(np.square(values).sum(summed, keepdims=True)))

        outputs = (prod(shape) // terms,)
        makers = weights, lambda: _BIAS_SPREAD * self._normal(f"{name}.b", outputs)
        if self._checkpoint and saved_as:
            trained = self._checkpoint.weighted(op, shape, *saved_as)
            makers = trained[0].view, trained[1].view
        w = self._builder.constant(f"{name}.w", shape, "float32", makers[0])
        b = self._builder.constant(f"{name}.b", outputs, "float32", makers[1])
        return self._activated(op, name, [x, w, b], _SUM_SPREAD, then, **attrs)

    def _activated(
        self, op: str, name: str, inputs: list[str], spread: float, then: Activation, **attrs: object
    ) -> str:
        self._spread[name] = spread * _KEPT_BY_RELU if then else spread
        if not then:
            return self._builder.node(op, name, inputs, **attrs)
        linear = self._builder.node(op, f"{name}.linear", inputs, **attrs)
        return self._builder.node("clamp", name, [linear], min_val=then[0], max_val=then[1])

    def _normal(self, name: str, shape: Shape) -> np.ndarray:
        return seeded_normal(self._seed, name, shape)


def _window(kernel: int, stride: int, pad: int | None) -> dict[str, list[int]]:
    return {"pad": [kernel // 2 if pad is None else pad] * 4, "stride": [stride] * 2, "dilation": [1, 1]}

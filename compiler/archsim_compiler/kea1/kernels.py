"""Layers: the runs of Graph nodes that KEA-1 does in one go, from int8 to int8."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from archsim.workloads.graph import Graph


class Kind(Enum):
    DENSE = auto()
    """On the MXU. A grouped layer, or a depthwise one that the DWU cannot do, skips its zero tiles."""
    VECTOR = auto()
    """One row times a matrix, on the DWU."""
    DEPTHWISE = auto()
    GLOBAL_POOL = auto()
    MAX_POOL = auto()
    ADD = auto()


class Image(NamedTuple):
    count: int  # type: ignore[assignment]
    height: int
    width: int
    channels: int

    @property
    def pixels(self) -> int:
        return self.count * self.height * self.width

    @property
    def size(self) -> int:
        return prod(self)


class Axis(NamedTuple):
    """A sliding window, along one axis."""

    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def halo(self) -> int:
        """The inputs that neighbouring outputs share."""
        return max(self.span - self.stride, 0)

    def extent(self, outputs: int) -> int:
        return (outputs - 1) * self.stride + self.span

    def reads(self, outputs: range) -> range:
        """The input positions behind these outputs, padding included."""
        first = outputs.start * self.stride - self.before
        return range(first, first + self.extent(len(outputs)))


POINT = Axis()


def int8_parts(values: np.ndarray, count: int) -> list[np.ndarray]:
    """Arrays within int8 that add up to `values`."""
    parts = []
    for _ in range(count):
        parts.append(values.clip(-128, 127))
        values = values - parts[-1]
    return parts


@dataclass(frozen=True, eq=False)
class Layer:
    kind: Kind
    row: int
    """In the Plan's layer table."""
    name: str
    inputs: tuple[str, ...]
    output: str
    source: Image
    result: Image
    down: Axis = POINT
    across: Axis = POINT
    pad_value: int = 0
    groups: int = 1
    """Channels mix only within a group."""
    planes: int = 1
    """How many int8 matrices it takes to add up to the weights, which may be wider after their zero point."""
    make_weights: Callable[[], np.ndarray] | None = None
    """As [tap, input within its group, output]."""
    operand_zeros: tuple[int, int] = (0, 0)
    """The zero points of a product of two activations."""
    make_records: Callable[[], bytes] | None = None
    """VQUANT's records, or VADD's one."""
    zero_point: int = 0
    clamp: tuple[int, int] = (-128, 127)

    @cached_property
    def weights(self) -> np.ndarray:
        assert self.make_weights
        return self.make_weights()

    @cached_property
    def records(self) -> bytes:
        assert self.make_records
        return self.make_records()

    @property
    def taps(self) -> int:
        return self.down.kernel * self.across.kernel

    @property
    def is_product(self) -> bool:
        """Of two activations: the second input stands in for the weights."""
        return self.kind is Kind.DENSE and len(self.inputs) == 2

    @property
    def is_plain_matrix(self) -> bool:
        return self.kind is Kind.DENSE and self.is_pointwise and self.groups == self.planes == len(self.inputs) == 1

    def fan_in(self, outputs: range) -> range:
        """The input channels that these outputs depend on."""
        ins, outs = self.source.channels // self.groups, self.result.channels // self.groups
        return range(outputs.start // outs * ins, -(-outputs.stop // outs) * ins)

    @property
    def is_pointwise(self) -> bool:
        return self.down == self.across == POINT and self.kind is not Kind.GLOBAL_POOL

    @property
    def keeps_channels(self) -> bool:
        """Whether a chunk of the output needs only the same chunk of the input."""
        return self.kind not in (Kind.DENSE, Kind.VECTOR)


@dataclass(frozen=True, eq=False)
class Segment:
    """Layers that run with no host step among them. Tensors go by the name they had before any reshape."""

    graph: Graph
    layers: tuple[Layer, ...]
    outputs: Mapping[str, str]
    """What the segment hands on, and the layer output that each is."""

    @cached_property
    def producer(self) -> dict[str, Layer]:
        return {layer.output: layer for layer in self.layers}

    @cached_property
    def readers(self) -> dict[str, list[Layer]]:
        found: dict[str, list[Layer]] = {layer.output: [] for layer in self.layers}
        for layer in self.layers:
            for name in layer.inputs:
                found.setdefault(name, []).append(layer)
        return found

    @cached_property
    def inputs(self) -> list[str]:
        outside = (name for name in self.readers if name not in self.producer)
        return [name for name in outside if not self.graph.tensors[name].is_constant]

"""Kernels: the groups of operators that KEA-1 does in one go, from int8 to int8."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

import numpy as np

from archsim.config.sparsity import DENSE, Pattern
from archsim.isa.kea1.arithmetic import ceil_div
from archsim.workloads.graph import Graph
from archsim_compiler.kea1.geometry import POINT, Axis, Image


class Kind(Enum):
    """What a kernel computes. Its mapping says on which unit."""

    CONVOLUTION = "convolution"
    """Any weighted sum over a window: also a fully connected layer, an average pool or a lone rescale."""
    PRODUCT = "product"
    """Of two activations: the second input stands in for the weights."""
    GLOBAL_POOL = "global pool"
    MAX_POOL = "max pool"
    ADD = "add"


@dataclass(frozen=True, eq=False)
class Kernel:
    """Its loops run over `result`, over the window (`down` and `across`), and over the channels of `source`."""

    kind: Kind
    operators: tuple[str, ...]
    """The names of the nodes that it fuses."""
    inputs: tuple[str, ...]
    output: str
    source: Image
    result: Image
    layer: int = 0
    """Its row in the reports."""
    down: Axis = POINT
    across: Axis = POINT
    pad_value: int = 0
    groups: int = 1
    """Channels mix only within a group."""
    planes: int = 1
    """How many int8 matrices it takes to add up to the weights, which may be wider after their zero point."""
    sparsity: Pattern = DENSE
    make_weights: Callable[[], np.ndarray] | None = None
    """As [tap, input within its group, output]."""
    operand_zeros: tuple[int, int] = (0, 0)
    """The zero points of a product's inputs."""
    make_records: Callable[[], bytes] | None = None
    """VQUANT's records, or VADD's one."""
    zero_point: int = 0
    clamp: tuple[int, int] = (-128, 127)

    def __str__(self) -> str:
        window = f", window {self.down.taps}x{self.across.taps}" if self.taps > 1 else ""
        groups = f", {self.groups} groups" if self.groups > 1 else ""
        return f"{self.name}: {self.kind.value} {self.source} -> {self.result}{window}{groups}"

    @property
    def name(self) -> str:
        return self.output

    @cached_property
    def weights(self) -> np.ndarray:
        assert self.make_weights
        return self.make_weights()

    @cached_property
    def records(self) -> bytes:
        assert self.make_records
        return self.make_records()

    @cached_property
    def taps(self) -> int:
        return self.down.taps * self.across.taps

    @cached_property
    def is_pointwise(self) -> bool:
        return self.down == self.across == POINT and self.kind is not Kind.GLOBAL_POOL

    @property
    def is_plain_matrix(self) -> bool:
        is_matrix = self.kind is Kind.CONVOLUTION and self.is_pointwise
        return is_matrix and self.groups == self.planes == 1 and not self.sparsity.is_sparse

    @property
    def suits_strips(self) -> bool:
        """Whether DMA could gather all the taps of each output into one run of bytes."""
        is_plain = all(axis.dilation == 1 and axis.border < axis.taps for axis in (self.down, self.across))
        return is_plain and self.groups == 1 and self.taps > 1

    @property
    def shape(self) -> Hashable:
        """All that its mapping depends on, apart from its neighbours and the width of its weights."""
        loops = self.source, self.result, self.down, self.across, self.groups, self.planes, self.sparsity
        return self.kind, *loops, *(zero != 0 for zero in self.operand_zeros)

    def fan_in(self, outputs: range) -> range:
        """The input channels that these outputs depend on."""
        ins, outs = self.source.channels // self.groups, self.result.channels // self.groups
        return range(outputs.start // outs * ins, ceil_div(outputs.stop, outs) * ins)


@dataclass(frozen=True, eq=False)
class Segment:
    """Kernels that run with no host step among them. Tensors go by the name they had before any reshape."""

    graph: Graph
    kernels: tuple[Kernel, ...]
    outputs: dict[str, str]
    """What the segment hands on, and the kernel's output that each is."""

    def __str__(self) -> str:
        return "\n".join(map(str, self.kernels))

    @cached_property
    def producer(self) -> dict[str, Kernel]:
        return {kernel.output: kernel for kernel in self.kernels}

    @cached_property
    def readers(self) -> dict[str, list[Kernel]]:
        found: dict[str, list[Kernel]] = {kernel.output: [] for kernel in self.kernels}
        for kernel in self.kernels:
            for name in kernel.inputs:
                found.setdefault(name, []).append(kernel)
        return found

    @cached_property
    def inputs(self) -> list[str]:
        outside = (name for name in self.readers if name not in self.producer)
        return [name for name in outside if not self.graph.tensors[name].is_constant]

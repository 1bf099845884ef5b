"""Kernels: a head that makes sums or moves elements, and the vector passes that follow it tile by tile."""

from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import NamedTuple

from archsim.config.sparsity import DENSE, Pattern
from archsim.units.steps import Route
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Graph, Node, Operator, Shape, Tensor
from archsim.workloads.operators.conversions import Rescale
from archsim_compiler.kea1.arrays import Formats
from archsim_compiler.kea1.general.views import View
from archsim_compiler.kea1.geometry import Axis


class Reduction(NamedTuple):
    how: str
    """sum or max."""
    result: Tensor


@dataclass(frozen=True, eq=False)
class Pass:
    """Nodes that the vector unit does in one instruction."""

    operator: Operator
    inputs: tuple[Tensor, ...]
    dtype: DType
    """Of the operator's own result."""
    result: Tensor
    """After the clamp, any cast, and the table."""
    nodes: tuple[Node, ...]
    parameters: tuple[Tensor, ...] = ()
    """The constants of an Affine or a Table."""
    bias: Tensor | None = None
    """That of the product before it."""
    clamp: tuple[float, float] = (-inf, inf)
    table: Tensor | None = None
    reduction: Reduction | None = None

    @property
    def is_per_channel(self) -> bool:
        """Whether its scaling has a record for each element of a row."""
        counts = [tensor.size for tensor in self.parameters] + [self.bias.size if self.bias else 1]
        if isinstance(self.operator, Rescale):
            counts.append(len(self.operator.scaling.multiplier))
        return max(counts) > 1

    @property
    def results(self) -> tuple[Tensor, ...]:
        return (self.result, self.reduction.result) if self.reduction else (self.result,)


class Weights(NamedTuple):
    """A constant, which the compiler lays out as it is loaded. With `scales`, each `group` of a row shares one."""

    codes: Tensor
    scales: Tensor | None = None
    group: int = 0
    sparsity: Pattern = DENSE

    @property
    def nbytes(self) -> int:
        outputs = self.codes.shape[0]
        codes = self.sparsity.stored_bytes(self.codes.size // outputs, outputs, self.codes.dtype.bits)
        return codes + (self.scales.nbytes if self.scales else 0)


class Window(NamedTuple):
    down: Axis
    across: Axis

    @property
    def taps(self) -> int:
        return self.down.taps * self.across.taps


class Product(NamedTuple):
    """On the array. Without a window, each row of `source` gives a row of sums."""

    sums: Tensor
    source: View
    weights: Weights | View
    """A view is [batch, terms, outputs], and its batch is the first axis of the sums, or 1."""
    zero_points: tuple[int, int]
    window: Window | None = None

    @property
    def terms(self) -> int:
        return self.source.shape[-1] * (self.window.taps if self.window else 1)

    @property
    def is_batched(self) -> bool:
        """Whether each item along the first axis has weights of its own, as the heads of attention have."""
        return isinstance(self.weights, View) and self.weights.shape[0] > 1

    @property
    def weight_type(self) -> DType:
        return self.weights.dtype if isinstance(self.weights, View) else self.weights.codes.dtype

    @property
    def formats(self) -> Formats:
        sparsity = DENSE if isinstance(self.weights, View) else self.weights.sparsity
        return Formats(self.source.dtype, self.weight_type, sparsity)

    def weight_bytes(self, outputs: int) -> int:
        """Of all terms, with their indices and without their scales."""
        return self.formats.pattern.stored_bytes(self.terms, outputs, self.weight_type.bits)


class Depthwise(NamedTuple):
    sums: Tensor
    source: View
    weights: Tensor
    zero_points: tuple[int, int]
    window: Window


class PixelTotal(NamedTuple):
    """On the depthwise unit."""

    sums: Tensor
    source: View
    zero_point: int


class Copy(NamedTuple):
    source: View
    target: View
    is_preload: bool = False
    """Then it is the first kernel, goes from DRAM to the chip by DMA alone, and nothing else starts before it ends."""


class Lookup(NamedTuple):
    """Rows by index, on a DMA engine. The table is [outer, rows, inner] and the target [outer, indices, inner]."""

    table: View
    indices: View
    target: View


Summing = Product | Depthwise | PixelTotal
Head = Summing | Copy | Lookup


@dataclass(eq=False)
class Kernel:
    """Its loops run over `shape`. Each pass has that shape, or one value for each of its rows."""

    name: str
    shape: Shape
    head: Head | None = None
    passes: list[Pass] = field(default_factory=list)
    reads: dict[str, View] = field(default_factory=dict)
    writes: dict[str, View] = field(default_factory=dict)
    """What the passes exchange with memory, by tensor, and broadcast to `shape`."""
    macs: int = 0
    family: str = "vector"
    layer: int = 0
    """Its row in the reports."""

    def __str__(self) -> str:
        steps = [type(self.head).__name__] if self.head else []
        steps += ["+".join(node.op for node in each.nodes) or each.operator.kind for each in self.passes]
        return f"{self.name} {list(self.shape)}: {', '.join(steps)}"

    @property
    def reduces(self) -> bool:
        """If so, a tile is whole rows."""
        return any(each.reduction for each in self.passes)

    @property
    def head_sources(self) -> list[View]:
        match self.head:
            case Product(source=source, weights=View() as weights):
                return [source, weights]
            case Lookup(table=table, indices=indices):
                return [table, indices]
        return [self.head.source] if self.head else []

    @property
    def sources(self) -> list[View]:
        return [*self.head_sources, *self.reads.values()]

    @property
    def targets(self) -> list[View]:
        return [self.head.target] if isinstance(self.head, Copy | Lookup) else list(self.writes.values())

    @cached_property
    def temporaries(self) -> "Temporaries":
        """A result that only later passes need takes the slot of one that has been read for the last time."""
        last_read = {tensor.name: index for index, each in enumerate(self.passes) for tensor in each.inputs}
        found, free = Temporaries({}, []), list[int]()
        for index, each in enumerate(self.passes):
            done = {tensor.name for tensor in each.inputs if last_read[tensor.name] == index}
            free += sorted(found.slot_of[name] for name in done if name in found.slot_of)
            for tensor in each.results:
                is_needed = tensor.name in last_read or tensor is not each.result
                if tensor.name in self.writes or not is_needed:
                    continue
                wanted = Slot(tensor.dtype.nbytes(1), is_per_row=tensor.shape[-1] < self.shape[-1])
                slot = next((slot for slot in free if found.slots[slot] == wanted), len(found.slots))
                if slot in free:
                    free.remove(slot)
                else:
                    found.slots.append(wanted)
                found.slot_of[tensor.name] = slot
        return found


class Slot(NamedTuple):
    element_bytes: int
    is_per_row: bool


class Temporaries(NamedTuple):
    slot_of: dict[str, int]
    slots: list[Slot]

    def row_bytes(self, width: int) -> int:
        return sum(slot.element_bytes * (1 if slot.is_per_row else width) for slot in self.slots)


@dataclass(frozen=True, eq=False)
class Segment:
    """Kernels that run with no host step among them."""

    graph: Graph
    kernels: tuple[Kernel, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    routes: dict[str, Route] = field(default_factory=dict)
    """For the inputs and constants that do not simply come from DRAM."""

"""About how long a core takes over its piece of a phase. It only ranks splits; the simulator times them."""

from dataclasses import dataclass
from math import prod

from archsim.config.kea1 import Kea1
from archsim.config.sparsity import DENSE, Pattern
from archsim.isa.kea1.arithmetic import ceil_div
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Graph, Node, Shape
from archsim.workloads.operators.conversions import Cast, Rescale, Unpack
from archsim.workloads.operators.elementwise import Clamp, Table
from archsim.workloads.operators.functions import Function
from archsim.workloads.operators.layout import Concat, Gather, Pad, Reshape, Slice, Transpose
from archsim.workloads.operators.pools import AvgPool2d, GlobalAvgPool, MaxPool2d
from archsim.workloads.operators.products import Conv2d, DepthwiseConv2d, FullyConnected, Matmul
from archsim.workloads.operators.reductions import PixelSum, RowReduction
from archsim_compiler.kea1 import arrays
from archsim_compiler.kea1.cores.parts import Part, size_of
from archsim_compiler.kea1.general.views import Box, sizes_of

_FREE = Reshape | Transpose | Slice | Concat | Pad | Gather | Cast | Clamp | Table | Unpack | RowReduction
"""Views, and what a pass of the vector unit takes on at no cost."""
_NOT_OVERLAPPED = 0.15
"""The share of the other resources' time that the busiest one does not hide."""
_EXPOSED_BLOCK = 1 / 16
"""Of SPM_A: what a phase loads before it can begin, and stores after it has ended."""


@dataclass(slots=True)
class Work:
    """Of one core. Units are in cycles."""

    array: float = 0
    depthwise: float = 0
    vector: float = 0
    constant_bytes: float = 0
    exchanged_bytes: float = 0
    runs: float = 0

    def plus(self, other: "Work") -> "Work":
        return Work(
            self.array + other.array, self.depthwise + other.depthwise, self.vector + other.vector,
            self.constant_bytes + other.constant_bytes, self.exchanged_bytes + other.exchanged_bytes,
            self.runs + other.runs,
        )  # fmt: skip


def run_elements(box: Box, shape: Shape) -> int:
    """How many elements of a box lie one after another in the dense tensor."""
    run = 1
    for part, size in zip(reversed(box), reversed(shape), strict=True):
        run *= len(part)
        if len(part) < size:
            break
    return run


class Costs:
    def __init__(self, graph: Graph, machine: Kea1) -> None:
        self._graph, self._machine = graph, machine
        timing = machine.dram.timing
        self._port = machine.sustained_bytes_per_cycle * (timing.available if timing else 1)
        shared = machine.shared_memory
        self._shared_port = shared.gb_s * 1e9 / machine.clock if shared else None
        self._engines = machine.dma.engines * machine.engine_bytes_per_cycle
        pipelines = machine.mxu.pipeline_depth + machine.vpu.pipeline_depth
        self.turnover = 3 * machine.transfer_setup_cycles + 2 * pipelines + machine.dispatch.core_signal_cycles
        """The cycles between two phases, beside those of their bytes."""
        self.stored_bytes = {name: tensor.nbytes for name, tensor in graph.tensors.items() if tensor.is_constant}
        """Of the constants, and of the weights that are widened from constants as they load."""
        for node in graph.nodes:
            if all(name in self.stored_bytes for name in node.inputs) and node.output not in graph.outputs:
                self.stored_bytes[node.output] = sum(self.stored_bytes[name] for name in node.inputs)

    def of_part(self, node: Node, part: Part) -> Work:
        work, tensors = self._computing(node, part), self._graph.tensors
        for position, (name, box) in enumerate(part.reads):
            if name in self.stored_bytes and not tensors[name].is_zero:
                is_table = isinstance(part.operator, Gather) and position == 0
                work.constant_bytes += (
                    self.stored_bytes[name] * size_of(part.box if is_table else box) / tensors[name].size
                )
        return work

    def of_exchange(self, name: str, box: Box) -> Work:
        """For loading or storing it."""
        tensor, elements = self._graph.tensors[name], size_of(box)
        return Work(exchanged_bytes=tensor.dtype.nbytes(elements), runs=elements / run_elements(box, tensor.shape))

    def _computing(self, node: Node, part: Part) -> Work:
        machine, operator = self._machine, part.operator
        *pixels, channels = sizes_of(part.box)
        dtype, source = self._graph.tensors[node.inputs[0]].dtype, part.reads[0][1]
        rate = machine.mxu.rates.get(dtype, 1)
        match operator:
            case Conv2d() | FullyConnected():
                terms = size_of(part.reads[1][1][1:])
                return Work(array=self._array_cycles(prod(pixels), terms, channels, dtype, operator.pattern))
            case Matmul():
                return Work(array=pixels[0] * self._array_cycles(pixels[1], len(source[2]), channels, dtype, DENSE))
            case DepthwiseConv2d():
                return Work(
                    depthwise=self._depthwise_cycles(prod(pixels) * size_of(part.reads[1][1][:2]), channels) / rate
                )
            case PixelSum() | GlobalAvgPool():
                return Work(depthwise=self._depthwise_cycles(size_of(source[:3]), channels) / rate)
            case MaxPool2d() | AvgPool2d():
                return Work(vector=size_of(part.box) * prod(operator.kernel) / machine.vpu.lanes)
        is_part_of_an_add = isinstance(operator, Rescale) and dtype is DType.INT8 and not machine.vpu.general
        if isinstance(operator, _FREE) or is_part_of_an_add:
            return Work()
        lanes = machine.vpu.special_lanes if isinstance(operator, Function) else machine.vpu.lanes
        return Work(vector=machine.vpu.setup_cycles + size_of(part.box) / lanes)

    def _array_cycles(self, rows: int, terms: int, outputs: int, dtype: DType, pattern: Pattern) -> float:
        """On a dense weight-stationary array, each tile of weights takes the longer of its load and its rows."""
        mxu = self._machine.mxu
        if arrays.is_folded(self._machine, pattern):
            return arrays.Formats(dtype, dtype, pattern).cycles(self._machine, rows, pattern.kept_of(terms), outputs)
        tiles = ceil_div(terms, mxu.rows) * ceil_div(outputs, mxu.cols)
        load = mxu.load_setup_cycles + dtype.nbytes(terms * outputs) / tiles / mxu.load_bytes_per_cycle
        return tiles * max(load, mxu.setup_cycles + rows / mxu.rates.get(dtype, 1)) / mxu.arrays

    def _depthwise_cycles(self, taps: int, channels: int) -> float:
        dwu = self._machine.dwu
        return ceil_div(channels, dwu.lanes) * taps / dwu.macs_per_lane

    def cycles(self, work: Work, cores: int, shares_constants: bool = False) -> float:
        """Of a phase in which so many cores each do this work."""
        machine = self._machine
        constants, exchanged = work.constant_bytes, work.exchanged_bytes
        on_port = cores * (constants + exchanged) / self._port
        if self._shared_port and shares_constants:
            on_port = (constants + cores * exchanged) / self._port
        elif self._shared_port:
            on_port = max(cores * constants / self._port, cores * exchanged / self._shared_port)
        on_engines = (constants + exchanged) / self._engines
        on_engines += work.runs * machine.dma.cycles_per_run / machine.dma.engines
        resources = work.array, work.depthwise, work.vector, max(on_port, on_engines)
        busiest = max(resources)
        return busiest + _NOT_OVERLAPPED * (sum(resources) - busiest) + self.turnover + self._exposed(work, cores)

    def _exposed(self, work: Work, cores: int) -> float:
        """The first loads and the last stores of a phase overlap no computing."""
        moved = min(work.exchanged_bytes, _EXPOSED_BLOCK * self._machine.spm_a.size)
        return moved / min(self._machine.engine_bytes_per_cycle, (self._shared_port or self._port) / cores) / 2

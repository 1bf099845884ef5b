"""Whether a whole model fits DRAM: what it must keep there at least, and what its programs do keep there.

The cores share one copy of the weights, and each has its own activations.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from math import prod

from archsim.config.kea1 import MOST_DRAM_BYTES, Kea1
from archsim.isa.kea1.program import Kea1Program
from archsim.isa.program import Endpoint
from archsim.plan import Compiled, HostStep
from archsim.workloads.dtypes import DType
from archsim.workloads.footprint import Footprint, Memory, footprint, idle_bytes
from archsim.workloads.graph import Graph, Tensor
from archsim.workloads.operators.products import Conv2d, FullyConnected
from archsim_compiler.kea1.mapping.fusion import Fusion

_NOTHING = Footprint(0, 0, 0)


def require_fit(model: str, needed: Footprint, machine: Kea1) -> None:
    needed.require_fit(model, machine.name, machine.dram.size, "dram.size", MOST_DRAM_BYTES)


def check_float_graph(graph: Graph, machine: Kea1) -> None:
    """Before it is quantised. It is refused as int8, and only if it would not fit with int4 weights either."""
    ends = {*graph.inputs, *graph.outputs}

    def stored_bytes(tensor: Tensor) -> int:
        return DType.INT8.nbytes(tensor.size) if tensor.is_constant or tensor.name in ends else 0

    needed = footprint(graph, stored_bytes)
    if needed.total_bytes - needed.weights_bytes // 2 > machine.dram.size:
        require_fit(graph.name, needed, machine)


def check_parts(graph: Graph, parts: Sequence[Fusion | HostStep], copies: int, machine: Kea1) -> None:
    """Before they are mapped. What lives within a segment may never leave the chip, so it does not count."""
    in_dram = set(graph.inputs)
    int4_weights: set[str] = set()
    for part in parts:
        if isinstance(part, HostStep):
            in_dram.update(part.graph.tensors)
        else:
            in_dram.update(part.segment.outputs)
            on_int4 = {kernel.operators[0] for kernel in part.segment.kernels if part.weight_type(kernel) is DType.INT4}
            int4_weights.update(name for node in graph.nodes if node.name in on_int4 for name in node.inputs[1:2])

    def stored_bytes(tensor: Tensor) -> int:
        if tensor.name in int4_weights:
            return DType.INT4.nbytes(tensor.size)
        return tensor.nbytes if tensor.is_constant or tensor.name in in_dram else 0

    weights, caches, activations = footprint(graph, stored_bytes)
    require_fit(graph.name, Footprint(weights, copies * caches, copies * activations), machine)


def check_sample(sample: Graph | Compiled, machine: Kea1, left_out: Footprint, bits: int) -> None:
    """A few blocks of a long model, before or after they are compiled, with what its other blocks need."""
    packing = 1 if machine.vpu.general else DType.INT8.bits // bits  # 4-bit weights are still int8 tensors there
    left_out = left_out._replace(weights_bytes=left_out.weights_bytes // packing)
    if isinstance(sample, Compiled):
        check_compiled(sample, machine, left_out)
        return
    ends = {*sample.inputs, *sample.outputs}

    def stored_bytes(tensor: Tensor) -> int:
        if tensor.is_constant:
            return tensor.nbytes // packing
        return tensor.nbytes if tensor.name in ends else 0

    require_fit(sample.name, footprint(sample, stored_bytes).plus(left_out), machine)


def check_compiled(compiled: Compiled, machine: Kea1, left_out: Footprint = _NOTHING) -> None:
    """With the padding of its weights, its spills and its host steps. A saved plan has no more to go by."""
    programs = [step for step in compiled.steps if isinstance(step, Kea1Program)]
    graphs = [step.graph for step in compiled.steps if isinstance(step, HostStep)]
    of_host = {name: each.nbytes for graph in graphs for name, each in graph.tensors.items() if each.is_constant}
    idle = idle_bytes(compiled.graph) // _packing(compiled, machine) if compiled.graph else 0
    others = Footprint(sum(of_host.values()) + idle, 0, compiled.copies * _most_live_bytes(compiled)).plus(left_out)
    constants = sum(program.map.dram.const_bytes for program in programs)
    if others.total_bytes + constants > machine.dram.size:  # only then is it worth making the weights
        needed = others._replace(weights_bytes=others.weights_bytes + _distinct_constant_bytes(programs))
        require_fit(compiled.name, needed, machine)


def memory_of(compiled: Compiled, machine: Kea1) -> Memory:
    """A model's weights count without the padding that its programs add. Ready programs have only their maps."""
    live = compiled.copies * _most_live_bytes(compiled)
    if not (graph := compiled.graph):
        hosts = (footprint(step.graph).weights_bytes for step in compiled.steps if isinstance(step, HostStep))
        programs = (step.map.dram.const_bytes for step in compiled.steps if isinstance(step, Kea1Program))
        return Memory(sum(hosts) + sum(programs), 0, live, machine.dram.size)
    loaded_by_array = (node for node in graph.nodes if isinstance(node.operator, Conv2d | FullyConnected))
    packed = {node.inputs[1] for node in loaded_by_array} if _packing(compiled, machine) > 1 else set()

    def stored_bytes(tensor: Tensor) -> int:
        if tensor.name in packed:
            return DType.INT4.nbytes(tensor.size)
        return tensor.nbytes if not tensor.is_zero and (tensor.is_constant or tensor.name in caches) else 0

    caches = graph.caches
    weights, kv, tables = footprint(graph, stored_bytes)
    return Memory(weights, kv, tables + max(live - kv, 0), machine.dram.size)


def _packing(compiled: Compiled, machine: Kea1) -> int:
    """Without a general vector unit, 4-bit weights are int8 tensors in the Graph."""
    return 2 if compiled.precision == "int4" and not machine.vpu.general else 1


def _distinct_constant_bytes(programs: Sequence[Kea1Program]) -> int:
    """Programs that work on one layer each list its weights, and DRAM need hold them only once."""
    needed: Counter[Hashable] = Counter()
    for program in programs:
        layout = program.map.dram
        own: Counter[Hashable] = Counter()
        for symbol in program.map.symbols:
            if 0 <= (start := symbol.offset - layout.const_offset) < layout.const_bytes:
                layer, _, _ = symbol.name.rpartition("/")
                own[layer, hash(program.constants[start : start + symbol.size])] += symbol.size
        own[program] = layout.const_bytes - own.total()  # what lies between its symbols
        needed |= own
    return needed.total()


def _most_live_bytes(compiled: Compiled) -> int:
    """For one core: what a step works with, and what waits meanwhile for later steps or is an output."""
    last_use = {end.name: index for index, step in enumerate(compiled.steps) for end in step.inputs}
    last_use |= {end.name: len(compiled.steps) for end in compiled.outputs}
    sizes = {end.name: _nbytes(end) for step in compiled.steps for end in (*step.inputs, *step.outputs)}
    live, most = {end.name for end in compiled.inputs if end.name in sizes}, 0
    for index, step in enumerate(compiled.steps):
        if isinstance(step, Kea1Program):
            working = step.map.dram.total_bytes - step.map.dram.const_bytes
        else:
            assert isinstance(step, HostStep)
            working = footprint(step.graph).activation_bytes
        own = {end.name for end in (*step.inputs, *step.outputs)}
        most = max(most, working + sum(sizes[name] for name in live - own))
        live = {name for name in live | own if last_use.get(name, index) > index}
    return most


def _nbytes(end: Endpoint) -> int:
    return end.dtype.nbytes(prod(end.shape))

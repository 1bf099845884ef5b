"""Recognises kernels in the Graph, and leaves to the host what KEA-1 cannot do exactly."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from math import prod
from typing import NamedTuple

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.arithmetic import ceil_div
from archsim.isa.kea1.memory_map import MOST_RANK
from archsim.plan import HostStep, Layer
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Graph, Node, macs
from archsim.workloads.operators.conversions import Rescale
from archsim.workloads.operators.elementwise import Add, Clamp
from archsim.workloads.operators.layout import Pad, Reshape
from archsim.workloads.operators.pools import AvgPool2d, GlobalAvgPool, MaxPool2d
from archsim.workloads.operators.products import Conv2d, DepthwiseConv2d, FullyConnected, Matmul, Weighted
from archsim.workloads.scaling import Scaling
from archsim_compiler.kea1 import rounding
from archsim_compiler.kea1.geometry import POINT, Axis, Image
from archsim_compiler.kea1.kernels import Kernel, Kind, Segment
from archsim_compiler.kea1.rounding import InexactError

_UNCHANGED = Scaling(multiplier=(2**30,), shift=(30,), input_zp=0, output_zp=0)
_INT8_SPAN = 255


class Matched(NamedTuple):
    parts: list[Segment | HostStep]
    layers: list[Layer]
    notes: list[str]


class _Match(NamedTuple):
    """`kernel` still has the Graph's names and shapes. It is None for a reshape, which moves nothing."""

    nodes: list[Node]
    family: str = ""
    kernel: Kernel | None = None


def match(graph: Graph, machine: Kea1) -> Matched:
    matches: dict[str, _Match] = {}  # by the output of their last node
    claimed: set[str] = set()
    notes = []
    adds_first = sorted(graph.nodes, key=lambda node: not isinstance(node.operator, Add))  # they claim earlier rescales
    for node in adds_first:
        try:
            if node.output not in claimed and (found := _match_from(graph, node, machine)):
                _check_ranks(graph, found.nodes)
                matches[found.nodes[-1].output] = found
                claimed.update(each.output for each in found.nodes)
        except InexactError as reason:
            notes.append(f"{node.name} runs on the host because {reason}")

    placed: list[Node | _Match] = []  # a Node is for the host
    for node in graph.nodes:
        follows_host = bool(placed) and isinstance(placed[-1], Node)
        # A reshape is free on either side, so it never starts a program by itself.
        leads_to_host = not placed and any(each.output not in claimed for each in graph.readers[node.output])
        if node.output not in claimed or (isinstance(node.operator, Reshape) and (follows_host or leads_to_host)):
            placed.append(node)
        elif node.output in matches:
            placed.append(matches[node.output])

    parts: list[Segment | HostStep] = []
    layers: list[Layer] = []
    for side, group in groupby(placed, type):
        if side is Node:
            nodes = [each for each in group if isinstance(each, Node)]
            parts.append(HostStep(graph.part(nodes), len(layers)))
            layers += [Layer(node.output, f"host {node.op}", macs(graph, node)) for node in nodes]
        else:
            parts.append(_segment(graph, [each for each in group if isinstance(each, _Match)], layers))
    return Matched(parts, layers, notes)


def _check_ranks(graph: Graph, nodes: Sequence[Node]) -> None:
    if any(len(graph.tensors[name].shape) > MOST_RANK for node in nodes for name in (*node.inputs, node.output)):
        raise InexactError(f"a program's tensors have at most {MOST_RANK} axes")


def _segment(graph: Graph, matches: Sequence[_Match], layers: list[Layer]) -> Segment:
    """Appends a row to `layers` for each kernel."""
    roots: dict[str, str] = {}  # what each reshaped tensor was called before
    kernels: dict[str, Kernel] = {}

    def add(kernel: Kernel, family: str, work: int) -> None:
        kernel = replace(kernel, layer=len(layers), inputs=tuple(roots.get(name, name) for name in kernel.inputs))
        if kernel.is_pointwise and kernel.kind is not Kind.PRODUCT:
            kernel = _on_producers_pixels(kernel, [kernels[name] for name in kernel.inputs if name in kernels])
        kernels[kernel.output] = kernel
        layers.append(Layer(kernel.name, family, work))

    for nodes, family, kernel in matches:
        if kernel:
            add(kernel, family, sum(macs(graph, node) for node in nodes))
        else:
            source = nodes[0].inputs[0]
            roots[nodes[0].output] = roots.get(source, source)
    outputs = graph.part([node for each in matches for node in each.nodes]).outputs
    for name in outputs:
        if roots.get(name, name) not in kernels:  # a reshape of something that is in DRAM already
            image = _image(graph, name)
            add(Kernel(Kind.MAX_POOL, (graph.writer[name].name,), (name,), name, image, image), "copy", 0)
    return Segment(graph, tuple(kernels.values()), {name: name if name in kernels else roots[name] for name in outputs})


def _on_producers_pixels(kernel: Kernel, producers: Sequence[Kernel]) -> Kernel:
    """A pointwise kernel can walk its pixels in any arrangement, so it takes the one that saves a repacking."""
    made = (each.result for each in producers if each.result.channels == kernel.source.channels)
    pixels = next(made, kernel.source)
    if pixels.height * pixels.width == 1:
        pixels = pixels._replace(batch=1, height=pixels.batch)
    result = pixels._replace(channels=kernel.result.channels, dtype=kernel.result.dtype)
    return replace(kernel, source=pixels, result=result)


def _match_from(graph: Graph, node: Node, machine: Kea1) -> _Match | None:
    """The kernel whose main work is this node."""
    match node.operator:
        case Conv2d() | DepthwiseConv2d() | FullyConnected() as operator:
            return _weighted(graph, node, operator)
        case Matmul() as operator:
            return _product(graph, node, operator)
        case Add():
            return _add(graph, node)
    if not _is_int8(graph, node.inputs[0], node.output):
        return None
    match node.operator:
        case Clamp():
            return _scaled_sum(graph, node, "rescale", _UNCHANGED)
        case Rescale(scaling=scaling):
            return _scaled_sum(graph, node, "rescale", scaling)
        case GlobalAvgPool(scaling=Scaling() as scaling):
            return _scaled_sum(graph, node, "pool", scaling)
        case AvgPool2d(scaling=Scaling() as scaling) as pool:
            return _scaled_sum(graph, node, "pool", scaling, *_axes(pool.kernel, pool.pad, pool.stride))
        case MaxPool2d() as pool:
            if max(pool.kernel) > machine.vpu.max_pool_window:
                raise InexactError(f"its window is wider than VPOOL's {machine.vpu.max_pool_window}")
            return _max_pool(graph, node, "pool", -128, *_axes(pool.kernel, pool.pad, pool.stride))
        case Pad(padding=[(0, 0), rows, cols, (0, 0)], pad_const=value):  # a max pool of one pixel
            return _max_pool(graph, node, "copy", int(value), *_axes((1, 1), (*rows, *cols), (1, 1)))
        case Reshape():
            return _Match([node])
    return None


def _image(graph: Graph, name: str) -> Image:
    tensor = graph.tensors[name]
    shape = tensor.shape
    batch, height, width, channels = shape if len(shape) == 4 else (1, prod(shape[:-1]), 1, shape[-1])
    return Image(batch, height, width, channels, tensor.dtype)


def _axes(
    window: Sequence[int], pad: Sequence[int], stride: Sequence[int], dilation: Sequence[int] = (1, 1)
) -> tuple[Axis, Axis]:
    (height, width), (top, bottom, left, right) = window, pad
    down = Axis(height, stride[0], dilation[0] if height > 1 else 1, top, bottom)
    across = Axis(width, stride[1], dilation[1] if width > 1 else 1, left, right)
    return down, across


def _is_int8(graph: Graph, *names: str) -> bool:
    return all(graph.tensors[name].dtype is DType.INT8 for name in names)


def _kernel(graph: Graph, kind: Kind, nodes: Sequence[Node]) -> Kernel:
    """What every kernel takes from its nodes: its tensors, and the bounds that all its clamps come to."""
    low, high = DType.INT8.limits
    for clamp in (node.operator for node in nodes if isinstance(node.operator, Clamp)):
        low, high = (int(min(max(bound, clamp.min_val), clamp.max_val)) for bound in (low, high))
    source, output, names = nodes[0].inputs[0], nodes[-1].output, tuple(node.name for node in nodes)
    return Kernel(kind, names, (source,), output, _image(graph, source), _image(graph, output), clamp=(low, high))


def _with_clamps(graph: Graph, *nodes: Node) -> list[Node]:
    found = list(nodes)
    while (reader := graph.sole_reader(found[-1].output)) and isinstance(reader.operator, Clamp):
        found.append(reader)
    return found


def _narrowed(graph: Graph, node: Node) -> tuple[list[Node], Scaling] | None:
    """The node with the rescale to int8 and the clamps that follow it, and that rescale's scaling."""
    reader = graph.sole_reader(node.output)
    if not (reader and isinstance(reader.operator, Rescale) and _is_int8(graph, reader.output)):
        return None
    scaling = reader.operator.scaling
    return None if scaling.left_shift else (_with_clamps(graph, node, reader), scaling)


def _weighted(graph: Graph, node: Node, operator: Weighted) -> _Match | None:
    _, stored, bias = graph.operands(node)
    if not ((narrowed := _narrowed(graph, node)) and stored.is_constant and bias.is_constant):
        return None
    nodes, scaling = narrowed
    family, groups, down, across = "fully connected", 1, POINT, POINT
    if isinstance(operator, Conv2d):
        family, groups = "conv", operator.groups
        down, across = _axes(stored.shape[1:3], operator.pad, operator.stride, operator.dilation)
    elif isinstance(operator, DepthwiseConv2d):
        family, groups = "depthwise", stored.shape[2]
        down, across = _axes(stored.shape[:2], operator.pad, operator.stride, operator.dilation)

    @cache
    def weights() -> np.ndarray:
        values = stored.value.astype(np.int16) - operator.weight_zp if operator.weight_zp else stored.value
        if isinstance(operator, DepthwiseConv2d):
            return values.reshape(down.taps * across.taps, 1, -1)
        return values.reshape(len(values), down.taps * across.taps, -1).transpose(1, 2, 0)

    def offsets() -> np.ndarray:
        return bias.value.astype(np.int64) - scaling.input_zp

    def largest_sums() -> np.ndarray:
        return np.abs(offsets()) + _INT8_SPAN * np.abs(weights().astype(np.int16)).sum((0, 1), np.int64)

    def records() -> bytes:
        """The units multiply raw bytes, so the input's zero point comes off the bias."""
        return rounding.quant_records(offsets() - operator.input_zp * weights().sum((0, 1), np.int64), scaling)

    rounding.check_requantisation(scaling, largest_sums)
    planes = 1
    if operator.weight_zp:
        planes = max(ceil_div(int(weights().max()), 127), ceil_div(-int(weights().min()), 128), 1)
    kernel = replace(
        _kernel(graph, Kind.CONVOLUTION, nodes), down=down, across=across, pad_value=operator.input_zp, groups=groups,
        planes=planes, sparsity=operator.pattern, make_weights=weights, make_records=records,
        zero_point=scaling.output_zp,
    )  # fmt: skip
    return _Match(nodes, family, kernel)


def _product(graph: Graph, node: Node, operator: Matmul) -> _Match | None:
    if not (narrowed := _narrowed(graph, node)):
        return None
    nodes, scaling = narrowed
    left, right = graph.operands(node)
    (batch, rows, terms), outputs = left.shape, right.shape[2]
    rounding.check_requantisation(scaling, lambda: terms * _INT8_SPAN**2 + abs(scaling.input_zp))
    bias = np.full(outputs, terms * operator.a_zp * operator.b_zp - scaling.input_zp)
    kernel = replace(
        _kernel(graph, Kind.PRODUCT, nodes), inputs=node.inputs, operand_zeros=(operator.a_zp, operator.b_zp),
        source=Image(batch, rows, 1, terms, left.dtype), result=Image(batch, rows, 1, outputs, DType.INT8),
        make_records=lambda: rounding.quant_records(bias, scaling), zero_point=scaling.output_zp,
    )  # fmt: skip
    return _Match(nodes, "matmul", kernel)


def _scaled_sum(
    graph: Graph, node: Node, family: str, scaling: Scaling, down: Axis = POINT, across: Axis = POINT
) -> _Match | None:
    """An average pool is a depthwise convolution with ones, and a lone rescale or clamp one of a single tap."""
    image, is_global = _image(graph, node.inputs[0]), isinstance(node.operator, GlobalAvgPool)
    taps = image.height * image.width if is_global else down.taps * across.taps
    one = 1 << scaling.left_shift  # the weights do the left shift
    if one > 127:
        return None
    total_zero = one * taps * scaling.input_zp
    rounding.check_requantisation(scaling, lambda: one * taps * 128 + abs(total_zero))
    nodes = _with_clamps(graph, node)
    kernel = replace(
        _kernel(graph, Kind.GLOBAL_POOL if is_global else Kind.CONVOLUTION, nodes),
        down=down, across=across, groups=image.channels, zero_point=scaling.output_zp,
        make_weights=lambda: np.broadcast_to(np.int8(one), (taps, 1, image.channels)),
        make_records=lambda: rounding.quant_records(np.full(image.channels, -total_zero), scaling),
    )  # fmt: skip
    return _Match(nodes, family, kernel)


def _add(graph: Graph, node: Node) -> _Match | None:
    """Two int8 tensors of one shape, each widened by a rescale of its own."""
    terms, scalings = [], []
    for name in node.inputs:
        term = graph.writer.get(name)
        if not (term and isinstance(term.operator, Rescale) and _is_int8(graph, *term.inputs)):
            return None
        if not graph.sole_reader(name) or graph.tensors[name].shape != graph.tensors[node.output].shape:
            return None
        terms.append(term)
        scalings.append(term.operator.scaling)
    if len(terms) != 2 or not (narrowed := _narrowed(graph, node)):
        return None
    followers, scaling = narrowed
    nodes, inputs = [*terms, *followers], tuple(term.inputs[0] for term in terms)
    record = rounding.add_record(*scalings, scaling)
    return _Match(nodes, "add", replace(_kernel(graph, Kind.ADD, nodes), inputs=inputs, make_records=lambda: record))


def _max_pool(graph: Graph, node: Node, family: str, pad_value: int, down: Axis, across: Axis) -> _Match:
    kernel = replace(_kernel(graph, Kind.MAX_POOL, [node]), down=down, across=across, pad_value=pad_value)
    return _Match([node], family, kernel)

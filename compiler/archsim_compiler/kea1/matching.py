"""Pass 1: recognise layers in the Graph, and leave to the host what KEA-1 cannot do exactly."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from math import prod
from typing import Any, NamedTuple

import numpy as np

from archsim import plan
from archsim.config.kea1 import Kea1
from archsim.isa.kea1.arithmetic import ceil_div
from archsim.workloads.graph import Attrs, Graph, Node
from archsim.workloads.operators import macs
from archsim_compiler.kea1 import rounding
from archsim_compiler.kea1.kernels import Axis, Image, Kind, Layer, Segment
from archsim_compiler.kea1.mapping.placement import preferred_kind
from archsim_compiler.kea1.rounding import InexactError

_FAMILIES = {"conv2d": "conv", "depthwise_conv2d": "depthwise", "fully_connected": "fully connected"}
_UNCHANGED = {"multiplier": 2**30, "shift": 30, "input_zp": 0, "output_zp": 0, "double_round": True}
_INT8_SPAN = 255


class Partition(NamedTuple):
    steps: list[Segment | plan.HostStep]
    table: list[plan.Layer]
    notes: list[str]


class _Match(NamedTuple):
    """`layer` still has the Graph's names and shapes. It is None for a reshape, which moves nothing."""

    nodes: list[Node]
    family: str = ""
    layer: Layer | None = None


def partition(graph: Graph, machine: Kea1) -> Partition:
    matches: dict[str, _Match] = {}  # by the output of their last node
    claimed: set[str] = set()
    notes = []
    for node in sorted(graph.nodes, key=lambda each: each.op != "add"):  # an add claims the rescales before it
        if node.output in claimed or node.op not in _MATCHERS:
            continue
        try:
            if match := _MATCHERS[node.op](graph, node, machine):
                matches[match.nodes[-1].output] = match
                claimed.update(each.output for each in match.nodes)
        except InexactError as reason:
            notes.append(f"{node.name} runs on the host because {reason}")

    placed: list[Node | _Match] = []
    for node in graph.nodes:
        follows_host = bool(placed) and isinstance(placed[-1], Node)
        # A reshape is free on either side, so it never starts a program by itself.
        leads_to_host = not placed and any(each.output not in claimed for each in graph.readers[node.output])
        if node.output not in claimed or (node.op == "reshape" and (follows_host or leads_to_host)):
            placed.append(node)
        elif node.output in matches:
            placed.append(matches[node.output])

    result = Partition([], [], notes)
    for on_host, group in groupby(placed, lambda each: isinstance(each, Node)):
        members: list[Any] = list(group)
        if on_host:
            result.steps.append(plan.HostStep(graph.part(members), len(result.table)))
            result.table.extend(plan.Layer(node.output, f"host {node.op}", macs(graph, node)) for node in members)
        else:
            result.steps.append(_segment(graph, members, result.table, machine))
    return result


def _segment(graph: Graph, matches: Sequence[_Match], table: list[plan.Layer], machine: Kea1) -> Segment:
    roots: dict[str, str] = {}
    layers: dict[str, Layer] = {}

    def add(layer: Layer, family: str, work: int) -> None:
        layer = replace(layer, row=len(table), inputs=tuple(roots.get(name, name) for name in layer.inputs))
        if layer.is_pointwise and not layer.is_product:
            layer = _on_producers_pixels(layer, [layers[name] for name in layer.inputs if name in layers])
        layers[layer.output] = replace(layer, kind=preferred_kind(layer, machine))
        table.append(plan.Layer(layer.name, family, work))

    for nodes, family, layer in matches:
        if layer:
            add(layer, family, sum(macs(graph, node) for node in nodes))
        else:
            roots[nodes[0].output] = roots.get(nodes[0].inputs[0], nodes[0].inputs[0])
    outputs = graph.part([node for match in matches for node in match.nodes]).outputs
    for name in outputs:
        if roots.get(name, name) not in layers:  # a reshape of something that is in DRAM already
            image = _image(graph, name)
            add(Layer(Kind.MAX_POOL, 0, name, (name,), name, image, image), "copy", 0)
    return Segment(graph, tuple(layers.values()), {name: name if name in layers else roots[name] for name in outputs})


def _on_producers_pixels(layer: Layer, producers: Sequence[Layer]) -> Layer:
    """A pointwise layer can walk its pixels in any arrangement, so it takes the one that saves a repacking."""
    pixels = next((each.result for each in producers if each.result.channels == layer.source.channels), layer.source)
    if pixels.height * pixels.width == 1:
        pixels = Image(1, pixels.count, 1, pixels.channels)
    return replace(layer, source=pixels, result=pixels._replace(channels=layer.result.channels))


def _image(graph: Graph, name: str) -> Image:
    shape = graph.tensors[name].shape
    return Image(*shape) if len(shape) == 4 else Image(1, prod(shape[:-1]), 1, shape[-1])


def _layer(graph: Graph, kind: Kind, nodes: Sequence[Node], **fields: Any) -> Layer:
    source, output = nodes[0].inputs[0], nodes[-1].output
    fields.setdefault("inputs", (source,))
    return Layer(kind, 0, output, output=output, source=_image(graph, source), result=_image(graph, output), **fields)


def _axes(kernel: Sequence[int], attrs: Attrs) -> dict[str, Axis]:
    pad, stride, dilation = (attrs.get("pad", [0] * 4), attrs.get("stride", [1, 1]), attrs.get("dilation", [1, 1]))
    return {
        name: Axis(kernel[axis], stride[axis], dilation[axis] if kernel[axis] > 1 else 1, *pad[2 * axis :][:2])
        for axis, name in enumerate(("down", "across"))
    }


def _is_int8(graph: Graph, *names: str) -> bool:
    return all(graph.tensors[name].dtype == "int8" for name in names)


def _rescale_to_int8(graph: Graph, node: Node) -> Node | None:
    reader = graph.sole_reader(node.output)
    is_plain = reader and reader.op == "rescale" and not reader.attrs.get("left_shift")
    return reader if reader and is_plain and _is_int8(graph, reader.output) else None


def _with_clamps(graph: Graph, nodes: list[Node]) -> tuple[int, int]:
    """Append the clamps that follow, and return the bounds that all of them come to."""
    while (reader := graph.sole_reader(nodes[-1].output)) and reader.op == "clamp":
        nodes.append(reader)
    bounds = [-128, 127]
    for attrs in (node.attrs for node in nodes if node.op == "clamp"):
        bounds = [min(max(bound, attrs["min_val"]), attrs["max_val"]) for bound in bounds]
    return bounds[0], bounds[1]


def _weighted(graph: Graph, node: Node, machine: Kea1) -> _Match | None:
    stored, bias = (graph.tensors[name] for name in node.inputs[1:])
    if not ((rescale := _rescale_to_int8(graph, node)) and stored.is_constant and bias.is_constant):
        return None
    input_zp, weight_zp, depthwise = node.attrs["input_zp"], node.attrs["weight_zp"], node.op == "depthwise_conv2d"
    kernel = stored.shape[:2] if depthwise else stored.shape[1:-1] or (1, 1)

    @cache
    def weights() -> np.ndarray:
        values = stored.value.astype(np.int16) - weight_zp if weight_zp else stored.value
        if depthwise:
            return values.reshape(prod(kernel), 1, -1)
        return values.reshape(len(values), prod(kernel), -1).transpose(1, 2, 0)

    def per_output(values: np.ndarray) -> np.ndarray:
        return values.sum((0, 1), np.int64)

    def offsets() -> np.ndarray:
        return bias.value.astype(np.int64) - rescale.attrs["input_zp"]

    rounding.check_requantisation(
        rescale.attrs, lambda: np.abs(offsets()) + _INT8_SPAN * per_output(np.abs(weights().astype(np.int16)))
    )
    nodes = [node, rescale]
    clamp = _with_clamps(graph, nodes)
    layer = _layer(
        graph, Kind.DENSE, nodes, **_axes(kernel, node.attrs), pad_value=input_zp, clamp=clamp,
        groups=stored.shape[2] if depthwise else node.attrs.get("groups", 1), make_weights=weights,
        planes=max(ceil_div(int(weights().max()), 127), ceil_div(-int(weights().min()), 128), 1) if weight_zp else 1,
        zero_point=rescale.attrs["output_zp"],
        # The units multiply raw bytes, so the input's zero point comes off the bias.
        make_records=lambda: rounding.quant_records(offsets() - input_zp * per_output(weights()), rescale.attrs),
    )  # fmt: skip
    return _Match(nodes, _FAMILIES[node.op], layer)


def _product(graph: Graph, node: Node, machine: Kea1) -> _Match | None:
    if not (rescale := _rescale_to_int8(graph, node)):
        return None
    (count, rows, terms), (_, _, outputs) = (graph.tensors[name].shape for name in node.inputs)
    zeros, attrs, nodes = (node.attrs["a_zp"], node.attrs["b_zp"]), rescale.attrs, [node, rescale]
    rounding.check_requantisation(attrs, lambda: terms * _INT8_SPAN**2 + abs(attrs["input_zp"]))
    clamp, bias = _with_clamps(graph, nodes), np.full(outputs, terms * prod(zeros) - attrs["input_zp"])
    layer = _layer(
        graph, Kind.DENSE, nodes, inputs=node.inputs, operand_zeros=zeros, clamp=clamp, zero_point=attrs["output_zp"],
        make_records=lambda: rounding.quant_records(bias, attrs),
    )  # fmt: skip
    return _Match(
        nodes, "matmul", replace(layer, source=Image(count, rows, 1, terms), result=Image(count, rows, 1, outputs))
    )


def _scaled_sum(graph: Graph, node: Node, machine: Kea1) -> _Match | None:
    """An average pool is a depthwise convolution with ones, and a lone rescale or clamp one of a single tap."""
    if not _is_int8(graph, node.inputs[0], node.output):
        return None
    image, attrs, nodes = (_image(graph, node.inputs[0]), _UNCHANGED if node.op == "clamp" else node.attrs, [node])
    is_global = node.op == "global_avg_pool"
    kernel = node.attrs["kernel"] if node.op == "avg_pool2d" else (1, 1)
    count = image.height * image.width if is_global else prod(kernel)
    if (one := 1 << attrs.get("left_shift", 0)) > 127:
        return None
    total_zero = one * count * attrs["input_zp"]
    rounding.check_requantisation(attrs, lambda: one * count * 128 + abs(total_zero))
    clamp = _with_clamps(graph, nodes)
    layer = _layer(
        graph, Kind.GLOBAL_POOL if is_global else Kind.DENSE, nodes, groups=image.channels, clamp=clamp,
        **_axes(kernel, attrs if node.op == "avg_pool2d" else {}), zero_point=attrs["output_zp"],
        make_weights=lambda: np.broadcast_to(np.int8(one), (count, 1, image.channels)),
        make_records=lambda: rounding.quant_records(np.full(image.channels, -total_zero), attrs),
    )  # fmt: skip
    return _Match(nodes, "pool" if "pool" in node.op else "rescale", layer)


def _add(graph: Graph, node: Node, machine: Kea1) -> _Match | None:
    terms = [graph.writer.get(name) for name in node.inputs]
    widened = [
        term
        for term in terms
        if term and term.op == "rescale" and _is_int8(graph, *term.inputs) and graph.sole_reader(term.output)
        if graph.tensors[term.output].shape == graph.tensors[node.output].shape
    ]
    if not ((rescale := _rescale_to_int8(graph, node)) and len(widened) == len(terms) == 2):
        return None
    record = rounding.add_record(widened[0].attrs, widened[1].attrs, rescale.attrs)
    nodes = [*widened, node, rescale]
    clamp, inputs = _with_clamps(graph, nodes), tuple(term.inputs[0] for term in widened)
    return _Match(nodes, "add", _layer(graph, Kind.ADD, nodes, inputs=inputs, clamp=clamp, make_records=lambda: record))


def _max_pool(graph: Graph, node: Node, machine: Kea1) -> _Match | None:
    if max(node.attrs["kernel"]) > machine.vpu.max_pool_window:
        raise InexactError(f"its window is wider than VPOOL's {machine.vpu.max_pool_window}")
    axes = _axes(node.attrs["kernel"], node.attrs)
    return _Match([node], "pool", _layer(graph, Kind.MAX_POOL, [node], pad_value=-128, **axes))


def _pad(graph: Graph, node: Node, machine: Kea1) -> _Match | None:
    """Padding an image is a max pool of one pixel."""
    padding = node.attrs["padding"]
    if len(padding) != 4 or any([*padding[0], *padding[3]]) or not _is_int8(graph, node.output):
        return None
    axes = _axes((1, 1), {"pad": [*padding[1], *padding[2]]})
    return _Match([node], "copy", _layer(graph, Kind.MAX_POOL, [node], pad_value=node.attrs["pad_const"], **axes))


def _reshape(graph: Graph, node: Node, machine: Kea1) -> _Match | None:
    return _Match([node]) if _is_int8(graph, node.output) else None


_MATCHERS: dict[str, Callable[[Graph, Node, Kea1], _Match | None]] = {
    **dict.fromkeys(_FAMILIES, _weighted),
    **dict.fromkeys(("avg_pool2d", "global_avg_pool", "rescale", "clamp"), _scaled_sum),
    "add": _add,
    "matmul": _product,
    "max_pool2d": _max_pool,
    "pad": _pad,
    "reshape": _reshape,
}

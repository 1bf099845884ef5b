"""What a node must read to compute only a box of its result."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import prod
from typing import NamedTuple

from archsim.workloads.graph import Graph, Node, Operator, Shape
from archsim.workloads.operators.conversions import Cast, Dequantize, Quantize, Rescale, Unpack
from archsim.workloads.operators.elementwise import Affine, Arithmetic, Clamp, IntegerFunction, Table
from archsim.workloads.operators.functions import Function
from archsim.workloads.operators.layout import Concat, Gather, Pad, Reshape, Slice, Transpose
from archsim.workloads.operators.pools import AvgPool2d, GlobalAvgPool, MaxPool2d
from archsim.workloads.operators.products import Conv2d, Convolution, DepthwiseConv2d, FullyConnected, Matmul
from archsim.workloads.operators.reductions import PixelSum, RowReduction
from archsim.workloads.scaling import Scaling
from archsim_compiler.kea1.general.views import Box, replaced, sizes_of, whole_box
from archsim_compiler.kea1.geometry import overlap
from archsim_compiler.primitives import SPECIAL_FUNCTIONS

_BY_ELEMENT = Arithmetic | Affine | Clamp | IntegerFunction | Cast | Quantize | Dequantize


class Part(NamedTuple):
    """`operator` makes `box` of the result from a box of each tensor that it `reads`."""

    operator: Operator
    box: Box
    reads: tuple[tuple[str, Box], ...]


def merged(boxes: Iterable[Box]) -> list[Box]:
    """Boxes that hold all of these. Two become one where that is no more to compute than both."""
    found: list[Box] = []
    for box in sorted(boxes, key=size_of, reverse=True):
        while near := [other for other in found if size_of(_hull(box, other)) <= size_of(box) + size_of(other)]:
            found.remove(near[0])
            box = _hull(box, near[0])
        found.append(box)
    return found


def _hull(one: Box, other: Box) -> Box:
    return tuple(range(min(a.start, b.start), max(a.stop, b.stop)) for a, b in zip(one, other, strict=True))


def holds(outer: Box, inner: Box) -> bool:
    return _hull(outer, inner) == outer


def size_of(box: Box) -> int:
    return prod(map(len, box))


def part_of(graph: Graph, node: Node, box: Box) -> Part:
    """Where an operator cannot make just this box, it makes a larger one: at worst its whole result."""
    whole = whole_box(graph.tensors[node.output].shape)
    wholes = [whole_box(tensor.shape) for tensor in graph.operands(node)]
    part = _smaller(node, box, whole, wholes) if box != whole else None
    return part or _part(node, node.operator, whole, *wholes)


def _part(node: Node, operator: Operator, box: Box, *reads: Box) -> Part:
    return Part(operator, box, tuple(zip(node.inputs, reads, strict=True)))


def _smaller(node: Node, box: Box, whole: Box, wholes: list[Box]) -> Part | None:
    source, channels = wholes[0], box[-1]
    match operator := node.operator:
        case _ if isinstance(operator, _BY_ELEMENT) or _is_special_function(operator):
            return _part(node, operator, box, *(_broadcast(box, each) for each in wholes))
        case Table():
            return _part(node, operator, box, box, wholes[1])
        case Rescale(scaling=scaling):
            return _part(node, replace(operator, scaling=_of_channels(scaling, channels), channel_axis=-1), box, box)
        case RowReduction():
            return _part(node, operator, box, replaced(box, -1, source[-1]))
        case PixelSum():
            return _part(node, operator, box, (box[0], *source[1:3], channels))
        case GlobalAvgPool(scaling=Scaling(multiplier=[_])):
            return _part(node, operator, box, (box[0], *source[1:3], channels))
        case FullyConnected():
            return _part(node, operator, box, replaced(box, -1, source[-1]), (channels, wholes[1][1]), (channels,))
        case Matmul():
            return _part(node, operator, box, replaced(box, 2, source[2]), replaced(box, 1, source[2]))
        case Unpack():
            return _part(node, operator, replaced(whole, 0, box[0]), *(replaced(each, 0, box[0]) for each in wholes))
        case Conv2d() | DepthwiseConv2d():
            return _convolution(node, operator, box, whole, wholes)
        case MaxPool2d() | AvgPool2d(scaling=Scaling(multiplier=[_])):
            box, pixels, pad = _windows(box, whole, source, operator.kernel, operator.stride, operator.pad)
            return _part(node, replace(operator, pad=pad), box, (*pixels, channels))
    return _layout(node, box, whole, wholes)


def _is_special_function(operator: Operator) -> bool:
    return isinstance(operator, Function) and operator.name in SPECIAL_FUNCTIONS


def _broadcast(box: Box, operand: Box) -> Box:
    own = box[len(box) - len(operand) :]
    return tuple(part if len(every) > 1 else every for part, every in zip(own, operand, strict=True))


def _of_channels(scaling: Scaling, channels: range) -> Scaling:
    if len(scaling.multiplier) == 1:
        return scaling
    own = slice(channels.start, channels.stop)
    return replace(scaling, multiplier=scaling.multiplier[own], shift=scaling.shift[own])


def _convolution(node: Node, operator: Convolution, box: Box, whole: Box, wholes: list[Box]) -> Part:
    source, weights, _ = wholes
    inputs = source[3]
    if isinstance(operator, Conv2d):
        taps, channels = weights[1:3], box[3] if operator.groups == 1 else whole[3]
        weights = replaced(weights, 0, channels)
    elif len(weights[3]) == 1:
        taps, channels, inputs, weights = weights[:2], box[3], box[3], replaced(weights, 2, box[3])
    else:
        taps, channels = weights[:2], whole[3]
    spans = [(len(each) - 1) * dilation + 1 for each, dilation in zip(taps, operator.dilation, strict=True)]
    box, pixels, pad = _windows(replaced(box, 3, channels), whole, source, tuple(spans), operator.stride, operator.pad)
    return _part(node, replace(operator, pad=pad), box, (*pixels, inputs), weights, (channels,))


def _windows(
    box: Box, whole: Box, source: Box, spans: Shape, strides: Shape, pad: Shape
) -> tuple[Box, Box, tuple[int, ...]]:
    """The box that is made, the images, rows and columns that its windows meet, and the padding that is left."""
    pixels, new_pad = [box[0]], list[int]()
    for axis, span, stride, sides in zip((1, 2), spans, strides, (pad[:2], pad[2:]), strict=True):
        reached = range(box[axis].start * stride - sides[0], box[axis][-1] * stride - sides[0] + span)
        inside = overlap(reached, source[axis])
        if box[axis] == whole[axis] or not inside:
            box = replaced(box, axis, whole[axis])
            pixels.append(source[axis])
            new_pad += sides
        else:
            pixels.append(inside)
            new_pad += inside.start - reached.start, reached.stop - inside.stop
    return box, tuple(pixels), tuple(new_pad)


def _layout(node: Node, box: Box, whole: Box, wholes: list[Box]) -> Part | None:
    source = wholes[0]
    match operator := node.operator:
        case Reshape():
            box, read = _reshaped(box, sizes_of(whole), sizes_of(source))
            return _part(node, Reshape(sizes_of(box)), box, read)
        case Transpose(perms=perms):
            return _part(node, operator, box, tuple(box[perms.index(axis)] for axis in range(len(box))))
        case Slice(ranges=ranges):
            kept = [range(*each)[part.start : part.stop] for each, part in zip(ranges, box, strict=True)]
            read = tuple(
                every if part == all_kept else range(min(own[0], own[-1]), max(own[0], own[-1]) + 1)
                for own, part, all_kept, every in zip(kept, box, whole, source, strict=True)
            )
            moved = ((own.start - at.start, own.stop - at.start, own.step) for own, at in zip(kept, read, strict=True))
            return _part(node, Slice(tuple(moved)), box, read)
        case Pad():
            return _padded(node, operator, box, source)
        case Concat(axis=axis):
            reads = tuple(_concatenated(node, box, wholes, axis % len(box)))
            return Part(operator if len(reads) > 1 else Reshape(sizes_of(box)), box, reads)
        case Gather(axis=axis):
            first = axis % len(source)
            stop = first + len(wholes[1])
            return _part(node, operator, box, (*box[:first], source[first], *box[stop:]), box[first:stop])
    return None


def _padded(node: Node, operator: Pad, box: Box, source: Box) -> Part:
    """A box that lies wholly in the border grows until it holds a cell of the input."""
    made, read, padding = [], [], []
    for part, every, (before, _) in zip(box, source, operator.padding, strict=True):
        inside = range(before, before + len(every))
        part = range(min(part.start, inside[-1]), max(part.stop, inside.start + 1))
        kept = overlap(part, inside)
        made.append(part)
        read.append(range(kept.start - before, kept.stop - before))
        padding.append((kept.start - part.start, part.stop - kept.stop))
    is_padded = any(map(any, padding))
    smaller = replace(operator, padding=tuple(padding)) if is_padded else Reshape(sizes_of(tuple(made)))
    return _part(node, smaller, tuple(made), tuple(read))


def _concatenated(node: Node, box: Box, wholes: list[Box], axis: int) -> Iterator[tuple[str, Box]]:
    start = 0
    for name, whole in zip(node.inputs, wholes, strict=True):
        if own := overlap(box[axis], range(start, start + len(whole[axis]))):
            yield name, replaced(box, axis, range(own.start - start, own.stop - start))
        start += len(whole[axis])


def _reshaped(box: Box, shape: Shape, source: Shape) -> tuple[Box, Box]:
    """The least box around this one whose elements are a box of the source too, and that box."""
    made: list[range] = []
    read: list[range] = []
    for axes, source_axes in _matching_axes(shape, source):
        sizes, source_sizes = shape[axes], source[source_axes]
        elements = _flat(box[axes], sizes)
        while (wider := _flat(_around(_flat(_around(elements, source_sizes), source_sizes), sizes), sizes)) != elements:
            elements = wider
        made += _around(elements, sizes)
        read += _around(elements, source_sizes)
    return tuple(made), tuple(read)


def _matching_axes(one: Shape, other: Shape) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of axes that hold the same elements in both shapes."""
    here = there = 0
    for stop in range(1, len(one)):
        elements = prod(one[:stop])
        matching = next((end for end in range(there, len(other) + 1) if prod(other[:end]) == elements), None)
        if matching is not None:
            yield slice(here, stop), slice(there, matching)
            here, there = stop, matching
    yield slice(here, None), slice(there, None)


def _flat(box: Box, shape: Shape) -> range:
    """From a box's first element to its last, in row-major order."""
    first = last = 0
    for part, size in zip(box, shape, strict=True):
        first, last = first * size + part.start, last * size + part[-1]
    return range(first, last + 1)


def _around(elements: range, shape: Shape) -> Box:
    """The least box that holds these elements and is contiguous itself."""
    box: list[range] = []
    for axis, size in enumerate(shape):
        step = prod(shape[axis + 1 :])
        is_within_one = size_of(tuple(box)) == 1
        box.append(range(elements[0] // step % size, elements[-1] // step % size + 1) if is_within_one else range(size))
    return tuple(box)

"""Gives a finished graph another batch size or image resolution, keeping its weights.

A graph holds sizes where its author had rules, such as "twice as large" or "the whole image". Each rule that can be
told from the sizes is applied again, with a note. Where it cannot be told, the node is refused by name.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from fractions import Fraction
from math import prod

import numpy as np

from archsim.errors import InputError
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.graph import Graph, Node, Operator, Shape
from archsim.workloads.importers.common import UnsupportedError, same_padding
from archsim.workloads.operators.layout import Gather, Reshape, Slice, Transpose
from archsim.workloads.operators.pools import AvgPool2d, GlobalAvgPool, Pool, Resize
from archsim.workloads.operators.products import Conv2d, Convolution
from archsim.workloads.scaling import Scaling, split_factor, tosa_average

TO_CHANNELS_LAST = (0, 2, 3, 1)


def input_shapes(
    shapes: Mapping[str, Shape], channels_first: Collection[str], batch: int | None, resolution: int | None
) -> dict[str, Shape]:
    """The batch is the first input's first axis, and the image is the largest input of four axes."""
    new = {name: list(shape) for name, shape in shapes.items()}
    old_batch = next(iter(shapes.values()), (1,))[0]
    for shape in new.values():
        if batch and shape[0] == old_batch:
            shape[0] = batch
    if resolution:
        images = {
            name: shape[2:] if name in channels_first else shape[1:3]
            for name, shape in shapes.items()
            if len(shape) == 4
        }
        if not images:
            raise InputError("--param resolution: no input of this model is an image of four axes. Leave it out.")
        largest = max(images.values(), key=prod)
        for name, size in images.items():
            if size == largest:
                height_axis = 2 if name in channels_first else 1
                new[name][height_axis] = new[name][height_axis + 1] = resolution
            elif size != (1, 1):
                raise InputError(f"--param resolution: {name} is not the size of the largest input. Leave it out.")
    return {name: tuple(shape) for name, shape in new.items()}


def carried_shape(was: Shape, target: Shape, now: Shape, batch_growth: Fraction) -> Shape:
    """What a reshape from `was` to `target` makes of `now`: each axis that grew takes along the one that it joins."""
    growths = [Fraction(new, old) for old, new in zip(was, now, strict=True)]
    sizes = [Fraction(size) for size in target]
    if growths[0] == batch_growth:  # it stays in front, even if it is merged with heads or split from them
        sizes[0], growths[0] = sizes[0] * batch_growth, Fraction(1)
    for axis, growth in enumerate(growths):
        if growth != 1:
            sizes[_joined_axis(was, axis, target)] *= growth
    if any(size.denominator != 1 for size in sizes):
        raise UnsupportedError(f"has the fixed shape {list(target)}, which {list(now)} does not fill")
    return tuple(map(int, sizes))


def _joined_axis(was: Shape, axis: int, target: Shape) -> int:
    """The axis of a reshape's result that holds all of this axis of its input."""
    start, end = prod(was[:axis]), prod(was[: axis + 1])
    spans = [(prod(target[:each]), prod(target[: each + 1])) for each in range(len(target))]
    holders = [each for each, (first, last) in enumerate(spans) if start % first == 0 and last % end == 0]
    if was[axis] == 1:  # it has no extent to tell its place by, so it must keep an axis of its own
        holders = [each for each in holders if target[each] == 1 and (each == 0) == (axis == 0)]
    if len(holders) != 1:
        raise UnsupportedError(f"has the fixed shape {list(target)}, in which axis {axis} of {list(was)} has no place")
    return holders[0]


def carried_range(kept: range, was: int, now: int, is_batch: bool) -> range:
    """What a slice keeps of an axis that had `was` elements and has `now`."""
    if was == now:
        return kept
    if 0 <= kept.start < kept.step and kept == range(kept.start, was, kept.step):  # all, or every nth
        return range(kept.start, now, kept.step)
    if kept == range(was - 1, -1, -1):
        return range(now - 1, -1, -1)
    if kept == range(1) and not is_batch:  # such as a class token
        return kept
    raise UnsupportedError(f"takes a fixed part of an axis of {was}, which now has {now}")


def carried_size(was: Shape, target: Shape, now: Shape) -> Shape:
    """The height and width that a resize gives, if it keeps its factor."""
    sizes = [Fraction(size * new, old) for old, size, new in zip(was, target, now, strict=True)]
    if any(size.denominator != 1 for size in sizes):
        raise UnsupportedError(f"goes from {list(was)} to {list(target)}, a factor that does not suit {list(now)}")
    return tuple(map(int, sizes))


def check_batch(was: Mapping[str, Shape], now: Mapping[str, Shape], old_batch: int, new_batch: int) -> None:
    """An output that had a row for each item of the batch must still have."""
    for name, shape in was.items():
        if shape[:1] == (old_batch,) and now[name][0] != new_batch:
            raise UnsupportedError(f"give {name} the shape {list(now[name])}, where the batch is {new_batch}")


def rule_notes(rules: Mapping[str, list[str]]) -> list[str]:
    """From the nodes that each rule was applied to."""
    return [
        f"at this size, {rule}: {', '.join(names[:3])}{f' and {len(names) - 3} more' if len(names) > 3 else ''}"
        for rule, names in rules.items()
    ]


def resized(graph: Graph, batch: int | None, resolution: int | None) -> Graph:
    return _Resizer(graph, batch, resolution).run()


def _is_channels_first(graph: Graph, name: str) -> bool:
    """Whether the first thing to change the input's shape moves its second axis to the end."""
    shape = graph.tensors[name].shape
    while len(shape) == 4 and graph.readers[name]:
        node = graph.readers[name][0]
        if isinstance(node.operator, Transpose):
            return node.operator.perms == TO_CHANNELS_LAST
        if isinstance(node.operator, Reshape):  # which is what a transpose of one channel becomes
            return shape[1] == 1 and node.operator.new_shape == (shape[0], shape[2], shape[3], 1)
        if isinstance(node.operator, Convolution | Pool):
            break
        name = node.output
    return False


class _Resizer:
    def __init__(self, graph: Graph, batch: int | None, resolution: int | None) -> None:
        self._graph = graph
        self._builder = GraphBuilder(graph.name, f"{graph.name} at another batch or resolution")
        shapes = {name: graph.tensors[name].shape for name in graph.inputs}
        channels_first = [name for name in shapes if _is_channels_first(graph, name)]
        self._input_shapes = input_shapes(shapes, channels_first, batch, resolution)
        self._old_batch = next(iter(shapes.values()), (1,))[0]
        self._new_batch = batch or self._old_batch
        self._rules: dict[str, list[str]] = {}

    def run(self) -> Graph:
        graph, builder = self._graph, self._builder
        for tensor in graph.tensors.values():
            if tensor.make_value:
                builder.constant(tensor.name, tensor.shape, tensor.dtype, tensor.make_value)
                builder.describe(tensor.name, tensor.quantisation)
        for name, shape in self._input_shapes.items():
            builder.input(name, shape, graph.tensors[name].dtype, graph.tensors[name].quantisation)
        try:
            for node in graph.nodes:
                place = f"node {node.name} ({node.op})"
                self._add(node)
            place = "its nodes"
            was = {name: graph.tensors[name].shape for name in graph.outputs}
            check_batch(was, {name: builder.shape(name) for name in was}, self._old_batch, self._new_batch)
        except UnsupportedError as error:
            raise InputError(f"{builder.origin}: {place} {error}. Export the model at that size.") from None
        notes = [*graph.notes, *rule_notes(self._rules)]
        return builder.finish(graph.outputs, notes, quantised=graph.quantised, keeps_types=graph.keeps_types)

    def _add(self, node: Node) -> None:
        was, now = self._graph.tensors[node.inputs[0]].shape, self._builder.shape(node.inputs[0])
        operator, inputs = node.operator, node.inputs

        def note(rule: str) -> None:
            self._rules.setdefault(rule, []).append(node.name)

        if isinstance(operator, Gather) and was[operator.axis] != now[operator.axis]:
            inputs = inputs[0], self._repeating_indices(inputs[1], was[operator.axis], now[operator.axis])
            note("a resize keeps its factor")
        elif was != now:
            operator = self._carried(node, was, now, note)
        self._builder.node(operator, node.output, inputs, node.name)
        self._builder.describe(node.output, self._graph.tensors[node.output].quantisation)

    def _carried(self, node: Node, was: Shape, now: Shape, note: Callable[[str], None]) -> Operator:
        operator = node.operator
        match operator:
            case Reshape():
                return Reshape(carried_shape(was, operator.new_shape, now, Fraction(self._new_batch, self._old_batch)))
            case Slice():
                kept = [
                    carried_range(range(*part), was[axis], now[axis], is_batch=axis == 0)
                    for axis, part in enumerate(operator.ranges)
                ]
                return Slice(tuple((each.start, each.stop, each.step) for each in kept))
            case _ if was[1:3] == now[1:3]:
                return operator
            case Resize():
                note("a resize keeps its factor")
                return replace(operator, size=carried_size(was[1:3], operator.size, now[1:3]))
            case GlobalAvgPool():
                return GlobalAvgPool(_averaging(operator.scaling, prod(was[1:3]), prod(now[1:3])))
            case Pool() if operator.kernel == was[1:3] and not any(operator.pad):
                note("a pool over the whole image stays so")
                if isinstance(operator, AvgPool2d):
                    operator = replace(operator, scaling=_averaging(operator.scaling, prod(was[1:3]), prod(now[1:3])))
                return replace(operator, kernel=now[1:3])
            case Pool():
                return replace(operator, pad=_padding(operator, operator.kernel, was, now, note))
            case Convolution():
                weights = self._graph.tensors[node.inputs[1]].shape
                kernel = weights[1:3] if isinstance(operator, Conv2d) else weights[:2]
                return replace(operator, pad=_padding(operator, kernel, was, now, note))
        return operator

    def _repeating_indices(self, name: str, was: int, now: int) -> str:
        """A nearest-neighbour resize by a whole factor is the one gather whose rule can be told from its indices."""
        indices = self._graph.tensors[name]
        factor = indices.size // was
        if not (indices.is_constant and np.array_equal(indices.value, np.arange(was).repeat(factor))):
            raise UnsupportedError(f"takes fixed rows of an axis of {was}, which now has {now}")
        return self._builder.literal(name, np.arange(now, dtype=np.int32).repeat(factor))


def _padding(
    window: Pool | Convolution, kernel: Shape, was: Shape, now: Shape, note: Callable[[str], None]
) -> tuple[int, ...]:
    """Even padding may be the author's own number, as in PyTorch. Only SAME puts one cell more after than before."""
    dilation = window.dilation if isinstance(window, Convolution) else (1, 1)
    old_same, new_same = (tuple(same_padding(shape[1:3], kernel, window.stride, dilation)) for shape in (was, now))
    if window.pad != old_same or old_same == new_same:
        return window.pad
    top, bottom, left, right = window.pad
    if top == bottom and left == right:
        note("even padding is kept, though SAME would differ")
        return window.pad
    note("uneven padding is taken for SAME, and worked out again")
    return new_same


def _averaging(scaling: Scaling | None, was: int, now: int) -> Scaling | None:
    """An integer mean's multiplier holds one over the number of cells."""
    if scaling is None:
        return None
    if scaling == tosa_average(was, scaling.input_zp, scaling.output_zp):
        return tosa_average(now, scaling.input_zp, scaling.output_zp)
    multiplier, shift = split_factor(scaling.multiplier[0] / 2 ** scaling.shift[0] * was / now)
    return replace(scaling, multiplier=(int(multiplier),), shift=(int(shift),))

"""Writes Graph nodes for steps that are stated in the model's own shapes and axes."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from archsim.workloads.builder import GraphBuilder
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Graph, Operator, Shape
from archsim.workloads.importers.common import UnsupportedError, reshaped, sliced, transposed
from archsim.workloads.importers.composing.values import (
    Activation,
    Constant,
    Value,
    held_as,
    is_channels_last,
    numpy_type,
    offset_of,
)
from archsim.workloads.operators.conversions import Cast, FlipSign
from archsim.workloads.operators.layout import Concat, Gather, Pad

IMAGE_AXES = {3: (0, 3, 1), 4: (0, 3, 1, 2)}
"""Where each axis of NCL and of NCHW lies in NHWC."""
_TO_NCHW, _TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


class Composer:
    """An image stays in NHWC, which convolutions want, until a step asks for the model's own order.

    A step on constants alone gives a constant, and no node.
    """

    def __init__(self, builder: GraphBuilder) -> None:
        self.builder = builder
        self.name = ""
        """For the tensors that are written next."""
        self.notes: dict[str, None] = {}
        """An ordered set of what a user should know."""
        self.quotients: dict[Value, tuple[Value, Value]] = {}
        """The operands of each float division, from which its whole part is worked out exactly."""
        self.masks: dict[Value, tuple[Value, Value]] = {}
        """What `attention.additive` has made of each mask."""
        self._in_own_order: dict[tuple[str, Shape], str] = {}
        self._shared: dict[tuple[Operator, str], str] = {}
        self._literals: dict[Constant, str] = {}
        self._constants: dict[str, Constant] = {}
        """By tensor, with the values and the shape that the Graph holds."""
        self._transposes: dict[tuple[Constant, Shape], Constant] = {}

    # The model's ends

    def input(self, name: str, shape: Shape, dtype: str) -> Activation:
        tensor = self.builder.input(name, shape or (1,), DType.UINT8 if dtype == "uint8" else held_as(dtype))
        if dtype == "uint8":
            tensor = self.builder.derive(FlipSign(), f"{tensor}.int8", [tensor])
        return Activation(tensor, shape, dtype)

    def output(self, value: Value) -> str:
        made = self.plain(value)
        return self.builder.derive(FlipSign(), made, [made]) if value.dtype == "uint8" else made

    def finish(self, outputs: Mapping[str, str], notes: Sequence[str] = ()) -> Graph:
        """`outputs` has the tensor for each of the model's names. Whatever they do not depend on is left out."""
        notes = [*notes, *self.notes]
        return self.builder.finish(self.builder.publish(outputs), notes, keeps_types=True).without_unused()

    # Between values and tensors

    def node(self, operator: Operator, *tensors: str) -> str:
        if not all(each in self._constants for each in tensors):
            return self.builder.derive(operator, self.name, tensors)
        shape, dtype = operator.result_type([self.builder.tensors[each] for each in tensors])
        if dtype not in (DType.FLOAT32, DType.INT32, DType.INT8):  # no Constant is held so
            return self.builder.derive(operator, self.name, tensors)
        sources = [self._constants[each] for each in tensors]
        return self.literal(
            Constant.derived(sources, shape, dtype, lambda: operator.reference([each.array for each in sources]))
        )

    def literal(self, constant: Constant) -> str:
        """Asking twice gives the same tensor."""
        if 0 in constant.shape:
            raise UnsupportedError(f"has an empty tensor of shape {list(constant.shape)}, which is not supported")
        if constant not in self._literals:
            shape, dtype = constant.shape or (1,), held_as(constant.dtype)
            held = Constant.derived([constant], shape, dtype, lambda: constant.held().reshape(shape))
            tensor = self.builder.constant(self.builder.fresh(constant.name), shape, dtype, lambda: held.array)
            self._literals[constant], self._constants[tensor] = tensor, held
        return self._literals[constant]

    def zeros(self, size: int) -> str:
        """The bias of a layer that has none."""
        tensor = self.builder.zeros(self.builder.fresh("no bias"), size)
        self._constants[tensor] = Constant(np.zeros(size, np.float32))
        return tensor

    def plain(self, value: Value) -> str:
        """The tensor in the model's order of axes. A scalar has the shape [1]."""
        if isinstance(value, Constant):
            return self.literal(value)
        if not value.channels_last:
            return value.tensor
        key = value.tensor, value.shape
        if key not in self._in_own_order:
            nchw = transposed(self.builder, value.tensor, _TO_NCHW)
            self._in_own_order[key] = reshaped(self.builder, nchw, value.shape)
        return self._in_own_order[key]

    def image(self, value: Value, rank: int | None = None) -> str:
        """The tensor in NHWC, after broadcasting to `rank` dimensions. NCL has a width of 1."""
        shape = (1,) * ((rank or 0) - len(value.shape)) + value.shape
        nchw = (*shape, 1) if len(shape) == 3 else shape
        if isinstance(value, Constant):
            return self.plain(self.transpose(self.reshape(value, nchw), _TO_NHWC))
        if value.channels_last and shape == value.shape:
            return value.tensor
        return transposed(self.builder, reshaped(self.builder, self.plain(value), nchw), _TO_NHWC)

    def result(self, tensor: str, dtype: str, image_rank: int | None = None) -> Value:
        """With `image_rank` the tensor is in NHWC, and the model sees that many axes."""
        shape = self.builder.shape(tensor)
        if image_rank is None:
            return self._value(tensor, shape, dtype, channels_last=False)
        batch, height, width, channels = shape
        return self._value(tensor, (batch, channels, height, width)[:image_rank], dtype, channels_last=True)

    # Steps on each element

    def apply(self, operator: Operator, *operands: Value) -> Value:
        """An operator that works on each element, broadcasts its operands, and keeps their type."""
        shape = np.broadcast_shapes(*(each.shape for each in operands))
        tensors, image_rank = self._in_one_layout(operands)
        return self._value(self.node(operator, *tensors), shape, operands[0].dtype, image_rank is not None)

    def convert(self, operator: Operator, x: Value, dtype: str) -> Value:
        """To another element type. Asking twice gives the same tensor."""
        key = operator, self._tensor(x)
        if key not in self._shared:
            self._shared[key] = self.node(*key)
        return self._value(self._shared[key], x.shape, dtype, is_channels_last(x))

    def retyped(self, x: Value, dtype: str) -> Value:
        """The values that the Graph holds, taken as another type that it holds in the same way."""
        return self._value(self._tensor(x), x.shape, dtype, is_channels_last(x))

    def truth(self, ones_and_zeros: Value) -> Value:
        """As a bool. One that is made from floats becomes floats again for nothing."""
        if not held_as(ones_and_zeros.dtype).is_float:
            return self.retyped(ones_and_zeros, "bool")
        made = self.convert(Cast(DType.INT32), ones_and_zeros, "bool")
        self._shared[Cast(DType.FLOAT32), self._tensor(made)] = self._tensor(ones_and_zeros)
        return made

    # Moves

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        shape = tuple(shape)
        if shape == x.shape:
            return x
        if isinstance(x, Constant):
            return _rearranged(x, shape, lambda array: array.reshape(shape))
        if x.channels_last and len(shape) in IMAGE_AXES and shape[:2] == x.shape[:2]:  # only the pixels are regrouped
            nhwc = (shape[0], *(*shape[2:], 1)[:2], shape[1])
            return self.result(reshaped(self.builder, x.tensor, nhwc), x.dtype, len(shape))
        return Activation(reshaped(self.builder, self.plain(x), shape or (1,)), shape, x.dtype)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        order = tuple(order)
        if order == tuple(range(len(order))):
            return x
        if isinstance(x, Constant):
            return self._transposed_constant(x, order)
        if not x.channels_last:
            if order == _TO_NCHW:  # so the tensor is in NHWC as it stands
                return self.result(x.tensor, x.dtype, image_rank=4)
            return self.result(transposed(self.builder, x.tensor, order, self.name), x.dtype)
        if len(order) == 4:
            tensor, held_axes = x.tensor, IMAGE_AXES[4]
        else:
            batch, channels, length = x.shape
            tensor, held_axes = reshaped(self.builder, x.tensor, [batch, length, channels]), (0, 2, 1)
        return self.result(transposed(self.builder, tensor, [held_axes[axis] for axis in order], self.name), x.dtype)

    def to_end(self, x: Value, axes: Sequence[int]) -> Value:
        """With these axes last."""
        return self.transpose(x, [*(axis for axis in range(len(x.shape)) if axis not in axes), *axes])

    def from_end(self, x: Value, axis: int) -> Value:
        """With its last axis moved here."""
        last = len(x.shape) - 1
        return self.transpose(x, [*range(axis), last, *range(axis, last)])

    def slice(self, x: Value, parts: Mapping[int, slice]) -> Value:
        """`parts` has Python's meaning, by axis."""
        cuts = tuple(parts.get(axis, slice(None)) for axis in range(len(x.shape)))
        kept = [range(size)[cut] for size, cut in zip(x.shape, cuts, strict=True)]
        if kept == list(map(range, x.shape)):
            return x
        if not all(kept):
            return Constant(np.empty(list(map(len, kept)), numpy_type(x.dtype)))
        if isinstance(x, Constant):
            return _rearranged(x, tuple(map(len, kept)), lambda array: array[cuts])
        held_parts = {_held_axis(x, axis): part for axis, part in parts.items()}
        return self._in_layout_of(x, sliced(self.builder, x.tensor, held_parts, self.name))

    def item(self, x: Value, axis: int, index: int) -> Value:
        """One row along an axis, without that axis."""
        row = self.slice(x, {axis: slice(index, index + 1 or None)})
        return self.reshape(row, x.shape[:axis] + x.shape[axis + 1 :])

    def pad(self, x: Value, sides: Mapping[int, Sequence[int]], fill: Constant) -> Value:
        """`sides` has the cells to add before and after, by axis."""
        if not any(map(any, sides.values())):
            return x
        tensor = self._tensor(x)
        padding: list[tuple[int, ...]] = [(0, 0)] * len(self.builder.shape(tensor))
        for axis, pair in sides.items():
            padding[_held_axis(x, axis)] = tuple(pair)
        return self._in_layout_of(x, self.node(Pad(tuple(padding), fill.held().item()), tensor))

    def take(self, x: Value, axis: int, rows: np.ndarray) -> Value:
        """These rows along one axis."""
        if np.array_equal(rows, np.arange(x.shape[axis])):
            return x
        indices = self.literal(Constant(rows.astype(np.int32)))
        return self._in_layout_of(x, self.node(Gather(_held_axis(x, axis)), self._tensor(x), indices))

    def gather(self, x: Value, axis: int, indices: Value) -> Value:
        """The axes of `indices` take the place of `axis`."""
        taken = self.result(self.node(Gather(axis), self.plain(x), self.plain(indices)), x.dtype)
        return self.reshape(taken, [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])

    def expand(self, x: Value, shape: Sequence[int]) -> Value:
        """Broadcast to this shape."""
        if x.shape == tuple(shape):
            return x
        if isinstance(x, Constant):
            return _rearranged(x, tuple(shape), lambda array: np.broadcast_to(array, shape))
        x = self.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
        for axis, size in enumerate(shape):
            x = self.take(x, axis, np.arange(size) % x.shape[axis])
        return x

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        parts = [part for part in parts if 0 not in part.shape] or parts
        if len(parts) == 1:
            return parts[0]
        tensors, image_rank = self._in_one_layout(parts)
        held_axis = IMAGE_AXES[image_rank][axis] if image_rank else axis
        return self.result(self.node(Concat(held_axis), *tensors), parts[0].dtype, image_rank)

    def _tensor(self, value: Value) -> str:
        """In whichever layout it has."""
        return self.literal(value) if isinstance(value, Constant) else value.tensor

    def _value(self, tensor: str, shape: Shape, dtype: str, channels_last: bool) -> Value:
        if tensor not in self._constants:
            return Activation(tensor, shape, dtype, channels_last)
        held = self._constants[tensor]

        def as_seen() -> np.ndarray:
            array = (held.array.transpose(_TO_NCHW) if channels_last else held.array).reshape(shape)
            if held.dtype == "float32":  # it keeps all its bits, as an activation of a shorter float type would
                return array
            return (array.astype(int) + offset_of(dtype)).astype(numpy_type(dtype))

        return Constant.derived([held], shape, dtype, as_seen)

    def _transposed_constant(self, x: Constant, order: Shape) -> Constant:
        """Remembered both ways, so that weights which several layers use stay one tensor."""
        if (x, order) not in self._transposes:
            made = _rearranged(x, tuple(x.shape[axis] for axis in order), lambda array: array.transpose(order))
            self._transposes[x, order] = made
            self._transposes[made, tuple(np.argsort(order).tolist())] = x
        return self._transposes[x, order]

    def _in_layout_of(self, x: Value, tensor: str) -> Value:
        return self.result(tensor, x.dtype, len(x.shape) if is_channels_last(x) else None)

    def _in_one_layout(self, operands: Sequence[Value]) -> tuple[list[str], int | None]:
        """Their tensors, and the rank that the model sees if those are in NHWC."""
        rank = max(len(each.shape) for each in operands)
        if any(is_channels_last(each) and len(each.shape) == rank for each in operands):
            return [self.image(each, rank) for each in operands], rank
        return [self.plain(each) for each in operands], None


def _held_axis(x: Value, axis: int) -> int:
    return IMAGE_AXES[len(x.shape)][axis] if is_channels_last(x) else axis


def _rearranged(constant: Constant, shape: Shape, move: Callable[[np.ndarray], np.ndarray]) -> Constant:
    """Each element keeps its scale."""
    made = Constant.derived([constant], shape, constant.dtype, lambda: move(constant.array))
    if constant.scale is not None:
        made.scale, made.zero_point = move(constant.scale), constant.zero_point
    return made

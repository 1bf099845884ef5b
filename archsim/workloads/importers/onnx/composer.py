"""Writes Graph nodes for steps that are stated in ONNX's shapes and axes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from archsim.workloads.builder import GraphBuilder
from archsim.workloads.graph import Operator, Shape
from archsim.workloads.importers.common import reshaped, sliced, transposed
from archsim.workloads.importers.onnx.values import Activation, Constant, Value
from archsim.workloads.operators.layout import Concat, Gather, Pad

IMAGE_AXES = {3: (0, 3, 1), 4: (0, 3, 1, 2)}
"""Where each axis of NCL and of NCHW lies in NHWC."""
_TO_NCHW, _TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


class Composer:
    """An image stays in NHWC, which convolutions want, until a step asks for ONNX's own order."""

    def __init__(self, builder: GraphBuilder) -> None:
        self.builder = builder
        self.name = ""
        """For the tensors that are written next."""
        self._in_onnx_order: dict[tuple[str, Shape], str] = {}
        self._shared: dict[tuple[Operator, str], str] = {}

    def node(self, operator: Operator, *tensors: str) -> str:
        return self.builder.derive(operator, self.name, tensors)

    def literal(self, constant: Constant) -> str:
        return self.builder.literal("constant", np.atleast_1d(constant.held()))

    def plain(self, value: Value) -> str:
        """The tensor in ONNX's order of axes. A scalar has the shape [1]."""
        if isinstance(value, Constant):
            return self.literal(value)
        if not value.channels_last:
            return value.tensor
        key = value.tensor, value.shape
        if key not in self._in_onnx_order:
            nchw = transposed(self.builder, value.tensor, _TO_NCHW)
            self._in_onnx_order[key] = reshaped(self.builder, nchw, value.shape)
        return self._in_onnx_order[key]

    def image(self, value: Value, rank: int | None = None) -> str:
        """The tensor in NHWC, after broadcasting to `rank` dimensions. NCL has a width of 1."""
        shape = (1,) * ((rank or 0) - len(value.shape)) + value.shape
        nchw = (*shape, 1) if len(shape) == 3 else shape
        if isinstance(value, Constant):
            return self.literal(Constant(value.array.reshape(nchw).transpose(_TO_NHWC)))
        if value.channels_last and shape == value.shape:
            return value.tensor
        return transposed(self.builder, reshaped(self.builder, self.plain(value), nchw), _TO_NHWC)

    def result(self, tensor: str, dtype: str, image_rank: int | None = None) -> Activation:
        """With `image_rank` the tensor is in NHWC, and ONNX sees that many axes."""
        shape = self.builder.shape(tensor)
        if image_rank is None:
            return Activation(tensor, shape, dtype)
        batch, height, width, channels = shape
        return Activation(tensor, (batch, channels, height, width)[:image_rank], dtype, channels_last=True)

    def apply(self, operator: Operator, *operands: Value) -> Value:
        """An operator that works on each element, broadcasts its operands, and keeps their type."""
        arrays = [each.held() for each in operands if isinstance(each, Constant) and each.dtype == "float32"]
        if len(arrays) == len(operands):
            return Constant(np.asarray(operator.reference(arrays)))
        shape = np.broadcast_shapes(*(each.shape for each in operands))
        tensors, image_rank = self._in_one_layout(operands)
        return Activation(self.node(operator, *tensors), shape, operands[0].dtype, image_rank is not None)

    def convert(self, operator: Operator, x: Value, dtype: str) -> Activation:
        """To another element type. Asking twice gives the same tensor."""
        x = self._as_activation(x)
        key = operator, x.tensor
        if key not in self._shared:
            self._shared[key] = self.node(operator, x.tensor)
        return replace(x, tensor=self._shared[key], dtype=dtype)

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        if isinstance(x, Constant):
            return _rearranged(x, lambda array: array.reshape(shape))
        return Activation(reshaped(self.builder, self.plain(x), shape or (1,)), tuple(shape), x.dtype)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        if isinstance(x, Constant):
            return _rearranged(x, lambda array: array.transpose(order))
        if tuple(order) == _TO_NCHW and not x.channels_last:  # so the tensor is in NHWC as it stands
            return self.result(x.tensor, x.dtype, image_rank=4)
        if len(order) < 2:
            return x
        if x.channels_last and len(order) == 4:
            tensor, order = x.tensor, [_held_axis(x, axis) for axis in order]
        else:
            tensor = self.plain(x)
        return self.result(transposed(self.builder, tensor, order, self.name), x.dtype)

    def slice(self, x: Value, parts: Mapping[int, slice]) -> Value:
        """`parts` has Python's meaning, by axis."""
        shape = [len(range(size)[parts.get(axis, slice(None))]) for axis, size in enumerate(x.shape)]
        if 0 in shape:
            return Constant(np.empty(shape, x.dtype))
        x = self._as_activation(x)
        held_parts = {_held_axis(x, axis): part for axis, part in parts.items()}
        return self._in_layout_of(x, sliced(self.builder, x.tensor, held_parts, self.name))

    def pad(self, x: Value, sides: Mapping[int, Sequence[int]], fill: Constant) -> Value:
        """`sides` has the cells to add before and after, by axis."""
        if not any(map(any, sides.values())):
            return x
        x = self._as_activation(x)
        padding: list[tuple[int, ...]] = [(0, 0)] * len(self.builder.shape(x.tensor))
        for axis, pair in sides.items():
            padding[_held_axis(x, axis)] = tuple(pair)
        return self._in_layout_of(x, self.node(Pad(tuple(padding), fill.held().item()), x.tensor))

    def take(self, x: Value, axis: int, rows: np.ndarray) -> Value:
        """These rows along one axis."""
        if np.array_equal(rows, np.arange(x.shape[axis])):
            return x
        x = self._as_activation(x)
        indices = self.literal(Constant(rows.astype(np.int32)))
        return self._in_layout_of(x, self.node(Gather(_held_axis(x, axis)), x.tensor, indices))

    def gather(self, x: Value, axis: int, indices: Value) -> Value:
        """The axes of `indices` take the place of `axis`."""
        taken = self.result(self.node(Gather(axis), self.plain(x), self.plain(indices)), x.dtype)
        return self.reshape(taken, [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])

    def expand(self, x: Value, shape: Shape) -> Value:
        """Broadcast to this shape."""
        if isinstance(x, Constant):
            return _rearranged(x, lambda array: np.broadcast_to(array, shape))
        if len(x.shape) < len(shape):
            x = self.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
        for axis, size in enumerate(shape):
            x = self.take(x, axis, np.arange(size) % x.shape[axis])
        return x

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        if len(parts) == 1:
            return parts[0]
        tensors, image_rank = self._in_one_layout(parts)
        held_axis = IMAGE_AXES[image_rank][axis] if image_rank else axis
        return self.result(self.node(Concat(held_axis), *tensors), parts[0].dtype, image_rank)

    def _as_activation(self, value: Value) -> Activation:
        return value if isinstance(value, Activation) else Activation(self.literal(value), value.shape, value.dtype)

    def _in_layout_of(self, x: Activation, tensor: str) -> Activation:
        return self.result(tensor, x.dtype, len(x.shape) if x.channels_last else None)

    def _in_one_layout(self, operands: Sequence[Value]) -> tuple[list[str], int | None]:
        """Their tensors, and the rank that ONNX sees if those are in NHWC."""
        rank = max(len(each.shape) for each in operands)
        if any(isinstance(each, Activation) and each.channels_last and len(each.shape) == rank for each in operands):
            return [self.image(each, rank) for each in operands], rank
        return [self.plain(each) for each in operands], None


def _held_axis(x: Activation, axis: int) -> int:
    return IMAGE_AXES[len(x.shape)][axis] if x.channels_last else axis


def _rearranged(constant: Constant, move: Callable[[np.ndarray], np.ndarray]) -> Constant:
    """Each element keeps its scale."""
    return replace(constant, array=move(constant.array), scale=None if constant.scale is None else move(constant.scale))

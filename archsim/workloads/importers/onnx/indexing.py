"""Operators that read or write elements by index."""

import numpy as np

from archsim.workloads.importers.composing import elementwise, indexing
from archsim.workloads.importers.composing.casts import cast
from archsim.workloads.importers.composing.values import INTEGERS, WIDE_INTEGERS, Constant, Value, like
from archsim.workloads.importers.onnx.call import Call, from_front


def gather(call: Call) -> Value:
    x, indices, axis = call.input(0), call.input(1, WIDE_INTEGERS), call.axis(default=0)
    if isinstance(indices, Constant) and not indices.shape and -x.shape[axis] <= indices.array < x.shape[axis]:
        return call.compose.item(x, axis, int(indices.array))
    return call.compose.gather(x, axis, indices)


def gather_elements(call: Call) -> Value:
    return indexing.gather_elements(call.compose, call.input(0), call.axis(default=0), call.input(1, WIDE_INTEGERS))


def _coordinates(call: Call) -> list[Value | None]:
    """The indices for each axis, which the second input has along its last."""
    indices = call.input(1, WIDE_INTEGERS)
    return [call.compose.item(indices, len(indices.shape) - 1, at) for at in range(indices.shape[-1])]


def gather_nd(call: Call) -> Value:
    batch_axes = call.attribute("batch_dims", 0)
    own = [Constant(each) for each in np.indices(call.input(1).shape[:-1], sparse=True)[:batch_axes]]
    return indexing.indexed(call.compose, call.input(0), [*own, *_coordinates(call)])


def _reduction(call: Call) -> str | None:
    reduction = call.choice("reduction", "none", ["add", "mul", "max", "min"])
    return None if reduction == "none" else reduction


def scatter_elements(call: Call) -> Value:
    """ScatterElements, and Scatter, which is its old name."""
    x, indices, updates = call.input(0), call.input(1, WIDE_INTEGERS), call.input(2)
    return indexing.scatter_elements(call.compose, x, call.axis(default=0), indices, updates, _reduction(call))


def scatter_nd(call: Call) -> Value:
    return indexing.index_put(call.compose, call.input(0), _coordinates(call), call.input(2), _reduction(call))


def one_hot(call: Call) -> Value:
    compose, (depth,), values = call.compose, call.integers(1), call.input(2)
    indices = cast(compose, call.input(0), "int32")
    if call.opset >= 11:
        from_end = elementwise.add(compose, indices, like(depth, indices))
        is_negative = elementwise.compare(compose, "<", indices, like(0, indices))
        indices = elementwise.where(compose, is_negative, from_end, indices)
    off, on = (compose.item(values, 0, at) for at in range(2))
    made = elementwise.where(compose, indexing.one_hot(compose, indices, depth), on, off)
    return compose.from_end(made, from_front(call.attribute("axis", -1), len(made.shape)))


def triangle(call: Call) -> Value:
    """Trilu."""
    x, compose, is_upper = call.input(), call.compose, call.attribute("upper", 1)
    rows, columns = np.indices(x.shape[-2:], sparse=True)
    diagonal = compose.reshape(call.optional(1, INTEGERS) or Constant(np.array(0)), [])
    kept = elementwise.compare(compose, ">=" if is_upper else "<=", Constant(columns - rows), diagonal)
    return elementwise.where(compose, kept, x, like(0, x))

"""Operators that move elements and change none, so they take any element type."""

from math import ceil, prod

import numpy as np

from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing.indexing import padded
from archsim.workloads.importers.composing.values import Constant, Value
from archsim.workloads.importers.onnx.call import Call, MalformedError, from_front


def constant(call: Call) -> Value:
    (name,) = call.attributes
    return Constant(np.asarray(call.attribute(name, ()), np.float32 if "float" in name else None))


def identity(call: Call) -> Value:
    return call.input()


def shape_of(call: Call) -> Value:
    shape = call.input().shape
    return Constant(np.array(shape[call.attribute("start", 0) : call.attribute("end", len(shape))], np.int64))


def size_of(call: Call) -> Value:
    return Constant(np.array(prod(call.input().shape), np.int64))


def reshape(call: Call) -> Value:
    x, sizes = call.input(), call.integers(1, "shape")
    if not call.attribute("allowzero", 0):
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    if -1 in sizes:
        sizes[sizes.index(-1)] = prod(x.shape) // prod(size for size in sizes if size != -1)
    if prod(sizes) != prod(x.shape):
        raise MalformedError(f"{prod(x.shape)} elements cannot take the shape {sizes}")
    return call.compose.reshape(x, sizes)


def flatten(call: Call) -> Value:
    x, axis = call.input(), call.attribute("axis", 1)
    return call.compose.reshape(x, [prod(x.shape[:axis]), prod(x.shape[axis:])])


def squeeze(call: Call) -> Value:
    x = call.input()
    named = [from_front(axis, len(x.shape)) for axis in call.integers(1, "axes")]
    dropped = named or [axis for axis, size in enumerate(x.shape) if size == 1]
    return call.compose.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def unsqueeze(call: Call) -> Value:
    x, axes = call.input(), call.integers(1, "axes")
    shape = list(x.shape)
    for axis in sorted(from_front(axis, len(x.shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return call.compose.reshape(x, shape)


def transpose(call: Call) -> Value:
    x = call.input()
    axes = list(range(len(x.shape)))
    order = call.attribute("perm", axes[::-1])
    if sorted(order) != axes:
        raise MalformedError(f"perm {order} does not name each of {len(axes)} axes once")
    return call.compose.transpose(x, order)


def concat(call: Call) -> Value:
    parts = call.every_input()
    filled = [part for part in parts if 0 not in part.shape] or parts
    return call.compose.concat(filled, call.axis(default=1, rank=len(filled[0].shape)))


def split(call: Call) -> list[Value]:
    x, axis = call.input(), call.axis(default=0)
    count = call.attribute("num_outputs", len(call.outputs))
    lengths = call.integers(1, "split") or [ceil(x.shape[axis] / count)] * count  # the last may come out shorter
    parts, start = [], 0
    for name, length in zip(call.outputs, lengths, strict=True):
        call.compose.name = name or call.compose.name
        parts.append(call.compose.slice(x, {axis: slice(start, start + length)}))
        start += length
    return parts


def slice_(call: Call) -> Value:
    x, starts, ends = call.input(), call.integers(1, "starts"), call.integers(2, "ends")
    axes = call.integers(3, "axes") or range(len(starts))
    steps = call.integers(4) or [1] * len(starts)
    parts = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = x.shape[axis]
        # Going backwards from before the first element, ONNX starts at it, where Python takes nothing.
        parts[from_front(axis, len(x.shape))] = slice(max(start, -size), end, max(-size, min(step, size)))
    return call.compose.slice(x, parts)


def expand(call: Call) -> Value:
    x = call.input()
    return call.compose.expand(x, np.broadcast_shapes(x.shape, tuple(call.integers(1))))


def tile(call: Call) -> Value:
    x = call.input()
    if call.opset < 6:
        raise UnsupportedError("is not supported before opset 6")
    for axis, (size, repeats) in enumerate(zip(x.shape, call.integers(1), strict=True)):
        x = call.compose.take(x, axis, np.arange(size * repeats) % size)
    return x


def pad(call: Call) -> Value:
    x, compose = call.input(), call.compose
    counts = call.integers(1, "paddings" if call.opset < 2 else "pads")
    axes = [from_front(axis, len(x.shape)) for axis in call.integers(3)] or list(range(len(x.shape)))
    sides = {axis: (counts[at], counts[len(axes) + at]) for at, axis in enumerate(axes)}
    mode = call.choice("mode", "constant", ["reflect", "edge", "wrap"])
    fill = call.array(2, "value")
    return padded(compose, x, sides, mode, Constant(fill) if fill is not None and fill.size else None)


def depth_to_space(call: Call) -> Value:
    x, block, compose = call.input(), call.attribute("blocksize", 0), call.compose
    batch, depth, height, width = x.shape
    channels = depth // block**2
    if call.choice("mode", "DCR", ["CRD"]) == "DCR":
        depth_axes, order = [block, block, channels], [0, 3, 4, 1, 5, 2]
    else:
        depth_axes, order = [channels, block, block], [0, 1, 4, 2, 5, 3]
    blocks = compose.reshape(x, [batch, *depth_axes, height, width])
    return compose.reshape(compose.transpose(blocks, order), [batch, channels, height * block, width * block])


def space_to_depth(call: Call) -> Value:
    x, block, compose = call.input(), call.attribute("blocksize", 0), call.compose
    batch, channels, height, width = x.shape
    rows, columns = height // block, width // block
    blocks = compose.reshape(x, [batch, channels, rows, block, columns, block])
    order = [0, 3, 5, 1, 2, 4] if call.choice("mode", "DCR", ["CRD"]) == "DCR" else [0, 1, 3, 5, 2, 4]
    return compose.reshape(compose.transpose(blocks, order), [batch, channels * block**2, rows, columns])

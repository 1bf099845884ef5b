"""Each operator's rules for its operands and attributes, and the type of its result.

A rule that fails raises a ValueError that continues the sentence "node N ...".
"""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from archsim.workloads.functions import FUNCTIONS
from archsim.workloads.graph import Attrs, Shape, Tensor
from archsim.workloads.scaling import LEAST_SHIFT, MOST_SHIFT

Typed = tuple[Shape, str]
_INT8, _INT32 = (-128, 127), (-(2**31), 2**31 - 1)
_POSITIVE, _NOT_NEGATIVE = (1, 2**31 - 1), (0, 2**31 - 1)


def _require(holds: object, cause: str) -> None:
    if not holds:
        raise ValueError(cause)


def _integers(attrs: Attrs, key: str, limits: tuple[int, int], shape: Shape = ()) -> Any:
    _require(key in attrs, f"lacks the attribute {key}")
    try:
        values = np.asarray(attrs[key])
    except ValueError:
        values = np.asarray(None)
    sound = values.shape == shape and (values.dtype.kind == "i" or not values.size)
    amount = " by ".join(map(str, shape)) + " whole numbers" if shape else "one whole number"
    _require(
        sound and ((limits[0] <= values) & (values <= limits[1])).all(),
        f"needs {key} to be {amount} from {limits[0]} to {limits[1]}",
    )
    return attrs[key]


def _operands(inputs: Sequence[Tensor], *kinds: tuple[str, int | None]) -> None:
    """Check count, types and ranks. An integer type also admits float32, if all operands are."""
    _require(len(inputs) == len(kinds), f"has {len(inputs)} inputs, but takes {len(kinds)}")
    floats = all(tensor.dtype == "float32" for tensor in inputs)
    for tensor, (dtype, rank) in zip(inputs, kinds, strict=True):
        _require(floats or dtype in ("any", tensor.dtype), f"needs {tensor.name} as {dtype}, not {tensor.dtype}")
        _require(rank in (None, len(tensor.shape)), f"needs {tensor.name} to have {rank} dimensions")


def _same(what: str, first: object, second: object) -> None:
    _require(first == second, f"has {what} that differ: {first} and {second}")


def _sums(x: Tensor, attrs: Attrs, *zero_points: str) -> str:
    if x.dtype == "float32":
        return x.dtype
    for key in zero_points:
        _integers(attrs, key, _INT8)
    return "int32"


def _axis(attrs: Attrs, x: Tensor, key: str = "axis") -> int:
    return _integers(attrs, key, (-len(x.shape), len(x.shape) - 1)) % len(x.shape)


def _slide(x: Tensor, kernel: Sequence[int], attrs: Attrs, dilation: Sequence[int] = (1, 1)) -> Shape:
    """Batch, height and width of a window operator's result."""
    pad, stride = _integers(attrs, "pad", _NOT_NEGATIVE, (4,)), _integers(attrs, "stride", _POSITIVE, (2,))
    sizes = [
        (x.shape[1 + axis] + sum(pad[2 * axis : 2 * axis + 2]) - (kernel[axis] - 1) * dilation[axis] - 1)
        // stride[axis]
        + 1
        for axis in range(2)
    ]
    _require(min(sizes) >= 1, f"has a window larger than its padded {x.shape[1]}x{x.shape[2]} input")
    return x.shape[0], *sizes


def _scale(attrs: Attrs, shape: Shape = ()) -> str:
    _integers(attrs, "multiplier", _NOT_NEGATIVE, shape)
    _integers(attrs, "shift", (LEAST_SHIFT, MOST_SHIFT), shape)
    _require(attrs.get("out_dtype") in ("int8", "int32"), "needs out_dtype to be int8 or int32")
    _require(isinstance(attrs.get("double_round"), bool), "needs double_round to be true or false")
    _integers({"left_shift": 0, **attrs}, "left_shift", (0, 20))
    _integers(attrs, "input_zp", _INT32)
    _integers(attrs, "output_zp", _INT8 if attrs["out_dtype"] == "int8" else _INT32)
    return attrs["out_dtype"]


def conv2d(inputs: Sequence[Tensor], attrs: Attrs) -> Typed:
    _operands(inputs, ("int8", 4), ("int8", 4), ("int32", 1))
    x, w, bias = inputs
    groups = _integers({"groups": 1, **attrs}, "groups", _POSITIVE)
    _same("input channels", x.shape[3], w.shape[3] * groups)
    _require(w.shape[0] % groups == 0, f"cannot divide {w.shape[0]} outputs into {groups} groups")
    _same("output channels", w.shape[0], bias.shape[0])
    image = _slide(x, w.shape[1:3], attrs, _integers(attrs, "dilation", _POSITIVE, (2,)))
    return (*image, w.shape[0]), _sums(x, attrs, "input_zp", "weight_zp")


def depthwise_conv2d(inputs: Sequence[Tensor], attrs: Attrs) -> Typed:
    _operands(inputs, ("int8", 4), ("int8", 4), ("int32", 1))
    x, w, bias = inputs
    _same("input channels", x.shape[3], w.shape[2])
    _same("output channels", w.shape[2] * w.shape[3], bias.shape[0])
    image = _slide(x, w.shape[:2], attrs, _integers(attrs, "dilation", _POSITIVE, (2,)))
    return (*image, bias.shape[0]), _sums(x, attrs, "input_zp", "weight_zp")


def fully_connected(inputs: Sequence[Tensor], attrs: Attrs) -> Typed:
    _operands(inputs, ("int8", None), ("int8", 2), ("int32", 1))
    x, w, bias = inputs
    _same("input channels", x.shape[-1], w.shape[1])
    _same("output channels", w.shape[0], bias.shape[0])
    return (*x.shape[:-1], w.shape[0]), _sums(x, attrs, "input_zp", "weight_zp")


def matmul(inputs: Sequence[Tensor], attrs: Attrs) -> Typed:
    _operands(inputs, ("int8", 3), ("int8", 3))
    a, b = inputs
    _same("batch and inner sizes", (a.shape[0], a.shape[2]), b.shape[:2])
    return (*a.shape[:2], b.shape[2]), _sums(a, attrs, "a_zp", "b_zp")


def add(inputs: Sequence[Tensor], attrs: Attrs) -> Typed:
    _operands(inputs, *[("int32", None)] * max(len(inputs), 2))
    try:
        return np.broadcast_shapes(*(tensor.shape for tensor in inputs)), inputs[0].dtype
    except ValueError:
        raise ValueError(f"cannot broadcast the shapes {[tensor.shape for tensor in inputs]}") from None


def clamp(inputs: Sequence[Tensor], attrs: Attrs) -> Typed:
    _operands(inputs, ("any", None))
    (x,) = inputs
    if x.dtype != "float32":
        _integers(attrs, "max_val", (_integers(attrs, "min_val", _INT32), _INT32[1]))
        _require(x.dtype != "int8" or (attrs["min_val"] <= 127 and attrs["max_val"] >= -128), "clamps outside int8")
    return x.shape, x.dtype


def rescale(inputs: Sequence[Tensor], attrs: Attrs) -> Typed:
    _operands(inputs, ("any", None))
    (x,) = inputs
    if attrs.get("per_channel"):
        _require(_axis(attrs, x, "channel_axis") == len(x.shape) - 1, "needs channel_axis to be the last axis")
    return x.shape, _scale(attrs, (x.shape[-1] if attrs.get("per_channel") else 1,))


def avg_pool2d(inputs: Sequence[Tensor], attrs: Attrs) -> Typed:
    shape, dtype = max_pool2d(inputs, attrs)
    _require(not any(attrs["pad"]), "may not be padded")
    return shape, dtype if dtype == "float32" else _scale(attrs)


def max_pool2d(inputs: Sequence[Tensor], attrs: Attrs) -> Typed:
    _operands(inputs, ("int8", 4))
    (x,) = inputs
    return (*_slide(x, _integers(attrs, "kernel", _POSITIVE, (2,)), attrs), x.shape[3]), x.dtype


def global_avg_pool(inputs: Sequence[Tensor], attrs: Attrs) -> Typed:
    _operands(inputs, ("int8", 4))
    (x,) = inputs
    return (x.shape[0], 1, 1, x.shape[3]), x.dtype if x.dtype == "float32" else _scale(attrs)


def reshape(inputs: Sequence[Tensor], attrs: Attrs) -> Typed:
    _operands(inputs, ("any", None))
    _require(isinstance(attrs.get("new_shape"), list | tuple) and attrs["new_shape"], "needs new_shape as a list")
    shape = tuple(_integers(attrs, "new_shape", _POSITIVE, (len(attrs["new_shape"]),)))
    _same("element counts", inputs[0].size, prod(shape))
    return shape, inputs[0].dtype


def transpose(inputs: Sequence[Tensor], attrs: Attrs) -> Typed:
    _operands(inputs, ("any", None))
    shape = inputs[0].shape
    perms = _integers(attrs, "perms", (0, len(shape) - 1), (len(shape),))
    _require(len(set(perms)) == len(shape), "needs perms to name each axis once")
    return tuple(shape[axis] for axis in perms), inputs[0].dtype


def concat(inputs: Sequence[Tensor], attrs: Attrs) -> Typed:
    _require(len(inputs) >= 2, "takes two or more inputs")
    first = inputs[0]
    _operands(inputs, *[(first.dtype, len(first.shape))] * len(inputs))
    axis = _axis(attrs, first)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for tensor in inputs:
        _same("sizes off the axis", before + after, tensor.shape[:axis] + tensor.shape[axis + 1 :])
    return (*before, sum(tensor.shape[axis] for tensor in inputs), *after), first.dtype


def pad(inputs: Sequence[Tensor], attrs: Attrs) -> Typed:
    _operands(inputs, ("any", None))
    (x,) = inputs
    padding = _integers(attrs, "padding", _NOT_NEGATIVE, (len(x.shape), 2))
    if x.dtype != "float32":
        _integers(attrs, "pad_const", _INT8 if x.dtype == "int8" else _INT32)
    return tuple(size + sum(sides) for size, sides in zip(x.shape, padding, strict=True)), x.dtype


def table(inputs: Sequence[Tensor], attrs: Attrs) -> Typed:
    _operands(inputs, ("int8", None), ("int8", 1))
    _same("table sizes", inputs[1].size, 256)
    return inputs[0].shape, "int8"


def softmax(inputs: Sequence[Tensor], attrs: Attrs) -> Typed:
    _operands(inputs, ("int8", None), ("int32", 1))
    _same("table sizes", inputs[1].size, 256)
    _axis(attrs, inputs[0])
    _integers(attrs, "frac_bits", (0, 30))
    return inputs[0].shape, "int32"


def layernorm(inputs: Sequence[Tensor], attrs: Attrs) -> Typed:
    _operands(inputs, ("int8", None), ("int8", 1), ("int32", 1))
    x, gain, bias = inputs
    _require(_axis(attrs, x) == len(x.shape) - 1, "needs axis to be the last")
    _same("widths", (x.shape[-1], x.shape[-1]), (gain.size, bias.size))
    _integers(attrs, "input_zp", _INT8)
    _integers(attrs, "frac_bits", (0, 30))
    _integers(attrs, "eps_term", (0, 2**62))
    return x.shape, "int32"


def pairwise(inputs: Sequence[Tensor], attrs: Attrs) -> Typed:
    _require(len(inputs) == 2, "takes two inputs")
    return add(inputs, attrs)


def quantize(inputs: Sequence[Tensor], attrs: Attrs) -> Typed:
    _operands(inputs, ("float32", None))
    _require(attrs.get("ties") in ("even", "away"), "needs ties to be even or away")
    return _rescaled(inputs[0], attrs), "int8"


def dequantize(inputs: Sequence[Tensor], attrs: Attrs) -> Typed:
    _require(len(inputs) == 1 and inputs[0].dtype == "int8", "takes one int8 input")
    return _rescaled(inputs[0], attrs), "float32"


def _rescaled(x: Tensor, attrs: Attrs) -> Shape:
    _require(isinstance(attrs.get("scale"), float) and 1e-38 < attrs["scale"] < 1e38, "needs a positive scale")
    _integers(attrs, "zero_point", _INT8)
    return x.shape


def flip_sign(inputs: Sequence[Tensor], attrs: Attrs) -> Typed:
    _require(len(inputs) == 1 and inputs[0].dtype in ("int8", "uint8"), "takes one int8 or uint8 input")
    return inputs[0].shape, "uint8" if inputs[0].dtype == "int8" else "int8"


def slice_(inputs: Sequence[Tensor], attrs: Attrs) -> Typed:
    _operands(inputs, ("any", None))
    shape = inputs[0].shape
    parts = _integers(attrs, "ranges", _INT32, (len(shape), 3))
    kept = [range(*part) if part[2] else range(0) for part in parts]
    inside = all(
        each and each[0] in range(size) and each[-1] in range(size) for each, size in zip(kept, shape, strict=True)
    )
    _require(inside, f"takes nothing, or more than there is, of the shape {list(shape)}")
    return tuple(map(len, kept)), inputs[0].dtype


def gather(inputs: Sequence[Tensor], attrs: Attrs) -> Typed:
    _require(len(inputs) == 2 and inputs[1].dtype == "int32", "takes a table and int32 indices")
    (rows, indices), axis = inputs, _axis(attrs, inputs[0])
    return (*rows.shape[:axis], *indices.shape, *rows.shape[axis + 1 :]), rows.dtype


def resize(inputs: Sequence[Tensor], attrs: Attrs) -> Typed:
    _operands(inputs, ("int8", 4))
    (x,), size = inputs, _integers(attrs, "size", _POSITIVE, (2,))
    _require(attrs.get("grid") in ("corners", "centres", "origin"), "needs grid to be corners, centres or origin")
    return (x.shape[0], *size, x.shape[3]), x.dtype


def padded_avg_pool2d(inputs: Sequence[Tensor], attrs: Attrs) -> Typed:
    typed = max_pool2d(inputs, attrs)
    _require(
        all(side < attrs["kernel"][at // 2] for at, side in enumerate(attrs["pad"])), "has windows of only padding"
    )
    if inputs[0].dtype != "float32":
        _integers(attrs, "offset", (0, 128))
    return typed


def tflite_softmax(inputs: Sequence[Tensor], attrs: Attrs) -> Typed:
    _require(len(inputs) == 1 and inputs[0].dtype == "int8", "takes one int8 input")
    _integers(attrs, "multiplier", _NOT_NEGATIVE)
    _integers(attrs, "left_shift", (0, 31))
    return inputs[0].shape, "int8"


def function(inputs: Sequence[Tensor], attrs: Attrs) -> Typed:
    _operands(inputs, ("float32", None))
    _require(isinstance(attrs.get("name"), str) and attrs["name"] in FUNCTIONS, f"needs a name among {list(FUNCTIONS)}")
    _require(all(isinstance(attrs[key], float) for key in attrs if key != "name"), "needs real coefficients")
    return inputs[0].shape, "float32"

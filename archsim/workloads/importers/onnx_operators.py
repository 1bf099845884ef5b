"""Each ONNX operator as Graph nodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from math import inf, prod
from typing import Any

import numpy as np

from archsim.workloads.builder import GraphBuilder
from archsim.workloads.graph import Quantisation
from archsim.workloads.importers import common
from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.onnx_values import Activation, Constant, Value, Values, as_image

_FUNCTIONS = {
    "Sigmoid": "sigmoid", "Tanh": "tanh", "Erf": "erf", "Gelu": "gelu", "HardSwish": "hard_swish",
    "HardSigmoid": "hard_sigmoid", "LeakyRelu": "leaky_relu",
}  # fmt: skip
_IMAGE_AXES = {3: (0, 3, 1), 4: (0, 3, 1, 2)}
"""Where each of ONNX's axes lies in NHWC, by rank."""


@dataclass(frozen=True)
class Call:
    op: str
    outputs: list[str]
    inputs: list[Value | None]
    attrs: dict[str, Any]
    opset: int
    builder: GraphBuilder
    values: Values

    @property
    def x(self) -> Activation:
        if not isinstance(self.inputs[0], Activation):
            raise UnsupportedError("needs its first input not to be a constant")
        return self.inputs[0]

    def value(self, slot: int) -> Value:
        if (value := self.inputs[slot]) is None:
            raise UnsupportedError(f"lacks input {slot}")
        return value

    def constant(self, slot: int) -> Constant:
        if not isinstance(value := self.value(slot), Constant):
            raise UnsupportedError(f"needs input {slot} to be a constant")
        return value

    def array(self, slot: int, attribute: str = "", default: Any = None) -> Any:
        """An optional constant input, which older opsets gave as an attribute."""
        if slot < len(self.inputs) and self.inputs[slot] is not None:
            return self.constant(slot).array
        return np.asarray(self.attrs[attribute]) if attribute in self.attrs else default

    def node(self, op: str, /, *inputs: str, **attrs: Any) -> str:
        return self.builder.derive(op, self.outputs[0], inputs, **attrs)

    def like_x(self, tensor: str) -> Activation:
        """A result in the layout of the first input, and still stored as it was."""
        made = self.values.made(tensor, len(self.x.shape) if self.x.channels_last else None)
        return replace(made, stored_as=self.x.stored_as)

    def axis(self, axis: int) -> int:
        """Where an axis of the first input lies."""
        rank = len(self.x.shape)
        return _IMAGE_AXES[rank][axis] if self.x.channels_last else range(rank)[axis]


def _window(call: Call, kernel: Sequence[int]) -> dict[str, Any]:
    rank, attrs, sizes = len(kernel), call.attrs, as_image(call.x.shape)[1:3]
    kernel, stride, dilation = (
        [*each, 1][:2] for each in (kernel, attrs.get("strides", [1] * rank), attrs.get("dilations", [1] * rank))
    )
    pads = attrs.get("pads", [0] * 2 * rank)
    pad = [*(side for axis in range(rank) for side in pads[axis::rank]), 0, 0][:4]
    if (mode := attrs.get("auto_pad", "NOTSET")).startswith("SAME"):
        pad = common.same_padding(sizes, kernel, stride, dilation)
        pad = pad if mode == "SAME_UPPER" else [pad[1], pad[0], pad[3], pad[2]]
    for axis in range(2) if attrs.get("ceil_mode") else ():
        spare = (kernel[axis] - sizes[axis] - sum(pad[2 * axis :][:2])) % stride[axis]
        pad[2 * axis + 1] += spare if pad[2 * axis + 1] + spare < kernel[axis] else 0
    return {"kernel": list(kernel), "pad": pad, "stride": stride, "dilation": dilation}


def _weighted(
    call: Call,
    op: str,
    x: str,
    w: Constant,
    arrange: Callable[[np.ndarray], np.ndarray],
    bias: np.ndarray | None,
    **attrs: Any,
) -> str:
    weights = call.values.literal(arrange(w.array))
    summed = {"conv2d": (1, 2, 3), "depthwise_conv2d": (0, 1), "fully_connected": (1,)}[op]
    if w.scale is not None and not np.ptp(scales := arrange(w.scale), summed).any():
        call.builder.describe(weights, Quantisation(scales.max(summed, keepdims=True), w.zero_point))
    count = w.array.size // prod(call.builder.shape(weights)[axis] for axis in summed)
    offsets = np.zeros(count) if bias is None else np.broadcast_to(bias.ravel(), count)
    return call.node(op, x, weights, call.values.literal(offsets.astype(np.float32)), **attrs)


def _conv(call: Call) -> Value:
    w, groups, rank = call.constant(1), call.attrs.get("group", 1), len(call.x.shape)
    outputs, height, width, _ = as_image(w.shape)
    x, window = call.values.image(call.x), _window(call, w.shape[2:])
    del window["kernel"]
    if groups == call.x.shape[1] > 1:
        made = _weighted(
            call,
            "depthwise_conv2d",
            x,
            w,
            lambda each: each.reshape(groups, -1, height, width).transpose(2, 3, 0, 1),
            call.array(2),
            **window,
        )
    else:
        made = _weighted(
            call,
            "conv2d",
            x,
            w,
            lambda each: each.reshape(outputs, -1, height, width).transpose(0, 2, 3, 1),
            call.array(2),
            groups=groups,
            **window,
        )
    return call.values.made(made, rank)


def _gemm(call: Call) -> Value:
    x, w, alpha, bias = call.values.plain(call.x), call.constant(1), call.attrs.get("alpha", 1.0), call.array(2)
    x = common.transposed(call.builder, x, [1, 0]) if call.attrs.get("transA") else x
    w = w if alpha == 1 else Constant(alpha * w.array)
    bias = None if bias is None else call.attrs.get("beta", 1.0) * bias
    return call.values.made(
        _weighted(call, "fully_connected", x, w, np.asarray if call.attrs.get("transB") else np.transpose, bias)
    )


def _matmul(call: Call) -> Value:
    a, b = call.value(0), call.value(1)
    if isinstance(b, Constant) and len(b.shape) == 2:
        return call.values.made(_weighted(call, "fully_connected", call.values.plain(a), b, np.transpose, None))
    shared = prod(b.shape[:-2]) == 1
    if min(len(a.shape), len(b.shape)) < 2 or not (shared or a.shape[:-2] == b.shape[:-2]):
        raise UnsupportedError(f"broadcasts {list(a.shape)} with {list(b.shape)}, which is not supported")
    count = prod(b.shape[:-2])
    left = common.reshaped(call.builder, call.values.plain(a), [count, prod(a.shape[:-1]) // count, a.shape[-1]])
    product = call.node("matmul", left, common.reshaped(call.builder, call.values.plain(b), [count, *b.shape[-2:]]))
    shape = [*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]]
    return call.values.made(common.reshaped(call.builder, product, shape))


def _together(call: Call, operands: list[Value]) -> tuple[list[str], int | None]:
    """Operands in one layout, and their rank if that is NHWC."""
    rank = max(len(each.shape) for each in operands)
    if any(isinstance(each, Activation) and each.channels_last and len(each.shape) == rank for each in operands):
        return [call.values.image(each, rank) for each in operands], rank
    return [call.values.plain(each) for each in operands], None


def _arithmetic(call: Call) -> Value:
    operands = [call.value(slot) for slot in range(len(call.inputs))]
    if call.op == "Div":
        operands[1] = Constant(1 / call.constant(1).array)
    tensors, rank = _together(call, operands)
    return call.values.made(call.node({"Sum": "add", "Div": "mul"}.get(call.op, call.op.lower()), *tensors), rank)


def _batch_norm(call: Call) -> Value:
    gain, shift, mean, variance = (
        call.constant(slot).array.reshape(-1, *[1] * (len(call.x.shape) - 2)) for slot in range(1, 5)
    )
    gain = gain / np.sqrt(variance + call.attrs.get("epsilon", 1e-5))
    scaled = _arithmetic(replace(call, op="Mul", inputs=[call.x, Constant(gain)]))
    return _arithmetic(replace(call, op="Add", inputs=[scaled, Constant(shift - mean * gain)]))


def _clip(call: Call) -> Value:
    low, high = (0.0, inf) if call.op == "Relu" else (call.array(1, "min", -inf), call.array(2, "max", inf))
    if call.x.stored_as:
        raise UnsupportedError("is applied to stored integers")
    return call.like_x(
        call.node("clamp", call.x.tensor, min_val=np.asarray(low).item(), max_val=np.asarray(high).item())
    )


def _function(call: Call) -> Value:
    if call.attrs.get("approximate", "none") != "none":
        raise UnsupportedError("is an approximation, which is not supported")
    coefficients = {key: call.attrs[key] for key in ("alpha", "beta") if key in call.attrs}
    return call.like_x(call.node("function", call.x.tensor, name=_FUNCTIONS[call.op], **coefficients))


def _softmax(call: Call) -> Value:
    x, shape = call.values.plain(call.x), call.x.shape
    axis = call.attrs.get("axis", -1 if call.opset >= 13 else 1) % len(shape)
    after = prod(shape[axis + 1 :]) if call.opset >= 13 else 1  # older opsets flatten from the axis on
    x = common.reshaped(call.builder, x, [prod(shape[:axis]), prod(shape[axis:]) // after, after])
    y = call.node("function", common.transposed(call.builder, x, [0, 2, 1]), name="softmax")
    return call.values.made(common.reshaped(call.builder, common.transposed(call.builder, y, [0, 2, 1]), shape))


def _layer_norm(call: Call) -> Value:
    if call.attrs.get("axis", -1) not in (-1, len(call.x.shape) - 1):
        raise UnsupportedError("is supported only over the last axis")
    y = call.node("function", call.values.plain(call.x), name="layer_norm", eps=call.attrs.get("epsilon", 1e-5))
    for op, operand in zip(("mul", "add"), call.inputs[1:], strict=False):
        y = call.node(op, y, call.values.plain(operand)) if operand else y
    return call.values.made(y)


def _pool(call: Call) -> Value:
    x, window = call.values.image(call.x), _window(call, tuple(call.attrs.get("kernel_shape", call.x.shape[2:])))
    if window["dilation"] != [1, 1] or len(call.outputs) > 1:
        raise UnsupportedError("has dilation or gives indices, which is not supported")
    if call.op == "AveragePool" and call.attrs.get("count_include_pad"):
        given = _window(replace(call, attrs=call.attrs | {"ceil_mode": 0}), tuple(call.attrs["kernel_shape"]))["pad"]
        x = call.node("pad", x, padding=[[0, 0], given[:2], given[2:], [0, 0]], pad_const=0.0) if any(given) else x
        window["pad"] = [total - own for total, own in zip(window["pad"], given, strict=True)]
    op = "max_pool2d" if "Max" in call.op else "padded_avg_pool2d" if any(window["pad"]) else "avg_pool2d"
    return replace(call.values.made(call.node(op, x, **window), len(call.x.shape)), stored_as=call.x.stored_as)


def _mean(call: Call) -> Value:
    shape = call.x.shape
    axes = range(2, len(shape)) if call.op == "GlobalAveragePool" else call.array(1, "axes", range(len(shape)))
    axes = sorted(int(axis) % len(shape) for axis in axes)
    kept = [
        1 if axis in axes else size
        for axis, size in enumerate(shape)
        if call.attrs.get("keepdims", 1) or axis not in axes
    ]
    if len(shape) in _IMAGE_AXES and axes == list(range(2, len(shape))):
        pooled = call.values.made(call.node("global_avg_pool", call.values.image(call.x)), len(shape))
        return (
            pooled if len(kept) == len(shape) else call.values.made(common.reshaped(call.builder, pooled.tensor, kept))
        )
    mean = common.mean_over(call.builder, call.values.plain(call.x), axes, call.outputs[0])
    return call.values.made(common.reshaped(call.builder, mean, kept))


def _reshape(call: Call) -> Value:
    old = np.broadcast_to(np.int8(0), call.x.shape)  # NumPy works the shape out, at no cost
    match call.op:
        case "Reshape":
            sizes = call.array(1, "shape").tolist()
            shape = old.reshape([size or old.shape[axis] for axis, size in enumerate(sizes)]).shape
        case "Flatten":
            shape = old.reshape(prod(old.shape[: call.attrs.get("axis", 1)]), -1).shape
        case "Squeeze":
            shape = old.squeeze(None if (axes := call.array(1, "axes")) is None else tuple(axes.tolist())).shape
        case _:
            shape = np.expand_dims(old, tuple(call.array(1, "axes").ravel().tolist())).shape
    return Activation(
        common.reshaped(call.builder, call.values.plain(call.x), shape), shape, stored_as=call.x.stored_as
    )


def _transpose(call: Call) -> Value:
    x, perms = call.x, list(call.attrs.get("perm", reversed(range(len(call.x.shape)))))
    if perms == [0, 3, 1, 2] and not x.channels_last:  # NHWC is what convolutions want anyway
        return replace(call.values.made(x.tensor, 4), stored_as=x.stored_as)
    if x.channels_last and len(perms) == 4:
        moved = common.transposed(call.builder, x.tensor, [call.axis(axis) for axis in perms], call.outputs[0])
    else:
        moved = common.transposed(call.builder, call.values.plain(x), perms, call.outputs[0])
    return replace(call.values.made(moved), stored_as=x.stored_as)


def _concat(call: Call) -> Value:
    if len(call.inputs) == 1:
        return call.x
    tensors, rank = _together(call, [call.value(slot) for slot in range(len(call.inputs))])
    axis = _IMAGE_AXES[rank][call.attrs["axis"]] if rank else call.attrs["axis"]
    return call.values.made(call.node("concat", *tensors, axis=axis), rank)


def _split(call: Call) -> list[Value]:
    axis = call.attrs.get("axis", 0)
    sizes = call.array(1, "split", [-(-call.x.shape[axis] // len(call.outputs))] * len(call.outputs))
    return [
        call.like_x(common.sliced(call.builder, call.x.tensor, {call.axis(axis): slice(*ends)}, name))
        for name, ends in zip(call.outputs, pairwise([0, *accumulate(map(int, sizes))]), strict=True)
    ]


def _slice(call: Call) -> Value:
    starts, ends = call.array(1, "starts"), call.array(2, "ends")
    columns = call.array(3, "axes", range(len(starts))), starts, ends, call.array(4, default=[1] * len(starts))
    parts = {call.axis(int(axis)): slice(*map(int, part)) for axis, *part in zip(*columns, strict=True)}
    return call.like_x(common.sliced(call.builder, call.x.tensor, parts, call.outputs[0]))


def _gather(call: Call) -> Value:
    rows, indices, axis = call.value(0), call.value(1), call.attrs.get("axis", 0) % len(call.value(0).shape)
    taken = call.node("gather", call.values.plain(rows), call.values.plain(indices), axis=axis)
    return call.values.made(
        common.reshaped(call.builder, taken, [*rows.shape[:axis], *indices.shape, *rows.shape[axis + 1 :]])
    )


def _pad(call: Call) -> Value:
    pads, mode, shape = (
        call.array(1, "pads").reshape(2, -1),
        call.attrs.get("mode", "constant"),
        call.builder.shape(call.x.tensor),
    )
    sides = {
        call.axis(int(axis)): pair
        for axis, pair in zip(call.array(3, default=range(pads.shape[1])), pads.T.tolist(), strict=True)
    }
    if mode != "constant":
        rows = {axis: np.pad(np.arange(shape[axis]), pair, mode) for axis, pair in sides.items() if any(pair)}
        return call.like_x(common.picked(call.builder, call.x.tensor, rows, call.outputs[0]))
    value = float(np.asarray(call.array(2, "value", 0.0)).item())
    if call.x.stored_as:
        dtype, (scale, zero_point) = call.x.stored_as
        value = scale * (value - 128 * (dtype == "uint8") - zero_point)
    return call.like_x(
        call.node(
            "pad", call.x.tensor, padding=[sides.get(axis, [0, 0]) for axis in range(len(shape))], pad_const=value
        )
    )


def _resize(call: Call) -> Value:
    shape, is_old = np.array(call.x.shape), call.op == "Upsample" or call.opset < 11
    sizes, scales = call.array(3), call.array(1 if is_old else 2, "scales")
    if "axes" in call.attrs or call.attrs.get("antialias") or len(shape) != 4:
        raise UnsupportedError("is supported only on whole 2-D images, without antialiasing")
    sizes, scales = (sizes, sizes / shape) if sizes is not None else (np.floor(shape * scales).astype(int), scales)
    grid = call.attrs.get("coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel").removeprefix(
        "pytorch_"
    )
    grids = {"half_pixel": "centres", "align_corners": "corners", "asymmetric": "origin"}
    mode, x = call.attrs.get("mode", "nearest"), call.values.image(call.x)
    if (
        grid not in grids
        or (sizes[:2] != shape[:2]).any()
        or (mode != "nearest" and (mode != "linear" or not np.allclose(shape * scales, sizes)))
    ):
        raise UnsupportedError(f"is not supported as {mode} with {grid} to {sizes.tolist()}")
    if mode == "linear":
        return replace(
            call.values.made(call.node("resize", x, size=sizes[2:].tolist(), grid=grids[grid]), 4),
            stored_as=call.x.stored_as,
        )
    roundings: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "floor": np.floor,
        "ceil": np.ceil,
        "round_prefer_floor": lambda at: np.ceil(at - 0.5),
        "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    }
    rounding, rows = roundings[call.attrs.get("nearest_mode", "floor" if is_old else "round_prefer_floor")], {}
    for axis in (2, 3):
        steps, half = np.arange(sizes[axis]), (grid == "half_pixel") / 2
        at = (
            steps * (shape[axis] - 1) / max(sizes[axis] - 1, 1)
            if grid == "align_corners"
            else (steps + half) / scales[axis] - half
        )
        rows[axis - 1] = rounding(at).clip(0, shape[axis] - 1)
    return replace(
        call.values.made(common.picked(call.builder, x, rows, call.outputs[0]), 4), stored_as=call.x.stored_as
    )


def _cast(call: Call) -> Value:
    if (call.attrs["to"], call.builder.tensors[call.x.tensor].dtype) not in (
        (1, "float32"),
        (6, "int32"),
        (7, "int32"),
    ) or call.x.stored_as:
        raise UnsupportedError("changes the type, which is not supported")
    return call.x


def _quantize(call: Call) -> Value:
    usual = np.zeros((), np.int8 if call.attrs.get("output_dtype") == 3 else np.uint8)
    return call.values.quantised(call.x, call.array(1), call.array(2, default=usual))


def _dequantize(call: Call, first: int = 0, axis: int | None = None) -> Value:
    axis = call.attrs.get("axis", 1) if axis is None else axis
    return call.values.real(call.value(first), call.array(first + 1), call.array(first + 2), axis)


def _qlinear(call: Call) -> Value:
    """The float operator between a DequantizeLinear of each operand and a QuantizeLinear."""
    op = call.op.removeprefix("QLinear").removeprefix("Q")
    if call.attrs.get("channels_last"):
        raise UnsupportedError("has channels_last, which is not supported")
    if op == "Concat":
        firsts, result = list(range(2, len(call.inputs), 3)), 0
    else:
        firsts, result = ([0, 3], 6 + (op == "Gemm")) if op in ("Conv", "MatMul", "Gemm", "Add", "Mul") else ([0], 3)
    weight_axis = 0 if op == "Conv" or call.attrs.get("transB") else -1
    operands: list[Value | None] = [_dequantize(call, first, weight_axis) for first in firsts]
    if op in ("Conv", "Gemm") and (bias := call.array(8 if op == "Conv" else 6)) is not None:
        operands.append(
            Constant(bias * call.array(1).astype(np.float64) * call.array(4) * call.attrs.get("alpha", 1.0))
        )
    made = CONVERTERS[op](replace(call, op=op, inputs=operands, opset=call.attrs.get("opset", call.opset)))
    assert isinstance(made, Activation)
    return (
        made if call.array(result) is None else call.values.quantised(made, call.array(result), call.array(result + 1))
    )


CONVERTERS: dict[str, Callable[[Call], Value | list[Value]]] = {
    "Conv": _conv,
    "Gemm": _gemm,
    "MatMul": _matmul,
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "Softmax": _softmax,
    "Transpose": _transpose,
    "Concat": _concat,
    "Split": _split,
    "Slice": _slice,
    "Gather": _gather,
    "Pad": _pad,
    "Cast": _cast,
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "QGemm": _qlinear,
    **dict.fromkeys(("Add", "Sum", "Sub", "Mul", "Div"), _arithmetic),
    **dict.fromkeys(("Relu", "Clip"), _clip),
    **dict.fromkeys(_FUNCTIONS, _function),
    **dict.fromkeys(("MaxPool", "AveragePool", "GlobalMaxPool"), _pool),
    **dict.fromkeys(("GlobalAveragePool", "ReduceMean"), _mean),
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), _reshape),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    **dict.fromkeys(("Identity", "Dropout"), lambda call: call.x),
    **{
        f"QLinear{op}": _qlinear
        for op in (
            "Conv",
            "MatMul",
            "Add",
            "Mul",
            "Concat",
            "Sigmoid",
            "LeakyRelu",
            "Softmax",
            "AveragePool",
            "GlobalAveragePool",
        )
    },
}

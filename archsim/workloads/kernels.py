"""What each operator computes: exactly on integers, and plainly on float32."""

from collections.abc import Iterator, Sequence
from math import isqrt

import numpy as np

from archsim.workloads import gemmlowp
from archsim.workloads.functions import FUNCTIONS
from archsim.workloads.graph import Attrs
from archsim.workloads.scaling import apply_scale, saturate

Arrays = Sequence[np.ndarray]


def _is_float(x: np.ndarray) -> bool:
    return x.dtype == np.float32


def _centred(x: np.ndarray, attrs: Attrs, zero_point: str) -> np.ndarray:
    # float64 goes through BLAS and holds every sum that fits int32 exactly.
    return x if _is_float(x) else x.astype(np.float64) - attrs[zero_point]


def _as_sums(total: np.ndarray) -> np.ndarray:
    if _is_float(total):
        return total
    if total.min() < -(2**31) or total.max() >= 2**31:
        raise OverflowError("a sum does not fit int32")
    return total.astype(np.int32)


def _taps(
    x: np.ndarray, kernel: Sequence[int], attrs: Attrs, border: float = 0
) -> Iterator[tuple[int, int, np.ndarray]]:
    """For each position in the window, what every output pixel sees there."""
    top, bottom, left, right = attrs["pad"]
    x = np.pad(x, ((0, 0), (top, bottom), (left, right), (0, 0)), constant_values=border)
    (stride_h, stride_w), (gap_h, gap_w) = attrs["stride"], attrs.get("dilation", (1, 1))
    reach_h, reach_w = x.shape[1] - (kernel[0] - 1) * gap_h, x.shape[2] - (kernel[1] - 1) * gap_w
    for i, j in np.ndindex(*kernel):
        yield i, j, x[:, i * gap_h :, j * gap_w :][:, :reach_h:stride_h, :reach_w:stride_w]


def conv2d(inputs: Arrays, attrs: Attrs) -> np.ndarray:
    x, w, total = _centred(inputs[0], attrs, "input_zp"), _centred(inputs[1], attrs, "weight_zp"), inputs[2]
    groups = attrs.get("groups", 1)
    for i, j, seen in _taps(x, w.shape[1:3], attrs):
        rows = seen.reshape(-1, groups, w.shape[3]).swapaxes(0, 1)
        products = rows @ np.ascontiguousarray(w[:, i, j]).reshape(groups, -1, w.shape[3]).swapaxes(1, 2)
        total = total + products.swapaxes(0, 1).reshape(*seen.shape[:3], -1)
    return _as_sums(total)


def depthwise_conv2d(inputs: Arrays, attrs: Attrs) -> np.ndarray:
    x, w, total = _centred(inputs[0], attrs, "input_zp"), _centred(inputs[1], attrs, "weight_zp"), inputs[2]
    for i, j, seen in _taps(x, w.shape[:2], attrs):
        total = total + (seen[..., None] * w[i, j]).reshape(*seen.shape[:3], -1)
    return _as_sums(total)


def fully_connected(inputs: Arrays, attrs: Attrs) -> np.ndarray:
    x, w, bias = inputs
    return _as_sums(_centred(x, attrs, "input_zp") @ _centred(w, attrs, "weight_zp").T + bias)


def matmul(inputs: Arrays, attrs: Attrs) -> np.ndarray:
    return _as_sums(_centred(inputs[0], attrs, "a_zp") @ _centred(inputs[1], attrs, "b_zp"))


def add(inputs: Arrays, attrs: Attrs) -> np.ndarray:
    if _is_float(inputs[0]):
        return sum(inputs[1:], inputs[0])
    return saturate(sum(inputs[1:], inputs[0].astype(np.int64)), "int32")


def clamp(inputs: Arrays, attrs: Attrs) -> np.ndarray:
    (x,) = inputs
    return (x if _is_float(x) else x.astype(np.int64)).clip(attrs["min_val"], attrs["max_val"]).astype(x.dtype)


def _finish(values: np.ndarray, attrs: Attrs) -> np.ndarray:
    values = values.astype(np.int64) << attrs.get("left_shift", 0)
    scaled = apply_scale(values, np.asarray(attrs["multiplier"]), np.asarray(attrs["shift"]), attrs["double_round"])
    return saturate(scaled + np.int32(attrs["output_zp"]), attrs["out_dtype"])


def rescale(inputs: Arrays, attrs: Attrs) -> np.ndarray:
    return _finish(inputs[0].astype(np.int64) - attrs["input_zp"], attrs)


def _mean(total: np.ndarray, count: int, attrs: Attrs) -> np.ndarray:
    return total / count if _is_float(total) else _finish(_as_sums(total), attrs)


def avg_pool2d(inputs: Arrays, attrs: Attrs) -> np.ndarray:
    first, *rest = (seen for _, _, seen in _taps(_centred(inputs[0], attrs, "input_zp"), attrs["kernel"], attrs))
    return _mean(sum(rest, first), 1 + len(rest), attrs)


def global_avg_pool(inputs: Arrays, attrs: Attrs) -> np.ndarray:
    x = _centred(inputs[0], attrs, "input_zp")
    return _mean(x.sum(axis=(1, 2), keepdims=True), x.shape[1] * x.shape[2], attrs)


def max_pool2d(inputs: Arrays, attrs: Attrs) -> np.ndarray:
    (x,) = inputs
    largest, *rest = (seen for _, _, seen in _taps(x, attrs["kernel"], attrs, -np.inf if _is_float(x) else -128))
    for seen in rest:
        largest = np.maximum(largest, seen)
    return largest


def reshape(inputs: Arrays, attrs: Attrs) -> np.ndarray:
    return inputs[0].reshape(attrs["new_shape"])


def transpose(inputs: Arrays, attrs: Attrs) -> np.ndarray:
    return inputs[0].transpose(attrs["perms"])


def concat(inputs: Arrays, attrs: Attrs) -> np.ndarray:
    return np.concatenate(inputs, attrs["axis"])


def pad(inputs: Arrays, attrs: Attrs) -> np.ndarray:
    return np.pad(inputs[0], attrs["padding"], constant_values=attrs["pad_const"])


def table(inputs: Arrays, attrs: Attrs) -> np.ndarray:
    x, entries = inputs
    return entries[x.astype(np.int64) + 128]


def softmax(inputs: Arrays, attrs: Attrs) -> np.ndarray:
    x, axis = inputs[0].astype(np.int64), attrs["axis"]
    powers = inputs[1].astype(np.int64)[x - x.max(axis, keepdims=True) + 255]
    return ((powers << attrs["frac_bits"]) // np.maximum(powers.sum(axis, keepdims=True), 1)).astype(np.int32)


def layernorm(inputs: Arrays, attrs: Attrs) -> np.ndarray:
    x, gain, bias = (each.astype(np.int64) for each in inputs)
    centred, width = x - attrs["input_zp"], x.shape[-1]
    total, squares = centred.sum(-1, keepdims=True), (centred * centred).sum(-1, keepdims=True)
    spread = np.vectorize(isqrt, otypes=[np.int64])(width * squares - total * total + attrs["eps_term"])
    scaled = (width * centred - total) << attrs["frac_bits"]
    normal = saturate(np.sign(scaled) * (np.abs(scaled) // np.maximum(spread, 1)), "int32")
    return saturate(normal * gain + bias, "int32")


def sub(inputs: Arrays, attrs: Attrs) -> np.ndarray:
    a, b = inputs
    return a - b if _is_float(a) else saturate(a.astype(np.int64) - b, "int32")


def mul(inputs: Arrays, attrs: Attrs) -> np.ndarray:
    a, b = inputs
    return a * b if _is_float(a) else saturate(a.astype(np.int64) * b, "int32")


def quantize(inputs: Arrays, attrs: Attrs) -> np.ndarray:
    steps = (inputs[0] / np.float32(attrs["scale"])).astype(np.float64)
    rounded = np.round(steps) if attrs["ties"] == "even" else np.trunc(steps + np.copysign(0.5, steps))
    return saturate(rounded + attrs["zero_point"], "int8")


def dequantize(inputs: Arrays, attrs: Attrs) -> np.ndarray:
    return (attrs["scale"] * (inputs[0].astype(np.float64) - attrs["zero_point"])).astype(np.float32)


def flip_sign(inputs: Arrays, attrs: Attrs) -> np.ndarray:
    """Between uint8 and int8, whose stored values lie 128 apart."""
    (x,) = inputs
    return (x.view(np.uint8) ^ 0x80).view(np.uint8 if x.dtype == np.int8 else np.int8)


def slice_(inputs: Arrays, attrs: Attrs) -> np.ndarray:
    return inputs[0][tuple(slice(start, stop if stop >= 0 else None, step) for start, stop, step in attrs["ranges"])]


def gather(inputs: Arrays, attrs: Attrs) -> np.ndarray:
    rows, indices = inputs
    if not -rows.shape[attrs["axis"]] <= indices.min() <= indices.max() < rows.shape[attrs["axis"]]:
        raise OverflowError(f"an index is outside its table of {rows.shape[attrs['axis']]:,}")
    return rows.take(indices, attrs["axis"])


def resize(inputs: Arrays, attrs: Attrs) -> np.ndarray:
    """Bilinear. Integers are weighed in steps of 1/1024 and rounded once, as TFLite does."""
    (x,) = inputs
    one = 1 if _is_float(x) else 1024
    total = x if _is_float(x) else x.astype(np.int64)
    for axis, size in zip((1, 2), attrs["size"], strict=True):
        ends = int(attrs["grid"] == "corners" and size > 1)
        old, new, centres = x.shape[axis] - ends, size - ends, attrs["grid"] == "centres"
        if _is_float(x):
            at = (np.arange(size) + centres / 2) * (old / new) - centres / 2
        else:
            step = (one * old + new // 2) // new
            at = np.arange(size) * step + centres * (step // 2 - one // 2)
        lower = np.maximum(at // one, 0).astype(np.int64)
        upper = (-(-at // one)).clip(0, x.shape[axis] - 1).astype(np.int64)
        weight = (at - lower * one).reshape(-1, *[1] * (3 - axis))
        total = total.take(lower, axis, mode="clip") * (one - weight) + total.take(upper, axis) * weight
    return (total if _is_float(x) else np.sign(total) * ((np.abs(total) + 2**19) >> 20)).astype(x.dtype)


def padded_avg_pool2d(inputs: Arrays, attrs: Attrs) -> np.ndarray:
    """The mean of the cells inside the image. Integers, moved by `offset`, round half away from zero."""
    (x,) = inputs
    values = x if _is_float(x) else x.astype(np.int64) + attrs["offset"]
    total, count = (
        np.sum([seen for *_, seen in _taps(each, attrs["kernel"], attrs)], 0) for each in (values, np.ones_like(values))
    )
    if _is_float(x):
        return total / count
    return (np.sign(total) * ((np.abs(total) + count // 2) // count) - attrs["offset"]).astype(np.int8)


def tflite_softmax(inputs: Arrays, attrs: Attrs) -> np.ndarray:
    return gemmlowp.softmax(inputs[0], attrs["multiplier"], attrs["left_shift"])


def function(inputs: Arrays, attrs: Attrs) -> np.ndarray:
    return FUNCTIONS[attrs["name"]](inputs[0].astype(np.float64), attrs).astype(np.float32)

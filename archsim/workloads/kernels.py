"""What each operator computes: exactly on integers, and plainly on float32."""

from collections.abc import Iterator, Sequence
from math import isqrt

import numpy as np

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
    for i, j, seen in _taps(x, w.shape[1:3], attrs):
        total = total + np.tensordot(seen, w[:, i, j], (3, 1))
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

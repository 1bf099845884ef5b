"""Resize and Upsample."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.onnx.call import Call, from_front
from archsim.workloads.importers.onnx.composer import Composer
from archsim.workloads.importers.onnx.values import Value, real
from archsim.workloads.operators.elementwise import Add, Mul
from archsim.workloads.operators.pools import Resize

_GRIDS: dict[str, Literal["corners", "centres", "origin"]] = {
    "half_pixel": "centres",
    "half_pixel_symmetric": "centres",
    "pytorch_half_pixel": "centres",
    "align_corners": "corners",
    "asymmetric": "origin",
}
"""The Graph's name for each coordinate_transformation_mode that it has."""
_FLOAT32_NOISE = 1e-6
"""A scale such as 0.6 is not exact in float32. Values this close count as equal."""
_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5 - _FLOAT32_NOISE),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5 + _FLOAT32_NOISE),
    "floor": np.floor,
    "ceil": np.ceil,
}


class _Stretch(NamedTuple):
    """Of one axis. The new size is rounded, so `scale` need not be the ratio of the two."""

    old: int
    new: int
    scale: float

    @property
    def is_whole(self) -> bool:
        return bool(np.isclose(self.old * self.scale, self.new, rtol=_FLOAT32_NOISE))


def resize(call: Call) -> Value:
    is_old = call.op == "Upsample" or call.opset < 11
    mode = call.choice("mode", "nearest", ["linear", "bilinear", "cubic"]).removeprefix("bi")
    x, compose = call.input() if mode == "nearest" else call.real(), call.compose
    grid = call.choice(
        "coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel", [*_GRIDS, "tf_half_pixel_for_nn"]
    )
    rounding = call.choice("nearest_mode", "round_prefer_floor", _ROUNDINGS)
    sharpness, drops_outside = call.attribute("cubic_coeff_a", -0.75), call.attribute("exclude_outside", 0)
    call.choice("antialias", 0)
    call.ignore("extrapolation_value")  # only tf_crop_and_resize reads it, and the input roi
    call.optional(1)
    stretches = _stretches(call, x, scales_slot=1 if is_old else 2)
    changed = {axis: each for axis, each in enumerate(stretches) if each.scale != 1}
    if grid == "align_corners" and mode != "nearest" and not all(each.is_whole for each in stretches):
        raise UnsupportedError("has align_corners with scales that give a fractional size, where runtimes disagree")

    if mode == "linear" and _is_bilinear(stretches, grid):
        operator = Resize(size=(stretches[2].new, stretches[3].new), grid=_GRIDS[grid])
        return compose.result(compose.node(operator, compose.image(x)), x.dtype, image_rank=4)
    for axis, stretch in changed.items():
        sources = _sources(stretch, grid)
        if mode == "nearest":
            # Before opset 11 the rounding was not defined. This is onnxruntime's, which ONNX's own examples fit.
            rule = rounding if not is_old else "ceil" if stretch.scale < 1 else "floor"
            x = compose.take(x, axis, _ROUNDINGS[rule](sources).clip(0, stretch.old - 1))
            continue
        neighbours = np.arange(2) if mode == "linear" else np.arange(-1, 3)
        rows = np.floor(sources)[:, None] + neighbours
        distances = np.abs(rows - sources[:, None])
        weights = 1 - distances if mode == "linear" else _cubic(distances, sharpness)
        if drops_outside:
            weights *= (rows >= 0) & (rows < stretch.old)
            weights /= weights.sum(1, keepdims=True)
        x = blend(compose, x, axis, rows, weights)
    return x


def blend(compose: Composer, x: Value, axis: int, rows: np.ndarray, weights: np.ndarray) -> Value:
    """Each new row along the axis is a weighted sum of old ones. Both arrays are [new rows, terms].

    A row beyond an edge stands for the row at that edge.
    """
    along_axis = [-1] + [1] * (len(x.shape) - axis - 1)
    terms = [
        compose.apply(Mul(), compose.take(x, axis, taken.clip(0, x.shape[axis] - 1)), real(share.reshape(along_axis)))
        for taken, share in zip(rows.T, weights.T, strict=True)
    ]
    return compose.apply(Add(), *terms) if len(terms) > 1 else terms[0]


def _stretches(call: Call, x: Value, scales_slot: int) -> list[_Stretch]:
    rank = len(x.shape)
    axes = [from_front(axis, rank) for axis in call.attribute("axes", range(rank))]
    olds = np.array([x.shape[axis] for axis in axes])
    policy = call.choice("keep_aspect_ratio_policy", "stretch", ["not_larger", "not_smaller"])
    scales, news = call.array(scales_slot, "scales"), np.array(call.integers(3))
    if "height_scale" in call.attributes:
        scales = np.array([1, 1, call.attribute("height_scale", 1.0), call.attribute("width_scale", 1.0)])
    if news.size:
        scales = news / olds
        if policy != "stretch":
            scales = np.full(len(axes), scales.min() if policy == "not_larger" else scales.max())
            news = np.floor(olds * scales + 0.5)
    elif scales is not None:
        news = np.floor(olds.astype(np.float32) * scales.astype(np.float32))
    else:
        raise ValueError("it has neither scales nor sizes")
    stretches = [_Stretch(size, size, 1.0) for size in x.shape]
    for axis, old, new, scale in zip(axes, olds, news, scales, strict=True):
        if new < 1:
            raise UnsupportedError("gives an empty tensor, which is not supported")
        stretches[axis] = _Stretch(int(old), int(new), float(scale))
    return stretches


def _is_bilinear(stretches: list[_Stretch], grid: str) -> bool:
    """Whether the Graph's own Resize does this."""
    if len(stretches) != 4 or grid not in _GRIDS:
        return False
    batch, channels, down, across = stretches
    to_one_pixel = grid == "pytorch_half_pixel" and 1 in (down.new, across.new)
    return batch.scale == channels.scale == 1 and down.is_whole and across.is_whole and not to_one_pixel


def _sources(stretch: _Stretch, grid: str) -> np.ndarray:
    """Where each new pixel lies among the old ones. Runtimes work in float32, which can decide the nearest pixel."""
    old, new, scale = stretch
    pixels = np.arange(new, dtype=np.float32)
    centres = (pixels + 0.5) / scale - 0.5
    sources = {
        "half_pixel": centres,
        "half_pixel_symmetric": centres + (old - new / scale) / 2,
        "pytorch_half_pixel": centres if new > 1 else np.zeros(1),
        "tf_half_pixel_for_nn": centres + 0.5,
        "align_corners": pixels * (old - 1) / max(new - 1, 1),
        "asymmetric": pixels / scale,
    }[grid]
    return sources.astype(np.float64)


def _cubic(distances: np.ndarray, a: float) -> np.ndarray:
    """Keys' cubic convolution kernel, for distances up to 2."""
    near = (a + 2) * distances**3 - (a + 3) * distances**2 + 1
    far = a * (distances**3 - 5 * distances**2 + 8 * distances - 4)
    return np.where(distances <= 1, near, far)

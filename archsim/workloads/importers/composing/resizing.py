"""Resizing along any axes. The grids and the roundings have ONNX's names."""

from collections.abc import Callable, Sequence
from math import ceil
from typing import Literal, NamedTuple

import numpy as np

from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.values import Value, real
from archsim.workloads.operators.elementwise import Add, Mul
from archsim.workloads.operators.pools import Resize

GRIDS: dict[str, Literal["corners", "centres", "origin"]] = {
    "half_pixel": "centres",
    "half_pixel_symmetric": "centres",
    "pytorch_half_pixel": "centres",
    "align_corners": "corners",
    "asymmetric": "origin",
}
"""The Graph's name for each coordinate_transformation_mode that it has."""


_FLOAT32_NOISE = 1e-6
"""A scale such as 0.6 is not exact in float32. Values this close count as equal."""


ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5 - _FLOAT32_NOISE),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5 + _FLOAT32_NOISE),
    "floor": np.floor,
    "ceil": np.ceil,
}


class Stretch(NamedTuple):
    """Of one axis. The new size is rounded, so `scale` need not be the ratio of the two."""

    old: int
    new: int
    scale: float

    @property
    def is_whole(self) -> bool:
        return bool(np.isclose(self.old * self.scale, self.new, rtol=_FLOAT32_NOISE))


def resized(
    compose: Composer,
    x: Value,
    stretches: Sequence[Stretch],
    mode: str,
    grid: str,
    rounding: str = "floor",
    *,
    sharpness: float = -0.75,
    drops_outside: bool = False,
    antialias: bool = False,
) -> Value:
    """`mode` is nearest, linear or cubic, and `stretches` has every axis. `sharpness` is the cubic's coefficient."""
    is_smoothed = antialias and any(each.scale < 1 for each in stretches)
    if mode == "linear" and _is_bilinear(stretches, grid) and not is_smoothed:
        operator = Resize(size=(stretches[2].new, stretches[3].new), grid=GRIDS[grid])
        return compose.result(compose.node(operator, compose.image(x)), x.dtype, image_rank=4)
    for axis, stretch in enumerate(stretches):
        if stretch.scale == 1:
            continue
        sources = _sources(stretch, grid)
        if mode == "nearest":
            x = compose.take(x, axis, ROUNDINGS[rounding](sources).clip(0, stretch.old - 1))
            continue
        narrowing = min(stretch.scale, 1) if antialias else 1  # a filter against aliasing is wider by the scale
        reach = ceil((1 if mode == "linear" else 2) / narrowing)
        rows = np.floor(sources)[:, None] + np.arange(1 - reach, 1 + reach)
        distances = np.abs(rows - sources[:, None]) * narrowing
        weights = np.maximum(1 - distances, 0) if mode == "linear" else _cubic(np.minimum(distances, 2), sharpness)
        if drops_outside:
            weights *= (rows >= 0) & (rows < stretch.old)
        x = blend(compose, x, axis, rows, weights / weights.sum(1, keepdims=True))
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


def _is_bilinear(stretches: Sequence[Stretch], grid: str) -> bool:
    """Whether the Graph's own Resize does this."""
    if len(stretches) != 4 or grid not in GRIDS:
        return False
    batch, channels, down, across = stretches
    to_one_pixel = grid == "pytorch_half_pixel" and 1 in (down.new, across.new)
    return batch.scale == channels.scale == 1 and down.is_whole and across.is_whole and not to_one_pixel


def _sources(stretch: Stretch, grid: str) -> np.ndarray:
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

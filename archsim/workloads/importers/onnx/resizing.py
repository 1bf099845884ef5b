"""Resize and Upsample."""

import numpy as np

from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing.resizing import GRIDS, ROUNDINGS, Stretch, resized
from archsim.workloads.importers.composing.values import Value
from archsim.workloads.importers.onnx.call import Call, from_front


def resize(call: Call) -> Value:
    is_old = call.op == "Upsample" or call.opset < 11
    mode = call.choice("mode", "nearest", ["linear", "bilinear", "cubic"]).removeprefix("bi")
    x, compose = call.input() if mode == "nearest" else call.real(), call.compose
    grid = call.choice(
        "coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel", [*GRIDS, "tf_half_pixel_for_nn"]
    )
    rounding = call.choice("nearest_mode", "round_prefer_floor", ROUNDINGS)
    sharpness, drops_outside = call.attribute("cubic_coeff_a", -0.75), bool(call.attribute("exclude_outside", 0))
    antialias = bool(call.attribute("antialias", 0))
    call.ignore("extrapolation_value")  # only tf_crop_and_resize reads it, and the input roi
    call.optional(1)
    stretches = _stretches(call, x, scales_slot=1 if is_old else 2)
    if grid == "align_corners" and mode != "nearest" and not all(each.is_whole for each in stretches):
        raise UnsupportedError("has align_corners with scales that give a fractional size, where runtimes disagree")
    if is_old and mode == "nearest":
        # Before opset 11 the rounding was not defined. This is onnxruntime's, which ONNX's own examples fit.
        shrunk = [each if each.scale < 1 else Stretch(each.old, each.old, 1.0) for each in stretches]
        x = resized(compose, x, shrunk, mode, grid, "ceil")
        stretches = [Stretch(each.new, each.new, 1.0) if each.scale < 1 else each for each in stretches]
        rounding = "floor"
    return resized(
        compose,
        x,
        stretches,
        mode,
        grid,
        rounding,
        sharpness=sharpness,
        drops_outside=drops_outside,
        antialias=antialias,
    )


def _stretches(call: Call, x: Value, scales_slot: int) -> list[Stretch]:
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
    stretches = [Stretch(size, size, 1.0) for size in x.shape]
    for axis, old, new, scale in zip(axes, olds, news, scales, strict=True):
        if new < 1:
            raise UnsupportedError("gives an empty tensor, which is not supported")
        stretches[axis] = Stretch(int(old), int(new), float(scale))
    return stretches

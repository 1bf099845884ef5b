"""Products, convolutions, pools, norms and attention."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing import attention, convolutions, norms, pools, products, reductions, resizing
from archsim.workloads.importers.composing.values import Constant, Value
from archsim.workloads.importers.composing.windows import Slide, rounded_up
from archsim.workloads.importers.pytorch.site import Converter, Site

_Sizes = Sequence[int]
_RESIZINGS = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}


def linear(at: Site, x: Value, weight: Value, bias: Value | None) -> Value:
    return products.product(at.compose, x, at.compose.transpose(weight, range(len(weight.shape))[::-1]), bias)


def matmul(at: Site, x: Value, **_: Value) -> Value:
    """Its second operand has another name in each of these operators."""
    return products.product(at.compose, x, at.value(at.call.args[1]))


def addmm(at: Site, x: Value, **_: Value) -> Value:
    _bias, a, b = map(at.value, at.call.args[:3])
    return products.product(at.compose, a, b, x)


def einsum(at: Site, equation: str, tensors: Sequence[Value], path: _Sizes | None) -> Value:
    return products.einsum(at.compose, equation, [at.typed(each) for each in tensors])


def _per_axis(sizes: _Sizes | int, rank: int) -> list[int]:
    sizes = [sizes] if isinstance(sizes, int) else list(sizes)
    return sizes * rank if len(sizes) == 1 else sizes


def _batched(at: Site, x: Value, rank: int) -> Value:
    """An image of `rank` dimensions may come without the axis of the batch."""
    if x.dtype != "float32":
        raise UnsupportedError(f"has an image of {x.dtype}")
    return at.compose.reshape(x, (1, *x.shape)[-rank - 2 :])


def _window(x: Value, kernel: _Sizes, stride: _Sizes, padding: _Sizes, dilation: _Sizes | int) -> list[Slide]:
    settings = (_per_axis(each, len(x.shape) - 2) for each in (kernel, stride or kernel, dilation, padding, padding))
    return [Slide(*each) for each in zip(x.shape[2:], *settings, strict=True)]


def convolution(
    at: Site,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: _Sizes,
    padding: _Sizes | str,
    dilation: _Sizes,
    groups: int,
    transposed: bool = False,
    **_: object,
) -> Value:
    rank = len(weight.shape) - 2
    x, strides, dilations = _batched(at, x, rank), _per_axis(stride, rank), _per_axis(dilation, rank)
    window = _window(x, weight.shape[2:], strides, [0] if isinstance(padding, str) else padding, dilations)
    if padding == "same":
        window = [each._replace(before=(each.reach - 1) // 2, after=each.reach // 2) for each in window]
    if transposed:
        cuts = [slice(each.before, each.before + size) for each, size in zip(window, at.shape[-rank:], strict=True)]
        made = convolutions.conv_transposed(at.compose, x, weight, bias, strides, cuts, groups, dilations)
    else:
        made = convolutions.convolved(at.compose, x, weight, bias, window, groups)
    return at.compose.reshape(made, at.shape)


def max_pool(
    rank: int,
    at: Site,
    x: Value,
    kernel_size: _Sizes,
    stride: _Sizes,
    padding: _Sizes,
    dilation: _Sizes,
    ceil_mode: bool,
) -> Value:
    x = _batched(at, x, rank)
    window = _window(x, kernel_size, stride, padding, dilation)
    made = pools.max_pool(at.compose, x, list(map(rounded_up, window)) if ceil_mode else window)
    return at.compose.reshape(made, at.shape)


def average_pool(
    rank: int,
    at: Site,
    x: Value,
    kernel_size: _Sizes,
    stride: _Sizes,
    padding: _Sizes,
    ceil_mode: bool,
    count_include_pad: bool,
) -> Value:
    x = _batched(at, x, rank)
    window = _window(x, kernel_size, stride, padding, 1)
    made = pools.average_pool(at.compose, x, list(map(rounded_up, window)) if ceil_mode else window, count_include_pad)
    return at.compose.reshape(made, at.shape)


def adaptive_average_pool(rank: int, at: Site, x: Value, output_size: _Sizes) -> Value:
    return pools.adaptive_average_pool(at.compose, x, at.shape[-rank:])


def adaptive_max_pool(rank: int, at: Site, x: Value, output_size: _Sizes) -> Value:
    x = _batched(at, x, rank)
    pairs = list(zip(x.shape[2:], at.shape[-rank:], strict=True))
    if not any(old % new for old, new in pairs):
        window = [Slide(old, old // new, old // new) for old, new in pairs]
        return at.compose.reshape(pools.max_pool(at.compose, x, window), at.shape)
    for axis, (old, new) in enumerate(pairs, start=2):
        outputs = np.arange(new)[:, None]
        firsts, lasts = outputs * old // new, ((outputs + 1) * old - 1) // new
        cells = np.minimum(firsts + np.arange((lasts - firsts).max() + 1), lasts)  # a short window repeats its last
        x = reductions.largest(at.compose, at.compose.gather(x, axis, Constant(cells)), [axis + 1], keeps_axes=False)
    return at.compose.reshape(x, at.shape)


def upsample(kind: str, at: Site, x: Value, align_corners: bool = False, **_: object) -> Value:
    """Its scales, which decide where the new pixels lie, are its last arguments: one list, or one for each axis."""
    given = at.call.args[3 if kind != "nearest" else 2 :]
    scales = [*(given[0] if given and isinstance(given[0], list) else given), None, None, None]
    stretches = [resizing.Stretch(size, size, 1.0) for size in x.shape[:2]]
    for old, new, scale in zip(x.shape[2:], at.shape[2:], scales, strict=False):
        stretches.append(resizing.Stretch(old, new, scale if scale and not align_corners and new != old else new / old))
    is_smoothed = at.call.name.endswith("_aa")
    if is_smoothed and align_corners:
        raise UnsupportedError("has align_corners=True")
    if kind == "nearest":
        grid = "tf_half_pixel_for_nn" if "exact" in at.call.name else "asymmetric"
    else:
        grid = "align_corners" if align_corners else "half_pixel"
    options = {"sharpness": -0.5, "drops_outside": True, "antialias": True} if is_smoothed else {}
    return resizing.resized(at.compose, x, stretches, _RESIZINGS[kind], grid, **options)  # type: ignore[arg-type]


def batch_norm(
    at: Site,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    eps: float,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    training: bool = False,
    **_: object,
) -> Value:
    if training or not (running_mean and running_var):
        raise UnsupportedError("is in training mode")
    return norms.batch_norm(at.compose, x, weight, bias, running_mean, running_var, eps)


def layer_norm(
    at: Site, x: Value, normalized_shape: _Sizes, weight: Value | None, eps: float | None, bias: Value | None = None
) -> Value:
    axis, is_rms = len(x.shape) - len(normalized_shape), at.call.name == "rms_norm"
    eps = float(np.finfo(np.float32).eps) if eps is None else eps
    return norms.layer_norm(at.compose, x, axis, eps, weight, bias, is_rms)


def group_norm(
    at: Site,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    eps: float,
    num_groups: int = 0,
    group: int = 0,
    **_: object,
) -> Value:
    return norms.group_norm(at.compose, x, num_groups or group, eps, weight, bias)


def instance_norm(
    at: Site,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
) -> Value:
    if use_input_stats:
        return group_norm(at, x, weight, bias, eps, x.shape[1])
    return batch_norm(at, x, weight, bias, eps, running_mean, running_var)


def scaled_dot_product(
    at: Site,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool = False,
) -> Value:
    return attention.attention(at.compose, query, key, value, attn_mask, scale, is_causal)


def _for_each_rank(converter: Converter, *patterns: str) -> dict[str, Converter]:
    return {pattern.format(rank): partial(converter, rank) for pattern in patterns for rank in (1, 2, 3)}


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(("matmul", "mm", "bmm", "mv", "dot"), matmul),
    **dict.fromkeys(("addmm", "baddbmm"), addmm),
    **dict.fromkeys(("convolution", "_convolution", "conv1d", "conv2d", "conv3d"), convolution),
    **{f"conv_transpose{rank}d": partial(convolution, transposed=True) for rank in (1, 2, 3)},
    **_for_each_rank(max_pool, "max_pool{}d", "max_pool{}d_with_indices"),
    **_for_each_rank(average_pool, "avg_pool{}d"),
    **_for_each_rank(adaptive_average_pool, "adaptive_avg_pool{}d", "_adaptive_avg_pool{}d"),
    **_for_each_rank(adaptive_max_pool, "adaptive_max_pool{}d"),
    **{f"upsample_nearest{rank}d": partial(upsample, "nearest") for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": partial(upsample, "nearest") for rank in (1, 2, 3)},
    **{
        f"upsample_{kind}{rank}d": partial(upsample, kind)
        for rank, kind in enumerate(("linear", "bilinear", "trilinear"), 1)
    },
    **{f"_upsample_{kind}2d_aa": partial(upsample, kind) for kind in ("bilinear", "bicubic")},
    "upsample_bicubic2d": partial(upsample, "bicubic"),
    **dict.fromkeys(("batch_norm", "native_batch_norm", "_native_batch_norm_legit"), batch_norm),
    **dict.fromkeys(("_native_batch_norm_legit_no_training", "_batch_norm_no_update"), batch_norm),
    **dict.fromkeys(("layer_norm", "native_layer_norm", "rms_norm"), layer_norm),
    **dict.fromkeys(("group_norm", "native_group_norm"), group_norm),
    **dict.fromkeys(
        ("scaled_dot_product_attention", "_scaled_dot_product_flash_attention_for_cpu"), scaled_dot_product
    ),
    "instance_norm": instance_norm,
    "linear": linear,
    "einsum": einsum,
}

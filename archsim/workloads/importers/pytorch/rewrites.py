"""Operators that are said best with other ATen operators, where PyTorch has no rule or a costly one.

Each takes the operator's own arguments, and returns NotImplemented for a form that it leaves to the other ways.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from math import inf, prod

import torch
from torch import Tensor

from archsim.workloads.importers.pytorch import complex_numbers

aten = torch.ops.aten
_Dims = Sequence[int] | None


def scaled_addmm(bias: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    if beta == alpha == 1:
        return NotImplemented
    if not a.is_floating_point():
        beta, alpha = int(beta), int(alpha)
    made = a @ b if alpha == 1 else (a @ b) * alpha
    return made if beta == 0 else made + (bias if beta == 1 else bias * beta)


def split_with_sizes(x: Tensor, split_sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    ends = accumulate(split_sizes)
    return [aten.slice(x, dim, end - size, end) for size, end in zip(split_sizes, ends, strict=True)]


def unbind(x: Tensor, dim: int = 0) -> list[Tensor]:
    return [x.select(dim, index) for index in range(x.shape[dim])]


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return torch.cat([each.unsqueeze(dim) for each in tensors], dim)


def roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    if not dims:
        return roll(x.flatten(), shifts, [0]).reshape(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        cut = -shift % x.shape[dim]
        x = torch.cat([aten.slice(x, dim, cut), aten.slice(x, dim, 0, cut)], dim)
    return x


def select_scatter(x: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    start = index % x.shape[dim]
    return aten.slice_scatter(x, src.unsqueeze(dim), dim, start, start + 1)


def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Each true element takes the next of the source."""
    x, mask = torch.broadcast_tensors(x, mask)
    places = (mask.flatten().cumsum(0) - 1).clamp(0, source.numel() - 1)
    return torch.where(mask, source.flatten()[places].reshape(x.shape), x)


def _extreme(is_largest: bool, x: Tensor, *args: object, **kwargs: object) -> Tensor | tuple[Tensor, Tensor]:
    """max and min: of everything, of two tensors, or along an axis with the places."""
    if args and isinstance(args[0], Tensor):
        return (torch.maximum if is_largest else torch.minimum)(x, args[0])
    value, place = (torch.amax, torch.argmax) if is_largest else (torch.amin, torch.argmin)
    return (value(x, *args, **kwargs), place(x, *args, **kwargs)) if args or kwargs else value(x)


def var_mean(
    x: Tensor, dim: _Dims = None, *older: bool, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    if older or isinstance(dim, bool):  # these overloads lead to this one
        return NotImplemented
    dims = list(dim or range(x.ndim))
    count, deviations = prod(x.shape[each] for each in dims), x - x.mean(dims, keepdim=True)
    variance, lost = deviations.pow(2).mean(dims, keepdim), 1 if correction is None else correction
    return variance * (count / max(count - lost, 1e-30)) if lost else variance, x.mean(dims, keepdim)


def var(x: Tensor, *args: object, **kwargs: object) -> Tensor:
    return torch.var_mean(x, *args, **kwargs)[0]


def vector_norm(x: Tensor, ord: float = 2, dim: _Dims = None, keepdim: bool = False, **_: object) -> Tensor:
    return x.pow(2).sum(dim, keepdim).sqrt() if ord == 2 else NotImplemented


def histc(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    if min == max:
        return NotImplemented
    column = x.flatten().unsqueeze(0)
    places = ((column - min) * (bins / (max - min))).floor().clamp(max=bins - 1)
    return ((places == torch.arange(bins).unsqueeze(1)) & (column <= max)).sum(1).to(x.dtype)


def searchsorted(
    bounds: Tensor, x: Tensor, *, out_int32: bool = False, right: bool = False, **others: object
) -> Tensor:
    if others.get("sorter") is not None or not isinstance(x, Tensor):
        return NotImplemented
    rows, column = bounds if bounds.ndim == 1 else bounds.unsqueeze(-2), x.unsqueeze(-1)
    is_passed = rows <= column if right or others.get("side") == "right" else rows < column
    return is_passed.sum(-1, dtype=torch.int32 if out_int32 else torch.int64)


def bucketize(x: Tensor, boundaries: Tensor, **options: bool) -> Tensor:
    return searchsorted(boundaries, x, **options)


def one_hot(x: Tensor, num_classes: int = -1) -> Tensor:
    return (x.unsqueeze(-1) == torch.arange(num_classes)).long() if num_classes > 0 else NotImplemented


def cumprod(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """Each round doubles the run of factors that an element has taken in."""
    x, size, reach = x.to(dtype or (x.dtype if x.is_floating_point() else torch.int64)), x.shape[dim], 1
    while reach < size:
        later = x.narrow(dim, reach, size - reach) * x.narrow(dim, 0, size - reach)
        x, reach = torch.cat([x.narrow(dim, 0, reach), later], dim), 2 * reach
    return x


def cummax(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """In rounds, as `cumprod`. Of equal values the last counts."""
    size, reach = x.shape[dim], 1
    places = torch.arange(size).reshape([size] + [1] * (x.ndim - 1 - dim % x.ndim)).expand(x.shape)

    def merged(each: Tensor, is_earlier: Tensor) -> Tensor:
        later = torch.where(is_earlier, each.narrow(dim, 0, size - reach), each.narrow(dim, reach, size - reach))
        return torch.cat([each.narrow(dim, 0, reach), later], dim)

    while reach < size:
        is_earlier = x.narrow(dim, 0, size - reach) > x.narrow(dim, reach, size - reach)
        x, places, reach = merged(x, is_earlier), merged(places, is_earlier), 2 * reach
    return x, places


def cummin(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    places = cummax(-x if x.is_floating_point() else -x.long(), dim)[1]
    return x.gather(dim, places), places


def scatter_reduce(
    x: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    if include_self and reduce != "mean":
        return NotImplemented
    if not include_self:
        least, most = (-inf, inf) if x.is_floating_point() else (src.min(), src.max())
        neutral = {"prod": 1, "amax": least, "amin": most}.get(reduce, 0)
        x = torch.where(torch.zeros_like(x).scatter(dim, index, 1) != 0, neutral, x).to(x.dtype)
    if reduce != "mean":
        return x.scatter_reduce(dim, index, src, reduce)
    counts = torch.full_like(x, include_self).scatter_add(dim, index, torch.ones_like(src)).clamp(min=1)
    return x.scatter_add(dim, index, src).div(counts, rounding_mode=None if x.is_floating_point() else "floor")


def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> tuple[Tensor]:
    """Its other results are for the gradient. The modes are sum, mean and max."""
    ends = offsets[1:] if include_last_offset else torch.cat([offsets[1:], offsets.new_full([1], len(indices))])
    places = torch.arange(len(indices))
    is_in_bag = (offsets[: len(ends), None] <= places) & (places < ends[:, None])
    if padding_idx is not None and padding_idx >= 0:
        is_in_bag = is_in_bag & (indices != padding_idx)
    rows = weight[indices] if per_sample_weights is None else weight[indices] * per_sample_weights[:, None]
    if mode == 2:
        largest = torch.where(is_in_bag[..., None], rows, -inf).amax(1)
        return (torch.where(is_in_bag.any(1, keepdim=True), largest, 0),)
    sums = is_in_bag.to(rows.dtype) @ rows
    return (sums / is_in_bag.sum(1, keepdim=True).clamp(min=1) if mode == 1 else sums,)


def cdist(a: Tensor, b: Tensor, p: float = 2, compute_mode: int | None = None) -> Tensor:
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1)


def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    *settings: float,
) -> Tensor:
    """A layer that keeps no running statistics takes those of its batch."""
    if mean is not None:
        return NotImplemented
    _, _, eps, _ = settings
    by_channel = x.transpose(0, 1)
    return (
        torch.group_norm(by_channel.reshape(1, x.shape[1], -1), x.shape[1], weight, bias, eps)
        .reshape(by_channel.shape)
        .transpose(0, 1)
    )


def _bitwise(combine: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor | int) -> Tensor:
    """The vector unit has no such instruction for integers, so each of the 32 bits becomes an element."""
    dtype = torch.result_type(a, b)
    if dtype is torch.bool:
        return NotImplemented
    if combine is torch.logical_and and isinstance(b, int) and b >= 0 and not b & (b + 1):  # the lowest bits
        return a % (b + 1)
    worths = torch.tensor([2**bit for bit in range(31)] + [-(2**31)])

    def bits(x: Tensor | int) -> Tensor:
        column = (x if isinstance(x, Tensor) else torch.tensor(x)).long().unsqueeze(-1)
        return torch.cat([column // worths[:-1] % 2 == 1, column < 0], -1)

    return (combine(bits(a), bits(b)) * worths).sum(-1).to(dtype)


def atan2(y: Tensor, x: Tensor) -> Tensor:
    half_turn = torch.where(y < 0, -torch.pi, torch.pi)
    on_axis = y.sign() * (torch.pi / 2)
    return torch.where(x == 0, on_axis, (y / x).atan() + torch.where(x < 0, half_turn, 0))


def unchanged(x: Tensor, *_: object, **__: object) -> Tensor:
    return x


def native_dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    return NotImplemented if p and train is not False else (x, torch.ones_like(x, dtype=torch.bool))


REWRITES: dict[str, Callable[..., object]] = {
    **dict.fromkeys(("addmm", "baddbmm"), scaled_addmm),
    **dict.fromkeys(("lift_fresh", "lift", "resolve_conj", "resolve_neg"), unchanged),
    "split_with_sizes": split_with_sizes,
    "unbind": unbind,
    "stack": stack,
    "roll": roll,
    "select_scatter": select_scatter,
    "masked_scatter": masked_scatter,
    "max": partial(_extreme, True),
    "min": partial(_extreme, False),
    "var": var,
    "var_mean": var_mean,
    "linalg_vector_norm": vector_norm,
    "histc": histc,
    "searchsorted": searchsorted,
    "bucketize": bucketize,
    "one_hot": one_hot,
    "cumprod": cumprod,
    "cummax": cummax,
    "cummin": cummin,
    "scatter_reduce": scatter_reduce,
    **dict.fromkeys(("embedding_bag", "_embedding_bag", "_embedding_bag_forward_only"), embedding_bag),
    **dict.fromkeys(("cdist", "_cdist_forward"), cdist),
    "batch_norm": batch_norm,
    "bitwise_and": partial(_bitwise, torch.logical_and),
    "bitwise_or": partial(_bitwise, torch.logical_or),
    "bitwise_xor": partial(_bitwise, torch.logical_xor),
    **dict.fromkeys(("bitwise_left_shift", "__lshift__"), lambda x, bits: x * 2**bits),
    **dict.fromkeys(("bitwise_right_shift", "__rshift__"), lambda x, bits: x // 2**bits),
    "take": lambda x, index: x.flatten()[index],
    "hypot": lambda a, b: (a * a + b * b).sqrt(),
    "fmax": lambda a, b: torch.where((a > b) | b.isnan(), a, b),
    "fmin": lambda a, b: torch.where((a < b) | b.isnan(), a, b),
    "signbit": lambda x: (x < 0) | (1 / x < 0),
    "copysign": lambda x, sign: torch.where(torch.as_tensor(sign).signbit(), -x.abs(), x.abs()),
    **complex_numbers.REWRITES,
    "native_dropout": native_dropout,
    "atan2": atan2,
    "log2": lambda x: x.log() * (1 / torch.tensor(2.0).log()),
    "log10": lambda x: x.log() * (1 / torch.tensor(10.0).log()),
    "exp2": lambda x: (x * torch.tensor(2.0).log()).exp(),
    "erfc": lambda x: 1 - x.erf(),
    "asinh": lambda x: x.sign() * (x.abs() + (x * x + 1).sqrt()).log(),
    "acosh": lambda x: (x + (x * x - 1).sqrt()).log(),
    "atanh": lambda x: ((1 + x) / (1 - x)).log() / 2,
}

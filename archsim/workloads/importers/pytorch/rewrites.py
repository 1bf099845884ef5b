"""Operators that are said best with other ATen operators, where PyTorch has no rule or a costly one.

Each takes the operator's own arguments, and returns NotImplemented for a form that it leaves to the other ways.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from math import prod

import torch
from torch import Tensor

aten = torch.ops.aten
_Dims = Sequence[int] | None


def scaled_addmm(bias: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    if beta == alpha == 1:
        return NotImplemented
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


def multiply(a: Tensor, b: Tensor) -> Tensor:
    """Of complex numbers, with which some models write RoPE."""
    if not all(isinstance(each, Tensor) and each.is_complex() for each in (a, b)):
        return NotImplemented
    (p, q), (r, s) = torch.view_as_real(a).unbind(-1), torch.view_as_real(b).unbind(-1)
    return torch.view_as_complex(torch.stack([p * r - q * s, p * s + q * r], -1))


def polar(size: Tensor, angle: Tensor) -> Tensor:
    return torch.view_as_complex(torch.stack([size * angle.cos(), size * angle.sin()], -1))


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
    **dict.fromkeys(("lift_fresh", "lift", "resolve_conj", "resolve_neg", "requires_grad"), unchanged),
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
    "mul": multiply,
    "polar": polar,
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

"""Complex numbers as pairs of reals, as far as models use them: for RoPE, and for Fourier transforms."""

from collections.abc import Callable, Sequence
from math import prod

import torch
from torch import Tensor


def joined(real: Tensor, imaginary: Tensor) -> Tensor:
    return torch.view_as_complex(torch.stack(torch.broadcast_tensors(real, imaginary), -1))


def _parts(x: Tensor) -> tuple[Tensor, Tensor]:
    return tuple(torch.view_as_real(x).unbind(-1))


def multiply(a: Tensor, b: Tensor) -> Tensor:
    if not all(isinstance(each, Tensor) and each.is_complex() for each in (a, b)):
        return NotImplemented
    (p, q), (r, s) = _parts(a), _parts(b)
    return joined(p * r - q * s, p * s + q * r)


def to_copy(x: Tensor, dtype: torch.dtype | None = None, **_: object) -> Tensor:
    is_widened = dtype is not None and dtype.is_complex and not x.is_complex()
    return joined(x.float(), torch.zeros(x.shape)) if is_widened else NotImplemented


def fourier(
    x: Tensor, dims: Sequence[int], normalization: int, is_forward: bool = True, is_halved: bool = False
) -> Tensor:
    """As products with tables of cosines and sines. `normalization` divides by 1, the root of the size, or the size."""
    real, imaginary = _parts(x) if x.is_complex() else (x, None)
    for dim in reversed(dims):
        size = x.shape[dim]
        kept = size // 2 + 1 if is_halved and dim == dims[-1] else size
        turns = torch.outer(torch.arange(size), torch.arange(kept)) % size
        angles = turns * ((-2 if is_forward else 2) * torch.pi / size)
        cos, sin, a = angles.cos(), angles.sin(), real.movedim(dim, -1)
        b = None if imaginary is None else imaginary.movedim(dim, -1)
        parts = (a @ cos, a @ sin) if b is None else (a @ cos - b @ sin, a @ sin + b @ cos)
        real, imaginary = (each.movedim(-1, dim) for each in parts)
    assert imaginary is not None
    factor = prod(x.shape[dim] for dim in dims) ** (-normalization / 2)
    return joined(real * factor, imaginary * factor) if normalization else joined(real, imaginary)


REWRITES: dict[str, Callable[..., object]] = {
    "complex": joined,
    "polar": lambda size, angle: joined(size * angle.cos(), size * angle.sin()),
    "mul": multiply,
    "abs": lambda x: torch.hypot(*_parts(x)) if x.is_complex() else NotImplemented,
    "_to_copy": to_copy,
    "_fft_c2c": fourier,
    "_fft_r2c": lambda x, dims, normalization, onesided: fourier(x, dims, normalization, is_halved=onesided),
}

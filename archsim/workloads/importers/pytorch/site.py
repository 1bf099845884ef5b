"""One call of an ATen operator, as its converter sees it. An argument that the converter does not take is refused."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch.fx.node import Argument

from archsim.workloads.graph import Shape
from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing.casts import cast
from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.values import Activation, Constant, Value
from archsim.workloads.importers.pytorch.tensors import Origin, Traced, dtype_name, held_shape, leaves, mapped

Converter = Callable[..., Value | Sequence[Value]]
"""It takes the Site, and then the operator's arguments by their names in ATen, with `x` for `self` and `input`."""
Operand = Value | float

_IDLE = {"layout", "device", "pin_memory", "memory_format", "non_blocking", "cudnn_enable", "cudnn_enabled", "dtype"}
"""These change no value, except for `dtype`, which converters find in the Site."""
_FOR_COMPLEX = {"view_as_real", "view_as_complex", "view", "unsqueeze", "squeeze", "clone", "alias"}
"""The converters that are right for a pair of reals along one more axis."""


@dataclass(frozen=True)
class Site:
    compose: Composer
    call: Origin
    results: Sequence[torch.Tensor]
    """On the meta device."""
    value: Callable[[Traced], Value]
    notes: dict[str, None]

    @property
    def shape(self) -> Shape:
        """Of the first result."""
        return held_shape(self.results[0])

    @property
    def dtype(self) -> str:
        return dtype_name(self.results[0].dtype)

    def typed(self, operand: Operand, dtype: str | None = None) -> Value:
        """A tensor or a number, in the type of the result or in this one."""
        dtype = dtype or self.dtype
        if isinstance(operand, Constant | Activation):
            return cast(self.compose, operand, dtype)
        return Constant(np.asarray(operand).astype(dtype))

    def common_type(self) -> str:
        """That in which PyTorch compares the first two arguments."""
        return dtype_name(torch.result_type(*mapped(self.call.args[:2], Traced, lambda each: each.meta)))


def axis_of(x: Value, dim: int) -> int:
    return dim % max(len(x.shape), 1)


def by_name(call: Origin) -> dict[str, Argument]:
    names = [each.name for each in call.operator._schema.arguments]
    return {**dict(zip(names, call.args, strict=False)), **call.kwargs}


def convert(converter: Converter, site: Site) -> Sequence[Value]:
    operands = [each.meta for each in leaves(site.call.args) if isinstance(each, Traced)]
    if site.call.name not in _FOR_COMPLEX and any(each.is_complex() for each in (*operands, *site.results)):
        raise UnsupportedError("has complex numbers")
    given, taken, arguments = by_name(site.call), _parameters(converter), {}
    for argument in site.call.operator._schema.arguments:
        name = "x" if argument.name in ("self", "input") else argument.name
        value = given.get(argument.name, argument.default_value)
        if name in taken:
            arguments[name] = mapped(value, Traced, site.value)
        elif "_" not in taken and name not in _IDLE and (isinstance(value, Traced) or value != argument.default_value):
            raise UnsupportedError(f"has {name}" if isinstance(value, Traced) else f"has {name}={value}")
    made = converter(site, **arguments)
    made = [made] if isinstance(made, Constant | Activation) else made
    for value, meta in zip(made, site.results, strict=False):
        if value.shape != held_shape(meta):
            raise UnsupportedError(f"has operands of the shapes {[list(each.shape) for each in operands]}")
    return [site.typed(value, dtype_name(meta.dtype)) for value, meta in zip(made, site.results, strict=False)]


@cache
def _parameters(converter: Converter) -> frozenset[str]:
    """A converter that has `**_` says that its other arguments show in the result's shape, or cannot matter."""
    return frozenset(inspect.signature(converter).parameters)

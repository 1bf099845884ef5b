"""What stands for a PyTorch tensor while a program is traced into a Graph."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch.fx.node import Argument

from archsim.workloads.importers.composing.values import Constant, Value


def dtype_name(dtype: torch.dtype) -> str:
    """The Graph computes every float in float32."""
    if dtype.is_floating_point or dtype.is_complex:
        return "float32"
    return str(dtype).removeprefix("torch.")


def held_shape(tensor: torch.Tensor) -> tuple[int, ...]:
    """A complex number is a pair of reals along one more axis."""
    return (*tensor.shape, 2) if tensor.dtype.is_complex else tuple(tensor.shape)


def as_array(tensor: torch.Tensor) -> np.ndarray:
    tensor = tensor.detach().cpu()
    if tensor.dtype.is_complex:
        tensor = torch.view_as_real(tensor.resolve_conj())
    if tensor.dtype.is_floating_point:
        return tensor.to(torch.float32).numpy()
    return tensor.numpy()


class Known:
    """A tensor that depends on no input. PyTorch itself computes it, and only once it is needed."""

    def __init__(self, meta: torch.Tensor, make: Callable[[], torch.Tensor], name: str = "constant") -> None:
        self.meta, self._make, self.name = meta, make, name

    @staticmethod
    def of(tensor: torch.Tensor) -> "Known":
        known = Known(tensor.to("meta"), lambda: tensor)
        known.tensor = tensor
        return known

    def __reduce__(self) -> tuple[object, ...]:
        """A pickled Plan holds the values, and not the way to them."""
        return Known.of, (self.tensor,)

    @cached_property
    def tensor(self) -> torch.Tensor:
        with torch.no_grad():
            return self._make()

    @property
    def is_ready(self) -> bool:
        return "tensor" in vars(self)

    @cached_property
    def constant(self) -> Constant:
        if self.is_ready:
            return Constant(as_array(self.tensor))
        shape, dtype = held_shape(self.meta), dtype_name(self.meta.dtype)
        return Constant.lazy(shape, dtype, lambda: as_array(self.tensor), self.name)


class Lost:
    """A value that cannot be traced, since its size or that of an earlier one depends on the data."""


Content = Known | Value | Lost


@dataclass(frozen=True, eq=False)
class Origin:
    """The call that made a tensor."""

    operator: torch._ops.OpOverload
    args: Sequence[Argument]
    kwargs: Mapping[str, Argument]

    @property
    def name(self) -> str:
        return self.operator.overloadpacket.__name__

    @property
    def function(self) -> Callable[..., Argument]:
        """The exporter saw that a view fits its tensor's strides, and those here may differ."""
        is_view = self.operator in (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default)
        return torch.ops.aten.reshape.default if is_view else self.operator


class Traced(torch.Tensor):  # type: ignore[misc]
    """It looks like a tensor on the CPU to PyTorch's decompositions, but has no memory."""

    meta: torch.Tensor
    content: Content
    origin: Origin | None
    base: "Traced | None"
    """For a view: the tensor that it is a view of."""
    writes: int
    """How often its memory had been written in place when `content` was made."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def of(cls, meta: torch.Tensor, content: Content, origin: Origin | None = None) -> "Traced":
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, meta.shape, meta.stride(), meta.storage_offset(), dtype=meta.dtype, device="cpu"
        )
        tensor.meta, tensor.content, tensor.origin, tensor.base, tensor.writes = meta, content, origin, None, 0
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func: object, *_: object) -> Argument:
        return NotImplemented  # the Tracer has the first turn

    def __repr__(self) -> str:
        return f"<tensor of {self.meta.dtype}, shape {list(self.meta.shape)}>"

    @property
    def root(self) -> "Traced":
        """The owner of its memory."""
        return self if self.base is None else self.base.root


def mapped(value: object, kind: type, function: Callable[..., Argument]) -> Argument:
    """With the function applied to whatever is of this kind, also within lists and dicts."""
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, list | tuple):
        return [mapped(each, kind, function) for each in value]
    if isinstance(value, dict):
        return {key: mapped(each, kind, function) for key, each in value.items()}
    return value


def leaves(value: object) -> Iterator[Argument]:
    if isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from leaves(each)
    else:
        yield value

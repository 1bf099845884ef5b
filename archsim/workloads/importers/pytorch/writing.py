"""Operators that write in place. The tensor, and all that it is a view of, get new contents."""

from typing import TYPE_CHECKING

import torch

from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.pytorch.site import by_name
from archsim.workloads.importers.pytorch.tensors import Content, Origin, Traced

if TYPE_CHECKING:
    from archsim.workloads.importers.pytorch.tracer import Tracer

_RESHAPES = ("view", "unsqueeze", "squeeze", "alias", "detach")
aten = torch.ops.aten


def in_place(tracer: "Tracer", call: Origin, is_outermost: bool) -> Traced:
    name, kwargs = call.name, dict(call.kwargs)
    if name in ("detach_", "requires_grad_"):
        return call.args[0]
    target = kwargs.pop("out") if "out" in kwargs else call.args[0]
    if "out" not in call.kwargs:
        name = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    changes_shape = torch.Tag.inplace_view in call.operator.tags
    is_plain = name != call.name or "out" in call.kwargs
    if not (is_plain and hasattr(aten, name) and isinstance(target, Traced)) or (changes_shape and not is_outermost):
        raise UnsupportedError("writes in place")
    result = tracer.run(getattr(aten, name), *call.args, **kwargs)
    if changes_shape:  # later steps name the result, and not the operand
        return result
    if target.numel():
        write(tracer, target, tracer.run(lambda: result.to(target.dtype).expand(target.shape)))
    elif result.numel():
        raise UnsupportedError("resizes its output")
    return target


def write(tracer: "Tracer", target: Traced, new: Traced) -> None:
    if target.base is None:
        overwrite(target, tracer.content(new))
        return
    content = tracer.content(new)
    write(tracer, target.base, tracer.run(_base_with, target, new))
    target.content, target.writes = content, target.root.writes


def overwrite(root: Traced, content: Content) -> None:
    root.content, root.origin = content, None
    root.writes += 1


def _base_with(view: Traced, new: Traced) -> Traced:
    """What the view's base holds once the view holds `new`."""
    base, call = view.base, view.origin
    assert base is not None
    assert call
    given = by_name(call)
    if call.name in _RESHAPES:
        return new.reshape(base.shape)
    if call.name in ("transpose", "t"):
        return call.operator(new, *call.args[1:], **call.kwargs)
    if call.name == "permute":
        return new.permute(sorted(range(new.ndim), key=lambda axis: given["dims"][axis] % new.ndim))
    if call.name == "slice":
        return aten.slice_scatter(base, new, *call.args[1:], **call.kwargs)
    if call.name == "select":
        return aten.select_scatter(base, new, *call.args[1:], **call.kwargs)
    numbers = torch.empty_strided(base.shape, base.stride(), dtype=torch.int64)
    numbers.copy_(torch.arange(base.numel()).reshape(base.shape))
    places = call.operator(numbers, *call.args[1:], **call.kwargs)
    return base.flatten().index_put([places.flatten()], new.flatten()).reshape(base.shape)

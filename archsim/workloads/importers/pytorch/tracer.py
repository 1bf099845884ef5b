"""Runs ATen operators on Traced tensors, and so writes a Graph.

An operator is folded if its operands are constants, converted if `converters` has it, and else decomposed by
PyTorch's own rules until those two apply. Views and writes in place behave as in PyTorch.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache

import numpy as np
import torch
from torch._decomp import core_aten_decompositions, decomposition_table
from torch._ops import OpOverload
from torch.fx.node import Argument
from torch.utils._python_dispatch import TorchDispatchMode

from archsim.workloads.graph import Operator
from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.values import Constant, Value, held_as
from archsim.workloads.importers.pytorch import writing
from archsim.workloads.importers.pytorch.converters import CONVERTERS, VIEWS
from archsim.workloads.importers.pytorch.rewrites import REWRITES
from archsim.workloads.importers.pytorch.site import Site, by_name, convert
from archsim.workloads.importers.pytorch.tensors import (
    Content,
    Known,
    Lost,
    Origin,
    Traced,
    dtype_name,
    held_shape,
    leaves,
    mapped,
)
from archsim.workloads.operators.unknown import Unknown

_META = torch.device("meta")
_SHAPE_ONLY = {
    *("empty_like", "zeros_like", "ones_like", "full_like", "new_empty", "new_empty_strided", "new_zeros"),
    *("new_ones", "new_full"),
}
"""These read no value of their first operand."""
_UNSET = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_MOST_FOLDED_AT_ONCE = 2**16
"""Elements. Folding small tensors at once keeps a long chain of them from becoming a deep recursion."""


class MissingError(UnsupportedError):
    """No form of the operator is supported."""


class LostError(Exception):
    """The step reads a Lost value, or is the first whose size depends on the data."""

    def __init__(self, lost: Lost | None = None) -> None:
        self.lost = lost


class Tracer(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, compose: Composer) -> None:
        super().__init__()
        self.compose = compose
        self.notes: dict[str, None] = {}
        """An ordered set."""
        self._name = ""
        self._decomposing: list[OpOverload] = []
        self._made: dict[Hashable, Sequence[Content]] = {}
        """The results of each call so far, so that what every layer works out again is worked out once."""

    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: object,
        args: Sequence[Argument] = (),
        kwargs: Mapping[str, Argument] | None = None,
    ) -> Argument:
        return self.call(func, *mapped([args, kwargs or {}], torch.Tensor, _as_traced))

    def name_next(self, name: str) -> None:
        self._name = name

    def call(self, operator: OpOverload, args: Sequence[Argument], kwargs: Mapping[str, Argument]) -> Argument:
        call = Origin(operator, args, kwargs)
        schema, name = operator._schema, call.name
        if operator.namespace == "prims" and hasattr(operator, "impl_aten"):
            return self._decomposed(call, operator.impl_aten)
        if operator.namespace != "aten":
            raise MissingError
        if schema.is_mutable and name not in CONVERTERS:
            return writing.in_place(self, call, is_outermost=not self._decomposing)
        if name in _SHAPE_ONLY:
            call = Origin(operator, [_blank(args[0].meta), *args[1:]], kwargs)
        if name in VIEWS and operator._overloadname != "dtype":
            return self._view(call)
        may_alias = any(each.alias_info for each in schema.returns)
        if self._is_constant(call) and _is_foldable(operator) and not may_alias:
            return self._folded(call)
        if name in REWRITES:
            with self:
                result = REWRITES[name](*args, **kwargs)
            if result is not NotImplemented:
                return result
        if name in CONVERTERS:
            return self._converted(call)
        return self._decomposed(call)

    def run(self, function: Callable[..., Argument], *args: object, **kwargs: object) -> Argument:
        """A function that is written with PyTorch's operators."""
        with self:
            return function(*args, **kwargs)

    # What tensors hold

    def content(self, tensor: Traced) -> Known | Value:
        """A view is taken again if its memory has been written since."""
        writes = tensor.root.writes
        if tensor.writes != writes:
            assert tensor.origin
            tensor.content, tensor.writes = self._view(tensor.origin).content, writes
        if isinstance(tensor.content, Lost):
            raise LostError(tensor.content)
        return tensor.content

    def value(self, tensor: Traced) -> Value:
        content = self.content(tensor)
        return content.constant if isinstance(content, Known) else content

    def node(self, operator: Operator, *tensors: str) -> str:
        self.compose.name = self._name
        return self.compose.node(operator, *tensors)

    def unknown(self, name: str, cause: str, operands: object, metas: Sequence[torch.Tensor]) -> list[Traced]:
        """The results of an operator that archsim lacks."""
        compose, self.compose.name = self.compose, self._name
        values = [self.value(each) for each in leaves(operands) if isinstance(each, Traced) and each.meta.numel()]
        inputs = [compose.plain(each) for each in values or [Constant(np.zeros(1, np.float32))]]
        results: list[Traced] = []
        for meta in metas:
            if not meta.numel():
                results.append(_blank(meta))
                continue
            shape, dtype = held_shape(meta), dtype_name(meta.dtype)
            made = compose.node(Unknown(name, shape or (1,), held_as(dtype), cause, bool(results)), *inputs)
            results.append(Traced.of(meta, compose.reshape(compose.result(made, dtype), shape)))
        return results

    # The ways in which an operator is run

    def _view(self, call: Origin) -> Traced:
        base = call.args[0]
        if call.name == "as_strided":  # its strides are those of the memory, which the root owns
            base, offset = base.root, by_name(call).get("storage_offset")
            offset = call.args[0].meta.storage_offset() if offset is None else offset
            call = Origin(call.operator, [base, *call.args[1:3], offset], {})
        view = self._folded(call) if self._is_constant(call) else self._converted(call)
        view.base, view.writes = base, base.root.writes
        return view

    def _is_constant(self, call: Origin) -> bool:
        operands = leaves([call.args, call.kwargs])
        return all(isinstance(self.content(each), Known) for each in operands if isinstance(each, Traced))

    def _key(self, value: object) -> Hashable:
        """Equal for calls, or arguments of one, that give the same results."""
        match value:
            case Origin():
                return value.operator, self._key(value.args), self._key(list(value.kwargs.items()))
            case Traced():
                return self.content(value), value.meta.dtype
            case list() | tuple():
                return tuple(map(self._key, value))
        return repr(value)

    def _folded(self, call: Origin) -> Argument:
        args, kwargs = mapped([call.args, call.kwargs], Traced, self.content)

        @cache
        def compute() -> Argument:
            given, named = mapped([args, kwargs], Known, lambda each: each.tensor)
            result = call.function(*given, **named)
            return result.zero_() if call.name in _UNSET else result

        try:
            metas = on_meta(call)
        except RuntimeError:  # its size depends on the values, which are known
            return mapped(compute(), torch.Tensor, _as_traced)
        if not all(isinstance(each, torch.Tensor) for each in leaves(metas)):
            return mapped(compute(), torch.Tensor, _as_traced)

        operands = [each for each in leaves([args, kwargs]) if isinstance(each, Known)]

        def known(at: int, meta: torch.Tensor) -> Known:
            return Known(meta, lambda: list(leaves(compute()))[at], operands[0].name if operands else "constant")

        key = self._key(call)
        if key not in self._made:
            self._made[key] = made = [known(at, meta) for at, meta in enumerate(leaves(metas))]
            for each in made:
                if all(operand.is_ready for operand in operands) and each.meta.numel() <= _MOST_FOLDED_AT_ONCE:
                    _ = each.tensor
        return _traced(metas, self._made[key], call)

    def _converted(self, call: Origin) -> Argument:
        metas, key = on_meta(call), self._key(call)
        results = list(leaves(metas))
        if not any(each.numel() for each in results):
            return _traced(metas, [_blank(each).content for each in results], call)
        if key not in self._made:
            self.compose.name = self._name
            site = Site(self.compose, call, results, self.value, self.notes)
            made: list[Content] = list(convert(CONVERTERS[call.name], site))
            if further := results[len(made) :]:
                cause = "gives more than its first result"
                made += [each.content for each in self.unknown(f"aten.{call.name}", cause, call.args, further)]
            self._made[key] = made
        return _traced(metas, self._made[key], call)

    def _decomposed(self, call: Origin, rule: Callable[..., Argument] | None = None) -> Argument:
        operator = call.operator
        if self._decomposing.count(operator) > 1:  # the rules lead in a circle
            raise MissingError
        if operator._can_decompose():
            rule = rule or operator.decompose
        rule = rule or _core_rules().get(operator) or decomposition_table.get(operator)
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags) and not rule:
            raise LostError
        if rule is None:
            raise MissingError
        self._decomposing.append(operator)
        try:
            result = self.run(rule, *call.args, **call.kwargs)
        finally:
            self._decomposing.pop()
        if result is NotImplemented:
            raise MissingError
        return result


def on_meta(call: Origin) -> Argument:
    """The results' shapes and types, as PyTorch works them out."""
    args, kwargs = mapped([call.args, call.kwargs], Traced, lambda each: each.meta)
    args, kwargs = mapped([args, kwargs], torch.device, lambda _: _META)
    if any(each.name == "device" and each.kwarg_only for each in call.operator._schema.arguments):
        kwargs["device"] = _META
    return call.function(*args, **kwargs)


@cache
def _core_rules() -> Mapping[OpOverload, Callable[..., Argument]]:
    return dict(core_aten_decompositions())


def _is_foldable(operator: OpOverload) -> bool:
    """Private operators trust their arguments, which may come from any file, so they are decomposed first."""
    name = operator.overloadpacket.__name__
    is_public = not name.startswith("_") or name.endswith("__") or name in ("_local_scalar_dense", "_unique2")
    is_random = torch.Tag.nondeterministic_seeded in operator.tags
    return (is_public or torch.Tag.core in operator.tags or name in CONVERTERS) and not is_random


def _traced(metas: object, contents: Sequence[Content], call: Origin) -> Argument:
    made = [Traced.of(meta, content, call) for meta, content in zip(leaves(metas), contents, strict=True)]
    return type(metas)(made) if isinstance(metas, list | tuple) else made[0]


def _as_traced(tensor: torch.Tensor) -> Traced:
    """A real tensor is a constant."""
    if isinstance(tensor, Traced):
        return tensor
    known = Known.of(tensor)
    return Traced.of(known.meta, known)


def _blank(meta: torch.Tensor) -> Traced:
    """Zeros of this shape and type, which take no memory."""
    return Traced.of(meta, Known.of(torch.zeros((), dtype=meta.dtype).expand(meta.shape)))

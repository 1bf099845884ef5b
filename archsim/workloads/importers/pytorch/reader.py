"""Walks a Program's steps through the Tracer, and notes each operator that cannot be traced."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch._ops import OpOverload
from torch.fx.node import Argument

from archsim.errors import InputError
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.builtin.checkpoint import SEEDED, seeded_normal
from archsim.workloads.graph import Graph
from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.pytorch import experts, writing
from archsim.workloads.importers.pytorch.exporting import first_line, quiet
from archsim.workloads.importers.pytorch.naming import Names
from archsim.workloads.importers.pytorch.program import Input, Program, Ref, Routine, Spec, Step, Stored
from archsim.workloads.importers.pytorch.tensors import (
    Known,
    Lost,
    Origin,
    Traced,
    dtype_name,
    held_shape,
    leaves,
    mapped,
)
from archsim.workloads.importers.pytorch.tracer import LostError, MissingError, Tracer, on_meta
from archsim.workloads.importers.unknown import refusal
from archsim.workloads.recognition import recognised

_ON_SIZES: dict[str, Callable[..., Argument]] = {
    **{
        f"operator.{name}": getattr(operator, name)
        for name in [
            "add",
            "sub",
            "mul",
            "truediv",
            "floordiv",
            "mod",
            "neg",
            "pos",
            "eq",
            "ne",
            "lt",
            "le",
            "gt",
            "ge",
            "and_",
            "or_",
        ]
    },
    **{f"math.{each.__name__}": each for each in (math.ceil, math.floor, math.trunc, math.sqrt)},
    **dict.fromkeys(("torch.sym_sqrt", "torch._sym_sqrt"), math.sqrt),
    "operator.pow": lambda base, exponent: type(base * exponent)(math.pow(base, exponent)),
    "torch.sym_int": int,
    "torch.sym_float": float,
    "torch.sym_not": operator.not_,
    "torch.sym_max": max,
    "torch.sym_min": min,
    "torch.sym_ite": lambda holds, a, b: a if holds else b,
    "aten.sym_size.int": lambda x, dim: x.meta.shape[dim],
    "aten.sym_stride.int": lambda x, dim: x.meta.stride(dim),
    "aten.sym_numel.default": lambda x: x.meta.numel(),
    "aten.sym_storage_offset.default": lambda x: x.meta.storage_offset(),
}
"""A program with dynamic shapes works out its sizes with these."""
_CHECKS = ("aten._assert_", "aten._functional_assert", "aten.sym_constrain_range", "aten._print", "profiler.")
_WRAPPERS = {"higher_order.wrap_with_set_grad_enabled": 1, "higher_order.wrap_with_autocast": 4}
"""Each runs a routine with a setting that is of no concern here. The number is the place of the routine."""
_DEPENDS_ON_DATA = "gives a size or a number that depends on the data"


def read(program: Program) -> Graph:
    with quiet(), torch.inference_mode(), torch.backends.mkldnn.flags(enabled=False), np.errstate(all="ignore"):
        return _Reader(program).graph()


class _Reader:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._compose = Composer(GraphBuilder(program.name, program.origin))
        self._tracer = Tracer(self._compose)
        self._stored: dict[tuple[str, Spec], Traced] = {}
        self._missing: list[tuple[str, str]] = []
        """The name and the place of each step that could not be traced."""
        self._names = Names(program.routine)

    def graph(self) -> Graph:
        program, outputs = self._program, {}
        known = self._run(program.routine, list(map(self._argument, program.arguments)))
        for name, ref in program.outputs.items():
            tensor = self._looked_up(ref, known)
            try:
                if isinstance(tensor, Lost):
                    raise LostError(tensor)
                if isinstance(tensor, Traced) and tensor.meta.numel():
                    outputs[name] = self._compose.output(self._tracer.value(tensor))
            except LostError:
                missing = self._missing or [("a result that is meant for training", name)]
                raise refusal(program.origin, (each for each, _ in missing), f"node {missing[0][1]}") from None
        graph = recognised(self._compose.finish(outputs, [*program.notes, *self._tracer.notes]))
        learned = {each[:2] for each in program.arguments if isinstance(each, Stored) and each.is_parameter}
        return replace(self._names.tidied(graph), parameters=sum(math.prod(spec.shape) for _, spec in learned))

    def _argument(self, given: object) -> Argument:
        if isinstance(given, Input):
            meta = _meta(given.spec)
            if not meta.numel():
                return Traced.of(meta, Known(meta, partial(torch.zeros, meta.shape, dtype=meta.dtype)))
            return Traced.of(meta, self._compose.input(given.name, held_shape(meta), dtype_name(meta.dtype)))
        if not isinstance(given, Stored):
            return given
        if (given.name, given.spec) not in self._stored:  # tied weights are one tensor
            meta = _meta(given.spec)
            if not given.load and meta.numel():
                self._tracer.notes[SEEDED] = None
            known = Known(meta, given.load or partial(_seeded, given), given.name)
            self._stored[given.name, given.spec] = Traced.of(meta, known)
        return self._stored[given.name, given.spec]

    def _looked_up(self, given: object, known: Mapping[str, Argument]) -> Argument:
        try:
            return mapped(given, Ref, lambda ref: known[ref.name])
        except KeyError as error:
            raise InputError(f"{self._program.origin}: no node gives {error}. Export the model again.") from None

    def _run(self, routine: Routine, arguments: Sequence[Argument]) -> dict[str, Argument]:
        known = dict(zip(routine.inputs, arguments, strict=True))
        for step in experts.recognised(routine.steps):
            args, kwargs = self._looked_up([step.args, dict(step.kwargs)], known)
            made = self._results(step._replace(args=args, kwargs=kwargs))
            known.update(dict.fromkeys(step.results, Lost()))  # results that only a gradient needs may be left out
            known.update(zip(step.results, made if isinstance(made, list | tuple) else [made], strict=False))
        return known

    def _results(self, step: Step) -> Argument:
        place, name = self._names.of_step(step), ".".join(step.operator.split(".")[:2])
        self._tracer.name_next(place)
        try:
            try:
                return self._traced(step)
            except UnsupportedError as error:
                cause = str(error).partition(", which")[0]
                self._missing.append((f"{name} that {cause}" if cause else name, f"{place} ({name})"))
                return self._unknown(step, name, cause)
        except LostError as error:
            if error.lost is None:
                self._missing.append((f"{name} that {_DEPENDS_ON_DATA}", f"{place} ({name})"))
            return self._written(step, [Lost()] * len(step.results))
        except InputError:
            raise
        except (
            ArithmeticError,
            AssertionError,
            AttributeError,
            LookupError,
            RuntimeError,
            TypeError,
            ValueError,
        ) as error:
            raise InputError(
                f"{self._program.origin}: node {place} ({name}) cannot be read ({first_line(error)}). "
                "Check the sizes of the inputs, or export the model again."
            ) from error

    def _traced(self, step: Step) -> Argument:
        if step.operator == "aten._assert_scalar.default" and step.args[0] is False:
            raise ValueError(step.args[1])
        if step.operator.startswith(_CHECKS):
            return None
        if step.operator in _WRAPPERS:
            routine, *arguments = step.args[_WRAPPERS[step.operator] :]
            return self._called(routine, arguments)
        for each in leaves([step.args, step.kwargs]):
            if isinstance(each, Lost):
                raise LostError(each)
        if step.operator in _ON_SIZES:
            return _ON_SIZES[step.operator](*step.args)
        if step.operator in experts.OPERATORS:
            return experts.OPERATORS[step.operator](self._tracer, *step.args, **step.kwargs)
        if step.operator == "higher_order.cond":
            return self._branch(*step.args)
        return self._tracer.call(_aten(step.operator), step.args, step.kwargs)

    def _called(self, routine: Routine, arguments: Sequence[Argument]) -> Argument:
        return self._looked_up(routine.outputs, self._run(routine, arguments))

    def _branch(self, holds: object, if_true: Routine, if_false: Routine, arguments: Sequence[Argument]) -> Argument:
        if isinstance(holds, Traced):
            if not isinstance(known := self._tracer.content(holds), Known):
                raise UnsupportedError("branches on the data")
            holds = known.tensor.item()
        return self._called(if_true if holds else if_false, arguments)

    def _unknown(self, step: Step, name: str, cause: str) -> Argument:
        """Its results have the shapes that PyTorch works out, or else those that the export recorded."""
        try:
            metas = list(leaves(on_meta(Origin(_aten(step.operator), step.args, step.kwargs))))
        except (MissingError, RuntimeError):
            metas = [spec and _meta(spec) for spec in step.specs]
        if not metas or not all(isinstance(each, torch.Tensor) for each in metas):
            return self._written(step, [Lost()] * len(step.results))
        return self._written(step, self._tracer.unknown(name, cause, [step.args, step.kwargs], metas))

    def _written(self, step: Step, results: Sequence[Traced | Lost]) -> Sequence[Traced | Lost]:
        """A step that could not be traced still changes whatever it writes in place."""
        kind = step.kind
        writes_first = kind.startswith("__i") or (kind.endswith("_") and not kind.endswith("__"))
        if writes_first and step.args and isinstance(target := step.args[0], Traced):
            if results and isinstance(results[0], Traced):
                writing.write(self._tracer, target, results[0])
            else:
                writing.overwrite(target.root, Lost())
        elif not step.results:  # then it can only be there for what it writes
            for target in (each for each in leaves(step.args) if isinstance(each, Traced)):
                writing.overwrite(target.root, Lost())
        return results


def _aten(name: str) -> OpOverload:
    """Only ATen's operators on tensors are ever called. Of those, from_file alone reaches outside the program."""
    space, kind, overload = (*name.split("."), "", "")[:3]
    if (
        space == "aten"
        and kind != "from_file"
        and torch._C._dispatch_has_kernel(f"aten::{kind}.{overload}".removesuffix(".default"))
    ):
        return getattr(getattr(torch.ops.aten, kind), overload)
    raise MissingError


def _meta(spec: Spec) -> torch.Tensor:
    return torch.empty(spec.shape, dtype=spec.dtype, device="meta")


def _seeded(stored: Stored) -> torch.Tensor:
    """Weights that keep a signal's size, gains and variances near 1, and biases and means near 0."""
    shape, dtype = stored.spec
    if not dtype.is_floating_point:
        return torch.full(shape, dtype is torch.bool, dtype=dtype)
    noise = torch.as_tensor(seeded_normal(0, stored.name, shape))
    if len(shape) > 1:
        return (noise / math.sqrt(max(math.prod(shape[1:]), 1))).to(dtype)
    return (0.1 * noise + (not stored.name.endswith(("bias", "mean")))).to(dtype)

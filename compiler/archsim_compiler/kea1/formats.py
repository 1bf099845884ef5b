"""The number formats of a run: what the user asks for, and whether the machine has it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Annotated, Literal

from archsim.config.kea1 import Kea1, Precision
from archsim.config.machine import Section
from archsim.config.quantities import AnyCase, Count
from archsim.config.validation import validated
from archsim.errors import CompileError
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Graph
from archsim_compiler import quantiser
from archsim_compiler.calibration import Ranges

RATE_KEYS = {DType.FLOAT8: "mxu.fp8_rate", DType.BFLOAT16: "mxu.bf16_rate"}


class Params(Section):
    precision: Annotated[Precision, AnyCase] | None = None
    """By default the machine's own."""
    group: Count = 128
    kv: Annotated[Literal["int8", "fp8", "bf16"], AnyCase] | None = None
    on_chip: Annotated[Literal["larger"], AnyCase] | None = None
    """For a model of one product: its larger operand is on the chip when the program starts."""


def _chosen(graph: Graph, machine: Kea1, params: Params) -> str:
    """A model that brings its own integers keeps them, whatever the machine would choose for a float one."""
    if params.precision or machine.precision == "int8":
        return params.precision or "int8"
    from archsim_compiler.precision import is_quantised

    return "int8" if is_quantised(graph) else machine.precision


def precision_of(graph: Graph, machine: Kea1, params: Params, bits: int) -> str:
    return "int4" if bits == 4 and graph.is_float else _chosen(graph, machine, params)


def _idle_params(graph: Graph, precision: str, params: Params, bits: int) -> Iterator[str]:
    """A note for each that was given and changes nothing. They are not refused, so that a sweep can hold them."""
    if "group" in params.model_fields_set and precision in ("int8", "fp8", "bf16"):
        yield f"group has no effect in {precision}: only w8a16, w4a16 and w4a8 scale their weights in groups"
    if params.kv and not (graph.caches or graph.excerpt):
        yield f"kv has no effect: {graph.name} has no KV cache"
    if bits == 4 and not graph.is_float:
        yield f"bits has no effect: {graph.name} is quantised already, and keeps its own integers"


def convert(graph: Graph, machine: Kea1, params: Params, observe: Callable[[], Ranges] | None, bits: int) -> Graph:
    """The model in the arithmetic that the machine will run it in."""
    precision = _chosen(graph, machine, params)
    graph = replace(graph, notes=(*graph.notes, *_idle_params(graph, precision, params, bits)))
    if not machine.vpu.general:
        if params.on_chip:
            raise CompileError(f"on_chip: {machine.name} starts with its memories empty. Run it on edge or a TPU.")
        if precision != "int8" or params.kv not in (None, "int8"):
            asked = f"precision={precision}" if precision != "int8" else f"kv={params.kv}"
            raise CompileError(
                f"{asked}: {machine.name} computes in int8 alone. Run it on edge, which has every format."
            )
        return quantiser.quantise(graph, observe, bits) if graph.is_float else graph
    from archsim_compiler import precision as precisions

    chosen = {"precision": precision, "group": params.group, "kv": params.kv, "bits": bits, "ends": machine.float_ends}
    formats = validated(precisions.Formats, chosen, "--param")
    if formats.activations not in machine.mxu.rates:
        key = RATE_KEYS[formats.activations]
        raise CompileError(
            f"precision={precision}: the array of {machine.name} lacks {formats.activations}. Set {key}."
        )
    if not machine.mxu.unpacks and {formats.weights, formats.cache} != {formats.activations}:
        raise CompileError(
            f"precision={precision}: the array of {machine.name} cannot widen weights or a cache as it loads them. "
            "Set mxu.unpacks=true."
        )
    return precisions.convert(graph, formats, observe)

"""The number formats of a run: what the user asks for, and whether the machine has it."""

from collections.abc import Callable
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

_RATE_KEYS = {DType.FLOAT8: "mxu.fp8_rate", DType.BFLOAT16: "mxu.bf16_rate"}


class Params(Section):
    precision: Annotated[Precision, AnyCase] | None = None
    """By default the machine's own."""
    group: Count = 128
    kv: Annotated[Literal["int8", "fp8", "bf16"], AnyCase] | None = None
    on_chip: Annotated[Literal["larger"], AnyCase] | None = None
    """For a model of one product: its larger operand is on the chip when the program starts."""


def convert(graph: Graph, machine: Kea1, params: Params, observe: Callable[[], Ranges] | None, bits: int) -> Graph:
    """The model in the arithmetic that the machine will run it in."""
    # A model that brings its own integers keeps them, whatever the machine would choose for a float one.
    precision = params.precision or (machine.precision if graph.is_float else "int8")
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
        key = _RATE_KEYS[formats.activations]
        raise CompileError(
            f"precision={precision}: the array of {machine.name} lacks {formats.activations}. Set {key}."
        )
    if not machine.mxu.unpacks and {formats.weights, formats.cache} != {formats.activations}:
        raise CompileError(
            f"precision={precision}: the array of {machine.name} cannot widen weights or a cache as it loads them. "
            "Set mxu.unpacks=true."
        )
    return precisions.convert(graph, formats, observe)

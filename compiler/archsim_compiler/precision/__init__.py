"""Puts a Graph into the number formats of a machine with a general vector unit. This defines the model's arithmetic."""

from collections.abc import Callable
from functools import cache

from archsim.errors import InputError
from archsim.workloads.graph import Graph
from archsim.workloads.operators.conversions import Dequantize, Quantize
from archsim_compiler import passes, quantiser
from archsim_compiler.calibration import Ranges
from archsim_compiler.precision.converter import Converter
from archsim_compiler.precision.formats import Formats
from archsim_compiler.precision.simplify import fold_constants, gather_curves
from archsim_compiler.precision.storage import ChosenStorage, OwnStorage

__all__ = ["Formats", "convert", "is_quantised"]


def convert(graph: Graph, formats: Formats, observe: Callable[[], Ranges] | None) -> Graph:
    """`observe` gives the range of each tensor of `graph`, and is called once if a format needs a scale.

    Without it the result has the same structure, for timing, and no weight is built.
    """
    observe = cache(observe) if observe else None
    if not is_quantised(graph):
        graph = fold_constants(passes.drop_unused(graph))
        graph = gather_curves(graph) if formats.is_integer else graph
        return Converter(graph, ChosenStorage(graph, formats, observe), formats).run()
    if formats.precision != "int8" or (formats.bits == 4 and not graph.is_float):
        asked = "bits=4" if formats.bits == 4 else f"precision={formats.precision}"
        raise InputError(
            f"--param {asked}: {graph.name} is quantised already, and keeps its own integers. "
            "Leave the parameter out, or give the float model."
        )
    if graph.is_float:
        graph = quantiser.quantise(graph, observe, formats.bits)
    graph = gather_curves(fold_constants(passes.drop_unused(graph)))
    return Converter(graph, OwnStorage(graph), Formats(precision="bf16")).run()


def is_quantised(graph: Graph) -> bool:
    """Whether the model brings its own integers."""
    return not graph.is_float or _has_own_scales(graph)


def _has_own_scales(graph: Graph) -> bool:
    """A scale on an input or an output alone is only advice."""
    ends = {*graph.inputs, *graph.outputs}
    rounds = any(isinstance(node.operator, Quantize | Dequantize) for node in graph.nodes)
    return rounds or any(tensor.quantisation for name, tensor in graph.tensors.items() if name not in ends)

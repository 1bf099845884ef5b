"""The stages for one core, with KEA-1's own instructions or with a general vector unit."""

from dataclasses import replace
from typing import NamedTuple

from archsim.config.kea1 import Kea1
from archsim.isa.program import Program
from archsim.plan import Compiled, CompileOptions, HostStep, Layer, Progress, endpoints
from archsim.workloads.graph import Graph
from archsim_compiler.kea1 import dram
from archsim_compiler.kea1.kernels import Segment
from archsim_compiler.kea1.mapping.fusion import Fusion
from archsim_compiler.kea1.matching import match
from archsim_compiler.kea1.steps import LoneSearches, steps_of
from archsim_compiler.passes import GRAPH_PASSES, drop_unused, fold_padding


class Steps(NamedTuple):
    steps: list[Program | HostStep]
    layers: list[Layer]
    notes: list[str]

    def as_plan(self, graph: Graph, machine: Kea1) -> Compiled:
        """Refuses one that DRAM cannot hold."""
        ends = endpoints(graph, graph.inputs), endpoints(graph, graph.outputs)
        notes = (*graph.notes, *self.notes)
        plan = Compiled(graph.name, machine, tuple(self.steps), tuple(self.layers), *ends, graph, notes)
        dram.check_compiled(plan, machine)
        return plan


class Outline(NamedTuple):
    """In order: the graphs that the core runs, and the host's steps between them."""

    parts: list[Graph | HostStep]
    layers: list[Layer]
    notes: list[str]


def compiled(
    graph: Graph,
    machine: Kea1,
    options: CompileOptions,
    copies: int = 1,
    progress: Progress | None = None,
    on_chip: bool = False,
    is_long: bool = False,
    searches: LoneSearches | None = None,
) -> Steps:
    """For a machine of one core, of which `copies` will run side by side."""
    if machine.vpu.general:
        from archsim_compiler.kea1.general.steps import compile_steps

        return Steps(*compile_steps(graph, machine, copies, options, progress, on_chip, is_long), [])
    graph = _rewritten(graph)
    parts, layers, notes = match(graph, machine)
    fused = [
        Fusion(part, machine, options.fusion, options.overlap) if isinstance(part, Segment) else part for part in parts
    ]
    dram.check_parts(graph, fused, copies, machine)
    return Steps(steps_of(fused, copies, options, progress, is_long, searches or LoneSearches()), layers, notes)


def outline(graph: Graph, machine: Kea1) -> Outline:
    """The first of those stages alone, which takes little time."""
    if machine.vpu.general:
        from archsim_compiler.expansion import expand
        from archsim_compiler.kea1.general.matching import segments

        found, layers = segments.match(expand(fold_padding(graph)))
        return Outline([part if isinstance(part, HostStep) else part.graph for part in found], layers, [])
    parts, layers, notes = match(_rewritten(graph), machine)
    return Outline([part if isinstance(part, HostStep) else _graph_of(part) for part in parts], layers, notes)


def _rewritten(graph: Graph) -> Graph:
    for rewrite in GRAPH_PASSES:
        graph = rewrite(graph)
    return graph


def _graph_of(segment: Segment) -> Graph:
    """The nodes between its inputs and its outputs."""
    nodes = tuple(node for node in segment.graph.nodes if node.output not in segment.inputs)
    own = drop_unused(replace(segment.graph, nodes=nodes, outputs=tuple(segment.outputs)))
    return replace(segment.graph.part(own.nodes), outputs=own.outputs)

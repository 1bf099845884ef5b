"""The KEA-1 back end. docs/compiler.md walks through its passes."""

from dataclasses import replace
from itertools import count

from archsim.config.kea1 import Kea1
from archsim.config.machine import Section
from archsim.errors import CompileError
from archsim.isa.program import Program
from archsim.plan import Compiled, CompileOptions, HostStep, Progress, endpoints
from archsim.workloads.graph import Graph
from archsim.workloads.operators import macs
from archsim_compiler.kea1 import refine, search
from archsim_compiler.kea1.cores import part_for_each
from archsim_compiler.kea1.mapping.fusion import Flow
from archsim_compiler.kea1.matching import partition
from archsim_compiler.kea1.scheduling.emit import emit
from archsim_compiler.passes import GRAPH_PASSES

MOST_MACS = 100 * 10**9


class Params(Section):
    """This back end takes none."""


def check_size(graph: Graph) -> None:
    """Before any work is spent on it."""
    if (work := sum(macs(graph, node) for node in graph.nodes)) > MOST_MACS:
        raise CompileError(
            f"{graph.name} has {work / 1e9:,.0f} GMAC, and archsim compiles up to {MOST_MACS // 10**9}. "
            "`archsim estimate` gives bounds for any size."
        )


def compile_graph(
    graph: Graph, machine: Kea1, options: CompileOptions, progress: Progress | None = None, params: Params | None = None
) -> Compiled:
    simplified, copies = part_for_each(graph, machine.cores)
    one_core, items = (
        machine.model_validate(machine.model_dump() | {"cores": 1}),
        simplified.tensors[graph.outputs[0]].shape[0],
    )
    for rewrite in GRAPH_PASSES:
        simplified = rewrite(simplified)
    parts, table, notes = partition(simplified, one_core)
    trials, done = (refine.TRIALS[options.effort] * sum(not isinstance(part, HostStep) for part in parts), count(1))

    def on_trial() -> None:
        if progress:
            progress(next(done), trials)

    steps: list[Program | HostStep] = []
    for part in parts:
        if isinstance(part, HostStep):
            steps.append(part)
        else:
            flow = Flow(part, one_core, options.fusion)
            trial = refine.improve(flow, options, search.first_fit(flow, options), on_trial)
            with search.collector_paused():
                programs = emit(part, trial.endpoints, trial.programs, one_core)
                steps += [program.annotated(cores=copies) for program in programs] if copies > 1 else programs
    if copies > 1 and all(isinstance(step, HostStep) for step in steps):
        return replace(compile_graph(graph, one_core, options, progress), machine=machine)
    batch = graph.tensors[graph.outputs[0]].shape[0]
    table = [layer._replace(macs=(layer.macs or 0) * batch // items) for layer in table]
    if copies < machine.cores:
        notes = [*notes, f"{copies} of the {machine.cores} cores work: this batch cannot be divided further"]
    ends = endpoints(graph, graph.inputs), endpoints(graph, graph.outputs)
    return Compiled(graph.name, machine, tuple(steps), tuple(table), *ends, graph, (*graph.notes, *notes))

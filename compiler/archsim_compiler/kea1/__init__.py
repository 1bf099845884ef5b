"""The KEA-1 back end. docs/compiler.md walks through its passes."""

from itertools import count

from archsim.config.kea1 import Kea1
from archsim.config.machine import Section
from archsim.errors import CompileError
from archsim.isa.program import Program
from archsim.plan import CompileOptions, HostStep, Plan, Progress, endpoints
from archsim.workloads.graph import Graph
from archsim.workloads.operators import macs
from archsim_compiler.kea1 import refine, search
from archsim_compiler.kea1.chains import Flow
from archsim_compiler.kea1.emit import emit
from archsim_compiler.kea1.matching import partition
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
) -> Plan:
    simplified = graph
    for rewrite in GRAPH_PASSES:
        simplified = rewrite(simplified)
    parts, table, notes = partition(simplified, machine)
    trials, done = (refine.TRIALS[options.effort] * sum(not isinstance(part, HostStep) for part in parts), count(1))

    def on_trial() -> None:
        if progress:
            progress(next(done), trials)

    steps: list[Program | HostStep] = []
    for part in parts:
        if isinstance(part, HostStep):
            steps.append(part)
        else:
            flow = Flow(part, machine, options.fusion)
            trial = refine.improve(flow, options, search.first_fit(flow, options), on_trial)
            with search.collector_paused():
                steps += emit(part, trial.endpoints, trial.programs, machine)
    ends = endpoints(graph, graph.inputs), endpoints(graph, graph.outputs)
    return Plan(graph.name, machine, tuple(steps), tuple(table), *ends, graph, (*graph.notes, *notes))

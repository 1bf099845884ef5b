"""From a converted Graph to the steps of a plan."""

from functools import partial

from archsim.config.kea1 import Kea1
from archsim.isa.program import Program
from archsim.plan import CompileOptions, HostStep, Layer, Progress
from archsim.workloads.footprint import Footprint, footprint
from archsim.workloads.graph import Graph, Tensor
from archsim_compiler.expansion import expand
from archsim_compiler.kea1 import dram
from archsim_compiler.kea1.general import search
from archsim_compiler.kea1.general.describing import described
from archsim_compiler.kea1.general.kernels import Segment
from archsim_compiler.kea1.general.mapping.limits import require_formats
from archsim_compiler.kea1.general.matching import staging
from archsim_compiler.kea1.general.matching.segments import match
from archsim_compiler.kea1.progress import trial_counter
from archsim_compiler.kea1.scheduling.emit import emit
from archsim_compiler.kea1.scheduling.fitting import Fitted, collector_paused
from archsim_compiler.kea1.scheduling.simulated import simulated_cycles
from archsim_compiler.passes import fold_padding


@collector_paused()
def compile_steps(
    graph: Graph,
    machine: Kea1,
    copies: int,
    options: CompileOptions,
    progress: Progress | None,
    on_chip: bool = False,
    is_long: bool = False,
) -> tuple[list[Program | HostStep], list[Layer]]:
    """For one core, of which `copies` run side by side."""
    graph = expand(fold_padding(graph))
    _check_dram(graph, machine, copies)
    parts, layers = match(graph)
    for part in parts:
        if not isinstance(part, HostStep):
            require_formats(part, machine)
    if on_chip:
        staging.require_one_product(parts, graph.name)
    segment_count = sum(not isinstance(part, HostStep) for part in parts)
    on_trial = trial_counter(progress, search.TRIALS[options.effort] * segment_count)

    steps: list[Program | HostStep] = []
    for part in parts:
        if isinstance(part, HostStep):
            steps.append(part)
        else:
            part, divided = staging.staged(part, machine, copies, on_chip)
            best = search.best_of(part, divided, options, on_trial, partial(_simulated, part, machine), is_long)
            programs, pairs = emit(part, best.fitted.endpoints, best.fitted.schedules, machine), best.mapped.loop_pairs
            programs[0] = programs[0].annotated(mappings=dict(described(best.mapped, best.fitted.schedules, layers)))
            steps += [each.annotated(loop_pairs=pairs) if pairs else each for each in programs]
    return steps, layers


def _simulated(segment: Segment, machine: Kea1, fitted: Fitted) -> int:
    return simulated_cycles(segment, fitted.endpoints, fitted.schedules, machine)


def _check_dram(graph: Graph, machine: Kea1, copies: int) -> None:
    """Before it is mapped, when only the constants and the ends are sure to be in DRAM."""
    ends = {*graph.inputs, *graph.outputs}

    def stored_bytes(tensor: Tensor) -> int:
        return tensor.nbytes if tensor.is_constant or tensor.name in ends else 0

    weights, caches, activations = footprint(graph, stored_bytes)
    dram.require_fit(graph.name, Footprint(weights, copies * caches, copies * activations), machine)

"""The KEA-1 back end. Each stage makes one type from the one before, and docs/compiler.md walks through them.

    matching.match                Graph -> Segments of Kernels, with host steps between them
    mapping.tiling.tile           Kernels -> a Tiling for each chain of them
    mapping.mapper.map_segment    Tilings -> a Mapping for each Kernel
    lowering.lower.lower          Mappings -> Tasks
    scheduling.schedule.schedule  Tasks -> Schedules, one for each program
    scheduling.emit.emit          Schedules -> programs

Every segment is mapped, by its `Ladder`, before any is lowered. `search` and `refine` then lower and schedule one
candidate after another, and keep the best. A machine with a general vector unit has stages of its own before
scheduling, in `general`.
"""

from dataclasses import replace

from archsim.config.kea1 import Kea1
from archsim.errors import CompileError
from archsim.plan import Compiled, CompileOptions, HostStep, Progress, endpoints
from archsim.workloads.graph import Graph, macs
from archsim_compiler.kea1 import dram
from archsim_compiler.kea1.cores import share_of_each
from archsim_compiler.kea1.formats import Params
from archsim_compiler.kea1.kernels import Segment
from archsim_compiler.kea1.mapping.fusion import Fusion
from archsim_compiler.kea1.matching import match
from archsim_compiler.kea1.steps import steps_of
from archsim_compiler.passes import GRAPH_PASSES

MOST_MACS = 100 * 10**9


def check_size(graph: Graph, machine: Kea1) -> None:
    """Before any work is spent on it."""
    work = sum(macs(graph, node) for node in graph.nodes)
    if work > MOST_MACS and not machine.vpu.general:
        raise CompileError(
            f"{graph.name} has {work / 1e9:,.0f} GMAC, and archsim compiles up to {MOST_MACS // 10**9}. "
            "`archsim estimate` gives bounds for any size."
        )
    if graph.is_float:
        dram.check_float_graph(graph, machine)


def compile_graph(
    graph: Graph,
    machine: Kea1,
    options: CompileOptions,
    progress: Progress | None = None,
    params: Params | None = None,
    is_long: bool = False,
) -> Compiled:
    """A model that `is_long`, or a sample of one, gets none of the further trials that only short programs get."""
    one_core = machine.model_validate(machine.model_dump() | {"cores": 1})
    share, copies = share_of_each(graph, machine.cores)
    if machine.vpu.general:
        from archsim_compiler.kea1.general.steps import compile_steps

        on_chip = bool(params and params.on_chip)
        steps, layers = compile_steps(share, one_core, copies, options, progress, on_chip, is_long)
        notes: list[str] = []
    else:
        for rewrite in GRAPH_PASSES:
            share = rewrite(share)
        parts, layers, notes = match(share, one_core)
        fused = [Fusion(part, one_core, options.fusion) if isinstance(part, Segment) else part for part in parts]
        dram.check_parts(share, fused, copies, machine)
        steps = steps_of(fused, copies, options, progress, is_long)
    if copies > 1 and all(isinstance(step, HostStep) for step in steps):  # the host takes the whole batch
        return replace(compile_graph(graph, one_core, options, progress, params, is_long), machine=machine)
    if copies > 1:
        steps = [step if isinstance(step, HostStep) else step.annotated(cores=copies) for step in steps]

    batch, items = (each.tensors[each.outputs[0]].shape[0] for each in (graph, share))
    layers = [layer._replace(macs=(layer.macs or 0) * batch // items) for layer in layers]
    if copies < machine.cores:
        notes.append(f"{copies} of the {machine.cores} cores work: this batch cannot be divided further")
    inputs, outputs = endpoints(graph, graph.inputs), endpoints(graph, graph.outputs)
    compiled = Compiled(
        graph.name, machine, tuple(steps), tuple(layers), inputs, outputs, graph, (*graph.notes, *notes)
    )
    dram.check_compiled(compiled, machine)
    return compiled

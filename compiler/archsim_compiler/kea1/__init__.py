"""The KEA-1 back end. Each stage makes one type from the one before, and docs/compiler.md walks through them.

    matching.match                Graph -> Segments of Kernels, with host steps between them
    mapping.tiling.tile           Kernels -> a Tiling for each chain of them
    mapping.mapper.map_segment    Tilings -> a Mapping for each Kernel
    lowering.lower.lower          Mappings -> Tasks
    scheduling.schedule.schedule  Tasks -> Schedules, one for each program
    scheduling.emit.emit          Schedules -> programs

Every segment is mapped, by its `Ladder`, before any is lowered. `search` and `refine` then lower and schedule one
candidate after another, and keep the best. A machine with a general vector unit has stages of its own before
scheduling, in `general`. `one_core` runs either kind, and `cores` spreads a model over several cores.
"""

from collections.abc import Callable

from archsim.config.kea1 import MOST_INSTRUCTIONS, Kea1
from archsim.errors import CompileError
from archsim.plan import Compiled, CompileOptions, HostStep, Progress
from archsim.workloads.graph import Graph, macs
from archsim_compiler.kea1 import dram, one_core
from archsim_compiler.kea1.cores.batch import share_of_each
from archsim_compiler.kea1.formats import Params


def check_size(graph: Graph, machine: Kea1) -> None:
    """Before any work is spent on it."""
    work = sum(macs(graph, node) for node in graph.nodes)
    mxu = machine.mxu
    least = work // (mxu.rows * mxu.cols * mxu.max_rows)  # a MATMUL takes one tile of weights
    if least > MOST_INSTRUCTIONS and mxu.dataflow == "ws" and not machine.vpu.general:
        raise CompileError(
            f"{graph.name} has {work / 1e9:,.0f} GMAC, which take at least {least:,} instructions on {machine.name}, "
            f"and the most is {MOST_INSTRUCTIONS:,}. `archsim estimate` gives bounds for any size."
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
    timer: Callable[[Compiled], int] | None = None,
) -> Compiled:
    """A model that `is_long`, or a sample of one, gets none of the further trials that only short programs get.

    `timer` simulates a plan, for the choice of how to use several cores.
    """
    single = machine.model_validate(machine.model_dump() | {"cores": 1})
    on_chip = bool(params and params.on_chip)

    def unsplit(cores: int, options: CompileOptions) -> Compiled:
        share, copies = share_of_each(graph, cores)
        steps, layers, notes = one_core.compiled(share, single, options, copies, progress, on_chip, is_long)
        if copies > 1 and all(isinstance(step, HostStep) for step in steps):  # the host takes the whole batch
            return unsplit(1, options)
        if copies > 1:
            steps = [step if isinstance(step, HostStep) else step.annotated(cores=copies) for step in steps]
        batch, items = (each.tensors[each.outputs[0]].shape[0] for each in (graph, share))
        layers = [layer._replace(macs=(layer.macs or 0) * batch // items) for layer in layers]
        if copies < machine.cores:
            reason = "with on_chip, cores only divide the rows" if on_chip else "no faster way was found to use more"
            notes.append(f"{copies} of the {machine.cores} cores work: {reason}")
        return one_core.Steps(steps, layers, notes).as_plan(graph, machine)

    if machine.cores == 1 or on_chip:
        return unsplit(machine.cores, options)
    from archsim_compiler.kea1.cores.choosing import fastest

    return fastest(graph, machine, options, progress, unsplit, timer)

"""Chooses among the ways to use several cores: whole items on each, every item split, or one core alone.

The cost model says which are worth compiling, and the simulator which of those is the fastest.
"""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from archsim.config.kea1 import Kea1
from archsim.errors import InputError
from archsim.kernel.laps import UnsteadyError
from archsim.plan import Compiled, CompileOptions, Progress
from archsim.workloads.graph import Graph
from archsim_compiler.kea1.cores.batch import share_of_each
from archsim_compiler.kea1.cores.splitting import Splitting, for_whole_programs, unsplit_cycles

Timer = Callable[[Compiled], int]
"""Simulates a plan's programs, and gives their cycles."""

_WORTH_A_TRY = 0.93
"""By the cost model, a way is clearly faster than another if it takes less than this share of its cycles."""
_SURELY_BETTER = 0.75
"""Of another way's cycles by the cost model: a plan that is simulated below this leaves that way uncompiled."""


class _Way(NamedTuple):
    cycles: float
    """By the cost model."""
    compiled: Callable[[CompileOptions], Compiled]


def fastest(
    graph: Graph,
    machine: Kea1,
    options: CompileOptions,
    progress: Progress | None,
    unsplit: Callable[[int, CompileOptions], Compiled],
    timer: Timer | None,
) -> Compiled:
    """`unsplit` divides the batch among at most so many cores. Without a `timer`, the cost model alone decides."""
    ways = _ways(graph, machine, progress, unsplit)
    timed: dict[_Way, tuple[int, Compiled]] = {}
    refusals: dict[_Way, InputError] = {}
    for way in sorted(ways, key=lambda way: way.cycles):
        if any(cycles < _SURELY_BETTER * way.cycles for cycles, _ in timed.values()):
            break
        try:
            if not timer or len(ways) == 1:
                return way.compiled(options)
            timed[way] = _timed(way, options, timer)
        except InputError as refusal:  # such as too little DRAM or too few events for this way
            refusals[way] = refusal
    if not timed:
        raise refusals[ways[0]]
    return min((timed[way] for way in ways if way in timed), key=itemgetter(0))[1]


def _ways(
    graph: Graph, machine: Kea1, progress: Progress | None, unsplit: Callable[[int, CompileOptions], Compiled]
) -> list[_Way]:
    """Those that are worth compiling. The first is the simplest, and wins a tie."""
    share, copies = share_of_each(graph, machine.cores)
    divided = _Way(unsplit_cycles(share, copies, machine), partial(unsplit, machine.cores)) if copies > 1 else None
    if divided and graph.tensors[graph.outputs[0]].shape[0] % machine.cores == 0:
        on_half = unsplit_cycles(*share_of_each(graph, machine.cores // 2), machine)
        if divided.cycles < _WORTH_A_TRY * on_half:  # every core has as many items, and the port keeps up
            return [divided]
    splitting = Splitting(graph, machine)
    alone = _Way(splitting.cycles_on_one_core, partial(unsplit, 1))
    split = [_Way(splitting.cycles, partial(splitting.compiled, progress=progress))] if splitting.cores > 1 else []
    if not divided:
        return [alone, *split]
    ways = [divided, *(way for way in split if way.cycles < _WORTH_A_TRY * divided.cycles)]
    return [*ways, alone] if _WORTH_A_TRY * alone.cycles < divided.cycles else ways


def _timed(way: _Way, options: CompileOptions, timer: Timer) -> tuple[int, Compiled]:
    compiled = way.compiled(options)
    try:
        return timer(compiled), compiled
    except UnsteadyError:
        return _timed(way, for_whole_programs(options), timer)

"""Runs passes 3 to 6, down a ladder of fallbacks until the segment fits."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from archsim.config.kea1 import INSTRUCTION_BYTES, MOST_INSTRUCTIONS, Kea1
from archsim.errors import CompileError
from archsim.isa.kea1.op import Unit
from archsim.plan import CompileOptions
from archsim_compiler.kea1.lowering.lower import lower
from archsim_compiler.kea1.lowering.tasks import Buffer, Job
from archsim_compiler.kea1.mapping.estimates import Cut
from archsim_compiler.kea1.mapping.fusion import Flow
from archsim_compiler.kea1.mapping.settings import Settings
from archsim_compiler.kea1.mapping.tiling import tile
from archsim_compiler.kea1.scheduling import emit
from archsim_compiler.kea1.scheduling.residency import NoRoomError
from archsim_compiler.kea1.scheduling.schedule import schedule
from archsim_compiler.kea1.scheduling.semaphores import Pair, synchronise

_LADDER = (
    Settings(),
    Settings(room=1 / 2, streams=False),
    Settings(streams=False, engines=1),
    *(Settings(room=room, streams=False, engines=1) for room in (1 / 4, 1 / 16, 1 / 256)),
)
"""Spills and further programs need no rung: the scheduler turns to them by itself."""

_SECOND_OPINIONS = (
    Settings(carry_bias=0.5, vpu_backlog=2.7, instruction_price=1, largest_buffer=1 / 8, run_ahead_fill=0.8),
    Settings(mxu_tile=1 / 6, dwu_share=0.2),
    Settings(working_set=0.6, largest_buffer=1 / 8, run_ahead_fill=0.75),
)
"""For a first schedule that leaves every unit idle a lot: spare the VPU, spare the MXU, spill less."""
_DISAPPOINTING, _FEW_JOBS = 1.15, 12_000

# So that a search does not buy a few cycles with much traffic, code or a second program.
_TRAFFIC_PRICE, _INSTRUCTION_PRICE, _SPLIT_PRICE = 0.03, 0.5, 0.01


class Trial(NamedTuple):
    settings: Settings
    cuts: tuple[Cut, ...]
    endpoints: dict[str, Buffer]
    programs: list[tuple[list[Job], list[Pair]]]
    cycles: int
    busiest: float
    """Both as modelled: the whole, and the work of the busiest unit or port."""
    cost: float


def first_fit(flow: Flow, options: CompileOptions) -> Trial:
    best = _down_the_ladder(flow, options)
    is_quick = sum(len(jobs) for jobs, _ in best.programs) <= _FEW_JOBS
    if is_quick and best.settings == _LADDER[0] and best.cycles > _DISAPPOINTING * best.busiest:
        for settings in _SECOND_OPINIONS:
            with suppress(NoRoomError):
                other = attempt(flow, options, settings, tile(flow, settings).cuts)
                best = min(best, other, key=lambda trial: trial.cost)
    return best


def _down_the_ladder(flow: Flow, options: CompileOptions) -> Trial:
    cause = ""
    for settings in _LADDER:
        cuts, instructions = tile(flow, settings)
        if instructions > MOST_INSTRUCTIONS:
            cause = cause or (
                f"it takes about {instructions:.2g} instructions, and the compiler stops at "
                f"{MOST_INSTRUCTIONS:,}. `archsim estimate` gives bounds for any size"
            )
            break
        try:
            return attempt(flow, options, settings, cuts)
        except NoRoomError as error:
            cause = str(error)
    raise CompileError(f"{flow.segment.graph.name} does not fit {flow.machine.name}: {cause}.")


@contextmanager
def collector_paused() -> Iterator[None]:
    """All that a pass allocates stays alive until it ends, so collecting meanwhile would double its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@collector_paused()
def attempt(flow: Flow, options: CompileOptions, settings: Settings, cuts: tuple[Cut, ...]) -> Trial:
    """Raises NoRoomError. Semaphores are counted only at the end, so an overlong program is cut again."""
    machine, capacity = flow.machine, flow.machine.imem_instructions
    roomy = int(0.97 * capacity)
    tasks, endpoints = lower(flow, cuts, settings)
    least = sum(job.count for task in tasks for job in task.jobs) + 3 * len(tasks)
    budget = None if least < capacity else roomy
    while True:
        programs = [(jobs, synchronise(jobs)) for jobs in schedule(tasks, machine, options, settings, budget)]
        lengths = [emit.length(*program) for program in programs]
        if (longest := max(lengths)) <= capacity:
            break
        if budget and budget < capacity // 4:
            layer = programs[lengths.index(longest)][0][-1].layer
            raise NoRoomError(layer.name, "IMEM", INSTRUCTION_BYTES * longest, machine.imem.size)
        budget = int(0.95 * budget * capacity / longest) if budget else roomy
        tasks, endpoints = lower(flow, cuts, settings)
    for jobs, pairs in programs:
        _check_events(jobs, pairs, machine)
    every = [job for jobs, _ in programs for job in jobs]
    cycles = sum(max(job.retired for job in jobs) for jobs, _ in programs)
    traffic = sum(job.moved_bytes for job in every) / machine.roofs.dram_bytes_per_cycle
    busiest = max(traffic, *(sum(job.cycles for job in every if job.unit is unit) for unit in list(Unit)[: Unit.DMA0]))
    cost = (
        cycles * (1 + _SPLIT_PRICE * (len(programs) > 1)) + _TRAFFIC_PRICE * traffic + _INSTRUCTION_PRICE * sum(lengths)
    )
    return Trial(settings, cuts, endpoints, programs, cycles, busiest, cost)


def _check_events(jobs: list[Job], pairs: list[Pair], machine: Kea1) -> None:
    if (needed := len({(pair.producer.unit, pair.waiter) for pair in pairs})) > machine.dispatch.events:
        raise NoRoomError(jobs[-1].layer.name, "the dispatcher", needed, machine.dispatch.events, "events")

"""Tries mappings of a segment, down a ladder of fallbacks until one fits."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from archsim.config.kea1 import INSTRUCTION_BYTES, MOST_INSTRUCTIONS
from archsim.errors import CompileError
from archsim.plan import CompileOptions
from archsim_compiler.kea1.lowering.lower import lower
from archsim_compiler.kea1.lowering.tasks import COMPUTE_UNITS, Buffer
from archsim_compiler.kea1.mapping import estimates
from archsim_compiler.kea1.mapping.fusion import Fusion
from archsim_compiler.kea1.mapping.mapper import map_segment
from archsim_compiler.kea1.mapping.mappings import MappedSegment
from archsim_compiler.kea1.mapping.settings import Settings, Tilings
from archsim_compiler.kea1.mapping.tiling import tile
from archsim_compiler.kea1.scheduling.schedule import Schedule, schedule
from archsim_compiler.kea1.shortage import NoRoomError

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


class Candidate(NamedTuple):
    """A segment's mappings, and the choices that they follow from."""

    settings: Settings
    tilings: Tilings
    mapped: MappedSegment


class Trial(NamedTuple):
    candidate: Candidate
    endpoints: dict[str, Buffer]
    schedules: list[Schedule]
    cycles: int
    busiest: float
    """Both as modelled: the whole, and the work of the busiest unit or port."""
    cost: float


def candidate_of(fusion: Fusion, settings: Settings, tilings: Tilings) -> Candidate:
    return Candidate(settings, tilings, map_segment(fusion, tilings, settings))


def first_fit(fusion: Fusion, options: CompileOptions) -> Trial:
    best = _down_the_ladder(fusion, options)
    is_quick = sum(len(each.jobs) for each in best.schedules) <= _FEW_JOBS
    if is_quick and best.candidate.settings == _LADDER[0] and best.cycles > _DISAPPOINTING * best.busiest:
        for settings in _SECOND_OPINIONS:
            with suppress(NoRoomError):
                other = attempt(candidate_of(fusion, settings, tile(fusion, settings)), options)
                best = min(best, other, key=lambda trial: trial.cost)
    return best


def _down_the_ladder(fusion: Fusion, options: CompileOptions) -> Trial:
    cause = ""
    for settings in _LADDER:
        tilings = tile(fusion, settings)
        costs = (estimates.estimate(fusion, *each) for each in zip(fusion.chains, tilings, strict=True))
        if (instructions := sum(cost.instructions for cost in costs)) > MOST_INSTRUCTIONS:
            cause = cause or (
                f"it takes about {instructions:.2g} instructions, and the compiler stops at "
                f"{MOST_INSTRUCTIONS:,}. `archsim estimate` gives bounds for any size"
            )
            break
        try:
            return attempt(candidate_of(fusion, settings, tilings), options)
        except NoRoomError as error:
            cause = str(error)
    raise CompileError(f"{fusion.segment.graph.name} does not fit {fusion.machine.name}: {cause}.")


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
def attempt(candidate: Candidate, options: CompileOptions) -> Trial:
    """Lower and schedule it. Raises NoRoomError."""
    machine = candidate.mapped.machine
    capacity = machine.imem_instructions
    roomy = int(0.97 * capacity)
    tasks, endpoints = lower(candidate.mapped)
    rough_length = sum(job.count for task in tasks for job in task.jobs) + 3 * len(tasks)
    budget = None if rough_length < capacity else roomy
    while True:  # semaphores are counted only at the end, so an overlong program is cut again
        schedules = schedule(tasks, machine, options, candidate.settings, budget)
        longest = max(schedules, key=lambda each: each.length)
        if longest.length <= capacity:
            break
        if budget and budget < capacity // 4:
            needed = INSTRUCTION_BYTES * longest.length
            raise NoRoomError(longest.jobs[-1].kernel.name, "IMEM", needed, machine.imem.size)
        budget = int(0.95 * budget * capacity / longest.length) if budget else roomy
        tasks, endpoints = lower(candidate.mapped)  # scheduling uses its tasks up
    for each in schedules:
        if len(each.events) > machine.dispatch.events:
            layer = each.jobs[-1].kernel.name
            raise NoRoomError(layer, "the dispatcher", len(each.events), machine.dispatch.events, "events")
    return _judged(candidate, endpoints, schedules)


def _judged(candidate: Candidate, endpoints: dict[str, Buffer], schedules: list[Schedule]) -> Trial:
    jobs = [job for each in schedules for job in each.jobs]
    cycles = sum(max(job.retired for job in each.jobs) for each in schedules)
    traffic = sum(job.moved_bytes for job in jobs) / candidate.mapped.machine.roofs.dram_bytes_per_cycle
    busiest = max(traffic, *(sum(job.cycles for job in jobs if job.unit is unit) for unit in COMPUTE_UNITS))
    cost = cycles * (1 + _SPLIT_PRICE if len(schedules) > 1 else 1) + _TRAFFIC_PRICE * traffic
    cost += _INSTRUCTION_PRICE * sum(each.length for each in schedules)
    return Trial(candidate, endpoints, schedules, cycles, busiest, cost)

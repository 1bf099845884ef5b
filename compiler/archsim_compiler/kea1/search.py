"""Lowers and schedules a segment's candidate mappings, and judges them by the scheduler's model of time."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from archsim.plan import CompileOptions
from archsim_compiler.kea1.ladder import RUNGS, Candidate, Ladder, candidate_of
from archsim_compiler.kea1.lowering.lower import lower
from archsim_compiler.kea1.lowering.tasks import COMPUTE_UNITS, Buffer
from archsim_compiler.kea1.mapping.settings import Settings
from archsim_compiler.kea1.mapping.tiling import tile
from archsim_compiler.kea1.scheduling.schedule import Schedule, imem_shortage, schedule
from archsim_compiler.kea1.shortage import NoRoomError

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
    candidate: Candidate
    endpoints: dict[str, Buffer]
    schedules: list[Schedule]
    cycles: int
    busiest: float
    """Both as modelled: the whole, and the work of the busiest unit or port."""
    cost: float


def first_fit(ladder: Ladder, options: CompileOptions) -> Trial:
    fusion, best = ladder.fusion, _down_the_ladder(ladder, options)
    is_quick = sum(len(each.jobs) for each in best.schedules) <= _FEW_JOBS
    if is_quick and best.candidate.settings == RUNGS[0] and best.cycles > _DISAPPOINTING * best.busiest:
        for settings in _SECOND_OPINIONS:
            with suppress(NoRoomError):
                other = attempt(candidate_of(fusion, settings, tile(fusion, settings)), options)
                best = min(best, other, key=lambda trial: trial.cost)
    return best


def _down_the_ladder(ladder: Ladder, options: CompileOptions) -> Trial:
    while True:
        try:
            return attempt(ladder.candidate, options)
        except NoRoomError as error:
            shortage = error.with_traceback(None)  # which would keep all the tasks alive
        ladder.reject(shortage)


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
        schedules = []
        for each in schedule(tasks, machine, options, candidate.settings, budget):
            if each.length <= capacity and len(each.events) > machine.dispatch.events:
                layer = each.jobs[-1].kernel.name
                raise NoRoomError(layer, "the dispatcher", len(each.events), machine.dispatch.events, "events")
            schedules.append(each)
        longest = max(schedules, key=lambda each: each.length)
        if longest.length <= capacity:
            return _judged(candidate, endpoints, schedules)
        if budget and budget < capacity // 4:
            raise imem_shortage(longest.jobs[-1], longest.length, machine)
        budget = int(0.95 * budget * capacity / longest.length) if budget else roomy
        tasks, endpoints = lower(candidate.mapped)  # scheduling uses its tasks up


def _judged(candidate: Candidate, endpoints: dict[str, Buffer], schedules: list[Schedule]) -> Trial:
    jobs = [job for each in schedules for job in each.jobs]
    cycles = sum(max(job.retired for job in each.jobs) for each in schedules)
    traffic = sum(job.moved_bytes for job in jobs) / candidate.mapped.machine.roofs.dram_bytes_per_cycle
    busiest = max(traffic, *(sum(job.cycles for job in jobs if job.unit is unit) for unit in COMPUTE_UNITS))
    cost = cycles * (1 + _SPLIT_PRICE if len(schedules) > 1 else 1) + _TRAFFIC_PRICE * traffic
    cost += _INSTRUCTION_PRICE * sum(each.length for each in schedules)
    return Trial(candidate, endpoints, schedules, cycles, busiest, cost)

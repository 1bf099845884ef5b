"""Schedules tasks into programs that fit the instruction memory, and judges them by the scheduler's model of time."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from archsim.config.kea1 import Kea1
from archsim.plan import CompileOptions
from archsim_compiler.kea1.lowering.tasks import COMPUTE_UNITS, Buffer, Task
from archsim_compiler.kea1.mapping.settings import Settings
from archsim_compiler.kea1.scheduling.schedule import Schedule, imem_shortage, schedule
from archsim_compiler.kea1.shortage import NoRoomError

# So that a search does not buy a few cycles with much traffic, code or a second program.
_TRAFFIC_PRICE, _INSTRUCTION_PRICE, _SPLIT_PRICE = 0.03, 0.5, 0.01


class Fitted(NamedTuple):
    endpoints: dict[str, Buffer]
    schedules: list[Schedule]
    cycles: int
    busiest: float
    """Both as modelled: the whole, and the work of the busiest unit or port."""
    cost: float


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
def fit(
    lower: Callable[[], tuple[Sequence[Task], dict[str, Buffer]]],
    machine: Kea1,
    options: CompileOptions,
    settings: Settings,
) -> Fitted:
    """`lower` makes the tasks afresh, since scheduling uses them up. Raises NoRoomError."""
    capacity = machine.imem_instructions
    roomy = int(0.97 * capacity)
    tasks, endpoints = lower()
    rough_length = sum(job.count for task in tasks for job in task.jobs) + 3 * len(tasks)
    budget = None if rough_length < capacity else roomy
    while True:  # semaphores are counted only at the end, so an overlong program is cut again
        schedules = []
        for each in schedule(tasks, machine, options, settings, budget):
            if each.length <= capacity and len(each.events) > machine.dispatch.events:
                layer = each.jobs[-1].kernel.name
                raise NoRoomError(layer, "the dispatcher", len(each.events), machine.dispatch.events, "events")
            schedules.append(each)
        longest = max(schedules, key=lambda each: each.length)
        if longest.length <= capacity:
            return _judged(endpoints, schedules, machine)
        if budget and budget < capacity // 4:
            raise imem_shortage(longest.jobs[-1], longest.length, machine)
        budget = int(0.95 * budget * capacity / longest.length) if budget else roomy
        tasks, endpoints = lower()


def _judged(endpoints: dict[str, Buffer], schedules: list[Schedule], machine: Kea1) -> Fitted:
    jobs = [job for each in schedules for job in each.jobs]
    cycles = sum(max(job.retired for job in each.jobs) for each in schedules)
    traffic = sum(job.moved_bytes for job in jobs) / machine.roofs.dram_bytes_per_cycle
    busiest = max(traffic, *(sum(job.cycles for job in jobs if job.unit is unit) for unit in COMPUTE_UNITS))
    cost = cycles * (1 + _SPLIT_PRICE if len(schedules) > 1 else 1) + _TRAFFIC_PRICE * traffic
    cost += _INSTRUCTION_PRICE * sum(each.length for each in schedules)
    return Fitted(endpoints, schedules, cycles, busiest, cost)

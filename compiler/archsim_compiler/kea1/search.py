"""Runs passes 3 to 6: down a ladder of fallbacks until the segment fits, then on for a faster tiling."""

from collections.abc import Iterator
from typing import NamedTuple

from archsim.errors import CompileError
from archsim.plan import CompileOptions
from archsim_compiler.kea1 import emit
from archsim_compiler.kea1.chains import Flow
from archsim_compiler.kea1.estimates import Cut
from archsim_compiler.kea1.lowering import lower
from archsim_compiler.kea1.residency import NoRoomError
from archsim_compiler.kea1.schedule import schedule
from archsim_compiler.kea1.semaphores import Pair, synchronise
from archsim_compiler.kea1.tasks import Buffer, Job
from archsim_compiler.kea1.tiling import Settings, choose_cuts

_TRAFFIC_PRICE, _PROGRAM_PRICE = 0.03, 0.01


class Trial(NamedTuple):
    settings: Settings
    cuts: tuple[Cut, ...]
    endpoints: dict[str, Buffer]
    programs: list[tuple[list[Job], list[Pair]]]
    cycles: int
    """As modelled."""
    cost: float
    """The cycles, and a little for DRAM traffic and for each program."""


def attempt(flow: Flow, options: CompileOptions, settings: Settings, cuts: tuple[Cut, ...]) -> Trial:
    """Raises NoRoomError. Semaphores are counted only at the end, so an overlong program is cut again."""
    machine = flow.machine
    capacity = machine.imem_instructions
    tasks, endpoints = lower(flow, cuts, settings)
    least = sum(job.count for task in tasks for job in task.jobs) + 3 * len(tasks)
    budget = None if least < capacity else capacity
    while True:
        programs = [(jobs, synchronise(jobs)) for jobs in schedule(tasks, machine, options, settings, budget)]
        longest, jobs = max(((emit.length(*each), each[0]) for each in programs), key=lambda each: each[0])
        if longest <= capacity:
            break
        if budget and budget < capacity // 4:
            raise NoRoomError(jobs[-1].layer.name, "IMEM", 32 * longest, machine.imem.size)
        budget = int(0.95 * budget * capacity / longest) if budget else capacity
        tasks, endpoints = lower(flow, cuts, settings)
    for jobs, pairs in programs:
        if (events := len({(pair.producer.unit, pair.waiter) for pair in pairs})) > machine.dispatch.events:
            raise NoRoomError(
                jobs[-1].layer.name, "dispatch.events", events, machine.dispatch.events, "semaphores"
            )
    cycles = sum(max(job.retired for job in jobs) for jobs, _ in programs)
    traffic = (
        sum(job.moved_bytes for jobs, _ in programs for job in jobs) / machine.roofs.dram_bytes_per_cycle
    )
    cost = (cycles + _TRAFFIC_PRICE * traffic) * (1 + _PROGRAM_PRICE * (len(programs) > 1))
    return Trial(settings, cuts, endpoints, programs, cycles, cost)


def _ladder() -> Iterator[Settings]:
    yield Settings()
    for room in (1 / 2, 1 / 4, 1 / 16, 1 / 256):
        yield Settings(room=room, streams=False, engines=1 if room < 1 / 2 else 2)


def first_fit(flow: Flow, options: CompileOptions) -> Trial:
    for settings in _ladder():
        try:
            return attempt(flow, options, settings, choose_cuts(flow, settings))
        except NoRoomError as error:
            failure = error
    raise CompileError(f"{flow.segment.graph.name} does not fit {flow.machine.name}: {failure}.")

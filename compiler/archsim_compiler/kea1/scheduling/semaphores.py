"""The fewest SIGNAL and WAIT pairs that enforce every dependency between units.

Each ordered pair of units has its own event, so one waiter can never take another's count.
"""

from bisect import bisect_right
from collections.abc import Sequence
from operator import attrgetter, itemgetter
from typing import NamedTuple

from archsim.isa.kea1.op import Unit
from archsim_compiler.kea1.lowering.tasks import Job

_MARGINS = {Unit.MXU: 100, Unit.DWU: 100, Unit.VPU: 100, Unit.DMA0: 500, Unit.DMA1: 500}
"""For each unit, how much earlier than a waiter its job must be modelled to end to count as surely over."""
_START = attrgetter("start")


class Pair(NamedTuple):
    """A SIGNAL after `producer`, and a WAIT on `waiter` at `time`."""

    producer: Job
    waiter: Unit
    time: int


def synchronise(jobs: Sequence[Job]) -> list[Pair]:
    """Walk the jobs in time and skip what is already implied.

    Each unit has a vector clock: for every other unit, the position of the last job that it knows to be over.
    """
    ordered = sorted(jobs, key=_START)
    by_unit: list[list[Job]] = [[] for _ in Unit]
    for job in ordered:
        by_unit[job.unit].append(job)
    retirements = [[job.retired for job in own] for own in by_unit]
    position = {job: index for own in by_unit for index, job in enumerate(own)}
    needed = {earlier for job in jobs for earlier in job.after if earlier.unit is not job.unit}
    clocks = [[-1] * len(Unit) for _ in Unit]
    clock_after: dict[Job, list[int]] = {}
    pairs = []

    def await_all(unit: Unit, producers: Sequence[Job], time: int) -> None:
        clock = clocks[unit]
        unknown = [each for each in producers if each.unit is not unit and position[each] > clock[each.unit]]
        unknown.sort(key=_START, reverse=True)  # the latest may imply the others
        for producer in unknown:
            other = producer.unit
            if position[producer] <= clock[other]:
                continue
            # Aim at the newest job that is surely over too, which covers later needs at no cost in time.
            newest = bisect_right(retirements[other], time - _MARGINS[other]) - 1
            while newest > position[producer] and other is Unit.MXU and by_unit[other][newest] not in needed:
                newest -= 1  # a SIGNAL of its own would drain the array
            aimed = by_unit[other][max(newest, position[producer])]
            pairs.append(Pair(aimed, unit, time))
            clock = clocks[unit] = list(map(max, clock, clock_after[aimed]))

    # Of two waits in one cycle, that of an early LOAD_W comes first.
    waits = [(job.early_load.time, job, job.early_load) for job in ordered if job.early_load]
    for time, job, early in sorted([*waits, *((job.start, job, None) for job in ordered)], key=itemgetter(0)):
        if early:
            await_all(job.unit, early.after, time)
        else:
            await_all(job.unit, job.after, time)
            clock_after[job] = clocks[job.unit].copy()
            clock_after[job][job.unit] = position[job]
    return pairs

"""Pass 6: the fewest SIGNAL and WAIT pairs that enforce every dependency between units.

Each ordered pair of units has its own event, so one waiter can never take another's count.
"""

from bisect import bisect_right
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from archsim.isa.kea1.op import Unit
from archsim_compiler.kea1.lowering.tasks import Job

_MARGINS = (100, 100, 100, 500, 500)
"""For each unit, how much earlier than a waiter its job must be modelled to end to count as surely over."""
_START = attrgetter("start")


class Pair(NamedTuple):
    """A SIGNAL after `producer`, and a WAIT on `waiter` at `time`."""

    producer: Job
    waiter: Unit
    time: int


def synchronise(jobs: Sequence[Job]) -> list[Pair]:
    """Walk the jobs in time with a vector clock for each unit, and skip what is already implied."""
    ordered = sorted(jobs, key=_START)
    by_unit = [[job for job in ordered if job.unit is unit] for unit in Unit]
    retirements = [[job.retired for job in own] for own in by_unit]
    position = {job: index for own in by_unit for index, job in enumerate(own)}
    needed = {earlier for job in jobs for earlier in job.after if earlier.unit is not job.unit}
    clocks = [[-1] * len(Unit) for _ in Unit]
    clock_after: dict[Job, list[int]] = {}
    pairs = []

    def await_all(unit: Unit, producers: Sequence[Job], time: int) -> None:
        clock = clocks[unit]
        for producer in sorted(producers, key=_START, reverse=True):  # the latest may imply the others
            other = producer.unit
            if other is unit or position[producer] <= clock[other]:
                continue
            # Aim at the newest job that is surely over too, which covers later needs at no cost in time.
            newest = bisect_right(retirements[other], time - _MARGINS[other]) - 1
            while newest > position[producer] and other is Unit.MXU and by_unit[other][newest] not in needed:
                newest -= 1  # a SIGNAL of its own would drain the array
            aimed = by_unit[other][max(newest, position[producer])]
            pairs.append(Pair(aimed, unit, time))
            clock = clocks[unit] = list(map(max, clock, clock_after[aimed]))

    waits = [(job.start, 1, index) for index, job in enumerate(ordered)]
    waits += [(job.early_load[0], 0, index) for index, job in enumerate(ordered) if job.early_load]
    for time, is_whole, index in sorted(waits):
        job = ordered[index]
        if is_whole:
            await_all(job.unit, job.after, time)
            clock_after[job] = clocks[job.unit].copy()
            clock_after[job][job.unit] = position[job]
        elif job.early_load:
            await_all(job.unit, job.early_load[1], time)
    return pairs

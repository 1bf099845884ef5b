"""The front end: one instruction a cycle, in program order, into the units' queues."""

from collections.abc import Generator, Sequence

from simpy import Event

from archsim.isa.kea1.op import Unit
from archsim.kernel.events import Process
from archsim.units.queue import Queue
from archsim.units.steps import GIVE, NOT_YET, TAKE
from archsim.units.unit import Shared


class Dispatcher:
    """A full queue stalls it. It is the unit CTRL, and carries out that unit's instructions itself."""

    def __init__(self, queues: Sequence[Queue], shared: Shared) -> None:
        """`queues` are by unit id."""
        self.stall_cycles = 0
        self._queues = queues
        self._shared = shared

    def run(self, units: Sequence[int], entry_pc: int) -> Process:
        """`units` has the unit of each instruction."""
        dispatched, start = self._shared.log.dispatched, self._shared.log.start
        own_id = int(Unit.CTRL)
        entered = [0] * len(self._queues)
        cycle = 0
        for pc in range(entry_pc, len(units)):
            unit = units[pc]
            if unit == own_id:
                cycle = yield from self._carry_out(pc, cycle)
                continue
            queue = self._queues[unit]
            if entered[unit] >= queue.depth:  # there is room once the oldest entry has started
                oldest = queue.pcs[entered[unit] - queue.depth]
                if start[oldest] == NOT_YET:
                    yield queue.sleep()
                if start[oldest] > cycle:
                    self.stall_cycles += start[oldest] - cycle
                    cycle = start[oldest]
            entered[unit] += 1
            dispatched[pc] = cycle
            cycle += 1
            if queue.sleeper:
                queue.wake()

    def _carry_out(self, pc: int, cycle: int) -> Generator[Event, object, int]:
        """Returns the cycle of the next dispatch."""
        steps, log, semaphores = self._shared.steps, self._shared.log, self._shared.semaphores
        log.dispatched[pc] = cycle
        if steps.action[pc] is GIVE:
            semaphores[steps.event[pc]].give(steps.amount[pc], at=cycle + 1)  # the units have looked already
        elif steps.action[pc] is TAKE:
            cycle = yield from semaphores[steps.event[pc]].take(steps.amount[pc], at=cycle, rank=Unit.CTRL)
        log.start[pc] = log.free[pc] = cycle
        return cycle + max(steps.cycles[pc], 1)

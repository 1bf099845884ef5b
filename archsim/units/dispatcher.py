"""The front end: one instruction a cycle, in program order, into the units' queues."""

from collections.abc import Sequence

from archsim.kernel.events import Process
from archsim.units.queue import Queue
from archsim.units.semaphore import Semaphore
from archsim.units.steps import NOT_YET, SIGNAL, WAIT, WORK, Log, Step


class Dispatcher:
    """A full queue stalls it. It carries out the instructions addressed to `own_id` itself."""

    def __init__(self, own_id: int, queues: Sequence[Queue], semaphores: Sequence[Semaphore], log: Log) -> None:
        self.stall_cycles = 0
        self._id = own_id
        self._queues = queues
        self._semaphores = semaphores
        self._log = log

    def run(self, steps: Sequence[Step], units: Sequence[int], entry_pc: int) -> Process:
        dispatched, start, free = self._log.dispatched, self._log.start, self._log.free
        entered = [0] * len(self._queues)
        cycle = 0
        for pc in range(entry_pc, len(steps)):
            unit = units[pc]
            if unit == self._id:
                kind, first, amount, _, _ = steps[pc]
                dispatched[pc] = cycle
                if kind == SIGNAL:
                    self._semaphores[first].give(amount, at=cycle + 1)  # the units have looked already
                elif kind == WAIT:
                    cycle = yield from self._semaphores[first].take(amount, at=cycle, rank=unit)
                start[pc] = free[pc] = cycle
                cycle += max(first, 1) if kind == WORK else 1
                continue
            queue = self._queues[unit]
            if entered[unit] >= queue.depth:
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

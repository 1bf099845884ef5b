"""What the units of an NPU core have in common, and the process of the MXU, the DWU and the VPU."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from simpy import Environment

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.op import Op, Unit
from archsim.kernel.events import Process, now
from archsim.memory.scratchpad import Banks
from archsim.units.queue import Queue
from archsim.units.semaphore import Semaphore
from archsim.units.steps import GIVE, NOT_YET, TAKE, WORK, Log, Steps


class Shared(NamedTuple):
    """What all the units of one core reach."""

    env: Environment
    machine: Kea1
    steps: Steps
    log: Log
    semaphores: Sequence[Semaphore]
    banks: Banks | None
    """Of the scratchpads, where their conflicts are modelled."""


class QueuedUnit(ABC):
    """A unit behind an in-order queue. It starts at most one instruction a cycle."""

    instructions: ClassVar[tuple[Op, ...]]
    """Its own. Every unit also takes NOP, TRACE, SIGNAL and WAIT."""

    def __init__(self, unit: Unit, queue: Queue, shared: Shared) -> None:
        self.rank = int(unit)  # among the waiters on a semaphore
        self.queue = queue
        self.env, self.machine, self.steps, self.log, self.semaphores, self.banks = shared

    @property
    @abstractmethod
    def width(self) -> float:
        """Its peak, in MACs, elements or bytes a cycle."""

    @abstractmethod
    def run(self) -> Process:
        """Starts each instruction of its queue, and writes the cycles in the log."""


class ComputeUnit(QueuedUnit):
    """No other unit uses its resources, so each is just the cycle at which it falls free."""

    def run(self) -> Process:
        env, steps, log, queue = self.env, self.steps, self.log, self.queue
        free_at: defaultdict[int, int] = defaultdict(int)
        start = drained = 0  # this unit's own cycles, which may be ahead of the clock
        for pc in queue.pcs:
            if log.dispatched[pc] == NOT_YET:
                yield queue.sleep()
            if log.dispatched[pc] > start:  # here and below, a comparison is faster than a call of `max`
                start = log.dispatched[pc]
            start += 1
            action, cycles = steps.action[pc], steps.cycles[pc]
            if action is WORK:
                resource, other_resource = steps.resource[pc], steps.other_resource[pc]
                if free_at[resource] > start:
                    start = free_at[resource]
                if free_at[other_resource] > start:
                    start = free_at[other_resource]
                if self.banks:  # they are shared, so wait for the clock
                    yield env.timeout(start - now(env))
                    cycles = self.banks.claim(pc, start, cycles)
                free_at[resource] = free_at[other_resource] = start + cycles
                retired = start + cycles + steps.depth[pc]
                if retired > drained:
                    drained = retired
            elif action is GIVE:
                start = max(start, drained)
                self.semaphores[steps.event[pc]].give(steps.amount[pc], at=start)
            elif action is TAKE:
                start = yield from self.semaphores[steps.event[pc]].take(steps.amount[pc], start, self.rank)
            log.start[pc], log.free[pc] = start, start + cycles
            if queue.sleeper:
                queue.wake()

"""A unit behind an in-order queue: MXU, DWU, VPU or DMA engine."""

from collections import defaultdict
from collections.abc import Sequence

from simpy import Environment, Event

from archsim.kernel.events import Process, now
from archsim.memory.scratchpad import Banks
from archsim.units.dma import DmaEngine
from archsim.units.queue import Queue
from archsim.units.semaphore import Semaphore
from archsim.units.steps import NOT_YET, SIGNAL, TRANSFER, WAIT, WORK, Log, Step


def run_unit(
    env: Environment,
    rank: int,
    queue: Queue,
    steps: Sequence[Step],
    semaphores: Sequence[Semaphore],
    log: Log,
    engine: DmaEngine | None = None,
    banks: Banks | None = None,
) -> Process:
    """Start at most one instruction a cycle, each once the parts that it holds are free."""
    dispatched, started, free = log.dispatched, log.start, log.free
    free_at: defaultdict[int, int] = defaultdict(int)
    start = drained = 0
    in_flight: Event | None = None
    for pc in queue.pcs:
        if dispatched[pc] == NOT_YET:
            yield queue.sleep()
        start = (start if start > dispatched[pc] else dispatched[pc]) + 1  # `max` costs a call
        kind, first, second, part, other_part = steps[pc]
        if in_flight and kind in (WORK, TRANSFER, SIGNAL):  # a WAIT passes in the middle of a transfer
            drained = yield in_flight
            start, in_flight = max(start, drained), None
        if kind == WORK:
            start = max(start, free_at[part], free_at[other_part])
            if banks:  # they are shared, so wait for the clock
                yield env.timeout(start - now(env))
                first = banks.claim(pc, start, first)
            free[pc] = free_at[part] = free_at[other_part] = start + first
            if start + first + second > drained:
                drained = start + first + second
        elif kind == SIGNAL:
            free[pc] = start = max(start, drained)
            semaphores[first].give(second, at=start)
        elif kind == WAIT:
            free[pc] = start = yield from semaphores[first].take(second, at=start, rank=rank)
        elif kind == TRANSFER and engine:
            start = max(start, drained)
            in_flight = engine.transfer(pc, data_from=start + first, size=second, writes=bool(part))
        else:
            free[pc] = start
        started[pc] = start
        if queue.sleeper:
            queue.wake()
    if in_flight:
        yield in_flight

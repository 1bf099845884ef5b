"""A DMA engine: moves one transfer at a time between DRAM and a scratchpad.

    set-up: dma.setup_cycles, and dma.cycles_per_run for each run
    data:   DRAM ◀──▶ the port that all engines share ◀──▶ at most dma.bytes_per_cycle ◀──▶ SPM_A or SPM_W

An engine has no pipeline, and no energy of its own: DRAM and the scratchpads are charged for the bytes.
"""

from collections.abc import Callable, Generator, Iterator, Mapping
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np
from simpy import Event

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.arithmetic import Ints
from archsim.isa.kea1.fields import I32, U8, U16, U32, Address, Bytes, Count, Number, Operands, Space
from archsim.isa.kea1.op import Action, Columns, Fault, Op, Unit
from archsim.isa.kea1.storage import Dimension, Storage, Touch
from archsim.kernel.events import Process, now
from archsim.memory.lpddr import LpddrPort
from archsim.memory.port import SharedPort
from archsim.units.operands import scratchpad
from archsim.units.queue import Queue
from archsim.units.steps import GIVE, NOT_YET, TAKE, TRANSFER, WORK, Route
from archsim.units.unit import QueuedUnit, Shared


def transfer_bytes(operands: Operands[Ints]) -> Ints:
    return operands["len0"] * operands["n1"] * operands["n2"]


def overhead_cycles(operands: Operands[Ints], machine: Kea1) -> Ints:
    """What a transfer costs beside its bytes."""
    return machine.transfer_setup_cycles + machine.dma.cycles_per_run * operands["n1"] * operands["n2"]


class Transfer(Op):
    """Moves `n2` by `n1` runs of `len0` bytes. Each of its sides, `dram` and `spm`, has an address and two strides."""

    units = (Unit.DMA0, Unit.DMA1)
    fields: tuple[Number, ...] = (
        scratchpad("spm_space", bit=0),
        Address("dram_addr", U32, at=4, space=Space.DRAM),
        Address("spm_addr", U32, at=8, space="spm_space"),
        Bytes("len0", U16, at=12, least=1),
        Count("n1", U16, at=14),
        Count("n2", U8, at=3),
        Bytes("dram_s1", I32, at=16),
        Bytes("dram_s2", I32, at=20),
        Bytes("spm_s1", I32, at=24),
        Bytes("spm_s2", I32, at=28),
    )
    action = Action.TRANSFER

    def __init__(self, name: str, opcode: int, source: str, destination: str) -> None:
        super().__init__(name, opcode)
        self._source, self._destination = source, destination

    def faults(self, columns: Columns, machine: Kea1) -> Iterator[Fault]:
        for count, stride in (("n1", f"{self._destination}_s1"), ("n2", f"{self._destination}_s2")):
            on_itself = (columns.operands[count] > 1) & (columns.operands[stride] == 0)
            yield from columns.first_fault(stride, on_itself, "its runs would land on each other. Give it a stride.")

    def cycles(self, operands: Operands[Ints], machine: Kea1) -> Ints:
        return overhead_cycles(operands, machine)

    def footprint(self, operands: Operands[Ints], machine: Kea1) -> list[Touch[Ints]]:
        source, destination, run = self._source, self._destination, operands["len0"]
        return [
            self.reads(operands, f"{source}_addr", run, *_dimensions(operands, source)),
            self.writes(operands, f"{destination}_addr", run, *_dimensions(operands, destination)),
        ]

    def execute(self, operands: Operands[int], storage: Storage) -> None:
        source, destination = self.footprint(operands, storage.machine)
        storage.store(destination, storage.view(source))


def _dimensions(operands: Operands[Ints], side: str) -> tuple[Dimension[Ints], Dimension[Ints]]:
    return (operands["n1"], operands[f"{side}_s1"]), (operands["n2"], operands[f"{side}_s2"])


DMA_LD = Transfer("DMA_LD", opcode=0x10, source="dram", destination="spm")
DMA_ST = Transfer("DMA_ST", opcode=0x11, source="spm", destination="dram")


class DramLink(NamedTuple):
    """How one core's engines reach DRAM."""

    port: SharedPort | LpddrPort
    runs: Callable[[int], tuple[np.ndarray, int]]
    """For a pc: where each run of its transfer starts, and their length."""
    first_rank: int
    """At the port, the core's engines rank by their unit ids from here."""
    shared_port: SharedPort | None = None
    arrivals: Mapping[int, Event] = {}
    """By pc, and for all cores: when the bytes of a broadcast are in the shared memory."""


class DmaEngine(QueuedUnit):
    """A transfer is a process of its own, so the engine goes on through WAITs and TRACEs while the data moves."""

    instructions = (DMA_LD, DMA_ST)

    def __init__(self, unit: Unit, queue: Queue, shared: Shared, link: DramLink) -> None:
        super().__init__(unit, queue, shared)
        self._link = link
        self._limit = self.machine.engine_bytes_per_cycle

    @property
    def width(self) -> float:
        return self._limit

    def run(self) -> Process:
        env, steps, log, queue = self.env, self.steps, self.log, self.queue
        start = free_at = 0
        in_flight: Event | None = None
        for pc in queue.pcs:
            if log.dispatched[pc] == NOT_YET:
                yield queue.sleep()
            start = max(start, log.dispatched[pc]) + 1
            action = steps.action[pc]
            if action is TRANSFER or action is WORK or action is GIVE:  # these need the engine to be free
                if in_flight:
                    free_at = yield in_flight
                    in_flight = None
                start = max(start, free_at)
            if action is TRANSFER:
                in_flight = env.process(self._transfer(pc, data_from=start + steps.cycles[pc]))
            elif action is WORK:  # a NOP
                if self.banks:  # as any work does, which keeps the order in which units reach the banks
                    yield env.timeout(start - now(env))
                log.free[pc] = free_at = start + steps.cycles[pc]
            else:
                if action is GIVE:
                    self.semaphores[steps.event[pc]].give(steps.amount[pc], at=start)
                elif action is TAKE:
                    start = yield from self.semaphores[steps.event[pc]].take(steps.amount[pc], start, self.rank)
                log.free[pc] = start
            log.start[pc] = start
            if queue.sleeper:
                queue.wake()
        if in_flight:
            yield in_flight

    def _transfer(self, pc: int, data_from: int) -> Generator[Event, object, int]:
        """The data phase. Its value is the cycle in which the engine is free again."""
        env, link, size = self.env, self._link, self.steps.dram_bytes[pc]
        yield env.timeout(data_from - now(env))
        scratchpad_done = data_from
        if self.banks:
            scratchpad_done += self.banks.claim(pc, data_from, ceil(size / self._limit))
        route, rank = self.steps.route[pc], link.first_rank + self.rank
        if route == Route.DRAM or (route == Route.BROADCAST and not link.first_rank):
            writes = self.steps.writes_dram[pc]
            yield link.port.transfer(size, rank=rank, limit=self._limit, writes=writes, runs=partial(link.runs, pc))
            if route:
                link.arrivals[pc].succeed()
        elif route != Route.PRELOADED:
            assert link.shared_port
            if route == Route.BROADCAST:
                yield link.arrivals[pc]
            yield link.shared_port.transfer(size, rank=rank, limit=self._limit, writes=False)
        if scratchpad_done > now(env):
            yield env.timeout(scratchpad_done - now(env))
        self.log.free[pc] = now(env)
        return now(env)

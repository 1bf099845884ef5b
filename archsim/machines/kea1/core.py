"""One KEA-1 core: a dispatcher, MXU, DWU, VPU and DMA engines around semaphores."""

from typing import Any

import numpy as np
from simpy import Environment

from archsim.config.kea1 import Kea1
from archsim.isa.kea1 import costs
from archsim.isa.kea1 import table as isa
from archsim.isa.kea1.code import Code
from archsim.isa.kea1.program import Kea1Program
from archsim.isa.kea1.table import Unit
from archsim.units import steps
from archsim.units.dispatcher import Dispatcher
from archsim.units.dma import DmaEngine, Memory
from archsim.units.queue import Queue
from archsim.units.semaphore import Semaphore
from archsim.units.unit import run_unit

# The parts that an instruction can hold. Every unit has a body; the MXU's is its array.
_BODY, _WEIGHT_PORT, _FIRST_BANK = range(3)


class Core:
    def __init__(
        self, env: Environment, number: int, program: Kea1Program, machine: Kea1, work: list[steps.Step], memory: Memory
    ) -> None:
        self.log, self.banks = steps.Log.empty(len(program)), memory.banks
        self.semaphores = [Semaphore(env, isa.MOST_EVENT_COUNT) for _ in range(machine.dispatch.events)]
        units, entry_pc, queues, running = program.code.units, program.entry_pc, [], []
        for unit in isa.queued_units(machine):
            pcs = entry_pc + np.flatnonzero(units[entry_pc:] == unit)
            queues.append(queue := Queue(env, pcs.tolist(), machine.dispatch.queue_depth))
            rank = number * len(Unit) + unit
            engine = DmaEngine(env, memory, rank, machine.dma.bytes_per_cycle, self.log) if unit >= Unit.DMA0 else None
            running.append(run_unit(env, int(unit), queue, work, self.semaphores, self.log, engine, memory.banks))
        self.dispatcher = Dispatcher(int(Unit.CTRL), queues, self.semaphores, self.log)
        running.append(self.dispatcher.run(work, units.tolist(), entry_pc))
        self.started_all = env.all_of([env.process(each) for each in running])


def steps_of(code: Code, machine: Kea1) -> list[steps.Step]:
    table = np.zeros((5, len(code)), np.int64)
    for op, (pcs, o) in code.columns.items():
        occupancy = costs.OCCUPANCY[op](o, machine) if op in costs.OCCUPANCY else 0
        step: list[Any]
        match op:
            case isa.SIGNAL:
                step = [steps.SIGNAL, o["event"], o["inc"]]
            case isa.WAIT:
                step = [steps.WAIT, o["event"], o["threshold"]]
            case isa.TRACE | isa.HALT:
                step = [steps.MARK]
            case isa.DMA_LD | isa.DMA_ST:
                step = [steps.TRANSFER, occupancy, costs.dma_bytes(o), op is isa.DMA_ST]
            case _:
                part = _WEIGHT_PORT if op is isa.LOAD_W else _BODY
                bank = _FIRST_BANK + o["bank"] if "bank" in o else part
                step = [steps.WORK, occupancy, costs.depth(op, machine), part, bank]
        for row, values in enumerate(step):
            table[row, pcs] = values
    return list(zip(*table.tolist(), strict=True))

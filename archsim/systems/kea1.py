"""KEA-1: a dispatcher, MXU, DWU, VPU and DMA engines around semaphores and one DRAM port."""

from typing import Any

import numpy as np
from simpy import Environment

from archsim.config.kea1 import Kea1
from archsim.isa.kea1 import costs
from archsim.isa.kea1 import table as isa
from archsim.isa.kea1.code import Code
from archsim.isa.kea1.program import Kea1Program
from archsim.isa.kea1.table import Unit
from archsim.kernel.timeline import Timeline
from archsim.memory.port import SharedPort
from archsim.systems.kea1_record import Record
from archsim.units import steps
from archsim.units.dispatcher import Dispatcher
from archsim.units.dma import DmaEngine
from archsim.units.queue import Queue
from archsim.units.semaphore import Semaphore
from archsim.units.unit import run_unit

# The parts that an instruction can hold. Every unit has a core; the MXU's is its array.
_CORE, _WEIGHT_PORT, _FIRST_BANK = range(3)


def simulate(program: Kea1Program, machine: Kea1) -> Timeline:
    env = Environment()
    log = steps.Log.empty(len(program))
    port = SharedPort(env, machine.dram.bytes_per_cycle)
    semaphores = [Semaphore(env, isa.MOST_EVENT_COUNT) for _ in range(machine.dispatch.events)]
    program_steps, units, entry_pc = _steps(program.code, machine), program.code.units, program.entry_pc

    queues = []
    for unit in isa.queued_units(machine):
        pcs = entry_pc + np.flatnonzero(units[entry_pc:] == unit)
        queues.append(Queue(env, pcs.tolist(), machine.dispatch.queue_depth))
        engine = DmaEngine(env, port, unit, machine.dma.bytes_per_cycle, log) if unit >= Unit.DMA0 else None
        env.process(run_unit(int(unit), queues[-1], program_steps, semaphores, log, engine))
    dispatcher = Dispatcher(int(Unit.CTRL), queues, semaphores, log)
    env.process(dispatcher.run(program_steps, units.tolist(), entry_pc))
    env.run()

    return Record(program, machine, log).timeline(port.spans(), dispatcher.stall_cycles, semaphores)


def _steps(code: Code, machine: Kea1) -> list[steps.Step]:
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
                part = _WEIGHT_PORT if op is isa.LOAD_W else _CORE
                bank = _FIRST_BANK + o["bank"] if "bank" in o else part
                step = [steps.WORK, occupancy, costs.depth(op, machine), part, bank]
        for row, values in enumerate(step):
            table[row, pcs] = values
    return list(zip(*table.tolist(), strict=True))

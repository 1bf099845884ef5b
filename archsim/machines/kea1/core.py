"""One KEA-1 core, wired for timing.

dispatcher ──▶ a queue each ──▶ MXU, DWU, VPU, DMA0, DMA1 ◀──▶ semaphores
                                               └────┴──▶ DRAM port
"""

from collections.abc import Sequence

import numpy as np
from simpy import Environment

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.op import Unit, queued_units
from archsim.isa.kea1.program import Kea1Program
from archsim.memory.scratchpad import Banks
from archsim.units.dispatcher import Dispatcher
from archsim.units.dma import DmaEngine, DramLink
from archsim.units.dwu import Dwu
from archsim.units.mxu import Mxu
from archsim.units.progress import CORE_SIGNAL, CORE_WAIT, ProgressCounter
from archsim.units.queue import Queue
from archsim.units.semaphore import Semaphore
from archsim.units.steps import Log, Steps
from archsim.units.unit import ComputeUnit, QueuedUnit, Shared
from archsim.units.vpu import Vpu

COMPUTE_UNITS: dict[Unit, type[ComputeUnit]] = {Unit.MXU: Mxu, Unit.DWU: Dwu, Unit.VPU: Vpu}


def steps_of(program: Kea1Program, machine: Kea1, core: int) -> Steps:
    """With the counter that each instruction between cores names."""
    steps, first_counter = Steps.of(program.code, machine), machine.dispatch.events
    for pc, _ in program.code.of(CORE_SIGNAL).rows():
        steps.event[pc], steps.amount[pc] = first_counter + core, 1
    for pc, wait in program.code.of(CORE_WAIT).rows():
        steps.event[pc], steps.amount[pc] = first_counter + wait["core"], wait["count"]
    return steps


class Core:
    """Building it starts its processes."""

    def __init__(
        self,
        env: Environment,
        program: Kea1Program,
        machine: Kea1,
        steps: Steps,
        link: DramLink,
        banks: Banks | None,
        counters: Sequence[ProgressCounter],
    ) -> None:
        """The units know the `counters` of all cores as further semaphores, after the core's own."""
        self.steps = steps
        self.log, self.banks = Log.empty(len(program)), banks
        self.semaphores = [Semaphore(env) for _ in range(machine.dispatch.events)]
        shared = Shared(env, machine, steps, self.log, [*self.semaphores, *counters], banks)
        self.units: dict[Unit, QueuedUnit] = {}
        for unit in queued_units(machine):
            pcs = np.flatnonzero(program.code.units == unit)
            queue = Queue(env, pcs[pcs >= program.entry_pc].tolist(), machine.dispatch.queue_depth)
            if unit in COMPUTE_UNITS:
                self.units[unit] = COMPUTE_UNITS[unit](unit, queue, shared)
            else:
                self.units[unit] = DmaEngine(unit, queue, shared, link)
        self.dispatcher = Dispatcher([each.queue for each in self.units.values()], shared)
        processes = [env.process(each.run()) for each in self.units.values()]
        processes.append(env.process(self.dispatcher.run(program.code.units.tolist(), program.entry_pc)))
        self.started_all = env.all_of(processes)

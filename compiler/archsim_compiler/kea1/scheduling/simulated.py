"""The simulator as the judge of a search. The scheduler's own model of time knows nothing of DRAM's rows."""

from collections.abc import Sequence

from archsim import _registry
from archsim.config.kea1 import Kea1
from archsim.errors import InputError
from archsim.plan import Compiled
from archsim_compiler.kea1.lowering.tasks import Buffer
from archsim_compiler.kea1.scheduling.emit import Segment, emit
from archsim_compiler.kea1.scheduling.schedule import Schedule

_FOREVER = 2**50


def simulated_cycles(segment: Segment, ends: dict[str, Buffer], schedules: Sequence[Schedule], machine: Kea1) -> int:
    """With DRAM to itself. What passes a limit of the simulator counts as slower than all else."""
    target, programs = _registry.target(machine.kind), emit(segment, ends, schedules, machine)
    try:
        target.check(Compiled(segment.graph.name, machine, tuple(programs), (), (), ()), machine)
    except InputError:
        return _FOREVER + sum(map(len, programs))
    alone = machine.model_copy(update={"background": None})
    return sum(target.simulate(program, alone).ticks for program in programs)

"""The counters by which cores wait for each other.

Each core has one. CORE_SIGNAL adds 1 to its own, and CORE_WAIT blocks a unit until another core's has reached a
count. Nothing is subtracted, so any number of units may wait for the same signal.
"""

from collections.abc import Generator

from simpy import Environment, Event

from archsim.isa.kea1.fields import U8, U32, Number
from archsim.isa.kea1.op import Action, Op, Unit
from archsim.units.semaphore import Semaphore


class _CoreSignal(Op):
    """Only the dispatcher sends it, so a core's signals are in the order of its program."""

    units = (Unit.CTRL,)
    fields = (Number("tag", U32, at=4),)
    action = Action.GIVE


class _CoreWait(Op):
    units = tuple(Unit)
    fields = (Number("core", U8, at=3, below="cores"), Number("count", U32, at=4, least=1))
    action = Action.TAKE


CORE_SIGNAL = _CoreSignal("CORE_SIGNAL", opcode=0x05)
CORE_WAIT = _CoreWait("CORE_WAIT", opcode=0x06)


class ProgressCounter(Semaphore):
    instructions = (CORE_SIGNAL, CORE_WAIT)

    def __init__(self, env: Environment, latency_cycles: int) -> None:
        super().__init__(env)
        self._latency_cycles = latency_cycles

    def give(self, amount: int, at: int) -> None:
        super().give(amount, at + self._latency_cycles)

    def take(self, amount: int, at: int, rank: int) -> Generator[Event, object, int]:
        cycle = yield from super().take(amount, at, rank)
        self.count += amount
        return cycle

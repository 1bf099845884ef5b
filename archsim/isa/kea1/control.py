"""The instructions that shape a program and belong to no one unit."""

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.arithmetic import Ints
from archsim.isa.kea1.fields import U8, U32, Choice, Number, Operands
from archsim.isa.kea1.op import Action, Op, Unit

MARKER, BEGIN, END = range(3)
"""The kinds of TRACE."""


class _Nop(Op):
    """Holds its unit's datapath. On CTRL it delays dispatch."""

    units = tuple(Unit)
    fields = (Number("cycles", U32, at=4),)

    def cycles(self, operands: Operands[Ints], machine: Kea1) -> Ints:
        return operands["cycles"]


class _Halt(Op):
    """Ends dispatch. It is the last instruction of every program."""

    units = (Unit.CTRL,)
    fields = (Number("exit_code", U32, at=4),)
    action = Action.PASS


class _Trace(Op):
    """Begins or ends a region of the timeline."""

    units = tuple(Unit)
    fields = (
        Choice("kind", U8, at=2, spellings=("marker", "begin", "end")),
        Number("tag", U32, at=4),
        Number("payload", U32, at=8),
    )
    action = Action.PASS


NOP = _Nop("NOP", opcode=0x00)
HALT = _Halt("HALT", opcode=0x01)
TRACE = _Trace("TRACE", opcode=0x04)

INSTRUCTIONS = (NOP, HALT, TRACE)

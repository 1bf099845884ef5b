"""The one definition of an instruction, and the units that run instructions."""

from collections.abc import Iterator, Sequence
from enum import Enum, IntEnum, auto
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from archsim.config.energy import EnergyTable
from archsim.config.kea1 import Kea1
from archsim.isa.kea1.arithmetic import Ints
from archsim.isa.kea1.fields import Address, Number, Operands, Space
from archsim.isa.kea1.storage import ONCE, Dimension, Storage, Touch

if TYPE_CHECKING:
    from archsim.isa.kea1.code import Code

ARCH, ISA_REVISION = "KEA-1", 1

DATAPATH = 0
"""The resource that every unit has. A unit with more numbers the others from 1."""


class Unit(IntEnum):
    MXU = 0
    DWU = 1
    VPU = 2
    DMA0 = 3
    DMA1 = 4
    CTRL = 5


def queued_units(machine: Kea1) -> list[Unit]:
    """The units that this machine has behind queues: all but the dispatcher, CTRL."""
    engines = [Unit.DMA0, Unit.DMA1][: machine.dma.engines]
    return [Unit.MXU, Unit.DWU, Unit.VPU, *engines]


class Action(Enum):
    """What a unit does with the instruction at the head of its queue."""

    WORK = auto()  # holds resources of the unit for some cycles
    TRANSFER = auto()  # sets up for some cycles, and then moves bytes through the DRAM port
    GIVE = auto()  # adds to a semaphore
    TAKE = auto()  # subtracts from a semaphore
    PASS = auto()  # uses its turn and no more


class Fault(NamedTuple):
    """A broken rule. The text continues a sentence that names the instruction."""

    pc: int
    text: str


class Columns(NamedTuple):
    """All of a program's instructions of one opcode."""

    pcs: np.ndarray
    operands: dict[str, np.ndarray]

    def rows(self) -> Iterator[tuple[int, dict[str, int]]]:
        """The pc and the operands of each."""
        rows = zip(*(column.tolist() for column in self.operands.values()), strict=True)
        for pc, row in zip(self.pcs.tolist(), rows, strict=True):
            yield pc, dict(zip(self.operands, row, strict=True))

    def first_fault(self, field: str, broken: np.ndarray, reason: str) -> Iterator[Fault]:
        """Blames `field` of the first instruction that is `broken`, if any is."""
        for index in np.flatnonzero(broken)[:1]:
            yield Fault(int(self.pcs[index]), f"has {field}={self.operands[field][index]}, but {reason}")


class Revisit(NamedTuple):
    """Bytes of a memory that each instruction reads and writes beyond the once that its footprint shows."""

    space: Space
    read_bytes: np.ndarray | int
    written_bytes: np.ndarray | int


class Op:
    """All that is known of an instruction. A subclass overrides what applies to it.

    The assembler and the 32-byte words read `fields`, the validator `faults`, the units and the compiler `cycles`,
    and the race check and the memories' energy `footprint`. The methods that take `Operands[Ints]` serve one
    instruction and whole columns alike, so they use integer operators and do not branch on an operand.
    """

    units: tuple[Unit, ...]
    fields: tuple[Number, ...]
    """In the order in which assembly prints them."""
    action = Action.WORK

    def __init__(self, name: str, opcode: int) -> None:
        self.name = name
        self.opcode = opcode

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        """Instructions are compared by identity, so a pickle refers to the module's constant of this name."""
        return self.name

    @cached_property
    def field(self) -> dict[str, Number]:
        return {field.name: field for field in self.fields}

    @cached_property
    def addresses(self) -> dict[str, Address]:
        return {field.name: field for field in self.fields if isinstance(field, Address)}

    def faults(self, columns: Columns, machine: Kea1) -> Iterator[Fault]:
        """By the rules that relate its operands. Each field states its own limits."""
        yield from ()

    def faults_of_order(self, code: "Code") -> Iterator[Fault]:
        """By the rules that relate it to other instructions. All operands are within their limits by now."""
        yield from ()

    def holds(self, operands: Operands[Ints]) -> tuple[Ints | int, Ints | int]:
        """The two resources of its unit that it needs to itself, which may be one and the same."""
        return DATAPATH, DATAPATH

    def cycles(self, operands: Operands[Ints], machine: Kea1) -> Ints | int:
        """How long it holds them. For a transfer this is the set-up, since the port decides the rest."""
        return 0

    def depth(self, machine: Kea1) -> int:
        """The cycles from freeing them until it retires."""
        return 0

    def footprint(self, operands: Operands[Ints], machine: Kea1) -> Sequence[Touch[Ints]]:
        """The memory that it reads and writes."""
        return ()

    def revisits(self, operands: Operands[np.ndarray], machine: Kea1) -> Sequence[Revisit]:
        """For the memories' energy."""
        return ()

    def macs(self, code: "Code", machine: Kea1, entry_pc: int) -> np.ndarray | int:
        """The useful multiply-accumulates of each of its instructions in `code`."""
        return 0

    def picojoules(self, operands: Operands[np.ndarray], macs: np.ndarray, table: EnergyTable) -> np.ndarray | float:
        """The energy of its unit's logic. That of the memories follows from its footprint."""
        return 0.0

    def execute(self, operands: Operands[int], storage: Storage) -> None:
        """Its effect on values."""

    def reads(
        self,
        operands: Operands[Ints],
        field: str,
        run: Ints | int,
        inner: Dimension[Ints] = ONCE,
        outer: Dimension[Ints] = ONCE,
        *,
        offset: Ints | int = 0,
        when: Ints | int = True,
    ) -> Touch[Ints]:
        """For a footprint: reads from `offset` past the address in `field`."""
        space = self.addresses[field].space_in(operands)
        return Touch(space, operands[field] + offset, run, inner, outer, when, False)

    def writes(
        self,
        operands: Operands[Ints],
        field: str,
        run: Ints | int,
        inner: Dimension[Ints] = ONCE,
        outer: Dimension[Ints] = ONCE,
        *,
        adds: Ints | int = False,
    ) -> Touch[Ints]:
        """For a footprint: writes from the address in `field`, or `adds` to what is there."""
        space = self.addresses[field].space_in(operands)
        return Touch(space, operands[field], run, inner, outer, adds, True)


class WideOp(Op):
    """An instruction of our own, which does not fit KEA-1's 32-byte words."""


class GeneralOp(WideOp):
    """An instruction that only a machine with `vpu.general` has."""

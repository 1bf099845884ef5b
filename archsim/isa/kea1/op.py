"""What every KEA-1 instruction has, and the units that run them."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.fields import Number, Operands


class Unit(IntEnum):
    MXU = 0
    DWU = 1
    VPU = 2
    DMA0 = 3
    DMA1 = 4
    CTRL = 5


def queued_units(machine: Kea1) -> list[Unit]:
    return list(Unit)[: Unit.DMA0 + machine.dma.engines]


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    code: int
    units: tuple[Unit, ...]
    fields: tuple[Number, ...]
    """In the order in which assembly prints them."""

    @cached_property
    def field(self) -> dict[str, Number]:
        return {field.name: field for field in self.fields}

    def cycles(self, operands: Operands, machine: Kea1) -> int:
        from archsim.isa.kea1.costs import OCCUPANCY

        return OCCUPANCY[self](operands, machine)

    def depth(self, machine: Kea1) -> int:
        from archsim.isa.kea1.costs import depth

        return depth(self, machine)

    def __repr__(self) -> str:
        return self.name

"""A program's instructions, held as columns so that NumPy can work on all those of one opcode at once."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from archsim.isa.kea1 import wide, words
from archsim.isa.kea1.fields import Operands
from archsim.isa.kea1.op import Columns, Op, Unit, WideOp


class Instruction(NamedTuple):
    unit: Unit
    op: Op
    operands: dict[str, int]


@dataclass(frozen=True, eq=False)
class Code:
    """Operands are 64-bit integers here, however narrow their fields are in a word."""

    units: np.ndarray
    """The unit of each instruction, by pc."""
    columns: Mapping[Op, Columns]
    """For each opcode that occurs."""

    @staticmethod
    def from_instructions(instructions: Iterable[tuple[int, Op, Operands[int]]]) -> "Code":
        units = []
        pcs_of: defaultdict[Op, list[int]] = defaultdict(list)
        operands_of: defaultdict[Op, list[Operands[int]]] = defaultdict(list)
        for pc, (unit, op, operands) in enumerate(instructions):
            units.append(unit)
            pcs_of[op].append(pc)
            operands_of[op].append(operands)
        columns = {}
        for op, pcs in pcs_of.items():
            in_field_order = itemgetter(*op.field)
            rows = np.array(list(map(in_field_order, operands_of[op])), np.int64).reshape(len(pcs), -1)
            columns[op] = Columns(np.array(pcs), dict(zip(op.field, rows.T.copy(), strict=True)))
        return Code(np.array(units, np.uint8), columns)

    def __len__(self) -> int:
        return len(self.units)

    def part(self, start: int, stop: int) -> "Code":
        """These instructions, with their pcs counted from 0."""
        columns = {}
        for op, (pcs, operands) in self.columns.items():
            own = slice(*np.searchsorted(pcs, [start, stop]))
            if len(pcs[own]):
                columns[op] = Columns(pcs[own] - start, {name: values[own] for name, values in operands.items()})
        return Code(self.units[start:stop], columns)

    def of(self, op: Op) -> Columns:
        nothing = np.zeros(0, np.int64)
        return self.columns.get(op) or Columns(nothing, dict.fromkeys(op.field, nothing))

    def op_at(self, pc: int) -> Op:
        return next(op for op, columns in self.columns.items() if pc in columns.pcs)

    def by_pc(self, figure: Callable[[Op, Operands[np.ndarray]], object], dtype: type = np.int64) -> np.ndarray:
        """A figure for each instruction, from a function that gives it for all those of one opcode."""
        figures: np.ndarray = np.zeros(len(self), dtype)
        for op, (pcs, operands) in self.columns.items():
            figures[pcs] = figure(op, operands)
        return figures

    def instructions(self) -> list[Instruction]:
        units = list(map(Unit, self.units.tolist()))
        by_pc: dict[int, Instruction] = {}
        for op, columns in self.columns.items():
            by_pc |= {pc: Instruction(units[pc], op, operands) for pc, operands in columns.rows()}
        return [by_pc[pc] for pc in range(len(self))]

    @cached_property
    def fits_words(self) -> bool:
        return not (any(isinstance(op, WideOp) for op in self.columns) or words.overflows(self.columns))

    def to_bytes(self) -> bytes:
        """As 32-byte words."""
        return words.encode(self.units, self.columns).tobytes()

    @cached_property
    def checksum(self) -> int:
        """What a program's metadata keeps, to tell whether the code was edited since."""
        return zlib.crc32(self.to_bytes() if self.fits_words else wide.encode(self.units, self.columns))

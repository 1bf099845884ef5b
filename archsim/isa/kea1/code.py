"""Machine code, encoded and decoded a whole column at a time."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from archsim.config.kea1 import INSTRUCTION_BYTES
from archsim.isa.kea1.table import OPS, Op, Unit


class Instruction(NamedTuple):
    unit: Unit
    op: Op
    operands: dict[str, int]


class Columns(NamedTuple):
    """All the instructions of one opcode."""

    pcs: np.ndarray
    operands: dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Code:
    words: np.ndarray
    """A row of bytes for each instruction."""

    @staticmethod
    def from_instructions(instructions: Iterable[tuple[int, Op, dict[str, int]]]) -> "Code":
        return encode(instructions)

    def __len__(self) -> int:
        return len(self.words)

    @property
    def opcodes(self) -> np.ndarray:
        return self.words[:, 0]

    @property
    def units(self) -> np.ndarray:
        return self.words[:, 1]

    @cached_property
    def columns(self) -> dict[Op, Columns]:
        """The decoded operands of each opcode that occurs."""
        found = {}
        for op in OPS:
            if len(pcs := np.flatnonzero(self.opcodes == op.code)):
                words = self.words[pcs]
                found[op] = Columns(pcs, {field.name: field.read(words) for field in op.fields})
        return found

    def of(self, op: Op) -> Columns:
        nothing = np.zeros(0, np.int64)
        return self.columns.get(op) or Columns(nothing, dict.fromkeys(op.field, nothing))

    def instructions(self) -> list[Instruction]:
        by_pc = {}
        every_unit = list(Unit)
        for op, (pcs, operands) in self.columns.items():
            rows = zip(*(column.tolist() for column in operands.values()), strict=True)
            for pc, unit, row in zip(pcs.tolist(), self.units[pcs].tolist(), rows, strict=True):
                by_pc[pc] = Instruction(every_unit[unit], op, dict(zip(operands, row, strict=True)))
        return [by_pc[pc] for pc in range(len(self))]


def encode_columns(op: Op, units: np.ndarray, operands: dict[str, np.ndarray]) -> np.ndarray:
    words = np.zeros((len(units), INSTRUCTION_BYTES), np.uint8)
    words[:, 0], words[:, 1] = op.code, units
    for field in op.fields:
        values = operands[field.name]
        if values.min() < field.range.start or values.max() >= field.range.stop:
            raise OverflowError(f"{op.name} cannot encode {field.name}={max(values.tolist(), key=abs)}")
        field.write(words, values)
    return words


def encode(instructions: Iterable[tuple[int, Op, dict[str, int]]]) -> Code:
    listed = list(instructions)
    pcs_of: dict[Op, list[int]] = {}
    for pc, (_, op, _) in enumerate(listed):
        pcs_of.setdefault(op, []).append(pc)
    units = np.array([unit for unit, _, _ in listed], np.uint8)
    words = np.zeros((len(listed), INSTRUCTION_BYTES), np.uint8)
    for op, pcs in pcs_of.items():
        values = itemgetter(*op.field)
        table = np.array([values(listed[pc][2]) for pc in pcs], np.int64).reshape(len(pcs), -1)
        words[pcs] = encode_columns(op, units[pcs], dict(zip(op.field, table.T, strict=True)))
    return Code(words)

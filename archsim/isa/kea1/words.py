"""KEA-1's 32-byte instruction words: the form of the code in a .keaf of version 1. Nothing runs from them."""

from collections.abc import Iterable, Mapping

import numpy as np

from archsim.config.kea1 import INSTRUCTION_BYTES
from archsim.errors import InputError
from archsim.isa.kea1.op import ARCH, Columns, Op, Unit, WideOp

_OPCODE_AT, _UNIT_AT = 0, 1


def overflows(columns: Mapping[Op, Columns]) -> bool:
    """Whether an operand of one of KEA-1's own instructions is too large for its field."""
    return any(_overflow(op, own) for op, own in columns.items() if not isinstance(op, WideOp))


def _overflow(op: Op, columns: Columns) -> str | None:
    for field in op.fields:
        values = columns.operands[field.name]
        if values.min() < field.range.start or values.max() >= field.range.stop:
            return f"{op.name} cannot encode {field.name}={max(values.tolist(), key=abs)}"
    return None


def encode(units: np.ndarray, columns: Mapping[Op, Columns]) -> np.ndarray:
    """A row of bytes for each instruction."""
    words = np.zeros((len(units), INSTRUCTION_BYTES), np.uint8)
    for op, (pcs, operands) in columns.items():
        if cause := _overflow(op, columns[op]):
            raise OverflowError(cause)
        words[pcs] = _words_of(op, units[pcs], operands)
    return words


def decode(words: np.ndarray, ops: Iterable[Op], origin: str) -> tuple[np.ndarray, dict[Op, Columns]]:
    """The reverse of `encode`. It refuses bytes that none of `ops` encodes to."""
    units, columns = words[:, _UNIT_AT], {}
    is_sound = np.zeros(len(words), bool)
    for op in ops:
        pcs = np.flatnonzero(words[:, _OPCODE_AT] == op.opcode)
        if not len(pcs) or isinstance(op, WideOp):
            continue
        own = words[pcs]
        operands = {field.name: field.read(own) for field in op.fields}
        columns[op] = Columns(pcs, operands)
        no_stray_bits = (_words_of(op, units[pcs], operands) == own).all(axis=1)
        known_values = np.all([operands[field.name] < field.range.stop for field in op.fields], axis=0)
        is_sound[pcs] = no_stray_bits & known_values & (units[pcs] < len(Unit))
    if not is_sound.all():
        pc = int(is_sound.argmin())
        raise InputError(
            f"{origin}: the bytes at pc {pc} ({words[pc, :4].tobytes().hex(' ')} ...) are not a "
            f"{ARCH} instruction. Assemble or compile the program again."
        )
    return units, columns


def _words_of(op: Op, units: np.ndarray, operands: Mapping[str, np.ndarray]) -> np.ndarray:
    words = np.zeros((len(units), INSTRUCTION_BYTES), np.uint8)
    words[:, _OPCODE_AT] = op.opcode
    words[:, _UNIT_AT] = units
    for field in op.fields:
        field.write(words, operands[field.name])
    return words

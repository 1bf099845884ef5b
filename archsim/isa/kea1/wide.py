"""The form of the code in a .keaf of version 2, for programs that KEA-1's 32-byte words cannot hold.

A line of JSON lists each kind of instruction that occurs, with its count and the names of its fields. For each kind in
turn there follow columns of that many little-endian 64-bit integers: the pcs, the units, and then each field.
"""

import json
from collections.abc import Iterable, Mapping

import numpy as np
from pydantic import PositiveInt, TypeAdapter

from archsim.isa.kea1.fields import I64
from archsim.isa.kea1.op import Columns, Op, Unit

_Index = list[tuple[str, PositiveInt, list[str]]]


def encode(units: np.ndarray, columns: Mapping[Op, Columns]) -> bytes:
    index, tables = [], []
    for op in sorted(columns, key=lambda op: op.opcode):
        pcs, operands = columns[op]
        index.append((op.name, len(pcs), list(op.field)))
        tables.append(np.array([pcs, units[pcs], *(operands[name] for name in op.field)], I64).tobytes())
    return b"".join([json.dumps(index, separators=(",", ":")).encode(), b"\n", *tables])


def decode(data: bytes, ops: Iterable[Op]) -> tuple[np.ndarray, dict[Op, Columns]]:
    """The reverse of `encode`. A ValueError continues the sentence "the code ..."."""
    line, _, numbers = data.partition(b"\n")
    try:
        index = TypeAdapter(_Index).validate_json(line)
    except ValueError:
        raise ValueError("has a malformed list of instructions") from None
    sizes = [count * (2 + len(names)) for _, count, names in index]
    if sum(sizes) * I64.itemsize != len(numbers):
        raise ValueError("is not as long as its list of instructions says")
    by_name, columns = {op.name: op for op in ops}, dict[Op, Columns]()
    units = np.full(sum(count for _, count, _ in index), -1)
    tables = np.split(np.frombuffer(numbers, I64), np.cumsum(sizes, dtype=np.int64))
    for (name, count, names), table in zip(index, tables, strict=False):
        if (op := by_name.get(name)) is None or op in columns or names != list(op.field):
            raise ValueError(f"has an instruction {name[:40]!r} that this archsim does not know in that form")
        pcs, own_units, *operands = table.reshape(-1, count)
        if pcs.min() < 0 or pcs.max() >= len(units) or (np.diff(pcs) <= 0).any():
            raise ValueError(f"has a {name} at a pc that is out of place")
        units[pcs], columns[op] = own_units, Columns(pcs, dict(zip(names, operands, strict=True)))
        _check_fields(op, columns[op])
    if (unknown := (units < 0) | (units >= len(Unit))).any():
        raise ValueError(f"has no instruction of a known unit at pc {unknown.argmax()}")
    return units.astype(np.uint8), columns


def _check_fields(op: Op, columns: Columns) -> None:
    for field in op.fields:
        values, allowed = columns.operands[field.name], field.wide_range
        if (outside := (values < allowed[0]) | (values > allowed[-1])).any():
            at = outside.argmax()
            raise ValueError(f"has {field.name}={values[at]} in the {op.name} at pc {columns.pcs[at]}, out of range")

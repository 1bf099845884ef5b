"""The ops of an XDNA2 dispatch, and what each asks of the machine."""

import re
from math import ceil
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from archsim.config.machine import Section
from archsim.config.quantities import AnyCase, Count, Size, Whole
from archsim.config.xdna2 import Access, Xdna2

VALUE_BYTES, SUM_BYTES = 2, 4

_Extent = Annotated[Whole, Field(ge=1, le=2**40)]
Tile = Annotated[
    tuple[Count, Count, Count],
    BeforeValidator(lambda text: re.split(r"\s*[x,]\s*", text.lower().strip()) if isinstance(text, str) else text),
]
Kind = Literal["gemm", "gemv", "attend", "transpose", "add", "mul", "gelu", "norm", "copy", "softmax", "move"]

_KEYS = {
    "gemm": (
        {"m", "k", "n"},
        {"tile", "weight_bits", "resident_weights", "input_on_chip", "output_on_chip", "piece_rows", "heads"},
    ),
    "gemv": ({"k", "n"}, {"m", "weight_bits", "resident_weights"}),
    "attend": ({"k", "n"}, {"m", "heads"}),
    "move": ({"bytes"}, {"macs"}),
}
"""For each kind the keys that it needs, and those that it may have. Other kinds need `n`."""
_ALWAYS = {"kind", "name", "kernel", "columns", "access", "repeat"}


class Op(Section):
    """A product takes `heads` times an m by k input to m by n outputs. Other kinds work on `n` values."""

    kind: Annotated[Kind, AnyCase]
    name: str = ""
    kernel: str = ""
    """Sets apart ops that are otherwise alike, and would share a kernel."""
    m: _Extent = 1
    k: _Extent = 1
    n: _Extent = 1
    heads: _Extent = 1
    tile: Tile = (32, 32, 32)
    weight_bits: Annotated[float, Field(ge=1, le=32)] = 16
    resident_weights: bool = False
    input_on_chip: bool = False
    output_on_chip: bool = False
    piece_rows: Count | None = None
    bytes: Annotated[Size, Field(ge=0, le=2**50)] = 0
    macs: Annotated[Whole, Field(ge=0, le=2**56)] = 0
    columns: Count | None = None
    access: Annotated[Access | None, AnyCase] = None
    repeat: Count = 1

    @model_validator(mode="after")
    def _has_its_keys(self) -> Self:
        needed, optional = _KEYS.get(self.kind, ({"n"}, set()))
        if missing := sorted(needed - self.model_fields_set):
            raise ValueError(f"an op of kind {self.kind} needs {' and '.join(missing)}")
        if unused := sorted(self.model_fields_set - needed - optional - _ALWAYS):
            raise ValueError(f"an op of kind {self.kind} takes no {unused[0]}. Remove it")
        return self

    @property
    def layer(self) -> str:
        return self.name or self.kind

    @property
    def weight_bytes(self) -> int:
        return ceil(self.heads * self.k * self.n * self.weight_bits / 8)

    @property
    def kernel_key(self) -> tuple[Any, ...]:
        return self.kind, self.kernel, self.m, self.k, self.n, self.heads, self.bytes


class Work(NamedTuple):
    read_bytes: int
    written_bytes: int
    macs: int
    columns: int
    tiles: int
    """Of each column."""
    access: Access
    weight_bytes: int = 0
    """Read once: the least that the op could fetch of them."""


def work_of(op: Op, machine: Xdna2) -> Work:
    work = _usual_work(op, machine)
    return work._replace(columns=op.columns or work.columns, access=op.access or work.access)


def _usual_work(op: Op, machine: Xdna2) -> Work:
    columns, rows = machine.array.columns, op.heads * op.m
    macs, weights, vector = rows * op.k * op.n, 0 if op.resident_weights else op.weight_bytes, VALUE_BYTES * op.n
    inputs = VALUE_BYTES * rows * op.k
    match op.kind:
        case "gemm":  # the array covers a block of outputs at a time, and reads both operands again for each
            (m, _, n), tiles = op.tile, machine.array.tiles_per_column
            read = weights * ceil(op.m / min(tiles * m, op.piece_rows or op.m))
            read += 0 if op.input_on_chip else inputs * ceil(op.n / (columns * n))
            written = 0 if op.output_on_chip else SUM_BYTES * rows * op.n
            access: Access = "wide" if n >= machine.fabric.wide_from else "narrow"
            return Work(read, written, macs, columns, tiles, access, weights)
        case "gemv":
            return Work(weights + inputs, rows * vector, macs, columns, 1, "stream", weights)
        case "attend":
            return Work(weights + inputs, rows * vector, macs, columns, 1, "strided")
        case "transpose":
            return Work(vector, vector, 0, min(machine.kernels.transpose_columns, columns), 1, "strided")
        case "add" | "mul":
            return Work(2 * vector, vector, 0, columns, 1, "stream")
        case "move":
            return Work(op.bytes, 0, op.macs, columns, machine.array.tiles_per_column, "stream")
    return Work(vector, vector, 0, columns if op.kind == "gelu" else 1, 1, "stream")


def l1_bytes(op: Op) -> int:
    """Both inputs of a GEMM's tile are double-buffered; its sums are not."""
    m, k, n = op.tile
    return 2 * (VALUE_BYTES * m * k + ceil(k * n * op.weight_bits / 8)) + SUM_BYTES * m * n

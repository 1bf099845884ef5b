"""The ops of an XDNA2 dispatch, and what each asks of the machine."""

import re
from math import ceil
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from archsim.config.machine import Section
from archsim.config.quantities import AnyCase, Count, Size, ValueBits, Whole
from archsim.config.xdna2 import Access, Xdna2

SUM_BYTES = 4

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
    "attend": ({"k", "n"}, {"m", "heads", "weight_bits"}),
    "move": ({"bytes"}, {"macs"}),
}
"""For each kind the keys that it needs, and those that it may have. Other kinds need `n`."""
_ALWAYS = {"kind", "name", "kernel", "columns", "access", "repeat", "value_bits"}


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
    value_bits: ValueBits = 16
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
    def value_bytes(self) -> int:
        return self.value_bits // 8

    @property
    def weight_bytes(self) -> int:
        return ceil(self.heads * self.k * self.n * self.weight_bits / 8)

    @property
    def vector_bytes(self) -> int:
        """What it needs in DRAM while it runs, apart from a product's weights."""
        rows = self.heads * self.m
        match self.kind:
            case "gemm":
                inputs = 0 if self.input_on_chip else self.value_bytes * rows * self.k
                return inputs + (0 if self.output_on_chip else SUM_BYTES * rows * self.n)
            case "gemv" | "attend":
                return self.value_bytes * rows * (self.k + self.n)
            case "add" | "mul":
                return 3 * self.value_bytes * self.n
            case "move":
                return self.bytes
        return 2 * self.value_bytes * self.n

    @property
    def kernel_key(self) -> tuple[str | int, ...]:
        """Ops that agree in this run on one kernel."""
        return self.kind, self.kernel, self.m, self.k, self.n, self.heads, self.bytes


class Work(NamedTuple):
    read_bytes: int
    written_bytes: int
    macs: int = 0
    columns: int = 1
    tiles: int = 1
    """Of each column."""
    access: Access = "stream"
    weight_bytes: int = 0
    """Read once: the least that the op could fetch of them."""

    @property
    def column_bytes(self) -> int:
        return max(ceil((self.read_bytes + self.written_bytes) / self.columns), 1)

    def chunks(self, machine: Xdna2) -> int:
        return self.columns * ceil(self.column_bytes / machine.dma.chunk_size)


def work_of(op: Op, machine: Xdna2) -> Work:
    work = _usual_work(op, machine)
    return work._replace(columns=op.columns or work.columns, access=op.access or work.access)


def _usual_work(op: Op, machine: Xdna2) -> Work:
    all_columns, all_tiles, rows = machine.array.columns, machine.array.tiles_per_column, op.heads * op.m
    macs, weights = rows * op.k * op.n, 0 if op.resident_weights else op.weight_bytes
    inputs, vector = op.value_bytes * rows * op.k, op.value_bytes * op.n
    match op.kind:
        case "gemm":  # the array covers a block of outputs at a time, and reads both operands again for each
            tile_m, _, tile_n = op.tile
            row_blocks = ceil(op.m / min(all_tiles * tile_m, op.piece_rows or op.m))
            column_blocks = ceil(op.n / (all_columns * tile_n))
            read = weights * row_blocks + (0 if op.input_on_chip else inputs * column_blocks)
            written = 0 if op.output_on_chip else SUM_BYTES * rows * op.n
            access: Access = "wide" if tile_n >= machine.fabric.wide_from else "narrow"
            return Work(read, written, macs, all_columns, all_tiles, access, weights)
        case "gemv":
            return Work(weights + inputs, rows * vector, macs, all_columns, weight_bytes=weights)
        case "attend":
            return Work(weights + inputs, rows * vector, macs, all_columns, access="strided")
        case "transpose":
            return Work(vector, vector, columns=min(machine.kernels.transpose_columns, all_columns), access="strided")
        case "add" | "mul":
            return Work(2 * vector, vector, columns=all_columns)
        case "gelu":
            return Work(vector, vector, columns=all_columns)
        case "norm" | "copy" | "softmax":
            return Work(vector, vector)
        case "move":
            return Work(op.bytes, 0, op.macs, all_columns, all_tiles)


def l1_bytes(op: Op) -> int:
    """Both inputs of a GEMM's tile are double-buffered; its sums are not."""
    m, k, n = op.tile
    return 2 * (op.value_bytes * m * k + ceil(k * n * op.weight_bits / 8)) + SUM_BYTES * m * n

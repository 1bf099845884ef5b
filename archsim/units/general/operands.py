"""The fields that the general instructions share, and the reading of typed elements."""

import struct
from collections.abc import Iterator, Sequence
from math import isnan

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.arithmetic import Ints
from archsim.isa.kea1.fields import I64, Address, Choice, Number, Operands, Space, Symbols
from archsim.isa.kea1.op import Columns, Fault
from archsim.isa.kea1.storage import Dimension, Storage, strided
from archsim.units.operands import chosen
from archsim.workloads.dtypes import DType

TYPES = (
    DType.INT4, DType.INT8, DType.UINT8, DType.INT16, DType.INT32, DType.INT64, DType.FLOAT8, DType.BFLOAT16,
    DType.FLOAT16, DType.FLOAT32,
)  # fmt: skip
"""A type field holds a place in this list. Stored programs depend on it, so it may only grow at its end."""

CODE_OF = {dtype: code for code, dtype in enumerate(TYPES)}
_BITS = [dtype.bits for dtype in TYPES]
_IS_FLOAT = [int(dtype.is_float) for dtype in TYPES]


class Real(Number):
    """A float64, held as its bits."""

    @property
    def wide_range(self) -> range:
        return self.range

    def parse(self, text: str, earlier: Operands[int], symbols: Symbols) -> int:
        try:
            if not isnan(value := float(text)):
                return bits_of(value)
        except ValueError:
            pass
        raise ValueError("is not a number. Write it as 0.5, 1e-3 or inf.")

    def spell(self, value: int, operands: Operands[int], symbols: Symbols) -> str:
        return repr(real_of(value))


def bits_of(value: float) -> int:
    return struct.unpack("<q", struct.pack("<d", value))[0]


def real_of(bits: int) -> float:
    return struct.unpack("<d", struct.pack("<q", bits))[0]


def number(name: str, least: int | None = None, at_most: str = "") -> Number:
    return Number(name, I64, least=least, at_most=at_most)


def count(name: str) -> Number:
    return number(name, least=1)


def real(name: str) -> Number:
    return Real(name, I64)


def choice(name: str, *spellings: str) -> Choice:
    return Choice(name, I64, spellings=spellings)


def switch(name: str) -> Choice:
    return choice(name, "no", "yes")


def dtype(name: str) -> Choice:
    return choice(name, *TYPES)


def address(name: str, space: Space | str) -> Address:
    return Address(name, I64, space=space, least=0)


def place(operand: str, *spaces: Space) -> tuple[Number, Number]:
    """NAME_space and NAME_addr. The spaces are the first of `Space`, in its order."""
    return choice(f"{operand}_space", *(space.name for space in spaces)), address(f"{operand}_addr", f"{operand}_space")


def nbytes(elements: Ints | int, type_code: Ints) -> Ints:
    return (elements * chosen(_BITS, type_code) + 7) // 8


def is_float(type_code: Ints) -> Ints:
    return chosen(_IS_FLOAT, type_code)


def either(condition: Ints, if_true: Ints | int, if_false: Ints | int) -> Ints:
    """For one instruction and for columns alike."""
    return condition * if_true + (1 - condition) * if_false


def larger(a: Ints, b: Ints) -> Ints:
    return (a + b + abs(a - b)) // 2


def smaller(a: Ints, b: Ints) -> Ints:
    return a + b - larger(a, b)


def other_types(columns: Columns, field: str, allowed: Sequence[str], remedy: str = "") -> Iterator[Fault]:
    wrong = ~np.isin(columns.operands[field], [CODE_OF[DType.of(each)] for each in allowed])
    for index in np.flatnonzero(wrong)[:1]:
        found = TYPES[columns.operands[field][index]]
        yield Fault(int(columns.pcs[index]), f"has {field}={found}, but takes {' or '.join(allowed)}. {remedy}".strip())


def slowed(cycles: Ints, type_code: Ints, machine: Kea1) -> Ints:
    """The cycles of work on the array or the depthwise unit, from those that it takes at one row a cycle."""
    thousandths = [max(round(1000 * machine.mxu.efficiency * machine.mxu.rates.get(each, 1)), 1) for each in TYPES]
    return -(-1000 * cycles // chosen(thousandths, type_code))


def elements(storage: Storage, space: int, base: int, dtype: DType, *dimensions: Dimension[int]) -> np.ndarray:
    """A view of typed elements. The base and the strides are in the space's own addresses."""
    memory = storage.memories[space]
    shape = [count for count, _ in dimensions]
    strides = [stride * memory.itemsize for _, stride in dimensions]
    return np.ndarray(shape, dtype.numpy, memory, base * memory.itemsize, strides)


def widened(storage: Storage, values: np.ndarray, zero_point: int) -> np.ndarray:
    """Factors as they are multiplied. float64 goes through BLAS, and holds any int32 sum exactly."""
    if values.dtype.kind in "iu":
        return values.astype(np.float64) - zero_point
    return values.astype(np.float32 if storage.unrounded_sums is None else np.float64)


def add_to_acc(
    storage: Storage, dtype: DType, products: np.ndarray, accumulates: int, base: int, *dimensions: Dimension[int]
) -> None:
    """`dtype` is that of the factors. ACC holds int32 or float32."""
    sums = elements(storage, Space.ACC, base, DType.FLOAT32 if dtype.is_float else DType.INT32, *dimensions)
    products = products.reshape(sums.shape)
    if dtype.is_float and storage.unrounded_sums is not None:
        unrounded = strided(storage.unrounded_sums, base, *dimensions)
        if accumulates:  # another instruction may have written ACC since
            products = products + np.where(unrounded.astype(np.float32) == sums, unrounded, sums)
        sums[...] = unrounded[...] = products
        return
    new = products if dtype.is_float else products.astype(np.int64).astype(np.int32)
    sums[...] = sums + new if accumulates else new

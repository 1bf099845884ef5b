"""The number formats that an instruction's `dtype` chooses between, and how their elements lie in bytes."""

import numpy as np

from archsim.isa.kea1.arithmetic import Ints, ceil_div, pack_int4, unpack_int4
from archsim.isa.kea1.fields import Flag, Operands, chosen
from archsim.workloads.dtypes import DType

DTYPES = (DType.INT8, DType.INT4)
_BITS = [dtype.bits for dtype in DTYPES]


def dtype_flag(bit: int) -> Flag:
    return Flag("dtype", bit=bit, spellings=tuple(dtype.value for dtype in DTYPES))


def bytes_of(elements: Ints, dtype: DType) -> Ints:
    """As `dtype.nbytes`, for columns too."""
    return ceil_div(elements * dtype.bits, 8)


def packed_bytes(elements: Ints | int, operands: Operands[Ints]) -> Ints:
    """What a row of so many elements takes in the instruction's format."""
    return ceil_div(elements * chosen(_BITS, operands["dtype"]), 8)


def unpacked(rows: np.ndarray, elements: int, operands: Operands[int]) -> np.ndarray:
    """The elements in rows of bytes."""
    return unpack_int4(rows, elements) if DTYPES[operands["dtype"]] is DType.INT4 else rows


def packed(rows: np.ndarray, operands: Operands[int]) -> np.ndarray:
    """The bytes of rows of elements."""
    return pack_int4(rows) if DTYPES[operands["dtype"]] is DType.INT4 else rows

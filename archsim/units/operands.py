"""The operands that the instructions of several units share, and how elements of each format lie in bytes."""

from collections.abc import Sequence

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.arithmetic import Ints, ceil_div, pack_int4, unpack_int4
from archsim.isa.kea1.fields import U32, Address, Flag, Operands, Space
from archsim.workloads.dtypes import DType

DTYPES = (DType.INT8, DType.INT4)
"""What an instruction's `dtype` chooses between."""
_BITS = [dtype.bits for dtype in DTYPES]


def chosen(options: Sequence[int], choice: Ints) -> Ints:
    """The number that a Choice stands for."""
    if isinstance(choice, np.ndarray):
        return np.array(options)[choice]
    return options[int(choice)]


def granule(operands: Operands[np.ndarray], machine: Kea1) -> int:
    """For `multiple_of`."""
    return machine.granule


def acc_address(at: int) -> Address:
    return Address("acc_addr", U32, at, space=Space.ACC, multiple_of=granule)


def acc_mode(bit: int) -> Flag:
    return Flag("acc_mode", bit=bit, spellings=("overwrite", "accumulate"))


def scratchpad(name: str, bit: int) -> Flag:
    return Flag(name, bit=bit, spellings=(Space.SPM_A.name, Space.SPM_W.name))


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

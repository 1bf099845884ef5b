"""Rules for operands and attributes. One that fails raises a ValueError that continues the sentence "node N ..."."""

from collections.abc import Sequence

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Shape, Tensor
from archsim.workloads.scaling import LEAST_SHIFT, MOST_SHIFT, Scaling

POSITIVE, NOT_NEGATIVE = (1, 2**31 - 1), (0, 2**31 - 1)


def require(holds: object, cause: str) -> None:
    if not holds:
        raise ValueError(cause)


def same(what: str, first: object, second: object) -> None:
    require(first == second, f"has {what} that differ: {first} and {second}")


def whole(key: str, value: object, limits: tuple[int, int], shape: Shape = ()) -> None:
    """The attribute, which may come straight from a file, must be whole numbers of this shape within the limits."""
    least, most = limits
    if not shape and type(value) is int and least <= value <= most:  # most are, and NumPy is slow for one number
        return
    try:
        values = np.asarray(value)
    except ValueError:  # rows of different lengths
        values = np.asarray(None)
    are_whole = values.shape == shape and (values.dtype.kind == "i" or not values.size)
    if not (are_whole and ((least <= values) & (values <= most)).all()):
        amount = " by ".join(map(str, shape)) + " whole numbers" if shape else "one whole number"
        raise ValueError(f"needs {key} to be {amount} from {least} to {most}")


def zero_points(**values: int) -> None:
    for key, value in values.items():
        whole(key, value, DType.INT8.limits)


def operands(inputs: Sequence[Tensor], *kinds: tuple[DType | None, int | None]) -> Sequence[Tensor]:
    """Check the count, and each type and rank that is not None. Operands may also all be float32."""
    require(len(inputs) == len(kinds), f"has {len(inputs)} inputs, but takes {len(kinds)}")
    all_float = all(tensor.dtype is DType.FLOAT32 for tensor in inputs)
    for tensor, (dtype, rank) in zip(inputs, kinds, strict=True):
        require(all_float or dtype in (None, tensor.dtype), f"needs {tensor.name} as {dtype}, not {tensor.dtype}")
        require(rank in (None, len(tensor.shape)), f"needs {tensor.name} to have {rank} dimensions")
    return inputs


def only(inputs: Sequence[Tensor], *dtypes: DType) -> Tensor:
    """The single operand, which must have one of these types if any is named."""
    require(len(inputs) == 1, f"has {len(inputs)} inputs, but takes 1")
    (x,) = inputs
    require(not dtypes or x.dtype in dtypes, f"takes one {' or '.join(dtypes)} input")
    return x


def axis_of(x: Tensor, axis: int, key: str = "axis") -> int:
    """Counted from the front."""
    rank = len(x.shape)
    whole(key, axis, (-rank, rank - 1))
    return axis % rank


def scaled_type(scaling: Scaling, channels: int = 1) -> DType:
    whole("multiplier", scaling.multiplier, NOT_NEGATIVE, (channels,))
    whole("shift", scaling.shift, (LEAST_SHIFT, MOST_SHIFT), (channels,))
    require(isinstance(scaling.double_round, bool), "needs double_round to be true or false")
    whole("left_shift", scaling.left_shift, (0, 20))
    whole("input_zp", scaling.input_zp, DType.INT32.limits)
    whole("output_zp", scaling.output_zp, scaling.out_dtype.limits)
    return scaling.out_dtype

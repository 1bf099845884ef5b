"""Number formats, and what stored values mean. Every count of a tensor's bytes comes from these two."""

from enum import StrEnum
from typing import NamedTuple, Self

import numpy as np

FLOAT8_MOST = 448.0
SMALL_FLOATS = {
    "float8_e4m3fn": FLOAT8_MOST,
    "float8_e4m3fnuz": 240.0,
    "float8_e5m2": 57344.0,
    "float8_e5m2fnuz": 57344.0,
    "float4_e2m1fn": 6.0,
}
"""Types that model files store values in, with the largest of each. A float Graph holds the values as float32."""


class DType(StrEnum):
    """Its value is NumPy's name for it, which files and the public interface use too."""

    bits: int

    INT4 = "int4", 4
    INT8 = "int8", 8
    UINT8 = "uint8", 8
    INT16 = "int16", 16
    INT32 = "int32", 32
    INT64 = "int64", 64
    FLOAT8 = "float8_e4m3fn", 8
    BFLOAT16 = "bfloat16", 16
    FLOAT16 = "float16", 16
    FLOAT32 = "float32", 32

    def __new__(cls, name: str, bits: int) -> Self:
        member = str.__new__(cls, name)
        member._value_, member.bits = name, bits
        return member

    def __repr__(self) -> str:
        return repr(self.value)

    @classmethod
    def of(cls, name: str | np.dtype) -> "DType":
        """Raises a ValueError for a format that is not listed here."""
        return cls(str(name))  # type: ignore[call-arg]  # calling an enum looks a member up

    @property
    def is_float(self) -> bool:
        return "float" in self.value

    @property
    def numpy(self) -> np.dtype:
        """An array holds a 4-bit element in a whole byte, so ask `nbytes` for sizes."""
        if self in (DType.INT4, DType.FLOAT8, DType.BFLOAT16):
            import ml_dtypes

            return np.dtype(getattr(ml_dtypes, self.value))
        return np.dtype(self.value)

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer format."""
        assert not self.is_float
        least = 0 if self is DType.UINT8 else -(2 ** (self.bits - 1))
        return least, least + 2**self.bits - 1

    def nbytes(self, elements: int) -> int:
        """What so many elements take when they are packed."""
        return (elements * self.bits + 7) // 8

    def cast(self, values: np.ndarray) -> np.ndarray:
        """The nearest values of this format, with ties to even. Integers and FP8 saturate, and a NaN is integer 0."""
        if not self.is_float:
            is_whole = values.dtype.kind in "iub"
            return self.saturate(values if is_whole else np.rint(np.nan_to_num(values.astype(np.float64))))
        with np.errstate(over="ignore"):
            single = values.astype(np.float32)
        return (single.clip(-FLOAT8_MOST, FLOAT8_MOST) if self is DType.FLOAT8 else single).astype(self.numpy)

    def saturate(self, values: np.ndarray) -> np.ndarray:
        """Whole numbers in this integer format, with those outside it moved to its limits."""
        return values.clip(*self.limits).astype(self.numpy)


class Quant(NamedTuple):
    """A stored q means `scale * (q - zero_point)`.

    One number scales a whole tensor. An array has the tensor's rank, and each of its axes divides the tensor's into
    equal groups: for weights of shape (8, 256), (8, 1) is a scale for each channel and (8, 2) one for each 128 weights.
    """

    scale: float | np.ndarray
    zero_point: int

    @property
    def nbytes(self) -> int:
        """Of the scales that are stored beside the values. A lone scale is part of an instruction."""
        return self.scale.nbytes if isinstance(self.scale, np.ndarray) else 0

    def real(self, stored: np.ndarray) -> np.ndarray:
        """What the stored values mean."""
        return self._scale_of_each(stored.shape) * (stored.astype(np.float64) - self.zero_point)

    def stored(self, real: np.ndarray, dtype: DType) -> np.ndarray:
        """The nearest values of an integer format, with ties to even."""
        return dtype.saturate(np.round(real / self._scale_of_each(real.shape)) + self.zero_point)

    def _scale_of_each(self, shape: tuple[int, ...]) -> float | np.ndarray:
        """The scales, in a form that broadcasts against a tensor of this shape."""
        scale = self.scale
        if isinstance(scale, np.ndarray):
            for axis, groups in enumerate(scale.shape):
                if groups > 1:
                    scale = scale.repeat(shape[axis] // groups, axis)
        return scale

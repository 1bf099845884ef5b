"""What a model's tensors stand for during import, and how the Graph holds each element type."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from archsim.workloads.dtypes import SMALL_FLOATS, DType
from archsim.workloads.graph import Shape
from archsim.workloads.importers.common import UnsupportedError

FLOATS = ("float32", "float16", "bfloat16", "float64")
WIDE_INTEGERS = ("int32", "int64", "uint32", "uint64")
SHORT_LIMITS = {"int16": (-(2**15), 2**15 - 1), "uint16": (0, 2**16 - 1)}
NARROW_LIMITS = {
    "int8": (-128, 127),
    "uint8": (0, 255),
    "int4": (-8, 7),
    "uint4": (0, 15),
    "int2": (-2, 1),
    "uint2": (0, 3),
}
"""The integers that quantised models store."""
INTEGERS = (*WIDE_INTEGERS, *SHORT_LIMITS, *NARROW_LIMITS)
NUMBERS = (*FLOATS, *INTEGERS)


def held_as(dtype: str) -> DType:
    """A bool is held as 0 or 1."""
    if dtype in FLOATS or dtype in SMALL_FLOATS:
        return DType.FLOAT32
    if dtype in NARROW_LIMITS:
        return DType.INT8
    if dtype in INTEGERS or dtype == "bool":
        return DType.INT32
    raise UnsupportedError(f"has a tensor of type {dtype}, which is not supported")


def offset_of(dtype: str) -> int:
    """How much lower the Graph's values are than the model's: a uint8 is held as the int8 that is 128 less."""
    return 128 if dtype == "uint8" else 0


def numpy_type(dtype: str) -> np.dtype:
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, dtype, dtype))


class Constant:
    """If the model stores it as integers, `scale` has each element's scale, and `zero_point` is that for int8."""

    def __init__(self, array: np.ndarray, scale: np.ndarray | None = None, zero_point: int = 0) -> None:
        self._source: np.ndarray | Callable[[], np.ndarray] = array
        self.shape: Shape = array.shape
        self.dtype: str = "string" if array.dtype.kind in "OSU" else array.dtype.name
        self.scale, self.zero_point = scale, zero_point
        self.name = "constant"

    @staticmethod
    def lazy(shape: Sequence[int], dtype: str, make: Callable[[], np.ndarray], name: str = "constant") -> "Constant":
        """`make` is called when values are first wanted, which timing alone never does for float weights."""
        made = Constant(np.empty(0))
        made._source, made.shape, made.dtype, made.name = make, tuple(shape), dtype, name
        return made

    @staticmethod
    def derived(
        sources: Sequence["Constant"], shape: Sequence[int], dtype: str, make: Callable[[], np.ndarray]
    ) -> "Constant":
        """What `make` works out from the sources. It is lazy if one of them is."""

        def quietly() -> np.ndarray:
            with np.errstate(all="ignore"):
                return np.asarray(make())

        made = Constant.lazy(shape, dtype, quietly, sources[0].name)
        if not any(each.is_lazy for each in sources):
            made._source = quietly()
        return made

    @property
    def is_lazy(self) -> bool:
        return callable(self._source)

    @property
    def array(self) -> np.ndarray:
        if callable(self._source):
            self._source = self._source()
        return self._source

    def held(self) -> np.ndarray:
        """Its values as the Graph holds them."""
        dtype = held_as(self.dtype)
        if dtype.is_float:
            return self.array.astype(dtype.numpy, copy=False)
        values = self.array.astype(np.int64) - offset_of(self.dtype)
        if (dtype.saturate(values) != values).any():
            raise UnsupportedError(f"has {self.dtype} values beyond the range of {dtype}, which is not supported")
        return np.asarray(values, dtype.numpy)


@dataclass(frozen=True)
class Activation:
    """A tensor of the Graph. `shape` and `dtype` are those that the model sees."""

    tensor: str
    shape: Shape
    dtype: str
    channels_last: bool = False
    """Whether the tensor is NHWC, where the model sees NCHW or NCL."""


Value = Constant | Activation


def is_channels_last(x: Value) -> bool:
    return isinstance(x, Activation) and x.channels_last


def real(values: float | np.ndarray) -> Constant:
    return Constant(np.asarray(values, np.float32))


def like(values: float | np.ndarray, other: Value) -> Constant:
    """The values in a type that can meet `other` in arithmetic."""
    if held_as(other.dtype).is_float:
        return real(values)
    return Constant(np.asarray(values).astype(numpy_type(other.dtype)))


def only_value(x: Value) -> float | None:
    """The value that every element has, if it is a constant. Lazy weights are not made to find out."""
    if not isinstance(x, Constant) or 0 in x.shape or (x.is_lazy and x.dtype in FLOATS and max((1, *x.shape)) > 1):
        return None
    first = x.array.flat[0]
    return float(first) if (x.array == first).all() else None

"""Float tensors whose scaling is still owed, so that a chain of scales, gains and biases costs one pass."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf, prod
from typing import NamedTuple

import numpy as np

from archsim.workloads.builder import GraphBuilder
from archsim.workloads.dtypes import DType, Quant
from archsim.workloads.graph import Operator, Shape, Tensor
from archsim.workloads.operators.conversions import Cast, Dequantize, Quantize, Rescale
from archsim.workloads.operators.elementwise import Add, Affine, Clamp, Mul, Table
from archsim.workloads.scaling import Scaling
from archsim_compiler.conversions import Converted

_BFLOAT16_MOST = 3.38e38


@dataclass(frozen=True)
class Coefficient:
    """One number, or one for each channel. It is worked out only when values are wanted."""

    size: int
    make: Callable[[], np.ndarray]

    @staticmethod
    def of(source: "float | np.ndarray | Tensor | Coefficient") -> "Coefficient":
        if isinstance(source, Coefficient):
            return source
        if isinstance(source, Tensor):
            return Coefficient(source.size, lambda: source.value.astype(np.float64).ravel())
        values = np.ravel(source).astype(np.float64)
        return Coefficient(values.size, lambda: values)

    def __mul__(self, other: "Coefficient") -> "Coefficient":
        return Coefficient(max(self.size, other.size), lambda: self.make() * other.make())

    def __add__(self, other: "Coefficient") -> "Coefficient":
        return Coefficient(max(self.size, other.size), lambda: self.make() + other.make())


class Form(NamedTuple):
    """How real values are stored."""

    dtype: DType
    quant: Quant | None = None
    has_zero_point: bool = False
    """True also where calibration happens to find 0, so that no instruction depends on the data."""
    owner: str | None = None
    """The tensor that it was calibrated for. Two such scales count as different, even if they happen to be equal."""
    rounding: Quantize | None = None
    """The model's own rounding to this form, which is followed bit for bit."""
    top: int = 127
    """The greatest value of a rescaled sum."""

    @staticmethod
    def given(quant: Quant, rounding: Quantize | None = None) -> "Form":
        """An int8 form whose scale comes with the model."""
        return Form(DType.INT8, quant, quant.zero_point != 0, rounding=rounding)

    @property
    def scale(self) -> float:
        return float(self.quant.scale) if self.quant else 1.0

    @property
    def zero_point(self) -> int:
        return self.quant.zero_point if self.quant else 0

    def matches(self, other: "Form | None") -> bool:
        return other is not None and (self.dtype, self.quant, self.owner) == (other.dtype, other.quant, other.owner)

    def stored(self, real: np.ndarray) -> np.ndarray:
        if self.rounding:
            return self.rounding.reference([real])
        if self.dtype is DType.INT8:
            steps = np.rint(real.astype(np.float64) / self.scale) + self.zero_point
            return self.dtype.cast(steps.clip(-self.top - 1, self.top))
        if self.dtype is DType.BFLOAT16:  # masks hold float32's least value, which would round to an infinity
            real = np.where(np.isfinite(real), real.clip(-_BFLOAT16_MOST, _BFLOAT16_MOST), real)
        return self.dtype.cast(real / np.float32(self.scale))

    def nearest(self, real: float) -> float:
        """One stored value, as an attribute of an operator."""
        (stored,) = self.stored(np.array([real], np.float32))
        return float(stored) if self.dtype.is_float else int(stored)


FLOAT32, BFLOAT16 = Form(DType.FLOAT32), Form(DType.BFLOAT16)


@dataclass(frozen=True, eq=False)
class Real:
    """Stands for `clamp((tensor * gain + offset) * factor)`. A part that is None is left out."""

    tensor: str
    gain: Coefficient | None = None
    offset: Coefficient | None = None
    factor: str | None = None
    """A smaller float32 tensor that broadcasts, such as one number for each row."""
    clamp: Clamp | None = None
    form: Form | None = None
    """Set while the tensor simply holds the values in this form."""
    steps: np.ndarray | None = None
    """Set while the tensor is int32 sums, and these are its gain. A Rescale can then narrow it."""

    @staticmethod
    def held(tensor: str, form: Form = FLOAT32) -> "Real":
        gain = Coefficient.of(form.scale) if form.quant else None
        offset = Coefficient.of(-form.zero_point * form.scale) if form.has_zero_point else None
        return Real(tensor, gain, offset, form=form)

    @staticmethod
    def sums(tensor: str, steps: float | np.ndarray) -> "Real":
        return Real(tensor, Coefficient.of(steps), steps=np.ravel(steps))

    @property
    def int8_form(self) -> Form | None:
        return self.form if self.form and self.form.dtype is DType.INT8 else None

    @property
    def is_uniform(self) -> bool:
        """Whether all channels have the same gain and offset."""
        return all(part.size == 1 for part in (self.gain, self.offset) if part)


class Emitter:
    """Does arithmetic on Reals, and adds a node to the graph only when it must."""

    def __init__(self, builder: GraphBuilder) -> None:
        self.builder = builder
        self.place = ""
        """The model's tensor that is being made. New tensors are named after it."""

    def node(self, operator: Operator, *inputs: str) -> str:
        return self.builder.derive(operator, f"{self.place}.{operator.kind}", inputs)

    def constant(self, role: str, shape: Shape, dtype: DType, make: Callable[[], np.ndarray]) -> str:
        return self.builder.constant(self.builder.fresh(f"{self.place}.{role}"), shape, dtype, make)

    def zeros(self, size: int, dtype: DType) -> str:
        """The bias of a product that has none."""
        name = self.constant("b", (size,), dtype, lambda: np.zeros(size, dtype.numpy))
        self.builder.tensors[name] = replace(self.builder.tensors[name], is_zero=True)
        return name

    def shape(self, x: Real) -> Shape:
        return self.builder.shape(x.tensor)

    def dtype(self, x: Real) -> DType:
        return self.builder.tensors[x.tensor].dtype

    def apply(self, operator: Operator, *operands: Real) -> Real:
        """A float32 operator."""
        widened = {each: self.wide(each) for each in dict.fromkeys(operands)}
        return Real.held(self.node(operator, *(widened[each] for each in operands)))

    def scaled(self, x: Real, gain: float | Tensor | Coefficient) -> Real:
        x, gain = self.settled(x) if x.clamp else x, Coefficient.of(gain)
        return Real(x.tensor, x.gain * gain if x.gain else gain, x.offset and x.offset * gain, x.factor)

    def shifted(self, x: Real, offset: float | Tensor | Coefficient) -> Real:
        if x.clamp or (x.factor and x.offset):
            x = self.settled(x)
        elif x.factor:
            x = Real(self.node(Mul(), self._float32(x.tensor), x.factor), x.gain)
        offset = Coefficient.of(offset)
        return Real(x.tensor, x.gain, x.offset + offset if x.offset else offset)

    def clamped(self, x: Real, clamp: Clamp) -> Real:
        return replace(self.settled(x) if x.clamp else x, clamp=clamp, form=None)

    def product(self, a: Real, b: Real) -> Real:
        small, large = sorted((a, b), key=lambda each: prod(self.shape(each)))
        shape = np.broadcast_shapes(self.shape(a), self.shape(b))
        if self.shape(large) != shape or prod(self.shape(small)) == prod(shape):
            return self.apply(Mul(), a, b)
        if large.clamp or large.factor or (large.offset and not large.is_uniform):
            large = self.settled(large)
        return Real(large.tensor, large.gain, large.offset, self.wide(small))

    def settled(self, x: Real) -> Real:
        """With nothing owed, for values that are read more than once."""
        return x if x.form and not x.gain else Real.held(self.wide(x))

    def wide(self, x: Real) -> str:
        """The values as a float32 tensor."""
        if form := x.int8_form:
            return self.node(Dequantize(form.scale, form.zero_point), x.tensor)
        return self._in_units_of(x, FLOAT32)

    def narrow(self, x: Real, form: Form) -> Real:
        """The values as a tensor of this form."""
        if form.matches(x.form):
            return x
        source = self.builder.tensors[x.tensor]
        if source.is_constant and FLOAT32.matches(x.form):
            made = self.constant(form.dtype, source.shape, form.dtype, Converted(source, form.stored))
            self.builder.tensors[made] = replace(self.builder.tensors[made], is_learned=source.is_learned)
        elif form.dtype is DType.FLOAT32:
            made = self.wide(x)
        elif form.dtype is not DType.INT8:
            made = self.node(Cast(form.dtype), self._in_units_of(x, form))
        elif x.int8_form:
            return self.looked_up(x, lambda values: values, form)
        elif x.steps is not None and not form.rounding:
            made = self._rescaled(x, x.steps, form)
        elif form.rounding or (x.form and not x.gain):
            made = self.node(form.rounding or Quantize(form.scale, form.zero_point, "even"), self.wide(x))
        else:
            made = self.node(Cast(DType.INT8), self._in_units_of(x, form))
        return self.held(made, form)

    def held(self, tensor: str, form: Form) -> Real:
        self.builder.describe(tensor, form.quant)
        return Real.held(tensor, form)

    def looked_up(self, x: Real, function: Callable[[np.ndarray], np.ndarray], form: Form) -> Real:
        """Any function of int8 values is a table."""
        assert x.int8_form
        meaning = Dequantize(x.int8_form.scale, x.int8_form.zero_point)

        def entries() -> np.ndarray:
            with np.errstate(all="ignore"):  # the function may have no value for an int8 that never occurs
                return form.stored(function(meaning.reference([np.arange(-128, 128, dtype=np.int8)])))

        return self.held(self.node(Table(), x.tensor, self.constant("entries", (256,), form.dtype, entries)), form)

    def _rescaled(self, x: Real, steps: np.ndarray, form: Form) -> str:
        made = self.node(Rescale(Scaling.by(steps / form.scale, 0, form.zero_point)), x.tensor)
        if x.clamp or form.top < 127:
            clamp = x.clamp or Clamp(-inf, inf)
            made = self.node(Clamp(form.nearest(clamp.min_val), form.nearest(clamp.max_val)), made)
        return made

    def _in_units_of(self, x: Real, form: Form) -> str:
        """A float32 tensor that needs only a Cast to be in this form."""
        gain, offset = x.gain, x.offset
        if form.quant:
            per_unit = Coefficient.of(1 / form.scale)
            gain, offset = gain * per_unit if gain else per_unit, offset and offset * per_unit
        zero_point = Coefficient.of(form.zero_point) if form.has_zero_point else None
        made = self._float32(x.tensor)
        if not x.factor:
            made = self._affine(made, gain, offset + zero_point if offset and zero_point else offset or zero_point)
        elif x.is_uniform and (offset or not zero_point):  # the small factor takes the scaling
            made = self.node(Mul(), made, self._affine(x.factor, gain, None))
            if offset:
                made = self.node(Add(), made, self._affine(x.factor, offset, zero_point))
        elif offset:
            made = self._affine(self.node(Mul(), self._affine(made, gain, offset), x.factor), None, zero_point)
        else:
            made = self._affine(self.node(Mul(), made, x.factor), gain, zero_point)
        if x.clamp:
            low, high = (bound / form.scale + form.zero_point for bound in (x.clamp.min_val, x.clamp.max_val))
            made = self.node(Clamp(low, high), made)
        return made

    def _float32(self, tensor: str) -> str:
        """Each reader gets a Cast of its own, which its pass does for nothing."""
        is_wide = self.builder.tensors[tensor].dtype is DType.FLOAT32
        return tensor if is_wide else self.node(Cast(DType.FLOAT32), tensor)

    def _affine(self, tensor: str, gain: Coefficient | None, offset: Coefficient | None) -> str:
        if not (gain or offset):
            return tensor
        gains = self._vector("gain", gain or Coefficient.of(1.0))
        return self.node(Affine(), tensor, gains, self._vector("offset", offset or Coefficient.of(0.0)))

    def _vector(self, role: str, values: Coefficient) -> str:
        return self.constant(role, (values.size,), DType.FLOAT32, lambda: DType.FLOAT32.cast(values.make()))

"""Layer norm and RMS norm."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from archsim.workloads.graph import Tensor, TensorType
from archsim.workloads.operators.checks import require, same
from archsim.workloads.operators.composite import Composite, Expansion, require_flags, require_floats
from archsim.workloads.operators.elementwise import Add, Mul
from archsim.workloads.operators.functions import Function


@dataclass(frozen=True)
class Norm(Composite):
    """Over the last axis. It takes the values, then perhaps a gain for each channel, and then perhaps a shift."""

    kind = "norm"
    parts = 2

    centred: bool
    """Whether the mean is taken off first, as in layer norm."""
    eps: float

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        require_floats(inputs, 1, 3)
        require_flags(centred=self.centred)
        require(isinstance(self.eps, int | float) and self.eps >= 0, "needs eps to be a number from 0 up")
        x, *by_channel = inputs
        for tensor in by_channel:
            same("channels", x.shape[-1:], tensor.shape)
        return TensorType(x.shape, x.dtype)

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        x, *by_channel = (each.astype(np.float64) for each in inputs)
        if self.centred:
            x = x - x.mean(-1, keepdims=True)
        x = x / np.sqrt(np.square(x).mean(-1, keepdims=True) + self.eps)
        for apply, values in zip((np.multiply, np.add), by_channel, strict=False):
            x = apply(x, values)
        return x.astype(np.float32)

    def expand(self, into: Expansion, name: str, inputs: Sequence[str]) -> str:
        x, *by_channel = inputs
        unit = Function("layer_norm" if self.centred else "rms_norm", eps=float(self.eps))
        x = into.derive(unit, f"{name}.unit", [x])
        for operator, step, values in zip((Mul(), Add()), ("scaled", "shifted"), by_channel, strict=False):
            x = into.derive(operator, f"{name}.{step}", [x, values])
        return x

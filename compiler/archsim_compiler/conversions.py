"""Constants that are another one in a different number format, and so have its pattern."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from archsim.workloads.graph import Tensor


@dataclass(frozen=True)
class Converted:
    """A `make_value` that applies one function to every element of a constant."""

    source: Tensor
    convert: Callable[[np.ndarray], np.ndarray]

    def __call__(self) -> np.ndarray:
        return self.convert(self.source.value)


def unconverted(constant: Tensor) -> Tensor:
    """Elements that are equal in this one are equal in `constant`, whose values need not be made."""
    while isinstance(constant.make_value, Converted):
        constant = constant.make_value.source
    return constant

"""The number formats that a user can ask for."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, model_validator

from archsim.config.machine import Section
from archsim.config.quantities import Count
from archsim.workloads.dtypes import DType

Precision = Literal["int8", "fp8", "bf16", "w8a16", "w4a16", "w4a8"]

_TYPES = {"int8": DType.INT8, "fp8": DType.FLOAT8, "bf16": DType.BFLOAT16}
_WEIGHTS_AND_ACTIVATIONS = {
    "int8": (DType.INT8, DType.INT8),
    "fp8": (DType.FLOAT8, DType.FLOAT8),
    "bf16": (DType.BFLOAT16, DType.BFLOAT16),
    "w8a16": (DType.INT8, DType.BFLOAT16),
    "w4a16": (DType.INT4, DType.BFLOAT16),
    "w4a8": (DType.INT4, DType.INT8),
}


class Formats(Section):
    precision: Precision = "int8"
    group: Count = 128
    """The weights that share a scale, in w8a16, w4a16 and w4a8."""
    kv: Literal["int8", "fp8", "bf16"] | None = None
    """The type of the KV cache. By default it is that of the activations."""
    bits: Annotated[Literal[8, 4], BeforeValidator(lambda bits: {"8": 8, "4": 4}.get(str(bits), bits))] = 8
    """With 4, the weights of int8 are packed as int4, and its activations keep within -8 to 7."""
    ends: Literal["float32", "bf16"] = "float32"
    """The type of the inputs and outputs that stay floats."""

    @property
    def weights(self) -> DType:
        return DType.INT4 if self.bits == 4 else _WEIGHTS_AND_ACTIVATIONS[self.precision][0]

    @property
    def activations(self) -> DType:
        """This is also the type in which the array multiplies."""
        return _WEIGHTS_AND_ACTIVATIONS[self.precision][1]

    @property
    def cache(self) -> DType:
        return _TYPES[self.kv] if self.kv else self.activations

    @property
    def is_integer(self) -> bool:
        return self.activations is DType.INT8

    @property
    def has_groups(self) -> bool:
        return self.precision in ("w8a16", "w4a16", "w4a8")

    @property
    def top(self) -> int:
        """The greatest integer that an activation may be."""
        return 7 if self.bits == 4 else 127

    @model_validator(mode="after")
    def _bits_suit(self) -> Self:
        if self.bits == 4 and self.precision != "int8":
            raise ValueError(f"bits=4 narrows int8, and cannot be combined with precision={self.precision}")
        return self

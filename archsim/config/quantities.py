"""Field types for sizes and frequencies, which users write with units."""

import re
from fractions import Fraction
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

_BYTES = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_HERTZ = {"hz": 1, "khz": 10**3, "mhz": 10**6, "ghz": 10**9}
_QUANTITY = re.compile(r"\s*(\d[\d_]*(?:\.\d+)?(?:e\+?\d{1,2})?)\s*([a-z]*)\s*")


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _with_unit(value: Any, units: dict[str, int], example: str) -> Any:
    if not isinstance(value, str):
        return _not_a_switch(value)
    match = _QUANTITY.fullmatch(value.lower())
    if not match or (match[2] and match[2] not in units):
        raise ValueError(f"should be a number with a unit, such as {example}")
    amount = Fraction(match[1].replace("_", "")) * units.get(match[2], 1)
    if amount.denominator != 1:
        raise ValueError("should come to a whole number")
    return int(amount)


Whole = Annotated[int, BeforeValidator(_not_a_switch)]
Count = Annotated[Whole, Field(ge=1, le=2**20)]
Cycles = Annotated[Whole, Field(ge=0, le=2**30)]
Positive = Annotated[float, BeforeValidator(_not_a_switch), Field(gt=0, le=1e9)]
NotNegative = Annotated[float, BeforeValidator(_not_a_switch), Field(ge=0, le=1e9)]
AnyCase = BeforeValidator(lambda text: text.lower() if isinstance(text, str) else text)
Version = Annotated[Literal[1], BeforeValidator(lambda number: 1 if number == "1" else number)]
Size = Annotated[int, BeforeValidator(partial(_with_unit, units=_BYTES, example="128KiB"))]
Frequency = Annotated[int, BeforeValidator(partial(_with_unit, units=_HERTZ, example="800MHz"))]

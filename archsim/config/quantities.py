"""Field types for sizes and frequencies, which users write with units."""

import re
from collections.abc import Callable
from fractions import Fraction
from functools import cache, partial
from typing import Annotated, Literal

from pydantic import BeforeValidator, ByteSize, Field, TypeAdapter

_HERTZ = {"hz": 1, "khz": 10**3, "mhz": 10**6, "ghz": 10**9}
_QUANTITY = re.compile(r"\s*(?P<number>\d[\d_]*(?:\.\d+)?(?:e\+?\d{1,2})?)\s*(?P<unit>[a-z]*)\s*")


def _not_a_switch(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


@cache
def _bytes_in(unit: str) -> int:
    """ByteSize is given the unit alone, since it would read 1,024 as 1 and round 4.1MB down to 4,099,999."""
    if not unit.endswith("b"):  # 128K might be either KB or KiB
        raise KeyError(unit)
    return TypeAdapter(ByteSize).validate_python(f"1{unit}")


def _with_unit(value: object, worth_of: Callable[[str], int], example: str) -> object:
    if not isinstance(value, str):
        return _not_a_switch(value)
    fault = ValueError(f"should be a number with a unit, such as {example}")
    match = _QUANTITY.fullmatch(value.lower())
    if not match:
        raise fault
    try:
        worth = worth_of(match["unit"]) if match["unit"] else 1
    except (KeyError, ValueError):
        raise fault from None
    amount = Fraction(match["number"].replace("_", "")) * worth
    if amount.denominator != 1:
        raise ValueError("should come to a whole number")
    return int(amount)


Whole = Annotated[int, BeforeValidator(_not_a_switch)]
Count = Annotated[Whole, Field(ge=1, le=2**20)]
Cycles = Annotated[Whole, Field(ge=0, le=2**30)]
Positive = Annotated[float, BeforeValidator(_not_a_switch), Field(gt=0, le=1e9)]
NotNegative = Annotated[float, BeforeValidator(_not_a_switch), Field(ge=0, le=1e9)]
AnyCase = BeforeValidator(lambda text: text.lower() if isinstance(text, str) else text)
ValueBits = Annotated[Literal[8, 16], BeforeValidator(lambda bits: {"8": 8, "16": 16}.get(str(bits), bits))]
Version = Annotated[Literal[1], BeforeValidator(lambda number: 1 if number == "1" else number)]
Size = Annotated[int, BeforeValidator(partial(_with_unit, worth_of=_bytes_in, example="128KiB"))]
Frequency = Annotated[int, BeforeValidator(partial(_with_unit, worth_of=_HERTZ.__getitem__, example="800MHz"))]

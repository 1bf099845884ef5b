"""Reads conditions such as `area_mm2 <= 4` and `ttft < 500ms`."""

import math
import operator
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import NamedTuple

from archsim.errors import InputError

_COMPARISONS = {"<=": operator.le, "<": operator.lt, ">=": operator.ge, ">": operator.gt, "=": operator.eq}
_SPELLINGS = {"==": "=", "≤": "<=", "≥": ">=", "=<": "<=", "=>": ">="}
_PREFIXES = {"n": -9, "u": -6, "µ": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9}
_CONDITION = re.compile(
    r"(?P<name>[^<>=≤≥]+)(?P<sign>[<>=≤≥]{1,2})\s*(?P<number>(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?)\s*(?P<unit>[^\W\d]\w*)?"
)


class Condition(NamedTuple):
    name: str
    sign: str
    bound: float

    def holds(self, value: float) -> bool:
        return _COMPARISONS[self.sign](value, self.bound)

    def __str__(self) -> str:
        return f"{self.name} {self.sign} {self.bound:g}"


class Written(NamedTuple):
    """A condition whose name has yet to be looked up."""

    place: str
    name: str
    sign: str
    number: Decimal
    unit: str

    def of(self, name: str, unit: str) -> Condition:
        """`unit` is that of the figure, and the bound may have an SI prefix before it."""
        prefix = self.unit.removesuffix(unit)
        if self.unit and not (unit and self.unit.endswith(unit) and prefix in _PREFIXES):
            wanted = f"a number of {unit}" if unit else "a plain number"
            raise InputError(f"{self.place}: {self.unit} is no unit of {name}. Give {wanted}.")
        bound = float(self.number.scaleb(_PREFIXES[prefix]))
        if math.isinf(bound):
            raise InputError(f"{self.place}: the number is too large. Give a smaller one.")
        return Condition(name, self.sign, bound)


def written(texts: Iterable[str], flag: str, example: str) -> Iterator[Written]:
    """One text may join several conditions with `and`."""
    for text in texts:
        for part in re.split(r"\s+and\s+|&&?", text, flags=re.IGNORECASE):
            place, match = f'{flag} "{part.strip():.100}"', _CONDITION.fullmatch(part.strip())
            if not match or (sign := _SPELLINGS.get(match["sign"], match["sign"])) not in _COMPARISONS:
                raise InputError(f'{place}: this is no condition. Write a name, a sign and a number: "{example}".')
            yield Written(place, match["name"].strip().lower(), sign, Decimal(match["number"]), match["unit"] or "")

"""The designs of a sweep: a grid of values, or a sample of it."""

import random
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from math import prod

from archsim.errors import InputError

MOST_POINTS = 100_000
Point = tuple[str, ...]
"""A value for each key. That of a row ends with its workload, if the sweep has several."""
NUMBER = re.compile(r"-?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,3})?", re.ASCII)
_RANGE = re.compile(r"(\d{1,12})\.\.(\d{1,12})(?::([1-9]\d{0,11}))?")


def meaning(cell: str) -> str:
    """The same for every way in which a spreadsheet spells one value: TRUE and true, or 1,5E+03 and 1500."""
    cell = cell.removeprefix("'")
    if NUMBER.fullmatch(cell):
        return str(Decimal(cell.replace(",", ".")).normalize())
    return cell.lower() if cell.lower() in ("true", "false") else cell


class Axis:
    """One key and its values; or keys that are tied, as in `mxu.rows=mxu.cols`, and so change together."""

    def __init__(self, name: str, given: object) -> None:
        """`given` is a list, or text: V1,V2,... or LOW..HIGH[:STEP]."""
        self.keys = tuple(key.strip() for key in re.split("[=,]", name))
        if isinstance(given, str) and (span := _RANGE.fullmatch(given.strip())):
            low, high, step = map(int, span.groups("1"))
            given = range(low, high + 1, step)
        self._values = given if isinstance(given, range) else self._distinct(name, given)
        if not self._values:
            raise InputError(f"--vary {name}: has no values. Write {name}=V1,V2 or {name}=LOW..HIGH.")

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, index: int) -> Point:
        value = self._values[index]
        return (str(value),) * len(self.keys) if isinstance(value, int) else value

    @cached_property
    def is_ordered(self) -> bool:
        """Numbers and sizes are taken to be listed in order, unlike names."""
        return isinstance(self._values, range) or all(value[0][:1].isdigit() for value in self._values)

    def index_of(self, cells: Point) -> int | None:
        """However a spreadsheet has spelt them."""
        meanings = tuple(map(meaning, cells))
        if not isinstance(self._values, range):
            return self._indices.get(cells, self._indices.get(meanings))
        if len(set(meanings)) > 1 or not NUMBER.fullmatch(meanings[0]):
            return None
        number = Decimal(meanings[0])
        return self._values.index(int(number)) if number == int(number) and int(number) in self._values else None

    @cached_property
    def _indices(self) -> dict[Point, int]:
        as_written = {self[index]: index for index in range(len(self))}
        return {tuple(map(meaning, value)): index for value, index in as_written.items()} | as_written

    def _distinct(self, name: str, given: object) -> list[Point]:
        if isinstance(given, str):
            given = given.split(",")
        listed = given if isinstance(given, Iterable) else [given]
        return list(dict.fromkeys(self._for_each_key(name, value) for value in listed if str(value).strip()))

    def _for_each_key(self, name: str, value: object) -> Point:
        """Tied keys share a value, or have one each: V1/V2."""
        if len(self.keys) == 1:
            return (str(value).strip(),)
        parts = value if isinstance(value, list | tuple) else str(value).split("/")
        texts = tuple(str(part).strip() for part in parts)
        if len(texts) not in (1, len(self.keys)) or not all(texts):
            raise InputError(f"--vary {name}: {value} does not fit these keys. Give one value, or one for each: V1/V2.")
        return texts * (len(self.keys) // len(texts))


class Space:
    def __init__(self, vary: Mapping[str, object]) -> None:
        self.axes = [Axis(name, given) for name, given in vary.items()]
        self.keys = tuple(key for axis in self.axes for key in axis.keys)
        self.size = prod(map(len, self.axes))
        if not self.keys or not all(self.keys):
            raise InputError("A sweep needs a key to vary. Add --vary KEY=V1,V2.")
        if len(set(self.keys)) < len(self.keys):
            raise InputError("--vary: a key is given twice. List all its values in one place.")

    def at(self, indices: Sequence[int]) -> Point:
        return tuple(value for axis, index in zip(self.axes, indices, strict=True) for value in axis[index])

    def indices_of(self, cells: Point) -> tuple[int, ...] | None:
        """None if they are no point of this space."""
        indices = []
        for axis in self.axes:
            own, cells = cells[: len(axis.keys)], cells[len(axis.keys) :]
            if (index := axis.index_of(own)) is None:
                return None
            indices.append(index)
        return tuple(indices)

    def points(self, sample: int | None = None, seed: int = 0) -> list[Point]:
        """The whole grid, with the last key changing fastest; or a sample of it, in the same order."""
        count = self.size if sample is None else min(sample, self.size)
        if not 1 <= count <= MOST_POINTS:
            raise InputError(
                f"A sweep has from 1 to {MOST_POINTS:,} points, and this has {count:,}. Use --sample N or --budget N."
            )
        chosen = set(range(count)) if count == self.size else set()
        generator = random.Random(seed)
        while len(chosen) < count:
            chosen.add(generator.randrange(self.size))
        return [self._numbered(number) for number in sorted(chosen)]

    def with_every_value_of(self, keys: Iterable[str]) -> list[Point]:
        """The first point, and those that differ from it in one of these keys."""
        found, wanted = [self._numbered(0)], set(keys)
        for place, axis in enumerate(self.axes):
            for index in range(1, min(len(axis), MOST_POINTS)) if wanted & set(axis.keys) else ():
                found.append(self.at([index if each == place else 0 for each in range(len(self.axes))]))
        return found

    def _numbered(self, number: int) -> Point:
        indices = []
        for axis in reversed(self.axes):
            number, index = divmod(number, len(axis))
            indices.append(index)
        return self.at(indices[::-1])

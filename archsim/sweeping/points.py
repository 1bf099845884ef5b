"""The points of a sweep: a grid of values, or a sample of it."""

import random
import re
from collections.abc import Iterable, Sequence
from math import prod

from archsim.errors import InputError

MOST_POINTS = 100_000
Point = tuple[str, ...]
Axis = Sequence[str] | range
_RANGE = re.compile(r"(\d{1,12})\.\.(\d{1,12})(?::([1-9]\d{0,11}))?")


def values_of(key: str, given: object) -> Axis:
    """A list, or text: V1,V2,... or LOW..HIGH[:STEP]."""
    if isinstance(given, str) and (span := _RANGE.fullmatch(given.strip())):
        low, high, step = map(int, span.groups("1"))
        given = range(low, high + 1, step)
    values = given if isinstance(given, range) else _distinct_texts(given)
    if not values:
        raise InputError(f"--vary {key}: has no values. Write {key}=V1,V2 or {key}=LOW..HIGH.")
    return values


def _distinct_texts(given: object) -> list[str]:
    if isinstance(given, str):
        given = given.split(",")
    listed = given if isinstance(given, Iterable) else [given]
    texts = (str(each).strip() for each in listed)
    return list(dict.fromkeys(filter(None, texts)))


def points(axes: Sequence[Axis], sample: int | None, seed: int) -> list[Point]:
    """The whole grid, with the last key changing fastest; or a sample of it, in the same order."""
    total = prod(map(len, axes))
    count = total if sample is None else min(sample, total)
    if not 1 <= count <= MOST_POINTS:
        raise InputError(f"A sweep has from 1 to {MOST_POINTS:,} points, and this has {count:,}. Use --sample N.")
    chosen = set(range(total)) if count == total else set()
    generator = random.Random(seed)
    while len(chosen) < count:
        chosen.add(generator.randrange(total))
    return [_point_at(index, axes) for index in sorted(chosen)]


def _point_at(index: int, axes: Sequence[Axis]) -> Point:
    values = []
    for axis in reversed(axes):
        index, place = divmod(index, len(axis))
        values.append(str(axis[place]))
    return tuple(reversed(values))

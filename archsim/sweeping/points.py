"""The points of a sweep, and what each key means."""

import random
import re
from collections.abc import Iterable, Sequence
from math import prod
from typing import Any, NamedTuple

from archsim.api.exploring import SCALARS, Row, attempt
from archsim.api.loading import Request, check_names
from archsim.config.loader import restored
from archsim.config.machine import Machine, dotted
from archsim.errors import InputError, UnknownNameError, suggestion
from archsim.plan import CompileOptions

MOST_POINTS = 100_000
Point = tuple[str, ...]
_RANGE = re.compile(r"(\d{1,12})\.\.(\d{1,12})(?::([1-9]\d{0,11}))?")


def values_of(key: str, given: Any) -> Sequence[Any]:
    """A list, or text: V1,V2,... or LOW..HIGH[:STEP]."""
    if isinstance(given, str) and (span := _RANGE.fullmatch(given.strip())):
        given = range(int(span[1]), int(span[2]) + 1, int(span[3] or 1))
    if not isinstance(given, range):
        listed = given.split(",") if isinstance(given, str) else given if isinstance(given, Iterable) else [given]
        given = list(dict.fromkeys(text for each in listed if (text := str(each).strip())))
    if not given:
        raise InputError(f"--vary {key}: has no values. Write {key}=V1,V2 or {key}=LOW..HIGH.")
    return given


def points(axes: Sequence[Sequence[Any]], sample: int | None, seed: int) -> list[Point]:
    """The whole grid, with the last key changing fastest; or a sample of it, in the same order."""
    total = prod(map(len, axes))
    if not 1 <= (count := min(total, total if sample is None else sample)) <= MOST_POINTS:
        raise InputError(f"A sweep has from 1 to {MOST_POINTS:,} points, and this has {count:,}. Use --sample N.")
    chosen, generator = set(range(total)) if count == total else set(), random.Random(seed)
    while len(chosen) < count:
        chosen.add(generator.randrange(total))
    strides = [prod(map(len, axes[at + 1 :])) for at in range(len(axes))]
    return [
        tuple(str(axis[index // stride % len(axis)]) for axis, stride in zip(axes, strides, strict=True))
        for index in sorted(chosen)
    ]


class Job(NamedTuple):
    """All that a worker needs to run any point."""

    settings: dict[str, Any]
    request: Request
    keys: tuple[str, ...]

    def parts(self, point: Point) -> tuple[dict[str, str], Request]:
        """A key is the machine's, the compiler's, or else the workload's; `param.` makes it the workload's."""
        overrides, params, options = {}, dict(self.request.params), dict(self.request.options)
        for key, value in zip(self.keys, point, strict=True):
            if key.partition(".")[0] in self.settings or ("." in key and not key.startswith("param.")):
                overrides[key] = value
            else:
                (options if key in CompileOptions.model_fields else params)[key.removeprefix("param.")] = value
        return overrides, self.request._replace(params=params, options=options)

    def run(self, point: Point) -> Row:
        row = attempt(restored(self.settings, "the machine"), *self.parts(point))
        return {key: row[key] for key in ("status", "reason", *SCALARS)}

    def check(self, machine: Machine, point: Point) -> None:
        """A wrong name would fail at every point, so it is an error. A wrong value makes only its point infeasible."""
        overrides, request = self.parts(point)
        known = dotted(self.settings)
        for key in overrides.keys() - known.keys():
            if not any(key.startswith(f"{each}.") and value is None for each, value in known.items()):
                raise InputError(f"--vary {key}: {machine.name} has no such key. {suggestion(key, known)}")
        try:
            check_names(machine, request)
        except UnknownNameError:
            raise
        except InputError:
            check_names(machine, self.request)

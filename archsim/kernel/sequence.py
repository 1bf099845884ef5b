"""Joins the timelines of steps that run one after another."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import fields
from itertools import accumulate, chain
from typing import Any, TypeVar

import numpy as np

from archsim.kernel.timeline import SPAN, Region, Resource, Status, Timeline, Views, shifted

_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")
_Tables = Mapping[str, np.ndarray]


def in_sequence(timelines: Sequence[Timeline]) -> Timeline:
    """Every field goes through a rule of its own, so a field that has none is an error and not a loss."""
    if len(timelines) == 1:
        return timelines[0]
    starts = list(accumulate((timeline.ticks for timeline in timelines[:-1]), initial=0))
    joined = {}
    for name in (field.name for field in fields(Timeline)):
        values = [getattr(timeline, name) for timeline in timelines]
        if name in _DELAYS:
            values = list(map(_DELAYS[name], values, starts))
        joined[name] = _JOINS[name](values)
    return Timeline(**joined)


def _later_tables(tables: _Tables, ticks: int) -> _Tables:
    return {name: shifted(table, ticks) for name, table in tables.items()}


def _later_spans(spans: Mapping[Resource, _Tables], ticks: int) -> Mapping[Resource, _Tables]:
    return {resource: _later_tables(states, ticks) for resource, states in spans.items()}


def _later_regions(regions: Sequence[Region], ticks: int) -> list[Region]:
    return [Region(name, start + ticks, end + ticks) for name, start, end in regions]


def _later_views(views: Sequence[tuple[int, Views]], ticks: int) -> list[tuple[int, Views]]:
    return [(start + ticks, view) for start, view in views]


def _by_key(mappings: Sequence[Mapping[_Key, _Value]]) -> dict[_Key, list[_Value]]:
    found = defaultdict(list)
    for mapping in mappings:
        for key, value in mapping.items():
            found[key].append(value)
    return found


def joined_tables(steps: Sequence[_Tables]) -> dict[str, np.ndarray]:
    return {name: np.concatenate(tables, dtype=SPAN) for name, tables in _by_key(steps).items()}


def _joined_spans(steps: Sequence[Mapping[Resource, _Tables]]) -> Mapping[Resource, _Tables]:
    return {resource: joined_tables(states) for resource, states in _by_key(steps).items()}


def _summed(steps: Sequence[Mapping[_Key, float]]) -> dict[_Key, float]:
    total: Counter[_Key] = Counter()
    for amounts in steps:
        total.update(amounts)
    return dict(total)


def joined_energy(steps: Sequence[Mapping[str, Mapping[int, float]]]) -> dict[str, dict[int, float]]:
    return {part: _summed(by_layer) for part, by_layer in _by_key(steps).items()}


def _joined_details(steps: Sequence[Mapping[str, object]]) -> Mapping[str, object]:
    """Only its machine knows whether a detail adds up, so one that several steps give becomes a list."""
    return {key: values if len(values) > 1 else values[0] for key, values in _by_key(steps).items()}


def _first_failure(steps: Sequence[Status]) -> Status:
    return next((status for status in steps if status != "ok"), "ok")


def _chained(steps: Sequence[Sequence[_Value]]) -> tuple[_Value, ...]:
    return tuple(chain.from_iterable(steps))


def _distinct(steps: Sequence[Sequence[_Key]]) -> tuple[_Key, ...]:
    return tuple(dict.fromkeys(chain.from_iterable(steps)))


def _last_given(steps: Sequence[_Value | None]) -> _Value | None:
    return next((value for value in reversed(steps) if value is not None), None)


_DELAYS: dict[str, Callable[[Any, int], object]] = {
    "spans": _later_spans,
    "critical": _later_tables,
    "regions": _later_regions,
    "views": _later_views,
}
"""For the fields that hold ticks: how to move a step's value to where the step starts."""

_JOINS: dict[str, Callable[[Any], Any]] = {
    "ticks": sum,
    "spans": _joined_spans,
    "counters": _summed,
    "regions": _chained,
    "status": _first_failure,
    "errors": _distinct,
    "warnings": _distinct,
    "notes": _distinct,
    "engines": _chained,
    "critical": joined_tables,
    "energy": joined_energy,
    "tokens": _last_given,  # the steps work on the same tokens, and the last finishes them
    "details": _joined_details,
    "headlines": _distinct,
    "assumed": _distinct,
    "views": _chained,
    "order": tuple,
}

"""Folds a model's many layers into a few rows, by the numbers in their names."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from archsim.reports.metrics import unit_kinds
from archsim.reports.records import Row

_NUMBERED = re.compile(r"(?P<stem>\D+)(?P<number>\d+)(?P<rest>[./_].+)")
"""As `layers.12.mlp.up_proj` is: the first number is that of a block."""
_COUNTER = re.compile(r"[#_:]\d+(?=$|\.)")
"""What importers add to tell names apart."""
_OUTSIDE = "outside the blocks"


class Group(NamedTuple):
    name: str
    layers: int
    cycles: int
    macs: int
    dram_bytes: int
    energy_joules: float | None
    unit: str
    utilisation: float | None
    """The mean of its layers', by their active cycles."""
    bound_by: str | None


class Grouping(NamedTuple):
    groups: list[Group]
    of_layer: list[int]
    """Each layer's place among the groups."""


def by_kind(layers: Sequence[Row]) -> Grouping:
    """Layers whose names differ only in their numbers. Where names show no such pattern, a kind is a family."""
    names = [
        _COUNTER.sub("", f"{parts['stem']}*{parts['rest']}" if parts else layer["name"])
        for layer, parts in zip(layers, _in_blocks(layers), strict=True)
    ]
    families = [layer["family"] for layer in layers]
    if len(set(names)) > max(len(layers) / 2, 12):
        names = families
    counts = Counter(names)
    return _grouped(
        layers, [name if counts[name] > 1 else each["name"] for name, each in zip(names, layers, strict=True)]
    )


def by_block(layers: Sequence[Row]) -> Grouping:
    return _grouped(layers, [parts["stem"] + parts["number"] if parts else _OUTSIDE for parts in _in_blocks(layers)])


def _in_blocks(layers: Sequence[Row]) -> list[re.Match[str] | None]:
    """A stem names blocks if it occurs with several numbers."""
    found = [_NUMBERED.fullmatch(layer["name"]) for layer in layers]
    numbers = defaultdict(set)
    for parts in filter(None, found):
        numbers[parts["stem"]].add(parts["number"])
    return [parts if parts and len(numbers[parts["stem"]]) > 1 else None for parts in found]


def _grouped(layers: Sequence[Row], names: Sequence[str]) -> Grouping:
    members: dict[str, list[Row]] = {}
    for layer, name in zip(layers, names, strict=True):
        members.setdefault(name, []).append(layer)
    places = {name: place for place, name in enumerate(members)}
    return Grouping([_summed(name, own) for name, own in members.items()], [places[name] for name in names])


def _summed(name: str, layers: Sequence[Row]) -> Group:
    working = [layer for layer in layers if layer["utilisation"]]
    active = sum(layer["active_cycles"] for layer in working)
    causes: Counter[str | None] = Counter()
    for layer in layers:
        causes[layer["bound_by"]] += layer["critical_cycles"]
    return Group(
        name=name,
        layers=len(layers),
        cycles=sum(layer["cycles"] for layer in layers),
        macs=sum(layer["macs"] for layer in layers),
        dram_bytes=sum(layer["dram_read_bytes"] + layer["dram_write_bytes"] for layer in layers),
        energy_joules=sum(layer["energy_joules"] or 0 for layer in layers) or None,
        unit=unit_kinds("+".join(layer["unit"] for layer in working)),
        utilisation=sum(layer["utilisation"] * layer["active_cycles"] for layer in working) / active
        if active
        else None,
        bound_by=causes.most_common(1)[0][0],
    )

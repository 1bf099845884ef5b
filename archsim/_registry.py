"""Finds the Target of each kind of machine through entry points, and imports one only when it is used."""

from functools import cache
from importlib import import_module, metadata
from importlib.metadata import EntryPoint
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from archsim.target import AnyTarget

_TARGETS, _PLUGIN_MACHINES = "archsim.targets", "archsim.machines"


@cache
def version() -> str:
    return metadata.version("archsim")


@cache
def group(name: str) -> dict[str, EntryPoint]:
    """Its entry points, by kind of machine."""
    return {point.name: point for point in metadata.entry_points(group=name)}


def kinds() -> list[str]:
    return sorted(group(_TARGETS) | group(_PLUGIN_MACHINES))


def is_kind(kind: str) -> bool:
    return kind in group(_TARGETS) or kind in group(_PLUGIN_MACHINES)


@cache
def target(kind: str) -> "AnyTarget":
    if kind in group(_TARGETS):
        return group(_TARGETS)[kind].load()()
    return import_module("archsim.machines.plugin").PluginTarget(kind)

"""Finds the parts of each kind of machine through entry points, and imports one only when it is used."""

from functools import cache
from importlib import metadata
from importlib.metadata import EntryPoints, entry_points
from typing import Any, Literal

from archsim.errors import InputError

Role = Literal["machines", "systems", "formats", "executors", "backends"]


@cache
def _installed() -> EntryPoints:
    # Python 3.11 groups the entry points in a dict, later versions do not.
    found: Any = entry_points()
    groups = found.groups
    return EntryPoints(point for group in groups if group.startswith("archsim.") for point in found.select(group=group))


@cache
def version() -> str:
    return metadata.version("archsim")


def kinds(role: Role = "machines") -> list[str]:
    return sorted(_installed().select(group=f"archsim.{role}").names)


def suffixes(kind: str) -> tuple[str, ...]:
    """Of the programs that this kind of machine reads and writes, if it has any."""
    return part("formats", kind).SUFFIXES if kind in kinds("formats") else ()


@cache
def part(role: Role, kind: str) -> Any:
    for point in _installed().select(group=f"archsim.{role}", name=kind):
        return point.load()
    raise InputError(f"Machines of kind {kind} have no entry in archsim.{role}. Install the package that provides one.")

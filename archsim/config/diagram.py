"""A machine as a block diagram, which the page of a run draws and colours by use."""

from collections.abc import Mapping
from typing import NamedTuple


class Block(NamedTuple):
    name: str
    """That of its units without their numbers, or of its memory, where the results have one."""
    column: int
    row: float
    facts: tuple[str, ...] = ()
    """Up to two short lines."""


class Wire(NamedTuple):
    source: str
    target: str
    is_two_way: bool = False


class Cause(NamedTuple):
    """Of a stretch of the critical path."""

    phrase: str
    """It continues "the run is bound by ..."."""
    block: str = ""
    resource: str = ""
    """The one among the machine's `main_resources` that would shorten it."""


class Diagram(NamedTuple):
    blocks: tuple[Block, ...]
    wires: tuple[Wire, ...]
    causes: Mapping[str, Cause] = {}
    frame: tuple[int, str] | None = None
    """The blocks from this column on exist several times, as the text says."""

"""The phrases in which both KEA-1 back ends describe a layer's mapping for the reports."""

from collections.abc import Mapping, Sequence
from math import floor


def tiles(count: int, largest: Sequence[int], unit: str) -> str:
    return f"{count:,} of {'x'.join(map(str, largest))} on {unit}"


def loops(counts: Mapping[str, int]) -> str:
    """From the outside in. A loop that runs once is left out."""
    return " > ".join(f"{count:,} {name}" for name, count in counts.items() if count > 1) or "all at once"


def fused(place: int, layers: int) -> str | None:
    return f"{place + 1} of {layers}" if layers > 1 else None


def highest(floors: Mapping[str, float]) -> tuple[int, str]:
    """Its cycles and its name."""
    name = max(floors, key=floors.__getitem__)
    return floor(floors[name]), name

"""How each kernel runs. This is all that lowering reads beside the kernels and the layouts."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.arithmetic import ceil_div
from archsim_compiler.kea1.general.kernels import Kernel, Product, Segment
from archsim_compiler.kea1.general.mapping.layouts import Layouts
from archsim_compiler.kea1.general.mapping.tiles import rows_in
from archsim_compiler.kea1.general.views import Box, sizes_of


@dataclass(frozen=True, eq=False)
class Mapping:
    kernel: Kernel
    steps: tuple[tuple[Box, ...], ...]
    """The tiles, in order. Those of a step run with no other kernel's between them, and share what they load."""
    pass_rows: int
    """The most rows of a tile that the passes take at once."""
    depth: int = 0
    """The most terms of a sum, or for a window the most input channels, that one instruction takes."""
    keeps_weights: bool = False
    """Whether its weights stay on chip from one step to the next."""
    shares_weights: bool = True
    """Whether the tiles of a step share one load of them."""
    sum_cycles: float = 0
    """About how long its head holds the array or the depthwise unit."""

    @cached_property
    def bands(self) -> int:
        """How many times its steps move on to other rows."""
        return len({step[0][:-1] for step in self.steps})

    @property
    def most_rows(self) -> int:
        return max(rows_in(step[0]) for step in self.steps)

    def __str__(self) -> str:
        tile, count = "x".join(map(str, sizes_of(self.steps[0][0]))), sum(map(len, self.steps))
        kept = ", weights kept" if self.keeps_weights and self.bands > 1 else ""
        return f"{self.kernel.name}: {count} tiles of {tile} in {len(self.steps)} steps{kept}"


class Step(NamedTuple):
    mapping: Mapping
    tiles: tuple[Box, ...]
    lap: int = 0
    """Of a shortened loop, as `archsim.kernel.laps` numbers them."""

    @property
    def least_jobs(self) -> int:
        head = self.mapping.kernel.head
        parts = ceil_div(head.source.shape[-1], self.mapping.depth) if isinstance(head, Product) else 0
        return len(self.tiles) * (1 + parts)


@dataclass(frozen=True, eq=False)
class MappedSegment:
    segment: Segment
    machine: Kea1
    layouts: Layouts
    order: list[Step]
    load_bytes: int
    """The most for one load of constants."""
    loop_pairs: tuple[float, ...] = ()
    """For each loop that is shortened, how many pairs of laps its measured pair stands for."""

    @cached_property
    def essence(self) -> Hashable:
        """Two that agree in this give the same program, but for how parameters and taps are grouped into loads."""
        choices = {step.mapping: None for step in self.order}
        tiles = tuple((step.mapping.kernel.layer, step.tiles) for step in self.order)
        rest = tuple((min(each.pass_rows, each.most_rows), each.depth, each.keeps_weights) for each in choices)
        return hash((tiles, rest, tuple(self.layouts.values())))

    @property
    def least_jobs(self) -> int:
        return sum(step.least_jobs for step in self.order)

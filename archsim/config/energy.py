"""A table of energy and area for the parts of an NPU. Every entry is required."""

from itertools import pairwise
from math import log
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from archsim.config.machine import Section
from archsim.config.quantities import Count, NotNegative, Positive, Size, Version


class Logic(Section):
    pj: NotNegative
    um2: NotNegative


class Sram(Section):
    size: Annotated[Size, Field(ge=1)]
    read_pj: Positive
    write_pj: Positive
    mm2: Positive


class DramEnergy(Section):
    ideal: NotNegative
    lpddr4: NotNegative
    lpddr5: NotNegative


class EnergyTable(Section):
    version: Version = 1
    node: str
    mac: Logic
    pe_registers: Logic
    multiply: Logic
    add: Logic
    logic_leakage_mw_per_mm2: NotNegative
    sram_access_bytes: Count
    sram: Annotated[tuple[Sram, ...], Field(min_length=2)]
    sram_leakage_mw_per_mib: NotNegative
    dram_pj_per_bit: DramEnergy

    @model_validator(mode="after")
    def _sizes_grow(self) -> Self:
        if any(2 * large.size < 3 * small.size for small, large in pairwise(self.sram)):
            raise ValueError("each size under sram must be at least 1.5 times the one before")
        return self

    def of_sram(self, size: int, figure: Literal["read_pj", "write_pj", "mm2"]) -> float:
        """A power law through the two nearest rows, which also goes on beyond the table."""
        pairs = list(pairwise(self.sram))
        small, large = next((pair for pair in pairs if size <= pair[1].size), pairs[-1])
        low, high = getattr(small, figure), getattr(large, figure)
        return low * (high / low) ** (log(size / small.size) / log(large.size / small.size))

"""A table of energy and area for the parts of an NPU. Every entry but `sram_narrow` and `float_logic` is required."""

from functools import cached_property
from itertools import pairwise
from math import log
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from archsim.config.machine import Section
from archsim.config.quantities import Count, NotNegative, Positive, Size, Version
from archsim.config.sparsity import Pattern


class Logic(Section):
    pj: NotNegative
    um2: NotNegative


class Sram(Section):
    size: Annotated[Size, Field(ge=1)]
    read_pj: Positive
    write_pj: Positive
    mm2: Positive


class NarrowSram(Section):
    """One bank whose accesses are narrower than those under `sram`. It shows what a narrow access saves."""

    size: Annotated[Size, Field(ge=1)]
    access_bytes: Count
    read_pj: Positive
    write_pj: Positive


class Banking(NamedTuple):
    """How a memory is built: equal banks, each of which is read and written one word at a time."""

    banks: int
    bank_bytes: float
    word_bytes: int


_Access = Literal["read_pj", "write_pj"]

# For a table without `sram_narrow`: CACTI 7's 8 KiB bank at 45 nm, with 4-byte accesses against 16-byte ones.
_WIDTH_EXPONENTS = {"read_pj": log(5.2 / 7.9, 4 / 16), "write_pj": log(4.8 / 14.1, 4 / 16)}


class DramEnergy(Section):
    ideal: NotNegative
    lpddr4: NotNegative
    lpddr5: NotNegative
    hbm: NotNegative = 4


class Floats(Section):
    """Floating-point logic. A MAC adds into float32, and `multiply`, `add` and `special` work on float32."""

    fp8_mac: Logic
    bf16_mac: Logic
    multiply: Logic
    add: Logic
    special: Logic
    """An exponential, a reciprocal or the like."""


_FLOATS_OVER_MAC = {
    "fp8_mac": (3.3, 10.3),
    "bf16_mac": (5.3, 12.4),
    "multiply": (12.3, 18.4),
    "add": (3.0, 10.0),
    "special": (30.7, 56.7),
}
"""For a table without `float_logic`: energy and area as multiples of the int8 MAC's, as they are at 45 nm."""

_REGISTER_BITS = 48
"""In `pe_registers`."""
_SELECTORS_AN_ADDER = 64
"""Assumed: choosing one of two bits costs half as much as one bit of the int32 adder."""


class EnergyTable(Section):
    version: Version = 1
    node: str
    mac: Logic
    pe_registers: Logic
    multiply: Logic
    add: Logic
    float_logic: Floats | None = None
    logic_leakage_mw_per_mm2: NotNegative
    sram_access_bytes: Count
    sram: Annotated[tuple[Sram, ...], Field(min_length=2)]
    sram_narrow: NarrowSram | None = None
    sram_leakage_mw_per_mib: NotNegative
    dram_pj_per_bit: DramEnergy

    @model_validator(mode="after")
    def _sizes_grow(self) -> Self:
        if any(2 * large.size < 3 * small.size for small, large in pairwise(self.sram)):
            raise ValueError("each size under sram must be at least 1.5 times the one before")
        return self

    @cached_property
    def floats(self) -> Floats:
        scaled = {
            name: Logic(pj=energy * self.mac.pj, um2=area * self.mac.um2)
            for name, (energy, area) in _FLOATS_OVER_MAC.items()
        }
        return self.float_logic or Floats(**scaled)

    def mac_of(self, dtype: str) -> Logic:
        """For factors of this format."""
        if dtype == "int4":  # scaled: a quarter of the int8 multiply, and the same add, in the same cell
            return Logic(pj=min(self.mac.pj, (self.mac.pj + 3 * self.add.pj) / 4), um2=self.mac.um2)
        return {"bfloat16": self.floats.bf16_mac, "float8_e4m3fn": self.floats.fp8_mac}.get(dtype, self.mac)

    def selector(self, pattern: Pattern, activation_bits: int) -> Logic:
        """What sparse weights add to a cell: its share of a block's activations, an index, and the choice by it."""
        held_bits = (pattern.block / pattern.kept - 1) * activation_bits + pattern.index_bits
        registers, adders = held_bits / _REGISTER_BITS, (pattern.block - 1) * activation_bits / _SELECTORS_AN_ADDER
        return Logic.model_construct(
            pj=registers * self.pe_registers.pj + adders * self.add.pj,
            um2=registers * self.pe_registers.um2 + adders * self.add.um2,
        )

    def pj_per_byte(self, memory: Banking, access: _Access) -> float:
        """An access costs the energy of the one bank that it reaches. A wide word is several of the table's."""
        width = min(memory.word_bytes, self.sram_access_bytes)
        narrowing = (width / self.sram_access_bytes) ** self._width_exponent(access)
        return self.of_sram(memory.bank_bytes, access) * narrowing / width

    def mm2(self, memory: Banking) -> float:
        return memory.banks * self.of_sram(memory.bank_bytes, "mm2")

    def _width_exponent(self, access: _Access) -> float:
        """The energy of an access grows as this power of its width."""
        narrow = self.sram_narrow
        if not narrow or narrow.access_bytes == self.sram_access_bytes:  # then the table has only one width
            return _WIDTH_EXPONENTS[access]
        energy_share = getattr(narrow, access) / self.of_sram(narrow.size, access)
        return log(energy_share, narrow.access_bytes / self.sram_access_bytes)

    def of_sram(self, size: float, figure: Literal["read_pj", "write_pj", "mm2"]) -> float:
        """Of one bank: a power law through the two nearest rows, which also goes on beyond the table."""
        pairs = list(pairwise(self.sram))
        small, large = next((pair for pair in pairs if size <= pair[1].size), pairs[-1])
        low, high = getattr(small, figure), getattr(large, figure)
        return low * (high / low) ** (log(size / small.size) / log(large.size / small.size))

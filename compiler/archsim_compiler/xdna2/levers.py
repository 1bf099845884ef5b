"""The remedies that a user can try. docs/xdna2.md explains each."""

from math import ceil
from typing import Annotated, Literal

from pydantic import Field

from archsim.config.machine import Section
from archsim.config.quantities import AnyCase, Count, NotNegative
from archsim.isa.xdna2_ops import Tile
from archsim_compiler.storage import StorageParams


class EncoderLevers(Section):
    resident: bool = False
    tile: Tile = (32, 32, 32)
    chain: Annotated[Literal["none", "feed_forward", "attention", "both"], AnyCase] = "none"
    chain_via: Annotated[Literal["memtile", "tile", "cascade"], AnyCase] = "memtile"
    chain_rows: Count = 64


class DecoderLevers(Section):
    transposes: Annotated[Literal["separate", "coalesced", "none"], AnyCase] = "separate"
    epilogue: bool = False
    dataflow: bool = False
    window: Count | None = None
    speculate: Annotated[Count, Field(le=1024)] = 1
    acceptance: Annotated[float, Field(ge=0, le=1)] = 0.7
    draft_us: NotNegative = 0


class HeadLevers(Section):
    vocabulary: Count | None = None
    head: Annotated[Literal["host", "device"], AnyCase] = "host"


class Params(EncoderLevers, DecoderLevers, HeadLevers, StorageParams):
    weight_bits: Annotated[float, Field(ge=1, le=16)] = 16
    resident_weights: bool = False


def padded(size: int, step: int) -> int:
    return ceil(size / step) * step

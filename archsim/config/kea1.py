"""The settings of KEA-1 and of machines like it. Upper limits are those of the instruction encoding."""

from functools import cached_property
from math import gcd
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from archsim.config.machine import Host, Machine, Roofs, Section
from archsim.config.quantities import Count, Cycles, Size, Whole

WORD_BYTES = 4
INSTRUCTION_BYTES = 32

_Byte = Annotated[Whole, Field(ge=1, le=255)]
_Half = Annotated[Whole, Field(ge=1, le=65535)]
_OneOrTwo = Annotated[Whole, Field(ge=1, le=2)]


class Mxu(Section):
    rows: _Byte
    cols: _Byte
    banks: _OneOrTwo
    int4_speedup: Count
    max_rows: _Half
    setup_cycles: Cycles
    pipeline_depth: Cycles
    load_setup_cycles: Cycles
    load_bytes_per_cycle: Count


class Dwu(Section):
    lanes: Annotated[Whole, Field(ge=1, le=4096)]
    macs_per_lane: Count
    max_channels: Annotated[Whole, Field(ge=256, le=65535)]
    setup_cycles: Cycles
    pipeline_depth: Cycles


class Vpu(Section):
    lanes: Count
    copy_bytes_per_cycle: Count
    max_pool_window: _Byte
    max_pool_stride: _Byte
    setup_cycles: Cycles
    pipeline_depth: Cycles


class Dma(Section):
    engines: _OneOrTwo
    bytes_per_cycle: Count
    setup_cycles: Cycles
    cycles_per_run: Cycles


class Dram(Section):
    model: Literal["ideal"]
    bytes_per_cycle: Count
    size: Annotated[Size, Field(ge=1024, le=2**32)]


class Scratchpad(Section):
    size: Annotated[Size, Field(ge=64, le=2**30)]


class Dispatch(Section):
    queue_depth: Count
    events: Annotated[Whole, Field(ge=1, le=256)]


class Kea1(Machine):
    integer_only: ClassVar[bool] = True

    host: Host
    mxu: Mxu
    dwu: Dwu
    vpu: Vpu
    dma: Dma
    dram: Dram
    spm_a: Scratchpad
    spm_w: Scratchpad
    acc: Scratchpad
    imem: Scratchpad
    dispatch: Dispatch

    @cached_property
    def acc_words(self) -> int:
        return self.acc.size // WORD_BYTES

    @cached_property
    def imem_instructions(self) -> int:
        return self.imem.size // INSTRUCTION_BYTES

    @cached_property
    def granule(self) -> int:
        """The alignment of ACC and of weight rows: the widest that all three compute units share."""
        return gcd(self.mxu.cols, self.dwu.lanes, self.vpu.lanes)

    @cached_property
    def roofs(self) -> Roofs:
        return Roofs(
            {"MXU": self.mxu.rows * self.mxu.cols, "DWU": self.dwu.lanes * self.dwu.macs_per_lane},
            min(self.dram.bytes_per_cycle, self.dma.engines * self.dma.bytes_per_cycle),
            (self.mxu.rows, self.mxu.cols),
        )

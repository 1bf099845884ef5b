"""The settings of an array of columns that is fed from DRAM and reloaded between shapes."""

from functools import cached_property
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from archsim.config.machine import Machine, Roofs, Section
from archsim.config.quantities import Count, NotNegative, Size

Access = Literal["stream", "wide", "narrow", "strided"]

_Few = Annotated[Count, Field(le=256)]
_Rate = Annotated[float, Field(ge=0.001, le=1e5)]
_Bytes = Annotated[Size, Field(ge=256, le=2**40)]


class Array(Section):
    columns: _Few
    tiles_per_column: _Few
    macs_per_cycle: Count
    l1_size: _Bytes
    memtile_size: _Bytes
    input_dmas: _Few


class Dma(Section):
    bytes_per_cycle: Count
    chunk_size: _Bytes
    buffers: _Few


class Fabric(Section):
    stream_gb_s: _Rate
    wide_gb_s: _Rate
    narrow_gb_s: _Rate
    strided_gb_s: _Rate
    wide_from: Count

    def gb_s(self, access: Access) -> float:
        return getattr(self, f"{access}_gb_s")


class Dram(Section):
    peak_gb_s: _Rate
    size: Annotated[Size, Field(ge=1024, le=2**50)] = 32 * 2**30


class Control(Section):
    reload_us: NotNegative
    launch_us: NotNegative
    sync_us: NotNegative
    config_us: NotNegative


class Kernels(Section):
    gemm_row_step: Count
    gemm_bias_rows: Count
    gemv_bias_rows: Count
    head_output_step: Count
    softmax_row_step: Count
    transpose_columns: _Few


class Cpu(Section):
    copy_us: NotNegative
    hand_over_us: NotNegative
    head_us: NotNegative
    head_weights: Annotated[int, Field(ge=1)]
    gb_s: _Rate = 17.1
    macs_per_ns: _Rate = 100


class Xdna2(Machine):
    array: Array
    dma: Dma
    fabric: Fabric
    dram: Dram
    control: Control
    kernels: Kernels
    cpu: Cpu

    @model_validator(mode="after")
    def _dram_feeds_the_fabric(self) -> Self:
        for access in get_args(Access):
            if self.fabric.gb_s(access) > self.dram.peak_gb_s:
                raise ValueError(f"fabric.{access}_gb_s is above dram.peak_gb_s. Raise that too")
        return self

    @property
    def ticks_per_second(self) -> int:
        return 10**12

    @property
    def main_resources(self) -> dict[str, tuple[str, ...]]:
        return {
            "columns": ("array.columns",),
            "tiles": ("array.macs_per_cycle",),
            "DMA channels": ("dma.bytes_per_cycle",),
            "DRAM bandwidth": ("dram.peak_gb_s", *(f"fabric.{access}_gb_s" for access in get_args(Access))),
            "reload speed": ("/control.reload_us",),
            "launch speed": ("/control.launch_us",),
            "config and sync speed": ("/control.config_us", "/control.sync_us"),
            "host": ("/cpu.copy_us", "/cpu.head_us", "cpu.gb_s", "cpu.macs_per_ns"),
        }

    @cached_property
    def roofs(self) -> Roofs:
        tiles = self.array.columns * self.array.tiles_per_column
        return Roofs({"tiles": tiles * self.array.macs_per_cycle}, self.dram.peak_gb_s * 1e9 / self.clock)

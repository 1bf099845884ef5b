"""The settings of KEA-1 and of machines like it. Upper limits are those of the instruction encoding."""

from functools import cached_property
from math import ceil, gcd
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from archsim.config.client import Loop
from archsim.config.energy import Banking, EnergyTable
from archsim.config.lpddr import Lpddr, Lpddr4, Lpddr5
from archsim.config.machine import Host, Machine, Roofs, Section, Silicon
from archsim.config.quantities import AnyCase, Count, Cycles, Size, Whole

WORD_BYTES = 4
INSTRUCTION_BYTES = 32
MOST_DRAM_BYTES = 2**32
MOST_INSTRUCTIONS = 10_000_000
"""Compiling and timing take about a kilobyte for each."""

Precision = Literal["int8", "fp8", "bf16", "w8a16", "w4a16", "w4a8"]

_Byte = Annotated[Whole, Field(ge=1, le=255)]
_Half = Annotated[Whole, Field(ge=1, le=65535)]
_Rate = Annotated[float, Field(ge=0, le=1000)]
_OneOrTwo = Annotated[Whole, Field(ge=1, le=2)]


class MxuSettings(Section):
    rows: _Byte
    cols: _Byte
    banks: _OneOrTwo
    int4_speedup: Count
    max_rows: _Half
    setup_cycles: Cycles
    pipeline_depth: Cycles
    load_setup_cycles: Cycles
    load_bytes_per_cycle: Count
    fp8_rate: _Rate = 0
    bf16_rate: _Rate = 0
    """Rows a cycle in each format, or 0 if the array lacks it. The depthwise unit follows the array."""
    unpacks: bool = False
    """Whether the weight port widens 4-bit and 8-bit weights, with their group scales, as it loads them."""

    @cached_property
    def rates(self) -> dict[str, float]:
        """By the name of each format that the array multiplies."""
        given = {"int8": 1, "float8_e4m3fn": self.fp8_rate, "bfloat16": self.bf16_rate}
        return {dtype: rate for dtype, rate in given.items() if rate}


class DwuSettings(Section):
    lanes: Annotated[Whole, Field(ge=1, le=4096)]
    macs_per_lane: Count
    max_channels: Annotated[Whole, Field(ge=256, le=65535)]
    setup_cycles: Cycles
    pipeline_depth: Cycles


class VpuSettings(Section):
    lanes: Count
    copy_bytes_per_cycle: Count
    max_pool_window: _Byte
    max_pool_stride: _Byte
    setup_cycles: Cycles
    pipeline_depth: Cycles
    general: bool = False
    """Whether the core has the instructions of units/general, with which no operator needs the host."""
    special_lanes: Count = 4
    """Exponentials, reciprocals and the like a cycle, in a general unit."""


class DmaSettings(Section):
    engines: _OneOrTwo
    bytes_per_cycle: Count
    setup_cycles: Cycles
    cycles_per_run: Cycles


class Dram(Section):
    model: Annotated[Literal["ideal", "lpddr4", "lpddr5"], AnyCase]
    bytes_per_cycle: Count
    size: Annotated[Size, Field(ge=1024, le=MOST_DRAM_BYTES)]
    lpddr4: Lpddr4 | None = None
    lpddr5: Lpddr5 | None = None

    @property
    def timing(self) -> Lpddr | None:
        chosen = {"ideal": None, "lpddr4": self.lpddr4, "lpddr5": self.lpddr5}[self.model]
        return chosen.at_capacity(self.size) if chosen else None

    @model_validator(mode="after")
    def _has_its_timing(self) -> Self:
        if self.model != "ideal" and not self.timing:
            raise ValueError(f"model is {self.model}, whose timing is missing. Copy it from configs/kea1.yaml")
        return self


class BankConflicts(Section):
    enabled: bool
    banks: _Byte
    word_bytes: _Byte


_USUAL_BANKS = BankConflicts(enabled=False, banks=4, word_bytes=16)
"""Those of configs/kea1.yaml, for a machine file that has no `bank_conflicts`."""


class Background(Loop):
    clients: Annotated[Whole, Field(ge=0, le=64)]
    lanes: Annotated[Whole, Field(ge=1, le=16)]
    latency_cycles: Count


class Scratchpad(Section):
    size: Annotated[Size, Field(ge=64, le=2**30)]


class Dispatch(Section):
    queue_depth: Count
    events: Annotated[Whole, Field(ge=1, le=256)]


class Kea1(Machine):
    integer_only: ClassVar[bool] = True

    host: Host
    mxu: MxuSettings
    dwu: DwuSettings
    vpu: VpuSettings
    dma: DmaSettings
    dram: Dram
    spm_a: Scratchpad
    spm_w: Scratchpad
    acc: Scratchpad
    imem: Scratchpad
    dispatch: Dispatch
    cores: _Byte = 1
    precision: Annotated[Precision, AnyCase] = "int8"
    """For a float model, unless `--param precision` says otherwise."""
    bank_conflicts: BankConflicts | None = None
    background: Background | None = None
    energy: EnergyTable | None = None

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
    def port_bytes_per_cycle(self) -> float:
        timing, width = self.dram.timing, self.dram.bytes_per_cycle
        return min(width, timing.mega_transfers * 1e6 * timing.bus_bytes / self.clock) if timing else width

    @property
    def has_background(self) -> bool:
        return bool(self.background and self.background.clients)

    @property
    def has_bank_conflicts(self) -> bool:
        return bool(self.bank_conflicts and self.bank_conflicts.enabled)

    @cached_property
    def roofs(self) -> Roofs:
        macs_a_core = {"MXU": self.mxu.rows * self.mxu.cols, "DWU": self.dwu.lanes * self.dwu.macs_per_lane}
        macs: dict[str, float] = {unit: self.cores * each for unit, each in macs_a_core.items()}
        dram_bytes = self.port_bytes_per_cycle
        if not self.has_background:  # then only the engines use the port, and they may be the limit
            dram_bytes = min(dram_bytes, self.cores * self.dma.engines * self.dma.bytes_per_cycle)
        return Roofs(macs, dram_bytes, (self.mxu.rows, self.mxu.cols))

    @property
    def unmodelled(self) -> tuple[str, ...]:
        left_out = []
        if not self.has_bank_conflicts:
            left_out.append("scratchpad bank conflicts")
        if not self.dram.timing:
            left_out.append("DRAM rows, refresh and bus turnaround")
        return tuple(dict.fromkeys([*left_out, *self.not_modelled]))  # each only once

    @property
    def memories(self) -> dict[str, int]:
        return {"SPM_A": self.spm_a.size, "SPM_W": self.spm_w.size, "ACC": self.acc.size, "IMEM": self.imem.size}

    @cached_property
    def banking(self) -> dict[str, Banking]:
        """How each memory is built, for its energy and area. ACC has a lane for each column of the array."""
        return {
            "SPM_A": self._scratchpad_banking(self.spm_a.size, row_bytes=self.mxu.rows),
            "SPM_W": self._scratchpad_banking(self.spm_w.size, row_bytes=self.mxu.load_bytes_per_cycle),
            "ACC": Banking(self.mxu.cols, self.acc.size / self.mxu.cols, WORD_BYTES),
            "IMEM": Banking(1, self.imem.size, INSTRUCTION_BYTES),
        }

    def _scratchpad_banking(self, size: int, row_bytes: int) -> Banking:
        stated = self.bank_conflicts or _USUAL_BANKS
        banks = stated.banks
        if not stated.enabled:  # the array is timed as reading a row every cycle, which may take more banks
            banks = max(banks, ceil(row_bytes / stated.word_bytes))
        return Banking(banks, size / banks, stated.word_bytes)

    @cached_property
    def silicon(self) -> Silicon | None:
        if not (table := self.energy):
            return None
        logic_um2 = {
            "MXU": self.mxu.rows * self.mxu.cols * (table.mac.um2 + table.pe_registers.um2),
            "DWU": self.dwu.lanes * self.dwu.macs_per_lane * table.mac.um2,
            "VPU": self.vpu.lanes * (table.multiply.um2 + table.add.um2),
        }
        if self.vpu.general:
            for unit, um2 in self._general_logic_um2(table).items():
                logic_um2[unit] += um2
        area = {part: um2 / 1e6 for part, um2 in logic_um2.items()}
        milliwatts = sum(area.values()) * table.logic_leakage_mw_per_mm2
        milliwatts += sum(self.memories.values()) / 2**20 * table.sram_leakage_mw_per_mib
        area |= {part: table.mm2(memory) for part, memory in self.banking.items()}
        return Silicon(
            table.node, {part: self.cores * mm2 for part, mm2 in area.items()}, self.cores * milliwatts / 1000
        )

    def _general_logic_um2(self, table: EnergyTable) -> dict[str, float]:
        """A cell's float formats share one MAC, as large as the most demanding of them needs at its rate."""
        floats = table.floats
        float_mac = max(floats.fp8_mac.um2 * self.mxu.fp8_rate, floats.bf16_mac.um2 * self.mxu.bf16_rate)
        return {
            "MXU": self.mxu.rows * self.mxu.cols * float_mac,
            "DWU": self.dwu.lanes * self.dwu.macs_per_lane * float_mac,
            "VPU": self.vpu.lanes * (floats.multiply.um2 + floats.add.um2)
            + self.vpu.special_lanes * floats.special.um2,
        }

    @property
    def main_resources(self) -> dict[str, tuple[str, ...]]:
        bus = [f"dram.{self.dram.model}.bus_bytes"] if self.dram.timing else []
        return {
            "MXU rows": ("mxu.rows", "mxu.load_bytes_per_cycle"),
            "MXU columns": ("mxu.cols", "mxu.load_bytes_per_cycle"),
            "DWU": ("dwu.macs_per_lane",),
            "VPU": ("vpu.lanes", "vpu.copy_bytes_per_cycle"),
            **({"VPU special lanes": ("vpu.special_lanes",)} if self.vpu.general else {}),
            "DRAM bandwidth": ("dram.bytes_per_cycle", "dma.bytes_per_cycle", *bus),
            "SPM_A": ("spm_a.size",),
            "SPM_W": ("spm_w.size",),
            "ACC": ("acc.size",),
            "host": ("host.ops_per_cycle",),
        }

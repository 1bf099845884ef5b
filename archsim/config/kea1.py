"""The settings of KEA-1 and of machines like it."""

from functools import cached_property
from math import ceil, gcd
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from archsim.config.client import Loop
from archsim.config.energy import Banking, EnergyTable
from archsim.config.lpddr import Lpddr, Lpddr4, Lpddr5
from archsim.config.machine import Host, Machine, Roofs, Section, Silicon
from archsim.config.quantities import AnyCase, Count, Cycles, NotNegative, Positive, Size, Whole
from archsim.config.sparsity import DENSE, FLEXIBLE, Pattern, SparsitySupport

WORD_BYTES = 4
INSTRUCTION_BYTES = 32
MOST_DRAM_BYTES = 2**40
MOST_SCRATCHPAD_BYTES = 2**36
MOST_INSTRUCTIONS = 10_000_000
"""Compiling and timing take about a kilobyte for each."""

Precision = Literal["int8", "fp8", "bf16", "w8a16", "w4a16", "w4a8"]

_Byte = Annotated[Whole, Field(ge=1, le=255)]
_Half = Annotated[Whole, Field(ge=1, le=65535)]
_Rate = Annotated[float, Field(ge=0, le=1000)]
_Side = Annotated[Whole, Field(ge=1, le=1024)]
_Share = Annotated[Positive, Field(ge=0.001, le=1)]
_GbPerSecond = Annotated[Positive, Field(ge=0.001)]
_OneOrTwo = Annotated[Whole, Field(ge=1, le=2)]


class MxuSettings(Section):
    rows: _Side
    cols: _Side
    dataflow: Annotated[Literal["ws", "os", "is"], AnyCase] = "ws"
    """What stays in the cells: the weights, the outputs or the inputs."""
    overlaps_folds: bool = False
    """For os and is: whether a fold enters the array while the one before leaves. For ws, a second bank does that."""
    sparsity: SparsitySupport = False
    arrays: _Byte = 1
    """They share the weight tiles of each product, and each has a weight port of its own."""
    banks: _OneOrTwo
    int4_speedup: Count
    max_rows: _Half
    setup_cycles: Cycles
    pipeline_depth: Cycles
    load_setup_cycles: Cycles
    load_bytes_per_cycle: Count
    efficiency: _Share = 1.0
    """The share of its rate at which the array streams rows in a long run. Peaks leave it out."""
    int8_rate: Annotated[_Rate, Field(gt=0)] = 1
    fp8_rate: _Rate = 0
    bf16_rate: _Rate = 0
    """Rows a cycle in each format, or 0 if the array lacks it. The depthwise unit follows the array."""
    unpacks: bool = False
    """Whether the weight port widens 4-bit and 8-bit weights, with their group scales, as it loads them."""

    @cached_property
    def rates(self) -> dict[str, float]:
        """By the name of each format that the array multiplies."""
        given = {"int8": self.int8_rate, "float8_e4m3fn": self.fp8_rate, "bfloat16": self.bf16_rate}
        return {dtype: rate for dtype, rate in given.items() if rate}

    @property
    def cells(self) -> int:
        return self.arrays * self.rows * self.cols

    @property
    def sparsest(self) -> Pattern:
        """The pattern that its cells are sized for."""
        if isinstance(self.sparsity, Pattern):
            return self.sparsity
        return FLEXIBLE if self.sparsity else DENSE

    @property
    def edge_bytes(self) -> tuple[int, int]:
        """What one array reads in a cycle of int8: activations, and weights."""
        by_dataflow = {"ws": (self.rows, self.load_bytes_per_cycle), "os": (self.rows, self.cols)}
        return by_dataflow.get(self.dataflow, (self.cols, self.rows))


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
    sublanes: Count = 1
    """The rows that lie side by side in the lanes, so that their sums or maxima are joined at once."""


class _Bandwidth(Section):
    bytes_per_cycle: Count | None = None
    gb_s: _GbPerSecond | None = None

    def bytes_a_cycle(self, clock: int) -> float:
        return self.bytes_per_cycle or (self.gb_s or 0) * 1e9 / clock

    @property
    def rate_key(self) -> str:
        return "gb_s" if self.gb_s else "bytes_per_cycle"

    @model_validator(mode="after")
    def _is_given_once(self) -> Self:
        if (self.bytes_per_cycle is None) == (self.gb_s is None):
            raise ValueError("the bandwidth is either bytes_per_cycle or gb_s. Give one of them")
        return self


class DmaSettings(_Bandwidth):
    engines: _OneOrTwo
    setup_cycles: Cycles
    cycles_per_run: Cycles


class Hbm(Section):
    """Its many channels hide rows and refresh from any one transfer, so these cost a steady share of the peak."""

    efficiency: _Share = 0.9
    latency_ns: Annotated[NotNegative, Field(le=1e6)] = 100
    """Before the first byte of each transfer."""


class Dram(_Bandwidth):
    model: Annotated[Literal["ideal", "lpddr4", "lpddr5", "hbm"], AnyCase]
    size: Annotated[Size, Field(ge=1024, le=MOST_DRAM_BYTES)]
    lpddr4: Lpddr4 | None = None
    lpddr5: Lpddr5 | None = None
    hbm: Hbm = Field(default_factory=Hbm)

    @property
    def timing(self) -> Lpddr | None:
        chosen = {"lpddr4": self.lpddr4, "lpddr5": self.lpddr5}.get(self.model)
        return chosen.at_capacity(self.size) if chosen else None

    @model_validator(mode="after")
    def _has_its_timing(self) -> Self:
        if self.model.startswith("lpddr") and not self.timing:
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
    size: Annotated[Size, Field(ge=64, le=MOST_SCRATCHPAD_BYTES)]


class InstructionMemory(Scratchpad):
    built_size: Annotated[Size, Field(ge=64, le=MOST_SCRATCHPAD_BYTES)] | None = None
    """What energy and area count, on a chip whose loops let a small memory hold what `size` holds here."""

    @property
    def on_chip(self) -> int:
        return self.built_size or self.size


class SharedMemory(Scratchpad):
    """On the chip, between DRAM and the cores. Constants that every core loads cross the DRAM port only once."""

    gb_s: _GbPerSecond


class CompilerSettings(Section):
    """Habits of a vendor's compiler, for ours to follow."""

    step_size: Annotated[Size, Field(ge=1024)] | None = None
    """The most bytes for one step of a pipeline: a block of a tensor, or a load of weights."""
    preload_size: Annotated[Size, Field(ge=0)] = 0
    """A program that opens with a product of several rows first copies its larger operand on chip, up to this size."""
    whole_scores: bool = False
    """Whether attention works out even the scores that its mask hides."""


class Dispatch(Section):
    queue_depth: Count
    events: Annotated[Whole, Field(ge=1, le=256)]
    launch_us: Annotated[NotNegative, Field(le=1e6)] = 0
    """Before the first instruction of each program."""
    core_signal_cycles: Cycles = 32
    """Until the other cores see a CORE_SIGNAL."""


_SCRATCHPADS = ("spm_a", "spm_w", "acc")
_GENERAL_KEYS = {
    "mxu.arrays": 1, "mxu.efficiency": 1, "mxu.int8_rate": 1, "vpu.sublanes": 1, "spm": None, "shared_memory": None,
    "compiler.step_size": None, "compiler.preload_size": 0, "compiler.whole_scores": False, "float_ends": "float32",
}  # fmt: skip
"""What KEA-1's own instructions and compiler cannot honour, and the one value of each that they can."""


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
    spm: Scratchpad | None = None
    """One memory in place of those three. Each may then be as large as it, and a program divides it among them."""
    shared_memory: SharedMemory | None = None
    imem: InstructionMemory
    dispatch: Dispatch
    cores: _Byte = 1
    precision: Annotated[Precision, AnyCase] = "int8"
    """For a float model, unless `--param precision` says otherwise."""
    float_ends: Annotated[Literal["float32", "bf16"], AnyCase] = "float32"
    """The format in which a model's float inputs and outputs lie in DRAM."""
    compiler: CompilerSettings = Field(default_factory=CompilerSettings)
    bank_conflicts: BankConflicts | None = None
    background: Background | None = None
    energy: EnergyTable | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_scratchpads(cls, data: object) -> object:
        if not isinstance(data, dict) or data.get("spm") is None:
            return data
        if given := [key for key in _SCRATCHPADS if data.get(key) is not None]:
            raise ValueError(f"spm is one memory in place of spm_a, spm_w and acc. Leave out {given[0]}, or spm")
        try:
            whole = Scratchpad.model_validate(data["spm"])
        except ValueError:  # which is reported once, under spm
            whole = Scratchpad(size=MOST_SCRATCHPAD_BYTES)
        return data | dict.fromkeys(_SCRATCHPADS, whole)

    @model_serializer(mode="wrap")
    def _without_scratchpads(self, dump: SerializerFunctionWrapHandler) -> dict[str, object]:
        return {key: value for key, value in dump(self).items() if not (self.spm and key in _SCRATCHPADS)}

    @model_validator(mode="after")
    def _keys_are_honoured(self) -> Self:
        changed = [key for key, plain in _GENERAL_KEYS.items() if self.setting(key) != plain]
        if changed and not self.vpu.general:
            raise ValueError(f"{changed[0]} needs the general instructions. Set vpu.general=true, or leave it out")
        if self.spm and self.has_bank_conflicts:
            raise ValueError("bank_conflicts are modelled for three scratchpads, and not for spm. Leave one out")
        return self

    def divided(self, spm_a: int, spm_w: int, acc: int) -> Self:
        """With scratchpads of these sizes, which is how the compiler sees one that has a single memory."""
        sizes = {key: {"size": max(size, 64)} for key, size in zip(_SCRATCHPADS, (spm_a, spm_w, acc), strict=True)}
        return self.model_validate(self.model_dump() | sizes | {"spm": None})

    @cached_property
    def launch_cycles(self) -> int:
        return round(self.dispatch.launch_us * self.clock / 1e6)

    @cached_property
    def transfer_setup_cycles(self) -> int:
        latency_ns = self.dram.hbm.latency_ns if self.dram.model == "hbm" else 0
        return self.dma.setup_cycles + round(latency_ns * self.clock / 1e9)

    @cached_property
    def engine_bytes_per_cycle(self) -> float:
        return self.dma.bytes_a_cycle(self.clock)

    @cached_property
    def sustained_bytes_per_cycle(self) -> float:
        """Of the port, leaving out what an LPDDR model finds for itself."""
        return self.port_bytes_per_cycle * (self.dram.hbm.efficiency if self.dram.model == "hbm" else 1)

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
        timing, width = self.dram.timing, self.dram.bytes_a_cycle(self.clock)
        return min(width, timing.mega_transfers * 1e6 * timing.bus_bytes / self.clock) if timing else width

    @property
    def has_sparsity(self) -> bool:
        return bool(self.mxu.sparsity)

    def sparse_form(self, pattern: Pattern) -> Pattern:
        if self.mxu.sparsity is True and pattern.block <= FLEXIBLE.block:
            return pattern
        is_built_for_it = isinstance(self.mxu.sparsity, Pattern) and pattern.fits(self.mxu.sparsity)
        return self.mxu.sparsest if is_built_for_it else DENSE

    @property
    def has_background(self) -> bool:
        return bool(self.background and self.background.clients)

    @property
    def has_bank_conflicts(self) -> bool:
        return bool(self.bank_conflicts and self.bank_conflicts.enabled)

    @cached_property
    def roofs(self) -> Roofs:
        fastest = max(self.mxu.rates.values())
        macs_a_core = {"MXU": self.mxu.cells * fastest, "DWU": self.dwu.lanes * self.dwu.macs_per_lane * fastest}
        macs: dict[str, float] = {unit: self.cores * each for unit, each in macs_a_core.items()}
        dram_bytes = self.port_bytes_per_cycle
        if not self.has_background:  # then only the engines use the port, and they may be the limit
            dram_bytes = min(dram_bytes, self.cores * self.dma.engines * self.engine_bytes_per_cycle)
        return Roofs(macs, dram_bytes, (self.mxu.rows, self.mxu.cols))

    def _share_of_peak(self, activations: str) -> float:
        fastest = max(self.mxu.rates.values())
        return self.mxu.rates.get(activations, fastest) / fastest

    @property
    def unmodelled(self) -> tuple[str, ...]:
        left_out = []
        if not self.has_bank_conflicts:
            left_out.append("scratchpad bank conflicts")
        if self.dram.model == "hbm":
            left_out.append("HBM channels and rows, apart from a steady share of the bandwidth")
        elif not self.dram.timing:
            left_out.append("DRAM rows, refresh and bus turnaround")
        return tuple(dict.fromkeys([*left_out, *self.not_modelled]))  # each only once

    @property
    def dram_pj_per_byte(self) -> float | None:
        return 8 * getattr(self.energy.dram_pj_per_bit, self.dram.model) if self.energy else None

    @property
    def host_remedy(self) -> str:
        if self.vpu.general:
            return super().host_remedy
        return "To put the whole model on the NPU, run it on edge, or with --set vpu.general=true."

    @property
    def memories(self) -> dict[str, int]:
        if self.spm:
            return {"SPM": self.spm.size, "IMEM": self.imem.size}
        return {"SPM_A": self.spm_a.size, "SPM_W": self.spm_w.size, "ACC": self.acc.size, "IMEM": self.imem.size}

    @cached_property
    def banking(self) -> dict[str, Banking]:
        """How each memory is built, for its energy and area. ACC has a lane for each column of the array."""
        mxu, imem = self.mxu, Banking(1, self.imem.on_chip, INSTRUCTION_BYTES)
        rows, weights, lanes = (mxu.arrays * each for each in (*mxu.edge_bytes, mxu.cols))
        if self.spm:
            return {"SPM": self._scratchpad_banking(self.spm.size, rows + weights + lanes * WORD_BYTES), "IMEM": imem}
        return {
            "SPM_A": self._scratchpad_banking(self.spm_a.size, rows),
            "SPM_W": self._scratchpad_banking(self.spm_w.size, weights),
            "ACC": Banking(lanes, self.acc.size / lanes, WORD_BYTES),
            "IMEM": imem,
        }

    @cached_property
    def shared_banking(self) -> Banking | None:
        if not (shared := self.shared_memory):
            return None
        return self._scratchpad_banking(shared.size, ceil(shared.gb_s * 1e9 / self.clock))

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
        selector = table.selector(self.mxu.sparsest, activation_bits=16 if self.mxu.bf16_rate else 8)
        logic_um2 = {
            "MXU": self.mxu.cells * (table.mac.um2 * self.mxu.int8_rate + table.pe_registers.um2 + selector.um2),
            "DWU": self.dwu.lanes * self.dwu.macs_per_lane * table.mac.um2 * self.mxu.int8_rate,
            "VPU": self.vpu.lanes * (table.multiply.um2 + table.add.um2),
        }
        if self.vpu.general:
            for unit, um2 in self._general_logic_um2(table).items():
                logic_um2[unit] += um2
        area = {part: um2 / 1e6 for part, um2 in logic_um2.items()}
        milliwatts = sum(area.values()) * table.logic_leakage_mw_per_mm2
        milliwatts += (
            sum((self.memories | {"IMEM": self.imem.on_chip}).values()) / 2**20 * table.sram_leakage_mw_per_mib
        )
        area |= {part: table.mm2(memory) for part, memory in self.banking.items()}
        area, milliwatts = {part: self.cores * mm2 for part, mm2 in area.items()}, self.cores * milliwatts
        if self.shared_memory and self.shared_banking:
            area["shared memory"] = table.mm2(self.shared_banking)
            milliwatts += self.shared_memory.size / 2**20 * table.sram_leakage_mw_per_mib
        return Silicon(table.node, area, milliwatts / 1000)

    def _general_logic_um2(self, table: EnergyTable) -> dict[str, float]:
        """A cell's float formats share one MAC, as large as the most demanding of them needs at its rate."""
        floats = table.floats
        float_mac = max(floats.fp8_mac.um2 * self.mxu.fp8_rate, floats.bf16_mac.um2 * self.mxu.bf16_rate)
        return {
            "MXU": self.mxu.cells * float_mac,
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
            "DRAM bandwidth": (f"dram.{self.dram.rate_key}", f"dma.{self.dma.rate_key}", *bus),
            **{name: (f"{name.lower()}.size",) for name in self.memories if name != "IMEM"},
            **({"shared memory bandwidth": ("shared_memory.gb_s",)} if self.shared_memory else {}),
            "host": ("host.ops_per_cycle",),
        }

"""The settings of CXL devices that compute in their memory."""

from functools import cached_property
from math import ceil
from typing import Annotated, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from archsim.config.machine import Machine, Roofs, Section
from archsim.config.quantities import AnyCase, Count, Cycles, NotNegative, Size, Whole

Command = Literal[
    "ACT", "PRE", "ACT16", "PREA", "RD", "WR", "MAC", "MAC16", "AF16", "EWMUL16", "RDCP", "WRCP", "WRGB", "WRMAC16",
    "RDMAC16", "RDAF16", "WRA16", "TMOD",
]  # fmt: skip
COMMANDS: tuple[Command, ...] = get_args(Command)
BANKS_PER_GROUP, VALUE_BYTES = 4, 2

_Short = Annotated[Whole, Field(ge=0, le=10_000)]
_Commands = Annotated[
    tuple[Command, ...],
    BeforeValidator(lambda names: names.upper().replace(",", " ").split() if isinstance(names, str) else names),
]


def _switch(value: object) -> str:
    return {"true": "on", "false": "off"}.get(str(value).lower(), str(value).lower())


_Quirk = Annotated[Literal["auto", "on", "off"], BeforeValidator(_switch)]


class Device(Section):
    channels: Annotated[Whole, Field(ge=1, le=32)]
    bank_groups: Annotated[Whole, Field(ge=1, le=16)]
    rows: Count
    columns: Annotated[Whole, Field(ge=4, le=2**14)]
    registers: Annotated[Whole, Field(ge=1, le=1024)]
    shared_buffer_slots: Annotated[Whole, Field(ge=1, le=2**16)]

    @cached_property
    def banks(self) -> int:
        """Also the values in a burst."""
        return BANKS_PER_GROUP * self.bank_groups

    @model_validator(mode="after")
    def _rows_hold_whole_bursts(self) -> Self:
        if self.columns % self.banks:
            raise ValueError(f"columns must be a multiple of the {self.banks} values in a burst")
        return self


class Controller(Section):
    queue_depth: Annotated[Whole, Field(ge=1, le=1024)]
    write_high: Count
    write_low: _Short

    @model_validator(mode="after")
    def _marks_are_in_order(self) -> Self:
        if self.write_low >= self.write_high:
            raise ValueError("write_low must be below write_high")
        return self


class Latency(Section):
    rd: _Short
    wr: _Short
    mac: _Short
    mac16: _Short
    af16: _Short
    ewmul16: _Short
    rdcp: _Short
    wrcp: _Short
    wrgb: _Short
    wrmac16: _Short
    rdmac16: _Short
    rdaf16: _Short
    wra16: _Short


class Gap(Section):
    scope: Annotated[Literal["channel", "group", "bank"], AnyCase]
    cycles: _Short
    after: _Commands
    before: _Commands


class Refresh(Section):
    enabled: bool
    interval_cycles: Annotated[Whole, Field(ge=100, le=2**30)]
    duration_cycles: _Short


class Quirks(Section):
    blind_forwarding: _Quirk
    overtaking: _Quirk


class Pnm(Section):
    units: Count
    buffer_cycles: Count
    exp_cycles: Cycles
    add_cycles: Cycles
    rms_scale_cycles: Count
    reciprocal_cycles: Count
    shuffle_cycles: Count
    pipelined_softmax_cycles: NotNegative


class Abi(Section):
    """The sigmoid's AFid, and the entry point of each RISC-V routine."""

    sigmoid: Cycles
    rms_scale: Cycles
    reciprocal: Cycles
    rotate_pairs: Cycles
    subtract_max: Cycles

    @model_validator(mode="after")
    def _entry_points_differ(self) -> Self:
        entry_points = list(self.model_dump(exclude={"sigmoid"}).values())
        if len(set(entry_points)) < len(entry_points):
            raise ValueError("two routines have the same entry point")
        return self


class Cxl(Section):
    lanes: Count
    switch_lanes: Count
    lane_bytes_per_second: Annotated[Size, Field(ge=10**6, le=10**13)]
    latency_cycles: Cycles
    flit_bytes: Count
    flit_values: Count


class Cpu(Section):
    """The host, for the nodes that no device can run."""

    call_cycles: Cycles = 2000
    ops_per_cycle: Count = 8


class Energy(Section):
    activate: NotNegative
    read: NotNegative
    write: NotNegative
    mac: NotNegative
    pins: NotNegative
    controller: NotNegative
    phy: NotNegative
    active_cycle: NotNegative
    precharged_cycle: NotNegative
    control_cycle: NotNegative
    gb_read: NotNegative
    gb_write: NotNegative
    sb_read: NotNegative
    sb_write: NotNegative
    fetch: NotNegative
    riscv_cycle: NotNegative
    red: NotNegative
    exp: NotNegative
    acc: NotNegative
    link: NotNegative


class Corrections(Section):
    standby_all_channels: bool
    link_per_bit: bool


class Cent(Machine):
    devices: Annotated[Whole, Field(ge=1, le=256)]
    device: Device
    controller: Controller
    latency: Latency
    gaps: dict[str, Gap]
    refresh: Refresh
    quirks: Quirks
    pnm: Pnm
    abi: Abi
    cxl: Cxl
    sampling_cycles: Cycles
    cpu: Cpu = Cpu()
    energy: Energy
    corrections: Corrections

    @model_validator(mode="after")
    def _can_work(self) -> Self:
        if self.devices > self.cxl.lanes:
            raise ValueError(f"{self.devices} devices need a lane each, and cxl.lanes is {self.cxl.lanes}. Raise it")
        if (
            2 * (self.refresh.duration_cycles + self.longest_gap) > self.refresh.interval_cycles
            and self.refresh.enabled
        ):
            raise ValueError("refresh would leave too little time for work. Raise refresh.interval_cycles")
        return self

    @cached_property
    def longest_gap(self) -> int:
        return max((gap.cycles for gap in self.gaps.values()), default=0)

    def gap(self, after: Command, before: Command) -> int:
        """The least distance between two commands to one bank."""
        return max([1, *(gap.cycles for gap in self.gaps.values() if after in gap.after and before in gap.before)])

    @property
    def link_lanes(self) -> int:
        return self.cxl.lanes // self.devices

    @property
    def flit_cycles(self) -> float:
        """On a device's link."""
        return self.cxl.flit_bytes * self.clock / (self.link_lanes * self.cxl.lane_bytes_per_second)

    def transfer_cycles(self, values: int) -> float:
        """Over a link that carries nothing else."""
        return self.cxl.latency_cycles + self.flit_cycles * ceil(values / self.cxl.flit_values)

    @property
    def main_resources(self) -> dict[str, tuple[str, ...]]:
        return {
            "devices": ("devices",),
            "row length": ("device.columns",),
            "registers": ("device.registers",),
            "Shared Buffer": ("device.shared_buffer_slots",),
            "PNM": ("pnm.units", "/pnm.rms_scale_cycles", "/pnm.reciprocal_cycles", "/pnm.shuffle_cycles"),
            "CXL lanes": ("cxl.lanes", "cxl.switch_lanes"),
            "host": ("/sampling_cycles", "/cpu.call_cycles", "cpu.ops_per_cycle"),
        }

    @cached_property
    def roofs(self) -> Roofs:
        """MAC16 takes a burst from every bank of a channel. It or EWMUL16 sets the peak rate of bytes."""
        values = self.devices * self.device.channels * self.device.banks**2
        mac_gap, multiply_gap = self.gap("MAC16", "MAC16"), self.gap("EWMUL16", "EWMUL16")
        return Roofs({"PIM": values / mac_gap}, VALUE_BYTES * values / min(mac_gap, multiply_gap))

    @property
    def unmodelled(self) -> tuple[str, ...]:
        return self.not_modelled if self.refresh.enabled else ("DRAM refresh", *self.not_modelled)

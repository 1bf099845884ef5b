"""The settings of a board whose CPU, NPU and GPU share one DRAM bus."""

from functools import cached_property
from typing import Annotated

from pydantic import Field

from archsim.config.client import Loop
from archsim.config.machine import Machine, Roofs, Section
from archsim.config.quantities import Count, Frequency, NotNegative, Positive, Size, Whole

PS_PER_NS, PS_PER_SECOND = 1000, 10**12
SUM_BYTES = 4
"""The NPU multiplies int8 and writes int32."""
MOST_REQUESTS = 10_000_000

_AtLeastOne = Annotated[float, Field(ge=1, le=1000)]
_Rate = Annotated[float, Field(ge=0.001, le=1e5)]
_Share = Annotated[float, Field(ge=0.001, le=1)]
_Cores = Annotated[Whole, Field(ge=1, le=64)]


class Client(Loop):
    amplification: _AtLeastOne = 1.0
    """Bytes that the port moves for each that the client consumes."""
    cost: _AtLeastOne = 1.0
    """Port time taken, over what those bytes need."""


class Dram(Section):
    clock: Annotated[Frequency, Field(ge=10**6, le=10**11)]
    transfers_per_clock: Count
    bus_bytes: Count
    idle_latency_ns: Positive
    latency_growth: Annotated[float, Field(ge=0, le=1000)]
    load_memory_ns: Positive
    most_load: Annotated[float, Field(gt=0, lt=1)]
    size: Annotated[Size, Field(ge=1024, le=2**50)] = 32 * 2**30

    @cached_property
    def bytes_per_second(self) -> int:
        return self.clock * self.transfers_per_clock * self.bus_bytes


class Cpu(Section):
    cores: _Cores
    stream: Client
    gemv: Client
    macs_per_ns: _Rate = 6.91
    values_per_ns: _Rate = 1.14


class Npu(Section):
    cores: _Cores
    macs_per_cycle: Count
    float_rate: _Share = 0.5
    efficiency: _Share = 1
    task_gap_ns: NotNegative
    stagger_ns: NotNegative
    tile_bytes: Annotated[Size, Field(ge=1)]
    tile_step_rows: Count
    most_k: Count
    client: Client

    def tile_rows(self, row_bytes: int) -> int:
        """The M-tile cap. Every tile reads all the weights again."""
        return self.tile_bytes // row_bytes // self.tile_step_rows * self.tile_step_rows


class Gpu(Section):
    cores: _Cores
    stream: Client
    compute_mit_s: Positive


class Staging(Section):
    chained_in: Client
    chained_out: Client
    call_in: Client
    call_out: Client


class Sample(Section):
    warm_up_ns: NotNegative
    measure_ns: Annotated[float, Field(ge=1000, le=1e9)]
    most_weight_bytes: Annotated[Size, Field(ge=10**5)]


class Rk3588(Machine):
    dram: Dram
    lanes: Annotated[Whole, Field(ge=1, le=16)]
    cpu: Cpu
    npu: Npu
    gpu: Gpu
    staging: Staging
    sample: Sample

    @property
    def ticks_per_second(self) -> int:
        return PS_PER_SECOND

    @property
    def main_resources(self) -> dict[str, tuple[str, ...]]:
        return {
            "DRAM bandwidth": ("dram.bus_bytes",),
            "DRAM latency": ("/dram.idle_latency_ns",),
            "NPU cores": ("npu.cores",),
            "NPU array": ("npu.macs_per_cycle",),
            "NPU tile": ("npu.tile_bytes",),
            "NPU task gap": ("/npu.task_gap_ns",),
            "CPU loops": ("cpu.macs_per_ns", "cpu.values_per_ns"),
            "host staging": tuple(f"staging.{each}.top_gb_s" for each in Staging.model_fields),
        }

    @cached_property
    def roofs(self) -> Roofs:
        return Roofs({"NPU": self.npu.cores * self.npu.macs_per_cycle}, self.dram.bytes_per_second / self.clock)

    def _share_of_peak(self, activations: str) -> float:
        return 1 if activations == "int8" else self.npu.float_rate

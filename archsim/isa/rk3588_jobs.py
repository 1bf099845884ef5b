"""What runs on an RK3588: a mix of jobs at once, or a model's steps in turn."""

from dataclasses import dataclass
from math import ceil
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from archsim.config.machine import Section
from archsim.config.quantities import AnyCase, Count, ValueBits
from archsim.config.rk3588 import SUM_BYTES, Client, Rk3588
from archsim.isa.program import TimingOnly

TASKS = {"cpu": ("stream", "gemv"), "npu": ("free", "chained", "call"), "gpu": ("stream", "compute")}


class Copies(NamedTuple):
    """What the host stages before and after one round of the NPU's cores."""

    inward: Client
    input_bytes: int
    outward: Client
    output_bytes: int


class Job(Section):
    """`m`, `k` and `n` are the shape of an NPU's task. A `gemv` with `n` given ends after k x n weights."""

    engine: Annotated[Literal["cpu", "npu", "gpu"], AnyCase]
    task: Annotated[str, AnyCase]
    name: str = ""
    cores: Count | None = None
    m: Count = 1
    k: Count = 1024
    n: Count | None = None
    k_split: Count = 1
    weight_bits: Annotated[float, Field(ge=1, le=32)] = 8
    value_bits: ValueBits = 8
    """Of an NPU task's inputs: int8, or 16-bit floats."""
    start_us: Annotated[float, Field(ge=0, le=1e5)] = 0

    @model_validator(mode="after")
    def _suits_its_engine(self) -> Self:
        if self.task not in TASKS[self.engine]:
            raise ValueError(f"the {self.engine} has no task {self.task}. Choose from: {', '.join(TASKS[self.engine])}")
        if self.engine == "npu" and self.n is None:
            raise ValueError("an npu task needs n, its outputs")
        if self.m > 1 and self.task not in ("chained", "call"):
            raise ValueError(f"m is {self.m}, but only chained and call take several rows")
        if self.k_split > 1 and (self.task != "call" or self.k % self.k_split):
            raise ValueError("k_split needs the task call, and must divide k")
        if self.value_bits != 8 and self.engine != "npu":
            raise ValueError("value_bits needs a task of the npu")
        return self

    @property
    def ends(self) -> bool:
        return self.task in ("chained", "call") or (self.task == "gemv" and self.n is not None)

    @property
    def outputs(self) -> int:
        return self.n or 0

    @property
    def depth(self) -> int:
        """The K of one call."""
        return self.k // self.k_split

    @property
    def row_bytes(self) -> int:
        """Of one row of the input, in one call."""
        return self.depth * self.value_bits // 8

    def weight_bytes(self, outputs: int) -> int:
        """Of so many outputs, in one call."""
        return ceil(self.depth * outputs * self.weight_bits / 8)

    def operand_bytes(self, machine: Rk3588) -> tuple[int, int]:
        """What it keeps in DRAM: weights, which its cores share, and inputs and results. A stream keeps nothing."""
        if not (self.engine == "npu" or self.ends):
            return 0, 0
        products = self.cores_on(machine) if self.task in ("chained", "free") else 1
        row_bytes = self.k_split * self.row_bytes + SUM_BYTES * self.outputs
        return self.k_split * self.weight_bytes(self.outputs), products * self.m * row_bytes

    def cores_on(self, machine: Rk3588) -> int:
        """By default all of the NPU's, and one of the others'."""
        return self.cores or (machine.npu.cores if self.engine == "npu" else 1)

    def outputs_by_core(self, machine: Rk3588) -> list[int]:
        """Chained and free-running cores each do the whole product. Others divide it."""
        cores, outputs = self.cores_on(machine), self.outputs
        if self.task in ("chained", "free"):
            return [outputs] * cores
        return [outputs * (core + 1) // cores - outputs * core // cores for core in range(cores)]

    def tile_rows(self, machine: Rk3588) -> int:
        """One row is a tile at any K."""
        return max(machine.npu.tile_rows(self.row_bytes), 1)

    def macs_per_cycle(self, machine: Rk3588) -> float:
        """The peak of an NPU core."""
        return machine.npu.macs_per_cycle * (1 if self.value_bits == 8 else machine.npu.float_rate)

    def traffic(self, machine: Rk3588) -> int:
        """Roughly the bytes that one call moves."""
        tiles = ceil(self.m / self.tile_rows(machine))
        return tiles * self.weight_bytes(self.outputs) + 2 * self.m * (self.row_bytes + SUM_BYTES * self.outputs)

    def client(self, machine: Rk3588) -> Client:
        """How each of its cores uses the bus."""
        if self.engine == "npu":
            return machine.npu.client
        if self.engine == "gpu":
            return machine.gpu.stream
        return machine.cpu.gemv if self.task == "gemv" else machine.cpu.stream

    def staging(self, machine: Rk3588) -> Copies | None:
        """A call of one row needs none."""
        staging, input_bytes = machine.staging, self.m * self.row_bytes
        output_bytes = SUM_BYTES * self.m * sum(self.outputs_by_core(machine))
        if self.task == "chained":
            return Copies(staging.chained_in, self.cores_on(machine) * input_bytes, staging.chained_out, output_bytes)
        return Copies(staging.call_in, input_bytes, staging.call_out, output_bytes) if self.m > 1 else None


class CpuWork(Job):
    """A node of a model that the CPU runs. Its cores share the work, and compute while their bytes move."""

    engine: Literal["cpu"] = "cpu"
    task: Literal["loop"] = "loop"
    read_bytes: int
    written_bytes: int
    macs: int
    values: int

    @property
    def ends(self) -> bool:
        return True

    def traffic(self, machine: Rk3588) -> int:
        return self.read_bytes + self.written_bytes

    def compute_ns(self, machine: Rk3588) -> float:
        """Of all its cores together."""
        return self.macs / machine.cpu.macs_per_ns + self.values / machine.cpu.values_per_ns


Mix = tuple[Job, ...]
"""Jobs that run at the same time."""


def is_on_host(mix: Mix) -> bool:
    return all(isinstance(job, CpuWork) for job in mix)


@dataclass(frozen=True, eq=False)
class Script(TimingOnly):
    """Stages run one after another."""

    stages: tuple[Mix, ...]
    parts: tuple[tuple[int, int], ...] = ()
    """For each stage of a model: its layer, and how many times in a row it runs."""
    origin: str = "workload"

    def __len__(self) -> int:
        if not self.parts:
            return sum(map(len, self.stages))
        return sum(len(stage) * times for stage, (_, times) in zip(self.stages, self.parts, strict=True))

    def region_names(self) -> list[str]:
        names = [job.name or f"{job.engine} {job.task}" for job in self.stages[0]]
        return [name if names.count(name) == 1 else f"{name} #{at + 1}" for at, name in enumerate(names)]

    def share_simulated(self, stage: Mix, machine: Rk3588) -> float:
        """A model's large stage is simulated in miniature: with this share of every transfer, gap and computation."""
        if not self.parts:
            return 1
        return min(machine.sample.most_weight_bytes / max(sum(job.traffic(machine) for job in stage), 1), 1)

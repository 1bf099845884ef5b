"""What runs on an RK3588: a mix of jobs at once, or a model's products in turn. Also the registry's `formats`."""

import re
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn, Self

from pydantic import Field, model_validator

from archsim.config.machine import Section
from archsim.config.quantities import AnyCase, Count, Version
from archsim.config.rk3588 import MOST_REQUESTS, Rk3588
from archsim.config.validation import validated
from archsim.config.yaml_file import read_yaml
from archsim.errors import InputError
from archsim.isa.program import TimingOnly

SUFFIXES = (".yaml", ".yml")

_TASKS = {"cpu": ("stream", "gemv"), "npu": ("free", "chained", "call"), "gpu": ("stream", "compute")}
_SHORT_NAME = re.compile(
    r"(stream|gemv|ksplit)(\d{1,4})|(malicompute|mali|npu)|chain(?:_m(\d{1,6})_k(\d{1,6})_n(\d{1,6}))?"
)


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
    start_us: Annotated[float, Field(ge=0, le=1e5)] = 0

    @property
    def ends(self) -> bool:
        return self.task in ("chained", "call") or (self.task == "gemv" and self.n is not None)

    @model_validator(mode="after")
    def _suits_its_engine(self) -> Self:
        if self.task not in _TASKS[self.engine]:
            raise ValueError(
                f"the {self.engine} has no task {self.task}. Choose from: {', '.join(_TASKS[self.engine])}"
            )
        if self.engine == "npu" and self.n is None:
            raise ValueError("an npu task needs n, its outputs")
        if self.m > 1 and self.task not in ("chained", "call"):
            raise ValueError(f"m is {self.m}, but only chained and call take several rows")
        if self.k_split > 1 and (self.task != "call" or self.k % self.k_split):
            raise ValueError("k_split needs the task call, and must divide k")
        return self

    def cores_on(self, machine: Rk3588) -> int:
        """By default all of the NPU's, and one of the others'."""
        return self.cores or (machine.npu.cores if self.engine == "npu" else 1)


class _File(Section):
    version: Version = 1
    jobs: Annotated[tuple[Job, ...], Field(min_length=1)]


@dataclass(frozen=True, eq=False)
class Script(TimingOnly):
    """Stages run one after another, and the jobs of a stage at once. A stage of a model is one layer."""

    stages: tuple[tuple[Job, ...], ...]
    is_model: bool = False
    origin: str = "workload"

    def __len__(self) -> int:
        return sum(map(len, self.stages))

    def region_names(self) -> list[str]:
        names = [job.name or f"{job.engine} {job.task}" for job in self.stages[0]]
        return [name if names.count(name) == 1 else f"{name} #{at + 1}" for at, name in enumerate(names)]


def load(path: Path, map_path: Path | None = None, const_path: Path | None = None) -> Script:
    data, place = read_yaml(path, str(path), "a workload, which has a list of jobs")
    if "dispatches" in data:
        raise InputError(f"{path}: this is a list of dispatches for an xdna2 machine, not jobs. Run it on one.")
    return Script((validated(_File, data, place).jobs,), origin=str(path))


def named(name: str) -> Script | None:
    """A mix from short names joined by `_`, such as gemv3_npu. They are the tasks that the board was measured with."""
    name, jobs = name.lower().removeprefix("workloads/"), list[dict[str, Any]]()
    if not re.fullmatch(f"(?:{_SHORT_NAME.pattern})(?:_(?:{_SHORT_NAME.pattern}))*", name):
        return None
    for counted, count, plain, *shape in (match.groups() for match in _SHORT_NAME.finditer(name)):
        if counted == "ksplit":
            jobs.append({"engine": "npu", "task": "call", "m": 704, "k": 4096, "n": 1024, "k_split": count})
        elif counted:
            jobs.append({"engine": "cpu", "task": counted, "cores": count})
        elif plain == "npu":
            jobs.append({"engine": "npu", "task": "free", "n": 640})
        elif plain:
            jobs.append({"engine": "gpu", "task": "stream" if plain == "mali" else "compute"})
        else:
            sizes = dict(zip("mkn", shape if shape[0] else (256, 1024, 160), strict=True))
            jobs.append({"engine": "npu", "task": "chained", **sizes, "start_us": 50 * bool(jobs)})
    return Script((validated(_File, {"jobs": jobs}, name).jobs,), origin=name)


def validate(script: Script, machine: Rk3588) -> None:
    npu = machine.npu
    for stage in dict.fromkeys(script.stages):
        for engine in _TASKS:
            used, there = (
                sum(job.cores_on(machine) for job in stage if job.engine == engine),
                getattr(machine, engine).cores,
            )
            if used > there:
                raise InputError(
                    f"{script.origin}: uses {used} {engine} cores, but {machine.name} has {there}. "
                    f"Use fewer, or run with --set {engine}.cores={used}."
                )
        if not any(job.ends for job in stage) and _endless_requests(stage, machine) > MOST_REQUESTS:
            raise InputError(
                f"{script.origin}: would make over {MOST_REQUESTS:,} requests. Lower sample.measure_ns, or widen the "
                "clients' windows."
            )
        for job in stage:
            k = job.k // job.k_split
            if job.m > 1 and (k > npu.most_k or not npu.tile_rows(k)):
                raise InputError(
                    f"{script.origin}: a product of {job.m} rows has K = {k}, which is longer than the NPU was "
                    f"measured with ({npu.most_k}) or its tile holds. Split K, or use one row."
                )
            if job.ends and not (script.is_model and job.m == 1) and _requests(job, machine) > MOST_REQUESTS:
                raise InputError(
                    f"{script.origin}: a product of {job.m} x {job.k} x {job.n} is too large to simulate. "
                    "Make it smaller."
                )


def _endless_requests(jobs: tuple[Job, ...], machine: Rk3588) -> float:
    """At most."""
    nanoseconds = machine.sample.warm_up_ns + machine.sample.measure_ns + 1000 * max(job.start_us for job in jobs)
    engines = ((getattr(machine, job.engine), job.task) for job in jobs if job.task != "compute")
    window = min(
        (getattr(engine, "client" if task == "free" else task).window_bytes for engine, task in engines), default=inf
    )
    return nanoseconds * machine.dram.bytes_per_second / 1e9 / window * machine.lanes


def _requests(job: Job, machine: Rk3588) -> float:
    """Roughly."""
    n, tasks = job.n or 1, job.cores_on(machine) if job.task == "chained" else 1
    tiles = -(-job.m // max(machine.npu.tile_rows(job.k // job.k_split), 1))
    staging = machine.staging.chained_in if job.task == "chained" else machine.staging.call_in
    windows = (
        tiles * job.k * n / machine.npu.client.window_bytes
        + job.m * (job.k + 4 * n * job.k_split) / staging.window_bytes
    )
    return tasks * machine.lanes * windows


def files(script: Script, path: Path) -> NoReturn:
    raise InputError(f"{path}: this machine has no instruction stream to save. Use `archsim run`.")


def disassemble(script: Script) -> NoReturn:
    raise InputError(f"{script.origin}: this is a workload, not a program. Open it in an editor.")

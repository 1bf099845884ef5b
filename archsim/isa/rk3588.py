"""The files and the short names that describe an RK3588's jobs."""

import re
from pathlib import Path
from typing import Annotated, NoReturn

from pydantic import Field

from archsim.config.machine import Section
from archsim.config.quantities import Version
from archsim.config.validation import validated
from archsim.config.yaml_file import read_yaml
from archsim.errors import InputError
from archsim.isa.rk3588_jobs import Job, Script
from archsim.isa.rk3588_limits import validate

__all__ = ["SUFFIXES", "Job", "Script", "disassemble", "files", "load", "named", "validate"]

SUFFIXES = (".yaml", ".yml")

_SHORT_NAME = re.compile(
    r"(stream|gemv|ksplit)(\d{1,4})|(malicompute|mali|npu)|chain(?:_m(\d{1,6})_k(\d{1,6})_n(\d{1,6}))?"
)
_PLAIN_JOBS: dict[str, dict[str, object]] = {
    "npu": {"engine": "npu", "task": "free", "n": 640},
    "mali": {"engine": "gpu", "task": "stream"},
    "malicompute": {"engine": "gpu", "task": "compute"},
}
_CHAIN_DELAY_US = 50
"""A chain starts so long after the jobs named before it."""

MEASURED_ENGINES = {"cpu": "cpu", "npu": "npu", "mali": "gpu"}
"""By the first word of a measured quantity."""


class _File(Section):
    version: Version = 1
    jobs: Annotated[tuple[Job, ...], Field(min_length=1)]


def load(path: Path, map_path: Path | None = None, const_path: Path | None = None) -> Script:
    data, place = read_yaml(path, str(path), "a workload, which has a list of jobs")
    if "dispatches" in data:
        raise InputError(f"{path}: this is a list of dispatches for an xdna2 machine, not jobs. Run it on one.")
    return Script((validated(_File, data, place).jobs,), origin=str(path))


def named(name: str) -> Script | None:
    """A mix from short names joined by `_`, such as gemv3_npu. They are the tasks that the board was measured with."""
    name = name.lower().removeprefix("workloads/")
    if not re.fullmatch(f"(?:{_SHORT_NAME.pattern})(?:_(?:{_SHORT_NAME.pattern}))*", name):
        return None
    jobs = [_job_named(match) for match in _SHORT_NAME.finditer(name)]
    return Script((validated(_File, {"jobs": jobs}, name).jobs,), origin=name)


def _job_named(match: re.Match[str]) -> dict[str, object]:
    counted_task, count, plain_task, m, k, n = match.groups()
    if plain_task:
        return _PLAIN_JOBS[plain_task]
    if counted_task == "ksplit":
        return {"engine": "npu", "task": "call", "m": 704, "k": 4096, "n": 1024, "k_split": count}
    if counted_task:
        return {"engine": "cpu", "task": counted_task, "cores": count}
    start_us = _CHAIN_DELAY_US if match.start() else 0
    return {"engine": "npu", "task": "chained", "m": m or 256, "k": k or 1024, "n": n or 160, "start_us": start_us}


def files(script: Script, path: Path) -> NoReturn:
    raise InputError(f"{path}: this machine has no instruction stream to save. Use `archsim run`.")


def disassemble(script: Script) -> NoReturn:
    raise InputError(f"{script.origin}: this is a workload, not a program. Open it in an editor.")

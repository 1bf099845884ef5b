"""The `setup` cell of a row, which says what the row was made from and whether it is still as it was written.

It is `v2-SWEEP-CODE-CHECK[-FILES]`: digests of what all rows of a workload share, of archsim's source, of the row's
own cells, and of any files that its values name. Version 1 wrote `v1-SWEEP`.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from functools import cache, cached_property
from importlib import import_module, metadata
from pathlib import Path
from typing import NamedTuple

from archsim.api.watching import Digests
from archsim.config.machine import Machine
from archsim.sweeping import version1
from archsim.sweeping.job import Job, Jobs
from archsim.sweeping.points import Point

_CELL = re.compile(r"v1-(\w{12})|v2-(\w{12})-(\w{6})-(\w{6})(?:-(\w{6}))?")


def _digest(value: object, length: int) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


@cache
def code_digest() -> str:
    """Tells any two versions of archsim apart, even under one version number."""
    folders = [Path(import_module(package).__path__[0]) for package in ("archsim", "archsim_compiler")]
    sources = sorted(path.read_text("utf-8") for folder in folders for path in folder.rglob("*.py"))
    return _digest([metadata.version("archsim"), *sources], 6)


class Mark(NamedTuple):
    """A `setup` cell, read. Version 1 has only `sweep`."""

    sweep: str
    code: str = ""
    check: str = ""
    files: str = ""

    @classmethod
    def parse(cls, cell: str) -> "Mark | None":
        match = _CELL.fullmatch(cell.lower())
        return cls(*filter(None, match.groups())) if match else None

    def __str__(self) -> str:
        return "-".join(filter(None, ("v2" if self.code else "v1", *self)))


def checksum(cells: Sequence[str]) -> str:
    return _digest(cells, 6)


class Setup:
    """A file counts by its content, so a sweep may move with it but not outlive a change to it."""

    def __init__(self, machine: Machine, jobs: Jobs) -> None:
        self.keys, self._jobs = jobs.keys, jobs
        self._shared = {name: _Shared(machine, job) for name, job in jobs.by_name.items()}

    def mark(self, point: Point, cells: Sequence[str]) -> Mark:
        shared = self._shared[self._jobs.name_of(point)]
        return Mark(shared.digest, code_digest(), checksum(cells), self.files_digest(point))

    def files_digest(self, point: Point) -> str:
        files = self._jobs.by_name[self._jobs.name_of(point)].own_files(self._jobs.design_of(point))
        return _digest(_contents(files), 6) if files else ""

    def has_workload_of(self, point: Point) -> bool:
        return self._jobs.name_of(point) in self._shared

    def is_of_this_sweep(self, point: Point, mark: Mark) -> bool:
        shared = self._shared[self._jobs.name_of(point)]
        return mark.sweep == shared.digest if mark.code else mark.sweep in shared.in_version_1


class _Shared:
    """What all rows of one workload have in common."""

    def __init__(self, machine: Machine, job: Job) -> None:
        self._machine, self._job = machine, job
        self._workload = Path(job.request.workload)
        self._params = {key: str(value).lower() for key, value in job.request.params.items()}
        name = None if self._workload.exists() else self._builtin_name
        settings = machine.model_dump(mode="json", exclude_defaults=True)
        unrolled = ["unroll"] if job.request.unroll else []
        self.digest = _digest([settings, name, self._params, _contents(job.watch.digests), *unrolled], 12)

    @property
    def _builtin_name(self) -> str:
        return self._workload.as_posix().lower().removeprefix("workloads/")

    @cached_property
    def in_version_1(self) -> set[str]:
        """Version 1 knew a workload by its main file alone."""
        main_file = self._workload / "config.json" if self._workload.is_dir() else self._workload
        name = self._job.watch.digests.get(main_file.absolute(), self._builtin_name)
        return {_digest([settings, name, self._params], 12) for settings in version1.forms_of(self._machine)}


def _contents(files: Digests) -> list[str]:
    return list(files.values())

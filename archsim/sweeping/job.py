"""What each key of a sweep means, and how one point is run."""

import os
from collections.abc import Container, Generator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from archsim.api.exploring import attempt, check_keys, failed
from archsim.api.loading import Request, check_names
from archsim.api.watching import FILE_KEYS, Digests, Watch, files_of
from archsim.config.loader import load_machine, restored
from archsim.config.machine import Machine
from archsim.errors import InputError, UnknownNameError
from archsim.plan import CompileOptions
from archsim.reports.records import Row
from archsim.sweeping.points import Point
from archsim.sweeping.workloads import Workload, owner_and_key

Finished = Generator[tuple[Point, Row], None, None]
"""Points with their rows, as they finish."""

WORKER_DIED = failed("crashed", "Its worker died each time, perhaps for want of memory.")


class Job(NamedTuple):
    """All that a worker needs to run one workload on any design."""

    settings: dict[str, object]
    request: Request
    keys: tuple[str, ...]
    """One that is another workload's is empty."""
    watch: Watch
    """Of the files that all points read."""
    varied_files: dict[tuple[str, str], Digests]
    """The further files of each key and value that names any."""
    absolute_paths: dict[str, str]
    """For workers that start in another folder."""

    @classmethod
    def prepared(
        cls, machine: Machine, request: Request, keys: tuple[str, ...], grid: Sequence[Point], is_remote: bool
    ) -> "Job":
        job = cls(machine.model_dump(mode="json"), request, keys, Watch({}, 0), {}, {})
        job._check(machine, grid[0])
        varied = {(key, value) for point in grid for key, value in zip(keys, point, strict=True) if names_files(key)}
        # A value of the first point may be needed to read the workload at all, or may be the one that is wrong.
        first = {key: value for key, value in zip(keys, grid[0], strict=True) if not names_files(key)}
        watch = Watch.of(machine, request)
        if watch.digests and (with_first := job._parts(first)[1]) != request:
            watch.digests.update(files_of(machine, {}, with_first))
        varied_files = {(key, value): files_of(machine, *job._parts({key: value})) for key, value in varied}
        fixed = [str(value) for key, value in request.params.items() if names_files(key)]
        named = [str(request.workload), *fixed, *(value for _, value in varied)]
        absolute = {path: os.path.abspath(path) for path in named if is_remote and os.path.exists(path)}
        return job._replace(watch=watch, varied_files=varied_files, absolute_paths=absolute)

    def own_files(self, point: Point) -> Digests:
        files: Digests = {}
        for key_and_value in zip(self.keys, point, strict=True):
            files |= self.varied_files.get(key_and_value, {})
        return files

    def run(self, point: Point) -> Row:
        overrides, request = self._parts(dict(zip(self.keys, point, strict=True)))
        watch = self.watch._replace(digests=self.watch.digests | self.own_files(point))
        return attempt(restored(self.settings, "the machine"), overrides, request, watch)

    def machine(self, point: Point) -> Machine:
        overrides, _ = self._parts(dict(zip(self.keys, point, strict=True)))
        return load_machine(restored(self.settings, "the machine"), overrides)

    def _parts(self, values: Mapping[str, str]) -> tuple[dict[str, object], Request]:
        """A key is the machine's, the compiler's, or else the workload's; `param.` makes it the workload's."""
        overrides, params, options = dict[str, object](), dict(self.request.params), dict(self.request.options)
        for key, value in values.items():
            if not key:
                continue
            if key.startswith("param."):
                params[key.removeprefix("param.")] = value
            elif is_machine_key(key, self.settings):
                overrides[key] = value
            elif key in CompileOptions.model_fields:
                options[key] = value
            else:
                params[key] = value
        for settings in (overrides, params):
            for key in filter(names_files, settings):
                settings[key] = self.absolute_paths.get(str(settings[key]), settings[key])
        workload = self.absolute_paths.get(str(self.request.workload), self.request.workload)
        return overrides, self.request._replace(workload=Path(workload), params=params, options=options)

    def _check(self, machine: Machine, point: Point) -> None:
        """A wrong name would fail at every point, so it is an error. A wrong value makes only its point infeasible."""
        overrides, request = self._parts(dict(zip(self.keys, point, strict=True)))
        check_keys(machine, overrides, "--vary")
        try:
            check_names(machine, request)
        except UnknownNameError:
            raise
        except InputError:
            check_names(machine, self.request)


class Jobs(NamedTuple):
    """A job for each workload. With several, the point of a row ends with its workload's name."""

    by_name: dict[str, Job]
    varied: tuple[str, ...]

    @classmethod
    def prepared(
        cls,
        machine: Machine,
        workloads: Sequence[Workload],
        keys: tuple[str, ...],
        designs: Sequence[Point],
        unroll: bool,
        is_remote: bool,
    ) -> "Jobs":
        names, by_name = [each.name for each in workloads], {}
        for each in workloads:
            own_keys = tuple(_as_seen_by(each.name, key, names) for key in keys)
            try:
                request = Request(each.source, each.params, unroll=unroll)
                by_name[each.name] = Job.prepared(machine, request, own_keys, designs, is_remote)
            except UnknownNameError as error:
                if len(names) == 1 or not str(error).startswith("--param"):
                    raise
                raise UnknownNameError(f"{each.name}: {error} Write NAME:KEY for a key of one workload.") from None
        return cls(by_name, keys)

    @property
    def are_several(self) -> bool:
        return len(self.by_name) > 1

    @property
    def keys(self) -> tuple[str, ...]:
        return (*self.varied, "workload") if self.are_several else self.varied

    def rows_of(self, design: Point) -> dict[str, Point]:
        return {name: (*design, name) if self.are_several else design for name in self.by_name}

    def design_of(self, point: Point) -> Point:
        return point[: len(self.varied)]

    def name_of(self, point: Point) -> str:
        return point[-1] if self.are_several else next(iter(self.by_name))

    def machine(self, design: Point) -> Machine:
        return next(iter(self.by_name.values())).machine(design)

    def run(self, point: Point) -> Row:
        return self.by_name[self.name_of(point)].run(self.design_of(point))


def _as_seen_by(name: str, key: str, names: Sequence[str]) -> str:
    """All workloads share the machine, so NAME:KEY is a parameter or an option of the compiler."""
    owner, own_key = owner_and_key(key, names, "--vary")
    if owner is None:
        return key
    if owner != name:
        return ""
    return own_key if own_key in CompileOptions.model_fields else f"param.{own_key.removeprefix('param.')}"


def is_machine_key(key: str, blocks: Container[str]) -> bool:
    return ":" not in key and not key.startswith("param.") and ("." in key or key in blocks)


def names_files(key: str) -> bool:
    return key.rpartition(":")[2].removeprefix("param.") in FILE_KEYS

"""What each key of a sweep means, and how one point is run."""

import os
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from archsim.api.exploring import attempt, check_keys, failed
from archsim.api.loading import Request, check_names
from archsim.api.watching import FILE_KEYS, Digests, Watch, files_of
from archsim.config.loader import restored
from archsim.config.machine import Machine
from archsim.errors import InputError, UnknownNameError
from archsim.plan import CompileOptions
from archsim.reports.records import Row
from archsim.sweeping.points import Point

Finished = Generator[tuple[Point, Row], None, None]
"""Points with their rows, as they finish."""

WORKER_DIED = failed("crashed", "Its worker died each time, perhaps for want of memory.")


class Job(NamedTuple):
    """All that a worker needs to run any point."""

    settings: dict[str, object]
    request: Request
    keys: tuple[str, ...]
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
        varied = {(key, value) for point in grid for key, value in zip(keys, point, strict=True) if _names_files(key)}
        # A value of the first point may be needed to read the workload at all, or may be the one that is wrong.
        first = {key: value for key, value in zip(keys, grid[0], strict=True) if not _names_files(key)}
        watch = Watch.of(machine, request)
        if watch.digests and (with_first := job._parts(first)[1]) != request:
            watch.digests.update(files_of(machine, {}, with_first))
        varied_files = {(key, value): files_of(machine, *job._parts({key: value})) for key, value in varied}
        fixed = [str(value) for key, value in request.params.items() if _names_files(key)]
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

    def _parts(self, values: Mapping[str, str]) -> tuple[dict[str, object], Request]:
        """A key is the machine's, the compiler's, or else the workload's; `param.` makes it the workload's."""
        overrides, params, options = dict[str, object](), dict(self.request.params), dict(self.request.options)
        for key, value in values.items():
            if key.startswith("param."):
                params[key.removeprefix("param.")] = value
            elif "." in key or key in self.settings:
                overrides[key] = value
            elif key in CompileOptions.model_fields:
                options[key] = value
            else:
                params[key] = value
        for settings in (overrides, params):
            for key in filter(_names_files, settings):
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


def _names_files(key: str) -> bool:
    return key.removeprefix("param.") in FILE_KEYS

"""Sweeps over machine keys and workload parameters."""

from __future__ import annotations

import hashlib
import io
import json
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from archsim._files import write_files
from archsim.api.loading import Request, lower_keys
from archsim.config.loader import load_machine, restored
from archsim.config.machine import Machine
from archsim.errors import InputError
from archsim.plan import Progress
from archsim.sweeping import workers as running
from archsim.sweeping.points import Job, Point, points, values_of
from archsim.sweeping.store import Store

if TYPE_CHECKING:
    import pandas as pd


def sweep(
    machine: str | Path | Machine,
    workload: str | Path,
    vary: Mapping[str, Any],
    *,
    overrides: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    sample: int | None = None,
    seed: int = 0,
    output: str | Path | None = None,
    fresh: bool = False,
    plot: str | Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """Compile and time every combination of the values in `vary`, or a random `sample` of them. A row for each.

    Points run on `workers` local processes (by default one for each core), or on the Dask cluster at `scheduler`.
    Each is added to the CSV `output` as it finishes, and those already there are kept unless `fresh`.
    `plot` names a PNG for the Pareto front of time, energy and area.
    """
    loaded, vary, path = load_machine(machine, overrides), lower_keys(vary), Path(workload)
    if not vary or (workers is not None and workers < 1):
        raise InputError("A sweep needs a key to vary, and at least one worker. Add --vary KEY=V1,V2.")
    grid = points([values_of(*each) for each in vary.items()], sample, seed)
    request = Request(path.absolute() if scheduler and path.exists() else path, lower_keys(params))
    job = Job(loaded.model_dump(mode="json"), request, tuple(vary))
    job.check(loaded, grid[0])
    store = Store(Path(output) if output else None, job.keys, _fingerprint(job, path), fresh)
    store.open(grid)
    if left := [point for point in grid if store.needs(point)]:
        with closing(_start(job, left, workers or running.usable_cores(), scheduler)) as finished:
            report, kept = progress or (lambda done, total: None), len(grid) - len(left)
            report(kept, len(grid))
            for done, (point, row) in enumerate(finished, kept + 1):
                store.add(point, row)
                report(done, len(grid))
    return _finish(store, grid, f"{path.name} on {loaded.name}", Path(plot) if plot else None)


def _start(job: Job, left: list[Point], workers: int, scheduler: str | None) -> running.Finished:
    if scheduler:
        return running.on_cluster(job, left, scheduler)
    return running.on_cores(job, left, workers) if workers > 1 else running.serially(job, left)


def _fingerprint(job: Job, workload: Path) -> str:
    """A file counts by its content, so a sweep may move with it but not outlive a change to it."""
    described = workload / "config.json" if workload.is_dir() else workload
    name = workload.as_posix().lower().removeprefix("workloads/")
    if described.is_file():
        with described.open("rb") as file:
            name = hashlib.file_digest(file, "sha256").hexdigest()
    settings = restored(job.settings, "the machine").model_dump(mode="json", exclude_defaults=True)
    params = {key: str(value).lower() for key, value in job.request.params.items()}
    return hashlib.sha256(json.dumps([settings, name, params], sort_keys=True).encode()).hexdigest()[:12]


def _finish(store: Store, grid: list[Point], title: str, plot: Path | None) -> pd.DataFrame:
    import pandas as pd

    from archsim.reports import design_plots, plots

    text = store.text(grid)
    table = pd.read_csv(io.StringIO(text), keep_default_na=False, na_values=[""], dtype={"reason": str})
    for key in table.select_dtypes(float):  # some versions of pandas lose the last digit
        table[key] = [float(store.rows[point][str(key)] or "nan") for point in grid]
    table["reason"], table["pareto"] = table["reason"].fillna(""), design_plots.on_pareto_front(table)
    for row in store.rows.values():
        row["pareto"] = ""
    for point, on_front in zip(grid, table["pareto"], strict=True):
        store.rows[point]["pareto"] = str(on_front)
    store.write(grid)
    if plot and table["pareto"].any():
        keys = store.columns[: len(grid[0])]
        write_files({plot: plots.png(design_plots.pareto(title, table, keys))})
    return table.drop(columns="setup")

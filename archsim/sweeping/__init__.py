"""Sweeps over machine keys and workload parameters."""

from __future__ import annotations

import io
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from archsim._calls import public
from archsim._files import write_files
from archsim._ledger import reserve_outputs
from archsim.api.loading import Request, lower_keys
from archsim.config.loader import load_machine
from archsim.config.machine import Machine
from archsim.errors import InputError
from archsim.plan import Progress
from archsim.sweeping import cluster, local
from archsim.sweeping.job import Finished, Job
from archsim.sweeping.points import Point, points, values_of
from archsim.sweeping.setup import Setup
from archsim.sweeping.store import Store

if TYPE_CHECKING:
    import pandas as pd


@public
def sweep(
    machine: str | Path | Machine,
    workload: str | Path,
    vary: Mapping[str, object],
    *,
    overrides: Mapping[str, object] | None = None,
    params: Mapping[str, object] | None = None,
    sample: int | None = None,
    seed: int = 0,
    output: str | Path | None = None,
    fresh: bool = False,
    plot: str | Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    unroll: bool = False,
) -> pd.DataFrame:
    """Compile and time every combination of the values in `vary`, or a random `sample` of them. A row for each.

    Points run on `workers` local processes (by default one for each core), or on the Dask cluster at `scheduler`.
    Each is added to the CSV `output` as it finishes, and those already there are kept unless `fresh`. It warns if
    kept rows are of another version. `plot` names a PNG for the Pareto front of time, energy and area. `unroll` is
    as in `run`.
    """
    csv_file, plot_file = Path(output) if output else None, Path(plot) if plot else None
    reserve_outputs([csv_file, plot_file])
    loaded, vary = load_machine(machine, overrides), lower_keys(vary)
    if not vary:
        raise InputError("A sweep needs a key to vary. Add --vary KEY=V1,V2.")
    if workers is not None and workers < 1:
        raise InputError(f"workers is {workers}, but a sweep needs at least one worker. Raise it.")
    grid = points([values_of(key, given) for key, given in vary.items()], sample, seed)
    request = Request(Path(workload), lower_keys(params), unroll=unroll)
    job = Job.prepared(loaded, request, tuple(vary), grid, is_remote=bool(scheduler))
    store = Store(csv_file, grid, Setup(loaded, job))
    store.open(fresh)
    if left := [point for point in grid if point not in store.rows]:
        report, kept = progress or (lambda done, total: None), len(grid) - len(left)
        with closing(_start(job, left, workers, scheduler)) as finished:
            report(kept, len(grid))
            for done, (point, row) in enumerate(finished, kept + 1):
                store.add(point, row)
                report(done, len(grid))
    return _finish(store, grid, f"{Path(workload).name} on {loaded.name}", plot_file)


def _start(job: Job, left: list[Point], workers: int | None, scheduler: str | None) -> Finished:
    return cluster.run(job, left, scheduler) if scheduler else local.run(job, left, workers)


def _finish(store: Store, grid: list[Point], title: str, plot: Path | None) -> pd.DataFrame:
    import pandas as pd

    from archsim.reports import design_plots, plots

    table = pd.read_csv(io.StringIO(store.text(grid)), keep_default_na=False, na_values=[""], dtype={"reason": str})
    for key in table.select_dtypes(float):  # some versions of pandas lose the last digit
        table[key] = [float(store.rows[point][str(key)] or "nan") for point in grid]
    table["reason"] = table["reason"].fillna("")
    table["pareto"] = design_plots.on_pareto_front(table)
    store.close(dict(zip(grid, table["pareto"], strict=True)))
    if plot and table["pareto"].any():
        write_files({plot: plots.png(design_plots.pareto(title, table, list(store.keys)))})
    return table.drop(columns="setup")

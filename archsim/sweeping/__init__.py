"""Sweeps over machine keys and workload parameters, and the design that they recommend."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from archsim._calls import public
from archsim._files import write_files
from archsim._ledger import reserve_outputs
from archsim.api.loading import lower_keys
from archsim.config.loader import load_machine
from archsim.config.machine import Machine
from archsim.errors import InputError, optional_module
from archsim.plan import Progress
from archsim.sweeping.goal import Design, Goal
from archsim.sweeping.job import Jobs, names_files
from archsim.sweeping.points import MOST_POINTS, Space
from archsim.sweeping.running import Runner, wanted
from archsim.sweeping.setup import Setup
from archsim.sweeping.store import Store
from archsim.sweeping.workloads import workloads

if TYPE_CHECKING:
    import pandas as pd

REPORT_FILES = ("sweep.json", "sweep.html")


@public
def sweep(
    machine: str | Path | Machine,
    workload: str | Path | Sequence[str | Path] | Mapping[str, str | Path],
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
    weights: Mapping[str, float] | None = None,
    where: str | Sequence[str] = (),
    minimize: str | None = None,
    maximize: str | None = None,
    noise: float = 0.01,
    budget: int | None = None,
    save_as: str | Path | None = None,
    report: str | Path | None = None,
) -> pd.DataFrame:
    """Compile and time every combination of the values in `vary`, or a random `sample` of them. A row for each.

    `workload` may be a list, or a dict by name; then there is a row for each design and workload, and a parameter
    such as `bert_base:batch` is for that workload alone. With a `budget`, a search chooses that many designs.

    Of the designs that meet `where`, as in "area_mm2 <= 4", the best has the least `minimize` (by default seconds), as
    a geometric mean under the workloads' `weights`. The table's `attrs` hold its keys as "best", and all that is known
    of it as "decision". `save_as` names a YAML for its machine, and `report` a folder for a page.

    Points run on `workers` local processes (by default one for each core), or on the Dask cluster at `scheduler`.
    Each is added to the CSV `output` as it finishes, and those already there are kept unless `fresh`. It warns if
    kept rows are of another version. `plot` names a PNG for the Pareto front of time, energy and area, on which
    designs within `noise` of each other count once. `unroll` is as in `run`.
    """
    from archsim.sweeping.findings import Findings

    csv_file, plot_file, yaml_file, folder = (Path(path) if path else None for path in (output, plot, save_as, report))
    reserve_outputs([csv_file, plot_file, yaml_file, *(folder / name for name in REPORT_FILES if folder)])
    _check_options(workers, sample, budget, noise)
    loaded, space = load_machine(machine, overrides), Space(lower_keys(vary))
    named = workloads(workload, lower_keys(params), lower_keys(weights))
    goal = Goal(named, where, minimize, maximize)
    _check_has_area(loaded, space, goal)
    grid = None if budget else space.points(sample, seed)
    checked = grid or space.with_every_value_of(filter(names_files, space.keys))
    jobs = Jobs.prepared(loaded, named, space.keys, checked, unroll, is_remote=bool(scheduler))
    store = Store(
        csv_file, wanted(space, grid, jobs), Setup(loaded, jobs), has_goal=bool(where or minimize or maximize or budget)
    )
    runner = Runner(jobs, goal, store, workers, scheduler, progress)
    store.open(fresh)
    designs = runner.search(space, budget, seed) if budget else runner.run(grid or ())
    findings = Findings(loaded, designs, runner, noise, space.size)
    _warn_of_missing_figures(designs, goal)
    write_files(findings.files(plot_file, yaml_file, folder))
    return findings.table


def _check_options(workers: int | None, sample: int | None, budget: int | None, noise: float) -> None:
    if workers is not None and workers < 1:
        raise InputError(f"workers is {workers}, but a sweep needs at least one worker. Raise it.")
    if budget is not None and sample is not None:
        raise InputError("--sample picks designs at random, and --budget searches for them. Give only one.")
    if budget is not None and not 1 <= budget <= MOST_POINTS:
        raise InputError(f"--budget {budget}: give from 1 to {MOST_POINTS:,} designs.")
    if budget:
        optional_module("optuna", "search")  # before the file is touched
    if not 0 <= noise <= 0.5:
        raise InputError(f"--noise {noise:g}: give a share from 0 to 0.5, such as 0.02 for 2%.")


def _check_has_area(machine: Machine, space: Space, goal: Goal) -> None:
    may_gain_one = any(key.startswith("energy") for key in space.keys)
    if not (machine.silicon or may_gain_one) and any(term.figure == "area_mm2" for term in goal.terms):
        takes_a_table = getattr(machine, "energy", False) is None
        remedy = "Give it a table, as with --set energy=45nm" if takes_a_table else "Leave area_mm2 out"
        raise InputError(f"{machine.name} has no figures for area. {remedy}.")


def _warn_of_missing_figures(designs: Sequence[Design], goal: Goal) -> None:
    for term in dict.fromkeys(goal.terms):
        if lacking := sum(design.ran and not term.values(design.runs) for design in designs):
            warnings.warn(f"{lacking} designs have no figure for {term}, so they are not feasible.", stacklevel=4)

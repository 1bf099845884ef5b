"""The command that sweeps a space of designs."""

import json
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import archsim
from archsim.cli import options as shared
from archsim.cli.options import printed_warnings, progress_bar, settings, wrote
from archsim.errors import InputError

_GOAL, _RUNNING = "What to choose", "Which points run, and where"
_FURTHER_KEYS = re.compile(r"(?:\s*[a-z_][\w.:-]*\s*=)*", re.IGNORECASE)


def sweep(
    machine: shared.MachineArg,
    workloads: Annotated[list[str], Argument(metavar="[NAME=]WORKLOAD...", help="Built-ins, model files or programs.")],
    vary: Annotated[
        list[str],
        Option(metavar="KEY=V1,V2,...", help="A key and its values, or KEY=LOW..HIGH[:STEP]. KEY=KEY=... ties two."),
    ],
    target: Annotated[Path, Option("-o", "--output", metavar="FILE.csv", help="Rows already in it are kept.")],
    sets: shared.Sets = None,
    params: Annotated[
        list[str] | None,
        Option("--param", metavar="[NAME:]KEY=VALUE", help="Set a parameter of all workloads, or of one."),
    ] = None,
    where: Annotated[
        list[str] | None, Option(metavar='"area_mm2 <= 4"', help="A condition on [NAME:]FIGURE.", rich_help_panel=_GOAL)
    ] = None,
    minimize: Annotated[
        str | None, Option(metavar="FIGURE", help="The objective; seconds by default.", rich_help_panel=_GOAL)
    ] = None,
    maximize: Annotated[
        str | None, Option(metavar="FIGURE", help="Such as tokens_per_second.", rich_help_panel=_GOAL)
    ] = None,
    weights: Annotated[
        list[str] | None,
        Option("--weight", metavar="NAME=W", help="A workload's weight; 1 by default.", rich_help_panel=_GOAL),
    ] = None,
    noise: Annotated[
        float, Option(metavar="SHARE", help="Smaller differences are ties.", rich_help_panel=_GOAL)
    ] = 0.01,
    save: Annotated[
        Path | None,
        Option(metavar="FILE.yaml", help="For the best machine; FILE.best.yaml by default.", rich_help_panel=_GOAL),
    ] = None,
    sample: Annotated[
        int | None, Option(min=1, metavar="N", help="Run a random N of the grid's points.", rich_help_panel=_RUNNING)
    ] = None,
    budget: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Search the grid, and run N of its points.", rich_help_panel=_RUNNING),
    ] = None,
    seed: Annotated[int, Option(help="Of the sample or the search.", rich_help_panel=_RUNNING)] = 0,
    workers: Annotated[
        int | None,
        Option("-j", "--workers", min=1, help="Local processes; by default one a core.", rich_help_panel=_RUNNING),
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.", rich_help_panel=_RUNNING)
    ] = None,
    fresh: Annotated[bool, Option("--fresh", help="Replace the file, and do not resume it.")] = False,
    unroll: shared.Unroll = False,
    report: Annotated[Path | None, Option(metavar="DIR", help="Write an HTML page here.")] = None,
    as_json: shared.AsJson = False,
) -> None:
    """Compile and time the points of a grid, recommend the best, and plot the Pareto front."""
    from archsim.sweeping.findings import records
    from archsim.sweeping.summary import summary

    if target.suffix.lower() != ".csv":
        raise InputError(f"{target}: a sweep is saved as a table. End the name with .csv.")
    plot, has_goal = target.with_suffix(".png"), where or minimize or maximize or budget or len(workloads) > 1
    save = save or (target.with_suffix(".best.yaml") if has_goal else None)
    with printed_warnings() as warned, progress_bar("Sweeping") as progress:
        found = archsim.sweep(
            machine, workloads, _varied(vary), overrides=settings(sets, "--set"), params=settings(params, "--param"),
            sample=sample, seed=seed, output=target, fresh=fresh, plot=plot, workers=workers, scheduler=scheduler,
            progress=progress, unroll=unroll, weights=settings(weights, "--weight"), where=where or (),  # type: ignore[arg-type]
            minimize=minimize, maximize=maximize, noise=noise, budget=budget, save_as=save, report=report,
        )  # fmt: skip
    rows, best, decision = records(found), found.attrs["best"], found.attrs["decision"]
    if as_json:
        print(json.dumps({"points": rows, "warnings": warned, "best": best, "decision": decision}))
        return
    print(summary(rows, decision))
    print(wrote(filter(None, (target, plot if decision["ran"] else None, save if best else None, report))))


def _varied(vary: list[str]) -> dict[str, str]:
    """In `mxu.rows=mxu.cols=16,32`, all before the last = is the keys."""
    varied = {}
    for text in vary:
        ((key, values),) = settings([text], "--vary").items()
        further = _FURTHER_KEYS.match(values)
        if further and further[0] and not Path(values.split(",")[0]).exists():  # a file's name may have an = in it
            key, values = f"{key}={further[0].removesuffix('=')}", values[further.end() :]
        varied[key.lower()] = values
    if len(varied) < len(vary):
        raise InputError("--vary: a key is given twice. List all its values in one place.")
    return varied

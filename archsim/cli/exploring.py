"""The commands that make many runs."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import archsim
from archsim._files import write_files
from archsim._ledger import reserve_outputs
from archsim.api.exploring import compared
from archsim.cli import options as shared
from archsim.cli.options import printed_warnings, progress_bar, settings, wrote
from archsim.errors import InputError
from archsim.reports.summary import labelled, scaled, table

_MOST_ROWS = 30
_COMPARISON_TABLE, _COMPARISON_PLOT = "compare.csv", "compare.png"


def sweep(
    machine: shared.MachineArg,
    workload: shared.WorkloadArg,
    vary: Annotated[list[str], Option(metavar="KEY=V1,V2,...", help="A key and its values, or KEY=LOW..HIGH[:STEP].")],
    target: Annotated[Path, Option("-o", "--output", metavar="FILE.csv", help="Rows already in it are kept.")],
    sets: shared.Sets = None,
    params: shared.Params = None,
    sample: Annotated[int | None, Option(min=1, metavar="N", help="Run a random N of the grid's points.")] = None,
    seed: Annotated[int, Option(help="Of the sample.")] = 0,
    workers: Annotated[
        int | None, Option("-j", "--workers", min=1, help="Local processes; by default one a core.")
    ] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    fresh: Annotated[bool, Option("--fresh", help="Replace the file, and do not resume it.")] = False,
    as_json: shared.AsJson = False,
) -> None:
    """Compile and time every point of a grid, and plot the Pareto front of time, energy and area."""
    if target.suffix.lower() != ".csv":
        raise InputError(f"{target}: a sweep is saved as a table. End the name with .csv.")
    varied, plot = settings(vary, "--vary"), target.with_suffix(".png")
    if len({key.lower() for key in varied}) < len(vary):
        raise InputError("--vary: a key is given twice. List all its values in one place.")
    with printed_warnings() as warned, progress_bar("Sweeping") as progress:
        found = archsim.sweep(
            machine, workload, varied, overrides=settings(sets, "--set"), params=settings(params, "--param"),
            sample=sample, seed=seed, output=target, fresh=fresh, plot=plot, workers=workers, scheduler=scheduler,
            progress=progress,
        )  # fmt: skip
    rows = found.convert_dtypes().astype(object).where(found.notna(), None).to_dict("records")
    if as_json:
        print(json.dumps({"points": rows, "warnings": warned}))
        return
    keys, front = list(found.columns[: len(varied)]), [row for row in rows if row["pareto"]]
    shown = rows if len(rows) <= _MOST_ROWS else front[:_MOST_ROWS]
    cells = [[*(str(row[key]) for key in keys), *_figures(row), "*" * row["pareto"]] for row in shown]
    print(
        *table([[*keys, "time", "energy", "area", "bound by", "front"], *cells], ">" * (len(keys) + 3) + "<<"), sep="\n"
    )
    failed = [row["reason"] for row in rows if row["status"] != "ok"]
    print(f"\n{len(rows)} points: {len(front)} on the Pareto front, and {len(failed)} that did not run")
    for reason in list(dict.fromkeys(failed))[:3]:
        print(labelled("reason", reason))
    print(wrote([target, *([plot] if front else [])]))


def _figures(row: Mapping[Any, Any]) -> list[str]:
    area = "" if row["area_mm2"] is None else f"{row['area_mm2']:.2f} mm2"
    return [_scaled(row["seconds"], "s"), _scaled(row["energy_joules"], "J"), area, row.get("bound") or row["status"]]


def _scaled(value: float | None, unit: str) -> str:
    return "" if value is None else scaled(value, unit)


def compare(
    workload: shared.WorkloadArg,
    machines: Annotated[list[str], Argument(metavar="MACHINE...")],
    sets: Annotated[list[str] | None, Option("--set", metavar="[MACHINE:]KEY=VALUE", help="Override a key.")] = None,
    params: Annotated[
        list[str] | None, Option("--param", metavar="[MACHINE:]KEY=VALUE", help="Set a parameter.")
    ] = None,
    report: Annotated[Path | None, Option(metavar="DIR", help="Write compare.csv and compare.png here.")] = None,
    as_json: shared.AsJson = False,
) -> None:
    """Run one workload on several machines."""
    reserve_outputs([report / _COMPARISON_TABLE, report / _COMPARISON_PLOT] if report else [])
    with progress_bar("Comparing"):
        rows = compared(workload, machines, settings(sets, "--set"), settings(params, "--param"))
    files = _comparison_files(rows, Path(workload).name, report) if report else {}
    write_files(files)
    if as_json:
        print(json.dumps({"workload": workload, "machines": rows}))
        return
    cells = [["machine", "latency", "throughput", "in flight", "energy", "area", "bound by"]]
    for row in rows:
        latency, *others = _figures(row)
        rate, unit = (
            (row["tokens_per_second"], "tokens/s") if row["tokens_per_second"] else (row["runs_per_second"], "runs/s")
        )
        pace = [f"{rate:,.1f} {unit}", str(row["requests_in_flight"] or 1)] if rate else ["", ""]
        cells.append([row["machine"], latency, *pace, *others])
    remarks = [labelled(row["machine"], text) for row in rows if (text := row["reason"] or row["notes"])]
    print(*table(cells, "<>>>>><"), "", *remarks, *([wrote(files)] if files else []), sep="\n")


def _comparison_files(rows: Sequence[Mapping[str, Any]], title: str, folder: Path) -> dict[Path, bytes]:
    import pandas as pd

    from archsim.reports import cells, design_plots, plots

    found = pd.DataFrame(rows)
    picture = plots.png(design_plots.comparison(title, found))
    return {folder / _COMPARISON_TABLE: cells.csv_bytes(found), folder / _COMPARISON_PLOT: picture}


def gains(rows: Sequence[Mapping[str, Any]]) -> str:
    """The table of `--what-if`."""
    cells = [
        [row["resource"], f"{row['speedup']:.2f}" if row["speedup"] else row["status"], *_figures(row)[:3]]
        for row in rows
    ]
    lines = table([["if doubled", "speed-up", "time", "energy", "area"], *cells], "<>>>>")
    return "\n".join(
        [*lines, *(labelled("reason", f"{row['resource']}: {row['reason']}") for row in rows if row["reason"])]
    )

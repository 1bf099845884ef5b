"""The commands that make many runs."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import archsim
from archsim._files import write_files
from archsim._ledger import reserve_outputs
from archsim.api.exploring import compared
from archsim.cli import options as shared
from archsim.cli.options import printed_warnings, progress_bar, settings, wrote
from archsim.errors import InputError
from archsim.reports.records import Row
from archsim.reports.text import labelled, scaled, table

_MOST_ROWS, _MOST_REASONS = 30, 3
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
    unroll: shared.Unroll = False,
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
            progress=progress, unroll=unroll,
        )  # fmt: skip
    with_none_for_missing = found.convert_dtypes().astype(object).where(found.notna(), None)
    rows: list[Row] = with_none_for_missing.to_dict("records")  # type: ignore[assignment]
    if as_json:
        print(json.dumps({"points": rows, "warnings": warned}))
        return
    has_plot = any(row["pareto"] for row in rows)
    print(*_sweep_lines(rows, list(found.columns[: len(varied)])), sep="\n")
    print(wrote([target, plot] if has_plot else [target]))


def _sweep_lines(rows: Sequence[Row], keys: list[str]) -> list[str]:
    front = [row for row in rows if row["pareto"]]
    cells = [[*keys, "time", "energy", "area", "bound by", "front"]]
    for row in rows if len(rows) <= _MOST_ROWS else front[:_MOST_ROWS]:
        cells.append([*(str(row[key]) for key in keys), *_costs(row), _bound(row), "*" if row["pareto"] else ""])
    reasons = [row["reason"] for row in rows if row["status"] != "ok"]
    lines = [
        *table(cells, ">" * len(keys) + ">>><<"),
        "",
        f"{len(rows)} points: {len(front)} on the Pareto front, and {len(reasons)} that did not run",
        *(labelled("reason", reason) for reason in list(dict.fromkeys(reasons))[:_MOST_REASONS]),
    ]
    if crashed := sum(row["status"] == "crashed" for row in rows):
        lines.append(f"{crashed} crashed through no fault of the design. Run this again to retry them.")
    return lines


def _costs(row: Row) -> tuple[str, str, str]:
    """Time, energy and area."""
    area = "" if row["area_mm2"] is None else f"{row['area_mm2']:.2f} mm2"
    return _scaled(row["seconds"], "s"), _scaled(row["energy_joules"], "J"), area


def _bound(row: Row) -> str:
    return row["bound"] or row["status"]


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
    cells = [["machine", "precision", "devices", "latency", "throughput", "in flight", "energy", "area", "bound by"]]
    for row in rows:
        latency, energy, area = _costs(row)
        setup = row["machine"], row["precision"] or "", str(row["devices"] or "")
        cells.append([*setup, latency, *_throughput(row), energy, area, _bound(row)])
    remarks = [labelled(row["machine"], text) for row in rows if (text := row["reason"] or row["notes"])]
    print(*table(cells, "<<>>>>>><"), "", *remarks, sep="\n")
    if files:
        print(wrote(files))


def _throughput(row: Row) -> tuple[str, str]:
    """The rate, and the requests in flight."""
    for counted in ("tokens", "runs"):
        if rate := row[f"{counted}_per_second"]:
            return f"{rate:,.1f} {counted}/s", str(row["requests_in_flight"] or 1)
    return "", ""


def _comparison_files(rows: Sequence[Row], title: str, folder: Path) -> dict[Path, bytes]:
    import pandas as pd

    from archsim.reports import cells, design_plots, plots

    found = pd.DataFrame(rows)
    picture = plots.png(design_plots.comparison(title, found))
    return {folder / _COMPARISON_TABLE: cells.csv_bytes(found), folder / _COMPARISON_PLOT: picture}


def gains(rows: Sequence[Row]) -> str:
    """The table of `--what-if`."""
    cells = [["if doubled", "speed-up", "time", "energy", "area"]]
    for row in rows:
        cells.append([row["resource"], f"{row['speedup']:.2f}" if row["speedup"] else row["status"], *_costs(row)])
    reasons = [labelled("reason", f"{row['resource']}: {row['reason']}") for row in rows if row["reason"]]
    return "\n".join([*table(cells, "<>>>>"), *reasons])

"""The command that compares machines, and the table of `--what-if`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from archsim._files import write_files
from archsim._ledger import reserve_outputs
from archsim.cli import options as shared
from archsim.cli.options import progress_bar, settings, wrote
from archsim.reports.records import Row
from archsim.reports.text import labelled, scaled, table

_COMPARISON_FILES = ("compare.csv", "compare.png", "compare.html")
_ALIGNMENTS = "<<>>>>>>><"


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
    report: Annotated[Path | None, Option(metavar="DIR", help="Write a table, a plot and an HTML page here.")] = None,
    as_json: shared.AsJson = False,
) -> None:
    """Run one workload on several machines."""
    from archsim.api.exploring import compared

    reserve_outputs([report / name for name in _COMPARISON_FILES] if report else [])
    with progress_bar("Comparing"):
        rows = compared(workload, machines, settings(sets, "--set"), settings(params, "--param"))
    files = _comparison_files(rows, Path(workload).name, report) if report else {}
    write_files(files)
    if as_json:
        print(json.dumps({"workload": workload, "machines": rows}))
        return
    print(*table(_comparison_cells(rows), _ALIGNMENTS), "", *(labelled(*each) for each in _remarks(rows)), sep="\n")
    if files:
        print(wrote(files))


def _comparison_cells(rows: Sequence[Row]) -> list[list[str]]:
    cells = [
        ["machine", "precision", "devices", "latency", "throughput", "in flight", "energy", "power", "area", "bound by"]
    ]
    for row in rows:
        latency, energy, area = _costs(row)
        setup = row["machine"], row["precision"] or "", str(row["devices"] or "")
        cells.append([*setup, latency, *_throughput(row), energy, _scaled(row["watts"], "W"), area, _bound(row)])
    return cells


def _remarks(rows: Sequence[Row]) -> list[tuple[str, str]]:
    return [(row["machine"], text) for row in rows if (text := row["reason"] or row["notes"])]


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
    contents = cells.csv_bytes(found), picture, _comparison_page(rows, title, picture)
    return {folder / name: content for name, content in zip(_COMPARISON_FILES, contents, strict=True)}


def _comparison_page(rows: Sequence[Row], title: str, picture: bytes) -> bytes:
    from archsim.reports.page import Part, study_page

    ran = [row for row in rows if row["status"] == "ok" and row["seconds"]]
    headline = []
    if ran:
        fastest = min(ran, key=lambda row: row["seconds"])
        busiest = max(ran, key=lambda row: row["tokens_per_second"] or row["runs_per_second"])
        headline.append((f"least latency: {fastest['machine']}", scaled(fastest["seconds"], "s")))
        headline.append((f"most throughput: {busiest['machine']}", _throughput(busiest)[0]))
    if leanest := min((row for row in ran if row["energy_joules"]), key=lambda row: row["energy_joules"], default=None):
        headline.append((f"least known energy: {leanest['machine']}", scaled(leanest["energy_joules"], "J")))
    headline.append(("machines that run it", f"{len(ran)} of {len(rows)}"))
    meaning = "Latency and energy are of one run. Throughput and power are for all the requests in flight."
    parts = [
        Part("The machines", meaning, None, _comparison_cells(rows), _ALIGNMENTS),
        Part("Side by side", picture=picture),
    ]
    parts += [Part("Notes", facts=remarks)] if (remarks := _remarks(rows)) else []
    caution = "Machines differ in number format, in their number of devices and in what their models leave out."
    return study_page(f"{title} on several machines" if len(rows) > 1 else title, headline, [caution], parts)


def gains(rows: Sequence[Row]) -> str:
    """The table of `--what-if`."""
    cells = [["if doubled", "speed-up", "time", "energy", "area"]]
    for row in rows:
        cells.append([row["resource"], f"{row['speedup']:.2f}" if row["speedup"] else row["status"], *_costs(row)])
    reasons = [labelled("reason", f"{row['resource']}: {row['reason']}") for row in rows if row["reason"]]
    return "\n".join([*table(cells, "<>>>>"), *reasons])

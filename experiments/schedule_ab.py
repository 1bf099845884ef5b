"""What fusion, prefetch and overlap are each worth: cycles and DRAM bytes with each turned off, and both rooflines."""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

import archsim

TECHNIQUES = ("fusion", "prefetch", "overlap")
ALL_ON, ALL_OFF = "all on", "all off"
CASES = {ALL_ON: (), **{f"no {technique}": (technique,) for technique in TECHNIQUES}, ALL_OFF: TECHNIQUES}


def run(machine: str, workload: str, off: tuple[str, ...]) -> archsim.Result:
    fusion, prefetch, overlap = (technique not in off for technique in TECHNIQUES)
    return archsim.run(machine, workload, fusion=fusion, prefetch=prefetch, overlap=overlap)


def tabulate(results: dict[str, archsim.Result]) -> pd.DataFrame:
    columns = ["cycles", "dram_read_bytes", "dram_write_bytes", "instructions", "programs"]
    table = pd.DataFrame([result.to_dict() for result in results.values()], pd.Index(results, name="case"))[columns]
    return table.assign(slowdown=(table["cycles"] / table["cycles"][ALL_ON]).round(3))


def plot_worth(table: pd.DataFrame, title: str) -> Figure:
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    figure.suptitle(title, parse_math=False)
    time, traffic = figure.subplots(1, 2, sharey=True)
    megabytes = (table["dram_read_bytes"] + table["dram_write_bytes"]) / 1e6
    bars = time.barh(table.index, table["cycles"] / 1e6, color="#0072B2")
    time.bar_label(bars, [f"{ratio:.2f}x" for ratio in table["slowdown"]], padding=3)
    traffic.bar_label(traffic.barh(table.index, megabytes, color="#E69F00"), fmt="%.1f", padding=3)
    for axes, label in ((time, "million cycles"), (traffic, "DRAM traffic, MB")):
        axes.set_xlabel(label)
        axes.margins(x=0.12)
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.spines[["top", "right"]].set_visible(False)
    time.invert_yaxis()
    return figure


def plot_rooflines(results: dict[str, archsim.Result], title: str) -> Figure:
    figure = Figure(figsize=(14, 5.6), layout="constrained")
    figure.suptitle(title, parse_math=False)
    pair = figure.subplots(1, 2, sharey=True)
    for axes, case in zip(pair, (ALL_OFF, ALL_ON), strict=True):
        results[case].plot_roofline(axes)
        axes.set_title(f"{case}: {results[case].cycles:,} cycles")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="write schedule_ab.csv and the plots here")
    parser.add_argument("--machine", default="kea1")
    parser.add_argument("--workload", default="mobilenetv2")
    arguments = parser.parse_args()

    results = {case: run(arguments.machine, arguments.workload, off) for case, off in CASES.items()}
    table, title = tabulate(results), f"{Path(arguments.workload).name} on {results[ALL_ON].machine.name}"
    print(table.to_string())
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
        table.to_csv(arguments.out / "schedule_ab.csv")
        plot_worth(table, title).savefig(arguments.out / "schedule_ab.png", dpi=130)
        plot_rooflines(results, title).savefig(arguments.out / "rooflines.png", dpi=110)


if __name__ == "__main__":
    main()

"""Is there a machine smaller than KEA-1 that runs MobileNetV2 within 5% of its time? Sweeps its array and memories."""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import archsim

SLACK = 1.05
SPACE = {
    "mxu.cols": [8, 16, 32],
    "spm_a.size": ["64KiB", "128KiB", "256KiB"],
    "spm_w.size": ["64KiB", "256KiB"],
    "imem.size": ["256KiB", "1MiB"],
}


def plot(table: pd.DataFrame, base: dict, best: pd.DataFrame, workload: str) -> Figure:
    figure = Figure(figsize=(9, 5.5), layout="constrained")
    axes = figure.add_subplot(xlabel=f"area at {base['technology']}, mm²", ylabel="time, ms")
    axes.set_title(f"Machines for {Path(workload).name}", parse_math=False)
    corner = base["area_mm2"], 1000 * SLACK * base["seconds"]
    axes.fill_between([0, corner[0]], corner[1], color="#009E73", alpha=0.12, label="smaller, and within 5%")
    for columns, rows in table.groupby("mxu.cols"):
        axes.scatter(rows["area_mm2"], 1000 * rows["seconds"], s=28, label=f"{columns} columns")
    axes.scatter(base["area_mm2"], 1000 * base["seconds"], s=220, marker="*", color="black", label=base["machine"])
    for row in best.to_dict("records"):
        text, place = "\n".join(f"{key}={row[key]}" for key in SPACE), (row["area_mm2"], 1000 * row["seconds"])
        axes.annotate(text, place, (-120, -30), textcoords="offset points", fontsize=9, arrowprops={"arrowstyle": "->"})
    axes.set(xlim=(0, None), ylim=(0, None))
    axes.legend(frameon=False, loc="upper left")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="write design_space.csv and the plot here")
    parser.add_argument("--workload", default="mobilenetv2")
    parser.add_argument("--scheduler", help="the address of a Dask cluster")
    arguments = parser.parse_args()

    base, output = (
        archsim.run("kea1", arguments.workload).to_dict(),
        arguments.out and arguments.out / "design_space.csv",
    )
    table = archsim.sweep("kea1", arguments.workload, SPACE, output=output, scheduler=arguments.scheduler)
    table = table.assign(time=table["seconds"] / base["seconds"], area=table["area_mm2"] / base["area_mm2"])
    print(table[[*SPACE, "status", "cycles", "area_mm2", "time", "area", "pareto"]].round(3).to_string(index=False))
    best = table[(table["time"] <= SLACK) & (table["area"] < 1)].nsmallest(1, "area")
    for row in best.to_dict("records"):
        settings = " ".join(f"--set {key}={row[key]}" for key in SPACE)
        print(f"\nThe smallest has {row['area']:.0%} of the area, at {row['time']:.0%} of the time:\n{settings}")
    if best.empty:
        print("\nNo smaller machine in this sweep is within 5%.")
    if arguments.out:
        plot(table, base, best, arguments.workload).savefig(arguments.out / "design_space.png", dpi=120)


if __name__ == "__main__":
    main()

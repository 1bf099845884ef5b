"""How near does `sweep --budget` come to the best design of a grid, in a fifth of the runs? And a random sample?"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import archsim
from archsim.sweeping.goal import Goal
from archsim.sweeping.points import Space
from archsim.sweeping.search import Search
from archsim.sweeping.workloads import workloads

WORKLOADS = ["conv", "mlp"]
PARAMS = {"conv:resolution": 14, "mlp:tokens": 64, "mlp:hidden": 256, "mlp:intermediate": 512}
SPACE = {
    "mxu.rows": [8, 16, 32, 64],
    "mxu.cols": [8, 16, 32, 64],
    "vpu.lanes": [16, 64],
    "dma.bytes_per_cycle=dram.bytes_per_cycle": [8, 32],
    "spm_w.size": ["32KiB", "128KiB", "512KiB"],
    "acc.size": ["16KiB", "64KiB", "256KiB"],
}
FIXED = {"spm_a.size": "256KiB", "imem.size": "256KiB"}
GOALS = (("seconds", 8), ("seconds", 12), ("energy_joules", 12), ("seconds*area_mm2", 100))
"""What to minimise, and the most area."""
SEEDS, SHARE, NEAR = range(10), 5, 0.03


def trials(table: pd.DataFrame) -> Iterator[dict[str, object]]:
    """The search takes its runs from the finished grid, so that many seeds cost little."""
    space, named = Space(SPACE), workloads(WORKLOADS, {}, {})
    cells = table.astype(object).where(table.notna(), "").map(str).to_dict("records")
    rows = {(*(row[key] for key in space.keys), row["workload"]): row for row in cells}
    for objective, area in GOALS:
        goal = Goal(named, [f"area_mm2 <= {area}"], objective, None)
        designs = {
            point: goal.judged(point, {name: rows[*point, name] for name in WORKLOADS})  # type: ignore[misc]
            for point in space.points()
        }
        scores = {point: design.objective or 0 for point, design in designs.items() if design.is_feasible}
        for seed in SEEDS:
            search, tried = Search(space, goal, space.size // SHARE, seed, scores.__contains__), list[tuple[str, ...]]()
            while chosen := search.next_round([designs[point] for point in tried]):
                tried += chosen
            for method, points in (("search", tried), ("sample", space.points(space.size // SHARE, seed))):
                gap = min(scores[point] for point in points if point in scores) / min(scores.values()) - 1
                yield {
                    "goal": f"{objective}, area <= {area}",
                    "feasible": len(scores),
                    "method": method,
                    "seed": seed,
                    "gap": gap,
                }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="write budgeted_search.csv, the grid and the plot here")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        grid = (arguments.out or Path(scratch)) / "budgeted_search_grid.csv"
        table = archsim.sweep(
            "edge", WORKLOADS, SPACE, overrides=FIXED, params=PARAMS, output=grid, workers=arguments.workers
        )
    found = pd.DataFrame(trials(table))
    gaps = found.groupby(["goal", "feasible", "method"])["gap"]
    print(gaps.agg(within_3_percent=lambda gap: (gap <= NEAR).mean(), mean="mean", worst="max").round(4).to_string())
    if arguments.out:
        found.to_csv(arguments.out / "budgeted_search.csv", index=False)
        figure = Figure(figsize=(9, 4), layout="constrained")
        axes = figure.add_subplot(xlabel="behind the grid's best, %", title="A fifth of the runs, for each seed")
        for method, own in found.groupby("method"):
            axes.scatter(
                100 * own["gap"], own["goal"], label=method, alpha=0.5, marker="o" if method == "search" else "x"
            )
        axes.legend()
        figure.savefig(arguments.out / "budgeted_search.png", dpi=120)


if __name__ == "__main__":
    main()

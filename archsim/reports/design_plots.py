"""Plots of several runs: a sweep's Pareto front, and one workload on several machines."""

from itertools import combinations

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from archsim.reports.plots import BLUE, GREY, RED
from archsim.reports.summary import printable

OBJECTIVES = {"seconds": ("time, ms", 1e3), "energy_joules": ("energy, mJ", 1e3), "area_mm2": ("area, mm²", 1)}
_MOST_LABELS = 12


def on_pareto_front(table: pd.DataFrame) -> pd.Series:
    """True where no other point is as good in time, energy and area, as far as known, and better in one."""
    ran = table[table["status"] == "ok"]
    values = ran[list(OBJECTIVES)].astype(float).dropna(axis="columns").to_numpy()
    front: list[int] = []
    for index in sorted(range(len(values)), key=lambda at: tuple(values[at])):
        if not ((values[front] <= values[index]).all(1) & (values[front] < values[index]).any(1)).any():
            front.append(index)
    return pd.Series(table.index.isin(ran.index[front]), table.index)


def pareto(title: str, table: pd.DataFrame, keys: list[str]) -> Figure:
    ran = table[table["status"] == "ok"]
    known = [name for name in OBJECTIVES if ran[name].notna().all()]
    front, pairs = ran[ran["pareto"]].sort_values("seconds"), list(combinations(known, 2)) or [("seconds", keys[0])]
    named = front.iloc[np.unique(np.linspace(0, len(front) - 1, min(len(front), _MOST_LABELS)).astype(int))]
    legend = [
        f"{at:>2}  " + "  ".join(f"{key}={row[key]}" for key in keys)
        for at, row in enumerate(named.to_dict("records"), 1)
    ]
    figure = Figure(figsize=(max(4.6 * len(pairs), 8), 4.4 + 0.17 * len(legend)), layout="constrained")
    figure.suptitle(printable(f"Pareto front of {title}"), parse_math=False)
    figure.supxlabel(
        printable("\n".join(legend)), x=0.02, ha="left", ma="left", family="monospace", size=9, parse_math=False
    )

    def shown(rows: pd.DataFrame, name: str) -> pd.Series:
        return rows[name] * OBJECTIVES[name][1] if name in OBJECTIVES else rows[name].astype(str).str.replace("$", "")

    for axes, (y, x) in zip(figure.subplots(1, len(pairs), squeeze=False)[0], pairs, strict=True):
        axes.scatter(shown(ran, x), shown(ran, y), s=22, color="#BBBBBB", label="dominated")
        axes.scatter(shown(front, x), shown(front, y), s=36, color=BLUE, label="on the front")
        for number, place in enumerate(zip(shown(named, x), shown(named, y), strict=True), 1):
            axes.annotate(str(number), place, (4, 3), textcoords="offset points", fontsize=9)
        axes.set(xlabel=OBJECTIVES.get(x, [x])[0], ylabel=OBJECTIVES[y][0])
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    figure.axes[0].legend(frameon=False)
    return figure


def comparison(title: str, table: pd.DataFrame) -> Figure:
    rate = "tokens_per_second" if table["tokens_per_second"].notna().any() else "runs_per_second"
    panels = {
        "seconds": ("Latency of one request, ms", 1e3),
        rate: (f"Throughput, {rate.partition('_')[0]} a second", 1),
        "energy_joules": ("Energy, mJ", 1e3),
    }
    figure = Figure(figsize=(13, 1.6 + 0.5 * len(table)), layout="constrained")
    figure.suptitle(printable(title), parse_math=False)
    for axes, (column, (heading, factor)) in zip(
        figure.subplots(1, len(panels), sharey=True), panels.items(), strict=True
    ):
        values = factor * table[column].astype(float)
        low, high = (values[values > 0].min() / 4, values.max() * 30) if (values > 0).any() else (1, 10)
        axes.set(title=heading, xscale="log", xlim=(low, high), ylim=(len(table) - 0.5, -0.5))
        axes.barh(range(len(table)), values.fillna(low), color=BLUE)
        for at, (value, row) in enumerate(zip(values, table.to_dict("records"), strict=True)):
            text = f"{value:,.0f}" if value >= 1000 else f"{value:.3g}" if value > 0 else "no figure"
            text += (
                f", {row['requests_in_flight']:.0f} in flight" if column == "tokens_per_second" and value > 0 else ""
            )
            colour, text = (GREY, text) if row["status"] == "ok" else (RED, "cannot run it")
            axes.annotate(
                text, (value if value > 0 else low, at), (4, 0), textcoords="offset points", va="center", color=colour
            )
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_yticks(range(len(table)), list(map(printable, table["machine"])), parse_math=False)
    return figure

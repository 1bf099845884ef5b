"""Plots of several runs: a sweep's Pareto front, and one workload on several machines."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from archsim.reports.lettering import legible
from archsim.reports.plots import BLUE, GREY, RED


class _Measure(NamedTuple):
    label: str
    factor: float
    """From the table's unit to the label's."""


_OBJECTIVES = {
    "seconds": _Measure("time, ms", 1e3),
    "energy_joules": _Measure("energy, mJ", 1e3),
    "area_mm2": _Measure("area, mm²", 1),
}
_MOST_LABELS = 12


def pareto(title: str, ran: pd.DataFrame, keys: list[str]) -> Figure:
    """A panel for each pair of known objectives; or, where only time is known, time against the first key."""
    known = [name for name in _OBJECTIVES if ran[name].notna().all()]
    pairs = list(combinations(known, 2)) or [("seconds", keys[0])]
    front = ran[ran["pareto"]].sort_values("seconds")
    evenly_spread = np.linspace(0, len(front) - 1, min(len(front), _MOST_LABELS)).astype(int)
    numbered = front.iloc[np.unique(evenly_spread)]
    legend = [
        f"{number:>2}  " + "  ".join(f"{key}={row[key]}" for key in keys)
        for number, row in enumerate(numbered.to_dict("records"), 1)
    ]
    ruled_out, others, best = ran[ran["is_ruled_out"]], ran[~ran["is_ruled_out"] & ~ran["pareto"]], ran[ran["is_best"]]
    layers = (
        (ruled_out, "ruled out", "x", 22, "#999999"),
        (others, "beaten or tied", "o", 22, "#BBBBBB"),
        (best, "recommended", "*", 260, RED),
        (front, "on the front", "o", 30, BLUE),
    )
    figure = Figure(figsize=(max(4.6 * len(pairs), 8), 4.4 + 0.17 * len(legend)), layout="constrained")
    figure.suptitle(legible(f"Pareto front of {title}"), parse_math=False)
    figure.supxlabel(
        legible("\n".join(legend)), x=0.02, ha="left", ma="left", family="monospace", size=9, parse_math=False
    )
    for axes, (y, x) in zip(figure.subplots(1, len(pairs), squeeze=False)[0], pairs, strict=True):
        for rows, label, marker, size, colour in layers:
            if len(rows):
                axes.scatter(_shown(rows, x), _shown(rows, y), size, colour, marker=marker, label=label)
        for number, place in enumerate(zip(_shown(numbered, x), _shown(numbered, y), strict=True), 1):
            axes.annotate(str(number), place, (4, 3), textcoords="offset points", fontsize=9)
        axes.set(xlabel=_OBJECTIVES[x].label if x in _OBJECTIVES else legible(x), ylabel=_OBJECTIVES[y].label)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    figure.axes[-1].legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
    return figure


def _shown(rows: pd.DataFrame, column: str) -> pd.Series:
    if column in _OBJECTIVES:
        return rows[column] * _OBJECTIVES[column].factor
    return rows[column].map(lambda value: legible(str(value)).replace("$", ""))  # a $ would start a formula


def comparison(title: str, table: pd.DataFrame) -> Figure:
    counted = "tokens" if table["tokens_per_second"].notna().any() else "runs"
    panels = {
        "seconds": _Measure("Latency of one request, ms", 1e3),
        f"{counted}_per_second": _Measure(f"Throughput, {counted} a second", 1),
        "energy_joules": _Measure("Energy, mJ", 1e3),
    }
    figure = Figure(figsize=(13, 1.6 + 0.5 * len(table)), layout="constrained")
    figure.suptitle(legible(title), parse_math=False)
    for axes, (column, measure) in zip(figure.subplots(1, len(panels), sharey=True), panels.items(), strict=True):
        _draw_bars(axes, table, column, measure)
    figure.axes[0].set_yticks(range(len(table)), list(map(legible, table["machine"])), parse_math=False)
    return figure


def _draw_bars(axes: Axes, table: pd.DataFrame, column: str, measure: _Measure) -> None:
    values = measure.factor * table[column].astype(float)
    known = values[values > 0]
    low, high = (known.min() / 4, known.max() * 30) if len(known) else (1, 10)  # with room for the labels
    axes.set(title=measure.label, xscale="log", xlim=(low, high), ylim=(len(table) - 0.5, -0.5))
    axes.barh(range(len(table)), values.fillna(low), color=BLUE)
    for at, (value, row) in enumerate(zip(values, table.to_dict("records"), strict=True)):
        if row["status"] != "ok":
            text, colour, end = "crashed" if row["status"] == "crashed" else "cannot run it", RED, low
        elif value > 0:
            text, colour, end = f"{value:,.0f}" if value >= 1000 else f"{value:.3g}", GREY, value
            if column == "tokens_per_second":
                text += f", {row['requests_in_flight']:.0f} in flight"
        else:
            text, colour, end = "no figure", GREY, low
        axes.annotate(text, (end, at), (4, 0), textcoords="offset points", va="center", color=colour)
    axes.spines[["top", "right"]].set_visible(False)

"""The plots of one run."""

import io
import warnings
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter, PercentFormatter, StrMethodFormatter

from archsim.config.machine import Machine
from archsim.reports.lettering import choose_fonts, legible
from archsim.reports.records import Row
from archsim.reports.roofline import Roofline, roofline_of
from archsim.reports.text import scaled

# The Okabe-Ito colours, which readers with any colour vision can tell apart.
BLUE, _ORANGE, _GREEN, RED, _PINK, _SKY, _YELLOW = (
    "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#F0E442",
)  # fmt: skip
GREY = "#555555"
_MOST_LAYERS, _NEARLY_EMPTY = 14, 0.1


def png(figure: Figure) -> bytes:
    choose_fonts(figure)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of a layout that long names crowd
        figure.savefig(picture := io.BytesIO(), format="png", dpi=130)
    return picture.getvalue()


def _figure(title: str, height: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(9, height), layout="constrained")
    axes = figure.add_subplot()
    axes.set_title(legible(title), loc="left", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _legend_beside(axes: Axes) -> None:
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)


def roofline(title: str, result: Row, machine: Machine) -> Figure:
    figure, axes = _figure(f"Roofline of {title}", 5.6)
    draw_roofline(axes, result, machine)
    return figure


def draw_roofline(axes: Axes, result: Row, machine: Machine) -> None:
    shown = roofline_of(result, machine)
    styles = zip(shown.families.items(), cycle([BLUE, _ORANGE, _GREEN, _PINK, _SKY]), cycle("os^Dv"))
    for (family, layers), colour, marker in styles:
        x, y = np.array([(each["ops_per_byte"], each["gops"]) for each in layers]).T
        label = f"{family} ({len(x)})"
        axes.scatter(x, y, s=38, c=colour, marker=marker, alpha=0.8, linewidths=0.4, edgecolors="white", label=label)
    if shown.whole_run:
        axes.scatter(*shown.whole_run, s=230, c=RED, marker="*", edgecolors="white", label="whole run", zorder=4)
    _draw_roofs(axes, shown)
    axes.set(xlabel="operations per DRAM byte (one MAC is two)", ylabel="GOPS while the layer is active")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        axis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.25)
    if shown.families or shown.whole_run:
        axes.legend(loc="lower right", frameon=False)


def _draw_roofs(axes: Axes, shown: Roofline) -> None:
    _, _, bandwidth, peaks, ridge, (left, right), (bottom, _) = shown
    main, top = next(iter(peaks)), max(peaks.values())
    axes.set(xscale="log", yscale="log", xlim=shown.intensities, ylim=shown.rates)
    note: dict[str, Any] = {"textcoords": "offset points", "color": GREY, "fontsize": 9}
    axes.plot([left, top / bandwidth], [left * bandwidth, top], color=GREY)
    for unit, peak in peaks.items():
        axes.plot([peak / bandwidth, right], [peak, peak], color=GREY, linestyle="-" if unit == main else "--")
        axes.annotate(f"{unit} peak, {peak:,g} GOPS", (right, peak), (0, 4), ha="right", **note)
    axes.plot([ridge, ridge], [bottom, peaks[main]], color=GREY, linestyle=":")
    axes.annotate(f"ridge, {ridge:.3g} ops/byte", (ridge, peaks[main]), (0, 6), ha="center", **note)
    middle = (left * ridge) ** 0.5
    axes.annotate(f"DRAM, {bandwidth:,g} GB/s", (middle, middle * bandwidth), (-6, 4), ha="right", **note)


def utilisation(title: str, units: pd.DataFrame) -> Figure:
    bar_inches = min(0.42, 0.16 + 3 / len(units))  # thinner as there are more
    figure, axes = _figure(f"What each unit does in {title}", 1.9 + bar_inches * len(units))
    causes = [column for column in units if str(column).startswith("sync_") and units[column].any()]
    colours = dict(zip(causes, cycle([_ORANGE, _GREEN, _PINK, _SKY, _YELLOW, RED, "#8C6D31", "#000000"])))
    cycles, left = units[["busy", "sync", "issue", "idle"]].sum(axis=1), np.zeros(len(units))
    for column, colour in {"busy": BLUE, **colours, "issue": "#999999", "idle": "#E8E8E8"}.items():
        shares = (units[column] / cycles).to_numpy()
        label = (
            str(column).replace("sync_drain", "drains its pipeline").replace("sync_", "waits for ").replace("_", " ")
        )
        bars = axes.barh(units["name"], shares, left=left, color=colour, label=label)
        texts = [f"{share:.0%}" if share >= 0.05 else "" for share in shares]
        axes.bar_label(bars, texts, label_type="center", color="white" if column == "busy" else "black", fontsize=9)
        left += shares
    axes.set(xlim=(0, 1), xlabel="share of the run")
    axes.set_ylim(len(units) - 0.5, -0.5)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    _legend_beside(axes)
    return figure


def bus_saturation(title: str, bus: pd.DataFrame, machine: Machine) -> Figure:
    figure, axes = _figure(f"DRAM bus saturation of {title}", 3.8)
    edges = np.r_[0, bus["end_cycle"]]
    width = machine.roofs.dram_bytes_per_cycle
    read = bus["read_bytes"].to_numpy() / (np.diff(edges) * width)
    both = bus["saturation"].to_numpy()
    mean = np.average(both, weights=np.diff(edges))
    top = 1.3 * both.max() if 0 < both.max() < _NEARLY_EMPTY else 1.05
    axes.stairs(read, edges, fill=True, color=BLUE, label="reads")
    axes.stairs(both, edges, baseline=read, fill=True, color=_ORANGE, label="writes")
    axes.axhline(1, color=GREY, label=f"peak, {scaled(width * machine.clock, 'B/s')}")
    axes.axhline(mean, color=RED, linestyle="--", label=f"mean, {mean:.1%}")
    axes.set(xlim=(0, edges[-1]), ylim=(0, top), xlabel="cycle", ylabel="share of the peak")
    axes.xaxis.set_major_formatter(EngFormatter())
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _legend_beside(axes)
    return figure


def critical_path(title: str, path: pd.DataFrame) -> Figure:
    cycles = path.fillna({"layer": "(no layer)"}).pivot_table(
        values="cycles", index="layer", columns="resource", aggfunc="sum", fill_value=0
    )
    shares = cycles / path["cycles"].sum()
    layers_by_share = shares.sum(axis="columns").sort_values(ascending=False).index
    resources_by_share = shares.sum().sort_values(ascending=False).index
    shares = shares.loc[layers_by_share, resources_by_share]
    longest = shares[:_MOST_LAYERS]
    figure = Figure(figsize=(9, 2.6 + 0.28 * len(longest)), layout="constrained")
    whole, by_layer = figure.subplots(2, height_ratios=[1.3, len(longest)])
    whole.set_title(legible(f"Critical path of {title}"), loc="left", parse_math=False)
    colours = [BLUE, _ORANGE, _GREEN, _PINK, _SKY, RED, _YELLOW, GREY]
    for axes, rows in ((whole, shares.sum().to_frame("whole run").T), (by_layer, longest)):
        left = np.zeros(len(rows))
        for cause, colour in zip(shares, cycle(colours)):
            axes.barh(
                range(len(rows)), rows[cause], left=left, color=colour, label=f"{cause} {shares[cause].sum():.1%}"
            )
            left += rows[cause].to_numpy()
        axes.set_yticks(range(len(rows)), [legible(name)[-36:] for name in rows.index], parse_math=False)
        axes.set(ylim=(len(rows) - 0.5, -0.5), xlim=(0, left.max()))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.spines[["top", "right"]].set_visible(False)
    by_layer.set_xlabel(f"share of the run: the {len(longest)} layers with most, of {len(shares)}")
    _legend_beside(by_layer)
    return figure


def occupancy(title: str, shares: pd.DataFrame) -> Figure:
    figure, axes = _figure(f"Scratchpad occupancy of {title}", 3.8)
    edges = np.r_[0, shares["end_cycle"]]
    scratchpads = shares.columns.drop(["start_cycle", "end_cycle"])
    for name, colour in zip(scratchpads, cycle([BLUE, _ORANGE, _GREEN])):
        axes.stairs(
            shares[name],
            edges,
            baseline=None,
            color=colour,
            linewidth=1.6,
            label=f"{name}, at most {shares[name].max():.0%}",
        )
    axes.set(xlim=(0, edges[-1]), ylim=(0, 1.05), xlabel="cycle", ylabel="share that holds live data")
    axes.xaxis.set_major_formatter(EngFormatter())
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _legend_beside(axes)
    return figure

"""The plots of a server: its latencies, its state over time, and latency against load."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter, PercentFormatter

from archsim.reports.lettering import legible
from archsim.reports.plots import BLUE, GREY, RED, png
from archsim.reports.records import Row
from archsim.reports.text import number
from archsim.serving.figures import Limit
from archsim.serving.server import Level
from archsim.serving.summary import TIME_NAMES

_PLOTTED = ("ttft", "tpot", "latency")
_LINE_STYLES = {"mean": "-.", "p50": "--", "p90": ":", "p99": "-", "max": ":"}
_MOST_STEPS = 4000
_FARTHEST_LIMIT = 3
"""Times the longest delay. A limit beyond it would squeeze the curve flat."""


def pictures(found: Row, requests: pd.DataFrame, levels: Sequence[Level], limits: Sequence[Limit]) -> dict[str, bytes]:
    title = f"{found['workload']} on {found['machine']}"
    at_rate = f"{title}, at {number(found['rate'])} requests a second" if found["rate"] else title
    at_rate += " (overloaded)" if found["status"] == "overloaded" else ""
    figures = {"load": _load(title, found, limits)} if len(found["rates"]) > 1 else {}
    figures |= {"latency": _latency(at_rate, requests, limits), "timeline": _timeline(at_rate, found, levels)}
    return {name: png(figure) for name, figure in figures.items()}


def _panels(title: str, rows: int, columns: int, size: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle(legible(title), parse_math=False)
    panels = list(figure.subplots(rows, columns, squeeze=False, sharex=columns == 1).flat)
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    return figure, panels


def _latency(title: str, requests: pd.DataFrame, limits: Sequence[Limit]) -> Figure:
    times = [time for time in _PLOTTED if requests[f"{time}_seconds"].notna().any()]
    figure, panels = _panels(title, 1, len(times), (11, 3.8))
    for axes, time in zip(panels, times, strict=True):
        values = requests[f"{time}_seconds"].dropna()
        axes.ecdf(values, color=BLUE)
        bounds = [limit.condition for limit in limits if limit.time == time]
        bounds = [condition for condition in bounds if condition.bound < _FARTHEST_LIMIT * values.max()]
        for condition in bounds:
            axes.axvline(condition.bound, color=RED, linestyle=":", label=f"limit on {condition.name}")
        if bounds:
            axes.legend(frameon=False, loc="lower right")
        axes.set(
            xlabel=TIME_NAMES[time], ylim=(0, 1.02), xlim=(0, 1.05 * max([values.max(), *(c.bound for c in bounds)]))
        )
        axes.locator_params("x", nbins=5)
        axes.xaxis.set_major_formatter(EngFormatter("s"))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    panels[0].set_ylabel("requests within this time")
    return figure


def _timeline(title: str, found: Row, levels: Sequence[Level]) -> Figure:
    figure, (in_queue, in_batch, memory) = _panels(title, 3, 1, (11, 6))
    table = pd.DataFrame(levels).drop_duplicates("time", keep="last")
    if len(table) > _MOST_STEPS:  # each window shows its peak
        table = table.groupby(np.arange(len(table)) * _MOST_STEPS // len(table)).max()
    for axes, column, label in (
        (in_queue, "queued", "requests queued"),
        (in_batch, "admitted", "requests admitted"),
        (memory, "kv_bytes", "KV cache"),
    ):
        axes.fill_between(table["time"], table[column], step="post", color=BLUE, linewidth=0)
        axes.set(ylabel=label, xlim=(0, found["seconds"]), ylim=(0, 1.15 * max(table[column].max(), 1)))
        axes.locator_params("y", integer=True, nbins=5)
    for axes, most in ((in_batch, found["max_batch"]), (memory, found["kv_capacity_bytes"])):
        if most <= axes.get_ylim()[1]:
            axes.axhline(most, color=RED, linestyle=":", label="the most allowed")
            axes.legend(frameon=False, loc="upper right", borderaxespad=0)
    memory.yaxis.set_major_formatter(EngFormatter("B"))
    memory.set_xlabel("time, s")
    return figure


def _load(title: str, found: Row, limits: Sequence[Limit]) -> Figure:
    runs = found["rates"]
    named = dict.fromkeys([*_PLOTTED, *(limit.time for limit in limits)])
    times = [time for time in named if runs[0][f"{time}_seconds"]["mean"] is not None]
    figure, panels = _panels(f"Latency against load: {title}", 2, (len(times) + 2) // 2, (11, 7))
    rates, capacity = [run["rate"] for run in runs], found["capacity_requests_per_second"]
    for axes, time in zip(panels, times, strict=False):
        own = [limit for limit in limits if limit.time == time]
        for statistic in dict.fromkeys(["p99", "p50", *(limit.statistic for limit in own)]):
            values = [run[f"{time}_seconds"][statistic] for run in runs]
            axes.plot(rates, values, _LINE_STYLES[statistic], marker="o", color=BLUE, label=statistic)
        for limit in own:
            axes.axhline(limit.condition.bound, color=RED, linestyle=":", label=f"limit on {limit.statistic}")
        low, high = axes.dataLim.intervaly
        axes.set_title(TIME_NAMES[time])
        if 0 < 20 * low < high:
            axes.set_yscale("log")
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 3) if high < 1e4 * low else (1,)))
            axes.yaxis.set_minor_formatter(NullFormatter())
        else:
            axes.set_ylim(0, 1.1 * high or None)
        axes.yaxis.set_major_formatter(EngFormatter("s"))
    panels[len(times)].plot(
        rates, [run["tokens_per_second"] for run in runs], marker="o", color=BLUE, label="generated"
    )
    panels[len(times)].set(title="tokens a second", ylim=(0, None))
    for axes in panels[: len(times) + 1]:
        if capacity < (end := 1.05 * rates[-1]):
            axes.axvspan(capacity, end, color=GREY, alpha=0.12, linewidth=0, label="overloaded")
        axes.set(xlabel="requests a second", xlim=(0, end))
        axes.legend(frameon=False)
    for unused in panels[len(times) + 1 :]:
        unused.set_visible(False)
    return figure

"""What a page opens with: a run's headline figures, and three sentences on what bounds it and what to change."""

from collections.abc import Iterable, Sequence
from operator import itemgetter
from statistics import fmean
from typing import NamedTuple

from archsim.config.diagram import Cause, Diagram
from archsim.config.machine import Machine, doubled_settings, peak_macs
from archsim.reports.layer_groups import Grouping
from archsim.reports.metrics import model_macs, unit_kinds
from archsim.reports.records import Row
from archsim.reports.text import number, scaled, typeset

_WORTH_NAMING, _SMALL_GAIN, _POORLY_FILLED = 0.05, 1.1, 0.5


class Figure(NamedTuple):
    label: str
    value: str
    remark: str = ""


def headline(result: Row, machine: Machine) -> list[Figure]:
    """Figures that the machine's model lacks are left out."""
    seconds, joules, runs = result["seconds"], result["energy_joules"], _runs_in_flight(result, machine)
    tops, precision = 2 * model_macs(result) * runs / seconds / 1e12, result.get("precision")
    peak = 2 * sum(peak_macs(machine, precision).values()) * machine.clock / 1e12
    remark = "an estimate" if result["estimate_rests_on"] else f"at {scaled(machine.clock, 'Hz')}"
    figures = [Figure("latency", typeset(seconds, "s"), remark), _throughput(result)]
    if result["engines"]:  # jobs may have no end, and are then measured for a fixed time
        traffic = scaled((result["dram_read_bytes"] + result["dram_write_bytes"]) / seconds, "B/s")
        figures = [Figure("time simulated", typeset(seconds, "s"), remark), Figure("DRAM traffic", traffic)]
    figures.append(Figure("achieved TOPS", number(tops), f"{percent(tops / peak)} of the peak"))
    units = " + ".join(machine.roofs.macs_per_cycle)
    figures.append(Figure("peak TOPS", number(peak), f"{units} in {precision}" if precision else units))
    if joules:
        watts = joules * runs / seconds
        figures.append(Figure("power", typeset(watts, "W"), f"{typeset(joules, 'J')} a run"))
        figures.append(Figure("TOPS/W", number(tops / watts), "with DRAM"))
    if result["area_mm2"]:
        figures.append(Figure("area", f"{number(result['area_mm2'])} mm²", f"at {result['technology']}"))
    return figures


def _runs_in_flight(result: Row, machine: Machine) -> float:
    """A pipeline holds several. The ceiling is the tokens of one run, over the time of its bytes at DRAM's peak."""
    if not (ceiling := result["ceiling_tokens_per_second"]):
        return 1
    moved = result["dram_read_bytes"] + result["dram_write_bytes"]
    tokens_of_a_run = ceiling * moved / (machine.roofs.dram_bytes_per_cycle * machine.clock)
    return float(result["tokens_per_second"] * result["seconds"] / tokens_of_a_run)


def _throughput(result: Row) -> Figure:
    if tokens := result["tokens_per_second"]:
        requests = result["requests_in_flight"]
        return Figure("tokens a second", number(tokens), f"among {requests} requests" if requests > 1 else "")
    if tokens := result.get("prefill_tokens_per_second"):
        return Figure("tokens a second", number(tokens), "of the prompt")
    if inferences := result.get("inferences_per_second"):
        batch = round(inferences * result["seconds"])
        return Figure("inferences a second", number(inferences), f"in batches of {batch}" if batch > 1 else "")
    return Figure("runs a second", number(1 / result["seconds"]))


def busy_shares(result: Row, machine: Machine) -> dict[str, float]:
    """For each kind of unit, the mean over those that work, with all the runs in flight. For DRAM, its load."""
    by_kind: dict[str, list[float]] = {}
    for name, states in result["units"].items():
        runs = 1 if name == "host" else _runs_in_flight(result, machine)
        by_kind.setdefault(unit_kinds(name), []).append(min(runs * states["busy"] / result["cycles"], 1))
    return {kind: fmean(shares) for kind, shares in by_kind.items()} | {"DRAM": result["dmc_load"]}


def findings(result: Row, machine: Machine, diagram: Diagram, kinds: Grouping, gains: Sequence[Row]) -> list[str]:
    """`gains` are the rows of `--what-if`, if it was run. The last sentence has flags between backticks."""
    causes = {name: diagram.causes.get(name, Cause(name, name)) for name in result["breakdown"]}
    shares = {name: seconds / result["seconds"] for name, seconds in result["breakdown"].items()}
    first, *others = sorted(shares, key=lambda name: -shares[name])
    bounds = f"The run is bound by {causes[first].phrase} for {percent(shares[first])} of its time"
    if others and shares[others[0]] >= _WORTH_NAMING:
        bounds += f", and by {causes[others[0]].phrase} for {percent(shares[others[0]])}"
    change = _measured_change(gains) or _likely_change(result, machine, causes[first], shares[first])
    return [f"{bounds}.", _where(result, kinds), change]


def _where(result: Row, kinds: Grouping) -> str:
    if len(kinds.groups) < 2:
        moved = scaled(result["dram_read_bytes"] + result["dram_write_bytes"], "B")
        work = scaled(model_macs(result), "MAC")
        return f"It does {work} and moves {moved}, which takes {percent(result['dmc_load'])} of DRAM's peak bandwidth."
    slowest = max(kinds.groups, key=lambda group: group.cycles)
    share = percent(slowest.cycles / result["cycles"])
    text = f"The slowest layer is {slowest.name}, with {share} of the time"
    if slowest.layers > 1:
        text = f"The most time, {share}, goes to the {slowest.layers} layers of the kind {slowest.name}"
    if slowest.utilisation:
        text += f", at {percent(slowest.utilisation)} of the peak of {slowest.unit}"
    return f"{text}."


def _measured_change(gains: Sequence[Row]) -> str:
    best = max((row for row in gains if row["speedup"]), key=lambda row: row["speedup"], default=None)
    if not best:
        return ""
    resource, speed = best["resource"], f"the run {best['speedup']:.2f} times as fast"
    if best["speedup"] < _SMALL_GAIN:
        return f"Doubling any one resource gains little: the best, {resource}, makes {speed}."
    return f"Doubling {resource} gains most: {_flags(best['settings'].split())} makes {speed}."


def _likely_change(result: Row, machine: Machine, cause: Cause, share: float) -> str:
    """By Amdahl's law."""
    measure = "`--what-if` measures what each resource would gain"
    if cause.block == "host" and machine.host and result["host_ops"]:
        return machine.host_remedy
    if cause.resource not in machine.main_resources:
        return f"No one resource is sure to shorten that; {measure}."
    if (filled := _filled(result, machine, cause.block)) < _POORLY_FILLED:
        return (
            f"The layers fill only {percent(filled)} of {cause.phrase} while it is busy, so try a larger batch or "
            f"other proportions before more cells; {measure}."
        )
    gain, limit = 1 / (1 - share / 2), ""
    rival, busy = _busiest_rival(result, machine, cause.block)
    if busy * gain > 1:
        gain, limit = 1 / busy, f", since {rival} is in use for {percent(busy)} of the time already"
    flags = _flags(f"{key}={value}" for key, value in doubled_settings(machine, cause.resource).items())
    return f"Try doubling {cause.resource}, with {flags}: the run may become about {gain:.1f} times as fast{limit}."


def _flags(settings: Iterable[str]) -> str:
    return " ".join(f"`--set {each.removesuffix('.0')}`" for each in settings)


def _busiest_rival(result: Row, machine: Machine, block: str) -> tuple[str, float]:
    """The next limit. DMA engines and units without queues are none, as they count as busy while they wait for DRAM."""
    if result["dispatch_stall"] is None:
        return "", 0
    rivals = ((kind, busy) for kind, busy in busy_shares(result, machine).items() if kind not in (block, "DMA"))
    return max(rivals, key=itemgetter(1), default=("", 0))


def _filled(result: Row, machine: Machine, block: str) -> float:
    """The share of an array's cells that do the model's MACs while it is busy. It is 1 for any other block."""
    if not machine.roofs.array or block != next(iter(machine.roofs.macs_per_cycle)):
        return 1
    macs = sum(layer["macs"] for layer in result["layers"] if block in (layer["unit"] or ""))
    peak = peak_macs(machine, result.get("precision"))[block]
    capacity = busy_shares(result, machine)[block] * result["cycles"] * peak
    return float(macs / capacity) if macs else 1


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 else f"{100 * share:.2g}%"

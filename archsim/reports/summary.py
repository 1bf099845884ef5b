"""The one screen that `archsim run` prints."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from archsim.config.machine import Machine
from archsim.kernel.timeline import BUSY, ISSUE, SYNC
from archsim.reports.metrics import unit_kinds

_WIDTH, _LABEL_WIDTH, _BAR_WIDTH = 100, 10, 20
_SLOWEST_LAYERS, _MOST_NAMES, _MOST_BATCH_ROWS = 5, 4, 4
_TOP_CAUSES, _MOST_FLAGS, _LEAST_SHARE = 3, 2, 0.0005
_MOST_UNITS = 8


def summary(
    result: Mapping[str, Any],
    machine: Machine,
    states: Mapping[str, Mapping[str, int]],
    headlines: Sequence[tuple[str, str]],
) -> str:
    title = f"{result['workload']} on {result['machine']}: {result['status']}"
    blocks = [[title]]
    if result["cycles"] is not None:
        blocks += [
            [*_headline(result, machine), *(labelled(*line) for line in headlines)],
            _units(result, states),
            _layers(result),
        ]
    blocks.append(list(_remarks(result)))
    return printable("\n\n".join("\n".join(block) for block in blocks if block))


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() or letter == "\n" else "?" for letter in text)


def scaled(value: float, unit: str) -> str:
    """With an SI prefix and three figures or so: `1.23 ms`."""
    prefixes = (
        ("T", 1e12),
        ("G", 1e9),
        ("M", 1e6),
        ("k", 1e3),
        ("", 1),
        ("m", 1e-3),
        ("u", 1e-6),
        ("n", 1e-9),
        ("p", 1e-12),
    )
    prefix, size = next((each for each in prefixes if value >= each[1]), ("", 1))
    return f"{value / size:.{4 if value / size >= 999.5 else 3}g} {prefix}{unit}"


def labelled(label: str, text: str) -> str:
    indent = " " * _LABEL_WIDTH
    return textwrap.fill(text, _WIDTH, initial_indent=f"{label} ".ljust(_LABEL_WIDTH), subsequent_indent=indent)


def _headline(result: Mapping[str, Any], machine: Machine) -> Iterator[str]:
    cycles, seconds, layers = result["cycles"], result["seconds"], result["layers"]
    mark = " (an estimate)" if result["estimate_rests_on"] else ""
    yield labelled("time", f"{scaled(seconds, 's')}{mark}: {cycles:,} cycles at {scaled(machine.clock, 'Hz')}")
    yield labelled("bound by", f"{_shares(result['breakdown'])} of the critical path")
    top = (
        f"{row['resource']} in {row['layer'][-40:]} {row['cycles'] / cycles:.1%}"
        for row in result["critical_path"][:_TOP_CAUSES]
        if row["layer"]
    )
    if len(result["critical_path"]) > 1 and (causes := ", ".join(top)):
        yield labelled("most by", causes)
    from_model = layers and "region" not in layers[0]["family"]
    macs = sum(layer["macs"] for layer in layers) if from_model else result["macs"]
    peaks = ", ".join(f"{unit} {peak:,g}" for unit, peak in machine.roofs.macs_per_cycle.items())
    yield labelled("compute", f"{scaled(macs, 'MAC')}, {macs / cycles:,.1f} a cycle (peaks: {peaks})")
    read, written = result["dram_read_bytes"], result["dram_write_bytes"]
    rate, peak = (read + written) / seconds, machine.roofs.dram_bytes_per_cycle * machine.clock
    traffic = f"{scaled(read, 'B')} read, {scaled(written, 'B')} written"
    yield labelled("DRAM", f"{traffic}: {scaled(rate, 'B/s')} of {scaled(peak, 'B/s')}")
    if energy := result["energy_joules"]:
        area = f"; {result['area_mm2']:.2f} mm2 at {result['technology']}" if result["area_mm2"] else ""
        yield labelled("energy", f"{scaled(energy, 'J')}: {_shares(result['energy_by_part'], 4)}{area}")
    count = result["programs"]
    programs = "one program" if count == 1 else f"{count} programs, one after another"
    if result["dispatch_stall"] is not None:  # else the machine has no instruction stream
        yield labelled("code", f"{result['instructions']:,} instructions in {programs}")
    elif not result["details"]:
        yield labelled("DMC load", f"{result['dmc_load']:.1%}")
    if tokens := result["tokens_per_second"]:
        requests, ceiling = result["requests_in_flight"], result["ceiling_tokens_per_second"]
        among = f" among {requests} requests" if requests > 1 else ""
        yield labelled(
            "tokens", f"{tokens:,.2f} a second{among}" + (f"; at the port's peak, {ceiling:,.2f}" if ceiling else "")
        )
    for job in result["engines"]:
        units = {"weight_bytes": "B/s of weights", "macs": "MAC/s", "iterations": "it/s"}
        rates = [scaled(each, unit) for key, unit in units.items() if (each := job[f"{key}_per_second"])]
        yield labelled("job", f"{job['name']}: {', '.join(rates) or 'nothing while measured'}")
    if names := result["host_ops"]:
        listed = ", ".join(names[:_MOST_NAMES]) + (", ..." if len(names) > _MOST_NAMES else "")
        yield labelled(
            "host", f"{scaled(seconds - result['device_seconds'], 's')}; it runs {len(names)} of the nodes: {listed}"
        )


def _shares(parts: Mapping[str, float], most: int | None = None) -> str:
    whole, largest = sum(parts.values()), sorted(parts, key=lambda part: -parts[part])[:most]
    return ", ".join(f"{part} {parts[part] / whole:.1%}" for part in largest if parts[part] >= _LEAST_SHARE * whole)


def table(rows: Sequence[Sequence[str]], alignments: str) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            f"{printable(cell):{side}{width}}" for cell, side, width in zip(row, alignments, widths, strict=True)
        ).rstrip()
        for row in rows
    ]


def _units(result: Mapping[str, Any], states: Mapping[str, Mapping[str, int]]) -> list[str]:
    cycles, kinds = result["cycles"], (BUSY, SYNC, ISSUE, "idle")
    rows = [["unit", "", *kinds, "waits most for"]]
    units = list(result["units"].items())
    if len(units) > _MOST_UNITS:
        rows[0][0] = f"busiest of {len(units)}"
        units = sorted(units, key=lambda each: -each[1][BUSY])[: _MOST_UNITS - 2]
    for name, unit in units:
        waits = {state: count for state, count in states[name].items() if state.startswith(SYNC) and count}
        cause = max(waits, key=waits.__getitem__).partition(": ")[2] if waits else ""
        bar = ("#" * round(_BAR_WIDTH * unit[BUSY] / cycles)).ljust(_BAR_WIDTH, ".")
        rows.append([name, bar, *(f"{unit[kind] / cycles:.1%}" for kind in kinds), cause])
    return table(rows, "<<>>>><")


def _layers(result: Mapping[str, Any]) -> list[str]:
    layers = sorted(result["layers"], key=lambda layer: -layer["cycles"])
    rows = [[f"slowest of {len(layers)} layers", "family", "cycles", "share", "MACs", "DRAM", "unit use"]]
    rows += [
        [
            layer["name"][-40:],
            layer["family"],
            f"{layer['cycles']:,}",
            f"{layer['cycles'] / result['cycles']:.1%}",
            scaled(layer["macs"], "").strip(),
            scaled(layer["dram_read_bytes"] + layer["dram_write_bytes"], "B"),
            "" if layer["utilisation"] is None else f"{unit_kinds(layer['unit'])} {layer['utilisation']:4.0%}",
        ]
        for layer in layers[:_SLOWEST_LAYERS]
    ]
    return table(rows, "<<>>>>>") if layers else []


def _remarks(result: Mapping[str, Any]) -> Iterator[str]:
    flagged = sorted((layer for layer in result["layers"] if layer["low_use"]), key=lambda layer: -layer["cycles"])
    for layer in flagged[:_MOST_FLAGS]:
        others = (
            f" (and {len(flagged) - _MOST_FLAGS} more)"
            if len(flagged) > _MOST_FLAGS and layer is flagged[_MOST_FLAGS - 1]
            else ""
        )
        yield labelled("low use", f"{layer['name'][-40:]}, {layer['utilisation']:.1%}: {layer['low_use']}{others}")
    if result["verified"] and result["relative_error"] is not None:
        yield labelled("verified", f"every block and output is within {result['relative_error']:.2%} of the reference")
    elif result["verified"]:
        yield labelled("verified", "every output equals the model's reference, and no access races")
    for classes in (result["top_classes"] or ())[:_MOST_BATCH_ROWS]:
        yield labelled("top", "classes " + ", ".join(map(str, classes)))
    for label, key in (("error", "errors"), ("warning", "warnings")):
        yield from (f"{label:{_LABEL_WIDTH}}{text}" for text in result[key])
    if assumed := result["estimate_rests_on"]:
        yield labelled("estimate", f"this rests on assumed parameters: {', '.join(assumed)}")
    yield from (labelled("note", text) for text in result["notes"])
    if result["not_modelled"] and result["cycles"] is not None:
        yield labelled("left out", "; ".join(result["not_modelled"]))

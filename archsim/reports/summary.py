"""The one screen that `archsim run` prints."""

from collections.abc import Iterator, Mapping, Sequence

from archsim.config.machine import Machine, peak_macs
from archsim.kernel.timeline import BUSY, SYNC
from archsim.reports.metrics import STATE_KINDS, model_macs, unit_kinds
from archsim.reports.records import Row
from archsim.reports.text import LABEL_WIDTH, labelled, printable, scaled, table
from archsim.workloads.footprint import shown_bytes

_BAR_WIDTH, _NAME_WIDTH = 20, 40
_SLOWEST_LAYERS, _MOST_HOST_NAMES, _MOST_BATCH_ROWS = 5, 4, 4
_TOP_CAUSES, _TOP_ENERGY_PARTS, _MOST_LOW_USE = 3, 4, 2
_MOST_UNITS, _BUSIEST_UNITS = 8, 6
_LEAST_SHARE, _LARGE_HOST_SHARE = 0.0005, 0.2
_JOB_RATES = {"weight_bytes_per_second": "B/s of weights", "macs_per_second": "MAC/s", "iterations_per_second": "it/s"}

_Lines = Iterator[tuple[str, str]]
"""Each is a label and its text."""


def summary(
    result: Row, machine: Machine, states: Mapping[str, Mapping[str, int]], headlines: Sequence[tuple[str, str]]
) -> str:
    blocks = [[f"{result['workload']} on {result['machine']}: {result['status']}"]]
    if result["cycles"] is not None:
        host_share = 1 - result["device_seconds"] / result["seconds"]
        if machine.host and result["host_ops"] and host_share > _LARGE_HOST_SHARE:
            blocks[0][0] += f", but {host_share:.0%} of the time is on the host, whose speed is assumed"
            blocks[0].append(machine.host_remedy)
        lines = (*_time(result, machine), *_work(result, machine), *_rates(result), *_host(result), *headlines)
        blocks += [[labelled(label, text) for label, text in lines], _units(result, states), _layers(result)]
    blocks.append([*_low_use(result), *_remarks(result)])
    return printable("\n\n".join("\n".join(block) for block in blocks if block))


def mapping_table(result: Row) -> str:
    """A line for each layer that a compiler has tiled, in the model's order."""
    rows = [["layer", "fused", "tiles", "order", "on chip", "floor", "by", "active"]]
    for layer in (layer for layer in result["layers"] if layer["tiles"]):
        floor, active = (f"{layer[key]:,}" for key in ("floor_cycles", "active_cycles"))
        texts = (layer[key] or "" for key in ("fused", "tiles", "order", "on_chip"))
        rows.append([layer["name"][-_NAME_WIDTH:], *texts, floor, layer["floor_by"], active])
    if len(rows) == 1:
        return "No layer has a mapping. Only a model that is compiled for a machine of kind kea1 has them."
    return "\n".join(table(rows, "<<<<<><>"))


def _time(result: Row, machine: Machine) -> _Lines:
    cycles, path = result["cycles"], result["critical_path"]
    mark = " (an estimate)" if result["estimate_rests_on"] else ""
    yield "time", f"{scaled(result['seconds'], 's')}{mark}: {cycles:,} cycles at {scaled(machine.clock, 'Hz')}"
    yield "bound by", f"{_shares(result['breakdown'])} of the critical path"
    top = [row for row in path[:_TOP_CAUSES] if row["layer"]]
    if top and len(path) > 1:
        causes = (f"{row['resource']} in {row['layer'][-_NAME_WIDTH:]} {row['cycles'] / cycles:.1%}" for row in top)
        yield "most by", ", ".join(causes)


def _work(result: Row, machine: Machine) -> _Lines:
    macs = model_macs(result)
    peaks = ", ".join(f"{unit} {peak:,g}" for unit, peak in peak_macs(machine, result.get("precision")).items())
    formats = f" in {result['precision']}" if result.get("precision") else ""
    yield "compute", f"{scaled(macs, 'MAC')}{formats}, {macs / result['cycles']:,.1f} a cycle (peaks: {peaks})"

    read, written = result["dram_read_bytes"], result["dram_write_bytes"]
    rate = scaled((read + written) / result["seconds"], "B/s")
    peak_rate = scaled(machine.roofs.dram_bytes_per_cycle * machine.clock, "B/s")
    yield "DRAM", f"{scaled(read, 'B')} read, {scaled(written, 'B')} written: {rate} of {peak_rate}"

    yield from _memory(result)

    if energy := result["energy_joules"]:
        area = f"; {result['area_mm2']:.2f} mm2 at {result['technology']}" if result["area_mm2"] else ""
        yield "energy", f"{scaled(energy, 'J')}: {_shares(result['energy_by_part'], _TOP_ENERGY_PARTS)}{area}"

    has_instruction_stream = result["dispatch_stall"] is not None
    if has_instruction_stream:
        programs = "one program" if result["programs"] == 1 else f"{result['programs']} programs, one after another"
        yield "code", f"{result['instructions']:,} instructions in {programs}"
    elif not result["details"]:
        yield "DMC load", f"{result['dmc_load']:.1%}"


def _memory(result: Row) -> _Lines:
    if not (memory := result.get("memory")):
        return
    parts = {
        "weights": memory["weights_bytes"],
        "KV cache": memory["kv_bytes"],
        "activations": memory["activation_bytes"],
    }
    room = f" of {shown_bytes(memory['capacity_bytes'])}" if memory["capacity_bytes"] else ""
    listed = ", ".join(f"{part} {shown_bytes(size, 3)}" for part, size in parts.items() if size)
    if result.get("parameters"):
        yield "model", f"{result['parameters']:,} parameters"
    if listed:
        yield "memory", f"{shown_bytes(sum(parts.values()), 3)}{room}: {listed}"


def _rates(result: Row) -> _Lines:
    if tokens := result["tokens_per_second"]:
        requests, ceiling = result["requests_in_flight"], result["ceiling_tokens_per_second"]
        among = f" among {requests} requests" if requests > 1 else ""
        at_peak = f"; at the port's peak, {ceiling:,.2f}" if ceiling else ""
        yield "tokens", f"{tokens:,.2f} a second{among}{at_peak}"
    if tokens := result.get("prefill_tokens_per_second"):
        yield "prefill", f"{tokens:,.2f} tokens of the prompt a second"
    for job in result["engines"]:
        rates = ", ".join(scaled(job[key], unit) for key, unit in _JOB_RATES.items() if job[key])
        yield "job", f"{job['name']}: {rates or 'nothing while measured'}"


def _host(result: Row) -> _Lines:
    if names := result["host_ops"]:
        time = scaled(result["seconds"] - result["device_seconds"], "s")
        more = ", ..." if len(names) > _MOST_HOST_NAMES else ""
        yield "host", f"{time}; it runs {len(names)} of the nodes: {', '.join(names[:_MOST_HOST_NAMES])}{more}"


def _shares(parts: Mapping[str, float], most: int | None = None) -> str:
    whole = sum(parts.values())
    largest = sorted(parts, key=lambda part: -parts[part])[:most]
    return ", ".join(f"{part} {parts[part] / whole:.1%}" for part in largest if parts[part] >= _LEAST_SHARE * whole)


def _units(result: Row, states: Mapping[str, Mapping[str, int]]) -> list[str]:
    cycles, units = result["cycles"], result["units"]
    heading, names = "unit", list(units)
    if len(units) > _MOST_UNITS:
        heading = f"busiest of {len(units)}"
        names = sorted(units, key=lambda name: -units[name][BUSY])[:_BUSIEST_UNITS]
    rows = [[heading, "", *STATE_KINDS, "waits most for"]]
    for name in names:
        waits = {state: count for state, count in states[name].items() if state.startswith(SYNC) and count}
        cause = max(waits, key=waits.__getitem__).partition(": ")[2] if waits else ""
        bar = ("#" * round(_BAR_WIDTH * units[name][BUSY] / cycles)).ljust(_BAR_WIDTH, ".")
        rows.append([name, bar, *(f"{units[name][kind] / cycles:.1%}" for kind in STATE_KINDS), cause])
    return table(rows, "<<>>>><")


def _slowest_first(result: Row) -> list[Row]:
    return sorted(result["layers"], key=lambda layer: -layer["cycles"])


def _layers(result: Row) -> list[str]:
    layers = _slowest_first(result)
    rows = [[f"slowest of {len(layers)} layers", "family", "cycles", "share", "MACs", "DRAM", "unit use"]]
    rows += [
        [
            layer["name"][-_NAME_WIDTH:],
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


def _low_use(result: Row) -> list[str]:
    flagged = [layer for layer in _slowest_first(result) if layer["low_use"]]
    texts = [f"{layer['name'][-_NAME_WIDTH:]}, {layer['utilisation']:.1%}: {layer['low_use']}" for layer in flagged]
    shown = texts[:_MOST_LOW_USE]
    if len(texts) > len(shown):
        shown[-1] += f" (and {len(texts) - len(shown)} more)"
    return [labelled("low use", text) for text in shown]


def _remarks(result: Row) -> Iterator[str]:
    if result["verified"] and result["relative_error"] is not None:
        yield labelled("verified", f"every block and output is within {result['relative_error']:.2%} of the reference")
    elif result["verified"]:
        yield labelled("verified", "every output equals the model's reference, and no access races")
    for item, classes in enumerate((result["top_classes"] or ())[:_MOST_BATCH_ROWS]):
        if result["top_labels"]:
            named = zip(result["top_labels"][item], classes, strict=True)
            yield labelled("top", "; ".join(f"{label} ({number})" for label, number in named))
        else:
            yield labelled("top", "classes " + ", ".join(map(str, classes)))
    for label, key in (("error", "errors"), ("warning", "warnings")):
        yield from (f"{label:{LABEL_WIDTH}}{text}" for text in result[key])
    if assumed := result["estimate_rests_on"]:
        yield labelled("estimate", f"this rests on assumed parameters: {', '.join(assumed)}")
    yield from (labelled("note", text) for text in result["notes"])
    if result["not_modelled"] and result["cycles"] is not None:
        yield labelled("left out", "; ".join(result["not_modelled"]))

"""Closed-form int8 bounds on each layer's cycles, beside SCALE-Sim's cycles for the same array. Nothing is compiled."""

from collections.abc import Iterator, Sequence
from math import ceil, prod
from typing import Any, NamedTuple

from archsim.config.machine import Machine
from archsim.reports.text import scaled, table
from archsim.workloads.graph import Graph
from archsim.workloads.importers.scalesim_rows import Row

DATAFLOWS = ("ws", "os", "is")
_COLUMNS = ("m", "n", "k", "macs", "compute_floor", "bandwidth_floor", *(f"scalesim_{each}" for each in DATAFLOWS))


class Product(NamedTuple):
    """`count` products of m x k by k x n, and the bytes that must cross the port for them however they are fused."""

    name: str
    m: int
    n: int
    k: int
    dram_bytes: int
    count: int = 1  # type: ignore[assignment]


def topology_products(rows: Sequence[Row]) -> Iterator[Product]:
    """A depthwise row becomes a layer for each channel, as in SCALE-Sim."""
    for row in rows:
        channels = 1 if row.is_depthwise else row.channels
        m, k = row.batch * prod(row.output_size), prod(row.kernel) * channels
        # A stride longer than the filter skips inputs, and the rounded-up last window hangs over the edge.
        axes = zip(row.size, row.kernel, row.stride, strict=True)
        read = row.batch * channels * prod(size if taps >= step else size // step * taps for size, taps, step in axes)
        names = [f"{row.name}Channel_{channel}" for channel in range(row.channels)] if row.is_depthwise else [row.name]
        yield from (Product(name, m, row.filters, k, read + (k + m) * row.filters) for name in names)


def graph_products(graph: Graph) -> Iterator[Product]:
    """Only weights count as traffic, at a byte each, since activations may stay on chip. int4 is not considered."""
    for node in graph.nodes:
        if node.op in ("conv2d", "depthwise_conv2d", "fully_connected", "matmul"):
            right, result = graph.tensors[node.inputs[1]], graph.tensors[node.output]
            groups: int = node.attrs.get("groups", 1)
            groups = {"depthwise_conv2d": right.shape[-2], "matmul": right.shape[0]}.get(node.op, groups)
            n = result.shape[-1] // (1 if node.op == "matmul" else groups)
            is_loaded = right.is_constant or right.name in graph.inputs
            name = node.output.removesuffix(".linear").removesuffix(".sums")
            yield Product(
                name, result.size // (n * groups), n, right.size // (n * groups), right.size * is_loaded, groups
            )


def scalesim_cycles(m: int, n: int, k: int, rows: int, cols: int, dataflow: str) -> int:
    """SCALE-Sim 3's compute cycles: folds that never overlap, and its count that ends one short."""
    along_rows, along_cols, streamed = {"ws": (k, n, m), "is": (k, m, n), "os": (m, n, k)}[dataflow]
    a_fold = (rows if dataflow == "os" else 2 * rows) + cols + streamed - 2
    return -(-along_rows // rows) * -(-along_cols // cols) * a_fold - 1


def estimate(name: str, products: Sequence[Product], machine: Machine, notes: Sequence[str]) -> dict[str, Any]:
    roofs, layers = machine.roofs, []
    peak = sum(roofs.macs_per_cycle.values())
    for each in products:
        macs = each.count * each.m * each.n * each.k
        compute, bandwidth = ceil(macs / peak), ceil(each.dram_bytes / roofs.dram_bytes_per_cycle)
        layer = {"name": each.name, "m": each.m, "n": each.n, "k": each.k, "groups": each.count, "macs": macs}
        layer |= {"compute_floor": compute, "bandwidth_floor": bandwidth, "cycles": max(compute, bandwidth)}
        for dataflow in DATAFLOWS:
            one = scalesim_cycles(each.m, each.n, each.k, *roofs.array, dataflow) if roofs.array else None
            layer[f"scalesim_{dataflow}"] = None if one is None else each.count * one
        layers.append(layer)
    totals = {key: sum(layer[key] or 0 for layer in layers) for key in _COLUMNS[3:]}  # type: ignore[misc]
    # Layers may overlap, so the whole is bounded by its sums and not by the sum of its layers' bounds.
    totals["compute_floor"] = ceil(totals["macs"] / peak)
    totals["bandwidth_floor"] = ceil(sum(each.dram_bytes for each in products) / roofs.dram_bytes_per_cycle)
    totals |= {} if roofs.array else {f"scalesim_{dataflow}": None for dataflow in DATAFLOWS}  # type: ignore[misc]
    cycles = max(totals["compute_floor"], totals["bandwidth_floor"])
    heading = {"version": 1, "status": "ok", "kind": "lower bound", "machine": machine.name, "workload": name}
    return heading | {
        "cycles": cycles,
        "seconds": cycles / machine.clock,
        **totals,
        "layers": layers,
        "notes": [*machine.notes, *notes],
    }


def describe(found: dict[str, Any]) -> str:
    headings = [
        "layer",
        "M",
        "N",
        "K",
        "MACs",
        "compute floor",
        "bandwidth floor",
        *(f"SCALE-Sim {each}" for each in DATAFLOWS),
    ]
    rows = [
        [
            str(layer.get("name", "total"))[-40:],
            *("" if layer.get(key) is None else f"{layer[key]:,}" for key in _COLUMNS),
        ]
        for layer in (*found["layers"], found)
    ]
    verdict = f"a lower bound of {found['cycles']:,} cycles at int8 ({scaled(found['seconds'], 's')}), not a simulation"
    lines = [
        f"{found['workload']} on {found['machine']}: {verdict}",
        "",
        *table([headings, *rows], "<" + ">" * len(_COLUMNS)),
    ]
    return "\n".join([*lines, *(f"note: {note}" for note in found["notes"])])

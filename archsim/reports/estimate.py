"""Closed-form int8 bounds on each layer's cycles, beside SCALE-Sim's cycles for the same array. Nothing is compiled."""

from collections.abc import Iterator, Sequence
from math import ceil, prod
from typing import NamedTuple

from archsim.config.machine import Machine, Roofs
from archsim.config.sparsity import DENSE, Pattern
from archsim.reports.records import Row
from archsim.reports.text import scaled, table
from archsim.workloads import pruning
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Graph
from archsim.workloads.importers import scalesim_rows
from archsim.workloads.operators.products import Conv2d, DepthwiseConv2d, FullyConnected, Matmul, Weighted

DATAFLOWS = ("ws", "os", "is")
_HEADINGS = {
    "m": "M",
    "n": "N",
    "k": "K",
    "macs": "MACs",
    "compute_floor": "compute floor",
    "bandwidth_floor": "bandwidth floor",
    **{f"scalesim_{dataflow}": f"SCALE-Sim {dataflow}" for dataflow in DATAFLOWS},
}


class Product(NamedTuple):
    """`groups` products of m x k by k x n, and the bytes that must cross the port for them however they are fused.

    With sparse weights, k counts only those that are kept.
    """

    name: str
    m: int
    n: int
    k: int
    dram_bytes: int
    groups: int = 1

    @property
    def macs(self) -> int:
        return self.groups * self.m * self.n * self.k


def as_run_on(machine: Machine, topology: scalesim_rows.Topology, asked: Pattern) -> scalesim_rows.Topology:
    """With the sparsity that each row has in a run."""
    pruning.require_support(machine, asked)
    rows, changed = [], dict[Pattern, list[str]]()
    for row in topology.rows:
        pattern = row.sparsity if row.sparsity.is_sparse or row.is_depthwise else asked
        form = machine.sparse_form(pattern) if pattern.is_sparse else DENSE
        rows.append(row._replace(sparsity=form))
        if form != pattern:
            changed.setdefault(form, []).append(row.name)
    notes = [pruning.form_note(machine, form, names) for form, names in changed.items()]
    return scalesim_rows.Topology(rows, [*topology.notes, *notes])


def topology_products(rows: Sequence[scalesim_rows.Row]) -> Iterator[Product]:
    """A depthwise row becomes a layer for each channel, as in SCALE-Sim."""
    for row in rows:
        channels = 1 if row.is_depthwise else row.channels
        m, k = row.batch * prod(row.output_size), prod(row.kernel) * channels
        # A stride longer than the filter skips inputs, and the rounded-up last window hangs over the edge.
        axes = zip(row.size, row.kernel, row.stride, strict=True)
        read = row.batch * channels * prod(size if taps >= step else size // step * taps for size, taps, step in axes)
        names = [f"{row.name}Channel_{channel}" for channel in range(row.channels)] if row.is_depthwise else [row.name]
        moved = DType.INT8.nbytes(read + m * row.filters) + row.sparsity.stored_bytes(k, row.filters, DType.INT8.bits)
        yield from (Product(name, m, row.filters, row.sparsity.kept_of(k), moved) for name in names)


def graph_products(graph: Graph) -> Iterator[Product]:
    """Only weights count as traffic, since activations may stay on chip. Wider ones count as int8."""
    for node in graph.nodes:
        if not isinstance(node.operator, Conv2d | DepthwiseConv2d | FullyConnected | Matmul):
            continue
        right, result = graph.tensors[node.inputs[1]], graph.tensors[node.output]
        groups, n = 1, result.shape[-1]
        match node.operator:
            case Conv2d(groups=groups):
                n //= groups
            case DepthwiseConv2d():
                _, _, groups, n = right.shape
            case Matmul():
                groups = right.shape[0]
        is_loaded = right.is_constant or right.name in graph.inputs
        dtype = right.dtype if right.dtype.bits < DType.INT8.bits else DType.INT8
        pattern = node.operator.pattern if isinstance(node.operator, Weighted) else DENSE
        terms = right.size // (n * groups)
        yield Product(
            name=node.output.removesuffix(".linear").removesuffix(".sums"),
            m=result.size // (n * groups),
            n=n,
            k=pattern.kept_of(terms),
            dram_bytes=pattern.stored_bytes(terms, n * groups, dtype.bits) if is_loaded else 0,
            groups=groups,
        )


def scalesim_cycles(m: int, n: int, k: int, rows: int, cols: int, dataflow: str) -> int:
    """SCALE-Sim 3's compute cycles: folds that never overlap, and its count that ends one short."""
    along_rows, along_cols, streamed = {"ws": (k, n, m), "is": (k, m, n), "os": (m, n, k)}[dataflow]
    preloading = 0 if dataflow == "os" else rows
    cycles_a_fold = preloading + rows + cols + streamed - 2
    folds = ceil(along_rows / rows) * ceil(along_cols / cols)
    return folds * cycles_a_fold - 1


def estimate(name: str, products: Sequence[Product], machine: Machine, notes: Sequence[str]) -> Row:
    layers = []
    for each in products:
        shape = {"name": each.name, "m": each.m, "n": each.n, "k": each.k, "groups": each.groups}
        floors = _floors([each], machine.roofs)
        layers.append(shape | floors | {"cycles": _bound(floors)} | _scalesim([each], machine.roofs))
    # Layers may overlap, so the whole is bounded by its sums and not by the sum of its layers' bounds.
    floors = _floors(products, machine.roofs)
    return {
        "version": 1,
        "status": "ok",
        "kind": "lower bound",
        "machine": machine.name,
        "workload": name,
        "cycles": _bound(floors),
        "seconds": _bound(floors) / machine.clock,
        **floors,
        **_scalesim(products, machine.roofs),
        "layers": layers,
        "notes": [*machine.notes, *notes],
    }


def _floors(products: Sequence[Product], roofs: Roofs) -> dict[str, int]:
    macs, dram_bytes = sum(each.macs for each in products), sum(each.dram_bytes for each in products)
    return {
        "macs": macs,
        "compute_floor": ceil(macs / sum(roofs.macs_per_cycle.values())),
        "bandwidth_floor": ceil(dram_bytes / roofs.dram_bytes_per_cycle),
    }


def _bound(floors: dict[str, int]) -> int:
    return max(floors["compute_floor"], floors["bandwidth_floor"])


def _scalesim(products: Sequence[Product], roofs: Roofs) -> dict[str, int | None]:
    """None for a machine without an array."""

    def cycles(dataflow: str) -> int | None:
        if not roofs.array:
            return None
        return sum(each.groups * scalesim_cycles(each.m, each.n, each.k, *roofs.array, dataflow) for each in products)

    return {f"scalesim_{dataflow}": cycles(dataflow) for dataflow in DATAFLOWS}


def describe(found: Row) -> str:
    rows = [["layer", *_HEADINGS.values()]]
    for layer in (*found["layers"], found | {"name": "total"}):
        figures = ("" if layer.get(key) is None else f"{layer[key]:,}" for key in _HEADINGS)
        rows.append([layer["name"][-40:], *figures])
    verdict = f"a lower bound of {found['cycles']:,} cycles at int8 ({scaled(found['seconds'], 's')}), not a simulation"
    title = f"{found['workload']} on {found['machine']}: {verdict}"
    notes = (f"note: {note}" for note in found["notes"])
    return "\n".join([title, "", *table(rows, "<" + ">" * len(_HEADINGS)), *notes])

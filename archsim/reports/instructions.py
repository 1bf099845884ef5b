"""A row for each instruction of a run, and for each tensor of a plan."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from math import prod
from typing import Protocol, runtime_checkable

from archsim.errors import InputError
from archsim.isa.program import Endpoint, Program
from archsim.kernel.timeline import Timeline
from archsim.plan import Compiled
from archsim.reports.records import Row
from archsim.reports.text import printable, table

COLUMNS = ("pc", "unit", "op", "operands", "layer", "queued", "start", "end", "retired")
_CYCLES = COLUMNS[-4:]


@runtime_checkable
class _Traced(Protocol):
    def instructions(self) -> Iterator[tuple[int, str, str, str, int, tuple[int | None, ...]]]:
        """As COLUMNS, with the number of the layer. The cycles count from the program's start."""


def instruction_rows(timeline: Timeline, layers: Sequence[str]) -> Iterator[Row]:
    traced = [(start, view) for start, view in timeline.views if isinstance(view, _Traced)]
    if not traced or len(traced) < len(timeline.views):
        raise InputError(
            "This result has no cycles for each instruction. Only a machine of the kind kea1 records them, and "
            "only if it runs a program whole. Give it unroll=True."
        )
    for first, view in traced:
        for pc, unit, op, operands, layer, cycles in view.instructions():
            times = {key: None if cycle is None else first + cycle for key, cycle in zip(_CYCLES, cycles, strict=True)}
            name = layers[layer] if 0 <= layer < len(layers) else ""
            yield {"pc": pc, "unit": unit, "op": op, "operands": operands, "layer": name, **times}


Placed = tuple[Endpoint, str, int | None]
"""A tensor, its kind, and its address in DRAM if it has one."""


def tensor_rows(compiled: Compiled, in_dram: Callable[[Program], Iterable[Placed]] | None) -> list[Row]:
    """A plan of one program has the tensors of that program's map. Any other has its inputs and outputs."""
    placed: Iterable[Placed] = [
        *((end, "input", None) for end in compiled.inputs),
        *((end, "output", None) for end in compiled.outputs),
    ]
    if in_dram and len(compiled.steps) == len(compiled.programs) == compiled.copies == 1:
        placed = in_dram(compiled.programs[0])
    return [
        {
            "name": end.name,
            "kind": kind,
            "dtype": str(end.dtype),
            "shape": list(end.shape),
            "bytes": end.dtype.nbytes(prod(end.shape)),
            "scale": end.scale or None,
            "zero_point": end.zero_point if end.scale else None,
            "address": address,
        }
        for end, kind, address in placed
    ]


def tensor_table(rows: Sequence[Row]) -> str:
    if not rows:
        return "This workload has no tensors."
    lines = [["tensor", "kind", "type", "shape", "bytes", "scale", "zero point", "address"]]
    for row in rows:
        meaning = [f"{row['scale']:.6g}", str(row["zero_point"])] if row["scale"] else ["", ""]
        address = "" if row["address"] is None else f"{row['address']:#x}"
        shape = "x".join(map(str, row["shape"]))
        lines.append([row["name"], row["kind"], row["dtype"], shape, f"{row['bytes']:,}", *meaning, address])
    return printable("\n".join(table(lines, "<<<<>>>>")))

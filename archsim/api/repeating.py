"""Times a long model from a sample of its blocks and tile loops. docs/reports.md describes it under "Repeats"."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from math import ceil
from typing import NamedTuple

import numpy as np

from archsim.api.models import Model
from archsim.api.runnable import Plan
from archsim.config.machine import Machine
from archsim.errors import CompileError
from archsim.kernel import laps
from archsim.kernel.laps import UnsteadyError
from archsim.kernel.timeline import NO_LAYER
from archsim.plan import Compiled, CompileOptions, TimingOptions
from archsim.reports.measured import Measured
from archsim.reports.records import Row
from archsim.reports.repeated import Copies, Pieces, RepeatedMeasured
from archsim.target import AnyRepeats
from archsim.workloads.footprint import Footprint, footprint
from archsim.workloads.graph import Graph
from archsim.workloads.repeats import LEAST_KEPT, Repeat

_KEPT = (LEAST_KEPT, 6, 14)
"""The sizes of the samples, in turn. Each half of the last one's inner blocks holds a period of 1, 2, 3 or 6."""
_MOST_SHARE = 0.4
"""Of the blocks, in a further sample. Beyond that it saves too little to be worth the try."""

_LAP_JOBS = (256, 2048)
"""The lengths of a tile loop's laps, in turn."""

Compile = Callable[[Graph, CompileOptions], Compiled]


def timing_plan(graph: Graph, compiled: Compile, options: CompileOptions, model: Model, repeats: AnyRepeats) -> Plan:
    """One that can only be timed, because its long tile loops are simulated until they are steady and no further."""
    for lap_jobs in _LAP_JOBS:
        made = compiled(graph, TimingOptions(**dict(options), lap_jobs=lap_jobs))
        plan = Plan(made, model.preprocessing)
        if not any("loop_pairs" in program.metadata for program in made.programs):
            return plan
        with suppress(UnsteadyError):
            plan._measured = Measured(made, plan._timeline, _counts(made, np.ones(len(made.layers)), repeats))
            return plan
    return Plan(compiled(graph, options), model.preprocessing)


class Sampler(NamedTuple):
    whole: Repeat
    machine: Machine
    repeats: AnyRepeats
    model: Model
    stored: Callable[[Graph], Graph]
    """Puts a graph into the machine's number formats."""
    planned: Callable[[Graph], Plan]

    def plan(self) -> Plan | None:
        """One that can only be timed. None if no sample is steady, so that all of the model must be simulated."""
        for kept in _KEPT:
            if kept > LEAST_KEPT and kept > _MOST_SHARE * self.whole.count:
                break
            sample = self.whole.sample(kept)
            left_out = self.require_room(sample)
            plan = self._fitting_whole(sample, left_out)
            if plan._timeline.status != "ok":
                break
            if steady := self._steady(sample, plan._measured):
                plan._measured = _measured(self.whole, sample, *steady, self.repeats, left_out)
                return plan
        return None

    def _steady(self, sample: Repeat, run: Measured) -> "tuple[_Rows, Pieces] | None":
        names = [layer.name for layer in run.compiled.layers]
        rows = _Rows(self.whole, sample, names)
        pieces = Pieces(run, rows.pieces, rows.phases, sample.count)
        if pieces.is_steady:
            return rows, pieces
        if sample.count > LEAST_KEPT:
            return None
        # A first block that is unlike the rest upsets the start of the second, so try a period that begins later.
        rows = _Rows(self.whole, sample, names, later=sample.length // 2)
        from_the_middle = Pieces(run, rows.pieces, rows.phases, sample.count)
        return (rows, from_the_middle) if from_the_middle.is_typical_of(pieces) else None

    def require_room(self, sample: Repeat) -> Footprint:
        """Refuses a whole model that DRAM cannot hold, before any compiling. Gives what the sample leaves out."""
        stored, shorter = self.stored(sample.graph), self.stored(self.whole.sample(sample.count - 1).graph)
        of_a_block = footprint(stored).plus(footprint(shorter), times=-1)
        left_out = Footprint(0, 0, 0).plus(of_a_block, times=self.whole.count - sample.count)
        self.repeats.check_dram(stored, self.machine, left_out, self.model.calibration.bits)
        return left_out

    def _fitting_whole(self, sample: Repeat, left_out: Footprint) -> Plan:
        try:
            plan = self.planned(sample.graph)
        except CompileError as error:
            raise CompileError(f"{error} This is with {sample.count} of its {self.whole.count} blocks.") from None
        self.repeats.check_dram(plan._compiled, self.machine, left_out, self.model.calibration.bits)
        return plan


def _sources(count: int, kept: int) -> np.ndarray:
    """For each piece of the whole model, the sample's that stands for it. The inner blocks take turns."""
    inner = 2 + np.arange(count - 2) % (kept - 2)
    return np.r_[0, 1, inner, kept, kept + 1]


def _copies_in_order(pieces: np.ndarray, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row of the whole model: its piece, and the sample's row that it copies.

    A list may pass through the blocks more than once, as when their outputs are stored at the end.
    """
    pass_of_row = np.cumsum(np.diff(pieces, prepend=0) < -1)
    sizes = np.zeros((pass_of_row.max(initial=0) + 1, sources[-1] + 1), np.int64)
    np.add.at(sizes, (pass_of_row, pieces), 1)
    # Within a pass, a copy moves down by the rows that are added before its piece.
    moved_by = sizes[:, sources].cumsum(axis=1) - sizes.cumsum(axis=1)[:, sources]
    piece, row = np.nonzero(sources[:, None] == pieces)
    order = np.lexsort((row + moved_by[pass_of_row[row], piece], pass_of_row[row]))
    return piece[order], row[order]


class _Rows:
    """Names from a sample, such as those of its layers, and their copies in the whole model."""

    def __init__(
        self, whole: Repeat, sample: Repeat, names: Sequence[str], of_nodes: bool = False, later: int = 0
    ) -> None:
        origins = [sample.origin(name, of_nodes) for name in names]
        pieces = [0]
        for origin in origins:  # one of unknown origin stays with the one before
            pieces.append(sample.piece_of(origin[0].node, later) if origin else pieces[-1])
        self.pieces = np.array(pieces[1:], np.int64)
        self.phases = np.array([(origin[0].node - whole.start) % whole.length if origin else 0 for origin in origins])
        self.sources = _sources(whole.count, sample.count)

        piece, row = _copies_in_order(self.pieces, self.sources)
        self.copies = np.full((len(self.sources), len(names)), NO_LAYER)
        self.copies[piece, row] = np.arange(len(row))

        self.in_order: list[tuple[int, str]] = []
        """For each row of the whole model: the sample's row, and its own name."""
        nodes_later = (piece - self.sources[piece]) * whole.length
        for source, distance in zip(row.tolist(), nodes_later.tolist(), strict=True):
            name = names[source]
            if (origin := origins[source]) and pieces[source + 1] <= sample.count:
                place, suffix = origin
                name = place.name_in(whole.graph, distance) + suffix
            self.in_order.append((source, name))


def _measured(
    whole: Repeat, sample: Repeat, rows: _Rows, pieces: Pieces, repeats: AnyRepeats, left_out: Footprint
) -> RepeatedMeasured:
    compiled = pieces.run.compiled
    layers = tuple(compiled.layers[source]._replace(name=name) for source, name in rows.in_order)
    host_ops = [name for _, name in _Rows(whole, sample, compiled.host_ops, of_nodes=True).in_order]
    period = pieces.ticks[2:-2].mean() * compiled.machine.clock / compiled.machine.ticks_per_second
    note = (
        f"{sample.count} of the {whole.count} identical blocks were simulated, in "
        f"{sum(map(len, compiled.programs)):,} instructions; the others are charged at their steady period of "
        f"{period:,.0f} cycles, and --unroll simulates them all"
    )
    notes, memory = (*compiled.notes, note), compiled.memory and compiled.memory.plus(left_out)
    described = replace(compiled, steps=(), layers=layers, graph=whole.graph, notes=notes, memory=memory)
    counts = _counts(compiled, np.bincount(rows.sources)[rows.pieces], repeats) | {"host_ops": host_ops}
    return RepeatedMeasured(described, pieces, Copies(rows.sources, rows.copies), counts)


def _counts(compiled: Compiled, occurrences: np.ndarray, repeats: AnyRepeats) -> Row:
    """Of the whole model. An instruction occurs as often as its layer, and a program as often as its first layer."""
    instructions = programs = 0
    for program in compiled.programs:
        layers = repeats.layers_of(program)
        pcs = np.flatnonzero(layers != NO_LAYER)
        with_those_after = np.diff(np.r_[0, pcs[1:], len(program)])  # such as semaphores, which have no layer
        of_layers = occurrences[laps.plain_layers(layers[pcs])]
        in_loops = laps.occurrences(layers[pcs], program.metadata.get("loop_pairs", ()))
        instructions += round((of_layers * in_loops) @ with_those_after) if len(pcs) else len(program)
        programs += int(of_layers[0]) if len(pcs) else 1
    streams = max((program.metadata.get("streams", 1) for program in compiled.programs), default=1)
    least_programs = ceil(instructions / streams / repeats.capacity(compiled.machine))
    return {"instructions": instructions, "programs": max(programs, least_programs)}

"""Joins the programs of a segment's pieces into programs that have a stream of instructions for each core.

DRAM holds each tensor whole, and a piece's transfers are pointed at its windows. After a piece, a core waits until its
own units are done and then signals. An engine waits for another core only before its first load of that core's data,
so the weights of the next piece load meanwhile.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.errors import CompileError
from archsim.isa.kea1.code import Code
from archsim.isa.kea1.memory_map import DramLayout, DramTensor, MemoryMap, Symbol
from archsim.isa.kea1.op import Op, Unit
from archsim.isa.kea1.program import Kea1Program, layer_runs
from archsim.kernel.timeline import NO_LAYER
from archsim.units import instruction_set as isa
from archsim.units.progress import CORE_SIGNAL, CORE_WAIT
from archsim.units.steps import Route
from archsim.workloads.graph import Graph
from archsim_compiler.kea1.cores.pieces import Window
from archsim_compiler.kea1.cores.strides import restrided
from archsim_compiler.kea1.general.views import Box
from archsim_compiler.kea1.geometry import overlap, round_up
from archsim_compiler.kea1.scheduling.emit import dram_tensors

_ALIGNMENT = 64


class Turn(NamedTuple):
    """One core runs one program of its piece."""

    core: int
    program: Kea1Program
    windows: Mapping[str, Window]
    rows: Sequence[int]
    """For each of the program's layers, its row in the model's table."""
    split: str
    """How the cores share its phase, for the reports."""


class _Line(NamedTuple):
    unit: Unit
    op: Op
    operands: dict[str, int]
    layer: int = NO_LAYER


class _Written(NamedTuple):
    core: int
    box: Box
    signal: int
    """The number of that core's signal which says so."""


def link(graph: Graph, rounds: Sequence[Sequence[Turn]], cores: int, machine: Kea1) -> list[Kea1Program]:
    """The turns of a round run side by side. A new program begins with the round that IMEM has no room for."""
    layout = _Layout(graph, rounds, machine)
    linkers = [_Linker(layout, cores, machine)]
    for turns in rounds:
        if not linkers[-1].add(turns):
            linkers.append(_Linker(layout, cores, machine))
            if not linkers[-1].add(turns):
                raise CompileError(f"A piece of {graph.name} leaves no room in IMEM for its signals.")
    return [linker.finish(carries_scratch=len(linkers) > 1) for linker in linkers]


class _Layout:
    """All of DRAM but the constants: the segment's ends, then what the cores exchange, then each one's spills."""

    def __init__(self, graph: Graph, rounds: Sequence[Sequence[Turn]], machine: Kea1) -> None:
        self.graph, self.end = graph, 0
        self.addresses = {name: self._place(graph.tensors[name].nbytes) for name in (*graph.inputs, *graph.outputs)}
        self.io_bytes, self.symbols = self.end, list[Symbol]()
        self.first_row = min(row for turns in rounds for turn in turns for row in turn.rows)
        used_in: dict[str, list[int]] = {}
        spilled: dict[int, int] = {}
        for number, turns in enumerate(rounds):
            for core, program, windows, *_ in turns:
                spilled[core] = max(spilled.get(core, 0), program.map.dram.scratch_bytes)
                for tensor, _ in windows.values():
                    if tensor.name not in self.addresses:
                        used_in.setdefault(tensor.name, []).append(number)
        for number, name in enumerate(used_in):
            self.addresses[name] = self._named(f"exchanged/{number}", graph.tensors[name].nbytes)
        self.spills = {core: self._named(f"scratch/spills/{core}", size) for core, size in spilled.items() if size}
        self.in_shared_memory = set(self._fitting(used_in, machine.shared_memory.size) if machine.shared_memory else ())

    def _place(self, size: int) -> int:
        start, self.end = self.end, round_up(self.end + size, _ALIGNMENT)
        return start

    def _named(self, name: str, size: int) -> int:
        self.symbols.append(Symbol(name=name, offset=self._place(size), size=size))
        return self.symbols[-1].offset

    def _fitting(self, used_in: Mapping[str, list[int]], capacity: int) -> Iterator[str]:
        """A tensor holds its room for a round after its last reader, since cores do not keep step."""
        held: dict[int, int] = {}
        for name, rounds in used_in.items():
            life, size = range(rounds[0], rounds[-1] + 2), self.graph.tensors[name].nbytes
            if all(held.get(each, 0) + size <= capacity for each in life):
                held |= {each: held.get(each, 0) + size for each in life}
                yield name


class _Linker:
    """Builds one program."""

    def __init__(self, layout: _Layout, cores: int, machine: Kea1) -> None:
        self._layout, self._machine = layout, machine
        self._streams: list[list[_Line]] = [[] for _ in range(cores)]
        self._signals = [0] * cores
        self._written: dict[str, list[_Written]] = {}
        self._events: dict[tuple[Unit, Unit], int] = {}
        self._constants: dict[Kea1Program, int] = {}
        """Where those of each piece's program start."""
        self._end = layout.end
        self._regions: dict[int, str] = {}

    def add(self, turns: Sequence[Turn]) -> bool:
        """Adds nothing unless it all fits."""
        constants, end = self._constants.copy(), self._end
        for program in (turn.program for turn in turns):
            if program not in constants:
                constants[program], end = end, end + program.map.dram.const_bytes
        lines = {turn.core: self._lines(turn, constants[turn.program]) for turn in turns}
        if any(len(self._streams[core]) + len(own) >= self._machine.imem_instructions for core, own in lines.items()):
            return False
        self._constants, self._end = constants, end
        for core, program, windows, rows, _ in turns:
            self._streams[core] += lines[core]
            self._signals[core] += 1
            self._regions |= {rows[tag]: name for tag, name in program.regions.items()}
            for tensor, box in (windows[output.name] for output in program.outputs):
                self._written.setdefault(tensor.name, []).append(_Written(core, box, self._signals[core]))
        return True

    def _lines(self, turn: Turn, constants: int) -> list[_Line]:
        program, rows = turn.program, [*turn.rows, NO_LAYER]
        events, awaited = self._events_of(program.code), dict[tuple[Unit, int], int]()
        lines: list[_Line] = []
        ends = sorted((each for each in program.map.tensors if each.kind != "scratch"), key=lambda each: each.offset)
        starts, windows = [each.offset for each in ends], [turn.windows[program.endpoint(each).name] for each in ends]
        dram = program.map.dram
        for (unit, op, operands), layer in zip(
            program.code.instructions()[:-1], program.layers().tolist(), strict=False
        ):
            address = operands.get("dram_addr", -1)
            if op in (isa.SIGNAL, isa.WAIT):
                operands["event"] = events[operands["event"]]
            elif op is isa.TRACE:
                operands["tag"] = rows[operands["tag"]]
            elif address >= dram.const_offset:
                operands["dram_addr"] += constants - dram.const_offset
            elif address >= dram.scratch_offset:
                operands["dram_addr"] += self._layout.spills[turn.core] - dram.scratch_offset
            elif address >= 0:
                index = bisect_right(starts, address) - 1
                if ends[index].kind == "input":
                    lines += self._waits(turn.core, unit, windows[index], awaited)
                operands["dram_addr"] -= starts[index]
                lines += [_Line(unit, op, each, rows[layer]) for each in self._moved(op, operands, windows[index])]
                continue
            lines.append(_Line(unit, op, operands, rows[layer]))
        return [*lines, *self._closing(program.code, self._signals[turn.core] + 1)]

    def _moved(self, op: Op, operands: dict[str, int], window: Window) -> Iterator[dict[str, int]]:
        name = window.tensor.name
        for moved in restrided(op, operands, window):
            moved["dram_addr"] += self._layout.addresses[name]
            if name in self._layout.in_shared_memory and "route" in moved:
                moved["route"] = Route.SHARED
            yield moved

    def _waits(self, core: int, unit: Unit, window: Window, awaited: dict[tuple[Unit, int], int]) -> Iterator[_Line]:
        """For the other cores that wrote into the window, unless this engine has waited for as much already."""
        for writer, box, signal in reversed(self._written.get(window.tensor.name, [])):
            if writer != core and signal > awaited.get((unit, writer), 0) and all(map(overlap, box, window.box)):
                awaited[unit, writer] = signal
                yield _Line(unit, CORE_WAIT, {"core": writer, "count": signal})

    def _closing(self, code: Code, signal: int) -> Iterator[_Line]:
        """The next piece reuses the scratchpads, so it too begins only when every unit is done."""
        units = [unit for unit in map(Unit, sorted(set(code.units.tolist()))) if unit is not Unit.CTRL]
        for unit in units:
            yield _Line(unit, isa.SIGNAL, {"event": self._event(unit, Unit.CTRL), "inc": 1})
        for unit in units:
            yield _Line(Unit.CTRL, isa.WAIT, {"event": self._event(unit, Unit.CTRL), "threshold": 1})
        yield _Line(Unit.CTRL, CORE_SIGNAL, {"tag": signal})

    def _events_of(self, code: Code) -> dict[int, int]:
        """Each program numbered the pairs of units in its own way."""
        signallers, waiters = (
            dict(zip(operands["event"].tolist(), map(Unit, code.units[pcs].tolist()), strict=True))
            for pcs, operands in (code.of(isa.SIGNAL), code.of(isa.WAIT))
        )
        return {event: self._event(unit, waiters[event]) for event, unit in signallers.items()}

    def _event(self, signaller: Unit, waiter: Unit) -> int:
        event = self._events.setdefault((signaller, waiter), len(self._events))
        if event >= self._machine.dispatch.events:
            raise CompileError(f"The pieces of {self._layout.graph.name} need more than {event} events.")
        return event

    def finish(self, carries_scratch: bool) -> Kea1Program:
        layout, halt = self._layout, _Line(Unit.CTRL, isa.HALT, {"exit_code": 0})
        lines = [line for stream in self._streams for line in (*stream, halt)]
        tensors, long_names = dram_tensors(layout.graph, layout.graph.inputs, layout.graph.outputs, layout.addresses)
        scratch_bytes = layout.end - layout.io_bytes
        if carries_scratch and scratch_bytes:
            name = f"archsim/scratch.{layout.first_row}"
            tensors.append(
                DramTensor(name=name, kind="scratch", offset=layout.io_bytes, size_bytes=scratch_bytes, dtype="int8")
            )
        dram = DramLayout(
            total_bytes=self._end, io_bytes=layout.io_bytes, scratch_offset=layout.io_bytes,
            scratch_bytes=scratch_bytes, const_offset=layout.end, const_bytes=self._end - layout.end,
        )  # fmt: skip
        program = Kea1Program(
            Code.from_instructions(line[:3] for line in lines),
            MemoryMap(dram=dram, symbols=(*layout.symbols, *self._constant_symbols()), tensors=tuple(tensors)),
            partial(_joined_constants, list(self._constants)),
            {event: f"{signaller.name} to {waiter.name}" for (signaller, waiter), event in self._events.items()},
            self._regions,
        )
        return program.annotated(
            array=(self._machine.mxu.rows, self._machine.mxu.cols), long_names=long_names,
            streams=len(self._streams), layer_runs=layer_runs(np.array([line.layer for line in lines])),
        )  # fmt: skip

    def _constant_symbols(self) -> Iterator[Symbol]:
        counts: dict[str, int] = {}
        for program, start in self._constants.items():
            for symbol in program.map.symbols:
                if (offset := symbol.offset - program.map.dram.const_offset) >= 0:
                    stem = symbol.name.rpartition("/")[0]
                    counts[stem] = counts.get(stem, -1) + 1
                    yield Symbol(name=f"{stem}/{counts[stem]}", offset=start + offset, size=symbol.size)


def _joined_constants(programs: Sequence[Kea1Program]) -> bytes:
    return b"".join(program.make_constants() for program in programs)

"""The kind `kea1`: compiled, timed, computed bit for bit, and stored as .keaf or .kasm."""

from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from archsim.config.diagram import Diagram
from archsim.config.kea1 import Kea1
from archsim.isa.kea1.program import Kea1Program
from archsim.isa.program import Endpoint, Program
from archsim.kernel.laps import lengthened
from archsim.kernel.timeline import Timeline
from archsim.machines.kea1 import system
from archsim.machines.kea1.diagram import diagram
from archsim.plan import Compiled
from archsim.target import Backend, Executor, Formats, Repeats, Target
from archsim.workloads.footprint import Memory

if TYPE_CHECKING:
    from archsim_compiler.kea1.formats import Params


class Kea1Target(Target[Kea1, Kea1Program, "Params"]):
    settings = Kea1

    @property
    def backend(self) -> Backend[Kea1, "Params"]:
        from archsim_compiler import kea1
        from archsim_compiler.kea1 import dram, formats

        compile_graph = partial(kea1.compile_graph, timer=self._cycles_of)
        compile_long = partial(compile_graph, is_long=True)
        repeats = Repeats(compile_long, dram.check_sample, _layers_of, attrgetter("imem_instructions"))
        return Backend(formats.Params, compile_graph, kea1.check_size, formats.convert, repeats, formats.precision_of)

    def _cycles_of(self, compiled: Compiled) -> int:
        machine = cast(Kea1, compiled.machine)
        self.check(compiled, machine)
        return sum(self.simulate(cast(Kea1Program, program), machine).ticks for program in compiled.programs)

    def check(self, compiled: Compiled, machine: Kea1) -> None:
        if len(compiled.steps) > 1 or compiled.copies > 1:  # a lone program's map was checked as it was read
            from archsim_compiler.kea1 import dram

            dram.check_compiled(compiled, machine)
        for program in compiled.programs:
            assert isinstance(program, Kea1Program)
            system.check_size(program, machine)

    def memory(self, compiled: Compiled, machine: Kea1) -> Memory:
        from archsim_compiler.kea1 import dram

        return dram.memory_of(compiled, machine)

    def diagram(self, machine: Kea1) -> Diagram:
        return diagram(machine)

    def simulate(self, program: Kea1Program, machine: Kea1) -> Timeline:
        run = system.simulate(program, machine)
        return lengthened(run, pairs) if (pairs := program.metadata.get("loop_pairs")) else run

    def precision(self, programs: Sequence[Kea1Program]) -> str | None:
        from archsim.machines.kea1.precision import precision_of

        return precision_of(programs)

    @property
    def executor(self) -> Executor[Kea1, Kea1Program]:
        from archsim.machines.kea1 import values

        return Executor(values.inspect, values.execute, execute_rounding_once=partial(values.execute, rounds_once=True))

    @property
    def formats(self) -> Formats[Kea1, Kea1Program]:
        from archsim.isa.kea1 import formats
        from archsim.isa.kea1.assembly import disassemble
        from archsim.isa.kea1.validate import validate
        from archsim.units.instruction_set import all_ops

        def load(path: Path, map_path: Path | None, const_path: Path | None) -> Kea1Program:
            return formats.load(all_ops(), path, map_path, const_path)

        def tensors(program: Kea1Program) -> list[tuple[Endpoint, str, int]]:
            return [(program.endpoint(each), each.kind, each.offset) for each in program.map.tensors]

        return Formats(
            formats.SUFFIXES, load, validate, formats.files, disassemble, has_side_files=True, tensors=tensors
        )


def _layers_of(program: Program) -> np.ndarray:
    assert isinstance(program, Kea1Program)
    return program.layers()

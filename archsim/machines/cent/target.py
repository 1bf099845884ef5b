"""The kind `cent`: compiled, timed, computed in BF16, and stored as .cent or as an AiM trace."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from archsim.config.cent import Cent
from archsim.config.diagram import Diagram
from archsim.isa.cent import formats
from archsim.isa.cent.formats import AnyProgram
from archsim.kernel.timeline import Timeline
from archsim.machines.cent import system
from archsim.machines.cent.diagram import diagram
from archsim.target import Backend, Executor, Formats, Target

if TYPE_CHECKING:
    from archsim_compiler.cent import Params


class CentTarget(Target[Cent, AnyProgram, "Params"]):
    settings = Cent

    @property
    def backend(self) -> Backend[Cent, "Params"]:
        from archsim.workloads.operators.attention import Attention
        from archsim.workloads.operators.experts import Experts
        from archsim.workloads.operators.norm import Norm
        from archsim.workloads.operators.rotary import Rope
        from archsim_compiler import cent

        return Backend(
            cent.Params, cent.compile_graph, precision=lambda *_: "bf16", composites=(Attention, Experts, Norm, Rope)
        )

    def diagram(self, machine: Cent) -> Diagram:
        return diagram(machine)

    def simulate(self, program: AnyProgram, machine: Cent) -> Timeline:
        return system.simulate(program, machine)

    def precision(self, programs: Sequence[AnyProgram]) -> str:
        return "bf16"

    @property
    def executor(self) -> Executor[Cent, AnyProgram]:
        from archsim.machines.cent import values

        return Executor(values.inspect, values.execute, values.RELATIVE_TOLERANCE)

    @property
    def formats(self) -> Formats[Cent, AnyProgram]:
        return Formats(
            formats.SUFFIXES, formats.load, formats.validate, formats.files, formats.disassemble, bind=formats.bind
        )

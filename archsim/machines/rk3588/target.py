"""The kind `rk3588`: timed only, from a model or a mix of jobs."""

from archsim.config.diagram import Diagram
from archsim.config.rk3588 import Rk3588
from archsim.isa import rk3588 as isa
from archsim.isa.rk3588 import Script
from archsim.kernel.timeline import Timeline
from archsim.machines.rk3588 import system
from archsim.machines.rk3588.diagram import diagram
from archsim.machines.rk3588.gauge import BoardGauge
from archsim.plan import Compiled
from archsim.target import Backend, Formats, Gauge, Target
from archsim.workloads.dtypes import DType
from archsim.workloads.footprint import Footprint, Memory
from archsim.workloads.graph import Graph
from archsim.workloads.operators.attention import Attention
from archsim.workloads.operators.experts import Experts
from archsim.workloads.operators.norm import Norm
from archsim.workloads.operators.rotary import Rope
from archsim_compiler.rk3588 import Params, compile_graph


class Rk3588Target(Target[Rk3588, Script, Params]):
    settings = Rk3588

    @property
    def backend(self) -> Backend[Rk3588, Params]:
        return Backend(Params, compile_graph, precision=_precision, composites=(Attention, Experts, Norm, Rope))

    def diagram(self, machine: Rk3588) -> Diagram:
        return diagram(machine)

    def simulate(self, program: Script, machine: Rk3588) -> Timeline:
        return system.simulate(program, machine)

    def gauge(self, machine: Rk3588) -> Gauge:
        return BoardGauge(machine)

    def memory(self, compiled: Compiled, machine: Rk3588) -> Memory:
        (program,) = compiled.programs
        assert isinstance(program, Script)
        return Memory(*_footprint(program, machine), machine.dram.size)

    @property
    def formats(self) -> Formats[Rk3588, Script]:
        return Formats(isa.SUFFIXES, isa.load, _validate, isa.files, isa.disassemble, named=isa.named)


def _precision(graph: Graph, machine: Rk3588, params: Params, bits: int) -> str:
    return params.storage(machine, DType.INT8).name


def _footprint(script: Script, machine: Rk3588) -> Footprint:
    """Jobs that run at the same time each keep their own operands."""
    weights, activations = zip(*(job.operand_bytes(machine) for job in script.stages[0]), strict=True)
    return Footprint(weights_bytes=sum(weights), kv_bytes=0, activation_bytes=sum(activations))


def _validate(script: Script, machine: Rk3588) -> None:
    _footprint(script, machine).require_fit(script.origin, machine.name, machine.dram.size, "dram.size")
    isa.validate(script, machine)

"""The kind `xdna2`: timed only, from a model or a list of dispatches."""

from functools import reduce

from archsim.config.diagram import Diagram
from archsim.config.xdna2 import Xdna2
from archsim.isa import xdna2 as isa
from archsim.isa.xdna2 import DispatchList
from archsim.kernel.timeline import Timeline
from archsim.machines.xdna2 import system
from archsim.machines.xdna2.diagram import diagram
from archsim.plan import Compiled
from archsim.target import Backend, Formats, Target
from archsim.workloads.dtypes import DType
from archsim.workloads.footprint import Footprint, Memory
from archsim.workloads.graph import Graph
from archsim.workloads.operators.attention import Attention
from archsim.workloads.operators.experts import Experts
from archsim.workloads.operators.norm import Norm
from archsim.workloads.operators.rotary import Rope
from archsim_compiler.xdna2 import Params, compile_graph


class Xdna2Target(Target[Xdna2, DispatchList, Params]):
    settings = Xdna2

    @property
    def backend(self) -> Backend[Xdna2, Params]:
        return Backend(Params, compile_graph, precision=_precision, composites=(Attention, Experts, Norm, Rope))

    def diagram(self, machine: Xdna2) -> Diagram:
        return diagram(machine)

    def simulate(self, program: DispatchList, machine: Xdna2) -> Timeline:
        return system.simulate(program, machine)

    def memory(self, compiled: Compiled, machine: Xdna2) -> Memory:
        footprints = [_footprint(program) for program in compiled.programs if isinstance(program, DispatchList)]
        return Memory(*reduce(Footprint.plus, footprints), machine.dram.size)

    @property
    def formats(self) -> Formats[Xdna2, DispatchList]:
        return Formats(isa.SUFFIXES, isa.load, _validate, isa.files, isa.disassemble, named=isa.named)


def _precision(graph: Graph, machine: Xdna2, params: Params, bits: int) -> str:
    return params.storage(machine, DType.BFLOAT16).name


def _footprint(program: DispatchList) -> Footprint:
    """Each op in the list has weights or a cache of its own, which it uses again when it repeats."""
    ops = list(program.ops())
    return Footprint(
        weights_bytes=sum(op.weight_bytes for op in ops if op.kind in ("gemm", "gemv") and not op.resident_weights),
        kv_bytes=sum(op.weight_bytes for op in ops if op.kind == "attend"),
        activation_bytes=max(op.vector_bytes for op in ops),
    )


def _validate(program: DispatchList, machine: Xdna2) -> None:
    _footprint(program).require_fit(program.origin, machine.name, machine.dram.size, "dram.size")
    isa.validate(program, machine)

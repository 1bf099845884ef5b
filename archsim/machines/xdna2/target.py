"""The kind `xdna2`: timed only, from a model or a list of dispatches."""

from archsim.config.xdna2 import Xdna2
from archsim.isa import xdna2 as isa
from archsim.isa.xdna2 import DispatchList
from archsim.kernel.timeline import Timeline
from archsim.machines.xdna2 import system
from archsim.plan import precision_name
from archsim.target import Backend, Formats, Target
from archsim.workloads.footprint import Footprint
from archsim.workloads.graph import Graph
from archsim_compiler.xdna2 import Params, compile_graph


class Xdna2Target(Target[Xdna2, DispatchList, Params]):
    settings = Xdna2

    @property
    def backend(self) -> Backend[Xdna2, Params]:
        return Backend(Params, compile_graph, precision=_precision)

    def simulate(self, program: DispatchList, machine: Xdna2) -> Timeline:
        return system.simulate(program, machine)

    @property
    def formats(self) -> Formats[Xdna2, DispatchList]:
        return Formats(isa.SUFFIXES, isa.load, _validate, isa.files, isa.disassemble, named=isa.named)


def _precision(graph: Graph, machine: Xdna2, params: Params, bits: int) -> str:
    return precision_name(params.weight_bits, "bf16")


def _validate(program: DispatchList, machine: Xdna2) -> None:
    """Each op in the list has weights or a cache of its own, which it uses again when it repeats."""
    ops = list(program.ops())
    footprint = Footprint(
        weights_bytes=sum(op.weight_bytes for op in ops if op.kind in ("gemm", "gemv") and not op.resident_weights),
        kv_bytes=sum(op.weight_bytes for op in ops if op.kind == "attend"),
        activation_bytes=max(op.vector_bytes for op in ops),
    )
    footprint.require_fit(program.origin, machine.name, machine.dram.size, "dram.size")
    isa.validate(program, machine)

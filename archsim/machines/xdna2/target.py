"""The kind `xdna2`: timed only, from a model or a list of dispatches."""

from archsim.config.xdna2 import Xdna2
from archsim.isa import xdna2 as isa
from archsim.isa.xdna2 import DispatchList
from archsim.kernel.timeline import Timeline
from archsim.machines.xdna2 import system
from archsim.target import Backend, Formats, Target
from archsim_compiler.xdna2 import Params, compile_graph


class Xdna2Target(Target[Xdna2, DispatchList, Params]):
    settings = Xdna2

    @property
    def backend(self) -> Backend[Xdna2, Params]:
        return Backend(Params, compile_graph)

    def simulate(self, program: DispatchList, machine: Xdna2) -> Timeline:
        return system.simulate(program, machine)

    @property
    def formats(self) -> Formats[Xdna2, DispatchList]:
        return Formats(isa.SUFFIXES, isa.load, isa.validate, isa.files, isa.disassemble, named=isa.named)

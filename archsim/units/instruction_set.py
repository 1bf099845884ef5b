"""KEA-1's instruction set: those of all its units, gathered for the readers of programs and for the compiler."""

from operator import attrgetter

from archsim.config.kea1 import Kea1
from archsim.isa.kea1 import control
from archsim.isa.kea1.control import BEGIN, END, HALT, NOP, TRACE
from archsim.isa.kea1.op import Op, Unit
from archsim.units.dma import DMA_LD, DMA_ST, DmaEngine, transfer_bytes
from archsim.units.dwu import DWCONV, DWCONV_KERNELS, DWCONV_STRIDES, Dwu
from archsim.units.mxu import LOAD_W, MATMUL, Mxu
from archsim.units.progress import ProgressCounter
from archsim.units.semaphore import SIGNAL, WAIT, Semaphore
from archsim.units.vpu import ADD_RECORD_BYTES, QUANT_RECORD_BYTES, VADD, VCOPY, VPOOL, VQUANT, Vpu

__all__ = [
    "ADD_RECORD_BYTES", "BEGIN", "DMA_LD", "DMA_ST", "DWCONV", "DWCONV_KERNELS", "DWCONV_STRIDES", "END",
    "HALT", "LOAD_W", "MATMUL", "NOP", "OPS", "QUANT_RECORD_BYTES", "SIGNAL", "TRACE", "VADD", "VCOPY", "VPOOL",
    "VQUANT", "WAIT", "all_ops", "load_and_store", "pipeline_depth", "transfer_bytes",
]  # fmt: skip

_BY_OWNER: list[Op] = [
    *control.INSTRUCTIONS,
    *Semaphore.instructions,
    *DmaEngine.instructions,
    *Mxu.instructions,
    *Dwu.instructions,
    *Vpu.instructions,
]
OPS = tuple(sorted(_BY_OWNER, key=attrgetter("opcode")))
"""KEA-1's own."""


def all_ops() -> tuple[Op, ...]:
    """With those between cores, and those of other units, which a run on plain KEA-1 never imports."""
    from archsim.units.arrays import BY_DATAFLOW
    from archsim.units.general import GENERAL_OPS

    return (*OPS, *ProgressCounter.instructions, *GENERAL_OPS, *BY_DATAFLOW.values())


def load_and_store(machine: Kea1) -> tuple[Op, Op]:
    """The widest transfers that the machine has."""
    if not machine.vpu.general:
        return DMA_LD, DMA_ST
    from archsim.units.general import DMA_READ, DMA_WRITE

    return DMA_READ, DMA_WRITE


def pipeline_depth(unit: Unit, machine: Kea1) -> int:
    """The most cycles that a unit may take to drain, once its resources are free."""
    return max(op.depth(machine) for op in OPS if unit in op.units)

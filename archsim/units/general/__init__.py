"""The instructions that `vpu.general` adds to each unit. Their operands have types, and no word limits their fields."""

from archsim.units.general.dma import DMA_GATHER, DMA_READ, DMA_WRITE
from archsim.units.general.dwu import DEPTHWISE
from archsim.units.general.moves import VMOVE, VTRANSPOSE
from archsim.units.general.mxu import GEMM
from archsim.units.general.vpu import VAFFINE, VCONVERT, VFUNC, VLOOKUP, VMAP, VRESCALE

__all__ = [
    "DEPTHWISE", "DMA_GATHER", "DMA_READ", "DMA_WRITE", "GEMM", "GENERAL_OPS", "VAFFINE", "VCONVERT", "VFUNC",
    "VLOOKUP", "VMAP", "VMOVE", "VRESCALE", "VTRANSPOSE",
]  # fmt: skip

GENERAL_OPS = (
    DMA_GATHER, DMA_READ, DMA_WRITE, GEMM, DEPTHWISE, VMAP, VFUNC, VCONVERT, VRESCALE, VAFFINE, VLOOKUP, VMOVE,
    VTRANSPOSE,
)  # fmt: skip

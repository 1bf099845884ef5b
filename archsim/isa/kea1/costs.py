"""How long each instruction takes. The units and the compiler both read these formulas.

They use integer operators only, so they serve one instruction and whole columns alike.
"""

from collections.abc import Callable
from typing import Any

from archsim.config.kea1 import Kea1
from archsim.isa.kea1 import table as isa
from archsim.isa.kea1.arithmetic import ceil_div as ceil_div
from archsim.isa.kea1.fields import Operands
from archsim.isa.kea1.table import Op, Unit


def packed_bytes(elements: Any, int4: Any) -> Any:
    return ceil_div(elements, 1 + int4)


def dwconv_kernel(o: Operands) -> Any:
    small, large = isa.DWCONV_KERNELS
    return small + (large - small) * o["kernel"]


def dma_bytes(o: Operands) -> Any:
    return o["len0"] * o["n1"] * o["n2"]


def _load_w(o: Operands, m: Kea1) -> Any:
    tile_bytes = o["k_rows"] * packed_bytes(m.mxu.cols, o["dtype"])
    return m.mxu.load_setup_cycles + ceil_div(tile_bytes, m.mxu.load_bytes_per_cycle)


def _matmul(o: Operands, m: Kea1) -> Any:
    rows_a_cycle = 1 + (m.mxu.int4_speedup - 1) * o["dtype"]
    return m.mxu.setup_cycles + o["m_outer"] * ceil_div(o["m_inner"], rows_a_cycle)


def _dwconv(o: Operands, m: Kea1) -> Any:
    lane_macs = o["out_h"] * o["out_w"] * dwconv_kernel(o) ** 2
    return m.dwu.setup_cycles + ceil_div(o["channels"], m.dwu.lanes) * ceil_div(lane_macs, m.dwu.macs_per_lane)


def _vector(elements: Any, m: Kea1) -> Any:
    return m.vpu.setup_cycles + ceil_div(elements, m.vpu.lanes)


def _vcopy(o: Operands, m: Kea1) -> Any:
    return m.vpu.setup_cycles + o["rows"] * ceil_div(o["row_bytes"], m.vpu.copy_bytes_per_cycle)


def _dma_setup(o: Operands, m: Kea1) -> Any:
    return m.dma.setup_cycles + m.dma.cycles_per_run * o["n1"] * o["n2"]


OCCUPANCY: dict[Op, Callable[[Operands, Kea1], Any]] = {
    isa.NOP: lambda o, m: o["cycles"],
    isa.DMA_LD: _dma_setup,  # the data phase is the port's to decide
    isa.DMA_ST: _dma_setup,
    isa.LOAD_W: _load_w,
    isa.MATMUL: _matmul,
    isa.DWCONV: _dwconv,
    isa.VQUANT: lambda o, m: _vector(o["num_pixels"] * o["channels"], m),
    isa.VADD: lambda o, m: _vector(o["num_elems"], m),
    isa.VPOOL: lambda o, m: _vector(o["out_h"] * o["out_w"] * o["channels"] * o["kh"] * o["kw"], m),
    isa.VCOPY: _vcopy,
}


def unit_depth(unit: Unit, m: Kea1) -> int:
    """Cycles from the end of an instruction's occupancy until it retires."""
    depths = {Unit.MXU: m.mxu.pipeline_depth, Unit.DWU: m.dwu.pipeline_depth, Unit.VPU: m.vpu.pipeline_depth}
    return depths.get(unit, 0)


def depth(op: Op, m: Kea1) -> int:
    pipelined = len(op.units) == 1 and op is not isa.LOAD_W
    return unit_depth(op.units[0], m) if pipelined else 0

"""The 14 instructions, described once. Encoder, decoder, assembler and validator all read this table."""

from typing import Any

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.fields import I8, I32, U8, U16, U32, Address, Bytes, Choice, Flag, Number, Operands, Space, Words
from archsim.isa.kea1.op import Op as Op
from archsim.isa.kea1.op import Unit as Unit
from archsim.isa.kea1.op import queued_units as queued_units

ARCH, ISA_REVISION = "KEA-1", 1
QUANT_RECORD_BYTES, ADD_RECORD_BYTES = 12, 20
MOST_EVENT_COUNT = 2**31 - 1
MARKER, BEGIN, END = range(3)
DWCONV_KERNELS, DWCONV_STRIDES = (3, 5), (1, 2)


def _granule(_: Operands, machine: Kea1) -> int:
    return machine.granule


def _weight_row(operands: Operands, machine: Kea1) -> Any:
    return -(-machine.granule // (1 + operands["dtype"]))


def _record(_: Operands, machine: Kea1) -> int:
    return 4


def _count(name: str, type: Any, at: int, **limits: Any) -> Number:
    return Number(name, type, at, least=1, **limits)


def _acc(at: int) -> Address:
    return Address("acc_addr", U32, at, space=Space.ACC, multiple_of=_granule)


def _in_a(name: str, at: int) -> Address:
    return Address(name, U32, at, space=Space.SPM_A)


def _scratchpad(name: str, bit: int) -> Flag:
    return Flag(name, bit=bit, spellings=("SPM_A", "SPM_W"))


def _bank(bit: int) -> Flag:
    return Flag("bank", bit=bit, spellings=("0", "1"), most=lambda m: m.mxu.banks - 1, setting="mxu.banks")


def _dtype(bit: int) -> Flag:
    return Flag("dtype", bit=bit, spellings=("int8", "int4"))


def _acc_mode(bit: int) -> Flag:
    return Flag("acc_mode", bit=bit, spellings=("overwrite", "accumulate"))


_ANY = tuple(Unit)
_EVENT = Number("event", U8, 3, most=lambda m: m.dispatch.events - 1, setting="dispatch.events")
_POOL_WINDOW = {"most": lambda m: m.vpu.max_pool_window, "setting": "vpu.max_pool_window"}
_POOL_STRIDE = {"most": lambda m: m.vpu.max_pool_stride, "setting": "vpu.max_pool_stride"}
_DMA_FIELDS = (
    _scratchpad("spm_space", bit=0),
    Address("dram_addr", U32, 4, space=Space.DRAM),
    Address("spm_addr", U32, 8, space="spm_space"),
    Bytes("len0", U16, 12, least=1),
    _count("n1", U16, 14),
    _count("n2", U8, 3),
    Bytes("dram_s1", I32, 16),
    Bytes("dram_s2", I32, 20),
    Bytes("spm_s1", I32, 24),
    Bytes("spm_s2", I32, 28),
)

# fmt: off
NOP = Op("NOP", 0x00, _ANY, (Number("cycles", U32, 4),))
HALT = Op("HALT", 0x01, (Unit.CTRL,), (Number("exit_code", U32, 4),))
SIGNAL = Op("SIGNAL", 0x02, _ANY, (_EVENT, Number("inc", U32, 4)))
WAIT = Op("WAIT", 0x03, _ANY, (_EVENT, Number("threshold", U32, 4)))
TRACE = Op("TRACE", 0x04, _ANY, (
    Choice("kind", U8, 2, spellings=("marker", "begin", "end"), most=lambda _: END),
    Number("tag", U32, 4),
    Number("payload", U32, 8),
))
DMA_LD = Op("DMA_LD", 0x10, (Unit.DMA0, Unit.DMA1), _DMA_FIELDS)
DMA_ST = Op("DMA_ST", 0x11, (Unit.DMA0, Unit.DMA1), _DMA_FIELDS)
LOAD_W = Op("LOAD_W", 0x20, (Unit.MXU,), (
    Address("w_addr", U32, 4, space=Space.SPM_W, multiple_of=_weight_row),
    Bytes("w_row_stride", I32, 8, least=0, multiple_of=_weight_row),
    _count("k_rows", U8, 12, most=lambda m: m.mxu.rows, setting="mxu.rows"),
    _count("n_cols", U8, 13, most=lambda m: m.mxu.cols, setting="mxu.cols"),
    _bank(bit=1),
    _dtype(bit=0),
))
MATMUL = Op("MATMUL", 0x21, (Unit.MXU,), (
    _in_a("a_addr", 4),
    Bytes("a_inner_stride", I32, 16),
    Bytes("a_outer_stride", I32, 20),
    _count("m_inner", U16, 12),
    _count("m_outer", U16, 14),
    _acc(8),
    Words("acc_inner_stride", I32, 24, multiple_of=_granule),
    Words("acc_outer_stride", I32, 28, multiple_of=_granule),
    _bank(bit=2),
    _acc_mode(bit=0),
    _dtype(bit=1),
))
DWCONV = Op("DWCONV", 0x30, (Unit.DWU,), (
    _in_a("a_addr", 4),
    Address("w_addr", U32, 8, space=Space.SPM_W),
    _acc(12),
    _count("out_h", U16, 16),
    _count("out_w", U16, 18),
    _count("channels", U16, 20, multiple_of=_granule,
           most=lambda m: m.dwu.max_channels, setting="dwu.max_channels"),
    Bytes("a_row_stride", I32, 24),
    Bytes("a_pix_stride", I32, 28),
    Flag("kernel", bit=0, spellings=tuple(map(str, DWCONV_KERNELS))),
    Flag("stride", bit=1, spellings=tuple(map(str, DWCONV_STRIDES))),
    _acc_mode(bit=2),
))
VQUANT = Op("VQUANT", 0x40, (Unit.VPU,), (
    _acc(4),
    _in_a("out_addr", 8),
    Address("qparam_addr", U32, 12, space=Space.SPM_W, multiple_of=_record),
    _count("num_pixels", U32, 16),
    _count("channels", U16, 20, multiple_of=_granule),
    Words("acc_pix_stride", I32, 24, multiple_of=_granule),
    Bytes("out_pix_stride", I32, 28),
    Number("out_zp", I8, 3),
    Number("clamp_lo", I8, 22),
    Number("clamp_hi", I8, 23),
    _dtype(bit=0),
))
VADD = Op("VADD", 0x41, (Unit.VPU,), (
    _in_a("a_addr", 4),
    _in_a("b_addr", 8),
    _in_a("out_addr", 12),
    Address("param_addr", U32, 16, space=Space.SPM_W, multiple_of=_record),
    _count("num_elems", U32, 20),
    Number("clamp_lo", I8, 24),
    Number("clamp_hi", I8, 25),
))
VPOOL = Op("VPOOL", 0x42, (Unit.VPU,), (
    Flag("mode", bit=0, spellings=("max", "avg")),
    _in_a("in_addr", 4),
    _in_a("out_addr", 8),
    _count("out_h", U16, 12),
    _count("out_w", U16, 14),
    _count("channels", U16, 16),
    _count("kh", U8, 18, **_POOL_WINDOW),
    _count("kw", U8, 19, **_POOL_WINDOW),
    _count("stride_h", U8, 20, **_POOL_STRIDE),
    _count("stride_w", U8, 21, **_POOL_STRIDE),
    Bytes("in_row_stride", I32, 24),
    Bytes("out_row_stride", I32, 28),
))
VCOPY = Op("VCOPY", 0x43, (Unit.VPU,), (
    Flag("mode", bit=0, spellings=("copy", "fill")),
    _scratchpad("src_space", bit=1),
    _scratchpad("dst_space", bit=2),
    Address("src_addr", U32, 4, space="src_space"),
    Address("dst_addr", U32, 8, space="dst_space"),
    Bytes("row_bytes", U32, 12, least=1),
    _count("rows", U32, 16),
    Bytes("src_row_stride", I32, 20),
    Bytes("dst_row_stride", I32, 24),
    Number("fill_value", I8, 3),
))

OPS = (NOP, HALT, SIGNAL, WAIT, TRACE, DMA_LD, DMA_ST, LOAD_W, MATMUL, DWCONV, VQUANT, VADD, VPOOL, VCOPY)
# fmt: on
BY_NAME = {op.name: op for op in OPS}
BY_CODE = {op.code: op for op in OPS}

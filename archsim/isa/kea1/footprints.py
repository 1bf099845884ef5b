"""The memory that each instruction touches, for the validator and the race and unwritten-read checks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.isa.kea1 import table as isa
from archsim.isa.kea1.code import Code
from archsim.isa.kea1.costs import dwconv_kernel, packed_bytes
from archsim.isa.kea1.fields import Address, Operands
from archsim.isa.kea1.table import Op

_Dimension = tuple[Any, Any]  # count, stride
_Touch = tuple[Any, ...]
_ONCE = (1, 0)
_COLUMNS = ("pc", "space", "reads", "writes", "base", "run", "count1", "stride1", "count2", "stride2")


@dataclass(frozen=True)
class Footprints:
    """A row for each operand: `count2` by `count1` runs of `run` addresses, from `base`. Sorted by pc."""

    pc: np.ndarray
    space: np.ndarray
    reads: np.ndarray
    writes: np.ndarray
    base: np.ndarray
    run: np.ndarray
    count1: np.ndarray
    stride1: np.ndarray
    count2: np.ndarray
    stride2: np.ndarray

    @cached_property
    def low(self) -> np.ndarray:
        return self.base + sum(np.minimum(reach, 0) for reach in self._reaches)

    @cached_property
    def high(self) -> np.ndarray:
        """One past the last address."""
        return self.base + self.run + sum(np.maximum(reach, 0) for reach in self._reaches)

    @cached_property
    def _reaches(self) -> list[np.ndarray]:
        # Clipped far outside any memory, so that the sums above cannot wrap.
        reaches = (self.count1 - 1) * self.stride1, (self.count2 - 1) * self.stride2
        return [reach.clip(-(2**60), 2**60) for reach in reaches]

    def run_starts(self, row: int) -> np.ndarray:
        inner = np.arange(self.count1[row] if self.stride1[row] else 1) * self.stride1[row]
        outer = np.arange(self.count2[row] if self.stride2[row] else 1) * self.stride2[row]
        return (self.base[row] + outer[:, None] + inner).ravel()


def _read(field: str, run: Any, inner: _Dimension = _ONCE, outer: _Dimension = _ONCE, when: Any = 1) -> _Touch:
    return field, when, 0, run, *inner, *outer


def _write(field: str, run: Any, inner: _Dimension = _ONCE, outer: _Dimension = _ONCE, adds: Any = 0) -> _Touch:
    return field, adds, 1, run, *inner, *outer


def _dma_side(o: Operands, side: str) -> tuple[str, Any, _Dimension, _Dimension]:
    return f"{side}_addr", o["len0"], (o["n1"], o[f"{side}_s1"]), (o["n2"], o[f"{side}_s2"])


def _dma_ld(o: Operands, m: Kea1) -> Iterator[_Touch]:
    yield _read(*_dma_side(o, "dram"))
    yield _write(*_dma_side(o, "spm"))


def _dma_st(o: Operands, m: Kea1) -> Iterator[_Touch]:
    yield _read(*_dma_side(o, "spm"))
    yield _write(*_dma_side(o, "dram"))


def _load_w(o: Operands, m: Kea1) -> Iterator[_Touch]:
    yield _read("w_addr", packed_bytes(o["n_cols"], o["dtype"]), (o["k_rows"], o["w_row_stride"]))


def _matmul(o: Operands, m: Kea1) -> Iterator[_Touch]:
    inner, outer = o["m_inner"], o["m_outer"]
    row_bytes = packed_bytes(m.mxu.rows, o["dtype"])
    yield _read("a_addr", row_bytes, (inner, o["a_inner_stride"]), (outer, o["a_outer_stride"]))
    yield _write("acc_addr", m.mxu.cols, (inner, o["acc_inner_stride"]), (outer, o["acc_outer_stride"]), o["acc_mode"])


def _dwconv(o: Operands, m: Kea1) -> Iterator[_Touch]:
    kernel, stride, channels = dwconv_kernel(o), 1 + o["stride"], o["channels"]
    width, height = ((o[side] - 1) * stride + kernel for side in ("out_w", "out_h"))
    yield _read("a_addr", channels, (width, o["a_pix_stride"]), (height, o["a_row_stride"]))
    yield _read("w_addr", kernel * kernel * channels)
    yield _write("acc_addr", o["out_h"] * o["out_w"] * channels, adds=o["acc_mode"])


def _vquant(o: Operands, m: Kea1) -> Iterator[_Touch]:
    channels, pixels = o["channels"], o["num_pixels"]
    yield _read("acc_addr", channels, (pixels, o["acc_pix_stride"]))
    yield _read("qparam_addr", isa.QUANT_RECORD_BYTES * channels)
    yield _write("out_addr", packed_bytes(channels, o["dtype"]), (pixels, o["out_pix_stride"]))


def _vadd(o: Operands, m: Kea1) -> Iterator[_Touch]:
    yield _read("a_addr", o["num_elems"])
    yield _read("b_addr", o["num_elems"])
    yield _read("param_addr", isa.ADD_RECORD_BYTES)
    yield _write("out_addr", o["num_elems"])


def _vpool(o: Operands, m: Kea1) -> Iterator[_Touch]:
    channels, row_stride = o["channels"], o["in_row_stride"]
    windows = (o["out_w"], o["stride_w"] * channels), (o["out_h"], o["stride_h"] * row_stride)
    for row in range(int(o["kh"].max())):  # windows may leave gaps both ways, which takes a third dimension
        field, *rest = _read("in_addr", o["kw"] * channels, *windows, when=row < o["kh"])
        yield (field, row * row_stride), *rest
    yield _write("out_addr", o["out_w"] * channels, (o["out_h"], o["out_row_stride"]))


def _vcopy(o: Operands, m: Kea1) -> Iterator[_Touch]:
    yield _read("src_addr", o["row_bytes"], (o["rows"], o["src_row_stride"]), when=1 - o["mode"])
    yield _write("dst_addr", o["row_bytes"], (o["rows"], o["dst_row_stride"]))


_TOUCHES: dict[Op, Callable[[Operands, Kea1], Iterator[_Touch]]] = {
    isa.DMA_LD: _dma_ld,
    isa.DMA_ST: _dma_st,
    isa.LOAD_W: _load_w,
    isa.MATMUL: _matmul,
    isa.DWCONV: _dwconv,
    isa.VQUANT: _vquant,
    isa.VADD: _vadd,
    isa.VPOOL: _vpool,
    isa.VCOPY: _vcopy,
}


_KNOWN: WeakKeyDictionary[Code, tuple[Kea1, Footprints]] = WeakKeyDictionary()


def footprints(code: Code, machine: Kea1) -> Footprints:
    """Kept while the code lives, since validating, timing and executing it each ask."""
    if code not in _KNOWN or _KNOWN[code][0] is not machine:
        _KNOWN[code] = machine, _footprints(code, machine)
    return _KNOWN[code][1]


def _footprints(code: Code, machine: Kea1) -> Footprints:
    blocks = [np.zeros((len(_COLUMNS), 0), np.int64)]
    for op, (pcs, operands) in code.columns.items():
        for place, reads, writes, *pattern in _TOUCHES[op](operands, machine) if op in _TOUCHES else ():
            name, offset = (place, 0) if isinstance(place, str) else place
            field = op.field[name]
            assert isinstance(field, Address)
            columns = pcs, field.space_in(operands), reads, writes, operands[name] + offset, *pattern
            blocks.append(np.array(np.broadcast_arrays(*columns), np.int64))
    table = np.concatenate(blocks, axis=1)
    used = np.flatnonzero(table[_COLUMNS.index("reads")] | table[_COLUMNS.index("writes")])
    return Footprints(*table.take(used[np.argsort(table[0, used], kind="stable")], axis=1))

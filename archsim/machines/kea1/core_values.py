"""The state of a KEA-1, and what each instruction does to it."""

from collections.abc import Callable

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.isa.kea1 import arithmetic
from archsim.isa.kea1 import table as isa
from archsim.isa.kea1.costs import dwconv_kernel, packed_bytes
from archsim.isa.kea1.fields import Operands, Space
from archsim.isa.kea1.table import Op

Dimension = tuple[int, int]  # count, stride


def view(memory: np.ndarray, base: int, *dimensions: Dimension) -> np.ndarray:
    size = memory.itemsize
    shape, strides = [count for count, _ in dimensions], [stride * size for _, stride in dimensions]
    return np.ndarray(shape, memory.dtype, memory, base * size, strides)


def _rows_collide(run: int, outer: Dimension, inner: Dimension) -> bool:
    """Whether two runs of a pattern may share an address."""
    extent = run
    for stride, count in sorted((abs(stride), count) for count, stride in (outer, inner) if count > 1):
        if stride < extent:
            return True
        extent += stride * (count - 1)
    return False


def _store(
    memory: np.ndarray, base: int, outer: Dimension, inner: Dimension, values: np.ndarray, add: bool = False
) -> None:
    """Write or add runs of values as if one after another."""
    run = values.shape[-1]
    target = view(memory, base, outer, inner, (run, 1))
    values = values.reshape(target.shape)
    places = np.ndindex(outer[0], inner[0]) if _rows_collide(run, outer, inner) else (...,)
    for place in places:
        if add:
            target[place] += values[place]
        else:
            target[place] = values[place]


_ONCE = (1, 0)


class Core:
    """Memories start as zeros, which is how an unwritten one reads."""

    def __init__(self, machine: Kea1, dram_bytes: int) -> None:
        self.dram = np.zeros(dram_bytes, np.int8)
        self._a = np.zeros(machine.spm_a.size, np.int8)
        self._w = np.zeros(machine.spm_w.size, np.int8)
        self._acc = np.zeros(machine.acc_words, np.int32)
        self._scratchpads = {Space.SPM_A: self._a, Space.SPM_W: self._w}
        # float32 goes through BLAS, and holds any sum of up to 1,024 int8 products exactly.
        self._banks = np.zeros((machine.mxu.banks, machine.mxu.rows, machine.mxu.cols), np.float32)
        self.actions: dict[Op, Callable[[Operands], None]] = {
            isa.DMA_LD: self._dma_ld,
            isa.DMA_ST: self._dma_st,
            isa.LOAD_W: self._load_w,
            isa.MATMUL: self._matmul,
            isa.DWCONV: self._dwconv,
            isa.VQUANT: self._vquant,
            isa.VADD: self._vadd,
            isa.VPOOL: self._vpool,
            isa.VCOPY: self._vcopy,
        }

    def _dma_ld(self, o: Operands) -> None:
        self._dma(o, self.dram, "dram", self._scratchpads[o["spm_space"]], "spm")

    def _dma_st(self, o: Operands) -> None:
        self._dma(o, self._scratchpads[o["spm_space"]], "spm", self.dram, "dram")

    def _dma(self, o: Operands, source: np.ndarray, origin: str, target: np.ndarray, goal: str) -> None:
        def pattern(side: str) -> tuple[int, Dimension, Dimension]:
            return o[f"{side}_addr"], (o["n2"], o[f"{side}_s2"]), (o["n1"], o[f"{side}_s1"])

        _store(target, *pattern(goal), view(source, *pattern(origin), (o["len0"], 1)))

    def _load_w(self, o: Operands) -> None:
        rows, cols = o["k_rows"], o["n_cols"]
        tile = view(self._w, o["w_addr"], (rows, o["w_row_stride"]), (packed_bytes(cols, o["dtype"]), 1))
        bank = self._banks[o["bank"]]
        bank[:] = 0
        bank[:rows, :cols] = arithmetic.unpack_int4(tile, cols) if o["dtype"] else tile

    def _matmul(self, o: Operands) -> None:
        bank, outer, inner = self._banks[o["bank"]], o["m_outer"], o["m_inner"]
        row = packed_bytes(len(bank), o["dtype"]), 1
        rows = view(self._a, o["a_addr"], (outer, o["a_outer_stride"]), (inner, o["a_inner_stride"]), row)
        if o["dtype"]:
            rows = arithmetic.unpack_int4(rows, len(bank))
        sums = (rows.astype(np.float32).reshape(outer * inner, -1) @ bank).astype(np.int32)
        places = (outer, o["acc_outer_stride"]), (inner, o["acc_inner_stride"])
        _store(self._acc, o["acc_addr"], *places, sums, add=o["acc_mode"])

    def _dwconv(self, o: Operands) -> None:
        kernel, stride, channels = dwconv_kernel(o), 1 + o["stride"], o["channels"]
        row, pixel = o["a_row_stride"], o["a_pix_stride"]
        outputs = (o["out_h"], stride * row), (o["out_w"], stride * pixel)
        windows = view(self._a, o["a_addr"], *outputs, (kernel, row), (kernel, pixel), (channels, 1))
        taps = self._w[o["w_addr"] :][: kernel * kernel * channels].reshape(kernel, kernel, channels)
        sums = np.einsum("yxijc,ijc->yxc", windows, taps, dtype=np.int32)
        _store(self._acc, o["acc_addr"], _ONCE, _ONCE, sums.ravel(), add=o["acc_mode"])

    def _vquant(self, o: Operands) -> None:
        pixels, channels = o["num_pixels"], o["channels"]
        records = self._w[o["qparam_addr"] :][: isa.QUANT_RECORD_BYTES * channels].view("<i4").reshape(-1, 3)
        sums = view(self._acc, o["acc_addr"], (pixels, o["acc_pix_stride"]), (channels, 1))
        values = arithmetic.requantise(sums, *records.T) + o["out_zp"]
        values = values.clip(o["clamp_lo"], o["clamp_hi"]).astype(np.int8)
        rows = arithmetic.pack_int4(values) if o["dtype"] else values
        _store(self._a, o["out_addr"], _ONCE, (pixels, o["out_pix_stride"]), rows)

    def _vadd(self, o: Operands) -> None:
        record = arithmetic.ADD_RECORD.unpack_from(self._w.data, o["param_addr"])
        a_mult, b_mult, o_mult, a_shift, b_shift, o_shift, a_zp, b_zp, o_zp = record
        a, b, out = (self._a[o[name] :][: o["num_elems"]] for name in ("a_addr", "b_addr", "out_addr"))
        total = arithmetic.add_term(a, a_zp, a_mult, a_shift) + arithmetic.add_term(b, b_zp, b_mult, b_shift)
        out[:] = arithmetic.add_result(total, o_mult, o_shift, o_zp).clip(o["clamp_lo"], o["clamp_hi"])

    def _vpool(self, o: Operands) -> None:
        row, channels = o["in_row_stride"], o["channels"]
        outputs = (o["out_h"], o["stride_h"] * row), (o["out_w"], o["stride_w"] * channels)
        windows = view(self._a, o["in_addr"], *outputs, (o["kh"], row), (o["kw"], channels), (channels, 1))
        if o["mode"]:
            total, count = windows.sum(axis=(2, 3), dtype=np.int64), o["kh"] * o["kw"]
            values = np.sign(total) * ((2 * np.abs(total) + count) // (2 * count))
        else:
            values = windows.max(axis=(2, 3))
        _store(self._a, o["out_addr"], _ONCE, (o["out_h"], o["out_row_stride"]), values.reshape(o["out_h"], -1))

    def _vcopy(self, o: Operands) -> None:
        rows, run = o["rows"], (o["row_bytes"], 1)
        memory, places = self._scratchpads[o["dst_space"]], (rows, o["dst_row_stride"])
        target = view(memory, o["dst_addr"], places, run)
        if o["mode"]:
            target[:] = o["fill_value"]
            return
        source = view(self._scratchpads[o["src_space"]], o["src_addr"], (rows, o["src_row_stride"]), run)
        if np.may_share_memory(source, target) and np.shares_memory(source, target):
            for row in range(rows):  # a later row may read what an earlier one wrote
                target[row] = source[row].copy()
        else:
            _store(memory, o["dst_addr"], _ONCE, places, source)

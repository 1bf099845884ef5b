"""The products of arrays that KEA-1 does not have: output-stationary, input-stationary, and with sparse weights.

The product of m by k activations and k by n weights is cut into *folds*. In a fold, one operand stays in the cells
while the third size streams through them:

    instruction   stays in the cells   along the rows   along the columns   streams
    GEMM_WS       weights              k                n                   m
    GEMM_IS       activations          k                m                   n
    GEMM_OS       sums                 m                n                   k

With N:M weights, k counts only the weights that are kept. Each cell picks its activation out of a block, by the
index that comes with its weight.
"""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from archsim.config.energy import EnergyTable
from archsim.config.kea1 import WORD_BYTES, Kea1
from archsim.config.sparsity import MOST_BLOCK, Pattern
from archsim.isa.kea1.arithmetic import Ints, ceil_div, unpack_int4
from archsim.isa.kea1.code import Code
from archsim.isa.kea1.fields import Operands, Space
from archsim.isa.kea1.op import Columns, Fault, Revisit
from archsim.isa.kea1.storage import Storage, Touch
from archsim.units.general import operands as fields
from archsim.units.general.mxu import Product, stationary_weight_cycles
from archsim.units.general.operands import CODE_OF, TYPES, either, larger, nbytes, smaller
from archsim.units.mxu import other_dataflow
from archsim.units.sparse_weights import kept_terms
from archsim.workloads.dtypes import DType

_AXES = ("inner", "outer")
_INT4 = CODE_OF[DType.INT4]


class FoldedProduct(Product):
    """A GEMM whose rows may be windows, and whose weights may be sparse.

    Along each axis, the window of a row begins `step` pixels after that of the row before, and has `taps` pixels that
    are `dilation` apart. The strides are those of pixels. Each pixel has `k` terms, and the inner taps come first.
    Sparse weights keep `kept` of each `block`, and the first term is term `block_start` of its block.
    """

    dataflow: str
    fields = (
        *Product.fields,
        *(fields.count(f"{axis}_{name}") for axis in _AXES for name in ("taps", "step", "dilation")),
        fields.count("kept"), fields.count("block"), fields.number("block_start", least=0),
        fields.address("index_addr", Space.SPM_W),
    )  # fmt: skip

    def faults(self, columns: Columns, machine: Kea1) -> Iterator[Fault]:
        yield from other_dataflow(columns, self.dataflow, machine)
        yield from super().faults(columns, machine)
        yield from _pattern_faults(columns, machine)

    def _type_faults(self, columns: Columns, machine: Kea1) -> Iterator[Fault]:
        """Without the general instructions, the array has the formats of LOAD_W and MATMUL."""
        if machine.vpu.general:
            yield from super()._type_faults(columns, machine)
            return
        for field in ("a_type", "w_type"):
            yield from fields.other_types(columns, field, (DType.INT8, DType.INT4), "Set vpu.general=true.")
        for field in ("a_zp", "w_zp", "group"):
            yield from columns.first_fault(field, columns.operands[field] != 0, "that needs vpu.general=true.")

    def cycles(self, operands: Operands[Ints], machine: Kea1) -> Ints:
        rows = operands["m_inner"] * operands["m_outer"]
        return self.cycles_of(rows, _kept(operands), operands["n"], operands, machine)

    @abstractmethod
    def cycles_of(self, m: Ints, kept: Ints, n: Ints, formats: Operands[Ints], machine: Kea1) -> Ints:
        """Of the operands, only `a_type`, `w_type`, `block` and `acc_mode` are read."""

    @abstractmethod
    def _visits(self, m: np.ndarray, kept: np.ndarray, n: np.ndarray, machine: Kea1) -> tuple[np.ndarray | int, ...]:
        """How often each activation is read, each weight is read, and each sum is written."""

    def footprint(self, operands: Operands[Ints], machine: Kea1) -> list[Touch[Ints]]:
        """The activations are all the pixels that the windows span, even those that a step passes over."""
        n, kept, by_output = operands["n"], _kept(operands), operands["w_layout"]
        pixels = [(_span(operands, axis), operands[f"a_{axis}_stride"]) for axis in _AXES]
        in_acc = [(operands[f"m_{axis}"], operands[f"acc_{axis}_stride"]) for axis in _AXES]
        weight_run = nbytes(either(by_output, kept, n), operands["w_type"])
        index_bytes = ceil_div(n * kept * _index_bits(operands["block"]), 8)
        return [
            self.reads(operands, "a_addr", nbytes(operands["k"], operands["a_type"]), *pixels),
            self.reads(operands, "w_addr", weight_run, (either(by_output, n, kept), operands["w_stride"])),
            self._scales(operands, _terms(operands)),
            self.writes(operands, "acc_addr", n, *in_acc, adds=operands["acc_mode"]),
            self.reads(operands, "index_addr", index_bytes, when=index_bytes > 0),
        ]

    def revisits(self, operands: Operands[np.ndarray], machine: Kea1) -> list[Revisit]:
        m, n = operands["m_inner"] * operands["m_outer"], operands["n"]
        activations, weights, scales, _, indices = (
            touch.run * touch.inner[0] * touch.outer[0] * touch.reads for touch in self.footprint(operands, machine)
        )
        of_activations, of_weights, of_sums = self._visits(m, _kept(operands), n, machine)
        windows = m * nbytes(_terms(operands), operands["a_type"])
        weights_again = weights * (of_weights - 1)
        in_spm_w = operands["w_space"] == Space.SPM_W
        sums_again = m * n * WORD_BYTES * (of_sums - 1)
        return [
            Revisit(Space.SPM_A, windows * of_activations - activations + weights_again * ~in_spm_w, 0),
            Revisit(Space.SPM_W, weights_again * in_spm_w + (scales + indices) * (of_weights - 1), 0),
            Revisit(Space.ACC, sums_again, sums_again),
        ]

    def macs(self, code: Code, machine: Kea1, entry_pc: int) -> np.ndarray:
        operands = code.of(self).operands
        return operands["m_inner"] * operands["m_outer"] * _kept(operands) * operands["n"]

    def picojoules(self, operands: Operands[np.ndarray], macs: np.ndarray, table: EnergyTable) -> np.ndarray:
        each_kind = zip(*(operands[name].tolist() for name in ("kept", "block", "a_type")), strict=True)
        selecting = [table.selector(Pattern(kept, block), TYPES[code].bits).pj for kept, block, code in each_kind]
        return self._mac_picojoules(operands, macs, _kept(operands), table) + macs * np.array(selecting)

    def execute(self, operands: Operands[int], storage: Storage) -> None:
        _, stored, scales, sums, indices = self.footprint(operands, storage.machine)
        n, terms, pattern = operands["n"], _terms(operands), Pattern(operands["kept"], operands["block"])
        codes = self._codes(operands, storage, stored, _kept(operands))
        is_kept = np.ones((1, 1), bool)
        if pattern.is_sparse:
            at = kept_terms(storage.run(indices), n, terms, pattern, operands["block_start"]).T, np.arange(n)
            dense, marks = np.zeros((terms + 1, n), codes.dtype), np.zeros((terms + 1, n), bool)
            dense[at], marks[at] = codes, True
            codes, is_kept = dense[:terms], marks[:terms]
        with np.errstate(all="ignore"):  # the hardware overflows in silence too
            weights = np.where(is_kept, self._widened(operands, storage, codes, scales), 0)
            self._add_products(operands, storage, _windows(operands, storage), weights, sums)


class _WeightStationary(FoldedProduct):
    """As GEMM, with the kept weights in the cells. Their indices come through the weight port too."""

    dataflow = "ws"

    def faults(self, columns: Columns, machine: Kea1) -> Iterator[Fault]:
        yield from super().faults(columns, machine)
        if not machine.mxu.sparsity:
            yield Fault(int(columns.pcs[0]), "needs an array for sparse weights. Run with --set mxu.sparsity=true.")
        for field in ("outer_taps", "inner_dilation"):
            yield from columns.first_fault(field, columns.operands[field] > 1, "a row's pixels must be adjacent.")

    def cycles_of(self, m: Ints, kept: Ints, n: Ints, formats: Operands[Ints], machine: Kea1) -> Ints:
        cols = machine.mxu.cols
        row_bytes = nbytes(cols, formats["w_type"]) + ceil_div(cols * _index_bits(formats["block"]), 8)
        return stationary_weight_cycles(_in_turns(m, formats, machine), kept, n, row_bytes, formats, machine)

    def _visits(self, m: np.ndarray, kept: np.ndarray, n: np.ndarray, machine: Kea1) -> tuple[np.ndarray | int, ...]:
        return ceil_div(n, machine.mxu.cols), 1, ceil_div(kept, machine.mxu.rows)


class _InputStationary(FoldedProduct):
    """A fold first shifts its activations in, a row of cells a cycle. Then the weights of each output pass them."""

    dataflow = "is"

    def cycles_of(self, m: Ints, kept: Ints, n: Ints, formats: Operands[Ints], machine: Kea1) -> Ints:
        mxu = machine.mxu
        folds = ceil_div(kept, mxu.rows) * ceil_div(m, mxu.cols)
        return _fold_cycles(folds, n, mxu.rows, formats, machine)

    def _visits(self, m: np.ndarray, kept: np.ndarray, n: np.ndarray, machine: Kea1) -> tuple[np.ndarray | int, ...]:
        return 1, ceil_div(m, machine.mxu.cols), ceil_div(kept, machine.mxu.rows)


class _OutputStationary(FoldedProduct):
    """Each cell adds up one sum, a term a cycle. The sums shift out into ACC under the next fold."""

    dataflow = "os"

    def cycles_of(self, m: Ints, kept: Ints, n: Ints, formats: Operands[Ints], machine: Kea1) -> Ints:
        mxu = machine.mxu
        folds = ceil_div(m, mxu.rows) * ceil_div(n, mxu.cols)
        return _fold_cycles(folds, kept, 0, formats, machine)

    def _visits(self, m: np.ndarray, kept: np.ndarray, n: np.ndarray, machine: Kea1) -> tuple[np.ndarray | int, ...]:
        return ceil_div(n, machine.mxu.cols), ceil_div(m, machine.mxu.rows), 1


def _fold_cycles(folds: Ints, streamed: Ints, preloading: int, formats: Operands[Ints], machine: Kea1) -> Ints:
    """Operands enter skewed, so the last reaches the far corner of the array `rows + cols - 2` cycles late."""
    mxu = machine.mxu
    rounds, around = ceil_div(folds, mxu.arrays), preloading + mxu.rows + mxu.cols - 2
    streaming = fields.slowed(_in_turns(streamed, formats, machine), formats["a_type"], machine)
    period = streaming + around
    if mxu.overlaps_folds:  # what stays in the cells still takes a cycle a row to shift in or out
        period = larger(streaming, streaming * 0 + mxu.rows)
    return mxu.setup_cycles + (rounds - 1) * period + streaming + around


def _in_turns(streamed: Ints, formats: Operands[Ints], machine: Kea1) -> Ints:
    """With int4 activations, a cell does several steps at once."""
    return ceil_div(streamed, 1 + (formats["a_type"] == _INT4) * (machine.mxu.int4_speedup - 1))


def _span(operands: Operands[Ints], axis: str) -> Ints:
    steps, taps = operands[f"m_{axis}"] - 1, operands[f"{axis}_taps"] - 1
    return steps * operands[f"{axis}_step"] + taps * operands[f"{axis}_dilation"] + 1


def _terms(operands: Operands[Ints]) -> Ints:
    return operands["k"] * operands["inner_taps"] * operands["outer_taps"]


def _kept(operands: Operands[Ints]) -> Ints:
    """As `Pattern.kept_of`, for columns too."""
    terms, kept, block = _terms(operands), operands["kept"], operands["block"]
    head = smaller(terms, -operands["block_start"] % block)
    return smaller(head, kept) + (terms - head) // block * kept + smaller((terms - head) % block, kept)


def _index_bits(block: Ints) -> Ints:
    """As `Pattern.index_bits`, for columns too."""
    bits = block * 0
    for power in range(MOST_BLOCK.bit_length()):
        bits = bits + (block > 2**power)
    return bits


def _pattern_faults(columns: Columns, machine: Kea1) -> Iterator[Fault]:
    kept, block = columns.operands["kept"], columns.operands["block"]
    is_sparse = (kept >= 1) & (kept < block) & (block <= MOST_BLOCK)
    reason = f"it must be more than kept, and at most {MOST_BLOCK}. Dense weights have 1 for both."
    yield from columns.first_fault("block", ~is_sparse & ((kept > 1) | (block > 1)), reason)
    by_term = is_sparse & (columns.operands["w_layout"] == 0)
    yield from columns.first_fault("block", by_term, "sparse weights lie by output. Write w_layout=nk.")
    for pattern in sorted(set(map(Pattern, kept[is_sparse].tolist(), block[is_sparse].tolist()))):
        if machine.sparse_form(pattern) != pattern:
            reason = f"the array of {machine.name} does not take {pattern} weights. Set mxu.sparsity={pattern}."
            yield from columns.first_fault("block", (kept == pattern.kept) & (block == pattern.block), reason)


def _windows(operands: Operands[int], storage: Storage) -> np.ndarray:
    """The activations, with an axis for each of the rows' two loops, for each of the taps' two, and for the terms."""
    dtype, k = TYPES[operands["a_type"]], operands["k"]
    rows, taps = [], []
    for axis in reversed(_AXES):
        stride = operands[f"a_{axis}_stride"]
        rows.append((operands[f"m_{axis}"], operands[f"{axis}_step"] * stride))
        taps.append((operands[f"{axis}_taps"], operands[f"{axis}_dilation"] * stride))
    place = storage, operands["a_space"], operands["a_addr"]
    if dtype is DType.INT4:
        return unpack_int4(fields.elements(*place, DType.INT8, *rows, *taps, (dtype.nbytes(k), 1)), k)
    return fields.elements(*place, dtype, *rows, *taps, (k, dtype.nbytes(1)))


GEMM_WS = _WeightStationary("GEMM_WS", opcode=0x29)
GEMM_OS = _OutputStationary("GEMM_OS", opcode=0x2A)
GEMM_IS = _InputStationary("GEMM_IS", opcode=0x2B)
BY_DATAFLOW = {op.dataflow: op for op in (GEMM_WS, GEMM_OS, GEMM_IS)}

"""GEMM: the array steps through the weight tiles of a whole product by itself.

It does what a LOAD_W and a MATMUL for each tile would do, in the same cycles: while rows stream past one bank, the
weight port fills the other. The port widens int4, int8 and FP8 weights as it carries them.
"""

from collections.abc import Iterator

import numpy as np

from archsim.config.energy import EnergyTable
from archsim.config.kea1 import WORD_BYTES, Kea1
from archsim.isa.kea1.arithmetic import Ints, ceil_div, unpack_int4
from archsim.isa.kea1.code import Code
from archsim.isa.kea1.fields import Number, Operands, Space
from archsim.isa.kea1.op import Columns, Fault, GeneralOp, Revisit, Unit, WideOp
from archsim.isa.kea1.storage import Storage, Touch
from archsim.units.general import operands as fields
from archsim.units.general.operands import TYPES, either, elements, nbytes
from archsim.units.mxu import ARRAY, WEIGHT_PORT, other_dataflow
from archsim.workloads.dtypes import DType

_STORED_WEIGHTS = (DType.INT4, DType.INT8, DType.FLOAT8, DType.BFLOAT16)


def stationary_weight_cycles(
    rows: Ints, k: Ints, n: Ints, row_bytes: Ints, operands: Operands[Ints], machine: Kea1
) -> Ints:
    """The port carries whole rows of the array, of `row_bytes`, however few columns are used.

    A first tile has nothing to load under, unless this goes on from the product before it.
    """
    mxu = machine.mxu

    def load_cycles(k_rows: Ints) -> Ints:
        return mxu.load_setup_cycles + ceil_div(k_rows * row_bytes, mxu.load_bytes_per_cycle)

    def one_tile(k_rows: Ints, own_rows: Ints) -> Ints:
        streaming = mxu.setup_cycles + fields.slowed(own_rows, operands["a_type"], machine)
        loading = load_cycles(k_rows)
        return fields.larger(loading, streaming) if mxu.banks > 1 else loading + streaming

    whole_tiles = (k - 1) // mxu.rows
    last_rows = k - whole_tiles * mxu.rows
    all_rows = last_rows * 0 + mxu.rows
    first_rows = either(whole_tiles > 0, all_rows, last_rows)
    exposed = either(operands["acc_mode"], 0, load_cycles(first_rows)) if mxu.banks > 1 else 0
    across = ceil_div(n, mxu.cols)
    on_one_array = across * (whole_tiles * one_tile(all_rows, rows) + one_tile(last_rows, rows))
    if mxu.arrays == 1:
        return exposed + on_one_array
    # The arrays take a tile each, round after round. They share out the rows of the tiles that are left over.
    tiles = across * (whole_tiles + 1)
    left_over = tiles % mxu.arrays
    rounds = ceil_div(on_one_array, tiles) * (tiles // mxu.arrays)
    return exposed + rounds + (left_over > 0) * one_tile(first_rows, ceil_div(rows * left_over, mxu.arrays))


class Product(WideOp):
    """Multiplies `m_outer` by `m_inner` rows of `k` activations by `k` by `n` weights, into ACC.

    Weights lie as `w_layout` says: `kn` has a run of n for each k, and `nk` the reverse, `w_stride` bytes apart.
    With a `group` above 0, weight (k, n) is multiplied by scale (n, (group_start + k) // group), of `a_type`.
    """

    units = (Unit.MXU,)
    fields: tuple[Number, ...] = (
        fields.count("m_inner"), fields.count("m_outer"), fields.count("k"), fields.count("n"),
        *fields.place("a", Space.SPM_A), fields.dtype("a_type"), fields.number("a_zp"),
        fields.number("a_inner_stride"), fields.number("a_outer_stride"),
        *fields.place("w", Space.SPM_A, Space.SPM_W), fields.dtype("w_type"), fields.number("w_zp"),
        fields.choice("w_layout", "kn", "nk"), fields.number("w_stride"),
        fields.number("group", least=0), fields.number("group_start", least=0),
        fields.address("scale_addr", Space.SPM_W),
        fields.address("acc_addr", Space.ACC), fields.number("acc_inner_stride"), fields.number("acc_outer_stride"),
        fields.choice("acc_mode", "overwrite", "accumulate"),
    )  # fmt: skip

    def faults(self, columns: Columns, machine: Kea1) -> Iterator[Fault]:
        yield from self._type_faults(columns, machine)
        too_many = columns.operands["m_inner"] * columns.operands["m_outer"] > machine.mxu.max_rows
        yield from columns.first_fault("m_inner", too_many, f"the most rows are {machine.mxu.max_rows}. Split it.")

    def _type_faults(self, columns: Columns, machine: Kea1) -> Iterator[Fault]:
        operands = columns.operands
        yield from fields.other_types(columns, "a_type", list(machine.mxu.rates), "Set the array's rate for it.")
        yield from fields.other_types(columns, "w_type", _STORED_WEIGHTS)
        floats_on_integers = fields.is_float(operands["w_type"]) > fields.is_float(operands["a_type"])
        yield from columns.first_fault("w_type", floats_on_integers, "integer rows need integer weights. Convert them.")
        if not machine.mxu.unpacks:
            widens = (operands["w_type"] != operands["a_type"]) | (operands["group"] > 0)
            yield from columns.first_fault("w_type", widens, "this array does not unpack weights. Set mxu.unpacks.")

    def holds(self, operands: Operands[Ints]) -> tuple[int, int]:
        return ARRAY, WEIGHT_PORT

    def depth(self, machine: Kea1) -> int:
        return machine.mxu.pipeline_depth

    def _scales(self, operands: Operands[Ints], terms: Ints) -> Touch[Ints]:
        groups = ceil_div(operands["group_start"] + terms, operands["group"] + (operands["group"] == 0))
        size = nbytes(operands["n"] * groups, operands["a_type"])
        return self.reads(operands, "scale_addr", size, when=operands["group"] > 0)

    @staticmethod
    def _mac_picojoules(
        operands: Operands[np.ndarray], macs: np.ndarray, stored_terms: np.ndarray, table: EnergyTable
    ) -> np.ndarray:
        a_mac = np.array([table.mac_of(dtype).pj + table.pe_registers.pj for dtype in TYPES])[operands["a_type"]]
        scaled_weights = stored_terms * operands["n"] * (operands["group"] > 0)
        return (macs + scaled_weights) * a_mac

    @staticmethod
    def _codes(operands: Operands[int], storage: Storage, stored: Touch[int], stored_terms: int) -> np.ndarray:
        """The weights as they are stored, by term and output."""
        stored_type, by_output = TYPES[operands["w_type"]], operands["w_layout"]
        [runs] = storage.view(stored)
        if stored_type is DType.INT4:
            codes = unpack_int4(runs, stored_terms if by_output else operands["n"])
        else:
            codes = np.ascontiguousarray(runs).view(stored_type.numpy)
        return codes.T if by_output else codes

    @staticmethod
    def _widened(operands: Operands[int], storage: Storage, codes: np.ndarray, scales: Touch[int]) -> np.ndarray:
        """In the type in which they are multiplied."""
        dtype, (terms, n) = TYPES[operands["a_type"]], codes.shape
        if dtype is DType.INT4:  # such rows go faster, but meet weights of either width
            dtype = DType.INT8
        if group := operands["group"]:
            by_output = storage.run(scales).view(dtype.numpy).reshape(n, -1).astype(np.float32)
            codes = codes.astype(np.float32) * by_output.T[(operands["group_start"] + np.arange(terms)) // group]
        return fields.widened(storage, codes if codes.dtype == dtype.numpy else dtype.cast(codes), operands["w_zp"])

    @staticmethod
    def _add_products(
        operands: Operands[int], storage: Storage, activations: np.ndarray, weights: np.ndarray, sums: Touch[int]
    ) -> None:
        products = fields.widened(storage, activations, operands["a_zp"]).reshape(-1, len(weights)) @ weights
        where = sums.base, sums.outer, sums.inner, (operands["n"], 1)
        fields.add_to_acc(storage, TYPES[operands["a_type"]], products, operands["acc_mode"], *where)


class _Gemm(Product, GeneralOp):
    """With the weights in the cells."""

    def faults(self, columns: Columns, machine: Kea1) -> Iterator[Fault]:
        yield from other_dataflow(columns, "ws", machine)
        yield from super().faults(columns, machine)

    def cycles(self, operands: Operands[Ints], machine: Kea1) -> Ints:
        rows, row_bytes = operands["m_inner"] * operands["m_outer"], nbytes(machine.mxu.cols, operands["w_type"])
        return stationary_weight_cycles(rows, operands["k"], operands["n"], row_bytes, operands, machine)

    def footprint(self, operands: Operands[Ints], machine: Kea1) -> list[Touch[Ints]]:
        inner, outer, k, n = operands["m_inner"], operands["m_outer"], operands["k"], operands["n"]
        in_a = (inner, operands["a_inner_stride"]), (outer, operands["a_outer_stride"])
        in_acc = (inner, operands["acc_inner_stride"]), (outer, operands["acc_outer_stride"])
        weight_run = nbytes(either(operands["w_layout"], k, n), operands["w_type"])
        weight_runs = either(operands["w_layout"], n, k), operands["w_stride"]
        return [
            self.reads(operands, "a_addr", nbytes(k, operands["a_type"]), *in_a),
            self.reads(operands, "w_addr", weight_run, weight_runs),
            self._scales(operands, k),
            self.writes(operands, "acc_addr", n, *in_acc, adds=operands["acc_mode"]),
        ]

    def revisits(self, operands: Operands[np.ndarray], machine: Kea1) -> list[Revisit]:
        """Every further column of tiles reads the activations again, and every further row of them the sums."""
        rows, k, n = operands["m_inner"] * operands["m_outer"], operands["k"], operands["n"]
        activations = rows * nbytes(k, operands["a_type"]) * (ceil_div(n, machine.mxu.cols) - 1)
        sums = rows * n * WORD_BYTES * (ceil_div(k, machine.mxu.rows) - 1)
        return [Revisit(Space.SPM_A, activations, 0), Revisit(Space.ACC, sums, sums)]

    def macs(self, code: Code, machine: Kea1, entry_pc: int) -> np.ndarray:
        operands = code.of(self).operands
        return operands["m_inner"] * operands["m_outer"] * operands["k"] * operands["n"]

    def picojoules(self, operands: Operands[np.ndarray], macs: np.ndarray, table: EnergyTable) -> np.ndarray:
        return self._mac_picojoules(operands, macs, operands["k"], table)

    def execute(self, operands: Operands[int], storage: Storage) -> None:
        rows, stored, scales, sums = self.footprint(operands, storage.machine)
        dtype, k = TYPES[operands["a_type"]], operands["k"]
        activations = elements(storage, rows.space, rows.base, dtype, rows.outer, rows.inner, (k, dtype.nbytes(1)))
        with np.errstate(all="ignore"):  # the hardware overflows in silence too
            weights = self._widened(operands, storage, self._codes(operands, storage, stored, k), scales)
            self._add_products(operands, storage, activations, weights, sums)


GEMM = _Gemm("GEMM", opcode=0x28)

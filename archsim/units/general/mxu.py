"""GEMM: the array steps through the weight tiles of a whole product by itself.

It does what a LOAD_W and a MATMUL for each tile would do, in the same cycles: while rows stream past one bank, the
weight port fills the other. The port widens int4, int8 and FP8 weights as it carries them.
"""

from collections.abc import Iterator

import numpy as np

from archsim.config.energy import EnergyTable
from archsim.config.kea1 import WORD_BYTES, Kea1
from archsim.isa.kea1.arithmetic import Ints, ceil_div
from archsim.isa.kea1.code import Code
from archsim.isa.kea1.fields import Operands, Space
from archsim.isa.kea1.op import Columns, Fault, GeneralOp, Revisit, Unit
from archsim.isa.kea1.storage import Storage, Touch
from archsim.units.general import operands as fields
from archsim.units.general.operands import TYPES, either, elements, nbytes
from archsim.units.mxu import ARRAY, WEIGHT_PORT
from archsim.workloads.dtypes import DType

_STORED_WEIGHTS = (DType.INT4, DType.INT8, DType.FLOAT8, DType.BFLOAT16)


def tile_load_cycles(k_rows: Ints, weight_type: Ints, machine: Kea1) -> Ints:
    """The port carries whole rows of the array, however few columns are used."""
    mxu = machine.mxu
    return mxu.load_setup_cycles + ceil_div(k_rows * nbytes(mxu.cols, weight_type), mxu.load_bytes_per_cycle)


class _Gemm(GeneralOp):
    """Multiplies `m_outer` by `m_inner` rows of `k` activations by `k` by `n` weights, into ACC.

    Weights lie as `w_layout` says: `kn` has a run of n for each k, and `nk` the reverse, `w_stride` bytes apart.
    With a `group` above 0, weight (k, n) is multiplied by scale (n, (group_start + k) // group), of `a_type`.
    """

    units = (Unit.MXU,)
    fields = (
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
        operands = columns.operands
        yield from fields.other_types(columns, "a_type", list(machine.mxu.rates), "Set the array's rate for it.")
        yield from fields.other_types(columns, "w_type", _STORED_WEIGHTS)
        floats_on_integers = fields.is_float(operands["w_type"]) > fields.is_float(operands["a_type"])
        yield from columns.first_fault("w_type", floats_on_integers, "integer rows need integer weights. Convert them.")
        if not machine.mxu.unpacks:
            widens = (operands["w_type"] != operands["a_type"]) | (operands["group"] > 0)
            yield from columns.first_fault("w_type", widens, "this array does not unpack weights. Set mxu.unpacks.")
        too_many = operands["m_inner"] * operands["m_outer"] > machine.mxu.max_rows
        yield from columns.first_fault("m_inner", too_many, f"the most rows are {machine.mxu.max_rows}. Split it.")

    def holds(self, operands: Operands[Ints]) -> tuple[int, int]:
        return ARRAY, WEIGHT_PORT

    def cycles(self, operands: Operands[Ints], machine: Kea1) -> Ints:
        """A first tile has nothing to load under, unless this goes on from the product before it."""
        mxu, k, weight_type = machine.mxu, operands["k"], operands["w_type"]
        rows = operands["m_inner"] * operands["m_outer"]

        def one_tile(k_rows: Ints, own_rows: Ints) -> Ints:
            streaming = mxu.setup_cycles + fields.slowed(own_rows, operands["a_type"], machine)
            loading = tile_load_cycles(k_rows, weight_type, machine)
            return fields.larger(loading, streaming) if mxu.banks > 1 else loading + streaming

        whole_tiles = (k - 1) // mxu.rows
        last_rows = k - whole_tiles * mxu.rows
        all_rows = last_rows * 0 + mxu.rows
        first_rows = either(whole_tiles > 0, all_rows, last_rows)
        first_load = tile_load_cycles(first_rows, weight_type, machine)
        exposed = either(operands["acc_mode"], 0, first_load) if mxu.banks > 1 else 0
        across = ceil_div(operands["n"], mxu.cols)
        on_one_array = across * (whole_tiles * one_tile(all_rows, rows) + one_tile(last_rows, rows))
        if mxu.arrays == 1:
            return exposed + on_one_array
        # The arrays take a tile each, round after round. They share out the rows of the tiles that are left over.
        tiles = across * (whole_tiles + 1)
        left_over = tiles % mxu.arrays
        rounds = ceil_div(on_one_array, tiles) * (tiles // mxu.arrays)
        return exposed + rounds + (left_over > 0) * one_tile(first_rows, ceil_div(rows * left_over, mxu.arrays))

    def depth(self, machine: Kea1) -> int:
        return machine.mxu.pipeline_depth

    def footprint(self, operands: Operands[Ints], machine: Kea1) -> list[Touch[Ints]]:
        inner, outer, k, n = operands["m_inner"], operands["m_outer"], operands["k"], operands["n"]
        in_a = (inner, operands["a_inner_stride"]), (outer, operands["a_outer_stride"])
        in_acc = (inner, operands["acc_inner_stride"]), (outer, operands["acc_outer_stride"])
        weight_run = nbytes(either(operands["w_layout"], k, n), operands["w_type"])
        weight_runs = either(operands["w_layout"], n, k), operands["w_stride"]
        scales = nbytes(n * _groups(operands), operands["a_type"])
        return [
            self.reads(operands, "a_addr", nbytes(k, operands["a_type"]), *in_a),
            self.reads(operands, "w_addr", weight_run, weight_runs),
            self.reads(operands, "scale_addr", scales, when=operands["group"] > 0),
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
        a_mac = np.array([table.mac_of(dtype).pj + table.pe_registers.pj for dtype in TYPES])[operands["a_type"]]
        scaled_weights = operands["k"] * operands["n"] * (operands["group"] > 0)
        return (macs + scaled_weights) * a_mac

    def execute(self, operands: Operands[int], storage: Storage) -> None:
        rows, _, _, sums = self.footprint(operands, storage.machine)
        dtype, k, n = TYPES[operands["a_type"]], operands["k"], operands["n"]
        activations = elements(storage, rows.space, rows.base, dtype, rows.outer, rows.inner, (k, dtype.nbytes(1)))
        with np.errstate(all="ignore"):  # the hardware overflows in silence too
            factors = fields.widened(storage, activations, operands["a_zp"]).reshape(-1, k)
            products = factors @ self._weights(operands, storage)
            fields.add_to_acc(storage, dtype, products, operands["acc_mode"], sums.base, sums.outer, sums.inner, (n, 1))

    def _weights(self, operands: Operands[int], storage: Storage) -> np.ndarray:
        """As [k, n], in the type in which they are multiplied."""
        _, stored, scales, _ = self.footprint(operands, storage.machine)
        dtype, stored_type, k, n = TYPES[operands["a_type"]], TYPES[operands["w_type"]], operands["k"], operands["n"]
        [runs] = storage.view(stored)
        if stored_type is DType.INT4:  # the low half of a byte comes first
            weights = np.stack([(runs << 4) >> 4, runs >> 4], axis=-1).reshape(len(runs), -1)
        else:
            weights = np.ascontiguousarray(runs).view(stored_type.numpy)
        weights = weights[:, :k].T if operands["w_layout"] else weights[:, :n]
        if group := operands["group"]:
            by_output = storage.run(scales).view(dtype.numpy).reshape(n, -1).astype(np.float32)
            weights = weights.astype(np.float32) * by_output.T[(operands["group_start"] + np.arange(k)) // group]
        return fields.widened(
            storage, weights if weights.dtype == dtype.numpy else dtype.cast(weights), operands["w_zp"]
        )


def _groups(operands: Operands[Ints]) -> Ints:
    """How many scales each output has."""
    return ceil_div(operands["group_start"] + operands["k"], operands["group"] + (operands["group"] == 0))


GEMM = _Gemm("GEMM", opcode=0x28)

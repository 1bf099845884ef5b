"""The matrix unit: a weight-stationary array of `mxu.rows` by `mxu.cols` cells.

    SPM_W ──▶ weight port ──▶ bank 0, bank 1      LOAD_W holds the weight port and one bank
                                   │
    SPM_A ──── a row a cycle ──▶ array ──▶ ACC    MATMUL holds the array and one bank

So one bank can be loaded while the array multiplies by the other. units/arrays.py has the other kinds of array.
"""

from collections.abc import Iterator

import numpy as np

from archsim.config.energy import EnergyTable
from archsim.config.kea1 import Kea1
from archsim.isa.kea1.arithmetic import Ints, ceil_div
from archsim.isa.kea1.code import Code
from archsim.isa.kea1.fields import I32, U8, U16, U32, Address, Bytes, Count, Flag, Operands, Space, Words
from archsim.isa.kea1.op import DATAPATH, Columns, Fault, Op, Unit
from archsim.isa.kea1.storage import Storage, Touch
from archsim.units.operands import acc_address, acc_mode, chosen, dtype_flag, granule, packed_bytes, unpacked
from archsim.units.unit import ComputeUnit

# The unit's resources. Bank b is FIRST_BANK + b.
ARRAY, WEIGHT_PORT, FIRST_BANK = DATAPATH, 1, 2


def _bank(bit: int) -> Flag:
    return Flag("bank", bit=bit, spellings=("0", "1"), below="mxu.banks")


def _granule_of_weights(operands: Operands[np.ndarray], machine: Kea1) -> np.ndarray:
    return packed_bytes(machine.granule, operands)


def other_dataflow(columns: Columns, dataflow: str, machine: Kea1) -> Iterator[Fault]:
    if machine.mxu.dataflow != dataflow:
        cause = f"is for an array of dataflow {dataflow}, and that of {machine.name} is {machine.mxu.dataflow}"
        yield Fault(int(columns.pcs[0]), f"{cause}. Compile it again, or run with --set mxu.dataflow={dataflow}.")


class _LoadWeights(Op):
    """Fills a bank with a tile of `k_rows` by `n_cols` weights, and the rest of it with zeros."""

    units = (Unit.MXU,)
    fields = (
        Address("w_addr", U32, at=4, space=Space.SPM_W, multiple_of=_granule_of_weights),
        Bytes("w_row_stride", I32, at=8, least=0, multiple_of=_granule_of_weights),
        Count("k_rows", U8, at=12, at_most="mxu.rows"),
        Count("n_cols", U8, at=13, at_most="mxu.cols"),
        _bank(bit=1),
        dtype_flag(bit=0),
    )

    def faults(self, columns: Columns, machine: Kea1) -> Iterator[Fault]:
        return other_dataflow(columns, "ws", machine)

    def holds(self, operands: Operands[Ints]) -> tuple[int, Ints]:
        return WEIGHT_PORT, FIRST_BANK + operands["bank"]

    def cycles(self, operands: Operands[Ints], machine: Kea1) -> Ints:
        """The port carries whole rows of the array, however few columns are used."""
        mxu = machine.mxu
        tile_bytes = operands["k_rows"] * packed_bytes(mxu.cols, operands)
        return mxu.load_setup_cycles + ceil_div(tile_bytes, mxu.load_bytes_per_cycle)

    def footprint(self, operands: Operands[Ints], machine: Kea1) -> list[Touch[Ints]]:
        rows = operands["k_rows"], operands["w_row_stride"]
        return [self.reads(operands, "w_addr", packed_bytes(operands["n_cols"], operands), rows)]

    def execute(self, operands: Operands[int], storage: Storage) -> None:
        [tile] = self.footprint(operands, storage.machine)
        rows, cols = operands["k_rows"], operands["n_cols"]
        bank = storage.weight_banks[operands["bank"]]
        bank[:] = 0
        bank[:rows, :cols] = unpacked(storage.view(tile), cols, operands)


class _Matmul(Op):
    """Multiplies `m_outer` by `m_inner` rows of activations by a bank. Each gives a row of sums in ACC."""

    units = (Unit.MXU,)
    fields = (
        Address("a_addr", U32, at=4, space=Space.SPM_A),
        Bytes("a_inner_stride", I32, at=16),
        Bytes("a_outer_stride", I32, at=20),
        Count("m_inner", U16, at=12),
        Count("m_outer", U16, at=14),
        acc_address(at=8),
        Words("acc_inner_stride", I32, at=24, multiple_of=granule),
        Words("acc_outer_stride", I32, at=28, multiple_of=granule),
        _bank(bit=2),
        acc_mode(bit=0),
        dtype_flag(bit=1),
    )

    def faults(self, columns: Columns, machine: Kea1) -> Iterator[Fault]:
        yield from other_dataflow(columns, "ws", machine)
        rows, most = columns.operands["m_inner"] * columns.operands["m_outer"], machine.mxu.max_rows
        for index in np.flatnonzero(rows > most)[:1]:
            yield Fault(int(columns.pcs[index]), f"has {rows[index]} rows, but the most is {most}. Split it in two.")

    def holds(self, operands: Operands[Ints]) -> tuple[int, Ints]:
        return ARRAY, FIRST_BANK + operands["bank"]

    def cycles(self, operands: Operands[Ints], machine: Kea1) -> Ints:
        mxu = machine.mxu
        rows_a_cycle = chosen((1, mxu.int4_speedup), operands["dtype"])
        return mxu.setup_cycles + operands["m_outer"] * ceil_div(operands["m_inner"], rows_a_cycle)

    def depth(self, machine: Kea1) -> int:
        return machine.mxu.pipeline_depth

    def footprint(self, operands: Operands[Ints], machine: Kea1) -> list[Touch[Ints]]:
        """Rows are as wide as the array, whatever the size of the tile in the bank."""
        inner, outer = operands["m_inner"], operands["m_outer"]
        in_a = (inner, operands["a_inner_stride"]), (outer, operands["a_outer_stride"])
        in_acc = (inner, operands["acc_inner_stride"]), (outer, operands["acc_outer_stride"])
        return [
            self.reads(operands, "a_addr", packed_bytes(machine.mxu.rows, operands), *in_a),
            self.writes(operands, "acc_addr", machine.mxu.cols, *in_acc, adds=operands["acc_mode"]),
        ]

    def macs(self, code: Code, machine: Kea1, entry_pc: int) -> np.ndarray:
        """Only the cells that hold a weight count."""
        operands = code.of(self).operands
        return operands["m_inner"] * operands["m_outer"] * weights_in_bank(code, machine, entry_pc)

    def picojoules(self, operands: Operands[np.ndarray], macs: np.ndarray, table: EnergyTable) -> np.ndarray:
        a_mac = np.where(operands["dtype"], table.mac_of("int4").pj, table.mac.pj)
        return macs * (a_mac + table.pe_registers.pj)

    def execute(self, operands: Operands[int], storage: Storage) -> None:
        activations, sums = self.footprint(operands, storage.machine)
        bank = storage.weight_banks[operands["bank"]]
        rows = unpacked(storage.view(activations), len(bank), operands)
        products = rows.astype(bank.dtype).reshape(-1, len(bank)) @ bank
        storage.store(sums, products.astype(np.int32))


LOAD_W = _LoadWeights("LOAD_W", opcode=0x20)
MATMUL = _Matmul("MATMUL", opcode=0x21)


class Mxu(ComputeUnit):
    """Its process, `run`, starts these in order, each once the resources that it holds are free."""

    instructions = (LOAD_W, MATMUL)

    @property
    def width(self) -> float:
        return self.machine.mxu.cells * max(self.machine.mxu.rates.values())


def weights_in_bank(code: Code, machine: Kea1, entry_pc: int) -> np.ndarray:
    """For each MATMUL, the size of the tile that was last loaded into its bank, or 0 if none was."""
    loads, matmuls = code.of(LOAD_W), code.of(MATMUL)
    tile_sizes = loads.operands["k_rows"] * loads.operands["n_cols"]
    found = np.zeros(len(matmuls.pcs), np.int64)
    for bank in range(machine.mxu.banks):
        fills = (loads.operands["bank"] == bank) & (loads.pcs >= entry_pc)
        uses = matmuls.operands["bank"] == bank
        fills_so_far = np.searchsorted(loads.pcs[fills], matmuls.pcs[uses])
        size_after_fills = np.r_[0, tile_sizes[fills]]
        found[uses] = size_after_fills[fills_so_far]
    return found

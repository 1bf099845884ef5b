"""One class is all that an instruction needs. This file defines one that KEA-1 lacks, on 16-bit elements."""

import pickle
import struct

import numpy as np
import pytest

from archsim import InputError
from archsim.isa.kea1.assembly import assemble, disassemble
from archsim.isa.kea1.fields import I32, U8, U32, Address, Bytes, Count, Space
from archsim.isa.kea1.keaf import read_keaf, write_keaf
from archsim.isa.kea1.validate import validate
from archsim.machines.kea1.system import simulate
from archsim.machines.kea1.values import inspect
from archsim.units.instruction_set import OPS
from archsim.units.operands import bytes_of
from archsim.units.vpu import LaneOp
from archsim.workloads.dtypes import DType
from programs import held_and_retired, instruction, load, output, picojoules, program, store


class Negate(LaneOp):
    fields = (
        Address("addr", U32, at=4, space=Space.SPM_A),
        Count("rows", U8, at=8),
        Count("row_elems", U32, at=12),
        Bytes("row_stride", I32, at=16),
    )

    def elements(self, operands):
        return operands["rows"] * operands["row_elems"]

    def pj_an_element(self, table):
        return table.add.pj

    def footprint(self, operands, machine):
        run, rows = bytes_of(operands["row_elems"], DType.INT16), (operands["rows"], operands["row_stride"])
        return [self.reads(operands, "addr", run, rows), self.writes(operands, "addr", run, rows)]

    def execute(self, operands, storage):
        source, destination = self.footprint(operands, storage.machine)
        storage.store(destination, (-storage.view(source).view(np.int16)).view(np.int8))


VNEG = Negate("VNEG", opcode=0x4F)
TWO_ROWS = instruction(VNEG, rows=2, row_elems=24, row_stride=64)


def test_it_is_timed(kea1):
    assert held_and_retired(kea1, TWO_ROWS) == (4 + 3, 4 + 3 + 8)


def test_it_is_given_energy(kea1):
    found = picojoules(kea1, TWO_ROWS)

    assert (found["VPU"], found["SPM_A"]) == pytest.approx((48 * 0.1, 6 * (39.3 + 36.0)))


@pytest.mark.parametrize(("address", "races"), [(47, 1), (48, 0), (64 + 47, 1)])
def test_it_is_checked_for_races(kea1, address, races):
    made = program(TWO_ROWS, store(address, 1))

    assert len(inspect(made, kea1, simulate(made, kea1))[0]) == races


def test_it_is_executed(kea1):
    every_other = instruction(VNEG, rows=2, row_stride=4)

    values = output(kea1, load(0, 6), every_other, store(0, 6), constants=struct.pack("<3h", 300, 7, -1000))

    assert struct.unpack("<3h", struct.pack("6b", *values[:6])) == (-300, 7, 1000)


def test_it_is_validated(kea1):
    with pytest.raises(InputError, match="VPU VNEG at pc 0 touches SPM_A from 262143 to 262144"):
        validate(program(instruction(VNEG, addr=2**18 - 1)), kea1)


def test_it_has_text_and_words_which_kea1_itself_refuses():
    made = program(TWO_ROWS)
    text, binary = disassemble(made), write_keaf(made)

    assert "VPU   VNEG    addr=a:0, rows=2, row_elems=24, row_stride=64" in text
    assert assemble(text, [*OPS, VNEG], made.map).code.instructions()[0] == TWO_ROWS
    assert read_keaf(binary, [*OPS, VNEG], "f.keaf").code.instructions()[0] == TWO_ROWS
    with pytest.raises(InputError, match="the bytes at pc 0"):
        read_keaf(binary, OPS, "f.keaf")


def test_the_width_of_a_field_limits_only_the_words(kea1):
    wide = instruction(VNEG, rows=320, row_stride=2)

    validate(program(wide), kea1)
    assert held_and_retired(kea1, wide) == (4 + 20, 4 + 20 + 8)
    with pytest.raises(OverflowError, match="VNEG cannot encode rows=320"):
        program(wide).code.to_bytes()
    assert read_keaf(write_keaf(program(wide)), [*OPS, VNEG], "f.keaf").code.instructions()[0] == wide


def test_every_instruction_has_its_own_opcode_and_survives_a_pickle():
    assert len({op.opcode for op in OPS}) == len(OPS) == 14
    assert pickle.loads(pickle.dumps(OPS)) == OPS

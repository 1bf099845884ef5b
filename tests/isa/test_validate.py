import re
from dataclasses import replace

import pytest

from archsim import InputError
from archsim.config.loader import load_machine
from archsim.isa.kea1.code import Code
from archsim.isa.kea1.op import Unit
from archsim.isa.kea1.validate import validate
from archsim.units import instruction_set as isa
from programs import fill, instruction, load, nop, program, signal, store, wait

INT4_CLAMP = {"dtype": 1, "clamp_lo": -8}


@pytest.mark.parametrize(
    ("op", "field", "last_valid", "first_invalid", "others"),
    [
        (isa.LOAD_W, "k_rows", 16, 17, {}),
        (isa.LOAD_W, "n_cols", 1, 0, {}),
        (isa.LOAD_W, "w_addr", 16, 8, {}),
        (isa.LOAD_W, "w_addr", 8, 4, {"dtype": 1}),
        (isa.LOAD_W, "w_row_stride", 0, -16, {"w_addr": 1024}),
        (isa.MATMUL, "m_outer", 32, 33, {"m_inner": 64}),
        (isa.MATMUL, "acc_addr", 32_752, 32_768, {}),
        (isa.MATMUL, "a_addr", 2**18 - 16, 2**18 - 15, {}),
        (isa.MATMUL, "a_inner_stride", -8, -9, {"a_addr": 8, "m_inner": 2}),
        (isa.MATMUL, "acc_inner_stride", 16, 8, {}),
        (isa.DWCONV, "channels", 4096, 4112, {}),
        (isa.DWCONV, "channels", 32, 24, {}),
        (isa.VQUANT, "qparam_addr", 4, 2, {}),
        (isa.VQUANT, "clamp_hi", 7, 8, INT4_CLAMP),
        (isa.VADD, "clamp_hi", 5, 4, {"clamp_lo": 5}),
        (isa.VPOOL, "kh", 32, 33, {}),
        (isa.VPOOL, "stride_w", 8, 9, {}),
        (isa.VCOPY, "rows", 2, 2**32 - 1, {"dst_row_stride": 2**17}),
        (isa.SIGNAL, "event", 31, 32, {}),
        (isa.DMA_LD, "n1", 1, 2, {"spm_s1": 0}),
        (isa.DMA_ST, "n2", 1, 2, {"spm_s2": 4}),
        (isa.DMA_LD, "dram_addr", 2**20 - 1, 2**20 + 1, {"len0": 64}),
    ],
)
def test_each_limit(kea1, op, field, last_valid, first_invalid, others):
    validate(program(instruction(op, **others, **{field: last_valid})), kea1)

    with pytest.raises(InputError, match=f"{op.name} at pc 0"):
        validate(program(instruction(op, **others, **{field: first_invalid})), kea1)


@pytest.mark.parametrize(
    ("made", "message"),
    [
        (program(instruction(isa.MATMUL, Unit.VPU)), "cannot run there. Use MXU."),
        (program(wait(Unit.MXU), signal(Unit.VPU)), "Rule D"),
        (program(instruction(isa.HALT)), "HALT at pc 0 is not last"),
        (replace(program(), code=Code.from_instructions([fill(0, 1)])), "has no HALT"),
        (program(*[nop(Unit.CTRL, 0)] * 32_768), "32,769 instructions, but IMEM holds 32,768"),
        (program().annotated(array=(8, 8)), "compiled for a 8x8 array"),
    ],
)
def test_rules_of_a_whole_program(kea1, made, message):
    with pytest.raises(InputError, match=re.escape(message)):
        validate(made, kea1)


def test_limits_follow_the_machine(kea1):
    tall = program(instruction(isa.LOAD_W, k_rows=24, w_addr=4), store(0, 1), load(0, 1, Unit.DMA1))

    validate(tall, load_machine(kea1, {"mxu.rows": 24, "mxu.cols": 20}))
    with pytest.raises(InputError, match=r"(?s)k_rows=24.*raise mxu.rows.*multiple of 16.*Use DMA0"):
        validate(tall, load_machine(kea1, {"dma.engines": 1}))


def test_one_program_is_judged_afresh_on_each_machine(kea1):
    last_row = program(instruction(isa.MATMUL, a_addr=2**18 - 16))
    validate(last_row, kea1)

    with pytest.raises(InputError, match="touches SPM_A"):
        validate(last_row, load_machine("kea1", {"mxu.rows": 32}))

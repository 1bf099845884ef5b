"""The MXU. Every figure is worked out from KEA-1's specification."""

import struct

import pytest

from archsim.config.loader import load_machine
from archsim.units import instruction_set as isa
from programs import (
    MXU,
    UNSCALED,
    held_and_retired,
    instruction,
    load,
    nop,
    output,
    picojoules,
    starts,
    store,
)


def matmul(rows, **given):
    return instruction(isa.MATMUL, m_inner=rows, **given)


@pytest.mark.parametrize(
    ("given", "cycles"),
    [
        ({"k_rows": 16}, 2 + 8),  # 256 bytes at 32 a cycle
        ({"k_rows": 5}, 2 + 3),  # 80 bytes
        ({"k_rows": 5, "n_cols": 1}, 2 + 3),  # rows are carried whole
        ({"k_rows": 5, "dtype": 1}, 2 + 2),  # 40 bytes
    ],
)
def test_a_load_takes_the_weight_port_and_has_no_pipeline(kea1, given, cycles):
    assert held_and_retired(kea1, instruction(isa.LOAD_W, **given)) == (cycles, cycles)


@pytest.mark.parametrize(
    ("given", "cycles"),
    [
        ({"m_inner": 1}, 4 + 1),
        ({"m_inner": 7, "m_outer": 3}, 4 + 21),
        ({"m_inner": 7, "m_outer": 3, "dtype": 1}, 4 + 3 * 4),  # two rows a cycle, paired within the inner loop
    ],
)
def test_a_matmul_takes_a_row_a_cycle_and_retires_32_later(kea1, given, cycles):
    assert held_and_retired(kea1, instruction(isa.MATMUL, **given)) == (cycles, cycles + 32)


def test_cycles_follow_the_size_of_the_array():
    wide = load_machine("kea1", {"mxu.rows": 32, "mxu.cols": 64, "mxu.load_bytes_per_cycle": 48})

    assert held_and_retired(wide, instruction(isa.LOAD_W, k_rows=32)) == (2 + 43, 2 + 43)  # 2,048 bytes
    assert held_and_retired(wide, matmul(10)) == (14, 46)


@pytest.mark.parametrize(("bank", "start"), [(1, 2), (0, 1 + 4 + 100)])
def test_only_the_other_bank_loads_during_a_matmul(kea1, bank, start):
    assert starts(kea1, matmul(100), instruction(isa.LOAD_W, bank=bank))[1] == start


@pytest.mark.parametrize(("bank", "start"), [(1, 2), (0, 1 + 2 + 8)])
def test_a_matmul_waits_only_for_its_own_bank(kea1, bank, start):
    assert starts(kea1, instruction(isa.LOAD_W), matmul(1, bank=bank))[1] == start


def test_there_is_one_array_and_one_weight_port_for_both_banks(kea1):
    assert starts(kea1, matmul(10), matmul(10, bank=1)) == [1, 1 + 14]
    assert starts(kea1, instruction(isa.LOAD_W), instruction(isa.LOAD_W, bank=1)) == [1, 1 + 10]


def test_a_nop_holds_only_the_array(kea1):
    assert starts(kea1, nop(MXU, 50), instruction(isa.LOAD_W), matmul(1)) == [1, 2, 51]


def test_energy_counts_the_weights_in_each_matmuls_own_bank(kea1):
    tiles = instruction(isa.LOAD_W, k_rows=3, n_cols=5), instruction(isa.LOAD_W, k_rows=2, n_cols=2, bank=1)

    found = picojoules(kea1, *tiles, matmul(10), matmul(7, bank=1))

    assert found["MXU"] == pytest.approx((10 * 15 + 7 * 4) * (0.3 + 0.43))


@pytest.mark.parametrize(("acc_mode", "sums"), [(0, [-9, -10, 0]), (1, [7 - 9, 10 - 10, 0])])
def test_rows_that_share_an_address_add_up_or_the_last_wins(kea1, acc_mode, sums):
    rows = struct.pack("2b14x2b14x", 1, 2, 3, -4)
    weights = struct.pack("3b13x3b13x", 1, 2, 9, 3, 4, 9)  # the third column is not loaded
    values = output(
        kea1,
        load(0, 32),
        load(0, 224, spm_space=1, dram_addr=32),
        instruction(isa.LOAD_W, k_rows=2, n_cols=2, w_row_stride=16),
        matmul(2, a_inner_stride=16, acc_mode=acc_mode),
        instruction(isa.VQUANT, qparam_addr=32, out_addr=64),
        store(64, 16),
        constants=rows + weights + UNSCALED * 16,
    )

    assert values[:3] == sums  # the rows give (7, 10) and (-9, -10)


def test_int4_has_the_even_element_in_the_low_nibble(kea1):
    constants = bytes([0xE3]).ljust(16, b"\0") + bytes([0x21, *[0] * 7, 0x0F]).ljust(16, b"\0") + UNSCALED * 16
    values = output(
        kea1,
        load(0, 16),
        load(0, 208, spm_space=1, dram_addr=16),
        instruction(isa.LOAD_W, k_rows=2, w_row_stride=8, dtype=1),
        instruction(isa.MATMUL, dtype=1),
        instruction(isa.VQUANT, qparam_addr=16, out_addr=64, clamp_lo=-8, clamp_hi=7, dtype=1),
        store(64, 8),
        constants=constants,
    )

    assert values[:2] == [0x65, 0]  # (3, -2) times ((1, 2), (-1, 0)) is (5, 6)

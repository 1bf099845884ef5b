"""The VPU. Every figure is worked out from KEA-1's specification."""

import struct

import pytest

from archsim.config.loader import load_machine
from archsim.units import instruction_set as isa
from programs import (
    fill,
    held_and_retired,
    instruction,
    load,
    output,
    picojoules,
    starts,
    store,
)

POOL = instruction(isa.VPOOL, out_h=2, out_w=3, channels=5, kh=3, kw=2)  # reads 180 elements


@pytest.mark.parametrize(
    ("one", "cycles"),
    [
        (instruction(isa.VQUANT, num_pixels=7, channels=32), 4 + 14),
        (instruction(isa.VQUANT, num_pixels=7, channels=32, dtype=1), 4 + 14),  # lanes count elements, not bytes
        (instruction(isa.VADD, num_elems=32), 4 + 2),
        (instruction(isa.VADD, num_elems=33), 4 + 3),
        (POOL, 4 + 12),
        (instruction(isa.VCOPY, rows=3, row_bytes=33), 4 + 3 * 2),  # each row rounds up by itself
        (fill(0, 320), 4 + 10),
    ],
)
def test_16_elements_or_32_bytes_a_cycle_and_retiring_8_later(kea1, one, cycles):
    assert held_and_retired(kea1, one) == (cycles, cycles + 8)


def test_lanes_and_copying_have_their_own_widths():
    machine = load_machine("kea1", {"vpu.lanes": 64, "vpu.copy_bytes_per_cycle": 8})

    assert starts(machine, POOL, fill(0, 100), POOL) == [1, 1 + (4 + 3), 8 + (4 + 13)]


@pytest.mark.parametrize(
    ("one", "expected"),
    [
        (instruction(isa.VQUANT, num_pixels=7), 7 * 16 * (3.1 + 0.1)),
        (instruction(isa.VADD, num_elems=10), 10 * 3 * (3.1 + 0.1)),
        (POOL, 180 * 0.1),
        (fill(0, 320), 0),
    ],
)
def test_energy_of_the_lanes(kea1, one, expected):
    assert picojoules(kea1, one)["VPU"] == pytest.approx(expected)


def test_a_fill_reads_nothing(kea1):
    assert picojoules(kea1, fill(0, 320))["SPM_A"] == pytest.approx(20 * 36.0)


def test_an_add_rescales_each_input_and_clamps(kea1):
    # A multiplier of 2**30 halves. Inputs are raised by 2**20 first, so a counts once and b a half.
    record = struct.pack("<3i3bx3bx", 2**30, 2**30, 2**30, 0, 1, 18, 1, -2, 5)
    values = output(
        kea1,
        load(0, 6),
        load(0, 20, spm_space=1, dram_addr=6),
        instruction(isa.VADD, b_addr=3, num_elems=3, clamp_hi=100),
        store(0, 3),
        constants=struct.pack("6b", 11, -9, 120, 2, -7, 0) + record,
    )

    assert values[:3] == [10 + 2 + 5, -13 + 5, 100]  # -12.5 rounds away from zero


def test_a_maximum_takes_only_its_window(kea1):
    pool = instruction(isa.VPOOL, out_addr=16, channels=1, out_w=2, kh=2, kw=2, stride_w=3, in_row_stride=5)
    image = struct.pack("10b", -4, -3, 99, 1, 7, -2, -5, 99, 2, 3)

    assert output(kea1, load(0, 10), pool, store(16, 2), constants=image)[:2] == [-2, 7]


def test_an_average_rounds_half_away_from_zero(kea1):
    pool = instruction(isa.VPOOL, mode=1, out_addr=16, channels=2, kw=2)

    assert output(kea1, load(0, 4), pool, store(16, 2), constants=struct.pack("4b", 1, -1, 2, -2))[:2] == [2, -2]


def test_a_copy_reads_what_its_earlier_rows_wrote(kea1):
    ripple = instruction(isa.VCOPY, dst_addr=1, rows=4, src_row_stride=1, dst_row_stride=1)

    assert output(kea1, fill(0, 8, 0), fill(0, 1, 7), ripple, store(0, 6))[:6] == [7, 7, 7, 7, 7, 0]

"""The DWU. Every figure is worked out from KEA-1's specification."""

import numpy as np
import pytest

from archsim.config.loader import load_machine
from archsim.units import instruction_set as isa
from programs import (
    UNSCALED,
    held_and_retired,
    instruction,
    load,
    output,
    picojoules,
    store,
)


@pytest.mark.parametrize(
    ("given", "cycles"),
    [
        ({}, 8 + 2),  # 9 MACs a lane, at 8 a cycle
        ({"out_h": 2, "out_w": 4}, 8 + 9),
        ({"out_h": 2, "out_w": 4, "stride": 1}, 8 + 9),  # a stride of 2 costs nothing
        ({"out_w": 3, "kernel": 1}, 8 + 10),  # 75 MACs a lane with a 5x5 kernel
        ({"out_w": 3, "channels": 48}, 8 + 3 * 4),  # each pass of 27 MACs rounds up by itself
    ],
)
def test_each_lane_does_eight_macs_a_cycle_and_retires_12_later(kea1, given, cycles):
    assert held_and_retired(kea1, instruction(isa.DWCONV, **given)) == (cycles, cycles + 12)


def test_cycles_follow_the_size_of_the_unit():
    machine = load_machine("kea1", {"dwu.lanes": 32, "dwu.macs_per_lane": 3})

    held, _ = held_and_retired(machine, instruction(isa.DWCONV, out_w=5, channels=48))

    assert held == 8 + 2 * 15


def test_energy_of_the_macs_and_of_the_memories(kea1):
    found = picojoules(kea1, instruction(isa.DWCONV, out_h=2, out_w=3, stride=1, a_pix_stride=16, a_row_stride=112))

    assert found["DWU"] == pytest.approx(6 * 9 * 16 * 0.3)
    assert found["SPM_A"] == pytest.approx(5 * 7 * 39.3)  # pixels of 16 bytes
    assert found["SPM_W"] == pytest.approx(9 * 39.3)
    assert found["ACC"] == pytest.approx(6 * 16 * 4.8)


@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2)])
def test_values_equal_the_sum_written_out(kea1, kernel, stride):
    random = np.random.default_rng(0)
    image, taps = random.integers(-2, 3, (7, 7, 16), np.int8), random.integers(-1, 2, (kernel, kernel, 16), np.int8)
    shape = {"out_h": 2, "out_w": 2, "a_row_stride": 7 * 16, "a_pix_stride": 16}
    values = output(
        kea1,
        load(0, image.size),
        load(0, 192 + taps.size, spm_space=1, dram_addr=image.size),
        instruction(isa.DWCONV, w_addr=192, kernel=kernel == 5, stride=stride == 2, **shape),
        instruction(isa.VQUANT, num_pixels=4, acc_pix_stride=16, out_pix_stride=16),
        store(0, 64),
        constants=image.tobytes() + UNSCALED * 16 + taps.tobytes(),
    )

    assert values[:64] == [
        sum(image[y * stride + i, x * stride + j, c] * taps[i, j, c] for i, j in np.ndindex(kernel, kernel))
        for y, x, c in np.ndindex(2, 2, 16)
    ]

"""SIGNAL and WAIT. Every figure is worked out from KEA-1's specification."""

import pytest

from archsim.machines.kea1.system import simulate
from archsim.units import instruction_set as isa
from programs import (
    DMA0,
    DWU,
    MXU,
    VPU,
    instruction,
    nop,
    program,
    signal,
    starts,
    wait,
)


def test_signal_waits_for_the_pipeline_to_drain(kea1):
    retired = 1 + (4 + 8) + 32  # start, occupancy, depth
    assert starts(kea1, instruction(isa.MATMUL, m_inner=8), signal(MXU), wait(VPU)) == [1, retired, retired]


def test_a_wait_does_not_wait_for_its_own_unit(kea1):
    assert starts(kea1, signal(DWU), nop(VPU, 100), wait(VPU)) == [1, 2, 3]


def test_counts_add_up_and_a_wait_takes_its_threshold(kea1):
    every_ten_cycles = [nop(DWU, 9), signal(DWU, inc=2)] * 3  # gives in cycles 10, 20 and 30

    assert starts(kea1, *every_ten_cycles, *[wait(VPU, threshold=n) for n in (3, 1, 1)])[-3:] == [20, 21, 30]


def test_a_waiter_that_cannot_pass_holds_back_no_other(kea1):
    gifts = nop(DMA0, 20), signal(DMA0), nop(DMA0, 20), signal(DMA0, inc=2)

    assert starts(kea1, *gifts, wait(MXU, threshold=2), wait(VPU))[-2:] == [42, 21]


def test_waiters_are_served_by_unit_and_not_by_arrival(kea1):
    order = nop(DMA0, 20), signal(DMA0), nop(DMA0, 20), signal(DMA0), wait(VPU), wait(MXU)
    assert starts(kea1, *order)[-2:] == [42, 21]


@pytest.mark.parametrize(("second", "status"), [(0, "ok"), (1, "fault")])
def test_a_count_past_int32_is_a_fault(kea1, second, status):
    assert simulate(program(signal(MXU, inc=2**31 - 1), signal(VPU, inc=second)), kea1).status == status

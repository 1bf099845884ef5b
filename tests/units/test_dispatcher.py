"""The dispatcher and its queues. Every figure is worked out from KEA-1's specification."""

import pytest

from archsim.machines.kea1.system import simulate
from programs import (
    CTRL,
    DMA0,
    DWU,
    MXU,
    VPU,
    nop,
    program,
    signal,
    starts,
    wait,
)


def test_one_instruction_a_cycle_which_starts_in_the_next(kea1):
    assert starts(kea1, nop(MXU, 9), nop(DWU, 9), nop(VPU, 9)) == [1, 2, 3]


@pytest.mark.parametrize(("cycles", "next_dispatch"), [(0, 1), (1, 1), (7, 7)])
def test_its_own_nop_delays_dispatch(kea1, cycles, next_dispatch):
    assert starts(kea1, nop(CTRL, cycles), nop(VPU, 1)) == [0, next_dispatch + 1]


def test_its_own_wait_blocks_dispatch(kea1):
    assert starts(kea1, nop(VPU, 20), signal(VPU), wait(CTRL), nop(MXU, 1)) == [1, 21, 21, 23]


def test_the_head_counts_among_the_sixteen_queue_entries(kea1):
    def stalls(queued):
        return simulate(program(nop(VPU, 100), *[nop(VPU, 0)] * queued), kea1).counters["dispatch_stall"]

    assert (stalls(16), stalls(17)) == (0, 101 - 17)


def test_units_see_a_ctrl_signal_one_cycle_late(kea1):
    late = program(nop(DMA0, 20), signal(DMA0), wait(VPU), nop(VPU, 50), signal(CTRL))
    assert simulate(late, kea1).ticks == 56

"""The DMA engines. Every figure is worked out from KEA-1's specification."""

import pytest

from archsim.config.loader import load_machine
from archsim.machines.kea1.system import simulate
from archsim.reports import metrics
from archsim.units import instruction_set as isa
from programs import (
    DMA0,
    DMA1,
    held_and_retired,
    instruction,
    load,
    nop,
    output,
    picojoules,
    program,
    signal,
    starts,
    store,
    wait,
)


@pytest.mark.parametrize(
    ("one", "cycles"),
    [
        (load(0, 16), 16 + 2 + 1),
        (load(0, 17), 16 + 2 + 2),
        (store(0, 1600, DMA1), 16 + 2 + 100),
        (load(0, 5, n1=3, n2=4, spm_s1=5, spm_s2=15), 16 + 2 * 12 + 4),  # the 60 bytes move as one stream
    ],
)
def test_set_up_for_each_run_and_then_16_bytes_a_cycle(kea1, one, cycles):
    assert held_and_retired(kea1, one) == (cycles, cycles)


@pytest.mark.parametrize(("engine", "port", "data_cycles"), [(16, 64, 20), (64, 32, 10), (64, 64, 5)])
def test_the_narrower_of_engine_and_port_decides(engine, port, data_cycles):
    machine = load_machine("kea1", {"dma.bytes_per_cycle": engine, "dram.bytes_per_cycle": port})

    assert starts(machine, load(0, 320), signal(DMA0)) == [1, 1 + 18 + data_cycles]


def test_engines_share_the_port(kea1):
    timeline = simulate(program(load(0, 100), load(512, 20, DMA1)), kea1)

    ends = {resource.name: states["busy"]["end"].tolist() for resource, states in timeline.spans.items()}
    port = next(resource for resource in timeline.spans if resource.role == "port")
    assert (ends["DMA0"], ends["DMA1"], metrics.states(timeline, port)["busy"]) == ([27], [23], 8)


def test_a_wait_and_a_trace_pass_during_a_transfer_but_a_nop_does_not(kea1):
    behind = wait(DMA0, threshold=0), instruction(isa.TRACE, DMA0), nop(DMA0, 5), load(0, 1)

    assert starts(kea1, load(0, 160), *behind) == [1, 2, 3, 1 + 18 + 10, 29 + 5]


def test_energy_is_that_of_the_bytes_on_both_sides(kea1):
    found = picojoules(kea1, load(0, 160, spm_space=1), store(0, 32))

    assert found["DRAM"] == pytest.approx(192 * 8 * 8)
    assert (found["SPM_W"], found["SPM_A"]) == pytest.approx((10 * 36.0, 2 * 39.3))


def test_strides_may_be_negative_and_a_source_may_repeat(kea1):
    backwards_twice = load(0, 2, dram_addr=4, n1=3, dram_s1=-2, spm_s1=2, n2=2, dram_s2=0, spm_s2=6)

    assert output(kea1, backwards_twice, store(0, 12), constants=bytes(range(6)))[:12] == [4, 5, 2, 3, 0, 1] * 2


def test_the_later_of_two_overlapping_runs_wins(kea1):
    overlapping = load(0, 3, n1=2, dram_s1=3, spm_s1=2)

    assert output(kea1, overlapping, store(0, 5), constants=bytes(range(1, 7)))[:5] == [1, 2, 4, 5, 6]

"""A loop of laps that each take 10 ticks and read 100 bytes, between a start of 5 ticks and an end of 7."""

import pytest

from archsim.kernel.laps import UnsteadyError, in_lap, lengthened
from archsim.kernel.timeline import BUSY, Resource, Timeline, spans

UNIT, PORT = Resource("DMA", "unit", 1), Resource("DRAM", "port", 16)
LAYERS = [0, in_lap(1, 1), in_lap(1, 2), in_lap(1, 3), 1]


def sample(second_lap=10, on_the_port=(0, 100, 100, 100, 100)):
    edges = [0, 5, 15, 25, 25 + second_lap, 32 + second_lap]
    work = spans(edges[:-1], edges[1:], layer=LAYERS, read_bytes=[0, 100, 100, 100, 100])
    tables = {UNIT: {BUSY: work}, PORT: {BUSY: spans(edges[:-1], edges[1:], read_bytes=on_the_port)}}
    return Timeline(edges[-1], tables, energy={"DRAM": dict.fromkeys(LAYERS, 1.0)}, critical={"DMA": work})


def test_the_measured_pair_stands_for_the_laps_that_are_left_out():
    whole = lengthened(sample(), [50.5])

    assert whole.ticks == 5 + 10 + 101 * 10 + 7
    for resource in (UNIT, PORT):
        assert whole.spans[resource][BUSY]["read_bytes"].sum() == 103 * 100
    assert whole.energy == {"DRAM": {0: 1, 1: 103}}
    assert whole.critical["DMA"]["layer"].tolist() == [0, 1, 1, 1, 1]
    assert whole.critical["DMA"]["end"][-1] == whole.ticks


def test_laps_of_different_lengths_stand_for_nothing():
    with pytest.raises(UnsteadyError):
        lengthened(sample(second_lap=11), [50])


def test_laps_that_live_on_earlier_loads_stand_for_nothing():
    with pytest.raises(UnsteadyError):
        lengthened(sample(on_the_port=(300, 100, 0, 0, 0)), [50])

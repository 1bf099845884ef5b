import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from simpy import Environment

from archsim.config.loader import load_machine
from archsim.isa.xdna2 import Dispatch, DispatchList, Listing
from archsim.isa.xdna2_ops import Op
from archsim.machines.xdna2.system import simulate
from archsim.memory.fifo_port import FifoPort
from archsim.units.column import Column, Pace


@pytest.mark.parametrize(
    ("buffers", "compute", "ended"),
    [
        (2, 0, (3 * 21, 0)),
        (2, 1, (3 * 21 + 11, 11)),  # only the last chunk's compute shows
        (2, 5, (21 + 3 * 51, 3 * 51)),  # only the first chunk's fetch shows
        (1, 5, (3 * (21 + 51), 3 * 51)),
    ],
)
def test_a_second_buffer_hides_the_shorter_of_fetching_and_computing(buffers, compute, ended):
    """Three chunks of 10 bytes. Each step takes its bytes times its pace, and one tick more."""
    env = Environment()
    column = Column(env, FifoPort(), chunk_bytes=10, buffers=buffers)

    env.run(env.process(column.run(30, Pace(fabric=1, channel=2, compute=compute))))

    assert column.ended == ended


@settings(max_examples=40)
@given(st.integers(10**6, 10**7), st.integers(0, 4 * 10**9), st.integers(1, 8))
def test_an_op_takes_about_the_longest_of_fabric_channels_and_compute(size, macs, columns):
    op = Op(kind="move", bytes=size, macs=macs, columns=columns)
    program = DispatchList(Listing(dispatches=[Dispatch(image="a", ops=[op])]), "test")

    seconds = simulate(program, load_machine("xdna2")).ticks / 1e12 - 115e-6

    longest = max(size / 47e9, size / (columns * 14.4e9), macs / (columns * 4 * 128 * 1.8e9))
    assert longest <= seconds <= longest * (1.001 + 2 * 16_384 * columns / size)

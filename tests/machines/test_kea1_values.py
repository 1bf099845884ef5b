import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from archsim.isa.kea1 import arithmetic
from archsim.isa.kea1.op import Unit
from archsim.machines.kea1.system import simulate
from archsim.machines.kea1.values import execute
from programs import fill, nop, program, signal, store, wait

int32s = st.one_of(st.integers(-(2**31), 2**31 - 1), st.sampled_from([-(2**31), 2**31 - 1, 0]))


def wrapped(value):
    return (value + 2**31) % 2**32 - 2**31


@given(int32s, int32s, int32s, st.integers(-31, 31))
def test_requantisation_equals_its_definition_in_python_integers(total, bias, multiplier, shift):
    product = wrapped(wrapped(total + bias) << max(-shift, 0)) * multiplier
    nudged = product + (2**30 if product >= 0 else 1 - 2**30)
    high = min(abs(nudged) // 2**31 * (1 if nudged >= 0 else -1), 2**31 - 1)
    expected = high if shift <= 0 else (abs(high) + 2 ** (shift - 1)) // 2**shift * (1 if high >= 0 else -1)

    columns = (np.array([each], np.int32) for each in (total, bias, multiplier, shift))
    assert arithmetic.requantise(*columns).tolist() == [expected]


def test_values_follow_time_where_a_later_signal_releases_a_wait(kea1):
    made = program(nop(Unit.MXU, 500), signal(Unit.MXU), wait(Unit.DMA0), store(0, 1), fill(0, 1, 9), signal(Unit.VPU))

    assert execute(made, kea1, simulate(made, kea1), {})["out"][0] == 9

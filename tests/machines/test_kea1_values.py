import struct

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from archsim.isa.kea1 import arithmetic
from archsim.isa.kea1.op import Unit
from archsim.machines.kea1.system import simulate
from archsim.machines.kea1.values import execute
from archsim.units import instruction_set as isa
from programs import fill, instruction, load, nop, program, signal, store, wait

int32s = st.one_of(st.integers(-(2**31), 2**31 - 1), st.sampled_from([-(2**31), 2**31 - 1, 0]))


def output(machine, *instructions, constants=b""):
    """Runs the instructions strictly one after another."""
    units = [unit for unit, _, _ in instructions]
    stream = []
    for each, unit, following in zip(instructions, units, [*units[1:], Unit.CTRL], strict=True):
        stream += [each, signal(unit, unit), wait(Unit.CTRL, unit)] if unit != following else [each]
    made = program(*stream, constants=constants)
    return execute(made, machine, simulate(made, machine), {})["out"].tolist()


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


def test_int4_has_the_even_element_in_the_low_nibble(kea1):
    identity = struct.pack("<3i", 0, 2**30, -1) * 16
    constants = bytes([0xE3]).ljust(16, b"\0") + bytes([0x21, *[0] * 7, 0x0F]).ljust(16, b"\0") + identity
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


def test_a_copy_reads_what_its_earlier_rows_wrote(kea1):
    ripple = instruction(isa.VCOPY, dst_addr=1, rows=4, src_row_stride=1, dst_row_stride=1)

    assert output(kea1, fill(0, 8, 0), fill(0, 1, 7), ripple, store(0, 6))[:6] == [7, 7, 7, 7, 7, 0]


def test_an_average_rounds_half_away_from_zero(kea1):
    pool = instruction(isa.VPOOL, mode=1, out_addr=16, channels=2, kw=2)

    assert output(kea1, load(0, 4), pool, store(16, 2), constants=struct.pack("4b", 1, -1, 2, -2))[:2] == [2, -2]


def test_values_follow_time_where_a_later_signal_releases_a_wait(kea1):
    made = program(nop(Unit.MXU, 500), signal(Unit.MXU), wait(Unit.DMA0), store(0, 1), fill(0, 1, 9), signal(Unit.VPU))

    assert execute(made, kea1, simulate(made, kea1), {})["out"][0] == 9

import contextlib
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from archsim import InputError
from archsim.isa.kea1.keaf import read_keaf, write_keaf
from archsim.units.instruction_set import OPS
from reference import SAMPLE

WHOLE = (SAMPLE / "exec_000.keaf").read_bytes()
TABLE_AT = struct.unpack_from("<Q", WHOLE, 24)[0]


def without_checksums(data):
    data = bytearray(data)
    for at in (40, *range(TABLE_AT + 32, len(data), 40)):
        data[at : at + 4] = bytes(4)
    return data


def test_a_reference_file_is_written_back_byte_for_byte():
    assert write_keaf(read_keaf(WHOLE, OPS, "f.keaf")) == WHOLE


@given(st.integers(0, len(WHOLE) - 1))
def test_any_truncation_is_named(length):
    with pytest.raises(InputError, match=r"f.keaf: the file is truncated"):
        read_keaf(WHOLE[:length], OPS, "f.keaf")


@given(st.integers(0, len(WHOLE) - 1), st.integers(0, 7))
def test_any_flipped_bit_is_refused(at, bit):
    damaged = bytearray(WHOLE)
    damaged[at] ^= 1 << bit

    with pytest.raises(InputError, match=r"^f.keaf: "):
        read_keaf(bytes(damaged), OPS, "f.keaf")


@settings(max_examples=400)
@given(st.one_of(st.integers(0, 1400), st.integers(TABLE_AT - 200, len(WHOLE) - 1)), st.integers(0, 255))
def test_without_checksums_damage_is_refused_or_kept_faithfully(at, value):
    damaged = without_checksums(WHOLE)
    damaged[at] = value

    with contextlib.suppress(InputError):
        made = read_keaf(bytes(damaged), OPS, "f.keaf")
        assert read_keaf(write_keaf(made), OPS, "g.keaf").code.instructions() == made.code.instructions()


def test_unknown_sections_are_skipped():
    data = without_checksums(WHOLE) + struct.pack("<IIQQIII4x", 99, 0, 64, 8, 0, 0, 0)
    struct.pack_into("<QI", data, 12, len(data), 5)

    assert write_keaf(read_keaf(bytes(data), OPS, "f.keaf")) == WHOLE


def test_a_reserved_bit_in_an_instruction_is_refused():
    data = without_checksums(WHOLE)
    data[64 + 2] |= 0x80

    with pytest.raises(InputError, match="the bytes at pc 0"):
        read_keaf(bytes(data), OPS, "f.keaf")

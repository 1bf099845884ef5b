"""GEMM_OS, GEMM_IS and GEMM_WS, on KEA-1 with an array of 8 rows and 16 columns."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from archsim import InputError
from archsim.config.loader import load_machine
from archsim.config.sparsity import Pattern
from archsim.isa.kea1.validate import validate
from archsim.machines.kea1.system import simulate
from archsim.machines.kea1.values import inspect
from archsim.units import instruction_set as isa
from archsim.units.arrays import GEMM_IS, GEMM_OS, GEMM_WS
from archsim.units.general import GEMM
from archsim.units.sparse_weights import compress, kept_terms
from programs import UNSCALED, general, held_and_retired, instruction, load, output, picojoules, program, store

SHAPE = {"m_inner": 10, "m_outer": 2, "k": 40, "n": 20, "w_layout": "nk"}
TWO_OF_FOUR = {"kept": 2, "block": 4}


def machine_for(op, **mxu):
    keys = {"rows": 8, "dataflow": op.dataflow, "sparsity": True} | mxu
    return load_machine("kea1", {f"mxu.{key}": value for key, value in keys.items()})


@pytest.mark.parametrize(
    ("op", "fields", "mxu", "cycles"),
    [
        # 20 rows and 20 outputs are 3 by 2 folds. Each takes its 40 terms, and 8 + 16 - 2 to cross the array.
        (GEMM_OS, {}, {}, 4 + 6 * (40 + 22)),
        (GEMM_OS, {"inner_taps": 3, "outer_taps": 2}, {}, 4 + 6 * (240 + 22)),
        (GEMM_OS, TWO_OF_FOUR, {}, 4 + 6 * (20 + 22)),
        (GEMM_OS, TWO_OF_FOUR | {"block_start": 3}, {}, 4 + 6 * (1 + 9 * 2 + 2 + 22)),  # 1 term, 9 blocks, 3 terms
        (GEMM_OS, {"a_type": "int4", "w_type": "int4"}, {}, 4 + 6 * (20 + 22)),
        (GEMM_OS, {}, {"overlaps_folds": True}, 4 + 6 * 40 + 22),
        (GEMM_OS, {"k": 3}, {"overlaps_folds": True}, 4 + 5 * 8 + 3 + 22),  # the sums take 8 cycles to leave
        # 40 terms and 20 rows are 5 by 2 folds. Each takes 8 to load, its 20 outputs, and 22 to cross the array.
        (GEMM_IS, {}, {}, 4 + 10 * (8 + 20 + 22)),
        (GEMM_IS, {"kept": 1, "block": 4}, {}, 4 + 2 * 2 * (8 + 20 + 22)),
        (GEMM_IS, {}, {"overlaps_folds": True}, 4 + 8 + 10 * 20 + 22),
        # The 20 kept terms are tiles of 8, 8 and 4, for each of 2 widths. A row is 16 weights and 4 bytes of
        # indices, so a tile of 8 loads in 2 + 160 / 32 cycles, and one of 4 in 2 + 3.
        (GEMM_WS, TWO_OF_FOUR, {}, 7 + 6 * (4 + 20)),
        (GEMM_WS, TWO_OF_FOUR | {"m_inner": 1, "m_outer": 1}, {}, 7 + 2 * (7 + 7 + 5)),
        (GEMM_WS, TWO_OF_FOUR, {"banks": 1}, 2 * (7 + 7 + 5) + 6 * (4 + 20)),
    ],
    ids=str,
)
def test_cycles(op, fields, mxu, cycles):
    assert held_and_retired(machine_for(op, **mxu), general(op, **SHAPE | fields)) == (cycles, cycles + 32)


def test_several_arrays_share_the_folds_and_a_slow_format_streams_longer():
    machine = load_machine("edge", {"mxu.rows": 8, "mxu.cols": 16, "mxu.arrays": 4, "mxu.dataflow": "os"})

    held, _ = held_and_retired(machine, general(GEMM_OS, **SHAPE, a_type="bfloat16", w_type="bfloat16"))

    assert held == 4 + 2 * (2 * 40 + 22)  # 6 folds take two rounds


def sums_of(op, a, w, **fields):
    """The first two sums of each of two rows, which lie 16 words apart."""
    a, w = (np.int8(each).tobytes().ljust(64, b"\0") for each in (a, w))
    loads = load(0, 64), load(0, 64 + 16 * len(UNSCALED), spm_space=1, dram_addr=64)
    product = general(op, m_inner=2, n=2, w_space="SPM_W", acc_inner_stride=16, **fields)
    drain = instruction(isa.VQUANT, num_pixels=2, acc_pix_stride=16, out_pix_stride=16, qparam_addr=64, out_addr=512)
    stored = output(machine_for(op), *loads, product, drain, store(512, 32), constants=a + w + 16 * UNSCALED)
    return [stored[0:2], stored[16:18]]


@pytest.mark.parametrize("op", [GEMM_OS, GEMM_IS])
def test_windows_step_and_their_taps_are_dilated(op):
    image = [*range(1, 6), *range(11, 16)]  # two rows of five pixels
    window = {"inner_taps": 2, "inner_step": 2, "inner_dilation": 2, "outer_taps": 2}
    weights = [1, 1, 1, 1, 1, -1, 2, 0]

    sums = sums_of(op, image, weights, **window, a_inner_stride=1, a_outer_stride=5, w_layout="nk", w_stride=4)

    assert sums == [[1 + 3 + 11 + 13, 1 - 3 + 2 * 11], [3 + 5 + 13 + 15, 3 - 5 + 2 * 13]]


@pytest.mark.parametrize("op", [GEMM_WS, GEMM_OS, GEMM_IS])
def test_each_kept_weight_meets_the_activation_that_its_index_names(op):
    rows = [1, 2, 3, 4, 5, 6, 7, 8, -1, -2, -3, -4, 0, 0, 0, 9]
    weights_and_indices = [1, 2, 3, 1, 5, -1, 1, 2, 0b01_00_11_01, 0b11_10_10_00 - 256]  # 1, 3, 0, 1 and 0, 2, 2, 3
    fields = {"k": 8, "a_inner_stride": 8, "w_layout": "nk", "w_stride": 4, "index_addr": 8}

    sums = sums_of(op, rows, weights_and_indices, **fields, **TWO_OF_FOUR)

    assert sums == [[2 + 2 * 4 + 3 * 5 + 6, 5 * 1 - 3 + 7 + 2 * 8], [-2 + 2 * -4, 5 * -1 + 3 + 2 * 9]]


@given(st.integers(1, 7), st.integers(1, 12), st.integers(1, 40), st.integers(0, 30), st.integers(0, 2**32))
def test_the_indices_name_every_nonzero_weight_once(kept, dropped, terms, start, seed):
    pattern, rng = Pattern(kept, kept + dropped), np.random.default_rng(seed)
    blocks = rng.permuted(np.tile(np.arange(pattern.block) < kept, (3, 40, 1)), axis=2)
    is_nonzero = blocks.reshape(3, -1)[:, start : start + terms] & (rng.random((3, terms)) < 0.8)

    chosen, indices = compress(is_nonzero, pattern, start)

    assert chosen.shape == (3, pattern.kept_of(terms, start))
    assert len(indices) == -(-chosen.size * pattern.index_bits // 8)
    assert all(set(np.flatnonzero(row)) <= set(own) for row, own in zip(is_nonzero, chosen, strict=True))
    assert all(len(set(own)) == len(own) for own in chosen)
    assert np.array_equal(kept_terms(np.frombuffer(indices, np.int8), 3, terms, pattern, start), chosen)


@pytest.mark.parametrize(
    ("op", "fields", "activations", "weights", "sums_written", "a_mac"),
    [
        # What stays in the cells passes once, and the rest once for each fold along the size that it lacks.
        (GEMM_OS, {}, 800 * 2, 800 * 3, 400, 0.73),
        (GEMM_IS, {}, 800, 800 * 2, 400 * 5, 0.73),
        # A cell also holds a second activation and 2 bits of index, and has 3 selectors for each of 8 bits.
        (GEMM_WS, TWO_OF_FOUR, 800 * 2, 400 + 100, 400 * 3, 0.73 + 0.43 * 10 / 48 + 0.1 * 24 / 64),
    ],
    ids=str,
)
def test_energy(op, fields, activations, weights, sums_written, a_mac):
    machine = machine_for(op)

    def a_byte(memory, access):
        return machine.energy.pj_per_byte(machine.banking[memory], access)

    found = picojoules(machine, general(op, **SHAPE, **fields, w_space="SPM_W"))

    sums_read = sums_written - 400
    assert found["MXU"] == pytest.approx(20 * 20 * (20 if fields else 40) * a_mac)
    assert found["SPM_A"] == pytest.approx(activations * a_byte("SPM_A", "read_pj"))
    assert found["SPM_W"] == pytest.approx(weights * a_byte("SPM_W", "read_pj"))
    assert found["ACC"] == pytest.approx(
        4 * (sums_written * a_byte("ACC", "write_pj") + sums_read * a_byte("ACC", "read_pj"))
    )


def test_selectors_add_to_the_area_of_the_array():
    dense, fixed, flexible = (
        load_machine("kea1", {"mxu.sparsity": each}).silicon.area_mm2["MXU"] for each in (False, "2:4", True)
    )

    assert 1e6 * (fixed - dense) == pytest.approx(256 * (290 * 10 / 48 + 137 * 24 / 64))
    assert 1e6 * (flexible - dense) == pytest.approx(256 * (290 * (15 * 8 + 4) / 48 + 137 * 15 * 8 / 64))


@pytest.mark.parametrize(("address", "is_race"), [(104, True), (105, False)])
def test_a_load_over_the_indices_is_a_race(address, is_race):
    machine = machine_for(GEMM_OS)
    product = general(GEMM_OS, k=8, n=5, w_layout="nk", index_addr=100, **TWO_OF_FOUR)  # 20 indices in 5 bytes
    made = program(product, load(address, 1, spm_space=1))

    races, _ = inspect(made, machine, simulate(made, machine))

    assert bool(races) == is_race


@pytest.mark.parametrize(
    ("overrides", "one", "message"),
    [
        ({}, general(GEMM_OS), "is for an array of dataflow os, and that of kea1 is ws.*--set mxu.dataflow=os"),
        ({"mxu.dataflow": "is"}, instruction(isa.MATMUL), "is for an array of dataflow ws"),
        ({"mxu.dataflow": "is"}, instruction(isa.LOAD_W), "is for an array of dataflow ws"),
        ({"mxu.dataflow": "os", "vpu.general": True}, general(GEMM), "is for an array of dataflow ws"),
        ({}, general(GEMM_WS), "mxu.sparsity=true"),
        ({"mxu.sparsity": "1:4"}, general(GEMM_WS, w_layout="nk", **TWO_OF_FOUR), "does not take 2:4 weights"),
        ({"mxu.sparsity": True}, general(GEMM_WS, **TWO_OF_FOUR), "Write w_layout=nk"),
        ({"mxu.sparsity": True}, general(GEMM_WS, kept=4, block=4), "more than kept"),
        ({"mxu.sparsity": True}, general(GEMM_WS, block=0), "the least is 1"),
        ({"mxu.sparsity": True}, general(GEMM_WS, outer_taps=2), "pixels must be adjacent"),
        ({"mxu.dataflow": "os"}, general(GEMM_OS, a_zp=3), "needs vpu.general=true"),
        ({"mxu.dataflow": "os"}, general(GEMM_OS, a_type="bfloat16"), "takes int8 or int4"),
    ],
)
def test_what_the_array_cannot_do_is_invalid(overrides, one, message):
    with pytest.raises(InputError, match=message):
        validate(program(one), load_machine("kea1", overrides))

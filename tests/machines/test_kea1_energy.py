"""Memories are costed by their banks. The figures are those of the sources that configs/energy names."""

from pathlib import Path

import pytest

import archsim
from archsim.config.loader import load_machine
from archsim.units import instruction_set as isa
from programs import instruction, load, picojoules

RELEASED_TABLE = str(Path(__file__).parents[1] / "data/version1/energy.yaml")
ROWS = 100
NODES = ("45nm", "7nm")
MULTIPLY_TWICE = (
    load(0, 1600),
    load(0, 256, spm_space=1),
    instruction(isa.LOAD_W, w_row_stride=16),
    instruction(isa.MATMUL, m_inner=ROWS, a_inner_stride=16),
    instruction(isa.MATMUL, m_inner=ROWS, a_inner_stride=16, acc_mode=1),
)


@pytest.mark.parametrize("overrides", [{}, {"energy": RELEASED_TABLE}, {"bank_conflicts": None}])
def test_an_access_costs_one_bank(overrides):
    machine = load_machine("kea1", overrides)

    found = picojoules(machine, *MULTIPLY_TWICE)

    assert found["ACC"] == pytest.approx(ROWS * 16 * (4.8 + 5.2 + 4.8))  # a write, then a read and a write
    assert found["SPM_A"] == pytest.approx(ROWS * (36.0 + 2 * 39.3))
    assert found["SPM_W"] == pytest.approx(16 * (36.0 + 39.3))
    assert [machine.silicon.area_mm2[part] for part in ("ACC", "SPM_A", "SPM_W", "IMEM")] == pytest.approx(
        [16 * 0.028, 4 * 0.188, 4 * 0.188, 3.25]
    )


def test_a_wider_array_has_more_lanes_of_the_same_cost():
    machine = load_machine("kea1", {"mxu.cols": 64, "acc.size": "512KiB"})

    assert picojoules(machine, *MULTIPLY_TWICE)["ACC"] == pytest.approx(ROWS * 64 * (4.8 + 5.2 + 4.8))
    assert machine.silicon.area_mm2["ACC"] == pytest.approx(64 * 0.028)


def test_the_table_says_what_a_lane_costs():
    machine = load_machine("kea1", {"energy.sram_narrow.read_pj": 3, "energy.sram_narrow.write_pj": 4})

    assert picojoules(machine, *MULTIPLY_TWICE)["ACC"] == pytest.approx(ROWS * 16 * (4 + 3 + 4))


@pytest.mark.parametrize(
    ("overrides", "reads", "read_pj", "write_pj", "mm2"),
    [
        ({"bank_conflicts.banks": 1}, 2, 76.1, 63.7, 0.888),
        ({"bank_conflicts.banks": 32}, 2, 7.9, 14.1, 32 * 0.028),
        ({"mxu.rows": 128}, 2 * 8, 20.3, 27.5, 8 * 0.098),  # a row of 128 bytes takes eight banks
        ({"mxu.rows": 128, "bank_conflicts.enabled": True}, 2 * 8, 39.3, 36.0, 4 * 0.188),  # or waits for four
    ],
)
def test_a_scratchpad_has_the_banks_that_are_timed(overrides, reads, read_pj, write_pj, mm2):
    machine = load_machine("kea1", overrides)

    assert picojoules(machine, *MULTIPLY_TWICE)["SPM_A"] == pytest.approx(ROWS * (write_pj + reads * read_pj))
    assert machine.silicon.area_mm2["SPM_A"] == pytest.approx(mm2)


@pytest.mark.parametrize(
    ("node", "int8", "int4", "registers"),
    [("45nm", 0.2 + 0.1, 0.05 + 0.1, 0.43), ("7nm", 0.07 + 0.03, 0.0175 + 0.03, 0.13)],
)
def test_a_mac_costs_its_multiply_its_add_and_its_cells_registers(node, int8, int4, registers):
    machine = load_machine("kea1", {"energy": node})

    for dtype, mac in enumerate((int8, int4)):
        multiply = instruction(isa.MATMUL, m_inner=ROWS, a_inner_stride=16, dtype=dtype)
        spent = picojoules(machine, instruction(isa.LOAD_W, w_row_stride=16, dtype=dtype), multiply)
        assert spent["MXU"] == pytest.approx(ROWS * 16 * 16 * (mac + registers))


@pytest.mark.parametrize("precision", ["int8", "fp8", "bf16", "w4a16"])
def test_every_part_on_the_chip_is_smaller_and_cheaper_at_7nm(precision):
    params = {"resolution": 8, "precision": precision}

    old, new = (archsim.run("edge", "conv", overrides={"energy": node}, params=params).to_dict() for node in NODES)

    assert (old["technology"], new["technology"], new["cycles"]) == ("45 nm", "7 nm", old["cycles"])
    assert all(0 < new["area_by_part"][part] < area / 5 for part, area in old["area_by_part"].items())
    assert new["energy_by_part"].pop("DRAM") == old["energy_by_part"]["DRAM"]
    assert all(joules < old["energy_by_part"][part] for part, joules in new["energy_by_part"].items() if joules)


def test_a_busy_tpu_v4_draws_within_a_fifth_of_the_most_that_google_measured():
    figures = archsim.run("tpu_v4", "gemm", params={"m": 8192, "k": 4096, "n": 4096}).to_dict()

    assert figures["energy_joules"] / figures["seconds"] == pytest.approx(192 - 90, rel=0.2)


def test_energy_and_area_count_the_instruction_memory_that_is_built():
    small, stated = (load_machine("kea1", each) for each in ({"imem.size": "64KiB"}, {"imem.built_size": "64KiB"}))

    assert stated.silicon == small.silicon
    assert picojoules(stated, *MULTIPLY_TWICE) == picojoules(small, *MULTIPLY_TWICE)
    assert stated.imem_instructions == 16 * small.imem_instructions

"""Energy, the critical path, what-if, compare, and results that are saved."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import archsim
from archsim.config.loader import load_machine
from archsim.isa.kea1.op import Unit
from archsim.machines.kea1.system import simulate
from archsim.units import instruction_set as isa
from programs import fill, instruction, load, nop, program, signal, store, wait
from reference import ROOT

MXU, DWU, VPU, DMA0, *_ = Unit


def test_the_critical_path_follows_what_was_waited_for(kea1):
    made = program(load(0, 1600), signal(DMA0), nop(DWU, 90), wait(VPU), nop(VPU, 500))

    path = simulate(made, kea1).critical

    cycles = {cause: int((table["end"] - table["start"]).sum()) for cause, table in path.items()}
    assert cycles == {"dispatcher": 1, "DMA": 16 + 2, "DRAM": 100, "VPU": 1 + 500, "MXU": 0, "DWU": 0}


def test_energy_and_area_follow_from_the_table(kea1):
    made = program(load(0, 1600), instruction(isa.LOAD_W), instruction(isa.MATMUL, m_inner=100, a_inner_stride=16))

    picojoules = {part: 1e12 * sum(layers.values()) for part, layers in simulate(made, kea1).energy.items()}

    assert picojoules["MXU"] == pytest.approx(100 * 256 * (0.3 + 0.43))
    assert picojoules["DRAM"] == pytest.approx(1600 * 8 * 8)
    assert picojoules["SPM_A"] == pytest.approx(100 * (39.3 + 36.0))  # a bank is 64 KiB
    assert picojoules["IMEM"] == pytest.approx(4 * 2 * 153)
    assert kea1.silicon.area_mm2["MXU"] == pytest.approx(256 * (419 + 290) / 1e6)
    assert kea1.silicon.area_mm2["ACC"] == pytest.approx(16 * 0.028)


def test_the_table_can_be_replaced_but_not_left_incomplete(tmp_path):
    text = (ROOT / "configs/energy/45nm.yaml").read_text()
    (tmp_path / "own.yaml").write_text(text.replace("45 nm", "7 nm").replace("ideal: 8", "ideal: 4"))
    (tmp_path / "short.yaml").write_text(text.replace("add: {pj: 0.1, um2: 137}", ""))
    (tmp_path / "machine.yaml").write_text("base: kea1\nenergy: own.yaml\n")

    usual, own = (archsim.run(machine, "gemm").to_dict() for machine in ("kea1", tmp_path / "machine.yaml"))

    assert (own["technology"], own["energy_by_part"]["DRAM"]) == (
        "7 nm",
        pytest.approx(usual["energy_by_part"]["DRAM"] / 2),
    )
    assert archsim.run("kea1", "gemm", overrides={"energy": "none"}).to_dict()["energy_joules"] is None
    with pytest.raises(archsim.InputError, match=r"short\.yaml: the key energy\.add is missing"):
        load_machine("kea1", {"energy": str(tmp_path / "short.yaml")})


def test_data_occupies_a_scratchpad_from_its_write_to_its_last_read(kea1):
    made = program(fill(0, 2**15), signal(VPU), wait(DMA0), nop(DMA0, 9000), store(0, 2**15), nop(DMA0, 9000))

    ((_, view),) = simulate(made, kea1).views

    assert view.occupancy(np.array([2000, 9000, 14_000, 20_000]))["SPM_A"][[0, 2]].tolist() == [1 / 8, 0]


def test_layers_of_low_use_say_why():
    thin, starved = (
        archsim.run("kea1", "gemm", params=each) for each in ({"m": 2000, "k": 512, "n": 2}, {"m": 1, "k": 1024})
    )

    assert "low use   gemm" in thin.summary()
    assert "DRAM can feed only" in starved.layers["low_use"][0]
    assert archsim.run("kea1", "conv", params={"out_channels": 1}).layers["low_use"][0].startswith("it")
    assert archsim.run("kea1", "gemm").layers["low_use"][0] is None


@pytest.mark.parametrize(
    ("machine", "workload", "params", "best"),
    [
        ("kea1", "gemm", {"m": 1, "k": 1024}, "DRAM bandwidth"),
        ("kea1", "conv", {"resolution": 20}, "MXU"),
        ("xdna2", "conformer", {"blocks": 1}, "reload speed"),
        ("rk3588", "stream3", {}, None),
        ("cent", "smollm2_135m", {}, "host"),
    ],
)
def test_what_if_ranks_the_gains(machine, workload, params, best):
    gains = archsim.what_if(machine, workload, params=params)

    assert (gains["status"] == "ok").all()
    assert gains["speedup"].is_monotonic_decreasing
    assert gains["resource"][0].startswith(best) if best else gains["speedup"][0] > 1.1


def test_compare_keeps_the_row_of_a_machine_that_cannot_run_it(cli):
    status, out, _ = cli("compare", "conv", "kea1", "xdna2", "cent", "--set", "kea1:mxu.rows=32", "--report", "out")

    table = pd.read_csv("out/compare.csv", index_col="machine")
    assert (status, table["status"].tolist()) == (0, ["ok", "ok", "infeasible"])
    assert table["cycles"]["kea1"] == archsim.run("kea1", "conv", overrides={"mxu.rows": 32}).cycles
    assert "only the decode step" in out
    assert Path("out/compare.png").exists()
    assert cli("compare", "cnov", "kea1", "cent")[::2] == (
        2,
        "cnov: no such file or built-in workload. Did you mean conv?\n",
    )


def test_compare_keeps_latency_and_throughput_apart():
    table = archsim.compare("smollm2_135m", ["xdna2", "rk3588", "cent"], params={"context": 8})

    assert (table["tokens_per_second"] * table["seconds"]).round(6).tolist() == [1, 1, 30]


@pytest.mark.parametrize(
    ("machine", "workload"), [("kea1", "gemm"), ("xdna2", "gemm"), ("rk3588", "npu"), ("cent", "smollm2_135m")]
)
def test_a_saved_result_loads_whole(machine, workload, tmp_path):
    result = archsim.run(machine, workload)

    loaded = archsim.load(result.save(tmp_path / "a.json"))

    assert loaded.to_dict() == json.loads(json.dumps(result.to_dict()))
    assert (loaded.summary(), loaded.machine.model_dump()) == (result.summary(), result.machine.model_dump())
    for table in ("layers", "units", "bus", "critical_path", "occupancy"):
        pd.testing.assert_frame_equal(getattr(loaded, table), getattr(result, table))


@pytest.mark.parametrize(("machine", "workload"), [("kea1", "gemm"), ("rk3588", "gemv3_npu")])
def test_a_saved_result_that_lacks_a_key_is_shown_as_before_or_refused_by_name(machine, workload, tmp_path):
    result = archsim.run(machine, workload)
    path = result.save(tmp_path / "a.json")
    whole = json.loads(path.read_text())
    of_later_releases = "precision", "parameters", "memory"
    for block in (whole, whole["layers"][0], whole["critical_path"][0]):
        for key in sorted(block.keys() - {"machine_settings", "tables", *of_later_releases}):
            value = block.pop(key)
            path.write_text(json.dumps(whole))
            block[key] = value
            try:
                outcome = archsim.load(path).summary()
            except archsim.InputError as error:
                outcome = str(error)
            assert outcome == result.summary() or f"{key} is missing" in outcome

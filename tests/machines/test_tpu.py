"""The keys of datacentre machines. Expected values are derived beside each, or measured on the chips."""

import runpy

import numpy as np
import pytest

import archsim
from archsim import InputError
from archsim.config.loader import builtin_folder, load_machine
from archsim.units.general.vpu import RECORD_BYTES
from reference import ROOT

SMALL_MLP = {"tokens": 6, "hidden": 40, "intermediate": 72}


def gemm(machine, m, n, k, overrides=None, verify=False, **params):
    return archsim.run(machine, "gemm", params={"m": m, "n": n, "k": k, **params}, overrides=overrides, verify=verify)


@pytest.mark.parametrize(("machine", "teraflops"), [("tpu_v6e", 918), ("tpu_v4", 275)])
def test_the_presets_have_googles_peaks_and_few_fitted_keys(machine, teraflops):
    loaded = load_machine(machine, {"mxu.int8_rate": 1})
    text = (builtin_folder() / f"{machine}.yaml").read_text()

    assert 2 * loaded.roofs.macs_per_cycle["MXU"] * loaded.clock == pytest.approx(teraflops * 1e12, rel=0.002)
    assert 0 < text.count("# fitted") <= 6


@pytest.mark.parametrize(
    ("machine", "workload", "params"),
    [
        ("tpu_v6e", "mlp", SMALL_MLP),
        ("tpu_v4", "mlp", SMALL_MLP | {"gated": False}),
        ("tpu_v6e", "attention", {"heads": 4, "kv_heads": 2, "q_len": 3, "kv_len": 9, "head_dim": 8, "causal": True}),
        ("tpu_v6e", "gemm", {"m": 90, "n": 7, "k": 20, "precision": "int8"}),
        ("tpu_v4", "gemm", {"m": 9, "n": 70, "k": 20, "on_chip": "larger"}),
        ("edge", "gemm", {"m": 9, "n": 70, "k": 20, "on_chip": "larger"}),
    ],
)
def test_small_models_verify(machine, workload, params):
    assert archsim.run(machine, workload, params=params, verify=True).verified


def test_a_causal_query_sees_the_keys_up_to_its_own():
    plan = archsim.compile(
        "tpu_v6e", "attention", params={"heads": 1, "q_len": 2, "kv_len": 4, "head_dim": 1, "causal": True}
    )
    values = np.array([1, 2, 3, 10], np.float32).reshape(1, 4, 1)
    inputs = {"queries": np.zeros((1, 2, 1), np.float32), "keys": np.zeros((1, 1, 4), np.float32), "values": values}

    assert plan.run(inputs).outputs["output"].astype(float).ravel() == pytest.approx([6 / 3, 16 / 4], rel=0.01)


def test_both_ends_move_as_bf16():
    moved = archsim.run("tpu_v6e", "mlp", params=SMALL_MLP).to_dict()

    assert moved["dram_write_bytes"] == 2 * 6 * 40
    assert moved["dram_read_bytes"] == pytest.approx(2 * (6 * 40 + 3 * 40 * 72), rel=0.01)


@pytest.mark.parametrize(("precision", "arrays", "rate"), [("bf16", 1, 1), ("bf16", 3, 1), ("int8", 4, 2)])
def test_the_arrays_share_the_tiles(precision, arrays, rate):
    result = gemm("tpu_v6e", 2048, 1024, 1024, {"mxu.arrays": arrays, "mxu.efficiency": 1}, precision=precision)

    least = 2048 * 1024 * 1024 / (256 * 256 * arrays * rate)
    assert least <= result.to_dict()["units"]["MXU"]["busy"] < 1.2 * least


def test_area_follows_the_arrays_and_counts_a_single_memory_once():
    one, four = (load_machine("edge", {"mxu.arrays": count, "spm.size": "2MiB"}).silicon.area_mm2 for count in (1, 4))

    assert four["MXU"] == pytest.approx(4 * one["MXU"])
    assert set(one) == {"MXU", "DWU", "VPU", "SPM", "IMEM"}


def test_a_program_must_fit_the_single_memory_as_a_whole(tmp_path):
    [path, *_] = archsim.compile("edge", "gemm", params={"m": 128, "n": 128, "k": 128}).save(tmp_path / "gemm.keaf")

    assert archsim.run("edge", path, overrides={"spm.size": "2MiB"}).status == "ok"
    with pytest.raises(InputError, match="together, but spm has"):
        archsim.run("edge", path, overrides={"spm.size": "1MiB"})


def test_a_launch_is_charged_for_each_program():
    small = {"imem.size": "2KiB"}
    plain, launched = (gemm("kea1", 64, 128, 128, small | {"dispatch.launch_us": us}).to_dict() for us in (0, 2.5))

    assert plain["programs"] > 1
    assert launched["cycles"] - plain["cycles"] == 2500 * plain["programs"]


@pytest.mark.parametrize(
    ("overrides", "bytes_a_cycle"),
    [
        ({"dram.gb_s": 0.7}, 0.7),
        ({"dma.gb_s": 0.7, "dma.engines": 1}, 0.7),
        ({"dram.gb_s": 0.7, "dram.model": "hbm", "dram.hbm.efficiency": 0.5}, 0.35),
    ],
)
def test_bandwidth_need_not_be_whole(overrides, bytes_a_cycle):
    result = gemm("kea1", 1, 256, 256, overrides).to_dict()

    moved = result["dram_read_bytes"] + result["dram_write_bytes"]
    assert moved / bytes_a_cycle <= result["cycles"] < 1.03 * moved / bytes_a_cycle


def test_weights_cross_the_port_once_through_a_shared_memory():
    shared, apart = (
        gemm("tpu_v4", 4096, 512, 512, keys | {"dram.gb_s": 8000}).to_dict() for keys in ({}, {"shared_memory": None})
    )

    assert apart["dram_read_bytes"] - shared["dram_read_bytes"] == (2 * 512 + RECORD_BYTES) * 512


@pytest.mark.parametrize("machine", ["tpu_v6e", "tpu_v4"])
@pytest.mark.parametrize(("m", "n"), [(64, 1024), (1024, 64)])
def test_an_operand_that_starts_on_chip_is_not_read(machine, m, n):
    plain, on_chip = (gemm(machine, m, n, 512, **params).to_dict() for params in ({}, {"on_chip": "larger"}))

    biases = RECORD_BYTES * n if (machine, n) == ("tpu_v4", 1024) else 0  # a shared memory holds them with the weights
    assert plain["dram_read_bytes"] - on_chip["dram_read_bytes"] == 2 * 1024 * 512 + biases
    assert on_chip["cycles"] < plain["cycles"]


def test_the_largest_array_works_in_gibibytes():
    huge = {"mxu.rows": 1024, "mxu.cols": 1024, "spm.size": "4GiB", "dram.size": "512GiB"}

    assert gemm("tpu_v6e", 1, 2**16, 2**16, huge | {"compiler.step_size": "1GiB"}).to_dict()["dram_read_bytes"] > 2**33


@pytest.mark.parametrize(
    ("machine", "workload", "overrides", "params", "message"),
    [
        ("kea1", "gemm", {"mxu.arrays": 2}, {}, "mxu.arrays needs the general"),
        ("kea1", "gemm", {"spm.size": "1MiB"}, {}, "spm needs the general"),
        ("kea1", "gemm", {}, {"on_chip": "larger"}, "on_chip: kea1"),
        ("tpu_v6e", "gemm", {"spm_a.size": "1MiB"}, {}, "Leave out spm_a"),
        ("tpu_v6e", "gemm", {"dram.gb_s": None}, {}, "either bytes_per_cycle or gb_s"),
        ("tpu_v6e", "mlp", {}, {"on_chip": "larger"}, "one product"),
        ("tpu_v4", "gemm", {}, {"on_chip": "larger", "k": 16384, "n": 8192}, "Raise shared_memory.size"),
    ],
)
def test_what_cannot_be_honoured_is_refused(machine, workload, overrides, params, message):
    with pytest.raises(InputError, match=message):
        archsim.run(machine, workload, overrides=overrides, params=params)


def test_a_few_rows_that_were_not_fitted_are_near_their_measurements():
    script = runpy.run_path(str(ROOT / "experiments" / "tpu.py"))
    short = [row for row in script["measurements"]() if not row.is_fitted and row.measured_us < 40]
    rows = [
        row
        for group in ("v6e GEMMs", "v6e FFNs", "v4 GEMMs")
        for row in [each for each in short if each.group == group][:2]
    ]

    table = script["compared"](rows)

    assert table["group"].nunique() == 3
    assert table["error"].abs().mean(skipna=False) < 0.10
    assert script["by_group"](table)["rows"].sum() == len(rows)

"""Whole runs on arrays that are output-stationary, input-stationary or sparse."""

import numpy as np
import pytest

import archsim

AMPLE = {"dram.model": "ideal", "dram.bytes_per_cycle": 1024, "dma.bytes_per_cycle": 1024}
SPARSE = {"mxu.sparsity": True}
CONV = {"resolution": 9, "in_channels": 10, "out_channels": 20, "stride": 2}


@pytest.mark.parametrize("dataflow", ["os", "is"])
@pytest.mark.parametrize(
    ("machine", "rows", "cols", "m", "k", "n"),
    [
        ("kea1", 16, 16, 256, 256, 256),
        ("kea1", 8, 32, 100, 200, 300),
        ("kea1", 12, 14, 197, 192, 100),
        ("edge", 32, 64, 300, 1024, 128),
        ("edge", 16, 8, 20, 500, 700),
    ],
)
def test_a_gemm_takes_about_what_scalesim_counts(machine, rows, cols, m, k, n, dataflow):
    overrides = AMPLE | {"mxu.rows": rows, "mxu.cols": cols, "mxu.dataflow": dataflow}
    run = {"overrides": overrides, "params": {"m": m, "k": k, "n": n}}

    counted = archsim.estimate(machine, "gemm", **run)[f"scalesim_{dataflow}"]

    assert counted <= archsim.run(machine, "gemm", **run).cycles <= 1.1 * counted


@pytest.mark.parametrize("dataflow", ["ws", "os", "is"])
@pytest.mark.parametrize("machine", ["kea1", "edge"])
def test_two_of_four_nearly_halves_an_array_bound_gemm(machine, dataflow):
    def run(sparsity):
        params = {"m": 512, "k": 1024, "n": 512, "sparsity": sparsity}
        overrides = AMPLE | SPARSE | {"mxu.dataflow": dataflow}
        return archsim.run(machine, "gemm", overrides=overrides, params=params).to_dict()

    dense, sparse = run("none"), run("2:4")

    assert 1.7 * sparse["cycles"] <= dense["cycles"] <= 2.1 * sparse["cycles"]
    assert sparse["energy_joules"] < dense["energy_joules"]


@pytest.mark.parametrize(("ratio", "weight_bytes"), [("2:4", 2048 + 512), ("1:8", 512 + 192), ("3:4", 3072 + 768)])
@pytest.mark.parametrize("machine", ["kea1", "edge"])
def test_only_the_kept_weights_and_their_indices_are_loaded(machine, ratio, weight_bytes):
    params = {"m": 8, "k": 64, "n": 64, "sparsity": ratio}

    found = archsim.run(machine, "gemm", overrides=SPARSE, params=params, verify=True).to_dict()

    assert found["verified"]
    assert found["dram_read_bytes"] == weight_bytes + 8 * 64 + 64 * 12  # with the input and the records
    assert found["memory"]["weights_bytes"] == weight_bytes + 64 * 4  # with the bias


def test_an_array_for_sparse_weights_runs_dense_ones_as_before():
    assert (
        archsim.run("kea1", "conv", overrides=SPARSE, params=CONV).cycles
        == archsim.run("kea1", "conv", params=CONV).cycles
    )


@pytest.mark.parametrize(("machine", "dataflow"), [("kea1", "ws"), ("kea1", "os"), ("edge", "is")])
@pytest.mark.parametrize("suffix", [".kasm", ".keaf"])
def test_a_saved_program_runs_as_it_was_compiled(tmp_path, machine, dataflow, suffix):
    overrides, path = SPARSE | {"mxu.dataflow": dataflow}, tmp_path / f"conv{suffix}"
    plan = archsim.compile(machine, "conv", overrides=overrides, params=CONV | {"sparsity": "2:4"})
    x = np.random.default_rng(0).integers(-128, 128, (1, 9, 9, 10), np.int8)
    plan.save(path)

    first, again = plan.run(x), archsim.run(machine, path, overrides=overrides, inputs=x)

    assert (again.cycles, again.to_dict()["precision"]) == (first.cycles, "int8")
    assert all(np.array_equal(again.outputs[name], value) for name, value in first.outputs.items())


@pytest.mark.parametrize(
    ("machine", "dataflow", "params"),
    [("kea1", "os", {"sparsity": "2:4", "bits": 4}), ("kea1", "is", {}), ("tpu_v4", "os", {"sparsity": "2:4"})],
)
def test_a_whole_network_is_exact(machine, dataflow, params):
    overrides, params = SPARSE | {"mxu.dataflow": dataflow}, params | {"resolution": 32}

    result = archsim.run(machine, "mobilenetv2", overrides=overrides, params=params, verify=True)

    assert (result.verified, result.warnings) == (True, ())
    assert result.layers["utilisation"].max() <= 1

from contextlib import suppress
from dataclasses import replace
from random import Random
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import archsim
from archsim import CompileError
from archsim.api.images import Preprocessing
from archsim.api.runnable import Plan
from archsim.config.loader import load_machine
from archsim.isa.kea1.validate import validate
from archsim.plan import CompileOptions, HostStep
from archsim_compiler.kea1 import compile_graph, refine
from archsim_compiler.kea1.ladder import candidate_of
from archsim_compiler.kea1.search import attempt
from archsim_compiler.kea1.shortage import NoRoomError
from random_graphs import RandomGraph, random_machine, with_delays, with_random_array
from reference import FULL, needs_full_data

SMALL = {"resolution": 32}


def assert_exact(plan):
    result = Plan(plan, Preprocessing()).run(verify=True)
    assert (result.status, result.errors, result.warnings) == ("ok", (), ())
    return result


@settings(max_examples=80)
@given(st.integers(0, 2**32))
def test_random_graphs_on_random_machines_are_exact_under_any_delays(seed):
    rng = np.random.default_rng(seed)
    graph, machine = RandomGraph(rng).build(), random_machine(rng)
    options = CompileOptions(**{switch: rng.random() < 0.9 for switch in ("fusion", "prefetch", "overlap")})
    if rng.random() < 0.4:
        graph, machine = with_random_array(graph, machine, rng)

    plan = compile_graph(graph, machine, options)

    for program in plan.programs:
        validate(program, machine)
    result = assert_exact(plan)
    assert result.layers["cycles"].sum() == result.cycles
    assert all(name.startswith(("concat", "transpose", "reshape", "clamp")) for name in plan.host_ops)
    delayed = tuple(step if isinstance(step, HostStep) else with_delays(step, rng, 30) for step in plan.steps)
    assert_exact(replace(plan, steps=delayed))


def wandering(seed):
    """In place of the search: takes each change that fits, whether or not it is faster."""

    def improve(options, trial, on_trial):
        fusion, random = trial.candidate.fusion, Random(seed)
        for proposals in (
            refine._retilings,
            *[refine._shares_for_dwu, refine._local_changes, refine._local_changes] * 2,
        ):
            with suppress(NoRoomError):
                trial = attempt(candidate_of(fusion, *next(proposals(fusion, trial, random))), options)
        return trial

    return improve


@settings(max_examples=15)
@given(st.integers(0, 2**32))
def test_every_tiling_that_the_search_can_reach_is_exact(seed):
    rng = np.random.default_rng(seed)
    graph, machine = RandomGraph(rng).build(), random_machine(rng)
    if rng.random() < 0.4:
        graph, machine = with_random_array(graph, machine, rng)

    with patch.object(refine, "improve", wandering(seed)):
        assert_exact(compile_graph(graph, machine, CompileOptions()))


def test_more_effort_finds_a_faster_network(monkeypatch):
    monkeypatch.setitem(refine.TRIALS, 2, 10)  # the start of the search is enough
    machine = load_machine("kea1", {"dram.bytes_per_cycle": 64, "dma.bytes_per_cycle": 64})

    result = archsim.run(machine, "mobilenetv2", params=SMALL, effort=2, verify=True)

    assert (result.verified, result.warnings) == (True, ())
    assert result.cycles < archsim.run(machine, "mobilenetv2", params=SMALL).cycles


@pytest.mark.parametrize(
    "overrides",
    [
        {"spm_a.size": "2KiB"},
        {"spm_w.size": "6KiB"},
        {"acc.size": 512},
        {"imem.size": "32KiB"},
        {"dispatch.events": 12},
        {"mxu.rows": 4, "mxu.cols": 4},
        {"mxu.rows": 64, "mxu.cols": 64},
        {"mxu.rows": 7, "mxu.cols": 61, "dwu.lanes": 3, "vpu.lanes": 5},
    ],
    ids=str,
)
def test_whatever_fits_compiles(overrides):
    result = archsim.run("kea1", "mobilenetv2", overrides=overrides, params=SMALL, verify=True)

    assert result.verified
    assert not result.warnings


def test_a_row_wider_than_the_scratchpad_is_cut_into_columns():
    params = {"height": 3, "width": 9000, "in_channels": 16, "out_channels": 16}

    assert archsim.run("kea1", "conv", overrides={"spm_a.size": "32KiB"}, params=params, verify=True).verified


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"acc.size": 64, "mxu.cols": 32}, "layer conv needs 128 bytes of ACC at once, and there are 64"),
        ({"imem.size": 1024}, r"layer conv needs [\d,]+ bytes of IMEM at once, and there are 1,024"),
        ({"spm_w.size": 64}, r"layer conv needs [\d,]+ bytes of SPM_W at once, and there are 64"),
    ],
)
def test_what_cannot_fit_is_refused_with_layer_memory_and_both_sizes(overrides, message):
    with pytest.raises(CompileError, match=message):
        archsim.run("kea1", "conv", overrides=overrides, params={"resolution": 2})


def test_an_enormous_program_is_refused_before_it_is_built():
    with pytest.raises(CompileError, match=r"27,000 GMAC.*archsim estimate"):
        archsim.run("kea1", "gemm", params={"m": 30_000, "k": 30_000, "n": 30_000})
    with pytest.raises(CompileError, match="instructions"):
        archsim.run("kea1", "gemm", overrides={"mxu.rows": 4, "mxu.cols": 4}, params={"m": 2, "k": 30_000, "n": 30_000})


def test_int4_is_exact_and_faster():
    narrow = archsim.run("kea1", "resnet18", params={"resolution": 64, "bits": 4}, verify=True)

    assert (narrow.verified, narrow.warnings) == (True, ())
    assert narrow.cycles < 0.85 * archsim.run("kea1", "resnet18", params={"resolution": 64}).cycles


@pytest.mark.parametrize("rows", [1, 20])
def test_int4_weights_are_packed_though_the_input_is_int8(rows):
    def run(bits):
        return archsim.run("kea1", "gemm", params={"m": rows, "k": 96, "n": 64, "bits": bits}, verify=True).to_dict()

    wide, narrow = run(8), run(4)

    assert (narrow["verified"], narrow["warnings"]) == (True, [])
    assert narrow["dram_read_bytes"] == 96 * 64 // 2 + rows * 96 + 64 * 12  # weights, input and VQUANT's records
    assert wide["dram_read_bytes"] >= narrow["dram_read_bytes"] + 96 * 64 // 2


@pytest.mark.parametrize("switch", ["fusion", "prefetch", "overlap"])
def test_each_technique_pays_and_can_be_turned_off(switch):
    params = {"resolution": 64}
    without = archsim.run("kea1", "mobilenetv2", params=params, verify=True, **{switch: False})

    assert without.verified
    assert without.cycles > 1.05 * archsim.run("kea1", "mobilenetv2", params=params).cycles


def test_more_effort_reports_progress_and_stays_exact():
    calls, params = [], {"resolution": 12, "in_channels": 24}

    searched = archsim.run(
        "kea1", "conv", params=params, effort=2, verify=True, progress=lambda *call: calls.append(call)
    )

    assert searched.verified
    assert searched.cycles <= archsim.run("kea1", "conv", params=params).cycles
    assert [done for done, _ in calls] == list(range(1, calls[-1][1] + 1))


@needs_full_data
def test_operators_without_an_instruction_run_on_the_host_and_are_charged():
    folder = FULL / "kea1" / "vit"
    golden = np.load(folder / "golden_io.npz")

    result = archsim.run(load_machine("kea1"), folder / "mini_vit_int8.kgraph.json", inputs=golden["input_0"])

    found = result.to_dict()
    assert np.array_equal(result.outputs["head"], golden["output_0"])
    assert "softmax#28" in found["host_ops"]
    assert [layer["unit"] for layer in found["layers"] if "matmul" in layer["family"]] == ["MXU"] * 4
    assert found["seconds"] - found["device_seconds"] == pytest.approx(found["units"]["host"]["busy"] * 1e-9)

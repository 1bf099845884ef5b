"""A machine that is too small is refused after little work, which is counted in tasks lowered."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import archsim
from archsim import CompileError
from archsim.config.loader import load_machine
from archsim.machines.kea1 import system
from archsim.plan import CompileOptions
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.dtypes import DType
from archsim.workloads.operators.layout import Transpose
from archsim.workloads.operators.pools import MaxPool2d
from archsim_compiler.kea1 import compile_graph, ladder, search
from archsim_compiler.kea1.kernels import Segment
from archsim_compiler.kea1.lowering.lower import sample
from archsim_compiler.kea1.lowering.tasks import TaskList
from archsim_compiler.kea1.mapping.counts import least_instructions
from archsim_compiler.kea1.mapping.fusion import Fusion
from archsim_compiler.kea1.mapping.tiling import tile
from archsim_compiler.kea1.matching import match
from archsim_compiler.kea1.scheduling.schedule import rehearse
from archsim_compiler.kea1.shortage import NoRoomError
from random_graphs import RandomGraph

LARGE_CONV = {"resolution": 112, "in_channels": 64, "out_channels": 64}
"""It has 50,176 tiles of one pixel by 16 channels."""


@pytest.fixture
def lowered(monkeypatch):
    """An entry for each task that is made."""
    made, add = [], TaskList.add
    monkeypatch.setattr(TaskList, "add", lambda self, jobs: (made.append(None), add(self, jobs)))
    return made


@pytest.mark.parametrize(("key", "memory"), [("spm_a.size", "SPM_A"), ("acc.size", "ACC")])
def test_a_memory_that_cuts_a_model_into_millions_of_instructions_is_refused_unlowered(lowered, key, memory):
    with pytest.raises(CompileError, match=rf"64 bytes of {memory} cut it into about [\d,]+ instructions.*Raise {key}"):
        archsim.compile("kea1", "conv", overrides={key: 64}, params=LARGE_CONV)

    assert not lowered


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"spm_w.size": 255}, "layer conv needs 256 bytes of SPM_W at once, and there are 255"),  # a tile of 16 by 16
        ({"imem.size": 2048}, r"layer conv needs [\d,]+ bytes of IMEM at once, and there are 2,048"),  # 36 passes
        ({"dispatch.events": 2}, r"needs \d+ events of the dispatcher at once, and there are 2"),
    ],
    ids=str,
)
def test_the_frugal_tilings_are_not_lowered_whole_only_to_fail(lowered, overrides, message):
    with pytest.raises(CompileError, match=message):
        archsim.compile("kea1", "conv", overrides=overrides, params=LARGE_CONV)

    assert len(lowered) < 1_000


def test_the_limit_on_instructions_counts_all_cores(lowered):
    # Each core's image takes 50,176 tiles of one pixel, each of 36 passes of two instructions: 3.6 million.
    overrides = {"cores": 3, "mxu.max_rows": 1}

    with pytest.raises(CompileError, match=r"about 1\d,\d{3},\d{3} instructions over 3 cores.*stops at 10,000,000"):
        archsim.compile("kea1", "conv", overrides=overrides, params=LARGE_CONV | {"batch": 3})

    assert not lowered


def test_the_limit_on_instructions_counts_all_the_programs_between_host_steps(lowered, monkeypatch):
    builder = GraphBuilder("pools")
    x = builder.input("x", (1, 4, 4, 16), DType.INT8)
    for number in range(10):  # each pool takes a load, a VPOOL and a store at least, and each transpose the host
        x = builder.node(MaxPool2d(kernel=(1, 1), stride=(1, 1)), f"pool{number}", [x])
        x = builder.node(Transpose((0, 2, 1, 3)), f"turned{number}", [x])
    monkeypatch.setattr(ladder, "MOST_INSTRUCTIONS", 29)

    with pytest.raises(CompileError, match="the compiler stops at 29"):
        compile_graph(builder.finish([x]), load_machine("kea1"), CompileOptions())

    assert not lowered


@pytest.mark.parametrize(
    ("params", "size", "message"),
    [
        ({}, "64MiB", r"needs 1\d\d.\d+ MiB of DRAM.*has 64 MiB.*--set dram.size=256MiB"),  # 135 million weights
        ({}, "128MiB", r"of DRAM.*has 128 MiB.*--set dram.size=256MiB"),
        # 30 layers of keys and values, each of 3 heads of 64, for 64 texts of 8,192 tokens: 5.6 GiB.
        ({"batch": 64, "context": 8192}, "4GiB", "of DRAM.*GiB of KV cache.*dram.size=8GiB"),
    ],
    ids=str,
)
def test_a_model_of_many_small_programs_must_fit_dram_as_a_whole(lowered, params, size, message):
    with pytest.raises(CompileError, match=message):
        archsim.run("kea1", "smollm2_135m", overrides={"dram.size": size}, params=params)

    assert not lowered


def test_the_dram_that_a_refusal_suggests_is_enough():
    with pytest.raises(CompileError, match=r"of DRAM.*has 4 KiB") as refusal:
        archsim.compile("kea1", "conv", overrides={"dram.size": "4KiB"}, params={"resolution": 2})
    size = re.search(r"--set dram.size=(\w+)", str(refusal.value))[1]

    assert archsim.run("kea1", "conv", overrides={"dram.size": size}, params={"resolution": 2}, verify=True).verified


def test_every_core_needs_room_for_its_own_activations():
    params = {"resolution": 32, "in_channels": 16, "out_channels": 16}  # 16 KiB in and 16 KiB out, for each image
    overrides = {"cores": 4, "dram.size": "100KiB"}
    archsim.compile("kea1", "conv", overrides=overrides, params=params | {"batch": 3})

    with pytest.raises(CompileError, match=r"128 KiB of activations"):
        archsim.compile("kea1", "conv", overrides=overrides, params=params | {"batch": 4})


def test_a_saved_plan_must_fit_dram_as_a_whole_and_holds_shared_weights_once(tmp_path):
    # 64 KiB of weights, 16 KiB in and 16 KiB out. Small tiles in short programs meet each weight several times.
    machine = {"imem.size": "8KiB", "acc.size": "4KiB"}
    plan = archsim.compile("kea1", "gemm", overrides=machine, params={"m": 64, "k": 256, "n": 256})
    saved, *_ = plan.save(tmp_path / "gemm.keaf")
    layouts = [program.map.dram for program in plan._compiled.programs]
    assert max(each.total_bytes for each in layouts) < 90 * 2**10
    assert sum(each.const_bytes for each in layouts) > (120 - 32) * 2**10

    assert archsim.run("kea1", saved, overrides=machine | {"dram.size": "120KiB"}).status == "ok"
    with pytest.raises(CompileError, match=r"gemm needs .* of DRAM.*has 90 KiB"):
        archsim.run("kea1", saved, overrides=machine | {"dram.size": "90KiB"})


@pytest.mark.parametrize(
    ("limit", "overrides", "message"),
    [
        ("_MOST_RUNS", {"dram.model": "lpddr4"}, "runs of DRAM"),
        ("_MOST_REQUESTS", {"background.clients": 1}, "background requests"),
    ],
)
def test_the_simulators_limits_are_checked_before_any_program_runs(monkeypatch, limit, overrides, message):
    simulated = []
    monkeypatch.setattr(system, "simulate", lambda *arguments: simulated.append(arguments))
    monkeypatch.setattr(system, limit, 1)

    with pytest.raises(archsim.InputError, match=message):
        archsim.run("kea1", "conv", overrides=overrides, params={"resolution": 2})

    assert not simulated


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.sampled_from(["spm_a.size", "spm_w.size", "acc.size", "imem.size"]), st.floats(6, 10))
def test_what_is_foreseen_from_a_mapping_holds_for_its_programs(seed, key, power):
    machine = load_machine("kea1", {key: int(2**power) * (32 if key == "imem.size" else 1)})
    rung, options = ladder.RUNGS[0], CompileOptions()
    for part in match(RandomGraph(np.random.default_rng(seed)).build(), machine).parts:
        if not isinstance(part, Segment):
            continue
        fusion = Fusion(part, machine, enabled=True)
        candidate = ladder.candidate_of(fusion, rung, tile(fusion, rung))
        least = least_instructions(candidate.mapped)
        if least > 2_000:  # too slow for a test
            continue
        try:
            trial = search.attempt(candidate, options)
        except NoRoomError:
            continue
        assert least <= sum(schedule.length for schedule in trial.schedules)
        for kernel in part.kernels:
            rehearse(sample(candidate.mapped, kernel.output), machine, options, rung)  # refuses nothing that fits

"""More hardware gives no slower program. experiments/cliffs.py is the full study, and this is its quick part."""

import runpy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import archsim
from archsim.api.images import Preprocessing
from archsim.api.runnable import Plan
from archsim.plan import CompileOptions
from archsim.workloads.builtin.network import RELU, Network
from archsim_compiler.kea1 import compile_graph
from archsim_compiler.kea1.mapping import lone
from archsim_compiler.quantiser import quantise
from random_graphs import RandomGraph, random_machine, with_delays
from reference import ROOT

FOLDER = ROOT / "tests" / "data" / "cliffs"
MACHINES = {"kea1": "kea1", "wide_kea1": ROOT / "experiments" / "data" / "wide_kea1.yaml"}


@pytest.mark.parametrize(
    "row",
    pd.read_csv(FOLDER / "cliffs.csv", dtype=str).to_dict("records"),
    ids=lambda row: f"{row['key']} {row['cycles_more']}",
)
def test_the_cliffs_of_the_first_release_are_gone(row):
    machine, workload, *words = row["arguments"].split()
    params = dict(word.split("=") for word in words[1::2])

    less, more = (
        archsim.run(MACHINES[machine], workload, params=params, overrides={row["key"]: row[size]}).cycles
        for size in ("less", "more")
    )

    assert more <= 1.03 * less
    assert less <= 1.05 * int(row["cycles_less"])


def test_seeded_layers_get_no_slower_and_keep_to_their_forecasts():
    study = runpy.run_path(str(ROOT / "experiments" / "cliffs.py"))

    pairs = pd.DataFrame(study["layer_pairs"](21, seed=0))

    assert (pairs["slowdown"] > 1.01).sum() <= 2  # one in 20 may be, and this sample is small
    assert pairs["slowdown"].max() < 1.1
    assert (study["forecast_errors"](pairs) <= 0.1).sum() >= 0.9 * 21


def test_a_padded_pool_is_searched_as_a_layer_is(tmp_path):
    study = runpy.run_path(str(ROOT / "experiments" / "cliffs.py"))
    pool, _ = study["Layer"]("max_pool", 7, 256, 256, kernel=3, stride=2).workload(tmp_path)
    sizes = {"acc.size": "64KiB", "mxu.rows": 16}

    less, more = (archsim.run("edge", pool, overrides=sizes | {"spm_a.size": size}) for size in ("512KiB", "1MiB"))

    assert more.cycles <= 1.01 * less.cycles


def test_an_add_of_three_channels_fills_the_lanes():
    result = archsim.run("kea1", FOLDER / "few_channels_a.onnx", verify=True)

    assert result.verified
    assert result.cycles <= 1.05 * 3 * 160 * 160 * 3 / 16  # two inputs and the sum, at 16 bytes a cycle


def test_layers_of_few_channels_take_less_than_a_pass_for_each_tap(kea1):
    net = Network("few", (1, 48, 48, 3), seed=0)
    mixed = net.conv("b", net.conv("a", net.input, 4, 3, then=RELU), 3, 3)
    graph = quantise(net.finish(net.add("sum", mixed, net.input)), None)

    result = Plan(compile_graph(graph, kea1, CompileOptions()), Preprocessing()).run()

    # Padded to 16 channels, the second alone would take nine passes for each pixel.
    assert result.cycles < 4 * 48 * 48
    assert all("pixels as one" in tiles for tiles in result.layers["tiles"][:2])


@pytest.mark.parametrize("seed", range(10, 30))
def test_every_way_to_run_a_lone_layer_is_exact(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    drawn, machine, ranked = RandomGraph(rng), random_machine(rng), lone.ranked
    layer = drawn.pick(drawn.conv, drawn.conv, drawn.depthwise, drawn.grouped, drawn.avg_pool, drawn.max_pool)
    graph = drawn.builder.finish([layer(drawn.made[0])])

    def any_way(fusion, kernel):
        """A folded one if there is any, since those are the rarest to win."""
        ways = ranked(fusion, kernel)
        ways = [way for way in ways if way.fold > 1] or ways
        return [drawn.pick(*ways)] if ways else []

    monkeypatch.setattr(lone, "ranked", any_way)
    monkeypatch.setattr(lone, "_LEAST_FOLDED", 0)
    compiled = compile_graph(graph, machine, CompileOptions())

    delayed = replace(compiled, steps=tuple(with_delays(step, rng, 30) for step in compiled.steps))
    result = Plan(delayed, Preprocessing()).run(verify=True)
    assert (result.status, result.errors, result.warnings) == ("ok", (), ())


def test_memory_that_a_layer_cannot_use_leaves_its_program_as_it_was():
    params, sizes = {"m": 64, "k": 96, "n": 48}, {"spm_a.size": "4MiB", "spm_w.size": "2MiB", "acc.size": "1MiB"}

    usual, roomy = (archsim.compile("kea1", "gemm", params=params, overrides=each) for each in ({}, sizes))

    assert usual._compiled.programs[0].code.checksum == roomy._compiled.programs[0].code.checksum


def test_layers_of_one_shape_are_searched_once(monkeypatch, tmp_path):
    searches, ranked = [], lone.ranked
    monkeypatch.setattr(lone, "ranked", lambda *arguments: searches.append(arguments) or ranked(*arguments))
    (tmp_path / "t.csv").write_text("Layer, M, N, K\na, 20, 24, 40\nb, 20, 24, 40\nc, 20, 24, 48")

    assert archsim.run("kea1", tmp_path / "t.csv", verify=True).verified
    assert len(searches) == 2

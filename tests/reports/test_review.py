"""The figures and sentences that open a run's page, and what it folds and thins out."""

import re
from html import unescape
from pathlib import Path

import numpy as np
import pytest

import archsim
from archsim.kernel.timeline import BUSY, Resource, Timeline, spans
from archsim.reports import layer_groups, review
from archsim.reports.measured import LAYER_COLUMNS
from archsim.reports.roofline import roofline_of
from archsim.reports.text import scaled
from archsim.reports.tracks import tracks

IMAGES = {"resolution": 8, "in_channels": 16, "out_channels": 16, "batch": 3}


def figures_of(result):
    return {each.label: each.value for each in review.headline(result.to_dict(), result.machine)}


def number_in(text):
    return float(text.split()[0].replace(",", ""))


def sentences_of(html):
    findings = re.search(r'<div class="findings">(.*?)</div>', html, re.S)[1]
    return [unescape(re.sub("<.*?>", "", each)) for each in re.findall("<p>(.*?)</p>", findings)]


def test_the_figures_follow_from_the_run():
    result = archsim.run("edge", "conv", params=IMAGES)
    joules, operations = result.to_dict()["energy_joules"], 2 * 3 * 8 * 8 * 16 * 9 * 16

    shown = {label: number_in(value) for label, value in figures_of(result).items()}

    assert shown["inferences a second"] == pytest.approx(3 / result.seconds, rel=0.005)
    assert shown["achieved TOPS"] == pytest.approx(operations / result.seconds / 1e12, rel=0.005)
    assert shown["peak TOPS"] == pytest.approx(2 * (32 * 64 + 32 * 8) / 1000, rel=0.005)
    assert shown["TOPS/W"] == pytest.approx(operations / joules / 1e12, rel=0.005)


@pytest.mark.parametrize(
    ("machine", "precision", "unit", "peak"),
    [
        ("edge", "int8", "MXU", 32 * 64),
        ("edge", "fp8", "MXU", 32 * 64),
        ("edge", "w4a16", "MXU", 32 * 64 // 2),
        ("tpu_v6e", "bf16", "MXU", 4 * 256 * 256),
        ("tpu_v6e", "int8", "MXU", 2 * 4 * 256 * 256),
        ("rk3588", "bf16", "NPU", 3 * 1024 // 2),
    ],
)
def test_peaks_are_those_of_the_runs_precision(machine, precision, unit, peak):
    result = archsim.run(machine, "gemm", params={"m": 256, "k": 256, "n": 256, "precision": precision})
    tops = 2 * peak * result.machine.clock / 1e12

    assert f"(peaks: {unit} {peak:,}" in result.summary()
    assert roofline_of(result.to_dict(), result.machine).peaks[unit] == pytest.approx(1000 * tops)
    assert tops <= 1.005 * number_in(figures_of(result)["peak TOPS"]) < 1.15 * tops  # with the DWU
    if unit == "MXU":
        layer = result.layers.set_index("name").loc["gemm"]
        assert layer["utilisation"] == pytest.approx(256**3 / layer["active_cycles"] / peak)


def test_a_full_array_is_not_called_empty_in_a_slower_format():
    params = {"m": 512, "k": 512, "n": 512, "precision": "bf16"}

    *_, change = sentences_of(
        archsim.run("edge", "gemm", params=params, overrides={"mxu.bf16_rate": 0.25})._repr_html_()
    )

    assert "--set mxu." in change


def test_the_power_of_a_pipeline_is_that_of_all_its_tokens():
    result = archsim.run("cent", "llama2_7b", params={"program": "paper"})
    found = result.to_dict()

    assert found["requests_in_flight"] > 1
    watts = found["energy_joules"] * found["tokens_per_second"]
    assert figures_of(result)["power"] == scaled(watts, "W")


def test_a_machine_without_energy_shows_no_power():
    assert {"power", "TOPS/W", "area"}.isdisjoint(figures_of(archsim.run("xdna2", "gemm")))


@pytest.mark.parametrize(
    ("params", "cause"), [({"m": 2, "k": 512, "n": 512}, "DRAM"), ({"m": 512, "k": 512, "n": 512}, "the matrix unit")]
)
def test_the_change_that_a_notebook_suggests_gains_about_what_it_says(params, cause):
    result = archsim.run("edge", "gemm", params=params)

    bound, _, change = sentences_of(result._repr_html_())

    changed = archsim.run("edge", "gemm", params=params, overrides=dict(re.findall(r"--set (\S+)=(\d+)", change)))
    assert bound.startswith(f"The run is bound by {cause} for")
    assert result.seconds / changed.seconds == pytest.approx(float(re.search(r"([\d.]+) times", change)[1]), rel=0.2)


def test_more_cells_are_not_suggested_for_an_array_that_is_mostly_empty():
    params = {"resolution": 32, "in_channels": 64, "out_channels": 4}

    *_, change = sentences_of(archsim.run("edge", "conv", params=params)._repr_html_())

    assert change.startswith("The layers fill only")


def test_the_page_gives_the_gains_that_what_if_measured(cli):
    printed = cli("run", "xdna2", "gemm", "--what-if", "--report", "out")[1]

    resource, speedup = re.search(r"if doubled.*\n(.*?)  +([\d.]+)", printed).groups()
    *_, change = sentences_of(Path("out/report.html").read_text())
    assert resource in change
    assert f"{speedup} times as fast" in change


def layers_named(*names):
    return [dict.fromkeys(LAYER_COLUMNS, 0) | {"name": name, "family": "conv", "cycles": 10} for name in names]


@pytest.mark.parametrize(
    ("name", "kind", "block"),
    [
        ("layers.{}.mlp.fc2", "layers.*.mlp.fc2", "layers.11"),
        ("/model/layers.{}/attn/MatMul_output_0", "/model/layers.*/attn/MatMul_output", "/model/layers.11"),
        ("b{}.expand", "b*.expand", "b11"),
        ("linear_{}", "linear", "outside the blocks"),
    ],
)
def test_layers_fold_by_the_numbers_in_their_names(name, kind, block):
    layers = layers_named(*map(name.format, range(12)), "head")

    kinds, blocks = layer_groups.by_kind(layers), layer_groups.by_block(layers)

    assert [(each.name, each.layers, each.cycles) for each in kinds.groups] == [(kind, 12, 120), ("head", 1, 10)]
    assert blocks.groups[blocks.of_layer[11]].name == block


def test_names_without_a_pattern_fold_by_family():
    (group,) = layer_groups.by_kind(layers_named(*"abcdefghijklmnop")).groups

    assert (group.name, group.layers) == ("conv", 16)


def test_a_long_track_is_thinned_out_and_keeps_its_busy_time():
    starts = 10 * np.arange(100_000)
    work = spans(starts, starts + 4, layer=starts // 500_000)

    text = tracks(Timeline(10**6, {Resource("MXU", "unit", 1): {BUSY: work}}), cycles_per_tick=1)["MXU"]

    gaps, lengths, layers, percentages = np.array(text.split(), int).reshape(-1, 4).T
    assert len(gaps) == 8_000
    assert lengths @ percentages / 100 == pytest.approx(400_000, rel=0.03)
    assert np.array_equal(layers, gaps.cumsum() // 500_000)

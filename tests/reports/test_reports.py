import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import archsim
from archsim._files import write_files
from archsim.kernel.timeline import BUSY, Resource, Timeline, spans
from archsim.plan import Layer
from archsim.reports import plots
from archsim.reports.layers import layer_totals
from archsim.workloads.builtin.network import Network
from archsim.workloads.kgraph import kgraph_files
from archsim_compiler import quantiser
from reference import MOBILENETV2, needs_full_data


@pytest.fixture(scope="module")
def result():
    return archsim.run("kea1", "mobilenetv2", params={"resolution": 64})


def test_a_cycle_is_shared_by_width_and_an_idle_one_goes_to_the_next_layer():
    wide, narrow = Resource("wide", "unit", 3), Resource("narrow", "unit", 1)
    timeline = Timeline(
        120, {wide: {BUSY: spans([0], [40], layer=0)}, narrow: {BUSY: spans([20, 70], [60, 120], layer=[1, 2])}}
    )

    rows = layer_totals(timeline, [Layer(name, "conv", 1) for name in "abc"])

    assert [row.ticks for row in rows] == [20 + 15, 5 + 20, 10 + 50]
    assert [row.active_ticks for row in rows] == [40, 40, 50]


def test_tables_add_up_to_the_run(result):
    found, layers, units, bus = result.to_dict(), result.layers, result.units, result.bus

    assert layers["cycles"].sum() == result.cycles
    assert (units[["busy", "sync", "issue", "idle"]].sum(axis=1) == result.cycles).all()
    assert (units.filter(like="sync_").sum(axis=1) == units["sync"]).all()
    assert layers["dram_read_bytes"].sum() == found["dram_read_bytes"] == round(bus["read_bytes"].sum())
    assert layers["dram_write_bytes"].sum() == found["dram_write_bytes"] == 1000
    assert 0.99 < bus["saturation"].max() <= 1 + 1e-9
    assert layers["macs"].sum() < found["macs"]  # padding is no useful work


def test_the_roofline_has_every_layer_by_family_and_under_its_roofs(result):
    layers = result.layers.query("macs > 0")

    (axes,) = plots.roofline("", result.to_dict(), result.machine).axes

    points = {each.get_label(): len(each.get_offsets()) for each in axes.collections}
    assert points == {"conv (35)": 35, "depthwise (17)": 17, "fully connected (1)": 1, "whole run": 1}
    assert "ridge, 32 ops/byte" in [text.get_text() for text in axes.texts]
    assert (layers["gops"] <= np.minimum(512, 16 * layers["ops_per_byte"]) + 1e-9).all()


def test_the_report_holds_the_same_tables_and_the_plots(result, tmp_path):
    files = result.report(tmp_path / "new" / "out")

    by_name = {path.name: path for path in files}
    pd.testing.assert_frame_equal(pd.read_csv(by_name["units.csv"]), result.units)
    assert pd.read_csv(by_name["layers.csv"])["cycles"].tolist() == result.layers["cycles"].tolist()
    assert json.loads(by_name["result.json"].read_text()).items() > result.to_dict().items()
    for name in ("roofline.png", "utilisation.png", "bus_saturation.png", "critical_path.png", "occupancy.png"):
        assert np.asarray(Image.open(by_name[name])).std() > 10


def test_the_summary_fits_one_screen(result):
    lines = result.summary().splitlines()

    assert len(lines) <= 32
    assert max(map(len, lines)) <= 100


def test_names_stay_text_in_tables_plots_and_saved_programs(tmp_path):
    name = '=1+1; "$\\frac$" \x1b[2J' + "long" * 20
    network = Network("$\\oops$", (4, 8), seed=0)
    graph = quantiser.quantise(network.finish(network.dense(name, network.input, 8)), None)
    write_files(kgraph_files(graph, tmp_path / "m.kgraph.json"))
    saved, *_ = archsim.compile("kea1", tmp_path / "m.kgraph.json").save(tmp_path / "m.kasm")

    for result in (archsim.run("kea1", path, values=True) for path in (tmp_path / "m.kgraph.json", saved)):
        result.report(tmp_path)
        assert pd.read_csv(tmp_path / "layers.csv")["name"].tolist() == [f"'{name}"]
        assert list(result.outputs) == [name]
        assert "\x1b" not in result.summary()


@needs_full_data
def test_a_ready_programs_layers_are_its_regions():
    layers = archsim.run("kea1", MOBILENETV2 / "features.keaf").layers

    assert sorted(layers["name"]) == sorted(f"mnv2.{tag}" for tag in range(54))
    assert (layers["unit"] == "DWU").sum() == 17
    assert layers["macs"].sum() == 299_514_752

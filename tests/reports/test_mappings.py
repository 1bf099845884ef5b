"""Each layer's mapping, in the JSON, the CSV, the page and on the command line."""

import json
from math import prod
from pathlib import Path

import pandas as pd
import pytest

import archsim

GEMM = {"m": 96, "k": 128, "n": 64}
KEYS = ["tiles", "order", "fused", "on_chip", "floor_cycles", "floor_by", "forecast_cycles"]


@pytest.mark.parametrize(("machine", "floor"), [("kea1", (96 * 128 * 64 // 256, "MXU")), ("edge", None)])
def test_the_tiles_cover_the_result_and_the_floor_is_the_highest_bound(machine, floor):
    result = archsim.run(machine, "gemm", params=GEMM)

    (layer,) = (each for each in result.to_dict()["layers"] if each["macs"])
    count, _, shape, _, unit = layer["tiles"].split()
    assert 96 * 64 <= int(count) * prod(map(int, shape.split("x"))) < 2 * 96 * 64
    assert unit == "MXU"
    assert not floor or (layer["floor_cycles"], layer["floor_by"]) == floor
    assert 96 * 128 * 64 / result.machine.mxu.cells <= layer["floor_cycles"] <= layer["active_cycles"]


def test_a_slow_port_sets_the_floor():
    (layer,) = archsim.run("kea1", "gemm", params=GEMM, overrides={"dram.bytes_per_cycle": 2}).to_dict()["layers"]

    assert (layer["floor_cycles"], layer["floor_by"]) == ((96 * 128 + 128 * 64 + 96 * 64) // 2, "DRAM")
    assert layer["forecast_cycles"] == pytest.approx(layer["cycles"], rel=0.1)
    assert (layer["on_chip"], layer["fused"]) == ("weights", None)


def test_weights_that_load_again_do_not_count_as_on_chip():
    small = {"spm_w.size": "2KiB", "acc.size": "1KiB", "spm_a.size": "4KiB"}

    (layer,) = archsim.run("kea1", "gemm", params=GEMM, overrides=small).to_dict()["layers"]

    assert layer["dram_read_bytes"] > 96 * 128 + 2 * 128 * 64
    assert layer["on_chip"] == "nothing"


@pytest.mark.parametrize("machine", ["kea1", "edge"])
def test_in_a_network_what_stays_on_chip_is_not_written_and_no_layer_beats_its_floor(machine):
    layers = archsim.run(machine, "mobilenetv1", params={"resolution": 32}).layers

    stays = layers["on_chip"].str.contains("output") & ~layers["on_chip"].str.contains("part of the output")
    assert stays[:-1].all()
    assert not stays.iloc[-1]
    assert (layers["dram_write_bytes"][stays] == 0).all()
    assert (layers["floor_cycles"] <= layers["active_cycles"]).all()


def test_the_command_prints_them_and_saves_them(cli):
    gemm = "kea1", "gemm", *(word for key, value in GEMM.items() for word in ("--param", f"{key}={value}"))

    status, out, _ = cli("run", *gemm, "--mappings", "--report", "out")

    (layer,) = json.loads(Path("out/result.json").read_text())["layers"]
    assert status == 0
    assert layer["tiles"] in out
    assert pd.read_csv("out/layers.csv")["tiles"].tolist() == [layer["tiles"]]
    assert layer["tiles"] in Path("out/report.html").read_text()
    assert layer["tiles"] in cli("show", "out", "--mappings")[1]
    assert layer["tiles"] not in cli("show", "out")[1]


def test_a_saved_program_keeps_them(tmp_path):
    plan = archsim.compile("kea1", "gemm", params=GEMM)

    saved, *_ = plan.save(tmp_path / "gemm.keaf")

    assert archsim.run("kea1", saved).layers[KEYS].equals(plan.run().layers[KEYS])


def test_a_machine_without_mappings_says_so():
    result = archsim.run("xdna2", "gemm")

    assert result.layers["tiles"].isna().all()
    assert "No layer has a mapping" in result.summary(mappings=True)

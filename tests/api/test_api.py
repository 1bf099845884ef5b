import re

import numpy as np
import pytest
from PIL import Image

import archsim
from archsim import InputError
from archsim._files import write_files
from archsim.api.tensors import Preprocessing, read_inputs
from archsim.isa.program import Endpoint
from archsim.workloads.dtypes import DType
from archsim.workloads.interpreter import evaluate
from archsim.workloads.kgraph import kgraph_files
from archsim.workloads.operators.layout import Transpose
from models import quantised
from random_graphs import RandomGraph
from reference import ROOT

CONV = {"resolution": 8, "in_channels": 3, "out_channels": 5}
SHAPE = (1, 8, 8, 3)


@pytest.fixture(scope="module")
def plan():
    return archsim.compile("kea1", "conv", params=CONV)


def test_compile_once_and_run_on_many_inputs(plan):
    graph = quantised("conv", **CONV)

    assert (plan.inputs, plan.outputs) == ({"input": (SHAPE, "int8")}, {"conv": ((1, 8, 8, 5), "int8")})
    assert type(plan.inputs["input"][1]) is type(plan.outputs["conv"][1]) is str
    for image in np.random.default_rng(0).integers(-128, 128, (3, *SHAPE), np.int8):
        np.testing.assert_equal(plan.run(image).outputs, evaluate(graph, {"input": image}))


def test_a_timing_run_computes_nothing(plan):
    result = plan.run()

    assert (result.outputs, result.verified, result.seconds) == ({}, None, result.cycles / 1e9)


def test_verify_notices_a_wrong_value(plan, monkeypatch):
    monkeypatch.setattr("archsim.isa.kea1.arithmetic.mulhi", lambda values, multiplier: values * 0)

    result = plan.run(verify=True)

    assert (result.status, result.verified) == ("mismatch", False)
    assert "values of conv differ" in result.errors[0]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.zeros((1, 9, 8, 3), np.int8), "has the shape [1, 9, 8, 3], which does not fit the input input"),
        (np.zeros((1, 3, 8, 8), np.int8), "Move the channels to the last axis"),
        (np.full(SHAPE, 200, np.uint8), "holds 200 to 200, too wide"),
        (np.full(SHAPE, np.nan), "not finite"),
        ({"inptu": np.zeros(SHAPE, np.int8)}, "Did you mean input?"),
        ({}, "The input input was not given"),
    ],
)
def test_a_wrong_input_is_named(plan, value, message):
    with pytest.raises(InputError, match=re.escape(message)):
        plan.run(value)


@pytest.mark.parametrize(
    ("params", "real"),
    [
        ({}, [(1 - 0.485) / 0.229, -0.456 / 0.224, (0.2 - 0.406) / 0.225]),
        ({"preprocess": "symmetric"}, [1, -1, -0.6]),
        ({"preprocess": "unit"}, [1, 0, 0.2]),
        ({"mean": "0.1,0.2,0.3", "std": "0.5"}, [1.8, -0.4, -0.2]),
    ],
)
def test_an_image_is_cropped_normalised_and_quantised(params, real, tmp_path):
    image = Image.new("RGB", (96, 32), "green")
    image.paste((255, 0, 51), (28, 0, 68, 32))  # only the centre counts
    image.save(tmp_path / "photo.PNG")

    staged = read_inputs(
        tmp_path / "photo.PNG", [Endpoint("x", (2, 4, 4, 3), DType.INT8, 0.02, 3)], Preprocessing(**params)
    )

    assert np.array_equal(staged["x"], np.broadcast_to(np.round(np.array(real) / 0.02) + 3, (2, 4, 4, 3)))


@pytest.mark.parametrize("suffix", [".keaf", ".kasm"])
@pytest.mark.parametrize("overrides", [{}, {"imem.size": "8KiB"}])
def test_a_saved_plan_runs_as_it_did(suffix, overrides, tmp_path):
    params = {"resolution": 40, "in_channels": 40}
    plan = archsim.compile("kea1", "conv", params=params, overrides=overrides)
    image = np.random.default_rng(0).integers(-128, 128, (1, 40, 40, 40), np.int8)

    first, *_ = plan.save(tmp_path / f"conv{suffix}")

    before, after = (
        plan.run(image),
        archsim.run("kea1", tmp_path / f"conv{suffix}", inputs=image, overrides=overrides),
    )
    assert first.name == ("conv.plan.json" if overrides else f"conv{suffix}")
    assert after.to_dict() | {"notes": []} == before.to_dict() | {"notes": []}
    np.testing.assert_equal(after.outputs, before.outputs)


def test_a_saved_plan_keeps_its_host_steps(tmp_path):
    maker = RandomGraph(np.random.default_rng(3))
    graph = maker.builder.finish([maker.conv(maker.node(Transpose((0, 2, 1, 3)), maker.conv("input")))])
    write_files(kgraph_files(graph, tmp_path / "model.kgraph.json"))
    inputs = {"input": np.random.default_rng(0).integers(-128, 128, graph.tensors["input"].shape, np.int8)}

    manifest, *_ = archsim.compile("kea1", tmp_path / "model.kgraph.json").save(tmp_path / "out" / "m.keaf")

    result = archsim.run("kea1", manifest, inputs=inputs)
    assert len(result.to_dict()["host_ops"]) == 1
    np.testing.assert_equal(result.outputs, evaluate(graph, inputs))


def test_an_edited_listing_falls_back_to_its_regions(plan, tmp_path):
    listing, *_ = plan.save(tmp_path / "conv.kasm")
    text = listing.read_text()
    listing.write_text(text.replace("  CTRL  HALT", "  VPU NOP cycles=5\n  CTRL  HALT"))

    assert '.region 0, "conv"' in text
    assert '"MXU to VPU"' in text
    assert archsim.run("kea1", listing).layers[["name", "family"]].values.tolist() == [["conv", "MXU region"]]


@pytest.mark.parametrize("name", ["conv.keaf", "conv.kasm", "steps.plan.json"])
def test_files_of_format_version_1_still_run(name):
    folder = ROOT / "tests" / "data" / "version1"

    result = archsim.run(folder / "machine.yaml", folder / name, inputs=folder / "input.npy")

    assert np.array_equal(*result.outputs.values(), np.load(folder / f"{name.split('.')[0]}.expected.npy"))


def test_a_failed_write_leaves_earlier_files_whole(tmp_path):
    (tmp_path / "kept").write_text("old")
    (tmp_path / "blocker").write_text("")

    with pytest.raises(InputError, match="cannot be written"):
        write_files({tmp_path / "kept": b"new", tmp_path / "blocker" / "file": b"new"})

    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"kept": "old", "blocker": ""}

import codecs
import contextlib
import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import archsim
from archsim import InputError
from archsim._files import write_files
from archsim.workloads.interpreter import evaluate
from archsim.workloads.kgraph import kgraph_files, read_kgraph
from archsim.workloads.resize import resized
from models import quantised
from random_graphs import RandomGraph


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "m.kgraph.json"
    write_files(kgraph_files(quantised("conv", resolution=5, in_channels=3, out_channels=4), path))
    return path


@pytest.mark.parametrize("seed", range(8))
def test_a_graph_survives_writing_and_reading(seed, tmp_path):
    graph, path = RandomGraph(np.random.default_rng(seed)).build(), tmp_path / "m.kgraph.json"
    write_files(kgraph_files(graph, path))
    path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))
    inputs = {"input": np.random.default_rng(0).integers(-128, 128, graph.tensors["input"].shape, np.int8)}

    np.testing.assert_equal(evaluate(read_kgraph(path), inputs), evaluate(graph, inputs))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file.update(kgraph_version="2.0"), "kgraph_version is '2.0', but should be '1.0'"),
        (lambda file: file.update(weights_file="gone.npz"), "gone.npz: cannot be read"),
        (lambda file: file.update(weights_file="m.kgraph.json"), "not a whole .npz"),
        (lambda file: file["nodes"][0].update(op="conv3d"), "unknown operator conv3d. Did you mean conv2d?"),
        (lambda file: file["nodes"].reverse(), "which no earlier node writes"),
        (lambda file: file["nodes"][0]["attrs"].update(stride=[2, 2]), "gives int32 [1, 3, 3, 4], but"),
        (lambda file: file["nodes"][0]["attrs"].pop("input_zp"), "lacks the attribute input_zp"),
        (lambda file: file["nodes"][0]["attrs"].update(activation="relu"), "(conv2d) has the attribute activation"),
        (lambda file: file["nodes"][0]["attrs"].update(dilations=[2, 2]), "has the attribute dilations"),
        (lambda file: file["nodes"][0]["attrs"].update(multiplier=2**30, shift=31), "has the attribute multiplier"),
        (lambda file: file["nodes"][0]["attrs"].update(output_zp=3), "has the attribute output_zp"),
        (lambda file: file["nodes"][0]["attrs"].update(out_dtype="int8"), "has the attribute out_dtype"),
        (lambda file: file["nodes"][1]["attrs"].update(input_unsigned=True), "has the attribute input_unsigned"),
        (
            lambda file: file["nodes"][1]["attrs"].update(shift=[70] * 4),
            "needs shift to be 4 whole numbers from 2 to 62",
        ),
        (lambda file: file["tensors"][1].update(shape=[4, 3, 3, 2]), "is declared as int8 [4, 3, 3, 2]"),
    ],
)
def test_a_fault_is_named(path, change, message):
    file = json.loads(path.read_text())
    change(file)
    path.write_text(json.dumps(file))

    with pytest.raises(InputError, match=re.escape(message)):
        read_kgraph(path)


def test_attributes_that_change_nothing_are_passed_over(path):
    """The first release left the last five on the operators of a TOSA model."""
    file, plain = json.loads(path.read_text()), read_kgraph(path)
    idle = {"comment": "stem", "_id": 7, "activation": None}
    idle |= {"a_zp": 0, "output_zp": 0, "out_dtype": "int32", "channel_axis": -1, "acc_type": "i32"}
    file["nodes"][0]["attrs"] |= idle
    path.write_text(json.dumps(file))

    assert read_kgraph(path).nodes == plain.nodes


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


@settings(max_examples=300)
@given(st.integers(0, 1000), st.sampled_from([None, -1, 0, 2, 10**30, 1.5, "x", "", [], [[]], {}, True]))
def test_any_wrong_value_is_refused_or_harmless(path, kea1, slot, value):
    file = json.loads(path.read_text())
    places = list(slots(file))
    holder, key = places[slot % len(places)]
    holder[key] = value
    path.with_name("changed.json").write_text(json.dumps(file))

    with contextlib.suppress(InputError):
        assert archsim.run(kea1, path.with_name("changed.json"), verify=True).verified


def test_resizing_keeps_the_pool_an_average():
    graph = resized(quantised("mobilenetv1", resolution=64), batch=2, resolution=32)
    one_pixel, four_pixels = (
        each.writer["pool"].operator.scaling for each in (graph, quantised("mobilenetv1", resolution=64))
    )

    assert (graph.tensors["input"].shape, graph.tensors["logits"].shape) == ((2, 32, 32, 3), (2, 1000))
    assert (one_pixel.multiplier, one_pixel.shift[0]) == (four_pixels.multiplier, four_pixels.shift[0] - 2)

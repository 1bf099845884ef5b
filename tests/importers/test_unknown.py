"""Operators that archsim lacks, whichever importer met them."""

import numpy as np
import pytest

import archsim
from archsim._files import write_files
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.dtypes import DType
from archsim.workloads.kgraph import kgraph_files
from archsim.workloads.operators.products import FullyConnected
from archsim.workloads.operators.unknown import Unknown

HOST = {"unknown": "host"}


@pytest.fixture
def model(tmp_path):
    builder = GraphBuilder("odd")
    x = builder.input("x", (64, 32), DType.FLOAT32)
    x = builder.node(Unknown("Wobble", (64, 32), DType.FLOAT32), "first", [x])
    x = builder.node(
        FullyConnected(), "dense", [x, builder.literal("w", np.eye(32, dtype="f4")), builder.zeros("b", 32)]
    )
    x = builder.node(Unknown("Sort", (64, 32), DType.FLOAT32, "has descending=1"), "second", [x])
    x = builder.node(Unknown("Wobble", (64, 8), DType.FLOAT32), "third", [x])
    write_files(kgraph_files(builder.finish([x]), tmp_path / "odd.kgraph.json"))
    return tmp_path / "odd.kgraph.json"


def test_one_message_counts_them_all(model):
    counts = r"Wobble \(2 nodes\), Sort that has descending=1 \(1 node\). The first is node first .*unknown=host"
    with pytest.raises(archsim.InputError, match=counts):
        archsim.run("edge", model)


@pytest.mark.parametrize("machine", ["edge", "kea1"])
def test_the_host_is_charged_for_their_bytes(model, machine):
    result = archsim.run(machine, model, params=HOST)

    third = result.layers.set_index("name").loc["third"]
    assert {"first", "second", "third"} <= set(result.to_dict()["host_ops"])
    assert (third.dram_read_bytes, third.dram_write_bytes) == (64 * 32 * 4, 64 * 8 * 4)
    assert any("Wobble (2 nodes)" in note for note in result.to_dict()["notes"])


def test_such_a_model_has_no_values_even_once_it_is_saved(model, tmp_path):
    plan = archsim.compile("edge", model, params=HOST)
    saved = plan.save(tmp_path / "odd.keaf")[0]

    with pytest.raises(archsim.InputError, match="timing only"):
        plan.run(verify=True)
    with pytest.raises(archsim.InputError, match="timing only"):
        archsim.run("edge", saved, values=True)

import numpy as np
import pytest

import archsim
from archsim import CompileError, InputError
from archsim.config.loader import load_machine
from archsim.config.sparsity import Pattern
from archsim.workloads.dtypes import DType
from archsim.workloads.operators.layout import Gather
from archsim.workloads.operators.products import FullyConnected
from archsim.workloads.pruning import pruned, pruned_weights
from float_graphs import Net

SMALL = {"m": 4, "k": 32, "n": 16}


def test_each_block_keeps_its_largest_weights_and_the_first_of_equal_ones():
    weights = np.float32([[1, -5, 2, 3, 7, 7, -7, 7, 1, 2, 3]])

    assert pruned_weights(weights, Pattern(2, 4)).tolist() == [[0, -5, 0, 3, 7, 7, 0, 0, 0, 2, 3]]


def test_integer_weights_are_pruned_to_their_zero_point():
    assert pruned_weights(np.int8([[100, -128, 90, 127]]), Pattern(2, 4), 95).tolist() == [[95, -128, 95, 127]]


def test_an_embedding_that_is_tied_to_a_pruned_layer_stays_whole():
    net = Net()
    table = net.fixed(np.arange(1, 13).reshape(3, 4))
    rows = net.op(Gather(0), table, net.input("tokens", (2,), DType.INT32))
    graph = pruned(net.finish([net.op(FullyConnected(), rows, table, net.fixed(np.zeros(3)))]), Pattern(1, 2))

    lookup, product = graph.nodes

    assert np.count_nonzero(graph.operands(lookup)[0].value) == 12
    assert np.count_nonzero(graph.operands(product)[1].value) == 6


@pytest.mark.parametrize(
    ("text", "value"),
    [("2:4", (2, 4)), ("'2:4'", (2, 4)), ("2/4", (2, 4)), ("true", True), ("YES", True), ("4:4", False)],
)
def test_a_machine_file_may_spell_its_sparsity_in_several_ways(tmp_path, text, value):
    (tmp_path / "m.yaml").write_text(f"base: kea1\nmxu:\n  sparsity: {text}\n  dataflow: OS\n")

    machine = load_machine(tmp_path / "m.yaml")

    assert (machine.mxu.sparsity, machine.mxu.dataflow) == (value, "os")
    assert load_machine(machine, {"cores": 1}) == machine


@pytest.mark.parametrize("ratio", ["5:4", "0:4", "0.5", "2:4:8", "1:1000", "true"])
def test_a_ratio_that_is_none_is_refused(ratio):
    with pytest.raises(InputError, match=r"sparsity is .* should be N:M"):
        archsim.run("kea1", "gemm", overrides={"mxu.sparsity": True}, params={"sparsity": ratio})


@pytest.mark.parametrize(("support", "ratio"), [(False, "2:4"), ("2:4", "3:4"), ("2:4", "4:8"), (True, "1:32")])
def test_a_pattern_that_the_array_lacks_is_refused_by_name(support, ratio):
    with pytest.raises(CompileError, match=f"kea1 cannot skip the zeros of {ratio} .* --set mxu.sparsity={ratio}"):
        archsim.run("kea1", "gemm", overrides={"mxu.sparsity": support}, params={"sparsity": ratio})


@pytest.mark.parametrize("ratio", ["1:2", "1:4", "2:8"])
def test_sparser_weights_run_in_the_pattern_of_the_array(ratio):
    params = SMALL | {"sparsity": ratio}

    found = archsim.run("kea1", "gemm", overrides={"mxu.sparsity": "2:4"}, params=params, verify=True).to_dict()

    assert (found["verified"], found["macs"]) == (True, 4 * 16 * 16)
    assert any("run as 2:4: gemm" in note for note in found["notes"])


@pytest.mark.parametrize("machine", ["kea1", "edge"])
def test_a_saved_pruned_model_gives_the_same_values_on_a_dense_array(tmp_path, machine):
    path, x = tmp_path / "pruned.kgraph.json", np.random.default_rng(0).integers(-128, 128, (4, 32), np.int8)
    archsim.quantize("gemm", path, params=SMALL | {"sparsity": "2:4"})

    dense, sparse = (archsim.run(machine, path, overrides={"mxu.sparsity": each}, inputs=x) for each in (False, True))

    weights = next(array for array in np.load(tmp_path / "pruned.npz").values() if array.shape == (16, 32))
    assert np.count_nonzero(weights.reshape(-1, 4), axis=1).max() == 2
    assert all(np.array_equal(dense.outputs[name], sparse.outputs[name]) for name in dense.outputs)
    assert dense.to_dict()["macs"] == 2 * sparse.to_dict()["macs"]

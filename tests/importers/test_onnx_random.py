"""Random chains of operators, with random attributes and opsets, against onnxruntime."""

import numpy as np
import onnx
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from onnx import numpy_helper

import archsim
from archsim import InputError
from archsim.workloads.importers.onnx import read_onnx
from archsim.workloads.importers.unknown import settled
from archsim.workloads.interpreter import evaluate
from onnx_models import RandomChain

SEEDS = st.integers(0, 2**32)
KNOWN_REFUSALS = ("runtimes disagree", "a stride beyond its kernel", "reaches beyond its padded input")


def imported(model, folder):
    onnx.save(model, folder / "m.onnx")
    try:
        return settled(read_onnx(folder / "m.onnx", {}), "m.onnx", charges_host=False)
    except InputError as error:
        if any(cause in str(error) for cause in KNOWN_REFUSALS):
            reject()
        raise


def assert_close(ours, theirs, share):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=share * (np.abs(theirs).max() + 0.01), strict=True)


@settings(max_examples=120)
@given(seed=SEEDS, length=st.integers(1, 3))
def test_a_chain_equals_onnxruntime_on_activations_and_on_constants(seed, length, tmp_path):
    chain = RandomChain(seed, length)
    constant = chain.model
    constant.graph.initializer.append(numpy_helper.from_array(chain.x, "x"))
    may_differ_by_a_step = any(each.op == "QuantizeLinear" for each in chain.steps)

    for model, inputs in ((chain.model, {"x": chain.x}), (constant, {})):
        (ours,) = evaluate(imported(model, tmp_path), inputs).values()
        assert_close(ours, chain.result, 0.03 if may_differ_by_a_step else 0.0002)


@settings(max_examples=60)
@given(seed=SEEDS)
def test_the_program_for_a_chain_is_within_the_quantisers_tolerance(seed, kea1, tmp_path):
    chain = RandomChain(seed, length=2)
    imported(chain.model, tmp_path)

    result = archsim.run(kea1, tmp_path / "m.onnx", inputs=chain.x, verify=True)

    assert result.verified
    assert_close(*result.outputs.values(), chain.result, 0.1)

"""Common architectures from the default torch.onnx.export, on edge at bf16, against PyTorch."""

import numpy as np
import pytest
import torch

import archsim
from archsim.workloads.importers.onnx import read_onnx
from archsim.workloads.interpreter import evaluate
from reference import slow
from torch_models import ARCHITECTURES, answers, tiny

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporter's own
QUICK = ("bert", "unet")


def relative_error(ours, theirs, axis=None):
    return np.linalg.norm(ours - theirs, axis=axis) / np.linalg.norm(theirs, axis=axis)


@pytest.mark.parametrize("name", [each if each in QUICK else pytest.param(each, marks=slow) for each in ARCHITECTURES])
def test_an_export_gives_pytorchs_answers_on_the_device(name, tmp_path):
    module, inputs = tiny(name)
    expected, arrays = answers(module, inputs), {key: value.numpy() for key, value in inputs.items()}
    if name == "mixtral":  # the exporter cannot translate the default, which is a grouped product
        module.set_experts_implementation("batched_mm")
    with torch.no_grad():  # without it, the exporter fails on Swin and T5
        torch.onnx.export(module, (), tmp_path / "m.onnx", kwargs=inputs, verbose=False)
    graph = read_onnx(tmp_path / "m.onnx", {})

    in_float32 = evaluate(graph, {key: x.astype(graph.tensors[key].dtype.numpy) for key, x in arrays.items()})
    result = archsim.run("edge", tmp_path / "m.onnx", inputs=arrays, params={"precision": "bf16"}, verify=True)

    assert result.verified
    assert result.to_dict()["host_ops"] == []
    for exact, ours, theirs in zip(in_float32.values(), result.outputs.values(), expected, strict=True):
        assert relative_error(exact, theirs) < 1e-5
        if name == "mixtral":  # where two experts nearly tie for a token, BF16 may choose the other
            assert (relative_error(ours, theirs, axis=-1) > 0.02).sum() <= 1
        else:
            assert relative_error(ours, theirs) < 0.02

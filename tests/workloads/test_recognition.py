"""The passes find what models spell out, and leave alone what only looks like it."""

from collections import Counter

import numpy as np
import pytest
import torch
from torch.nn import functional as f

from archsim.api.models import load_model
from archsim.workloads.expanding import expanded
from archsim.workloads.interpreter import evaluate
from archsim.workloads.operators.attention import Attention
from archsim.workloads.operators.functions import Function
from archsim.workloads.operators.norm import Norm
from archsim.workloads.operators.rotary import Rope
from reference import slow
from torch_models import answers, imported, tiny

GAIN, ANGLES = torch.linspace(0.5, 2, 8), torch.linspace(0, 9, 48).reshape(6, 8)
COS, SIN = ANGLES.cos(), ANGLES.sin()


def centred(x, axis=-1):
    return x - x.mean(axis, keepdim=True)


def band(window):
    ones = torch.ones(6, 6)
    return (1 - ones.tril() + ones.tril(-window)) * torch.finfo(torch.float32).min


def attend(q, k, v, mask):
    return (q @ k.transpose(2, 3) / 4 + mask).softmax(-1) @ v


def capped(x):
    return (5 * (x @ x.transpose(2, 3) / 10).tanh()).softmax(-1) @ x


def copies(x):
    return x[:, :2, None].expand(2, 2, 2, 6, 8).reshape(2, 4, 6, 8)


def swapped(x):
    return torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)


FOUND = {
    "rms": (lambda x: GAIN * (x * (x.pow(2).mean(-1, keepdim=True) + 0.25).rsqrt()), Norm(False, 0.25)),
    "layer": (lambda x: centred(x) / (centred(x).square().mean(-1, True) + 0.5).sqrt() * GAIN + GAIN, Norm(True, 0.5)),
    "rope": (lambda x: x * COS + torch.cat([-x[..., 4:], x[..., :4]], -1) * SIN, Rope()),
    "pairs": (lambda x: SIN * swapped(x) + x * COS, Rope(interleaved=True)),
    "silu": (lambda x: x / (1 + (-x).exp()), Function("silu")),
    "gelu": (lambda x: 0.5 * x * (1 + (0.7978845608 * (x + 0.044715 * x**3)).tanh()), Function("gelu_tanh")),
    "causal": (lambda x: attend(x, x, x, band(6)), Attention(0.25, causal=True)),
    "window": (lambda x: attend(x, x, x, band(3)), Attention(0.25, causal=True, window=3)),
    "bias": (lambda x: attend(x, x, x, ANGLES[:, :6]), Attention(0.25)),
    "two masks": (lambda x: (x @ x.mT + x[0, :, :, :6] + band(6)).softmax(-1) @ x, Attention(1.0)),
    "cap": (capped, Attention(pytest.approx(0.5), soft_cap=5.0)),
    "scaled keys": (lambda x: f.scaled_dot_product_attention(x, x * 2, x, scale=0.5), Attention(1.0)),
}
NOT_FOUND = {
    "norm of columns": (lambda x: x * (x.pow(2).mean(2, keepdim=True) + 1).rsqrt(), Norm),
    "norm of another": (lambda x: x * (x.flip(0).pow(2).mean(-1, keepdim=True) + 1).rsqrt(), Norm),
    "unsigned partners": (lambda x: x * COS + torch.cat([x[..., 4:], x[..., :4]], -1) * SIN, Rope),
    "uneven halves": (lambda x: x * COS + torch.cat([-x[..., 3:], x[..., :3]], -1) * SIN, Rope),
    "softmax of columns": (lambda x: (x @ x.mT).softmax(2) @ x, Attention),
    "negative scale": (lambda x: (x @ x.mT * -1).softmax(-1) @ x, Attention),
    "weights wanted too": (lambda x: ((weights := (x @ x.mT).softmax(-1)) @ x)[..., :6] + weights, Attention),
}


def graph_of(function):
    """After a check that the passes kept its values."""
    x = torch.randn(2, 4, 6, 8, generator=torch.Generator().manual_seed(0))
    graph, outputs = imported(function, x)
    np.testing.assert_allclose(outputs["output"], function(x), atol=2e-5, rtol=1e-4)
    return graph


@pytest.mark.parametrize("name", FOUND)
def test_a_formula_becomes_one_operator(name):
    function, operator = FOUND[name]

    assert graph_of(function).nodes[-1].operator == operator


@pytest.mark.parametrize("name", NOT_FOUND)
def test_a_formula_that_only_looks_alike_stays(name):
    function, kind = NOT_FOUND[name]

    assert not any(isinstance(node.operator, kind) for node in graph_of(function).nodes)


def test_rows_that_are_dropped_get_no_norm():
    graph = graph_of(lambda x: f.rms_norm(x, [8], GAIN)[:, :, -1:] + f.rms_norm(x + 1, [8])[..., :1])

    assert [graph.tensors[node.output].shape[2] for node in graph.nodes if node.op == "norm"] == [1, 6]


def test_a_gate_of_another_slope_is_no_silu():
    assert [node.op for node in graph_of(lambda x: x * (1.702 * x).sigmoid()).nodes] == ["mul", "function", "mul"]


@pytest.mark.parametrize(("shared", "kv_heads"), [(copies, 2), (lambda x: x[:, :2].repeat(1, 2, 1, 1), 4)])
def test_key_heads_are_shared_only_if_their_copies_lie_side_by_side(shared, kv_heads):
    graph = graph_of(lambda x: attend(x, shared(x), shared(x), band(6)))

    assert Attention.sizes(graph.operands(graph.nodes[-1])).kv_heads == kv_heads


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("llama", {"attention": 2, "rope": 4, "norm": 5, "gather": 1, "add": 4}),
        pytest.param("bert", {"attention": 2, "norm": 5}, marks=slow),
        pytest.param("gpt2", {"attention": 2, "norm": 5, "function": 2}, marks=slow),
    ],
)
def test_an_onnx_export_gets_the_same_operators(name, counts, tmp_path):
    module, inputs = tiny(name)
    torch.onnx.export(module, (), tmp_path / "model.onnx", kwargs=inputs, verbose=False)

    graph = load_model(tmp_path / "model.onnx", {}).graph
    outputs = evaluate(expanded(graph), {key: each.int().numpy() for key, each in inputs.items()})

    assert counts.items() <= Counter(node.op for node in graph.nodes).items()
    np.testing.assert_allclose(outputs[graph.outputs[0]], answers(module, inputs)[0], atol=1e-4)

"""Each composite's reference is PyTorch's result, and so is its expansion."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from archsim import InputError
from archsim.machines.plugin import PLUGIN_OPERATORS
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.dtypes import DType
from archsim.workloads.expanding import expanded
from archsim.workloads.graph import macs
from archsim.workloads.interpreter import evaluate
from archsim.workloads.operators.attention import Attention
from archsim.workloads.operators.experts import Experts
from archsim.workloads.operators.norm import Norm
from archsim.workloads.operators.rotary import Rope

FEW = st.integers(1, 3)


def noise(*shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def lone(operator, variables, constants=()):
    builder = GraphBuilder("lone")
    names = [builder.input(f"x{at}", each.shape, DType.FLOAT32) for at, each in enumerate(variables)]
    builder.node(operator, "y", [*names, *(builder.literal("c", each) for each in constants)])
    return builder.finish(["y"]), dict(zip(names, variables, strict=True))


def assert_gives(expected, operator, variables, constants=()):
    graph, inputs = lone(operator, variables, constants)
    simple = expanded(graph)

    assert {node.op for node in simple.nodes} <= PLUGIN_OPERATORS
    for each in (graph, simple):
        np.testing.assert_allclose(evaluate(each, inputs)["y"], expected, rtol=1e-4, atol=1e-4)


@settings(max_examples=60)
@given(st.tuples(FEW, FEW, FEW, FEW, FEW), st.integers(0, 3), st.booleans(), st.data())
def test_attention(sizes, cached, causal, data):
    batch, kv_heads, sharing, queries, keys = sizes
    causal, heads, positions = causal and queries <= cached + keys, kv_heads * sharing, cached + keys
    window = data.draw(st.none() | FEW) if causal else None
    scale = data.draw(st.sampled_from([None, 0.3]))
    bias_shape = [data.draw(st.sampled_from([1, size])) for size in (batch, heads, queries, positions)]
    q, k, v, bias = noise((batch, heads, queries, 4), *[(batch, kv_heads, positions, n) for n in (4, 5)], bias_shape)
    biases = [bias] * data.draw(st.booleans())
    age = np.arange(positions - queries, positions)[:, None] - np.arange(positions)
    mask = np.where((age >= 0) & (age < (window or 99)) | (not causal), 0, -np.inf).astype(np.float32) + sum(biases)
    expected = functional.scaled_dot_product_attention(
        *map(torch.tensor, (q, k, v, mask)), scale=scale, enable_gqa=True
    )

    k = k.swapaxes(2, 3)
    cache = [k[..., :cached], v[:, :, :cached]] if cached else []
    operands = [q, k[..., cached:], v[:, :, cached:], *cache, *biases]
    assert_gives(expected, Attention(scale, causal, window), operands)


def test_a_soft_cap_bounds_the_scores():
    """Both scores reach the cap, so the two values are mixed equally."""
    q, k, v = np.float32([[[[1]]]]), np.float32([[[[100, 200]]]]), np.float32([[[[1], [3]]]])

    assert_gives([[[[2]]]], Attention(soft_cap=5.0), [q, k, v])


@pytest.mark.parametrize("given_count", [0, 1, 2])
def test_layer_norm(given_count):
    x, *by_channel = noise((2, 3, 8), *[(8,)] * given_count)
    expected = functional.layer_norm(torch.tensor(x), (8,), *map(torch.tensor, by_channel), eps=0.1)

    assert_gives(expected, Norm(centred=True, eps=0.1), [x], by_channel)


def test_rms_norm():
    x, gain = noise((2, 8), (8,))

    assert_gives(functional.rms_norm(torch.tensor(x), (8,), torch.tensor(gain), 0.1), Norm(False, 0.1), [x], [gain])


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(("tokens", "pairs", "are_constant"), [(1, 4, True), (3, 4, True), (3, 2, False)])
def test_rope_multiplies_complex_numbers(interleaved, tokens, pairs, are_constant):
    x, angles = noise((2, tokens, 8), (tokens, pairs))
    real = np.arange(pairs) * (2 if interleaved else 1)
    imaginary = real + (1 if interleaved else pairs)
    turned, expected = (x[..., real] + 1j * x[..., imaginary]) * np.exp(1j * angles), x.copy()
    expected[..., real], expected[..., imaginary] = turned.real, turned.imag

    angles = angles.repeat(2, -1) if interleaved else np.tile(angles, 2)
    tables = [np.cos(angles), np.sin(angles)]
    assert_gives(expected, Rope(interleaved), *(([x], tables) if are_constant else ([x, *tables], [])))


@pytest.mark.parametrize("normalised", [False, True])
@pytest.mark.parametrize(("tokens", "chosen"), [(1, 1), (1, 3), (5, 1), (5, 2), (2, 4)])
def test_experts(tokens, chosen, normalised):
    x, scores, *weights = noise((1, tokens, 6), (1, tokens, 4), (4, 3, 6), (4, 3, 6), (4, 6, 3))
    gate, up, down, rows = map(torch.tensor, (*weights, x[0]))
    of_all = down @ (functional.silu(gate @ rows.T) * (up @ rows.T))
    shares, best = torch.tensor(scores[0]).softmax(-1).topk(chosen)
    shares = shares / shares.sum(-1, keepdim=True) if normalised else shares
    expected = torch.einsum("ewt,te->tw", of_all, torch.zeros(tokens, 4).scatter(1, best, shares))[None]

    graph, inputs = lone(Experts(chosen, normalised=normalised), [x, scores], weights)
    np.testing.assert_allclose(evaluate(graph, inputs)["y"], expected, atol=1e-4)
    routing = tuple(map(tuple, best.tolist()))
    assert_gives(expected, Experts(chosen, normalised=normalised, routing=routing), [x, scores], weights)


@pytest.mark.parametrize(("tokens", "in_use"), [(1, 2), (4, 5), (64, 8)])
def test_only_the_experts_in_use_are_read_and_computed(tokens, in_use):
    """Of 8 experts, 8 (1 - 0.75^tokens) are expected to be in use."""
    x, scores, *weights = noise((tokens, 6), (tokens, 8), (8, 3, 6), (8, 3, 6), (8, 6, 3))
    graph, _ = lone(Experts(chosen=2), [x, scores], weights)

    simple = expanded(graph)

    assert sum(node.op == "fully_connected" for node in simple.nodes) == 3 * in_use
    assert sum(macs(simple, node) for node in simple.nodes) == macs(graph, graph.nodes[0]) == tokens * 2 * 3 * 18
    assert "seeded routing" in simple.notes[0]


@pytest.mark.parametrize(
    ("operator", "shapes", "cause"),
    [
        (Attention(), [(1, 3, 1, 4), (1, 2, 4, 5), (1, 2, 5, 4)], "cannot share 2 key heads"),
        (Attention(), [(1, 2, 1, 4), (1, 2, 5, 4), (1, 2, 5, 4)], "shapes of keys"),
        (Attention(window=2), [(1, 2, 1, 4), (1, 2, 4, 5), (1, 2, 5, 4)], "must be causal"),
        (Attention(), [(1, 2, 1, 4), (1, 2, 4, 5), (1, 2, 5, 4), (4,)], "cannot broadcast"),
        (Norm(False, 0.1), [(2, 4), (2,)], "channels"),
        (Rope(), [(2, 4), (3,), (3,)], "cannot turn 3"),
    ],
)
def test_faulty_operands_are_refused(operator, shapes, cause):
    with pytest.raises(InputError, match=cause):
        lone(operator, noise(*shapes))

"""Speech models: a Conformer encoder, and one decode step of Whisper."""

from math import sqrt

import numpy as np

from archsim.config.machine import Section
from archsim.config.quantities import Count, Cycles
from archsim.config.validation import validated
from archsim.workloads.builtin.blocks import SMALL, Blocks
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Graph
from archsim.workloads.importers.common import reshaped
from archsim.workloads.operators.attention import Attention
from archsim.workloads.operators.elementwise import Add, Mul
from archsim.workloads.operators.functions import Function
from archsim.workloads.operators.layout import Gather
from archsim.workloads.operators.products import DepthwiseConv2d
from archsim.workloads.transformer import Activation, Depth, Transformer


class _Speech(Section):
    width: Count = 768
    heads: Count = 12
    hidden: Count = 3072
    batch: Count = 1
    seed: Cycles = 0

    def blocks_of(self, name: str, depth: int, activation: Activation) -> Blocks:
        config = {
            "hidden_size": self.width,
            "intermediate_size": self.hidden,
            "num_attention_heads": self.heads,
            "num_hidden_layers": depth,
            "layer_norm_eps": 1e-5,
            "hidden_act": activation,
        }
        return Blocks(name, validated(Transformer, config, "--param"), self.seed, None)


class Conformer(_Speech):
    blocks: Depth = 16
    frames: Count = 400
    kernel: Count = 5


class Whisper(_Speech):
    layers: Depth = 12
    context: Count = 448
    frames: Count = 1536
    vocab_size: Count = 51_865


def conformer(params: Conformer) -> Graph:
    """A Conformer encoder: feed-forward, attention, convolution and feed-forward in each block."""
    net, width = params.blocks_of("conformer", params.blocks, "silu"), params.width
    x = net.builder.input("frames", (params.batch, params.frames, width), DType.FLOAT32)
    for layer in range(params.blocks):
        block = f"blocks.{layer}"
        x = _half_feed_forward(net, f"{block}.ff1", x)
        normal = net.layer_norm(f"{block}.attn.norm", x)
        q, k = _projections(net, f"{block}.attn.qk", normal, "qk")
        attended = net.attention(f"{block}.attn", q, k, net.linear(f"{block}.attn.v", normal, width))
        x = net.node(Add(), f"{block}.attended", x, net.linear(f"{block}.attn.out", attended, width))
        x = net.node(Add(), f"{block}.convolved", x, _convolution(net, f"{block}.conv", x, params.kernel))
        x = net.layer_norm(f"{block}.norm", _half_feed_forward(net, f"{block}.ff2", x))
    return net.finish({"encoded": x})


def _projections(net: Blocks, module: str, x: str, letters: str) -> list[str]:
    """One of the model's width for each letter, from a single product."""
    joined = net.linear(module, x, len(letters) * net.config.hidden_size)
    return net.split(joined, [f"{module}.{letter}" for letter in letters])


def _half_feed_forward(net: Blocks, name: str, x: str) -> str:
    """The second bias goes with the half step and the residual."""
    width = net.config.hidden_size
    up = net.linear(f"{name}.up", net.layer_norm(f"{name}.norm", x), net.config.intermediate_size)
    down = net.linear(f"{name}.down", net.activation(name, up), width, has_bias=False)
    biased = net.node(Add(), f"{name}.biased", down, net.parameter(f"{name}.shift", (width,), SMALL))
    half = net.builder.literal("half", np.array([0.5], np.float32))
    return net.node(Add(), name, x, net.node(Mul(), f"{name}.half", biased, half))


def _convolution(net: Blocks, name: str, x: str, kernel: int) -> str:
    batch, frames, width = net.builder.shape(x)
    value, gate = _projections(net, f"{name}.pointwise1", net.layer_norm(f"{name}.norm", x), "ab")
    gated = net.node(Mul(), f"{name}.glu", value, net.node(Function("sigmoid"), f"{name}.gate", gate))
    mixed = net.node(
        DepthwiseConv2d(pad=((kernel - 1) // 2, kernel // 2, 0, 0)),
        f"{name}.depthwise",
        reshaped(net.builder, gated, [batch, frames, 1, width]),
        net.parameter(f"{name}.depthwise.weight", (kernel, 1, width, 1), 1 / sqrt(kernel)),
        net.parameter(f"{name}.depthwise.bias", (width,), SMALL),
    )
    active = net.activation(name, reshaped(net.builder, mixed, [batch, frames, width]))
    return net.linear(f"{name}.pointwise2", active, width)


def whisper_decode(params: Whisper) -> Graph:
    """One decode step of Whisper-small. It reads all `context` rows of its cache, and the encoder's `frames`."""
    net, width = params.blocks_of("whisper_decode", params.layers, "gelu"), params.width
    builder, by_head = net.builder, [params.batch * params.heads, 1, width // params.heads]
    table = net.parameter("embed_tokens.weight", (params.vocab_size, width), 1 / sqrt(width))
    x = net.node(Gather(axis=0), "embedding", table, builder.input("token", (params.batch,), DType.INT32))
    for layer in range(params.layers):
        block = f"layers.{layer}"
        flat = _projections(net, f"{block}.self.qkv", net.layer_norm(f"{block}.self.norm", x), "qkv")
        q, k, v = [reshaped(builder, part, by_head) for part in flat]
        net.append_to_cache(f"{block}.self", k, v)
        x = _attend(net, f"{block}.self", x, q, params.context)
        q = net.linear(f"{block}.cross.q", net.layer_norm(f"{block}.cross.norm", x), width)
        x = _attend(net, f"{block}.cross", x, reshaped(builder, q, by_head), params.frames)
        x = net.node(Add(), block, x, net.mlp(f"{block}.fc1", f"{block}.fc2", net.layer_norm(f"{block}.norm", x)))
    logits = net.linear("head", net.layer_norm("norm", x), params.vocab_size, has_bias=False, weights_of="embed_tokens")
    return net.finish({"logits": logits})


def _attend(net: Blocks, name: str, x: str, q: str, rows: int) -> str:
    cache = net.cache(name, groups=net.builder.shape(q)[0], tokens=rows)
    mixed = net.node(Attention(), f"{name}.attention", *net.by_request(net.builder.shape(x)[0], q, *cache))
    flat = reshaped(net.builder, mixed, net.builder.shape(x))
    return net.node(Add(), name, x, net.linear(f"{name}.out", flat, net.config.hidden_size))

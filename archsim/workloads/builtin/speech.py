"""Speech models: a Conformer encoder, and one decode step of Whisper."""

from math import sqrt
from typing import Annotated

import numpy as np
from pydantic import Field

from archsim.config.machine import Section
from archsim.config.quantities import Count, Cycles
from archsim.config.validation import validated
from archsim.workloads.builtin.blocks import CACHE, SMALL, Blocks
from archsim.workloads.graph import Graph
from archsim.workloads.importers.common import reshaped, sliced, transposed
from archsim.workloads.transformer import Transformer

_Depth = Annotated[Count, Field(le=1024)]


class _Speech(Section):
    width: Count = 768
    heads: Count = 12
    hidden: Count = 3072
    batch: Count = 1
    seed: Cycles = 0

    def blocks_of(self, name: str, depth: int) -> Blocks:
        sizes = {"hidden_size": self.width, "intermediate_size": self.hidden, "num_attention_heads": self.heads}
        config = validated(
            Transformer, {**sizes, "num_hidden_layers": depth, "layer_norm_eps": 1e-5, "hidden_act": "gelu"}, "--param"
        )
        return Blocks(name, config, self.seed, None)


class Conformer(_Speech):
    blocks: _Depth = 16
    frames: Count = 400
    kernel: Count = 5


class Whisper(_Speech):
    layers: _Depth = 12
    context: Count = 448
    frames: Count = 1536
    vocab_size: Count = 51_865


def conformer(params: Conformer) -> Graph:
    """A Conformer encoder: feed-forward, attention, convolution and feed-forward in each block."""
    net, width = params.blocks_of("conformer", params.blocks), params.width
    x = net.builder.input("frames", (params.batch, params.frames, width), "float32")
    for block in (f"blocks.{index}" for index in range(params.blocks)):
        x = _half_feed_forward(net, f"{block}.ff1", x)
        normal = net.norm(f"{block}.attn.norm", x)
        q, k = _parts(net, net.linear(f"{block}.attn.qk", normal, 2 * width), "qk")
        attended = net.attention(f"{block}.attn", q, k, net.linear(f"{block}.attn.v", normal, width))
        x = net.node("add", f"{block}.attended", x, net.linear(f"{block}.attn.out", attended, width))
        x = net.node("add", f"{block}.convolved", x, _convolution(net, f"{block}.conv", x, params.kernel))
        x = net.norm(f"{block}.norm", _half_feed_forward(net, f"{block}.ff2", x))
    return net.finish({"encoded": x})


def _parts(net: Blocks, x: str, names: str) -> list[str]:
    *others, width = net.builder.shape(x)
    size = width // len(names)
    return [
        sliced(net.builder, x, {len(others): slice(at * size, (at + 1) * size)}, f"{x}.{name}")
        for at, name in enumerate(names)
    ]


def _half_feed_forward(net: Blocks, name: str, x: str) -> str:
    """The second bias goes with the half step and the residual."""
    width = net.config.hidden_size
    up = net.linear(f"{name}.up", net.norm(f"{name}.norm", x), net.config.intermediate_size)
    down = net.linear(f"{name}.down", net.node("function", f"{name}.silu", up, name="silu"), width, has_bias=False)
    biased = net.node("add", f"{name}.biased", down, net.parameter(f"{name}.shift", (width,), SMALL))
    half = net.builder.literal("half", np.array([0.5], np.float32))
    return net.node("add", name, x, net.node("mul", f"{name}.half", biased, half))


def _convolution(net: Blocks, name: str, x: str, kernel: int) -> str:
    batch, frames, width = net.builder.shape(x)
    value, gate = _parts(net, net.linear(f"{name}.pointwise1", net.norm(f"{name}.norm", x), 2 * width), "ab")
    gated = net.node("mul", f"{name}.glu", value, net.node("function", f"{name}.gate", gate, name="sigmoid"))
    mixed = net.node(
        "depthwise_conv2d",
        f"{name}.depthwise",
        reshaped(net.builder, gated, [batch, frames, 1, width]),
        net.parameter(f"{name}.depthwise.weight", (kernel, 1, width, 1), 1 / sqrt(kernel)),
        net.parameter(f"{name}.depthwise.bias", (width,), SMALL),
        pad=[(kernel - 1) // 2, kernel // 2, 0, 0],
        stride=[1, 1],
        dilation=[1, 1],
    )
    active = net.node("function", f"{name}.silu", reshaped(net.builder, mixed, [batch, frames, width]), name="silu")
    return net.linear(f"{name}.pointwise2", active, width)


def whisper_decode(params: Whisper) -> Graph:
    """One decode step of Whisper-small. It reads all `context` rows of its cache, and the encoder's `frames`."""
    net, width = params.blocks_of("whisper_decode", params.layers), params.width
    builder, by_head = net.builder, [params.batch * params.heads, 1, width // params.heads]
    table = net.parameter("embed_tokens.weight", (params.vocab_size, width), 1 / sqrt(width))
    x = net.node("gather", "embedding", table, builder.input("token", (params.batch,), "int32"), axis=0)
    appended: dict[str, str] = {}
    for block in (f"layers.{index}" for index in range(params.layers)):
        qkv = net.linear(f"{block}.self.qkv", net.norm(f"{block}.self.norm", x), 3 * width)
        q, k, v = (reshaped(builder, part, by_head) for part in _parts(net, qkv, "qkv"))
        appended |= {f"{block}.self.keys": transposed(builder, k, [0, 2, 1]), f"{block}.self.values": v}
        x = _attend(net, f"{block}.self", x, q, params.context)
        q = net.linear(f"{block}.cross.q", net.norm(f"{block}.cross.norm", x), width)
        x = _attend(net, f"{block}.cross", x, reshaped(builder, q, by_head), params.frames)
        x = net.node("add", block, x, net.mlp(f"{block}.fc1", f"{block}.fc2", net.norm(f"{block}.norm", x)))
    logits = net.linear("head", net.norm("norm", x), params.vocab_size, has_bias=False, weights_of="embed_tokens")
    outputs = {f"{cache}.new": new for cache, new in appended.items()}
    return net.finish({"logits": logits, **outputs}, state={cache: f"{cache}.new" for cache in appended})


def _attend(net: Blocks, name: str, x: str, q: str, rows: int) -> str:
    groups, _, size = net.builder.shape(q)
    keys = net.builder.input(f"{name}.keys", (groups, size, rows), "float32", CACHE)
    values = net.builder.input(f"{name}.values", (groups, rows, size), "float32", CACHE)
    weights = net.softmax(f"{name}.softmax", net.node("matmul", f"{name}.scores", q, keys))
    mixed = reshaped(net.builder, net.node("matmul", f"{name}.context", weights, values), net.builder.shape(x))
    return net.node("add", name, x, net.linear(f"{name}.out", mixed, net.config.hidden_size))

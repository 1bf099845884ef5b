"""The two halves of a transformer's block, each alone, for studying a shape."""

from typing import Self

from pydantic import model_validator

from archsim.config.machine import Section
from archsim.config.quantities import Count, Cycles
from archsim.workloads.builtin.blocks import Blocks
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Graph
from archsim.workloads.importers.common import reshaped
from archsim.workloads.operators.attention import Attention
from archsim.workloads.operators.elementwise import Mul
from archsim.workloads.transformer import Activation, Transformer


class Mlp(Section):
    tokens: Count = 128
    hidden: Count = 1024
    intermediate: Count = 4096
    gated: bool = True
    activation: Activation | None = None
    """By default SiLU if it is gated, and else GELU."""
    bias: bool | None = None
    """By default only if it is not gated."""
    seed: Cycles = 0


class Heads(Section):
    batch: Count = 1
    heads: Count = 8
    kv_heads: Count | None = None
    q_len: Count = 128
    kv_len: Count | None = None
    head_dim: Count = 64
    causal: bool = False
    """Then the queries are the last `q_len` of the `kv_len` positions, and none sees a later one."""

    @model_validator(mode="after")
    def _sizes_agree(self) -> Self:
        if self.heads % (self.kv_heads or self.heads):
            raise ValueError("heads must be a multiple of kv_heads")
        if self.causal and self.q_len > (self.kv_len or self.q_len):
            raise ValueError("causal attention needs a kv_len of at least q_len")
        return self


def mlp(params: Mlp) -> Graph:
    """A transformer's feed-forward block. If it is gated, one product makes both halves."""
    config = Transformer(
        hidden_size=params.hidden,
        intermediate_size=params.intermediate,
        num_hidden_layers=1,
        num_attention_heads=1,
        hidden_act=params.activation or ("silu" if params.gated else "gelu"),
    )
    net = Blocks("mlp", config, params.seed, None)
    has_bias = not params.gated if params.bias is None else params.bias
    x = net.builder.input("input", (params.tokens, params.hidden), DType.FLOAT32)
    if params.gated:
        gate, up = net.split(net.linear("gate_up", x, 2 * params.intermediate, has_bias), ["gate", "up"])
        hidden = net.node(Mul(), "gated", net.activation("gate", gate), up)
    else:
        hidden = net.activation("up", net.linear("up", x, params.intermediate, has_bias))
    return net.finish({"output": net.linear("down", hidden, params.hidden, has_bias)})


def attention(params: Heads) -> Graph:
    """Scores, softmax and context, with no projections. The query heads of a key head lie one below the other."""
    kv_heads, kv_len, size = params.kv_heads or params.heads, params.kv_len or params.q_len, params.head_dim
    groups, sharing = params.batch * kv_heads, params.heads // kv_heads
    config = Transformer(hidden_size=size, intermediate_size=size, num_hidden_layers=1, num_attention_heads=1)
    net = Blocks("attention", config, 0, None)
    queries = net.builder.input("queries", (groups, sharing * params.q_len, size), DType.FLOAT32)
    keys = net.builder.input("keys", (groups, size, kv_len), DType.FLOAT32)
    values = net.builder.input("values", (groups, kv_len, size), DType.FLOAT32)
    by_head = reshaped(net.builder, queries, [params.batch, params.heads, params.q_len, size])
    operands = by_head, *net.by_request(params.batch, keys, values)
    mixed = net.node(Attention(causal=params.causal), "attention", *operands)
    return net.finish({"output": reshaped(net.builder, mixed, net.builder.shape(queries))})

"""A Llama-family model's attention over a whole prompt, which fills the cache that its decode steps read."""

import numpy as np

from archsim.workloads.builtin.blocks import Blocks
from archsim.workloads.dtypes import DType
from archsim.workloads.importers.common import reshaped, transposed
from archsim.workloads.operators.attention import Attention
from archsim.workloads.operators.rotary import Rope


def attend_to_prompt(net: Blocks, layer: int, q: str, k: str, v: str) -> str:
    """From and to [batch, tokens, heads * size].

    Each key head of each request is a group. Its query heads lie one below the other, so no key is copied.
    """
    config, builder, block = net.config, net.builder, f"layers.{layer}"
    batch, tokens, width = builder.shape(q)
    q = _rotated(net, _by_head(net, q))
    k = transposed(builder, _rotated(net, _by_head(net, k)), [0, 2, 1])
    v = _by_head(net, v)
    net.fill_cache(block, k, v, kept=config.attended(layer, tokens + 1) - 1)
    window = config.attended(layer, tokens)
    attention = Attention(causal=True, window=window if window < tokens else None)
    mixed = net.node(attention, f"{block}.self_attn", *net.by_request(batch, q, k, v))
    return reshaped(builder, transposed(builder, mixed, [0, 2, 1, 3]), [batch, tokens, width])


def _by_head(net: Blocks, x: str) -> str:
    """To [batch * heads, tokens, size]."""
    builder, size = net.builder, net.config.head_size
    batch, tokens, width = builder.shape(x)
    moved = transposed(builder, reshaped(builder, x, [batch, tokens, width // size, size]), [0, 2, 1, 3])
    return reshaped(builder, moved, [batch * width // size, tokens, size], f"{x}.heads")


def _rotated(net: Blocks, x: str) -> str:
    _, tokens, size = net.builder.shape(x)
    return net.node(Rope(), f"{x}.rope", x, *_rope_tables(net, tokens, size))


def _rope_tables(net: Blocks, tokens: int, size: int) -> tuple[str, str]:
    """A row for each position. All layers share them."""

    def cosines() -> np.ndarray:
        return net.config.rope.tables(size, tokens)[0].astype(np.float32)

    def sines() -> np.ndarray:
        return net.config.rope.tables(size, tokens)[1].astype(np.float32)

    if "rope.cos" not in net.builder.tensors:
        net.builder.constant("rope.cos", (tokens, size), DType.FLOAT32, cosines)
        net.builder.constant("rope.sin", (tokens, size), DType.FLOAT32, sines)
    return "rope.cos", "rope.sin"

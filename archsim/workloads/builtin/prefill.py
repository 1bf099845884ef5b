"""A Llama-family model's attention over a whole prompt, which fills the cache that its decode steps read."""

import numpy as np

from archsim.workloads.builtin.blocks import Blocks
from archsim.workloads.dtypes import DType
from archsim.workloads.importers.common import reshaped, sliced, transposed
from archsim.workloads.operators.elementwise import Add, Mul
from archsim.workloads.operators.layout import Concat
from archsim.workloads.operators.products import Matmul


def attend_to_prompt(net: Blocks, layer: int, q: str, k: str, v: str) -> str:
    """From and to [batch, tokens, heads * size].

    Each key head of each request is a group. Its query heads lie one below the other, so no key is copied.
    """
    config, builder, block = net.config, net.builder, f"layers.{layer}"
    batch, tokens, width = builder.shape(q)
    name, size, groups = f"{block}.self_attn", config.head_size, batch * config.kv_heads
    sharing = config.num_attention_heads // config.kv_heads
    q = reshaped(builder, _rotated(net, _by_head(net, q)), [groups, sharing * tokens, size])
    k = transposed(builder, _rotated(net, _by_head(net, k)), [0, 2, 1])
    v = _by_head(net, v)
    net.fill_cache(block, k, v, kept=config.attended(layer, tokens + 1) - 1)
    mask = net.causal_mask(tokens, window=config.attended(layer, tokens), copies=sharing)
    weights = net.softmax(f"{name}.softmax", net.node(Matmul(), f"{name}.scores", q, k), mask)
    mixed = net.node(Matmul(), f"{name}.context", weights, v)
    by_token = transposed(builder, reshaped(builder, mixed, [batch, width // size, tokens, size]), [0, 2, 1, 3])
    return reshaped(builder, by_token, [batch, tokens, width])


def _by_head(net: Blocks, x: str) -> str:
    """To [batch * heads, tokens, size]."""
    builder, size = net.builder, net.config.head_size
    batch, tokens, width = builder.shape(x)
    moved = transposed(builder, reshaped(builder, x, [batch, tokens, width // size, size]), [0, 2, 1, 3])
    return reshaped(builder, moved, [batch * width // size, tokens, size], f"{x}.heads")


def _rotated(net: Blocks, x: str) -> str:
    """Turns each pair (a, b) into (a cos - b sin, b cos + a sin). A head holds all its a's, then its b's."""
    _, tokens, size = net.builder.shape(x)
    cos, signed_sin = _rope_tables(net, tokens, size)
    firsts = sliced(net.builder, x, {2: slice(size // 2)}, f"{x}.firsts")
    seconds = sliced(net.builder, x, {2: slice(size // 2, None)}, f"{x}.seconds")
    partners = net.node(Concat(axis=2), f"{x}.partner", seconds, firsts)
    from_partners = net.node(Mul(), f"{x}.sin", partners, signed_sin)
    return net.node(Add(), f"{x}.rope", net.node(Mul(), f"{x}.cos", x, cos), from_partners)


def _rope_tables(net: Blocks, tokens: int, size: int) -> tuple[str, str]:
    """A row for each position. All layers share them."""

    def cosines() -> np.ndarray:
        return net.config.rope.tables(size, tokens)[0].astype(np.float32)

    def signed_sines() -> np.ndarray:
        return (net.config.rope.tables(size, tokens)[1] * np.repeat([-1, 1], size // 2)).astype(np.float32)

    if "rope.cos" not in net.builder.tensors:
        net.builder.constant("rope.cos", (tokens, size), DType.FLOAT32, cosines)
        net.builder.constant("rope.sin", (tokens, size), DType.FLOAT32, signed_sines)
    return "rope.cos", "rope.sin"

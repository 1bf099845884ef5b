"""A decoder's attention: over a whole prompt, which fills the cache, or from one new token to that cache."""

import numpy as np

from archsim.workloads.builtin.blocks import Blocks
from archsim.workloads.importers.common import reshaped, transposed
from archsim.workloads.operators.attention import Attention
from archsim.workloads.operators.rotary import Rope


def self_attention(net: Blocks, layer: int, x: str, context: int) -> str:
    """`x` is a prompt's [batch, tokens, width] or a step's [batch, width]. `context` counts the tokens so far."""
    config, name = net.config, f"layers.{layer}.self_attn"
    size, has_bias = config.head_size, config.qkv_bias or config.attention_bias
    q = net.linear(f"{name}.q_proj", x, config.num_attention_heads * size, has_bias)
    k = net.linear(f"{name}.k_proj", x, config.kv_heads * size, has_bias)
    v = net.linear(f"{name}.v_proj", x, config.kv_heads * size, has_bias)
    is_prompt = len(net.builder.shape(x)) == 3
    mixed = _over_prompt(net, layer, q, k, v) if is_prompt else _over_cache(net, layer, q, k, v, context)
    return net.linear(f"{name}.o_proj", mixed, config.hidden_size, config.attention_bias)


def _over_prompt(net: Blocks, layer: int, q: str, k: str, v: str) -> str:
    config, builder = net.config, net.builder
    batch, tokens, width = builder.shape(q)
    q = _positioned(net, layer, "q", _by_head(net, q), range(tokens))
    k = transposed(builder, _positioned(net, layer, "k", _by_head(net, k), range(tokens)), [0, 2, 1])
    v = _by_head(net, v)
    net.fill_cache(f"layers.{layer}", k, v, kept=config.attended(layer, tokens + 1) - 1)
    window = config.attended(layer, tokens)
    mixed = _attended(net, layer, net.by_request(batch, q, k, v), window if window < tokens else None)
    return reshaped(builder, transposed(builder, mixed, [0, 2, 1, 3]), [batch, tokens, width])


def _by_head(net: Blocks, x: str) -> str:
    """To [batch * heads, tokens, size]."""
    builder, size = net.builder, net.config.head_size
    batch, tokens, width = builder.shape(x)
    moved = transposed(builder, reshaped(builder, x, [batch, tokens, width // size, size]), [0, 2, 1, 3])
    return reshaped(builder, moved, [batch * width // size, tokens, size], f"{x}.heads")


def _over_cache(net: Blocks, layer: int, q: str, k: str, v: str, context: int) -> str:
    """The cache of a sliding layer holds only its window, so the new token sees all of it."""
    config, builder, block = net.config, net.builder, f"layers.{layer}"
    batch, heads, size = builder.shape(q)[0], config.num_attention_heads, config.head_size
    groups, newest = batch * config.kv_heads, range(context - 1, context)
    q, k, v = (reshaped(builder, x, [groups, builder.tensors[x].size // (groups * size), size]) for x in (q, k, v))
    q, k = _positioned(net, layer, "q", q, newest), _positioned(net, layer, "k", k, newest)
    k = net.append_to_cache(block, k, v)
    cached = config.attended(layer, context) - 1
    cache = net.cache(block, groups, cached) if cached else ()
    operands = [reshaped(builder, q, [batch, heads, 1, size]), *net.by_request(batch, k, v, *cache)]
    return reshaped(builder, _attended(net, layer, operands), [batch, heads * size])


def _attended(net: Blocks, layer: int, operands: list[str], window: int | None = None) -> str:
    config = net.config
    scale = config.score_scale(layer)
    is_usual = scale == config.head_size**-0.5
    attention = Attention(None if is_usual else scale, True, window, config.attn_logit_softcapping)
    return net.node(attention, f"layers.{layer}.self_attn", *operands)


def _positioned(net: Blocks, layer: int, letter: str, x: str, positions: range) -> str:
    """Queries or keys, normalised and turned as far as the family does that."""
    config = net.config
    if config.anatomy.norms_heads:
        x = net.rms_norm(f"layers.{layer}.self_attn.{letter}_norm", x)
    if config.anatomy.positions != "rope":
        return x
    return net.node(Rope(), f"{x}.rope", x, *_rope_tables(net, layer, positions))


def _rope_tables(net: Blocks, layer: int, positions: range) -> list[str]:
    """The cosines and the sines. Layers share those of a prompt, and each use has its own copy of a single row."""
    config, builder = net.config, net.builder
    own = config.sliding_rope if layer in config.sliding_layers else None
    rope, stem = own or config.rope, "rope.sliding" if own else "rope"
    width = rope.turned(config.head_size)
    shape = (len(positions), width) if len(positions) > 1 else (width,)

    def table(name: str, which: int) -> str:
        def make() -> np.ndarray:
            return rope.tables(width, positions)[which].astype(np.float32).reshape(shape)

        is_made = len(positions) > 1 and name in builder.tensors
        return name if is_made else net.table(builder.fresh(name), shape, make)

    return [table(f"{stem}.cos", 0), table(f"{stem}.sin", 1)]

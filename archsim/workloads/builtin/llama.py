"""A Llama-family model: one decode step, or the prefill of a prompt."""

from math import sqrt
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from archsim.config.quantities import Count
from archsim.workloads.builtin.blocks import Blocks, Text
from archsim.workloads.builtin.prefill import attend_to_prompt
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Decoder, Excerpt, Graph
from archsim.workloads.importers.common import reshaped, sliced
from archsim.workloads.operators.attention import Attention
from archsim.workloads.operators.elementwise import Add, Mul
from archsim.workloads.operators.rotary import Rope
from archsim.workloads.rope import RopeSettings
from archsim.workloads.transformer import Transformer

_COLUMNS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
_SIZES = {
    "smollm2_135m": (576, 1536, 30, 9, 3),
    "llama2_7b": (4096, 11_008, 32, 32, 32),
    "llama2_13b": (5120, 13_824, 40, 40, 40),
    "llama2_70b": (8192, 28_672, 80, 64, 8),
    "llama3_8b": (4096, 14_336, 32, 32, 8),
    "llama3_70b": (8192, 28_672, 80, 64, 8),
}


class Llama(Text):
    prompt: Count | None = None
    part: Literal["model", "block"] = "model"

    @model_validator(mode="after")
    def _is_one_phase(self) -> Self:
        if self.prompt and "context" in self.model_fields_set:
            raise ValueError("prompt asks for a prefill, and context for a decode step. Give only one of them")
        return self


def smollm2_135m(params: Llama) -> Graph:
    """One decode step of SmolLM2-135M, or with `prompt` its prefill. `context` counts the cache and the new token."""
    return _published(
        "smollm2_135m", params, vocab_size=49_152, rope=RopeSettings(rope_theta=1e5), tie_word_embeddings=True
    )


def llama2_7b(params: Llama) -> Graph:
    """One decode step of Llama 2 7B."""
    return _published("llama2_7b", params)


def llama2_13b(params: Llama) -> Graph:
    """One decode step of Llama 2 13B."""
    return _published("llama2_13b", params)


def llama2_70b(params: Llama) -> Graph:
    """One decode step of Llama 2 70B."""
    return _published("llama2_70b", params)


def llama3_8b(params: Llama) -> Graph:
    """One decode step of Llama 3 8B."""
    return _published("llama3_8b", params, vocab_size=128_256, rope=RopeSettings(rope_theta=5e5))


def llama3_70b(params: Llama) -> Graph:
    """One decode step of Llama 3 70B."""
    return _published("llama3_70b", params, vocab_size=128_256, rope=RopeSettings(rope_theta=5e5))


def _published(name: str, params: Llama, **others: object) -> Graph:
    sizes = dict(zip(_COLUMNS, _SIZES[name], strict=True))
    return llama(name, Transformer.model_validate({**sizes, "rms_norm_eps": 1e-5, **others}), params)


def llama(name: str, config: Transformer, params: Llama) -> Graph:
    """A decode step takes each layer's keys, transposed, and values, and gives the new key and value.

    A prefill gives those that the first decode step takes. Both give the logits of the last token.
    """
    net, is_block = Blocks(name, config, params.seed, params.weights), params.part == "block"
    tokens = (params.batch, params.prompt) if params.prompt else (params.batch,)
    if is_block:
        given = net.builder.input("input", (*tokens, config.hidden_size), DType.FLOAT32)
        outputs = {"hidden_states": _block(net, 0, given, params)}
    else:
        given = net.builder.input("tokens" if params.prompt else "token", tokens, DType.INT32)
        x = net.embedding("embedding", "embed_tokens", given, spread=1 / sqrt(config.hidden_size))
        for layer in range(config.num_hidden_layers):
            x = _block(net, layer, x, params)
        outputs = {"logits": _logits(net, x, params)}
    if params.prompt or is_block:
        return net.finish(outputs, excerpt=Excerpt(params.prompt, is_block, caches=tuple(net.filled)))
    return net.finish(outputs, decoder=Decoder(config, params.context))


def _block(net: Blocks, layer: int, x: str, params: Llama) -> str:
    block = f"layers.{layer}"
    normal = net.rms_norm(f"{block}.input_layernorm", x)
    x = net.node(Add(), f"{block}.attended", x, _attention(net, layer, normal, params))
    normal = net.rms_norm(f"{block}.post_attention_layernorm", x)
    return net.node(Add(), block, x, _gated_mlp(net, f"{block}.mlp", normal))


def _logits(net: Blocks, x: str, params: Llama) -> str:
    config = net.config
    if params.prompt:
        last = sliced(net.builder, x, {1: slice(-1, None)}, "last_token")
        x = reshaped(net.builder, last, [params.batch, config.hidden_size])
    tied = "embed_tokens" if config.tie_word_embeddings else None
    return net.linear("lm_head", net.rms_norm("norm", x), config.vocab_size, has_bias=False, weights_of=tied)


def _gated_mlp(net: Blocks, name: str, x: str) -> str:
    config = net.config
    gate = net.linear(f"{name}.gate_proj", x, config.intermediate_size, config.mlp_bias)
    up = net.linear(f"{name}.up_proj", x, config.intermediate_size, config.mlp_bias)
    hidden = net.node(Mul(), f"{name}.gated", net.activation(name, gate), up)
    return net.linear(f"{name}.down_proj", hidden, config.hidden_size, config.mlp_bias)


def _attention(net: Blocks, layer: int, x: str, params: Llama) -> str:
    config, name = net.config, f"layers.{layer}.self_attn"
    size, has_bias = config.head_size, config.qkv_bias or config.attention_bias
    q = net.linear(f"{name}.q_proj", x, config.num_attention_heads * size, has_bias)
    k = net.linear(f"{name}.k_proj", x, config.kv_heads * size, has_bias)
    v = net.linear(f"{name}.v_proj", x, config.kv_heads * size, has_bias)
    if params.prompt:
        mixed = attend_to_prompt(net, layer, q, k, v)
    else:
        mixed = _attend_to_cache(net, layer, q, k, v, params.context)
    return net.linear(f"{name}.o_proj", mixed, config.hidden_size, config.attention_bias)


def _attend_to_cache(net: Blocks, layer: int, q: str, k: str, v: str, context: int) -> str:
    """Each key head of each request is a group, with a row for each query head that shares it."""
    config, builder, block = net.config, net.builder, f"layers.{layer}"
    batch, heads, size = builder.shape(q)[0], config.num_attention_heads, config.head_size
    groups = batch * config.kv_heads
    q = reshaped(builder, q, [groups, heads // config.kv_heads, size])
    k = reshaped(builder, k, [groups, 1, size])
    v = reshaped(builder, v, [groups, 1, size])
    q, k = _rotated(net, q, context - 1), _rotated(net, k, context - 1)
    k = net.append_to_cache(block, k, v)
    cached = config.attended(layer, context) - 1
    cache = net.cache(block, groups, cached) if cached else ()
    operands = reshaped(builder, q, [batch, heads, 1, size]), *net.by_request(batch, k, v, *cache)
    mixed = net.node(Attention(causal=True), f"{block}.self_attn", *operands)
    return reshaped(builder, mixed, [batch, heads * size])


def _rotated(net: Blocks, x: str, position: int) -> str:
    size, builder = net.config.head_size, net.builder

    def table(name: str, which: int) -> str:
        def make() -> np.ndarray:
            return net.config.rope.cos_and_sin(size, position)[which].astype(np.float32)

        return builder.constant(builder.fresh(name), (size,), DType.FLOAT32, make)

    return net.node(Rope(), f"{x}.rope", x, table("rope.cos", 0), table("rope.sin", 1))

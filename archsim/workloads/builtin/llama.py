"""One decode step of a Llama-family model."""

from math import sqrt

import numpy as np

from archsim.workloads.builtin.blocks import CACHE, Blocks, Text
from archsim.workloads.graph import Decoder, Graph
from archsim.workloads.importers.common import reshaped, sliced, transposed
from archsim.workloads.rope import Rope
from archsim.workloads.transformer import Transformer


def smollm2_135m(params: Text) -> Graph:
    """One decode step of SmolLM2-135M. `context` counts the cached tokens and the new one."""
    config = _config(576, 1536, 30, 9, 3, vocab_size=49_152, rope=Rope(rope_theta=1e5), tie_word_embeddings=True)
    return llama_decode("smollm2_135m", config, params)


def llama2_7b(params: Text) -> Graph:
    """One decode step of Llama 2 7B."""
    return llama_decode("llama2_7b", _config(4096, 11_008, 32, 32, 32), params)


def llama2_13b(params: Text) -> Graph:
    """One decode step of Llama 2 13B."""
    return llama_decode("llama2_13b", _config(5120, 13_824, 40, 40, 40), params)


def llama2_70b(params: Text) -> Graph:
    """One decode step of Llama 2 70B."""
    return llama_decode("llama2_70b", _config(8192, 28_672, 80, 64, 8), params)


def llama3_8b(params: Text) -> Graph:
    """One decode step of Llama 3 8B."""
    return llama_decode(
        "llama3_8b", _config(4096, 14_336, 32, 32, 8, vocab_size=128_256, rope=Rope(rope_theta=5e5)), params
    )


def llama3_70b(params: Text) -> Graph:
    """One decode step of Llama 3 70B."""
    return llama_decode(
        "llama3_70b", _config(8192, 28_672, 80, 64, 8, vocab_size=128_256, rope=Rope(rope_theta=5e5)), params
    )


def _config(width: int, hidden: int, layers: int, heads: int, kv_heads: int, **others: object) -> Transformer:
    sizes = {"hidden_size": width, "intermediate_size": hidden, "num_hidden_layers": layers}
    head_counts = {"num_attention_heads": heads, "num_key_value_heads": kv_heads}
    return Transformer.model_validate({**sizes, **head_counts, "rms_norm_eps": 1e-5, **others})


def llama_decode(name: str, config: Transformer, params: Text) -> Graph:
    """Takes each layer's int8 keys, transposed, and values; gives the logits, and each layer's new key and value."""
    net, width = Blocks(name, config, params.seed, params.weights), config.hidden_size
    token = net.builder.input("token", (params.batch,), "int32")
    x = net.node(
        "gather",
        "embedding",
        net.parameter("embed_tokens.weight", (config.vocab_size, width), 1 / sqrt(width)),
        token,
        axis=0,
    )
    appended: dict[str, str] = {}
    for layer in range(config.num_hidden_layers):
        block, cached = f"layers.{layer}", config.attended(layer, params.context) - 1
        attended = _cached_attention(
            net, block, net.norm(f"{block}.input_layernorm", x, "rms_norm"), params.context - 1, cached, appended
        )
        x = net.node(
            "add",
            f"{block}.attended",
            x,
            net.linear(f"{block}.self_attn.o_proj", attended, width, has_bias=config.attention_bias),
        )
        normal = net.norm(f"{block}.post_attention_layernorm", x, "rms_norm")
        gate, up = (
            net.linear(f"{block}.mlp.{part}_proj", normal, config.intermediate_size, has_bias=config.mlp_bias)
            for part in ("gate", "up")
        )
        hidden = net.node("mul", f"{block}.mlp.gated", net.activation(f"{block}.mlp", gate), up)
        x = net.node("add", block, x, net.linear(f"{block}.mlp.down_proj", hidden, width, has_bias=config.mlp_bias))
    tied = "embed_tokens" if config.tie_word_embeddings else None
    logits = net.linear("lm_head", net.norm("norm", x, "rms_norm"), config.vocab_size, has_bias=False, weights_of=tied)
    outputs = {f"{cache}.new": new for cache, new in appended.items()}
    state = {cache: f"{cache}.new" for cache in appended if net.builder.is_input(cache)}
    return net.finish({"logits": logits, **outputs}, state=state, decoder=Decoder(config, params.context))


def _cached_attention(net: Blocks, block: str, x: str, position: int, cached: int, appended: dict[str, str]) -> str:
    """The new token's own term stays apart, so that the cache is read where it lies and never copied."""
    config, builder, batch = net.config, net.builder, net.builder.shape(x)[0]
    groups, size, name = batch * config.kv_heads, config.head_size, f"{block}.self_attn"
    flat = [
        net.linear(f"{name}.{part}_proj", x, heads * size, has_bias=config.qkv_bias or config.attention_bias)
        for part, heads in (("q", config.num_attention_heads), ("k", config.kv_heads), ("v", config.kv_heads))
    ]
    q, k, v = (reshaped(builder, each, [groups, builder.tensors[each].size // (groups * size), size]) for each in flat)
    q, k = (_rotated(net, each, position) for each in (q, k))
    appended |= {f"{block}.keys": transposed(builder, k, [0, 2, 1]), f"{block}.values": v}
    if not cached:
        weight = net.softmax(f"{name}.softmax", net.node("matmul", f"{name}.own_score", q, appended[f"{block}.keys"]))
        return reshaped(builder, net.node("mul", f"{name}.own", weight, v), [batch, config.num_attention_heads * size])
    keys = builder.input(f"{block}.keys", (groups, size, cached), "float32", CACHE)
    values = builder.input(f"{block}.values", (groups, cached, size), "float32", CACHE)
    scores = (
        net.node("matmul", f"{name}.{label}", q, each)
        for label, each in (("scores", keys), ("own_score", appended[keys]))
    )
    weights = net.softmax(f"{name}.softmax", net.node("concat", f"{name}.all_scores", *scores, axis=2))
    own = net.node("mul", f"{name}.own", sliced(builder, weights, {2: slice(cached, None)}, f"{name}.own_weight"), v)
    past = net.node(
        "matmul", f"{name}.context", sliced(builder, weights, {2: slice(cached)}, f"{name}.weights"), values
    )
    return reshaped(builder, net.node("add", f"{name}.mixed", past, own), [batch, config.num_attention_heads * size])


def _rotated(net: Blocks, x: str, position: int) -> str:
    size = net.config.head_size
    cosines, sines = net.config.rope.cos_and_sin(size, position)
    partner = net.builder.literal("rope.partner", np.roll(np.arange(size, dtype=np.int32), size // 2))
    cos = net.builder.literal("rope.cos", cosines.astype(np.float32))
    sin = net.builder.literal("rope.sin", (sines * np.repeat([-1, 1], size // 2)).astype(np.float32))
    swapped = net.node("mul", f"{x}.sin", net.node("gather", f"{x}.partner", x, partner, axis=2), sin)
    return net.node("add", f"{x}.rope", net.node("mul", f"{x}.cos", x, cos), swapped)

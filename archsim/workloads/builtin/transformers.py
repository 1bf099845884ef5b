"""Transformers: a ViT, a BERT encoder, and one decode step of a Llama-family model."""

from functools import partial
from math import pi, prod, sqrt

import numpy as np

from archsim.config.machine import Section
from archsim.config.quantities import Count, Cycles
from archsim.errors import InputError
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.builtin.checkpoint import SEEDED, Checkpoint, seeded_normal
from archsim.workloads.builtin.network import PIXELS
from archsim.workloads.builtin.vision import Classifier
from archsim.workloads.graph import Graph, Quantisation, Shape
from archsim.workloads.importers.common import reshaped, sliced, transposed
from archsim.workloads.transformer import Transformer

_PATCH = 16
_CACHE = Quantisation(scale=1 / 16, zero_point=0)
_SMALL = 0.1


class Text(Section):
    batch: Count = 1
    context: Count = 128
    seed: Cycles = 0
    weights: str | None = None


class _Blocks:
    """The parts of a transformer, on float tensors of [batch, tokens, width]."""

    def __init__(self, name: str, config: Transformer, seed: int, weights: str | None) -> None:
        self.builder, self.config = GraphBuilder(name), config
        self.checkpoint = Checkpoint(weights) if weights else None
        self._seed = seed

    def node(self, op: str, name: str, /, *inputs: str, **attrs: object) -> str:
        return self.builder.derive(op, name, inputs, **attrs)

    def parameter(self, name: str, shape: Shape, spread: float, mean: float = 0.0) -> str:
        if name in self.builder.tensors:
            return name
        if self.checkpoint:
            return self.builder.constant(name, shape, "float32", self.checkpoint.maker(name, shape))
        return self.builder.constant(
            name, shape, "float32", lambda: mean + spread * seeded_normal(self._seed, name, shape)
        )

    def linear(self, module: str, x: str, outputs: int, has_bias: bool = True, weights_of: str | None = None) -> str:
        inputs = self.builder.shape(x)[-1]
        w = self.parameter(f"{weights_of or module}.weight", (outputs, inputs), 1 / sqrt(inputs))
        if f"{module}.bias" in self.checkpoint if self.checkpoint else has_bias:
            bias = self.parameter(f"{module}.bias", (outputs,), _SMALL)
        else:
            bias = self.builder.constant(
                f"{module}.bias", (outputs,), "float32", partial(np.zeros, outputs, np.float32)
            )
        return self.node("fully_connected", module, x, w, bias)

    def norm(self, module: str, x: str, kind: str = "layer_norm") -> str:
        width, eps = (
            self.builder.shape(x)[-1:],
            self.config.rms_norm_eps if kind == "rms_norm" else self.config.layer_norm_eps,
        )
        unit = self.node("function", f"{module}.unit", x, name=kind, eps=eps)
        y = self.node("mul", module, unit, self.parameter(f"{module}.weight", width, _SMALL, mean=1.0))
        return (
            y
            if kind == "rms_norm"
            else self.node("add", f"{module}.shifted", y, self.parameter(f"{module}.bias", width, _SMALL))
        )

    def softmax(self, name: str, scores: str) -> str:
        factor = self.builder.literal(f"{name}.factor", np.array([1 / sqrt(self.config.head_size)], np.float32))
        return self.node("function", name, self.node("mul", f"{name}.scaled", scores, factor), name="softmax")

    def attention(self, name: str, q: str, k: str, v: str) -> str:
        (batch, tokens, width), heads = self.builder.shape(q), self.config.num_attention_heads

        def by_head(x: str, perms: list[int]) -> str:
            moved = transposed(self.builder, reshaped(self.builder, x, [batch, tokens, heads, width // heads]), perms)
            return reshaped(self.builder, moved, [batch * heads, *self.builder.shape(moved)[2:]])

        q, k, v = by_head(q, [0, 2, 1, 3]), by_head(k, [0, 2, 3, 1]), by_head(v, [0, 2, 1, 3])
        weights = self.softmax(f"{name}.softmax", self.node("matmul", f"{name}.scores", q, k))
        mixed = reshaped(
            self.builder, self.node("matmul", f"{name}.context", weights, v), [batch, heads, tokens, width // heads]
        )
        return reshaped(self.builder, transposed(self.builder, mixed, [0, 2, 1, 3]), [batch, tokens, width])

    def mlp(self, up: str, down: str, x: str) -> str:
        hidden = self.node("function", f"{up}.gelu", self.linear(up, x, self.config.intermediate_size), name="gelu")
        return self.linear(down, hidden, self.config.hidden_size)

    def finish(self, outputs: dict[str, str], **facts: object) -> Graph:
        return self.builder.finish(self.builder.publish(outputs), [] if self.checkpoint else [SEEDED], **facts)


def vit_tiny(params: Classifier) -> Graph:
    """ViT-Tiny/16: 12 blocks of width 192."""
    width, batch = 192, params.batch
    config = Transformer(
        hidden_size=width, intermediate_size=768, num_hidden_layers=12, num_attention_heads=3, layer_norm_eps=1e-6
    )
    net = _Blocks("vit_tiny", config, params.seed, params.weights)
    builder, shape = net.builder, (width, 3, _PATCH, _PATCH)
    image = builder.input("input", (batch, params.resolution, params.resolution, 3), "float32", PIXELS)
    saved = builder.tensors[net.parameter("patch_embed.proj.weight", shape, 1 / sqrt(prod(shape[1:])))]
    w = builder.constant(
        "patch_embed.w", (width, _PATCH, _PATCH, 3), "float32", lambda: saved.value.transpose(0, 2, 3, 1)
    )
    window = {"pad": [0] * 4, "stride": [_PATCH] * 2, "dilation": [1, 1]}
    patches = net.node(
        "conv2d", "patch_embed", image, w, net.parameter("patch_embed.proj.bias", (width,), _SMALL), **window
    )
    x = reshaped(builder, patches, [batch, prod(builder.shape(patches)[1:3]), width])
    token = builder.tensors[net.parameter("cls_token", (1, 1, width), _SMALL)]
    x = net.node(
        "concat",
        "tokens",
        builder.constant("cls", (batch, 1, width), "float32", lambda: token.value.repeat(batch, 0)),
        x,
        axis=1,
    )
    x = net.node("add", "embedded", x, net.parameter("pos_embed", (1, *builder.shape(x)[1:]), _SMALL))
    for block in (f"blocks.{index}" for index in range(config.num_hidden_layers)):
        qkv = net.linear(f"{block}.attn.qkv", net.norm(f"{block}.norm1", x), 3 * width)
        parts = (
            sliced(builder, qkv, {2: slice(at * width, (at + 1) * width)}, f"{block}.attn.{name}")
            for at, name in enumerate("qkv")
        )
        x = net.node(
            "add",
            f"{block}.attended",
            x,
            net.linear(f"{block}.attn.proj", net.attention(f"{block}.attn", *parts), width),
        )
        x = net.node("add", block, x, net.mlp(f"{block}.mlp.fc1", f"{block}.mlp.fc2", net.norm(f"{block}.norm2", x)))
    first = reshaped(builder, sliced(builder, x, {1: slice(1)}, "class_token"), [batch, width])
    return net.finish({"logits": net.linear("head", net.norm("norm", first), params.classes)})


def bert_base(params: Text) -> Graph:
    """BERT-Base: 12 encoder blocks of width 768, over `context` tokens."""
    config = Transformer(
        hidden_size=768, intermediate_size=3072, num_hidden_layers=12, num_attention_heads=12, vocab_size=30_522
    )
    return bert("bert_base", config, params)


def bert(name: str, config: Transformer, params: Text) -> Graph:
    if params.context > config.max_position_embeddings:
        raise InputError(
            f"--param context={params.context}: {name} has {config.max_position_embeddings} positions. Lower it."
        )
    net, width = _Blocks(name, config, params.seed, params.weights), config.hidden_size
    tokens = net.builder.input("tokens", (params.batch, params.context), "int32")
    x = net.node(
        "gather",
        "words",
        net.parameter("embeddings.word_embeddings.weight", (config.vocab_size, width), 1),
        tokens,
        axis=0,
    )
    for table, rows, used in (("position", config.max_position_embeddings, params.context), ("token_type", 2, 1)):
        saved = net.parameter(f"embeddings.{table}_embeddings.weight", (rows, width), _SMALL)
        x = net.node("add", f"with_{table}", x, sliced(net.builder, saved, {0: slice(used)}, table))
    x = net.norm("embeddings.LayerNorm", x)
    for block in (f"encoder.layer.{index}" for index in range(config.num_hidden_layers)):
        parts = [net.linear(f"{block}.attention.self.{part}", x, width) for part in ("query", "key", "value")]
        attended = net.linear(f"{block}.attention.output.dense", net.attention(f"{block}.attention", *parts), width)
        x = net.norm(f"{block}.attention.output.LayerNorm", net.node("add", f"{block}.attended", x, attended))
        mixed = net.mlp(f"{block}.intermediate.dense", f"{block}.output.dense", x)
        x = net.norm(f"{block}.output.LayerNorm", net.node("add", block, x, mixed))
    return net.finish({"hidden_states": x})


def smollm2_135m(params: Text) -> Graph:
    """One decode step of SmolLM2-135M, attending to `context` cached tokens and itself."""
    config = Transformer(
        hidden_size=576, intermediate_size=1536, num_hidden_layers=30, num_attention_heads=9, num_key_value_heads=3,
        vocab_size=49_152, rms_norm_eps=1e-5, rope_theta=100_000, tie_word_embeddings=True,
    )  # fmt: skip
    return llama_decode("smollm2_135m", config, params)


def llama2_7b(params: Text) -> Graph:
    """One decode step of Llama 2 7B."""
    config = Transformer(
        hidden_size=4096, intermediate_size=11_008, num_hidden_layers=32, num_attention_heads=32, rms_norm_eps=1e-5
    )
    return llama_decode("llama2_7b", config, params)


def llama_decode(name: str, config: Transformer, params: Text) -> Graph:
    """Takes each layer's int8 keys, transposed, and values; gives the logits, and each layer's new key and value."""
    net, width = _Blocks(name, config, params.seed, params.weights), config.hidden_size
    token = net.builder.input("token", (params.batch,), "int32")
    x = net.node(
        "gather",
        "embedding",
        net.parameter("embed_tokens.weight", (config.vocab_size, width), 1 / sqrt(width)),
        token,
        axis=0,
    )
    appended: dict[str, str] = {}
    for block in (f"layers.{index}" for index in range(config.num_hidden_layers)):
        attended = _cached_attention(
            net, block, net.norm(f"{block}.input_layernorm", x, "rms_norm"), params.context, appended
        )
        x = net.node(
            "add", f"{block}.attended", x, net.linear(f"{block}.self_attn.o_proj", attended, width, has_bias=False)
        )
        normal = net.norm(f"{block}.post_attention_layernorm", x, "rms_norm")
        gate, up = (
            net.linear(f"{block}.mlp.{part}_proj", normal, config.intermediate_size, has_bias=False)
            for part in ("gate", "up")
        )
        hidden = net.node("mul", f"{block}.mlp.gated", net.node("function", f"{block}.mlp.silu", gate, name="silu"), up)
        x = net.node("add", block, x, net.linear(f"{block}.mlp.down_proj", hidden, width, has_bias=False))
    tied = "embed_tokens" if config.tie_word_embeddings else None
    logits = net.linear("lm_head", net.norm("norm", x, "rms_norm"), config.vocab_size, has_bias=False, weights_of=tied)
    outputs = {f"{cache}.new": new for cache, new in appended.items()}
    return net.finish({"logits": logits, **outputs}, state={cache: f"{cache}.new" for cache in appended})


def _cached_attention(net: _Blocks, block: str, x: str, context: int, appended: dict[str, str]) -> str:
    """The new token's own term stays apart, so that the cache is read where it lies and never copied."""
    config, builder, batch = net.config, net.builder, net.builder.shape(x)[0]
    groups, size, name = batch * config.kv_heads, config.head_size, f"{block}.self_attn"
    flat = [
        net.linear(f"{name}.{part}_proj", x, heads * size, has_bias=config.model_type == "qwen2")
        for part, heads in (("q", config.num_attention_heads), ("k", config.kv_heads), ("v", config.kv_heads))
    ]
    q, k, v = (reshaped(builder, each, [groups, builder.tensors[each].size // (groups * size), size]) for each in flat)
    q, k = (_rotated(net, each, position=context) for each in (q, k))
    keys = builder.input(f"{block}.keys", (groups, size, context), "float32", _CACHE)
    values = builder.input(f"{block}.values", (groups, context, size), "float32", _CACHE)
    appended |= {keys: transposed(builder, k, [0, 2, 1]), values: v}
    scores = (
        net.node("matmul", f"{name}.{label}", q, each)
        for label, each in (("scores", keys), ("own_score", appended[keys]))
    )
    weights = net.softmax(f"{name}.softmax", net.node("concat", f"{name}.all_scores", *scores, axis=2))
    own = net.node("mul", f"{name}.own", sliced(builder, weights, {2: slice(context, None)}, f"{name}.own_weight"), v)
    past = net.node(
        "matmul", f"{name}.context", sliced(builder, weights, {2: slice(context)}, f"{name}.weights"), values
    )
    return reshaped(builder, net.node("add", f"{name}.mixed", past, own), [batch, config.num_attention_heads * size])


def _rotated(net: _Blocks, x: str, position: int) -> str:
    size = net.config.head_size
    angles = np.tile(position * _frequencies(net.config), 2)
    partner = net.builder.literal("rope.partner", np.roll(np.arange(size, dtype=np.int32), size // 2))
    cos = net.builder.literal("rope.cos", np.cos(angles).astype(np.float32))
    sin = net.builder.literal("rope.sin", (np.sin(angles) * np.repeat([-1, 1], size // 2)).astype(np.float32))
    swapped = net.node("mul", f"{x}.sin", net.node("gather", f"{x}.partner", x, partner, axis=2), sin)
    return net.node("add", f"{x}.rope", net.node("mul", f"{x}.cos", x, cos), swapped)


def _frequencies(config: Transformer) -> np.ndarray:
    rope = config.rope_parameters or config.rope_scaling or {}
    kind = rope.get("rope_type", rope.get("type", "default"))
    try:
        plain = float(rope.get("rope_theta", config.rope_theta)) ** -np.linspace(
            0, 1, config.head_size // 2, endpoint=False
        )
        if kind == "llama3":  # slow waves are stretched, fast ones kept, and those between blended
            turns = plain * rope["original_max_position_embeddings"] / (2 * pi)
            kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
            return plain * (kept + (1 - kept) / rope["factor"])
        if config.head_size % 2 == 0:
            return plain / {"default": 1, "dynamic": 1, "linear": float(rope.get("factor", 1))}[kind]
    except (KeyError, TypeError, ValueError):
        pass
    raise InputError(
        f"config.json: rotary embeddings of type {kind} and head size {config.head_size} are not supported."
    )

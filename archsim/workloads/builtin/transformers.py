"""Encoders: a ViT and a BERT."""

from math import prod, sqrt

from archsim.errors import InputError
from archsim.workloads.builtin.blocks import SMALL, Blocks, Text
from archsim.workloads.builtin.network import PIXELS
from archsim.workloads.builtin.vision import Classifier
from archsim.workloads.graph import Graph
from archsim.workloads.importers.common import reshaped, sliced
from archsim.workloads.transformer import Transformer

_PATCH = 16


def vit_tiny(params: Classifier) -> Graph:
    """ViT-Tiny/16: 12 blocks of width 192."""
    width, batch = 192, params.batch
    config = Transformer(
        hidden_size=width,
        intermediate_size=768,
        num_hidden_layers=12,
        num_attention_heads=3,
        layer_norm_eps=1e-6,
        hidden_act="gelu",
    )
    net = Blocks("vit_tiny", config, params.seed, params.weights)
    builder, shape = net.builder, (width, 3, _PATCH, _PATCH)
    image = builder.input("input", (batch, params.resolution, params.resolution, 3), "float32", PIXELS)
    saved = builder.tensors[net.parameter("patch_embed.proj.weight", shape, 1 / sqrt(prod(shape[1:])))]
    w = builder.constant(
        "patch_embed.w", (width, _PATCH, _PATCH, 3), "float32", lambda: saved.value.transpose(0, 2, 3, 1)
    )
    window = {"pad": [0] * 4, "stride": [_PATCH] * 2, "dilation": [1, 1]}
    patches = net.node(
        "conv2d", "patch_embed", image, w, net.parameter("patch_embed.proj.bias", (width,), SMALL), **window
    )
    x = reshaped(builder, patches, [batch, prod(builder.shape(patches)[1:3]), width])
    token = builder.tensors[net.parameter("cls_token", (1, 1, width), SMALL)]
    x = net.node(
        "concat",
        "tokens",
        builder.constant("cls", (batch, 1, width), "float32", lambda: token.value.repeat(batch, 0)),
        x,
        axis=1,
    )
    x = net.node("add", "embedded", x, net.parameter("pos_embed", (1, *builder.shape(x)[1:]), SMALL))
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
        hidden_size=768,
        intermediate_size=3072,
        num_hidden_layers=12,
        num_attention_heads=12,
        vocab_size=30_522,
        hidden_act="gelu",
    )
    return bert("bert_base", config, params)


def bert(name: str, config: Transformer, params: Text) -> Graph:
    if params.context > config.max_position_embeddings:
        raise InputError(
            f"--param context={params.context}: {name} has {config.max_position_embeddings} positions. Lower it."
        )
    net, width = Blocks(name, config, params.seed, params.weights), config.hidden_size
    tokens = net.builder.input("tokens", (params.batch, params.context), "int32")
    x = net.node(
        "gather",
        "words",
        net.parameter("embeddings.word_embeddings.weight", (config.vocab_size, width), 1),
        tokens,
        axis=0,
    )
    for table, rows, used in (
        ("position", config.max_position_embeddings, params.context),
        ("token_type", config.type_vocab_size, 1),
    ):
        saved = net.parameter(f"embeddings.{table}_embeddings.weight", (rows, width), SMALL)
        x = net.node("add", f"with_{table}", x, sliced(net.builder, saved, {0: slice(used)}, table))
    x = net.norm("embeddings.LayerNorm", x)
    for block in (f"encoder.layer.{index}" for index in range(config.num_hidden_layers)):
        parts = [net.linear(f"{block}.attention.self.{part}", x, width) for part in ("query", "key", "value")]
        attended = net.linear(f"{block}.attention.output.dense", net.attention(f"{block}.attention", *parts), width)
        x = net.norm(f"{block}.attention.output.LayerNorm", net.node("add", f"{block}.attended", x, attended))
        mixed = net.mlp(f"{block}.intermediate.dense", f"{block}.output.dense", x)
        x = net.norm(f"{block}.output.LayerNorm", net.node("add", block, x, mixed))
    return net.finish({"hidden_states": x})

"""Encoders: a ViT and a BERT."""

from math import prod, sqrt

from archsim.errors import InputError
from archsim.workloads.builtin.blocks import SMALL, Blocks, Text
from archsim.workloads.builtin.network import PIXELS
from archsim.workloads.builtin.vision import Classifier
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Graph, Shape
from archsim.workloads.importers.common import reshaped, sliced
from archsim.workloads.operators.elementwise import Add
from archsim.workloads.operators.layout import Concat
from archsim.workloads.operators.products import Conv2d
from archsim.workloads.transformer import Transformer

_PATCH = 16


def vit_tiny(params: Classifier) -> Graph:
    """ViT-Tiny/16: 12 blocks of width 192."""
    width = 192
    config = Transformer(
        hidden_size=width,
        intermediate_size=768,
        num_hidden_layers=12,
        num_attention_heads=3,
        layer_norm_eps=1e-6,
        hidden_act="gelu",
    )
    net = Blocks("vit_tiny", config, params.seed, params.weights)
    image = net.builder.input("input", (params.batch, params.resolution, params.resolution, 3), DType.FLOAT32, PIXELS)
    x = patch_tokens(net, image, (_PATCH, _PATCH), "patch_embed.proj", "cls_token")
    x = net.node(Add(), "embedded", x, net.parameter("pos_embed", (1, *net.builder.shape(x)[1:]), SMALL))
    for layer in range(config.num_hidden_layers):
        block = f"blocks.{layer}"
        qkv = net.linear(f"{block}.attn.qkv", net.layer_norm(f"{block}.norm1", x), 3 * width)
        mixed = net.attention(f"{block}.attn", *net.split(qkv, [f"{block}.attn.{part}" for part in "qkv"]))
        x = net.node(Add(), f"{block}.attended", x, net.linear(f"{block}.attn.proj", mixed, width))
        normal = net.layer_norm(f"{block}.norm2", x)
        x = net.node(Add(), block, x, net.mlp(f"{block}.mlp.fc1", f"{block}.mlp.fc2", normal))
    return net.finish({"logits": net.linear("head", net.layer_norm("norm", class_token(net, x)), params.classes)})


def patch_tokens(net: Blocks, image: str, patch: Shape, module: str, first_token: str) -> str:
    """The class token, then a token for each patch of the image."""
    builder, width = net.builder, net.config.hidden_size
    batch, _, _, channels = builder.shape(image)
    saved_shape = (width, channels, *patch)
    saved = builder.tensors[net.parameter(f"{module}.weight", saved_shape, 1 / sqrt(prod(saved_shape[1:])))]
    w = builder.constant(
        "patch_embed.w", (width, *patch, channels), DType.FLOAT32, lambda: saved.value.transpose(0, 2, 3, 1)
    )
    grid = net.node(Conv2d(stride=patch), "patch_embed", image, w, net.parameter(f"{module}.bias", (width,), SMALL))
    _, rows, columns, _ = builder.shape(grid)
    patches = reshaped(builder, grid, [batch, rows * columns, width])
    token = builder.tensors[net.parameter(first_token, (1, 1, width), SMALL)]
    for_each_image = builder.constant("cls", (batch, 1, width), DType.FLOAT32, lambda: token.value.repeat(batch, 0))
    return net.node(Concat(axis=1), "tokens", for_each_image, patches)


def class_token(net: Blocks, x: str) -> str:
    batch, _, width = net.builder.shape(x)
    return reshaped(net.builder, sliced(net.builder, x, {1: slice(1)}, "class_token"), [batch, width])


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
    tokens = net.builder.input("tokens", (params.batch, params.context), DType.INT32)
    x = net.embedding("words", "embeddings.word_embeddings", tokens, spread=1)
    x = _plus_first_rows(net, x, "position", config.max_position_embeddings, used=params.context)
    x = _plus_first_rows(net, x, "token_type", config.type_vocab_size, used=1)
    x = net.layer_norm("embeddings.LayerNorm", x)
    for layer in range(config.num_hidden_layers):
        block = f"encoder.layer.{layer}"
        q, k, v = [net.linear(f"{block}.attention.self.{part}", x, width) for part in ("query", "key", "value")]
        attended = net.linear(f"{block}.attention.output.dense", net.attention(f"{block}.attention", q, k, v), width)
        x = net.layer_norm(f"{block}.attention.output.LayerNorm", net.node(Add(), f"{block}.attended", x, attended))
        mixed = net.mlp(f"{block}.intermediate.dense", f"{block}.output.dense", x)
        x = net.layer_norm(f"{block}.output.LayerNorm", net.node(Add(), block, x, mixed))
    return net.finish({"hidden_states": x})


def _plus_first_rows(net: Blocks, x: str, table: str, rows: int, used: int) -> str:
    saved = net.parameter(f"embeddings.{table}_embeddings.weight", (rows, net.config.hidden_size), SMALL)
    return net.node(Add(), f"with_{table}", x, sliced(net.builder, saved, {0: slice(used)}, table))

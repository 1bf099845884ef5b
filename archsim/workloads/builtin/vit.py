"""A vision transformer as Hugging Face builds it, under its checkpoints' names."""

from archsim.config.machine import Section
from archsim.config.quantities import Count, Cycles
from archsim.workloads.builtin.blocks import SMALL, Blocks
from archsim.workloads.builtin.transformers import class_token, patch_tokens
from archsim.workloads.dtypes import DType, Quant
from archsim.workloads.graph import Graph, Shape
from archsim.workloads.operators.elementwise import Add
from archsim.workloads.transformer import Transformer


class Vit(Section):
    """Where `resolution` or `classes` is not given, the config's stands."""

    batch: Count = 1
    resolution: Count | None = None
    classes: Count | None = None
    seed: Cycles = 0
    weights: str | None = None


def vit(name: str, config: Transformer, params: Vit, image: Shape, patch: Shape, pixels: Quant | None) -> Graph:
    """`image` is the height, width and channels. Without `classes` the result is every token's last hidden state."""
    net, width = Blocks(name, config, params.seed, params.weights), config.hidden_size
    given = net.builder.input("input", (params.batch, *image), DType.FLOAT32, pixels)
    x = patch_tokens(net, given, patch, "embeddings.patch_embeddings.projection", "embeddings.cls_token")
    positions = net.parameter("embeddings.position_embeddings", (1, *net.builder.shape(x)[1:]), SMALL)
    x = net.node(Add(), "embedded", x, positions)
    for layer in range(config.num_hidden_layers):
        block = f"encoder.layer.{layer}"
        normal = net.layer_norm(f"{block}.layernorm_before", x)
        q, k, v = [
            net.linear(f"{block}.attention.attention.{part}", normal, width, config.qkv_bias)
            for part in ("query", "key", "value")
        ]
        attended = net.linear(f"{block}.attention.output.dense", net.attention(f"{block}.attention", q, k, v), width)
        x = net.node(Add(), f"{block}.attended", x, attended)
        normal = net.layer_norm(f"{block}.layernorm_after", x)
        x = net.node(Add(), block, x, net.mlp(f"{block}.intermediate.dense", f"{block}.output.dense", normal))
    if not params.classes:
        return net.finish({"hidden_states": net.layer_norm("layernorm", x)})
    features = net.layer_norm("layernorm", class_token(net, x))
    return net.finish({"logits": net.linear("classifier", features, params.classes)})

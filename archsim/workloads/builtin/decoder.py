"""A language model of any family: one decode step, or the prefill of a prompt. Its Transformer says what it has."""

from math import sqrt
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from archsim.config.quantities import Count
from archsim.errors import InputError
from archsim.workloads.builtin.blocks import SMALL, Blocks, Text, function_name
from archsim.workloads.builtin.layouts import Layout
from archsim.workloads.builtin.self_attention import self_attention
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Decoder, Excerpt, Graph
from archsim.workloads.importers.common import reshaped, sliced
from archsim.workloads.operators.elementwise import Add, Mul
from archsim.workloads.operators.experts import ACTIVATIONS, Experts
from archsim.workloads.operators.functions import Function
from archsim.workloads.transformer import Transformer


class Phase(Text):
    prompt: Count | None = None
    part: Literal["model", "block"] = "model"

    @property
    def tokens(self) -> int:
        """Of each request, once the work is done."""
        return self.prompt or self.context

    @model_validator(mode="after")
    def _is_one_phase(self) -> Self:
        if self.prompt and "context" in self.model_fields_set:
            raise ValueError("prompt asks for a prefill, and context for a decode step. Give only one of them")
        return self


def decoder(name: str, config: Transformer, params: Phase, layout: Layout | None = None) -> Graph:
    """A decode step takes each layer's keys, transposed, and values, and gives the new key and value.

    A prefill gives those that the first decode step takes. Both give the logits of the last token.
    All families have Llama's names here, and `layout` says how a checkpoint differs.
    """
    net, is_block = Blocks(name, config, params.seed, params.weights, layout), params.part == "block"
    tokens = (params.batch, params.prompt) if params.prompt else (params.batch,)
    if is_block:
        given = net.builder.input("input", (*tokens, config.hidden_size), DType.FLOAT32)
        outputs = {"hidden_states": _block(net, 0, given, params)}
    else:
        x = _embedded(net, net.builder.input("tokens" if params.prompt else "token", tokens, DType.INT32), params)
        for layer in range(config.num_hidden_layers):
            x = _block(net, layer, x, params)
        outputs = {"logits": _logits(net, x, params)}
    if params.prompt or is_block:
        return net.finish(outputs, excerpt=Excerpt(params.prompt, is_block, caches=tuple(net.filled)))
    return net.finish(outputs, decoder=Decoder(config, params.context) if config.is_llama else None)


def _embedded(net: Blocks, tokens: str, params: Phase) -> str:
    config = net.config
    x = net.embedding("embedding", "embed_tokens", tokens, spread=1 / sqrt(config.hidden_size))
    if config.anatomy.scales_embedding:
        x = _times(net, "embedding.scaled", x, sqrt(config.hidden_size))
    if config.anatomy.positions != "learned":
        return x
    if params.tokens > config.max_position_embeddings:
        raise InputError(
            f"--param {'prompt' if params.prompt else 'context'}={params.tokens}: {net.builder.origin} has "
            f"{config.max_position_embeddings} positions. Lower it."
        )
    table = net.parameter("embed_positions.weight", (config.max_position_embeddings, config.hidden_size), SMALL)
    rows = slice(0 if params.prompt else params.context - 1, params.tokens)
    return net.node(Add(), "embedding.positioned", x, sliced(net.builder, table, {0: rows}, "positions"))


def _block(net: Blocks, layer: int, x: str, params: Phase) -> str:
    block, norms_results = f"layers.{layer}", net.config.anatomy.norms_results
    attended = self_attention(net, layer, net.norm(f"{block}.input_layernorm", x), params.tokens)
    if norms_results:
        attended = net.norm(f"{block}.post_attention_layernorm", attended)
    x = net.node(Add(), f"{block}.attended", x, attended)
    normal = net.norm(f"{block}.{'pre_feedforward' if norms_results else 'post_attention'}_layernorm", x)
    mixed = _feed_forward(net, layer, normal, params.seed)
    if norms_results:
        mixed = net.norm(f"{block}.post_feedforward_layernorm", mixed)
    return net.node(Add(), block, x, mixed)


def _feed_forward(net: Blocks, layer: int, x: str, seed: int) -> str:
    config, name = net.config, f"layers.{layer}.mlp"
    if layer in config.expert_layers:
        return _experts(net, name, x, seed)
    if config.anatomy.is_gated:
        gate = net.linear(f"{name}.gate_proj", x, config.intermediate_size, config.mlp_bias)
        up = net.linear(f"{name}.up_proj", x, config.intermediate_size, config.mlp_bias)
        hidden = net.node(Mul(), f"{name}.gated", net.activation(name, gate), up)
    else:
        hidden = net.activation(name, net.linear(f"{name}.up_proj", x, config.intermediate_size, config.mlp_bias))
    return net.linear(f"{name}.down_proj", hidden, config.hidden_size, config.mlp_bias)


def _experts(net: Blocks, name: str, x: str, seed: int) -> str:
    config, activation = net.config, function_name(net.config.hidden_act)
    if activation not in ACTIVATIONS:
        raise InputError(f"{net.builder.origin}: hidden_act is {config.hidden_act}, which experts cannot have.")
    count, width = config.num_local_experts, config.hidden_size
    inner = config.moe_intermediate_size or config.intermediate_size
    scores = net.linear(f"{name}.gate", x, count, has_bias=False)
    shapes = {"gate_proj": (inner, width), "up_proj": (inner, width), "down_proj": (width, inner)}
    weights = [net.stack(f"{name}.experts", part, count, shape) for part, shape in shapes.items()]
    experts = Experts(config.num_experts_per_tok, activation, config.norm_topk_prob, seed=seed)
    return net.node(experts, f"{name}.experts", x, scores, *weights)


def _logits(net: Blocks, x: str, params: Phase) -> str:
    config = net.config
    if params.prompt:
        last = sliced(net.builder, x, {1: slice(-1, None)}, "last_token")
        x = reshaped(net.builder, last, [params.batch, config.hidden_size])
    tied = "embed_tokens" if config.tie_word_embeddings else None
    logits = net.linear("lm_head", net.norm("norm", x), config.vocab_size, has_bias=False, weights_of=tied)
    if not (cap := config.final_logit_softcapping):
        return logits
    bent = net.node(Function("tanh"), "lm_head.tanh", _times(net, "lm_head.scaled", logits, 1 / cap))
    return _times(net, "lm_head.capped", bent, cap)


def _times(net: Blocks, name: str, x: str, factor: float) -> str:
    return net.node(Mul(), name, x, net.builder.literal(f"{name}.factor", np.array([factor], np.float32)))

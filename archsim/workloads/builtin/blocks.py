"""The parts that transformers are built from."""

from math import inf, sqrt

import numpy as np

from archsim.config.machine import Section
from archsim.config.quantities import Count, Cycles
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.builtin.checkpoint import SEEDED, Checkpoint, seeded_normal
from archsim.workloads.graph import Graph, Quantisation, Shape
from archsim.workloads.importers.common import reshaped, transposed
from archsim.workloads.transformer import Transformer

CACHE = Quantisation(scale=1 / 16, zero_point=0)
SMALL = 0.1
_HIDDEN_SCORE = -1e9


class Text(Section):
    batch: Count = 1
    context: Count = 128
    seed: Cycles = 0
    weights: str | None = None


class Blocks:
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
        if has_bias:
            bias = self.parameter(f"{module}.bias", (outputs,), SMALL)
        else:
            bias = self.builder.zeros(f"{module}.bias", outputs)
        return self.node("fully_connected", module, x, w, bias)

    def norm(self, module: str, x: str, kind: str = "layer_norm") -> str:
        width, eps = (
            self.builder.shape(x)[-1:],
            self.config.rms_norm_eps if kind == "rms_norm" else self.config.layer_norm_eps,
        )
        unit = self.node("function", f"{module}.unit", x, name=kind, eps=eps)
        y = self.node("mul", module, unit, self.parameter(f"{module}.weight", width, SMALL, mean=1.0))
        return (
            y
            if kind == "rms_norm"
            else self.node("add", f"{module}.shifted", y, self.parameter(f"{module}.bias", width, SMALL))
        )

    def softmax(self, name: str, scores: str) -> str:
        factor = self.builder.literal(f"{name}.factor", np.array([1 / sqrt(self.config.head_size)], np.float32))
        scaled = self.node("mul", f"{name}.scaled", scores, factor)
        if self.config.is_decoder:
            scaled = self.node("add", f"{name}.masked", scaled, self._causal_mask(self.builder.shape(scores)[-1]))
        return self.node("function", name, scaled, name="softmax")

    def _causal_mask(self, tokens: int) -> str:
        def make() -> np.ndarray:
            return np.triu(np.full((tokens, tokens), _HIDDEN_SCORE, np.float32), k=1)

        name = "causal_mask"
        return name if name in self.builder.tensors else self.builder.constant(name, (tokens, tokens), "float32", make)

    def activation(self, module: str, x: str) -> str:
        """The config's `hidden_act`."""
        kind = self.config.hidden_act
        name = f"{module}.{kind}"
        match kind:
            case "linear":
                return x
            case "relu" | "relu6":
                return self.node("clamp", name, x, min_val=0.0, max_val=6.0 if kind == "relu6" else inf)
            case "relu2":
                positive = self.node("clamp", f"{module}.relu", x, min_val=0.0, max_val=inf)
                return self.node("mul", name, positive, positive)
            case _:
                return self.node(
                    "function", name, x, name={"gelu_new": "gelu", "hardswish": "hard_swish"}.get(kind, kind)
                )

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
        hidden = self.activation(up, self.linear(up, x, self.config.intermediate_size))
        return self.linear(down, hidden, self.config.hidden_size)

    def finish(self, outputs: dict[str, str], **facts: object) -> Graph:
        notes = self.checkpoint.notes() if self.checkpoint else [SEEDED]
        if self.config.hidden_act == "gelu_new":
            notes.append("hidden_act is computed as the exact GELU, which is within 0.0005 of its tanh form")
        return self.builder.finish(self.builder.publish(outputs), notes, **facts)

"""The parts that transformers are built from."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from math import inf, prod, sqrt

import numpy as np

from archsim.config.machine import Section
from archsim.config.quantities import Count, Cycles
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.builtin.checkpoint import SEEDED, Checkpoint, seeded_normal
from archsim.workloads.builtin.layouts import Layout, as_llama
from archsim.workloads.dtypes import DType, Quant
from archsim.workloads.graph import Decoder, Excerpt, Graph, Operator, Shape, Tensor, TensorType
from archsim.workloads.importers.common import reshaped, sliced, transposed
from archsim.workloads.operators.attention import Attention
from archsim.workloads.operators.elementwise import Clamp, Mul
from archsim.workloads.operators.functions import Function
from archsim.workloads.operators.layout import Gather
from archsim.workloads.operators.norm import Norm
from archsim.workloads.operators.products import FullyConnected
from archsim.workloads.transformer import Transformer

SMALL = 0.1
"""The spread of seeded biases and gains."""
CACHE_QUANT = Quant(scale=1 / 16, zero_point=0)
_FUNCTION_NAMES = {"gelu_new": "gelu_tanh", "hardswish": "hard_swish"}
"""Where the Graph's name for an activation is not Hugging Face's."""


def function_name(activation: str) -> str:
    return _FUNCTION_NAMES.get(activation, activation)


class Text(Section):
    batch: Count = 1
    context: Count = 128
    seed: Cycles = 0
    weights: str | None = None


class _RepeatingBuilder(GraphBuilder):
    """Checks each kind of node once, which saves much of the time to build a deep model."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._checked: dict[Hashable, TensorType] = {}

    def _result_type(self, operator: Operator, operands: Sequence[Tensor]) -> TensorType:
        kind = operator, *[(each.shape, each.dtype) for each in operands]
        if not (found := self._checked.get(kind)):
            found = self._checked[kind] = operator.result_type(operands)
        return found


class Blocks:
    """The parts of a transformer, on float tensors of [batch, tokens, width]. A `module` is a name in a checkpoint."""

    def __init__(
        self, name: str, config: Transformer, seed: int, weights: str | None, layout: Layout | None = None
    ) -> None:
        self.builder: GraphBuilder = _RepeatingBuilder(name)
        self.config = config
        self._checkpoint = Checkpoint(weights) if weights else None
        if self._checkpoint and layout:
            self._checkpoint.entries = as_llama(self._checkpoint.entries, layout, config)
        self._seed = seed
        self._parameters = 0
        self._appended: dict[str, str] = {}
        """For each cache, the tensor that this step adds to it."""
        self._read: list[str] = []
        """The caches that are inputs."""
        self.filled: dict[str, str] = {}
        """For each cache that a prefill gives whole, its tensor."""

    def node(self, operator: Operator, name: str, *inputs: str) -> str:
        return self.builder.derive(operator, name, inputs)

    def parameter(self, name: str, shape: Shape, spread: float) -> str:
        if name in self.builder.tensors:
            return name
        return self.builder.constant(name, shape, DType.FLOAT32, self._learned(name, shape, spread))

    def stack(self, module: str, part: str, count: int, shape: Shape) -> str:
        """The weights of this part of each numbered child of a module."""
        name, spread = f"{module}.{part}.weight", 1 / sqrt(shape[-1])
        if not self._checkpoint:
            return self.parameter(name, (count, *shape), spread)
        makers = [self._learned(f"{module}.{index}.{part}.weight", shape, spread) for index in range(count)]
        return self.builder.constant(
            name, (count, *shape), DType.FLOAT32, lambda: np.stack([make() for make in makers])
        )

    def _learned(self, name: str, shape: Shape, spread: float, mean: float = 0.0) -> Callable[[], np.ndarray]:
        self._parameters += prod(shape)
        if self._checkpoint:
            return self._checkpoint.maker(name, shape)
        return lambda: mean + spread * seeded_normal(self._seed, name, shape)

    def table(self, name: str, shape: Shape, make_value: Callable[[], np.ndarray]) -> str:
        """A constant that is worked out, and not learned."""
        self.builder.tensors[name] = Tensor(name, shape, DType.FLOAT32, make_value=make_value, is_learned=False)
        return name

    def embedding(self, name: str, module: str, tokens: str, spread: float) -> str:
        table = self.parameter(f"{module}.weight", (self.config.vocab_size, self.config.hidden_size), spread)
        return self.node(Gather(axis=0), name, table, tokens)

    def linear(self, module: str, x: str, outputs: int, has_bias: bool = True, weights_of: str | None = None) -> str:
        inputs = self.builder.shape(x)[-1]
        w = self.parameter(f"{weights_of or module}.weight", (outputs, inputs), 1 / sqrt(inputs))
        if has_bias:
            bias = self.parameter(f"{module}.bias", (outputs,), SMALL)
        else:
            bias = self.builder.zeros(f"{module}.bias", outputs)
        return self.node(FullyConnected(), module, x, w, bias)

    def norm(self, module: str, x: str) -> str:
        """Of the kind that a decoder's family has."""
        return self.layer_norm(module, x) if self.config.anatomy.norm == "layer" else self.rms_norm(module, x)

    def rms_norm(self, module: str, x: str) -> str:
        return self.node(Norm(centred=False, eps=self.config.rms_norm_eps), module, x, self._gain(module, x))

    def layer_norm(self, module: str, x: str) -> str:
        gain = self._gain(module, x)
        shift = self.parameter(f"{module}.bias", self.builder.shape(x)[-1:], SMALL)
        return self.node(Norm(centred=True, eps=self.config.layer_norm_eps), module, x, gain, shift)

    def _gain(self, module: str, x: str) -> str:
        name, shape, offset = f"{module}.weight", self.builder.shape(x)[-1:], self.config.anatomy.gain_offset
        saved = self._learned(name, shape, SMALL, mean=1 - offset)
        return self.builder.constant(name, shape, DType.FLOAT32, lambda: saved() + np.float32(offset))

    def activation(self, module: str, x: str) -> str:
        """The config's `hidden_act`."""
        kind = self.config.hidden_act
        name = f"{module}.{kind}"
        match kind:
            case "linear":
                return x
            case "relu":
                return self.node(Clamp(0.0, inf), name, x)
            case "relu6":
                return self.node(Clamp(0.0, 6.0), name, x)
            case "relu2":
                positive = self.node(Clamp(0.0, inf), f"{module}.relu", x)
                return self.node(Mul(), name, positive, positive)
            case _:
                return self.node(Function(function_name(kind)), name, x)

    def mlp(self, up: str, down: str, x: str) -> str:
        hidden = self.activation(up, self.linear(up, x, self.config.intermediate_size))
        return self.linear(down, hidden, self.config.hidden_size)

    def split(self, x: str, names: Sequence[str]) -> list[str]:
        """Into equal parts of the last axis."""
        shape = self.builder.shape(x)
        axis, size = len(shape) - 1, shape[-1] // len(names)
        return [
            sliced(self.builder, x, {axis: slice(at * size, (at + 1) * size)}, name) for at, name in enumerate(names)
        ]

    def attention(self, name: str, q: str, k: str, v: str) -> str:
        """From and to [batch, tokens, width]."""
        builder, heads = self.builder, self.config.num_attention_heads
        batch, tokens, width = builder.shape(q)

        def by_head(x: str, perms: list[int]) -> str:
            return transposed(builder, reshaped(builder, x, [batch, tokens, heads, width // heads]), perms)

        q, k, v = by_head(q, [0, 2, 1, 3]), by_head(k, [0, 2, 3, 1]), by_head(v, [0, 2, 1, 3])
        mixed = self.node(Attention(causal=self.config.is_decoder), name, q, k, v)
        return reshaped(builder, transposed(builder, mixed, [0, 2, 1, 3]), [batch, tokens, width])

    def by_request(self, batch: int, *grouped: str) -> list[str]:
        """From [batch * heads, ...], as caches lie, to [batch, heads, ...], as Attention takes them."""
        shapes = [self.builder.shape(x) for x in grouped]
        return [
            reshaped(self.builder, x, [batch, groups // batch, *rest])
            for x, (groups, *rest) in zip(grouped, shapes, strict=True)
        ]

    def cache(self, name: str, groups: int, tokens: int) -> tuple[str, str]:
        """Two inputs: the keys, which are stored transposed, and the values."""
        size = self.config.head_size
        keys = self.builder.input(f"{name}.keys", (groups, size, tokens), DType.FLOAT32, CACHE_QUANT)
        values = self.builder.input(f"{name}.values", (groups, tokens, size), DType.FLOAT32, CACHE_QUANT)
        self._read += [keys, values]
        return keys, values

    def append_to_cache(self, name: str, key: str, value: str) -> str:
        """Makes the new token's key and value outputs. Gives the key as it is stored."""
        stored_key = transposed(self.builder, key, [0, 2, 1])
        self._appended |= {f"{name}.keys": stored_key, f"{name}.values": value}
        return stored_key

    def fill_cache(self, name: str, keys: str, values: str, kept: int) -> None:
        """Makes the last `kept` tokens outputs, with the names, layouts and scale that `cache` gives its inputs."""
        if not kept:
            return
        for cache, whole, axis in ((f"{name}.keys", keys, 2), (f"{name}.values", values, 1)):
            is_all = kept == self.builder.shape(whole)[axis]
            self.filled[cache] = whole if is_all else sliced(self.builder, whole, {axis: slice(-kept, None)}, cache)
            self.builder.describe(self.filled[cache], CACHE_QUANT)

    def finish(
        self, outputs: Mapping[str, str], decoder: Decoder | None = None, excerpt: Excerpt | None = None
    ) -> Graph:
        appended = {f"{cache}.new": new for cache, new in self._appended.items()}
        state = {cache: f"{cache}.new" for cache in self._appended if self.builder.is_input(cache)}
        notes = self._checkpoint.notes() if self._checkpoint else [SEEDED]
        published = self.builder.publish({**outputs, **appended, **self.filled})
        graph = self.builder.finish(published, notes, state=state, decoder=decoder, excerpt=excerpt)
        lone = tuple(name for name in (*self._read, *appended) if name not in graph.caches)
        return replace(graph, parameters=self._parameters, lone_caches=lone)

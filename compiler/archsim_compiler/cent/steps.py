"""Groups the ops into steps, each of which the devices run as a whole. An op that fits none is left to the host."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from archsim.workloads.graph import Node
from archsim.workloads.operators.attention import Attention
from archsim.workloads.operators.elementwise import Add, Mul
from archsim.workloads.operators.experts import Experts
from archsim.workloads.operators.functions import Function
from archsim.workloads.operators.layout import Slice
from archsim.workloads.operators.norm import Norm
from archsim.workloads.operators.products import FullyConnected
from archsim.workloads.operators.rotary import Rope
from archsim_compiler.cent.reading import Op, Reading, Value

ACTIVATIONS = ("silu", "gelu", "gelu_tanh")
"""Those that are x times a sigmoid, which is the one function that the banks have."""


@dataclass(frozen=True, eq=False)
class Step:
    ops: tuple[Op, ...]
    """In the Graph's order, so the last gives the output."""
    inputs: tuple[Value, ...]

    @property
    def node(self) -> Node:
        return self.ops[-1].node

    @property
    def output(self) -> Value:
        return self.ops[-1].output


class Normalise(Step):
    pass


class Sum(Step):
    pass


class Product(Step):
    """Its output stays in the Shared Buffer."""


class Output(Step):
    """A product that no device reads, such as the output head. It leaves its output in DRAM for the host."""


class OnHost(Step):
    pass


class Mixture(Step):
    """Its inputs are the token and the router's scores, from which the host chooses the experts."""


class Projection(NamedTuple):
    """Some outputs of a product, and then ops on each head of them."""

    product: Op
    outputs: range
    ops: tuple[Op, ...]
    """From the product on."""

    @property
    def value(self) -> Value:
        return self.ops[-1].output

    @property
    def on_heads(self) -> list[Op]:
        return [op for op in self.ops[1:] if not isinstance(op.node.operator, Slice)]


@dataclass(frozen=True, eq=False)
class SelfAttention(Step):
    attention: Op
    q: Projection
    k: Projection
    v: Projection
    joining: Op | None
    """The product of all heads' results."""


@dataclass(frozen=True, eq=False)
class FeedForward(Step):
    """down(activation(gate) * up), where the activation and `up` may be missing."""

    gate: Projection
    activation: str | None
    up: Projection | None


def steps_of(reading: Reading, lanes: int) -> list[Step]:
    """`lanes` is the values in a slot."""
    return _Matcher(reading, lanes).steps()


class _Matcher:
    def __init__(self, reading: Reading, lanes: int) -> None:
        self._reading, self._graph, self._lanes = reading, reading.graph, lanes
        self._places = {op.output.name: place for place, op in enumerate(reading.ops)}
        self._readers: defaultdict[str, list[Op]] = defaultdict(list)
        for op in reading.ops:
            for value in op.inputs:
                self._readers[value.name].append(op)
        self._taken: dict[str, Step] = {}

    def steps(self) -> list[Step]:
        ops = self._reading.ops
        for match in (self._self_attention, self._feed_forward, self._alone):
            for op in ops:
                if op.output.name not in self._taken and (step := match(op)):
                    self._taken |= {each.output.name: step for each in step.ops}
        return [step for op in ops if (step := self._taken[op.output.name]).ops[-1] is op]

    def _writer(self, value: Value) -> Op | None:
        is_free = value.name in self._places and value.name not in self._taken
        return self._reading.ops[self._places[value.name]] if is_free else None

    def _closed(self, ops: list[Op], shown: tuple[Value, ...] = ()) -> tuple[Op, ...] | None:
        """The ops in order, if they work on the same tokens and only the last one's result is read elsewhere.

        The host may also read those that are `shown`.
        """
        names = sorted({op.output.name for op in ops}, key=self._places.__getitem__)
        for name in names[:-1]:
            is_wanted = name in self._reading.wanted and all(value.name != name for value in shown)
            if is_wanted or any(reader.output.name not in names for reader in self._readers[name]):
                return None
        if len({op.output.layout.tokens for op in ops}) > 1:
            return None
        return tuple(self._reading.ops[self._places[name]] for name in names)

    def _projection(self, value: Value, head_size: int | None = None) -> Projection | None:
        ops, op = list[Op](), self._writer(value)
        while op and head_size and self._is_on_each_head(op, head_size):
            ops, op = [op, *ops], self._writer(op.inputs[0])
        first = 0
        while op and isinstance(op.node.operator, Slice):
            first += op.first_feature
            ops, op = [op, *ops], self._writer(op.inputs[0])
        if not (op and isinstance(op.node.operator, FullyConnected)):
            return None
        return Projection(op, range(first, first + value.width), (op, *ops))

    def _is_on_each_head(self, op: Op, size: int) -> bool:
        operator, first = op.node.operator, self._graph.tensors[op.node.inputs[0]]
        if len(op.inputs) > 1:
            return False
        if isinstance(operator, Mul):
            return any(each.is_constant for each in self._graph.operands(op.node))
        return first.shape[-1] == size and (isinstance(operator, Rope) or _is_rms_norm(op))

    def _self_attention(self, op: Op) -> Step | None:
        if not isinstance(op.node.operator, Attention) or len(op.inputs) < 3 or len(op.node.inputs) % 2 == 0:
            return None
        sizes = Attention.sizes(self._graph.operands(op.node))
        q, k, v = (self._projection(value, sizes.size) for value in op.inputs)
        if not (q and k and v) or sizes.value_size != sizes.size or not _share_an_input(q, k, v):
            return None
        if not self._heads_agree([*q.on_heads, *k.on_heads], v.on_heads):
            return None
        inner, shown = [*q.ops, *k.ops, *v.ops, op], (k.value, v.value)
        joining, *others = self._readers[op.output.name] or [op]
        joins = not others and isinstance(joining.node.operator, FullyConnected)
        if joins and (ops := self._closed([*inner, joining], shown)):
            return SelfAttention(ops, q.product.inputs, op, q, k, v, joining)
        if sizes.size % self._lanes == 0 and (ops := self._closed(inner, shown)):  # no head is padded
            return SelfAttention(ops, q.product.inputs, op, q, k, v, None)
        return None

    def _heads_agree(self, on_queries_and_keys: list[Op], on_values: list[Op]) -> bool:
        """Queries and keys are stored in the order that their RoPE needs, and a stage has one epsilon."""
        nodes = [op.node for op in (*on_queries_and_keys, *on_values)]
        widths = {self._graph.tensors[node.inputs[1]].shape[-1] for node in nodes if isinstance(node.operator, Rope)}
        ropes, norms = ({node.operator for node in nodes if isinstance(node.operator, kind)} for kind in (Rope, Norm))
        turns_values = any(isinstance(op.node.operator, Rope) for op in on_values)
        return max(len(widths), len(ropes), len(norms)) <= 1 and not turns_values

    def _feed_forward(self, down: Op) -> Step | None:
        if not isinstance(down.node.operator, FullyConnected):
            return None
        (hidden,) = down.inputs
        gating = self._writer(hidden)
        if gating and isinstance(gating.node.operator, Mul) and len(gating.inputs) == 2:
            a, b = gating.inputs
            return self._gated(a, b, [gating, down]) or self._gated(b, a, [gating, down])
        return self._gated(hidden, None, [down])

    def _gated(self, active: Value, factor: Value | None, later: list[Op]) -> Step | None:
        activation, op = None, self._writer(active)
        if op and isinstance(op.node.operator, Function) and op.node.operator.name in ACTIVATIONS:
            activation, active, later = op.node.operator.name, op.inputs[0], [op, *later]
        gate, up = self._projection(active), self._projection(factor) if factor else None
        if not gate or (factor and not (up and _share_an_input(gate, up))):
            return None
        ops = self._closed([*gate.ops, *(up.ops if up else ()), *later])
        return FeedForward(ops, gate.product.inputs, gate, activation, up) if ops else None

    def _alone(self, op: Op) -> Step:
        kind: type[Step] = OnHost
        match op.node.operator:
            case FullyConnected():
                kind = Product if self._readers[op.output.name] else Output
            case Norm() if self._graph.tensors[op.node.output].shape[-1] == op.output.width and len(op.inputs) == 1:
                kind = Normalise
            case Add() if len(op.inputs) == len(op.node.inputs) == 2:
                kind = Sum
            case Experts(activation=activation) if activation in ACTIVATIONS and len(op.inputs) == 2:
                kind = Mixture
        return kind((op,), op.inputs)


def _is_rms_norm(op: Op) -> bool:
    return isinstance(op.node.operator, Norm) and not op.node.operator.centred and len(op.node.inputs) <= 2


def _share_an_input(*projections: Projection) -> bool:
    return len({each.product.inputs[0].name for each in projections}) == 1

"""Cuts the steps into blocks, which are what a mapping places, and names their layers."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

from archsim.plan import Layer
from archsim.workloads.graph import Node, macs
from archsim.workloads.operators.attention import Attention, Sizes
from archsim.workloads.operators.experts import Experts
from archsim.workloads.operators.norm import Norm
from archsim.workloads.operators.products import FullyConnected
from archsim_compiler.cent.reading import Reading, Value
from archsim_compiler.cent.steps import FeedForward, Mixture, Normalise, OnHost, Output, SelfAttention, Step, Sum


@dataclass(frozen=True, eq=False)
class Block:
    """One vector enters it, and at most one leaves for the next block."""

    reading: Reading
    name: str
    """Empty for the output head."""
    steps: tuple[Step, ...]
    input: Value | None
    result: Value | None

    @cached_property
    def _layers_by_step(self) -> list[list[Layer]]:
        following = [*self.steps[1:], None]
        return [list(self._layers_of(step, after)) for step, after in zip(self.steps, following, strict=True)]

    @cached_property
    def first_layers(self) -> dict[Step, int]:
        """Counted from the block's first."""
        return dict(zip(self.steps, accumulate(map(len, self._layers_by_step), initial=0), strict=False))

    @cached_property
    def layers(self) -> list[Layer]:
        """A block's last is its hand-over to the next."""
        layers = [layer for own in self._layers_by_step for layer in own]
        layers += [Layer("hand_over", "link", 0)] if self.name else []
        return numbered([layer._replace(name=f"{self.name}.{layer.name}".lstrip(".")) for layer in layers])

    def _layers_of(self, step: Step, after: Step | None) -> Iterator[Layer]:
        """A sum counts towards the layer before it."""
        graph = self.reading.graph
        work = sum(macs(graph, op.node) for op in step.ops)
        if isinstance(step, SelfAttention):
            attending = macs(graph, step.attention.node)
            joining = macs(graph, step.joining.node) if step.joining else 0
            yield Layer("qkv", "projection", work - attending - joining)
            yield Layer("rope_and_cache", "vector", 0)
            yield Layer("attention", "attention", attending)
            yield Layer("output", "projection", joining)
        elif isinstance(step, FeedForward | Mixture):
            down = work // 3 if isinstance(step, Mixture) else macs(graph, step.node)
            yield from [Layer("routing", "host", 0)] if isinstance(step, Mixture) else []
            yield Layer("gate_and_up", "feed-forward", work - down)
            yield Layer("down", "feed-forward", down)
        elif isinstance(step, Normalise):
            purposes = {SelfAttention: "attention_norm", FeedForward: "ffn_norm"}
            yield Layer(next((name for kind, name in purposes.items() if isinstance(after, kind)), "norm"), "norm", 0)
        elif isinstance(step, OnHost):
            yield Layer(step.node.op, "host", work)
        elif not isinstance(step, Sum):
            yield Layer("product" if self.name else "lm_head", "projection", work)

    @cached_property
    def shape(self) -> Hashable:
        """Equal for blocks that differ only in their names and their weights, and so take the same time."""
        graph, numbers = self.reading.graph, dict[str, int]()

        def number(value: Value | None) -> int | None:
            return numbers.setdefault(value.name, len(numbers)) if value else None

        def facts(node: Node) -> Hashable:
            operator = replace(node.operator, routing=None) if isinstance(node.operator, Experts) else node.operator
            return operator, *((each.shape, each.is_zero) for each in graph.operands(node))

        first = number(self.input)
        ops: list[Hashable] = [
            (type(step), facts(op.node), *map(number, (*op.inputs, op.output)), op.output.layout, op.first_feature)
            for step in self.steps
            for op in step.ops
        ]
        wanted = [step.output.name in self.reading.wanted and step.output != self.result for step in self.steps]
        return first, tuple(ops), tuple(wanted), number(self.result)

    @property
    def weights(self) -> int:
        """The values that it keeps in DRAM, apart from its caches."""
        graph = self.reading.graph
        nodes = (op.node for step in self.steps if not isinstance(step, OnHost) for op in step.ops)
        learned = (node for node in nodes if isinstance(node.operator, FullyConnected | Experts | Norm))
        stored = {each.name: each for node in learned for each in graph.operands(node) if each.is_constant}
        return sum(each.size for each in stored.values() if not each.is_zero)

    @property
    def cache(self) -> int:
        """The values that it keeps for each request."""
        total = 0
        for step in self.steps:
            if isinstance(step, SelfAttention):
                attention, sizes = attention_of(self.reading, step)
                total += 2 * sizes.kv_heads * sizes.size * attended(attention, sizes, sizes.queries - 1)
        return total


def attention_of(reading: Reading, step: SelfAttention) -> tuple[Attention, Sizes]:
    node = step.attention.node
    assert isinstance(node.operator, Attention)
    return node.operator, Attention.sizes(reading.graph.operands(node))


def attended(attention: Attention, sizes: Sizes, token: int) -> int:
    """The positions that this new token sees, its own included."""
    seen = sizes.cached + token + 1
    return min(seen, attention.window or seen)


def numbered(layers: Sequence[Layer]) -> list[Layer]:
    """Layers of one name are told apart by a number, from the second on."""
    seen, distinct = Counter[str](), []
    for layer in layers:
        seen[layer.name] += 1
        distinct.append(layer._replace(name=f"{layer.name}#{seen[layer.name]}") if seen[layer.name] > 1 else layer)
    return distinct


def blocks_of(reading: Reading, steps: Sequence[Step]) -> list[Block]:
    """A block starts as late as it can before each attention. The output head is one more, with no name."""
    live = _live_values(steps)
    cuts = [place for place in range(1, len(steps)) if len(live[place]) <= 1]
    attentions = [
        at for at, step in enumerate(steps) if any(isinstance(op.node.operator, Attention) for op in step.ops)
    ]
    starts = [0]
    for earlier, later in pairwise(attentions):
        starts += [cut for cut in cuts if earlier < cut <= later][-1:]
    head = len(steps) - 1
    head -= isinstance(steps[head - 1], Normalise)
    has_head = isinstance(steps[-1], Output) and head in cuts and head > max([starts[-1], *attentions])
    edges = [*starts, *([head] if has_head else []), len(steps)]
    blocks = []
    for index, (start, stop) in enumerate(pairwise(edges)):
        entering = live[start] or steps[start].inputs
        last = [] if isinstance(steps[-1], Output) else [steps[-1].output]
        leaving = live[stop] if stop < len(steps) else last
        name = f"layers.{index}" if index < len(starts) else ""
        blocks.append(
            Block(reading, name, tuple(steps[start:stop]), next(iter(entering), None), next(iter(leaving), None))
        )
    return blocks


def _live_values(steps: Sequence[Step]) -> list[list[Value]]:
    """Before each step: those that an earlier step has read or written, and that this one or a later one reads."""
    last_read = {value.name: place for place, step in enumerate(steps) for value in step.inputs}
    live, by_step = dict[str, Value](), []
    for place, step in enumerate(steps):
        by_step.append(list(live.values()))
        live |= {value.name: value for value in (*step.inputs, step.output)}
        live = {name: value for name, value in live.items() if last_read.get(name, -1) > place}
    return by_step

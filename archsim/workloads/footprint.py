"""How much memory a model needs, and the refusal of one that does not fit."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

from archsim.errors import TooLargeError
from archsim.workloads.graph import Graph, Tensor
from archsim.workloads.operators.products import Weighted


class Memory(NamedTuple):
    """What a run keeps in DRAM, and the room that it has. The last is None if the machine does not say."""

    weights_bytes: int
    kv_bytes: int
    activation_bytes: int
    capacity_bytes: int | None

    def plus(self, more: "Footprint") -> "Memory":
        return Memory(*more.plus(Footprint(*self[:3])), self.capacity_bytes)


class Footprint(NamedTuple):
    weights_bytes: int
    kv_bytes: int
    activation_bytes: int
    """The most that is live at once."""

    @property
    def total_bytes(self) -> int:
        return self.weights_bytes + self.kv_bytes + self.activation_bytes

    def plus(self, other: "Footprint", times: int = 1) -> "Footprint":
        return Footprint(*(own + times * more for own, more in zip(self, other, strict=True)))

    def require_fit(self, model: str, machine: str, capacity_bytes: int, key: str, most_bytes: float = inf) -> Memory:
        """`key` is the machine's setting for the size of its DRAM, and `most_bytes` the most that it may be."""
        if self.total_bytes <= capacity_bytes:
            return Memory(*self, capacity_bytes)
        parts = {"weights": self.weights_bytes, "KV cache": self.kv_bytes, "activations": self.activation_bytes}
        listed = ", ".join(f"{shown_bytes(size)} of {part}" for part, size in parts.items() if size)
        enough = max(1 << (self.total_bytes - 1).bit_length(), 2**10)
        remedy = f"Run with --set {key}={shown_bytes(enough).replace(' ', '')}, or make the model smaller."
        if self.total_bytes > most_bytes:
            remedy = f"{key} can be {shown_bytes(int(most_bytes))} at most, so make the model smaller."
        raise TooLargeError(
            f"{model} needs {shown_bytes(self.total_bytes)} of DRAM ({listed}), "
            f"and {machine} has {shown_bytes(capacity_bytes)}. {remedy}"
        )


def _own_bytes(tensor: Tensor) -> int:
    return 0 if tensor.is_zero else tensor.nbytes


def footprint(graph: Graph, stored_bytes: Callable[[Tensor], int] = _own_bytes) -> Footprint:
    """`stored_bytes` is for a machine that keeps a tensor in a format of its own, or not in DRAM at all."""
    idle, stored_bytes = idle_bytes(graph, stored_bytes), _compressed(graph, stored_bytes)
    used = {name for node in graph.nodes for name in (*node.inputs, node.output)}
    sizes = {name: stored_bytes(graph.tensors[name]) for name in used.union(graph.inputs)}
    constants, caches = {name for name in used if graph.tensors[name].is_constant}, graph.caches
    weights = sum(sizes[name] for name in constants if graph.tensors[name].is_learned)
    tables = sum(sizes[name] for name in constants) - weights
    kv_bytes = sum(sizes.get(name, 0) for name in caches.difference(graph.state, graph.state.values()))
    for before, after in graph.state.items():
        # A cache grows in place. An output that is larger than its input is the whole cache, and any other its new end.
        old, new = graph.tensors[before].size, graph.tensors[after].size
        kv_bytes += sizes[before] * (new if new > old else old + new) // old
    activations = {name: size for name, size in sizes.items() if name not in constants and name not in caches}
    return Footprint(weights + idle, kv_bytes, tables + _most_live(graph, activations))


def idle_bytes(graph: Graph, stored_bytes: Callable[[Tensor], int] = _own_bytes) -> int:
    """Of the experts that no token goes to. They are stored as the weights of the graph's products are."""
    if not graph.idle_weights:
        return 0
    count = size = 0
    stored_bytes = _compressed(graph, stored_bytes)
    for name in {node.inputs[1] for node in graph.nodes if isinstance(node.operator, Weighted)}:
        widening = graph.writer.get(name)
        count += graph.tensors[name].size
        size += sum(map(stored_bytes, graph.operands(widening) if widening else [graph.tensors[name]]))
    return graph.idle_weights * size // count


def _compressed(graph: Graph, stored_bytes: Callable[[Tensor], int]) -> Callable[[Tensor], int]:
    """Of sparse weights, only the kept ones are stored, each with an index."""
    patterns = {}
    for node in graph.nodes:
        if isinstance(node.operator, Weighted) and node.operator.sparsity:
            widening = graph.writer.get(node.inputs[1])
            patterns[widening.inputs[0] if widening else node.inputs[1]] = node.operator.pattern

    def compressed_bytes(tensor: Tensor) -> int:
        if not (pattern := patterns.get(tensor.name)):
            return stored_bytes(tensor)
        outputs, bits = tensor.shape[0], 8 * stored_bytes(tensor) // tensor.size
        return pattern.stored_bytes(tensor.size // outputs, outputs, bits)

    return compressed_bytes


def _most_live(graph: Graph, sizes: dict[str, int]) -> int:
    most = live = sum(sizes.get(name, 0) for name in graph.inputs)
    outputs = set(graph.outputs)
    for node in graph.nodes:
        live += sizes.get(node.output, 0)
        most = max(most, live)
        for name in set(node.inputs) - outputs:
            if graph.readers[name][-1] is node:
                live -= sizes.get(name, 0)
    return most


def shown_bytes(size: int, digits: int = 5) -> str:
    for unit, power in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size >= 2**power:
            return f"{float(f'{size / 2**power:.{digits}g}'):g} {unit}"
    return f"{size} B"

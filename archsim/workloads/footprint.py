"""How much memory a model needs, and the refusal of one that does not fit."""

from collections.abc import Callable
from math import inf
from operator import attrgetter
from typing import NamedTuple

from archsim.errors import CompileError
from archsim.workloads.graph import Graph, Tensor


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

    def require_fit(self, model: str, machine: str, capacity_bytes: int, key: str, most_bytes: float = inf) -> None:
        """`key` is the machine's setting for the size of its DRAM, and `most_bytes` the most that it may be."""
        if self.total_bytes <= capacity_bytes:
            return
        parts = {"weights": self.weights_bytes, "KV cache": self.kv_bytes, "activations": self.activation_bytes}
        listed = ", ".join(f"{shown_bytes(size)} of {part}" for part, size in parts.items() if size)
        enough = max(1 << (self.total_bytes - 1).bit_length(), 2**10)
        remedy = f"Run with --set {key}={shown_bytes(enough).replace(' ', '')}, or make the model smaller."
        if self.total_bytes > most_bytes:
            remedy = f"{key} can be {shown_bytes(int(most_bytes))} at most, so make the model smaller."
        raise CompileError(
            f"{model} needs {shown_bytes(self.total_bytes)} of DRAM ({listed}), "
            f"and {machine} has {shown_bytes(capacity_bytes)}. {remedy}"
        )


def footprint(graph: Graph, stored_bytes: Callable[[Tensor], int] = attrgetter("nbytes")) -> Footprint:
    """`stored_bytes` is for a machine that keeps a tensor in a format of its own, or not in DRAM at all."""
    used = {name for node in graph.nodes for name in (*node.inputs, node.output)}
    sizes = {name: stored_bytes(graph.tensors[name]) for name in used.union(graph.inputs)}
    weights = {name for name in used if graph.tensors[name].is_constant}
    # A cache grows in place, so only its extended form counts.
    caches = graph.caches
    kv_bytes = sum(max(sizes[before], sizes[after]) for before, after in graph.state.items())
    kv_bytes += sum(sizes[name] for name in graph.excerpt.caches) if graph.excerpt else 0
    activations = {name: size for name, size in sizes.items() if name not in weights and name not in caches}
    return Footprint(sum(sizes[name] for name in weights), kv_bytes, _most_live(graph, activations))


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


def shown_bytes(size: int) -> str:
    for unit, power in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size >= 2**power:
            return f"{size / 2**power:.5g} {unit}"
    return f"{size} B"

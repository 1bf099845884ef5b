"""How checkpoints name and arrange their tensors, where that is not Llama's way."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from archsim.workloads.graph import Shape
from archsim.workloads.transformer import Transformer


class Entry(NamedTuple):
    """A tensor of a checkpoint, or a part of one. It is not read until its values are wanted."""

    saved_name: str
    dtype: str
    shape: Shape
    read: Callable[[], np.ndarray]

    def viewed(self, view: Callable[[np.ndarray], np.ndarray]) -> "Entry":
        shape = view(np.broadcast_to(0, self.shape)).shape
        return self._replace(shape=shape, read=lambda: view(self.read()))


class Layout(NamedTuple):
    renames: Mapping[str, str] = {}
    """For parts of a saved name, Llama's. Both have a dot at each end."""
    is_transposed: bool = False
    """Whether the products within a block have their weights as [inputs, outputs]."""


def as_llama(entries: Mapping[str, Entry], layout: Layout, config: Transformer) -> dict[str, Entry]:
    """With an entry for each expert, and for each of the products that some families save as one."""
    found: dict[str, Entry] = {}
    for saved_name, entry in entries.items():
        name = f".{saved_name}"
        for old, new in layout.renames.items():
            name = name.replace(old, new)
        if layout.is_transposed and name.endswith("_proj.weight"):
            entry = entry.viewed(np.transpose)
        for each in _by_expert(name[1:], entry):
            found.update(_by_product(*each, config))
    return found


def _by_expert(name: str, entry: Entry) -> Iterator[tuple[str, Entry]]:
    """transformers 5 holds the weights of a layer's experts in one stack."""
    module, _, part = name.rpartition(".")
    if not (module.endswith(".experts") and len(entry.shape) == 3):
        yield name, entry
        return
    stack = entry._replace(read=cache(entry.read))
    for expert in range(entry.shape[0]):
        yield f"{module}.{expert}.{part}.weight", stack.viewed(_at(expert))


def _by_product(name: str, entry: Entry, config: Transformer) -> Iterator[tuple[str, Entry]]:
    if ".qkv_proj." in name and entry.shape:
        queries, keys = config.num_attention_heads * config.head_size, config.kv_heads * config.head_size
        parts = {"q": slice(queries), "k": slice(queries, queries + keys), "v": slice(queries + keys, None)}
        yield from ((name.replace(".qkv_", f".{part}_"), entry.viewed(_at(rows))) for part, rows in parts.items())
    elif ".gate_up_proj." in name and entry.shape:
        half = entry.shape[0] // 2
        parts = {"gate": slice(half), "up": slice(half, None)}
        yield from ((name.replace(".gate_up_", f".{part}_"), entry.viewed(_at(rows))) for part, rows in parts.items())
    else:
        yield name, entry


def _at(rows: int | slice) -> Callable[[np.ndarray], np.ndarray]:
    return lambda values: values[rows]

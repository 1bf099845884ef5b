"""Where a built-in's weights come from: a seed, or a safetensors checkpoint in PyTorch's layouts."""

import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from archsim._files import read_bytes
from archsim._ledger import note_input
from archsim.errors import InputError, optional_module, suggestion
from archsim.workloads.builtin.layouts import Entry
from archsim.workloads.graph import Graph, Shape
from archsim.workloads.importers.hub import INDEX, WEIGHTS, is_hub_id, shard_names, weight_files
from archsim.workloads.operators.products import Conv2d, DepthwiseConv2d, FullyConnected, Weighted

SEEDED = "the weights are seeded, not trained"
_TYPES = ("F64", "F32", "F16", "BF16")
_BATCH_NORM_EPS = 1e-5
_ALIASES = (("LayerNorm.gamma", "LayerNorm.weight"), ("LayerNorm.beta", "LayerNorm.bias"))
_NOT_WEIGHTS = ("num_batches_tracked", "position_ids", "rotary_emb.inv_freq", ".attn.bias", ".attn.masked_bias")
"""Counters and tables that PyTorch saves beside the weights."""
_MOST_NAMED = 4
_FROM_PYTORCH = {Conv2d: (0, 2, 3, 1), DepthwiseConv2d: (2, 3, 0, 1), FullyConnected: (0, 1)}
"""For each axis of an operator's weights, PyTorch's."""


class SavedAs(NamedTuple):
    """In a PyTorch checkpoint: the module with a layer's weights, and the batch norm after it."""

    module: str
    norm: str | None = None


class Trained(NamedTuple):
    weights: np.ndarray
    bias: np.ndarray


def notes_on_work(graph: Graph) -> tuple[str, ...]:
    """Those of a graph's notes that matter where no value is computed."""
    return tuple(note for note in graph.notes if note != SEEDED)


def seeded_normal(seed: int, name: str, shape: Shape) -> np.ndarray:
    return np.random.default_rng([seed, zlib.crc32(name.encode())]).standard_normal(shape, np.float32)


def has_weights(folder: Path) -> bool:
    return (folder / WEIGHTS).is_file() or (folder / INDEX).is_file()


def _files(source: str) -> list[Path]:
    path = Path(source)
    if (path / INDEX).is_file():
        return [path / name for name in shard_names(path / INDEX)]
    if is_hub_id(source):
        return weight_files(source)
    return [path / WEIGHTS if path.is_dir() else path]


class Checkpoint:
    """`source` is a .safetensors file, a folder with one, or a Hugging Face id."""

    def __init__(self, source: str) -> None:
        self._source = source
        self.entries = {_own_name(entry.saved_name): entry for path in _files(source) for entry in _entries(path)}
        self._used: set[str] = set()

    def notes(self) -> list[str]:
        """Once the model is built: the tensors that it did not ask for."""
        saved_names = {entry.saved_name for name, entry in self.entries.items() if name not in self._used}
        unused = sorted(name for name in saved_names if not name.endswith(_NOT_WEIGHTS))
        if not unused:
            return []
        others = f" and {len(unused) - _MOST_NAMED} more" if len(unused) > _MOST_NAMED else ""
        return [f"these tensors of the checkpoint are unused: {', '.join(unused[:_MOST_NAMED])}{others}"]

    def maker(self, name: str, shape: Shape) -> Callable[[], np.ndarray]:
        """Checks now, and reads when called."""
        if name not in self.entries:
            hint = suggestion(name, self.entries)
            raise InputError(f"{self._source}: has no tensor {name}. Are these weights for this model? {hint[:120]}")
        entry = self.entries[name]
        if entry.shape != shape or entry.dtype not in _TYPES:
            origin = "" if entry.saved_name.endswith(name) else f", from {entry.saved_name},"
            raise InputError(
                f"{self._source}: {name}{origin} is {entry.dtype} {list(entry.shape)}, but the model needs floats of "
                f"shape {list(shape)}. Match the model's parameters to the weights."
            )
        self._used.add(name)
        return lambda: np.ascontiguousarray(entry.read(), np.float32)

    def weighted(self, operator: Weighted, shape: Shape, saved_as: SavedAs) -> Trained:
        """In the Graph's layout, with any batch norm folded in."""
        (module, norm), axes = saved_as, _FROM_PYTORCH[type(operator)]
        saved_shape = tuple(shape[axes.index(axis)] for axis in range(len(axes)))
        w = self.maker(f"{module}.weight", saved_shape)()

        def per_output(name: str) -> np.ndarray:
            return self.maker(name, (len(w),))()

        bias = per_output(f"{module}.bias") if f"{module}.bias" in self.entries else np.zeros(len(w), np.float32)
        if norm:
            spread = np.sqrt(per_output(f"{norm}.running_var") + np.float32(_BATCH_NORM_EPS))
            gain = per_output(f"{norm}.weight") / spread
            w = w * np.expand_dims(gain, tuple(range(1, w.ndim)))
            bias = (bias - per_output(f"{norm}.running_mean")) * gain + per_output(f"{norm}.bias")
        return Trained(w.transpose(axes), bias)


def _own_name(saved_name: str) -> str:
    name = saved_name.removeprefix("bert.").removeprefix("vit.").removeprefix("model.")
    for old, new in _ALIASES:
        name = name.replace(old, new)
    return name


def _entries(path: Path) -> Iterator[Entry]:
    """Only the header is read, so a large model is timed without loading its weights."""
    import ml_dtypes  # noqa: F401  # gives NumPy BF16

    safetensors = optional_module("safetensors", "weights")
    note_input(path)
    try:
        file = safetensors.safe_open(path, "numpy")
    except (OSError, safetensors.SafetensorError):
        read_bytes(path)  # names the cause, if the file is missing or only a Git LFS pointer
        raise InputError(f"{path}: this is not a whole .safetensors file. Download it again.") from None
    for name in file.keys():  # noqa: SIM118  # it is no dict
        header = file.get_slice(name)
        yield Entry(name, header.get_dtype(), tuple(header.get_shape()), partial(file.get_tensor, name))

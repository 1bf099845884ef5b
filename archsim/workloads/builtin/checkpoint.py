"""Where a built-in's weights come from: a seed, or a safetensors checkpoint in PyTorch's layouts."""

import zlib
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from archsim._files import read_bytes
from archsim.errors import InputError, optional_module, suggestion
from archsim.workloads.graph import Graph, Shape
from archsim.workloads.importers.hub import INDEX, WEIGHTS, is_hub_id, shard_names, weight_files
from archsim.workloads.operators.products import Conv2d, DepthwiseConv2d, FullyConnected, Weighted

SEEDED = "the weights are seeded, not trained"
_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_BATCH_NORM_EPS = 1e-5
_ALIASES = (("LayerNorm.gamma", "LayerNorm.weight"), ("LayerNorm.beta", "LayerNorm.bias"))
_NOT_WEIGHTS = ("num_batches_tracked", "position_ids", "rotary_emb.inv_freq")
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
        safetensors = optional_module("safetensors", "weights")
        self._source, self._entries = source, {}
        self._unused: dict[str, str] = {}
        """By our name, the file's."""
        for path in _files(source):
            try:
                # Raw, because NumPy has no BF16.
                entries = safetensors.deserialize(read_bytes(path))
            except safetensors.SafetensorError:
                raise InputError(f"{path}: this is not a whole .safetensors file. Download it again.") from None
            for saved_name, entry in entries:
                name = saved_name.removeprefix("bert.").removeprefix("vit.").removeprefix("model.")
                for old, new in _ALIASES:
                    name = name.replace(old, new)
                self._entries[name] = entry
                if not name.endswith(_NOT_WEIGHTS):
                    self._unused[name] = saved_name

    def notes(self) -> list[str]:
        """Once the model is built: the tensors that it did not ask for."""
        unused = sorted(self._unused.values())
        if not unused:
            return []
        others = f" and {len(unused) - _MOST_NAMED} more" if len(unused) > _MOST_NAMED else ""
        return [f"these tensors of the checkpoint are unused: {', '.join(unused[:_MOST_NAMED])}{others}"]

    def maker(self, name: str, shape: Shape) -> partial[np.ndarray]:
        """Checks now, and converts when called."""
        if name not in self._entries:
            hint = suggestion(name, self._entries)
            raise InputError(f"{self._source}: has no tensor {name}. Are these weights for this model? {hint[:120]}")
        entry = self._entries[name]
        if tuple(entry["shape"]) != shape or entry["dtype"] not in _TYPES:
            raise InputError(
                f"{self._source}: {name} is {entry['dtype']} {entry['shape']}, but the model needs floats of shape "
                f"{list(shape)}. Match the model's parameters to the weights."
            )
        self._unused.pop(name, None)
        return partial(_as_float32, entry["data"], entry["dtype"], shape)

    def weighted(self, operator: Weighted, shape: Shape, saved_as: SavedAs) -> Trained:
        """In the Graph's layout, with any batch norm folded in."""
        (module, norm), axes = saved_as, _FROM_PYTORCH[type(operator)]
        saved_shape = tuple(shape[axes.index(axis)] for axis in range(len(axes)))
        w = self.maker(f"{module}.weight", saved_shape)()

        def per_output(name: str) -> np.ndarray:
            return self.maker(name, (len(w),))()

        bias = per_output(f"{module}.bias") if f"{module}.bias" in self._entries else np.zeros(len(w), np.float32)
        if norm:
            spread = np.sqrt(per_output(f"{norm}.running_var") + np.float32(_BATCH_NORM_EPS))
            gain = per_output(f"{norm}.weight") / spread
            w = w * np.expand_dims(gain, tuple(range(1, w.ndim)))
            bias = (bias - per_output(f"{norm}.running_mean")) * gain + per_output(f"{norm}.bias")
        return Trained(w.transpose(axes), bias)


def _as_float32(data: bytes, dtype: str, shape: Shape) -> np.ndarray:
    values = np.frombuffer(data, _TYPES[dtype]).reshape(shape)
    if dtype == "BF16":  # the upper half of a float32
        return (values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float32)

"""Scaled dot-product attention, with grouped heads, masks and a cache."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Tensor, TensorType
from archsim.workloads.importers.common import reshaped, sliced
from archsim.workloads.operators.checks import POSITIVE, require, same, whole
from archsim.workloads.operators.composite import (
    Composite,
    Expansion,
    require_broadcast,
    require_flags,
    require_floats,
    require_positive,
)
from archsim.workloads.operators.elementwise import Add, Mul
from archsim.workloads.operators.functions import Function
from archsim.workloads.operators.layout import Concat
from archsim.workloads.operators.products import Matmul

_HIDDEN_SCORE = -1e9


class Sizes(NamedTuple):
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    """Those that are not in the cache."""
    cached: int
    size: int
    value_size: int

    @property
    def sharing(self) -> int:
        """The query heads of each key head."""
        return self.heads // self.kv_heads

    @property
    def positions(self) -> int:
        return self.cached + self.keys

    @property
    def scores(self) -> tuple[int, int, int, int]:
        return self.batch, self.heads, self.queries, self.positions


@dataclass(frozen=True)
class Attention(Composite):
    """Gives [batch, heads, queries, value size]. Scores are scaled, capped and masked, in that order. It takes:

    queries            [batch, heads, queries, size]
    keys, transposed   [batch, key heads, size, keys]
    values             [batch, key heads, keys, value size]
    perhaps a cache    the keys and the values of earlier tokens, in the same layouts
    perhaps a mask     added to the scores, and broadcast to [batch, heads, queries, cached + keys]
    """

    kind = "attention"
    parts = 7

    scale: float | None = None
    """By default one over the square root of the size."""
    causal: bool = False
    """Then the queries are the last of the positions, and none sees a later one."""
    window: int | None = None
    """The most positions that a causal query sees, its own included."""
    soft_cap: float | None = None
    """Then a score s becomes `soft_cap * tanh(s / soft_cap)`."""

    @staticmethod
    def sizes(inputs: Sequence[Tensor] | Sequence[np.ndarray]) -> Sizes:
        batch, heads, queries, size = inputs[0].shape
        _, kv_heads, keys, value_size = inputs[2].shape
        cached = inputs[3].shape[3] if _has_cache(inputs) else 0
        return Sizes(batch, heads, kv_heads, queries, keys, cached, size, value_size)

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        require_floats(inputs, 3, 6)
        q, *pairs = inputs[: 5 if _has_cache(inputs) else 3]
        for tensor in (q, *pairs):
            require(len(tensor.shape) == 4, f"needs {tensor.name} to have 4 dimensions")
        sizes = self.sizes(inputs)
        groups = sizes.batch, sizes.kv_heads
        for keys, values, count in zip(pairs[::2], pairs[1::2], (sizes.keys, sizes.cached), strict=False):
            same("shapes of keys", keys.shape, (*groups, sizes.size, count))
            same("shapes of values", values.shape, (*groups, count, sizes.value_size))
        require(sizes.heads % sizes.kv_heads == 0, f"cannot share {sizes.kv_heads} key heads among {sizes.heads}")
        if _has_mask(inputs):
            require_broadcast(inputs[-1], sizes.scores)
        self._check_attributes(sizes)
        return TensorType((*q.shape[:3], sizes.value_size), DType.FLOAT32)

    def _check_attributes(self, sizes: Sizes) -> None:
        require_flags(causal=self.causal)
        require(not self.causal or sizes.queries <= sizes.positions, "is causal, but has more queries than keys")
        if self.window is not None:
            whole("window", self.window, POSITIVE)
            require(self.causal, "has a window, and so must be causal")
        for key, value in (("scale", self.scale), ("soft_cap", self.soft_cap)):
            if value is not None:
                require_positive(key, value)

    def macs(self, inputs: Sequence[Tensor], result: Tensor) -> int:
        """Of every score, whether it is masked or not."""
        sizes = self.sizes(inputs)
        return sizes.batch * sizes.heads * sizes.queries * sizes.positions * (sizes.size + sizes.value_size)

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        sizes = self.sizes(inputs)
        q, k, v = (each.astype(np.float64) for each in inputs[:3])
        if sizes.cached:
            k, v = np.concatenate([inputs[3], k], axis=3), np.concatenate([inputs[4], v], axis=2)
        scores = q @ k.repeat(sizes.sharing, axis=1) * self._scale(sizes)
        if self.soft_cap:
            scores = self.soft_cap * np.tanh(scores / self.soft_cap)
        if _has_mask(inputs):
            scores = scores + inputs[-1]
        if self._hides_some(sizes):
            scores = np.where(self._is_seen(sizes), scores, -np.inf)
        powers = np.exp(scores - scores.max(-1, keepdims=True))
        return (powers / powers.sum(-1, keepdims=True) @ v.repeat(sizes.sharing, axis=1)).astype(np.float32)

    def _scale(self, sizes: Sizes) -> float:
        return self.scale or 1 / sqrt(sizes.size)

    def _reach(self, sizes: Sizes) -> int:
        return min(self.window or sizes.positions, sizes.positions)

    def _hides_some(self, sizes: Sizes) -> bool:
        return self.causal and (sizes.queries > 1 or self._reach(sizes) < sizes.positions)

    def _is_seen(self, sizes: Sizes) -> np.ndarray:
        """By query and position."""
        shape, earlier = (sizes.queries, sizes.positions), sizes.positions - sizes.queries
        return np.tri(*shape, earlier, dtype=bool) & ~np.tri(*shape, earlier - self._reach(sizes), dtype=bool)

    def expand(self, into: Expansion, name: str, inputs: Sequence[str]) -> str:
        """Each key head of each request is a group. Its query heads lie one below the other, so no key is copied."""
        sizes = self.sizes([into.tensors[each] for each in inputs])
        groups, mask = sizes.batch * sizes.kv_heads, inputs[-1] if _has_mask(inputs) else None
        q = reshaped(into, inputs[0], [groups, sizes.sharing * sizes.queries, sizes.size], f"{name}.queries")
        k, v, *cache = (
            reshaped(into, each, [groups, *into.shape(each)[2:]], f"{name}.{part}")
            for each, part in zip(inputs[1 : 5 if sizes.cached else 3], ("k", "v", "past_k", "past_v"), strict=False)
        )
        if cache:
            # The new tokens' own term stays apart, so that the cache is read where it lies and never copied.
            past_scores = into.derive(Matmul(), f"{name}.scores", [q, cache[0]])
            own_scores = into.derive(Matmul(), f"{name}.own_score", [q, k])
            scores = into.derive(Concat(axis=2), f"{name}.all_scores", [past_scores, own_scores])
            weights = self._weights(into, f"{name}.softmax", scores, mask, sizes)
            own_weights = sliced(into, weights, {2: slice(sizes.cached, None)}, f"{name}.own_weight")
            own = _mixed(into, f"{name}.own", own_weights, v)
            past_weights = sliced(into, weights, {2: slice(sizes.cached)}, f"{name}.weights")
            past = into.derive(Matmul(), f"{name}.context", [past_weights, cache[1]])
            mixed = into.derive(Add(), f"{name}.mixed", [past, own])
        else:
            scores = into.derive(Matmul(), f"{name}.scores", [q, k])
            mixed = _mixed(into, f"{name}.context", self._weights(into, f"{name}.softmax", scores, mask, sizes), v)
        return reshaped(into, mixed, [sizes.batch, sizes.heads, sizes.queries, sizes.value_size], f"{name}.heads")

    def _weights(self, into: Expansion, name: str, scores: str, mask: str | None, sizes: Sizes) -> str:
        factor = into.number(f"{name}.factor", self._scale(sizes) / (self.soft_cap or 1))
        x = into.derive(Mul(), f"{name}.scaled", [scores, factor])
        if self.soft_cap:
            bent = into.derive(Function("tanh"), f"{name}.tanh", [x])
            x = into.derive(Mul(), f"{name}.capped", [bent, into.number(f"{name}.cap", self.soft_cap)])
        if mask:
            x = _plus_mask(into, f"{name}.biased", x, mask, sizes)
        if self._hides_some(sizes):
            x = into.derive(Add(), f"{name}.masked", [x, self._causal_mask(into, sizes)])
        return into.derive(Function("softmax"), name, [x])

    def _causal_mask(self, into: Expansion, sizes: Sizes) -> str:
        def make() -> np.ndarray:
            return np.tile(np.where(self._is_seen(sizes), np.float32(0), np.float32(_HIDDEN_SCORE)), (sizes.sharing, 1))

        shape, reach = (sizes.sharing * sizes.queries, sizes.positions), self._reach(sizes)
        name = "causal_mask" if reach == sizes.positions else "window_mask"
        return into.shared((name, shape, sizes.queries, reach), name, shape, make)


def _has_cache(inputs: Sequence[object]) -> bool:
    return len(inputs) >= 5


def _has_mask(inputs: Sequence[object]) -> bool:
    return len(inputs) % 2 == 0


def _mixed(into: Expansion, name: str, weights: str, values: str) -> str:
    """One position needs no sum."""
    return into.derive(Mul() if into.shape(values)[1] == 1 else Matmul(), name, [weights, values])


def _plus_mask(into: Expansion, name: str, scores: str, mask: str, sizes: Sizes) -> str:
    """In the scores' own shape where the mask is the same for every group, and else head by head."""
    batch, heads, queries, positions = (1, 1, 1, 1, *into.shape(mask))[-4:]
    if batch == heads == 1 and 1 in (queries, sizes.sharing):
        return into.derive(Add(), name, [scores, reshaped(into, mask, [queries, positions], f"{name}.mask")])
    by_head = into.derive(Add(), name, [reshaped(into, scores, sizes.scores, f"{name}.by_head"), mask])
    return reshaped(into, by_head, into.shape(scores))

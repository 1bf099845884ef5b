"""Rotary position embedding. `workloads/rope.py` works out the angles."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from archsim.workloads.graph import Tensor, TensorType
from archsim.workloads.importers.common import sliced
from archsim.workloads.operators.checks import require, same
from archsim.workloads.operators.composite import (
    Composite,
    Expansion,
    require_broadcast,
    require_flags,
    require_floats,
)
from archsim.workloads.operators.elementwise import Add, Mul
from archsim.workloads.operators.layout import Concat, Gather


@dataclass(frozen=True)
class Rope(Composite):
    """Turns each pair (a, b) of the last axis into (a cos - b sin, b cos + a sin).

    It takes the values, the cosines and the sines. These two have an entry for each value that is turned, and
    broadcast over the other axes. Values beyond their width pass through.
    """

    kind = "rope"
    parts = 4

    interleaved: bool = False
    """Whether a pair lies side by side. If not, all the a's come first, and then all the b's."""

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        require_floats(inputs, 3, 3)
        require_flags(interleaved=self.interleaved)
        x, cos, sin = inputs
        same("shapes of cosines and sines", cos.shape, sin.shape)
        width = cos.shape[-1]
        require(width % 2 == 0 and width <= x.shape[-1], f"cannot turn {width} of {x.shape[-1]} values in pairs")
        require_broadcast(cos, (*x.shape[:-1], width))
        return TensorType(x.shape, x.dtype)

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        x, cos, sin = inputs
        a, b = self._halves(cos.shape[-1])
        turned = x.copy()
        turned[..., a] = x[..., a] * cos[..., a] - x[..., b] * sin[..., a]
        turned[..., b] = x[..., b] * cos[..., b] + x[..., a] * sin[..., b]
        return turned

    def expand(self, into: Expansion, name: str, inputs: Sequence[str]) -> str:
        x, cos, sin = inputs
        axis, width = len(into.shape(x)) - 1, into.shape(cos)[-1]
        if width == into.shape(x)[axis]:
            return self._turned(into, name, x, cos, sin)
        turned = self._turned(into, name, sliced(into, x, {axis: slice(width)}, f"{name}.pairs"), cos, sin)
        rest = sliced(into, x, {axis: slice(width, None)}, f"{name}.rest")
        return into.derive(Concat(axis), f"{name}.joined", [turned, rest])

    def _halves(self, width: int) -> tuple[slice, slice]:
        """Where the a's lie, and the b's."""
        if self.interleaved:
            return slice(0, width, 2), slice(1, width, 2)
        return slice(width // 2), slice(width // 2, width)

    def _turned(self, into: Expansion, name: str, x: str, cos: str, sin: str) -> str:
        partners = self._partners(into, name, x, is_one_position=into.tensors[cos].size == into.shape(cos)[-1])
        from_partners = into.derive(Mul(), f"{name}.sin", [partners, self._signed(into, sin)])
        return into.derive(Add(), f"{name}.turned", [into.derive(Mul(), f"{name}.cos", [x, cos]), from_partners])

    def _partners(self, into: Expansion, name: str, x: str, is_one_position: bool) -> str:
        """Each pair swapped. One gather is quicker for a few rows, and two block copies for many."""
        axis, width = len(into.shape(x)) - 1, into.shape(x)[-1]
        a, b = self._halves(width)
        if is_one_position or self.interleaved:
            places, order = np.arange(width), np.empty(width, np.int32)
            order[a], order[b] = places[b], places[a]
            return into.derive(Gather(axis), f"{name}.partner", [x, into.literal(f"{name}.order", order)])
        firsts, seconds = sliced(into, x, {axis: a}, f"{name}.firsts"), sliced(into, x, {axis: b}, f"{name}.seconds")
        return into.derive(Concat(axis), f"{name}.partner", [seconds, firsts])

    def _signed(self, into: Expansion, sin: str) -> str:
        """The sines, negated where they meet an a."""
        table = into.tensors[sin]
        signs = np.ones(table.shape[-1], np.float32)
        signs[self._halves(len(signs))[0]] = -1
        if table.is_constant:
            return into.shared((self, sin), f"{sin}.signed", table.shape, lambda: table.value * signs)
        return into.derive(Mul(), f"{sin}.signed", [sin, into.literal(f"{sin}.signs", signs)])

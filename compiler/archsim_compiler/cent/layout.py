"""Where each token's values lie in a tensor, however it has been reshaped, transposed and sliced."""

from collections.abc import Iterable
from math import prod
from typing import Literal, NamedTuple

import numpy as np

from archsim.workloads.graph import Node, Shape
from archsim.workloads.operators.layout import Slice, Transpose

Axis = Literal["request", "token", "feature"]
_AXES: tuple[Axis, ...] = "request", "token", "feature"


class Run(NamedTuple):
    """A digit of an element's place in a tensor. One more of it is `step` more along the axis."""

    axis: Axis
    size: int
    step: int = 1


class Layout(NamedTuple):
    runs: tuple[Run, ...]
    """The slowest first."""
    first_token: int = 0
    first_feature: int = 0

    @staticmethod
    def of(runs: Iterable[Run], first_token: int = 0, first_feature: int = 0) -> "Layout":
        """In the fewest runs, so that equal layouts compare as equal."""
        merged: list[Run] = []
        for run in (run for run in runs if run.size > 1):
            if merged and (merged[-1].axis, merged[-1].step) == (run.axis, run.size * run.step):
                merged[-1] = run._replace(size=merged[-1].size * run.size)
            else:
                merged.append(run)
        return Layout(tuple(merged), first_token, first_feature)

    def count(self, axis: Axis) -> int:
        return prod(run.size for run in self.runs if run.axis == axis)

    @property
    def tokens(self) -> range:
        return range(self.first_token, self.first_token + self.count("token"))

    @property
    def is_dense(self) -> bool:
        """Whether it has all the tokens and features from its first to its last."""
        in_order = sorted(self.runs, key=lambda run: (run.axis, -run.step))
        return all(run.step == 1 for run in Layout.of(in_order).runs)

    def ends_in_features(self, count: int) -> bool:
        """Whether its rows of this length each hold features of one token, in order."""
        last = self.runs[-1] if self.runs else Run("feature", 1)
        return count == 1 or (last.axis == "feature" and last.step == 1 and last.size % count == 0)

    def with_width(self, width: int) -> "Layout":
        """That of a product of its rows."""
        others = [run for run in self.runs if run.axis != "feature"]
        return Layout.of([*others, Run("feature", width)], self.first_token)

    def first_place(self, request: int, token: int) -> int:
        """Of one token's first feature, in the flattened tensor."""
        along = {"request": request, "token": token - self.first_token, "feature": 0}
        return sum(along[run.axis] // run.step % run.size * stride for run, stride in self._strides())

    def places(self, request: int, token: int) -> np.ndarray:
        """Of all its features, in order."""
        features = np.arange(self.count("feature"))
        strides = ((run, stride) for run, stride in self._strides() if run.axis == "feature")
        first = np.full_like(features, self.first_place(request, token))
        return sum((features // run.step % run.size * stride for run, stride in strides), first)

    def _strides(self) -> list[tuple[Run, int]]:
        return [(run, prod(later.size for later in self.runs[at + 1 :])) for at, run in enumerate(self.runs)]

    def after(self, node: Node, shape: Shape) -> "Layout | None":
        """Of a view of a tensor of this shape. None if it cuts across runs, or picks among the requests."""
        if not isinstance(node.operator, Transpose | Slice):
            return self
        if (by_axis := self._by_axis(shape)) is None:
            return None
        if isinstance(node.operator, Transpose):
            return Layout.of((run for axis in node.operator.perms for run in by_axis[axis]), *self[1:])
        skipped = dict.fromkeys(_AXES, 0)
        for runs, size, limits in zip(by_axis, shape, node.operator.ranges, strict=True):
            if (kept := range(*limits)) == range(size):
                continue
            if len(runs) > 1 or runs[0].axis == "request" or (kept.step != 1 and len(kept) > 1):
                return None
            skipped[runs[0].axis] += kept.start * runs[0].step
            runs[0] = runs[0]._replace(size=len(kept))
        left = (run for runs in by_axis for run in runs)
        return Layout.of(left, self.first_token + skipped["token"], self.first_feature + skipped["feature"])

    def _by_axis(self, shape: Shape) -> list[list[Run]] | None:
        """The runs of each axis of the tensor. A run that spans two is cut."""
        left, by_axis = list(self.runs), []
        for size in shape:
            own = []
            while size > 1:
                run = left.pop(0)
                if max(run.size, size) % min(run.size, size):
                    return None
                if run.size > size:
                    left.insert(0, run._replace(size=run.size // size))
                    run = Run(run.axis, size, run.step * left[0].size)
                own.append(run)
                size //= run.size
            by_axis.append(own)
        return by_axis


def by_head(requests: int, tokens: int, heads: int, size: int, is_transposed: bool = False) -> Layout:
    """As Attention takes and gives its tensors. It takes keys transposed."""
    inner = [Run("token", tokens), Run("feature", size)]
    return Layout.of([Run("request", requests), Run("feature", heads, size), *inner[:: -1 if is_transposed else 1]])

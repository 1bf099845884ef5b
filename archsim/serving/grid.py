"""The cost of a step of any batch and length, interpolated between simulated programs."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from math import ceil, log

import numpy as np

from archsim.serving.programs import Cost, Phase, Shape


class Grid:
    """A point is simulated when a step first needs it."""

    def __init__(
        self,
        phase: Phase,
        batches: Sequence[int],
        lengths: Sequence[int],
        simulated: Callable[[Shape], Cost],
        fits: Callable[[Shape], bool] = lambda shape: True,
    ) -> None:
        self.phase, self.batches, self.lengths, self.fits = phase, batches, lengths, fits
        self._simulated = simulated
        self._costs: dict[tuple[int, int], Cost] = {}

    def cost(self, batch: int, length: int) -> Cost:
        """Bilinear, which is exact for a fixed cost, one for each request and one for each token."""
        if (batch, length) not in self._costs:
            corners = [
                (row_weight * column_weight, self._corner(row, column))
                for row, row_weight in _neighbours(self.batches, batch)
                for column, column_weight in _neighbours(self.lengths, length)
            ]
            self._costs[batch, length] = _weighted(corners)
        return self._costs[batch, length]

    def is_simulated(self, batch: int, length: int) -> bool:
        return batch in self.batches and length in self.lengths and self.fits(Shape(self.phase, batch, length))

    def _corner(self, row: int, column: int) -> Cost:
        shape = Shape(self.phase, self.batches[row], self.lengths[column])
        if row == 0 or column == 0 or self.fits(shape):
            return self._simulated(shape)
        # A step that fits in memory can lie beside a corner that does not. There, a further token of context
        # costs each request what it does in the batch below.
        scale = self.batches[row] / self.batches[row - 1]
        shorter, below = self._corner(row, column - 1), self._corner(row - 1, column)
        return _weighted([(1, shorter), (scale, below), (-scale, self._corner(row - 1, column - 1))])


def _neighbours(points: Sequence[int], value: int) -> list[tuple[int, float]]:
    """The index and weight of each point that the value lies between, or of the one that it lies on."""
    above = bisect_left(points, value)
    if points[above] == value:
        return [(above, 1.0)]
    assert above, "a step lies below its grid"
    weight = (value - points[above - 1]) / (points[above] - points[above - 1])
    return [(above - 1, 1 - weight), (above, weight)]


def _weighted(costs: Sequence[tuple[float, Cost]]) -> Cost:
    seconds = sum(weight * cost.seconds for weight, cost in costs)
    return Cost(seconds, sum(weight * cost.joules for weight, cost in costs))


def ladder(low: int, high: int, ratio: float) -> Sequence[int]:
    """`low`, `ratio` times that and so on, up to and with `high`. A ratio of 1 gives every number."""
    if ratio == 1:
        return range(min(low, high), high + 1)
    rungs = [low]
    while rungs[-1] < high:
        rungs.append(max(round(rungs[-1] * ratio), rungs[-1] + 1))
    return [*rungs[:-1], high]


def spread(low: int, high: int, ratio: float) -> Sequence[int]:
    """The fewest points from `low` to `high` of which each is at most about `ratio` times the last."""
    if ratio == 1 or high - low <= log(high / low, ratio):
        return range(low, high + 1)
    count = ceil(log(high / low, ratio)) + 1
    return sorted({round(point) for point in np.geomspace(low, high, count).tolist()})

"""Chooses the designs of a space that is too large to run whole, with Optuna's tree-structured Parzen estimator."""

import random
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import product
from math import log
from typing import TYPE_CHECKING

from archsim.errors import optional_module
from archsim.sweeping.goal import Design, Goal
from archsim.sweeping.points import MOST_POINTS, Point, Space

if TYPE_CHECKING:
    from optuna import Study
    from optuna.distributions import BaseDistribution

_ROUNDS, _LEAST_IN_A_ROUND, _MOST_IN_A_ROUND = 16, 2, 64
_RANDOM_SHARE, _MOST_RANDOM = 0.2, 32
_LONGEST_WALK, _WALKS_OF_A_LENGTH, _RANDOM_TRIES = 24, 4, 2000
_BROKEN, _FAILED = 1e4, 1e6
"""Above the logarithm of any objective. The estimator reads only the order of the losses."""

_Indices = tuple[int, ...]


class Search:
    """It keeps nothing between rounds but the designs that have run, so a CSV is all that it needs to resume."""

    def __init__(self, space: Space, goal: Goal, budget: int, seed: object, may_do: Callable[[Point], bool]) -> None:
        """`may_do` rules out designs without running them, and those cost none of the budget."""
        self._optuna = optional_module("optuna", "search")
        self._space, self._goal, self._budget, self._seed, self._may_do = space, goal, budget, seed, may_do
        self._distributions: dict[str, BaseDistribution] = {
            str(place): self._optuna.distributions.IntDistribution(0, len(axis) - 1)
            if axis.is_ordered
            else self._optuna.distributions.CategoricalDistribution(range(len(axis)))
            for place, axis in enumerate(space.axes)
        }

    def next_round(self, known: Sequence[Design]) -> list[Point]:
        """Designs to run side by side; none once the budget or the space is spent.

        A round's size does not depend on the workers, so every computer and cluster tries the same designs.
        """
        size = min(max(self._budget // _ROUNDS, _LEAST_IN_A_ROUND), _MOST_IN_A_ROUND, self._budget - len(known))
        generator = random.Random(f"{self._seed} {len(known)}")
        tried = {indices: design for design in known if (indices := self._space.indices_of(design.point))}
        chosen: list[_Indices] = []
        verbosity = self._optuna.logging.get_verbosity()
        self._optuna.logging.set_verbosity(self._optuna.logging.ERROR)
        try:
            with warnings.catch_warnings(action="ignore", category=self._optuna.exceptions.ExperimentalWarning):
                study = self._study(tried, generator.getrandbits(32))
                while len(chosen) < size:
                    proposed = study.ask(self._distributions).params
                    start = tuple(proposed[name] for name in self._distributions)
                    if (found := self._untried_near(start, {*tried, *chosen}, generator)) is None:
                        break
                    chosen.append(found)
        finally:
            self._optuna.logging.set_verbosity(verbosity)
        return list(map(self._space.at, chosen))

    def _study(self, tried: dict[_Indices, Design], seed: int) -> "Study":
        at_random = min(max(round(_RANDOM_SHARE * self._budget), 2), _MOST_RANDOM)
        sampler = self._optuna.samplers.TPESampler(seed=seed, n_startup_trials=at_random, multivariate=True)
        study = self._optuna.create_study(sampler=sampler)
        for indices, design in sorted(tried.items(), key=lambda each: each[0]):
            params = dict(zip(self._distributions, indices, strict=True))
            study.add_trial(
                self._optuna.trial.create_trial(
                    params=params, distributions=self._distributions, value=self._loss(design)
                )
            )
        return study

    def _loss(self, design: Design) -> float:
        if design.objective is None:
            return _FAILED
        if design.broken:
            return _BROKEN + sum(design.broken.values())
        return (-1 if self._goal.maximises else 1) * log(max(design.objective, 1e-300))

    def _untried_near(self, start: _Indices, tried: Collection[_Indices], generator: random.Random) -> _Indices | None:
        """On a grid the estimator often proposes a design again. A neighbour teaches more."""
        for indices in self._outwards_from(start, generator):
            if indices not in tried and self._may_do(self._space.at(indices)):
                return indices
        return None

    def _outwards_from(self, start: _Indices, generator: random.Random) -> Iterator[_Indices]:
        """Ever longer random walks; then anywhere; and at last, if the space allows it, everywhere."""
        axes = self._space.axes
        yield start
        for length in range(1, _LONGEST_WALK + 1):
            for _ in range(_WALKS_OF_A_LENGTH * len(axes)):
                indices = list(start)
                for place in generator.choices(range(len(axes)), k=length):
                    step = generator.choice((-1, 1))
                    moved = indices[place] + step if axes[place].is_ordered else generator.randrange(len(axes[place]))
                    indices[place] = min(max(moved, 0), len(axes[place]) - 1)
                yield tuple(indices)
        yield from product(*({0, len(axis) - 1} for axis in axes)) if 2 ** len(axes) <= _RANDOM_TRIES else ()
        for _ in range(_RANDOM_TRIES):
            yield tuple(generator.randrange(len(axis)) for axis in axes)
        if self._space.size <= MOST_POINTS:
            yield from product(*(range(len(axis)) for axis in axes))

"""From the designs that ran to a decision: the Pareto front, the best design, the runner-up, and what limits each."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from archsim.reports.records import Row
from archsim.sweeping.goal import Design, Goal, Term
from archsim.sweeping.points import Point

COSTS = ("seconds", "energy_joules", "area_mm2")


def costs(design: Design, goal: Goal) -> dict[str, float | None]:
    return {figure: goal.mean(Term(None, figure), design.runs) for figure in COSTS}


def pareto_front(values: np.ndarray, noise: float) -> list[int]:
    """The rows that no other beats in every column, less any that a kept row matches to within `noise` in all.

    Of such near-ties, the row with the least product of its values stays.
    """
    front: list[int] = []
    for index in sorted(range(len(values)), key=lambda at: tuple(values[at])):  # so only an earlier one can beat it
        is_as_good = (values[front] <= values[index]).all(axis=1)
        is_better_in_one = (values[front] < values[index]).any(axis=1)
        if not (is_as_good & is_better_in_one).any():
            front.append(index)
    kept: list[int] = []
    for index in sorted(front, key=lambda at: (values[at].prod(), at)):
        if not (noise and (values[kept] <= (1 + noise) * values[index]).all(axis=1).any()):
            kept.append(index)
    return sorted(kept)


def designs_on_front(designs: Sequence[Design], goal: Goal, noise: float) -> set[Point]:
    """Among those that meet the conditions, in whichever of time, energy and area all of them have."""
    able = [design for design in designs if design.ran and not design.broken]
    values = np.array([list(costs(design, goal).values()) for design in able], float).reshape(-1, len(COSTS))
    return {able[index].point for index in pareto_front(values[:, ~np.isnan(values).any(axis=0)], noise)}


def decision(designs: Sequence[Design], goal: Goal, noise: float, settings: Mapping[Point, Row]) -> Row:
    """`settings` has each design's keys and values. docs/exploring.md defines the keys of the result."""
    ranked = goal.ranked(designs)
    feasible = [design for design in ranked if design.is_feasible]
    best = feasible[0] if feasible else None
    better = ranked[: ranked.index(best)] if best else ranked

    def described(design: Design | None) -> Row | None:
        return _described(design, goal, settings[design.point]) if design else None

    return {
        "objective": goal.objective,
        "direction": "maximize" if goal.maximises else "minimize",
        "where": [str(each.condition) for each in goal.constraints],
        "weights": goal.weights,
        "noise": noise,
        "designs": len(designs),
        "ran": sum(design.ran for design in designs),
        "feasible": len(feasible),
        "best": described(best),
        "runner_up": described(feasible[1] if len(feasible) > 1 else None),
        "smallest_within_noise": described(_smallest_within_noise(feasible, goal, noise)),
        "ruled_out": dict(Counter(str(each.condition) for design in better for each in design.broken)),
        "nearest_ruled_out": described(min(better, key=lambda design: sum(design.broken.values()), default=None)),
    }


def _smallest_within_noise(feasible: Sequence[Design], goal: Goal, noise: float) -> Design | None:
    """None unless it is clearly smaller than the best."""
    if not feasible or not (best_area := costs(feasible[0], goal)["area_mm2"]):
        return None
    best = feasible[0].objective or 0.0
    tied = [design for design in feasible if abs((design.objective or 0.0) - best) <= noise * best]
    areas = [costs(design, goal)["area_mm2"] or best_area for design in tied]
    return tied[areas.index(min(areas))] if (1 + noise) * min(areas) < best_area else None


def _described(design: Design, goal: Goal, settings: Row) -> Row:
    workloads = {
        name: {key: run.get(key) for key in ("seconds", "energy_joules", "watts", "tokens_per_second")}
        | {"bound": design.rows[name]["bound"]}
        for name, run in design.runs.items()
    }
    conditions = [
        {
            "name": each.condition.name,
            "condition": str(each.condition),
            "value": each.worst(design.runs),
            "holds": each not in design.broken,
        }
        for each in goal.constraints
    ]
    return {
        "settings": settings,
        "objective": design.objective,
        **costs(design, goal),
        "workloads": workloads,
        "conditions": conditions,
    }

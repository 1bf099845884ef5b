"""What a sweep is after: the conditions that a design must meet, and the figure that ranks those which do."""

from collections.abc import Iterable, Mapping, Sequence
from math import inf, prod
from typing import NamedTuple

from archsim._conditions import Condition, written
from archsim.errors import InputError, suggestion
from archsim.sweeping.points import Point
from archsim.sweeping.rows import Cells
from archsim.sweeping.workloads import Workload, require_name

UNITS = {
    "seconds": "s", "energy_joules": "J", "area_mm2": "mm2", "watts": "W", "tokens_per_second": "",
    "runs_per_second": "", "cycles": "", "device_seconds": "s", "instructions": "", "programs": "", "macs": "",
    "dram_read_bytes": "B", "dram_write_bytes": "B", "dram_busy": "", "dispatch_stall": "", "requests_in_flight": "",
}  # fmt: skip
_OTHER_NAMES = {
    "time": "seconds",
    "latency": "seconds",
    "energy": "energy_joules",
    "area": "area_mm2",
    "power": "watts",
}

Figures = dict[str, float]
"""Of one run. One that the machine or the workload lacks is left out."""


class Term(NamedTuple):
    """A figure of one workload, or of all."""

    workload: str | None
    figure: str

    def __str__(self) -> str:
        return f"{self.workload}:{self.figure}" if self.workload else self.figure

    def values(self, runs: Mapping[str, Figures]) -> dict[str, float]:
        """For the workloads that have it, as only a decode step has tokens a second."""
        own = {name: run for name, run in runs.items() if self.workload in (None, name)}
        return {name: run[self.figure] for name, run in own.items() if self.figure in run}


class Constraint(NamedTuple):
    term: Term
    condition: Condition

    def worst(self, runs: Mapping[str, Figures]) -> float | None:
        """The value that is nearest to breaking it, or breaks it by most."""
        values, (_, sign, bound) = self.term.values(runs).values(), self.condition
        if sign == "=":
            return max(values, key=lambda value: abs(value - bound), default=None)
        return max(values, default=None) if "<" in sign else min(values, default=None)

    def excess(self, runs: Mapping[str, Figures]) -> float | None:
        """How far it is broken, from 0 to 1. None if it holds."""
        value, bound = self.worst(runs), self.condition.bound
        if value is None:
            return 1.0
        return None if self.condition.holds(value) else abs(value - bound) / (max(value, bound) or 1)


class Design(NamedTuple):
    point: Point
    rows: dict[str, Cells]
    """By workload, as `runs` is. That has only those which ran."""
    runs: dict[str, Figures]
    objective: float | None
    """None unless every workload ran."""
    broken: dict[Constraint, float]
    """With the excess of each."""

    @property
    def ran(self) -> bool:
        return len(self.runs) == len(self.rows)

    @property
    def is_feasible(self) -> bool:
        return self.objective is not None and not self.broken


class Goal:
    def __init__(
        self, workloads: Sequence[Workload], where: Iterable[str], minimize: str | None, maximize: str | None
    ) -> None:
        if minimize and maximize:
            raise InputError(
                "A sweep has one objective. Leave out --minimize or --maximize, and bound it with --where."
            )
        self.weights = {each.name: each.weight for each in workloads}
        self.maximises = bool(maximize)
        text = maximize or minimize or "seconds"
        place = f"--{'maximize' if maximize else 'minimize'} {text:.100}"
        self.factors = [self._term(factor, place) for factor in text.split("*")]
        self.constraints = []
        for each in written(where, "--where", "area_mm2 <= 4"):
            term = self._term(each.name, each.place)
            self.constraints.append(Constraint(term, each.of(str(term), UNITS[term.figure])))

    @property
    def objective(self) -> str:
        return "*".join(map(str, self.factors))

    @property
    def terms(self) -> list[Term]:
        return [*self.factors, *(each.term for each in self.constraints)]

    def judged(self, point: Point, rows: dict[str, Cells]) -> Design:
        runs = {name: _figures(row) for name, row in rows.items() if row["status"] == "ok"}
        if len(runs) < len(rows):
            return Design(point, rows, runs, None, {})
        means = [self.mean(factor, runs) for factor in self.factors]
        objective = None if None in means else prod(mean or 0.0 for mean in means)
        broken = {each: excess for each in self.constraints if (excess := each.excess(runs)) is not None}
        return Design(point, rows, runs, objective, broken)

    def mean(self, term: Term, runs: Mapping[str, Figures]) -> float | None:
        """Geometric, so that a tenth off a short workload counts as much as a tenth off a long one."""
        values = term.values(runs)
        if len(set(values.values())) == 1:  # one workload, or area, which then stays exact
            return next(iter(values.values()))
        total = sum(self.weights[name] for name in values)
        return prod(value ** (self.weights[name] / total) for name, value in values.items()) if total else None

    def ranked(self, designs: Iterable[Design]) -> list[Design]:
        """Those with an objective, the best first. Of equals, the smaller and then the faster comes first."""

        def rank(design: Design) -> tuple[float, ...]:
            ties = (
                self.mean(Term(None, figure), design.runs) or inf for figure in ("area_mm2", "seconds", "energy_joules")
            )
            return (-1 if self.maximises else 1) * (design.objective or 0.0), *ties

        return sorted((design for design in designs if design.objective is not None), key=rank)

    def _term(self, text: str, place: str) -> Term:
        """WORKLOAD:FIGURE, or with a dot between the two."""
        workload, _, name = text.strip().lower().rpartition(":" if ":" in text else ".")
        figure = _OTHER_NAMES.get(name.strip(), name.strip())
        if figure not in UNITS:
            raise InputError(f"{place}: a run has no figure called {text.strip()}. {suggestion(figure, UNITS)}")
        if workload:
            require_name(workload.strip(), self.weights, place)
        return Term(workload.strip() or None, figure)


def _figures(row: Cells) -> Figures:
    found = {name: float(row[name]) for name in UNITS if row.get(name)}
    return found | ({"runs_per_second": 1 / found["seconds"]} if found.get("seconds") else {})

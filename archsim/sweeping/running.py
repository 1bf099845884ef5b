"""Runs the rows that a sweep lacks: all those of a grid, or those that a search asks for."""

from collections.abc import Sequence
from contextlib import closing
from functools import cache
from typing import NamedTuple

from archsim.errors import InputError, UnavailableError
from archsim.plan import Progress
from archsim.sweeping import cluster, local
from archsim.sweeping.goal import Design, Goal
from archsim.sweeping.job import Jobs
from archsim.sweeping.points import Point, Space
from archsim.sweeping.rows import Wanted
from archsim.sweeping.search import Search
from archsim.sweeping.store import Store


def wanted(space: Space, designs: Sequence[Point] | None, jobs: Jobs) -> Wanted:
    """With no list of designs, as in a search, any of the space is wanted."""
    listed = None if designs is None else set(designs)

    def respelt(point: Point) -> Point | None:
        indices = space.indices_of(jobs.design_of(point))
        if indices is None or (listed is not None and space.at(indices) not in listed):
            return None
        return jobs.rows_of(space.at(indices)).get(jobs.name_of(point))

    return respelt


class Runner(NamedTuple):
    jobs: Jobs
    goal: Goal
    store: Store
    workers: int | None
    scheduler: str | None
    progress: Progress | None

    def run(self, designs: Sequence[Point], most_designs: int = 0) -> list[Design]:
        points = [point for design in designs for point in self.jobs.rows_of(design).values()]
        if left := [point for point in points if point not in self.store.rows]:
            report, kept = self.progress or (lambda done, total: None), len(points) - len(left)
            total = max(len(points), most_designs * len(self.jobs.by_name))
            start = (
                cluster.run(self.jobs, left, self.scheduler)
                if self.scheduler
                else local.run(self.jobs, left, self.workers)
            )
            with closing(start) as finished:
                report(kept, total)
                for done, (point, row) in enumerate(finished, kept + 1):
                    self.store.add(point, row)
                    report(done, total)
        return list(map(self._judged, designs))

    def search(self, space: Space, budget: int, seed: object) -> list[Design]:
        """Designs that the file has already are the search's start, and count against its budget."""
        search = Search(space, self.goal, budget, seed, cache(self._may_do))
        begun = filter(None, map(wanted(space, None, self.jobs), [*self.store.rows, *self.store.dropped]))
        designs = list(dict.fromkeys(map(self.jobs.design_of, begun)))
        known = self.run(designs, budget)
        while chosen := search.next_round(known):
            designs += chosen
            known = self.run(designs, budget)
        if not known:  # so that its row says why
            known = self.run([space.at([0] * len(space.axes))])
        return sorted(known, key=lambda design: space.indices_of(design.point) or ())

    def _judged(self, design: Point) -> Design:
        return self.goal.judged(
            design, {name: self.store.rows[point] for name, point in self.jobs.rows_of(design).items()}
        )

    def _may_do(self, design: Point) -> bool:
        """Whether the machine is valid and small enough, which takes no run to tell."""
        try:
            silicon = self.jobs.machine(design).silicon
        except UnavailableError:
            raise
        except InputError:
            return False
        on_area = [each.condition for each in self.goal.constraints if each.term.figure == "area_mm2"]
        return all(silicon and condition.holds(sum(silicon.area_mm2.values())) for condition in on_area)

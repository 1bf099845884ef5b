"""Lowers and schedules a segment's candidate mappings, and judges them by the scheduler's model of time."""

from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from archsim.config.kea1 import Kea1
from archsim.plan import CompileOptions
from archsim_compiler.kea1.ladder import RUNGS, Candidate, Ladder, candidate_of
from archsim_compiler.kea1.lowering.lower import lower
from archsim_compiler.kea1.lowering.tasks import Buffer
from archsim_compiler.kea1.mapping.settings import Settings, Tilings
from archsim_compiler.kea1.mapping.tiling import tile
from archsim_compiler.kea1.scheduling.fitting import fit
from archsim_compiler.kea1.scheduling.schedule import Schedule
from archsim_compiler.kea1.shortage import NoRoomError

_SECOND_OPINIONS: tuple[dict[str, Any], ...] = (
    {"mxu_tile": 1 / 6},
    {"carry_bias": 0.5, "vpu_backlog": 2.7, "instruction_price": 1, "largest_buffer": 1 / 8, "run_ahead_fill": 0.8},
    {"room": 1 / 2},
    {"shares_engines": False},
    {"working_set": 0.6, "largest_buffer": 1 / 8, "run_ahead_fill": 0.75},
    {"room": 1 / 4},
)
"""Changes to the best settings so far. They spare the MXU or the VPU, spill less, or tile as for a smaller machine."""
_USUAL_IDLE, _MOST_IDLE, _JOBS_FOR_IDLE = 0.03, 0.4, 50_000
"""Second opinions may schedule this many jobs, times the share by which the first is longer than its busiest unit."""


class Trial(NamedTuple):
    candidate: Candidate
    endpoints: dict[str, Buffer]
    schedules: list[Schedule]
    cycles: int
    busiest: float
    """Both as modelled: the whole, and the work of the busiest unit or port."""
    cost: float


def first_fit(ladder: Ladder, options: CompileOptions, is_long: bool = False) -> Trial:
    best = _down_the_ladder(ladder, options)
    if is_long or best.candidate.settings != RUNGS[0]:
        return best
    idle = min(best.cycles / best.busiest - 1, _MOST_IDLE) - _USUAL_IDLE
    count = max(round(_JOBS_FOR_IDLE * idle / sum(len(each.jobs) for each in best.schedules)), 0)
    fusion, tried = best.candidate.fusion, {identity(best.candidate.settings, best.candidate.tilings)}
    for changes in _SECOND_OPINIONS[:count]:
        settings = best.candidate.settings._replace(**changes)
        tilings = tile(fusion, settings)
        if identity(settings, tilings) not in tried:
            tried.add(identity(settings, tilings))
            best = better(best, candidate_of(fusion, settings, tilings), options)
    return best


def better(best: Trial, other: Candidate, options: CompileOptions) -> Trial:
    with suppress(NoRoomError):
        return min(best, attempt(other, options), key=lambda trial: trial.cost)
    return best


def identity(settings: Settings, tilings: Tilings) -> Hashable:
    """The other settings that a search turns act only through the tilings."""
    scheduling = settings.lookahead, settings.run_ahead_fill, settings.vpu_backlog, settings.shares_engines
    return tilings, settings.room, scheduling


def _down_the_ladder(ladder: Ladder, options: CompileOptions) -> Trial:
    while True:
        try:
            return attempt(ladder.candidate, options)
        except NoRoomError as error:
            shortage = error.with_traceback(None)  # which would keep all the tasks alive
        ladder.reject(shortage)


def attempt(candidate: Candidate, options: CompileOptions, part: Kea1 | None = None) -> Trial:
    """Lower it, and schedule it for the machine or for `part` of its memory. Raises NoRoomError."""
    mapped = candidate.mapped
    return Trial(candidate, *fit(partial(lower, mapped), part or mapped.machine, options, candidate.settings))

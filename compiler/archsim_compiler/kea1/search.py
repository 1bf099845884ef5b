"""Lowers and schedules a segment's candidate mappings, and judges them by the scheduler's model of time."""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

from archsim.config.kea1 import Kea1
from archsim.plan import CompileOptions
from archsim_compiler.kea1.ladder import RUNGS, Candidate, Ladder, candidate_of
from archsim_compiler.kea1.lowering.lower import lower
from archsim_compiler.kea1.lowering.tasks import Buffer
from archsim_compiler.kea1.mapping.settings import Settings
from archsim_compiler.kea1.mapping.tiling import tile
from archsim_compiler.kea1.scheduling.fitting import fit
from archsim_compiler.kea1.scheduling.schedule import Schedule
from archsim_compiler.kea1.shortage import NoRoomError

_SECOND_OPINIONS = (
    Settings(carry_bias=0.5, vpu_backlog=2.7, instruction_price=1, largest_buffer=1 / 8, run_ahead_fill=0.8),
    Settings(mxu_tile=1 / 6),
    Settings(working_set=0.6, largest_buffer=1 / 8, run_ahead_fill=0.75),
)
"""For a first schedule that leaves every unit idle a lot: spare the VPU, spare the MXU, spill less."""
_DISAPPOINTING, _FEW_JOBS = 1.15, 12_000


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
    fusion = best.candidate.fusion
    is_quick = not is_long and sum(len(each.jobs) for each in best.schedules) <= _FEW_JOBS
    if is_quick and best.candidate.settings == RUNGS[0] and best.cycles > _DISAPPOINTING * best.busiest:
        for settings in _SECOND_OPINIONS:
            with suppress(NoRoomError):
                other = attempt(candidate_of(fusion, settings, tile(fusion, settings)), options)
                best = min(best, other, key=lambda trial: trial.cost)
    return best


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

"""Maps, lowers and schedules a segment under several settings, and keeps the best by the scheduler's model of time."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import lcm
from typing import NamedTuple

from archsim.config.kea1 import Kea1
from archsim.errors import CompileError
from archsim.plan import CompileOptions, TimingOptions
from archsim_compiler.kea1.general.kernels import Segment
from archsim_compiler.kea1.general.lowering import laps
from archsim_compiler.kea1.general.lowering.lower import lower
from archsim_compiler.kea1.general.mapping.layouts import lay_out
from archsim_compiler.kea1.general.mapping.limits import require_few_jobs
from archsim_compiler.kea1.general.mapping.loops import shortened
from archsim_compiler.kea1.general.mapping.mappings import MappedSegment
from archsim_compiler.kea1.general.mapping.order import held_across, ordered, runs_of
from archsim_compiler.kea1.general.mapping.settings import Settings
from archsim_compiler.kea1.general.mapping.tiling import Tiler
from archsim_compiler.kea1.general.matching.masks import skip_hidden_scores
from archsim_compiler.kea1.mapping import settings as scheduling
from archsim_compiler.kea1.scheduling.fitting import Fitted, fit
from archsim_compiler.kea1.shortage import NoRoomError

_ROOMS = (1, 1 / 2, 1 / 4, 1 / 16)
"""Each is tried if the one before does not fit."""
_ALTERNATIVES = (
    {"band": 1 / 4},
    {"block": 1 / 8},
    {"working_set": 1.5},
    {"band": 1 / 16},
    {"working_set": 0.4},
    {"band": 1 / 2},
    {"block": 1 / 32},
    {"block": 1 / 5},
)
"""Changes to the best settings so far, the most promising first."""
TRIALS = {1: 0, 2: len(_ALTERNATIVES), 3: 2 * len(_ALTERNATIVES)}
"""By effort."""
_DISAPPOINTING, _SPARE_JOBS, _SPARE_TRIALS = 1.1, 6_000, 2
"""At effort 1, a program this much longer than its busiest unit gets alternatives, up to so many jobs and trials."""
_MOST_HELD = 4
"""Times SPM_A. Nearly all of a larger array would be spilled between two runs, so it lies in DRAM from the start."""
_RUN_AHEAD = 0.3
"""The share of a scratchpad for tasks that run early, so that the array works while the vector unit does."""


class Trial(NamedTuple):
    settings: Settings
    fitted: Fitted
    loop_pairs: tuple[float, ...] = ()


def map_segment(segment: Segment, machine: Kea1, settings: Settings, fusion: bool = True) -> MappedSegment:
    if not machine.compiler.whole_scores:
        band_rows, key_step = max(settings.band_rows(machine) // 2, 1), lcm(machine.mxu.rows, machine.mxu.cols)
        segment = skip_hidden_scores(segment, band_rows, key_step)
    require_few_jobs(segment, machine, settings)
    layouts = lay_out(segment, machine, settings, on_chip=fusion)
    mappings = list(map(Tiler(machine, settings, layouts).map, segment.kernels))
    alone = [range(index, index + 1) for index in range(len(mappings))]
    runs = runs_of(mappings, layouts, machine, settings) if fusion else alone
    most_bytes = _MOST_HELD * machine.spm_a.size
    if too_large := {array for array in held_across(runs, mappings, layouts) if array.nbytes > most_bytes}:
        layouts = lay_out(segment, machine, settings, fusion, too_large)
        mappings = list(map(Tiler(machine, settings, layouts).map, segment.kernels))
    return MappedSegment(segment, machine, layouts, ordered(mappings, runs, layouts), settings.load_bytes(machine))


def best_of(
    segment: Segment, machine: Kea1, options: CompileOptions, on_trial: Callable[[], None], is_long: bool = False
) -> Trial:
    best = _first_that_fits(segment, machine, options)
    trials = TRIALS[options.effort]
    if not (trials or is_long or best.loop_pairs) and best.fitted.cycles > _DISAPPOINTING * best.fitted.busiest:
        trials = min(_SPARE_JOBS // sum(len(each.jobs) for each in best.fitted.schedules), _SPARE_TRIALS)
    tried = {best.settings.in_effect(segment, machine)}
    for number in range(trials):
        settings = best.settings._replace(**_ALTERNATIVES[number % len(_ALTERNATIVES)])
        if (effect := settings.in_effect(segment, machine)) not in tried:
            tried.add(effect)
            with suppress(NoRoomError, CompileError):
                best = min(best, _attempt(segment, machine, options, settings), key=lambda trial: trial.fitted.cost)
        if options.effort > 1:
            on_trial()
    return best


def _first_that_fits(segment: Segment, machine: Kea1, options: CompileOptions) -> Trial:
    shortages = []
    for room in _ROOMS:
        try:
            return _attempt(segment, machine, options, Settings(room=room))
        except NoRoomError as shortage:
            shortages.append(shortage.with_traceback(None))  # which would keep all the tasks alive
    closest = min(shortages, key=lambda shortage: shortage.times_over)
    raise CompileError(f"{segment.graph.name} does not fit {machine.name}: {closest}.")


def _attempt(segment: Segment, machine: Kea1, options: CompileOptions, settings: Settings) -> Trial:
    mapped = map_segment(segment, machine, settings, options.fusion)
    if isinstance(options, TimingOptions) and options.effort == 1:  # a search would judge the wrong program
        mapped = shortened(mapped, options.lap_jobs)
    port = machine.sustained_bytes_per_cycle * (machine.dram.timing.available if machine.dram.timing else 1)
    habits = scheduling.Settings(run_ahead_reserve=_RUN_AHEAD, shares_engines=True, port_bytes_per_cycle=port)
    fitted = fit(partial(lower, mapped), machine, options, habits)
    if mapped.loop_pairs:
        for schedule in fitted.schedules:
            laps.mark_transfers(schedule.jobs)
    return Trial(settings, fitted, mapped.loop_pairs)

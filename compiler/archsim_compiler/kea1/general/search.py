"""Maps, lowers and schedules a segment under several settings, and keeps the one that simulates fastest."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial

from archsim.config.kea1 import Kea1
from archsim.errors import CompileError
from archsim.plan import CompileOptions, TimingOptions
from archsim_compiler.kea1.general.kernels import Copy, Product, Segment
from archsim_compiler.kea1.general.lowering import laps
from archsim_compiler.kea1.general.lowering.lower import lower
from archsim_compiler.kea1.general.mapping.layouts import lay_out
from archsim_compiler.kea1.general.mapping.limits import require_few_jobs
from archsim_compiler.kea1.general.mapping.loops import shortened
from archsim_compiler.kea1.general.mapping.mappings import MappedSegment
from archsim_compiler.kea1.general.mapping.order import held_across, ordered, runs_of, scores_among
from archsim_compiler.kea1.general.mapping.settings import Settings
from archsim_compiler.kea1.general.mapping.tiling import Tiler
from archsim_compiler.kea1.general.matching.masks import skip_hidden_scores
from archsim_compiler.kea1.mapping import settings as scheduling
from archsim_compiler.kea1.scheduling.fitting import Fitted, fit
from archsim_compiler.kea1.shortage import NoRoomError

_ROOMS = (1, 1 / 2, 1 / 4, 1 / 16)
"""Each is tried if the one before does not fit."""
TRIALS = {1: 0, 2: 8, 3: 32}
"""By effort, beyond the spare ones."""
_SPARE_JOBS, _TRIALS_FOR_A_LAYER, _TRIALS_FOR_A_NETWORK = 6_000, 16, 2
"""At any effort, a short program gets other settings, up to so many jobs and trials."""
_KERNELS_OF_A_LAYER = 3
"""With the conversions of its input and its output."""
_DISAPPOINTING = 1.1
"""A network gets its spare trials if it runs this much longer than its busiest unit."""
_MODEL_ERROR = 1.02
"""The scheduler's model of time is seldom too long by more, so a trial that is even longer is not simulated."""
_MOST_GROWTH, _FEW_JOBS = 3, 200
"""Settings that multiply the jobs by this are passed over, unless they are still few."""
_MOST_HELD = 4
"""Times SPM_A. Nearly all of a larger array would be spilled between two runs, so it lies in DRAM from the start."""
_RUN_AHEAD = 0.3
"""The share of a scratchpad for tasks that run early, so that the array works while the vector unit does."""


@dataclass(frozen=True, eq=False)
class Trial:
    settings: Settings
    mapped: MappedSegment
    fitted: Fitted

    @cached_property
    def spilled_scores(self) -> int:
        """In bytes. Attention's scores are to stay on chip, even where spilling them would save a few cycles."""
        mappings = list({step.mapping: None for step in self.mapped.order})
        names = {array.name for array in scores_among(mappings, self.mapped.layouts)}
        spills = (job for each in self.fitted.schedules for job in each.jobs if not job.task)
        return sum(job.moved_bytes for job in spills if any(buffer.name in names for buffer in job.addresses))


def map_segment(segment: Segment, machine: Kea1, settings: Settings, fusion: bool = True) -> MappedSegment:
    if not machine.compiler.whole_scores:
        band_rows, key_step = max(settings.band_rows(machine) // 2, 1), settings.tile_width(machine)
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
    segment: Segment,
    machine: Kea1,
    options: CompileOptions,
    on_trial: Callable[[], None],
    simulated: Callable[[Fitted], int],
    is_long: bool = False,
) -> Trial:
    """A hill climb. It ends when no neighbour of the best settings is better, or when its trials are used up."""
    best = _first_that_fits(segment, machine, options)
    jobs, is_a_layer = sum(len(each.jobs) for each in best.fitted.schedules), _is_a_layer(segment)
    spare = min(
        _SPARE_JOBS // jobs, _TRIALS_FOR_A_LAYER if is_a_layer or best.spilled_scores else _TRIALS_FOR_A_NETWORK
    )
    is_good = not is_a_layer and not best.spilled_scores and best.fitted.cycles <= _DISAPPOINTING * best.fitted.busiest
    left = TRIALS[options.effort] + (0 if is_long or is_good or best.mapped.loop_pairs else spare)

    @cache
    def cost(trial: Trial) -> tuple[int, float]:
        return trial.spilled_scores, trial.fitted.cost - trial.fitted.cycles + simulated(trial.fitted)

    moved, tried, lowered = 0, {best.settings}, {best.mapped.essence if left else None}
    while left and (untried := [each for each in best.settings.neighbours(machine) if each not in tried]):
        # A layer has the trials to follow one direction to its end. A network tries each in turn.
        settings = untried[0 if is_a_layer else moved % len(untried)]
        tried.add(settings)
        with suppress(NoRoomError, CompileError):
            mapped = map_segment(segment, machine, settings, options.fusion)
            if mapped.essence in lowered and is_a_layer:
                continue  # this cost next to nothing, so it is no trial
            if mapped.essence not in lowered and mapped.least_jobs < _MOST_GROWTH * max(jobs, _FEW_JOBS):
                lowered.add(mapped.essence)
                trial = _scheduled(mapped, options, settings)
                if (trial.spilled_scores, trial.fitted.cost / _MODEL_ERROR) < cost(best):
                    best = min(best, trial, key=cost)
                    moved = len(tried) - 1 if best is trial else moved
        left -= 1
        if left < TRIALS[options.effort]:
            on_trial()
    for _ in range(min(left, TRIALS[options.effort])):
        on_trial()
    return best


def _is_a_layer(segment: Segment) -> bool:
    """Copies within the chip, such as those that pad a pool's input, do not make it a network."""
    copies = sum(isinstance(kernel.head, Copy) and not kernel.head.is_preload for kernel in segment.kernels)
    return len(segment.kernels) - copies <= _KERNELS_OF_A_LAYER


def _first_that_fits(segment: Segment, machine: Kea1, options: CompileOptions) -> Trial:
    shortages, has_products = [], any(isinstance(kernel.head, Product) for kernel in segment.kernels)
    for room in _ROOMS:
        settings = Settings(room=room, has_products=has_products)
        try:
            return _scheduled(map_segment(segment, machine, settings, options.fusion), options, settings)
        except NoRoomError as shortage:
            shortages.append(shortage.with_traceback(None))  # which would keep all the tasks alive
    closest = min(shortages, key=lambda shortage: shortage.times_over)
    raise CompileError(f"{segment.graph.name} does not fit {machine.name}: {closest}.")


def _scheduled(mapped: MappedSegment, options: CompileOptions, settings: Settings) -> Trial:
    machine = mapped.machine
    if isinstance(options, TimingOptions) and options.effort == 1:  # a search would judge the wrong program
        mapped = shortened(mapped, options.lap_jobs)
    port = machine.sustained_bytes_per_cycle * (machine.dram.timing.available if machine.dram.timing else 1)
    habits = scheduling.Settings(
        run_ahead_reserve=_RUN_AHEAD, shares_engines=True, fetches_ahead=False, port_bytes_per_cycle=port
    )
    fitted = fit(partial(lower, mapped), machine, options, habits)
    if mapped.loop_pairs:
        for schedule in fitted.schedules:
            laps.mark_transfers(schedule.jobs)
    return Trial(settings, mapped, fitted)

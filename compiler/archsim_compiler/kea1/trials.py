"""Chooses how a segment of one kernel runs. The ways with the best forecasts are compiled and simulated."""

from collections.abc import Callable
from contextlib import suppress
from math import sqrt
from operator import attrgetter
from typing import NamedTuple

from archsim.plan import CompileOptions
from archsim_compiler.kea1.ladder import candidate_of
from archsim_compiler.kea1.mapping.fusion import Fusion
from archsim_compiler.kea1.mapping.lone import settled
from archsim_compiler.kea1.mapping.settings import Settings, Way
from archsim_compiler.kea1.scheduling.fitting import collector_paused
from archsim_compiler.kea1.scheduling.simulated import simulated_cycles
from archsim_compiler.kea1.search import Trial, attempt
from archsim_compiler.kea1.shortage import NoRoomError

_MOST_TRIALS = {1: 12, 2: 40, 3: 400}
"""After the first."""
_DOUBT = {1: 0.01, 2: 0.1, 3: 0.3}
"""By effort: how much faster than its forecast a way might turn out."""
_MOST_DOUBT, _DOUBT_OF_LPDDR = 0.06, 0.04
"""The second comes on top, for how reads, writes and refreshes happen to meet in the controller."""
_FREE_WORK, _WORK_FOR_A_PERCENT, _MOST_WORK = 12_000, 10_000, 300_000
"""At effort 1, trials go on while their work is within what the hoped-for gain is worth. An instruction counts 1."""
_WORK_OF_A_JOB = 10
_SHARING, _STORES_APART = Settings(), Settings(shares_engines=False, stores_apart=True)
_RETRIED = 2
"""So many of the fastest are also tried with an engine for loads and one for stores."""
_CYCLES = attrgetter("cycles")


class Pick(NamedTuple):
    way: Way
    settings: Settings


class _Timed(NamedTuple):
    pick: Pick
    trial: Trial
    cycles: int
    work: int


@collector_paused()
def fastest(
    fusion: Fusion, ways: list[Way], options: CompileOptions, on_trial: Callable[[], None]
) -> tuple[Pick, Trial]:
    """Raises NoRoomError if the first way does not fit after all."""
    first, *left = ways
    done = [_timed(fusion, Pick(first, _SHARING), options)]
    doubt = _DOUBT[options.effort] + (_DOUBT_OF_LPDDR if fusion.machine.dram.timing else 0)
    for _ in range(_MOST_TRIALS[options.effort]):
        way = min(left, key=lambda way: _expected(way, done), default=None)
        if way and _is_worth_trying(way, done, doubt, options.effort):
            left.remove(way)
            with suppress(NoRoomError):
                done.append(_timed(fusion, Pick(way, _SHARING), options))
        else:
            left.clear()
        if options.effort > 1:
            on_trial()
    spent = 0
    for each in sorted(done, key=_CYCLES)[:_RETRIED]:
        if (spent := spent + each.work) < _FREE_WORK or options.effort > 1:
            with suppress(NoRoomError):
                done.append(_timed(fusion, each.pick._replace(settings=_STORES_APART), options))
    best = min(done, key=_CYCLES)
    return best.pick, best.trial


def attempt_pick(fusion: Fusion, pick: Pick, options: CompileOptions) -> Trial:
    """It is scheduled in no more memory than it can use, so that every machine with that much runs one program."""
    (kernel,), machine = fusion.segment.kernels, fusion.machine
    candidate = candidate_of(settled(fusion, {kernel.name: pick.way}), pick.settings, (pick.way.tiling,))
    sizes = machine.spm_a.size, machine.spm_w.size, machine.acc.size
    used = (min(size, 1 << int(1.1 * ample).bit_length()) for size, ample in zip(sizes, pick.way.ample, strict=True))
    return attempt(candidate, options, machine.divided(*used))


def _timed(fusion: Fusion, pick: Pick, options: CompileOptions) -> _Timed:
    trial = attempt_pick(fusion, pick, options)
    work = sum(each.length + _WORK_OF_A_JOB * len(each.jobs) for each in trial.schedules)
    cycles = simulated_cycles(trial.candidate.mapped.segment, trial.endpoints, trial.schedules, fusion.machine)
    return _Timed(pick, trial, cycles, work)


def _is_worth_trying(way: Way, done: list[_Timed], doubt: float, effort: int) -> bool:
    """The further off the forecasts have been, the more they are doubted."""
    errors = [each.cycles / each.pick.way.cycles for each in done]
    doubt = max(doubt, min(max(errors) - min(errors), _MOST_DOUBT))
    gain = min(each.cycles for each in done) / _expected(way, done) - 1 + doubt
    allowed = min(_FREE_WORK + 100 * max(gain - doubt, 0) * _WORK_FOR_A_PERCENT, _MOST_WORK)
    return gain > 0 and (effort > 1 or sum(each.work for each in done) + way.instructions < allowed)


def _expected(way: Way, done: list[_Timed]) -> float:
    """Its forecast, corrected by how far off those of similar ways were."""
    likeness = [_likeness(way, each.pick.way) for each in done]
    errors = [each.cycles / each.pick.way.cycles - 1 for each in done]
    weighted = sum(like**2 * error for like, error in zip(likeness, errors, strict=True))
    return way.cycles * (1 + weighted / sum(likeness))


def _likeness(one: Way, other: Way) -> float:
    """From near 0 to 1."""
    a, b = one.tiling, other.tiling
    same_form = (one.fold, one.method, a.strips) == (other.fold, other.method, b.strips)
    boxes = sorted((a.bands * a.columns, b.bands * b.columns))
    differences = (a.width != b.width) + (a.depth != b.depth) + (a.load_bytes != b.load_bytes)
    differences += a.bands == b.bands and a.mxu_tile != b.mxu_tile
    return (1 if same_form else 0.3) * 0.7**differences * sqrt(boxes[0] / boxes[1])

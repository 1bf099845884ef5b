"""From matched segments to the steps of a plan."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from archsim.isa.program import Program
from archsim.plan import CompileOptions, HostStep, Progress
from archsim.workloads.repeats import LEAST_KEPT
from archsim_compiler.kea1 import refine, search, trials
from archsim_compiler.kea1.describing import described
from archsim_compiler.kea1.kernels import Kernel
from archsim_compiler.kea1.ladder import Ladder, candidate_of, ladders_of
from archsim_compiler.kea1.mapping import lone
from archsim_compiler.kea1.mapping.fusion import Fusion
from archsim_compiler.kea1.mapping.settings import Way
from archsim_compiler.kea1.mapping.tiling import tile
from archsim_compiler.kea1.progress import trial_counter
from archsim_compiler.kea1.scheduling.emit import emit
from archsim_compiler.kea1.scheduling.fitting import collector_paused
from archsim_compiler.kea1.search import Trial
from archsim_compiler.kea1.shortage import NoRoomError


@dataclass
class LoneSearches:
    """What was found for lone kernels, by their shape. It holds for one machine and one set of options."""

    ranked: dict[Hashable, list[Way]] = field(default_factory=dict)
    picks: dict[Hashable, trials.Pick] = field(default_factory=dict)


def steps_of(
    parts: list[Fusion | HostStep],
    copies: int,
    options: CompileOptions,
    progress: Progress | None,
    is_long: bool,
    searches: LoneSearches,
) -> list[Program | HostStep]:
    """Each segment becomes one program or more, which `copies` cores run."""
    fusions = [part for part in parts if isinstance(part, Fusion)]
    spans_blocks = is_long and len(fusions) < LEAST_KEPT  # else each block has segments of its own, in any sample
    on_trial = trial_counter(progress, refine.TRIALS[options.effort] * len(fusions))
    chooser = _Chooser(options, spans_blocks, on_trial, searches)
    pairs = [(fusion, chooser.with_lone_ways(fusion)) for fusion in fusions]
    ladders = dict(zip(fusions, ladders_of(pairs, copies, options), strict=True))

    steps: list[Program | HostStep] = []
    for part in parts:
        if isinstance(part, HostStep):
            steps.append(part)
            continue
        best = chooser.best(ladders[part])
        with collector_paused():
            first, *rest = emit(best.candidate.mapped.segment, best.endpoints, best.schedules, part.machine)
        steps += [first.annotated(mappings=dict(described(part.segment, best))), *rest]
    return steps


class _Chooser:
    """Searches only once for lone kernels of one shape."""

    def __init__(
        self, options: CompileOptions, is_long: bool, on_trial: Callable[[], None], searches: LoneSearches
    ) -> None:
        self._options, self._is_long, self._on_trial = options, is_long, on_trial
        self._ranked, self._picks = searches.ranked, searches.picks

    def with_lone_ways(self, fusion: Fusion) -> Fusion:
        ranked = {each.name: self._ways(fusion, each) for each in fusion.segment.kernels if fusion.is_lone(each)}
        best = {name: ways[0] for name, ways in ranked.items() if ways}
        return lone.settled(fusion, best) if best else fusion

    def best(self, ladder: Ladder) -> Trial:
        fusion, options = ladder.fusion, self._options
        kernel, *others = fusion.segment.kernels
        if others or not ladder.candidate.fusion.ways:
            return refine.improve(options, self._first_fit(ladder), self._on_trial)
        key = _key(fusion, kernel)
        if key in self._picks:
            for _ in range(refine.TRIALS[options.effort]):
                self._on_trial()
            return trials.attempt_pick(fusion, self._picks[key], options)
        try:
            self._picks[key], trial = trials.fastest(fusion, self._ranked[key], options, self._on_trial)
        except NoRoomError as shortage:
            ladder.reject(shortage.with_traceback(None))
            return self.best(ladder)
        return trial

    def _first_fit(self, ladder: Ladder) -> Trial:
        """Kernels with few channels are also tried apart from their neighbours, where they can be folded."""
        fusion, best = ladder.fusion, search.first_fit(ladder, self._options, self._is_long)
        narrow = [each for each in fusion.segment.kernels if lone.is_narrow(fusion, each) and not fusion.is_lone(each)]
        apart = {each: ways[0] for each in narrow if (ways := self._ways(fusion, each))}
        if sum(way.cycles for way in apart.values()) < sum(lone.cycles_in_place(fusion, each) for each in apart):
            other = lone.settled(fusion, best.candidate.fusion.ways | {each.name: way for each, way in apart.items()})
            settings = best.candidate.settings
            best = search.better(best, candidate_of(other, settings, tile(other, settings)), self._options)
        return best

    def _ways(self, fusion: Fusion, kernel: Kernel) -> list[Way]:
        key = _key(fusion, kernel)
        if key not in self._ranked:
            self._ranked[key] = lone.ranked(fusion, kernel)
        return self._ranked[key]


def _key(fusion: Fusion, kernel: Kernel) -> Hashable:
    return kernel.shape, fusion.has_narrow_weights(kernel), len(set(kernel.inputs))

"""From matched segments to the steps of a plan."""

from archsim.isa.program import Program
from archsim.plan import CompileOptions, HostStep, Progress
from archsim.workloads.repeats import LEAST_KEPT
from archsim_compiler.kea1 import refine, search
from archsim_compiler.kea1.ladder import ladders_of
from archsim_compiler.kea1.mapping.fusion import Fusion
from archsim_compiler.kea1.progress import trial_counter
from archsim_compiler.kea1.scheduling.emit import emit
from archsim_compiler.kea1.scheduling.fitting import collector_paused


def steps_of(
    parts: list[Fusion | HostStep], copies: int, options: CompileOptions, progress: Progress | None, is_long: bool
) -> list[Program | HostStep]:
    """Each segment becomes one program or more, which `copies` cores run."""
    fusions = [part for part in parts if isinstance(part, Fusion)]
    ladders = dict(zip(fusions, ladders_of(fusions, copies, options), strict=True))
    spans_blocks = is_long and len(fusions) < LEAST_KEPT  # else each block has segments of its own, in any sample
    on_trial = trial_counter(progress, refine.TRIALS[options.effort] * len(ladders))

    steps: list[Program | HostStep] = []
    for part in parts:
        if isinstance(part, HostStep):
            steps.append(part)
            continue
        best = refine.improve(part, options, search.first_fit(ladders[part], options, spans_blocks), on_trial)
        with collector_paused():
            steps += emit(part.segment, best.endpoints, best.schedules, part.machine)
    return steps

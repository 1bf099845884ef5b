"""`--effort`: a seeded hill climb over settings and tilings, judged by the scheduler's own model of time."""

from collections.abc import Callable, Iterator
from itertools import islice
from random import Random
from typing import Any

from archsim.plan import CompileOptions
from archsim_compiler.kea1.ladder import Candidate, candidate_of
from archsim_compiler.kea1.lowering.tasks import COMPUTE_UNITS
from archsim_compiler.kea1.mapping import estimates
from archsim_compiler.kea1.mapping.fusion import Fusion
from archsim_compiler.kea1.mapping.settings import Settings, Tilings, runs_of
from archsim_compiler.kea1.mapping.tiling import shared_with_dwu, tile
from archsim_compiler.kea1.search import Trial, attempt, identity
from archsim_compiler.kea1.shortage import NoRoomError

TRIALS = {1: 0, 2: 40, 3: 400}
_SETTINGS: dict[str, tuple[Any, ...]] = {
    "working_set": (0.55, 0.65, 0.75, 0.85, 0.95),
    "mxu_tile": (1 / 8, 1 / 6, 1 / 5, 1 / 4, 1 / 3),
    "dwu_tile": (1 / 8, 1 / 6, 1 / 4, 1 / 3),
    "largest_buffer": (1 / 10, 1 / 8, 1 / 6, 1 / 4),
    "instruction_price": (1, 2, 4, 8, 16),
    "lookahead": (24, 48, 96, 192),
    "run_ahead_fill": (0.7, 0.8, 0.9, 1.0),
    "carry_bias": (0.5, 1, 1.4, 100),
    "dwu_price": (0.9, 1, 1.1, 1.3, 100),
    "vpu_backlog": (0, 1.4, 2, 2.7),
}
_FACTORS = (0.5, 0.67, 0.8, 1.25, 1.5, 2)
_PROPOSALS_A_TRIAL = 20
"""A trial takes the first that is new and fits."""


def improve(options: CompileOptions, best: Trial, on_trial: Callable[[], None]) -> Trial:
    """First whole tilings from other settings, then small changes where the best so far loses most time."""
    fusion, random, trials = best.candidate.fusion, Random(0), TRIALS[options.effort]
    phases = [(0.2, _retilings), (0.3, _shares_for_dwu), (1, _local_changes)]  # each lasts until this share is done
    tried = {identity(best.candidate.settings, best.candidate.tilings)}
    for number in range(trials):
        proposals = next(kind for until, kind in phases if number < until * trials)
        for settings, tilings in islice(proposals(fusion, best, random), _PROPOSALS_A_TRIAL):
            if (tries := identity(settings, tilings)) not in tried:
                tried.add(tries)
                try:
                    other = attempt(candidate_of(fusion, settings, tilings), options)
                except NoRoomError:
                    continue
                best = min(best, other, key=lambda trial: trial.cost)
                break
        on_trial()
    return best


def _retilings(fusion: Fusion, best: Trial, random: Random) -> Iterator[tuple[Settings, Tilings]]:
    start = best.candidate.settings
    while True:
        changes = {name: random.choice(_SETTINGS[name]) for name in random.sample(sorted(_SETTINGS), 2)}
        settings = start._replace(**changes)
        yield settings, tile(fusion, settings)


def _shares_for_dwu(fusion: Fusion, best: Trial, random: Random) -> Iterator[tuple[Settings, Tilings]]:
    able = [index for index, chain in enumerate(fusion.chains) if fusion.suits_diagonals(chain[0])]
    _, settings, tilings, _ = best.candidate
    while able:
        index = random.choice(able)
        count = max(tilings[index].dwu_chunks + random.choice((-1, 1)), 0)
        yield settings, shared_with_dwu(fusion, tilings, index, count)
    yield from _local_changes(fusion, best, random)


def _local_changes(fusion: Fusion, best: Trial, random: Random) -> Iterator[tuple[Settings, Tilings]]:
    losses = _lost_cycles(fusion, best)
    while True:
        tilings = list(best.candidate.tilings)
        (wasteful,) = random.choices(range(len(losses)), losses)
        where, changes = _change(fusion, best.candidate, wasteful, random)
        for index in where:
            changed, height = tilings[index]._replace(**changes), fusion.chains[index][-1].result.height
            tilings[index] = changed._replace(bands=min(max(changed.bands, 1), height))
        yield best.candidate.settings, tuple(tilings)


def _change(fusion: Fusion, best: Candidate, index: int, random: Random) -> tuple[range, dict[str, Any]]:
    """Some chains at or after `index`, and new values for their tilings."""
    tiling, alone, factor = best.tilings[index], range(index, index + 1), random.choice(_FACTORS)
    run = next(each for each in runs_of(best.tilings) if index in each)
    either = random.choice([run, alone])
    match random.choice(["bands", "width", "mxu_tile"] * 2 + ["dwu_tile", "carry", "join", "split"]):
        case "bands":
            return either, {"bands": random.choice([round(tiling.bands * factor), tiling.bands + 1, tiling.bands - 1])}
        case "width":
            load_bytes = best.settings.load_bytes(fusion.machine)
            known = estimates.widths(fusion, fusion.chains[index], tiling.mxu_tile, load_bytes)
            nearest = sorted(known, key=lambda width: abs(width - tiling.width))[:4]
            return alone, {"width": random.choice(nearest)}
        case "mxu_tile" | "dwu_tile" as name:
            return either, {name: max(min(int(getattr(tiling, name) * factor), fusion.machine.acc_words // 2), 1)}
        case "carry":
            return either, {"carry_in_dram": not tiling.carry_in_dram}
        case "join" if fusion.enabled:
            following = range(run.stop, min(run.stop + random.randint(1, 3), len(best.tilings)))
            return following, {"bands": random.choice([tiling.bands, tiling.bands // 2]), "starts_run": False}
    return alone, {"starts_run": True}


def _lost_cycles(fusion: Fusion, trial: Trial) -> list[float]:
    """For each chain, how long the busiest unit stands still before its jobs, and a little for its neighbours."""
    jobs = [job for each in trial.schedules for job in sorted(each.jobs, key=lambda job: job.start)]
    busiest = max(COMPUTE_UNITS, key=lambda unit: sum(job.cycles for job in jobs if job.unit is unit))
    chain_of_layer = {kernel.layer: fusion.chain_of[kernel.output] for kernel in fusion.segment.kernels}
    lost, end = [1.0] * len(fusion.chains), 0
    for job in (job for job in jobs if job.unit is busiest):
        lost[chain_of_layer[job.kernel.layer]] += max(job.start - end, 0)
        end = job.end
    lost[-1] += max(trial.schedules[-1].jobs[-1].end - end, 0)
    return [own + sum(lost[max(index - 1, 0) : index + 2]) / 4 for index, own in enumerate(lost)]

"""`--effort`: a seeded hill climb over settings and cuts, judged by the scheduler's own model of time."""

from collections.abc import Callable, Iterator
from random import Random
from typing import Any

from archsim.isa.kea1.op import Unit
from archsim.plan import CompileOptions
from archsim_compiler.kea1.geometry import ranges
from archsim_compiler.kea1.lowering import diagonal as lower_diagonal
from archsim_compiler.kea1.mapping import estimates
from archsim_compiler.kea1.mapping.estimates import Cut
from archsim_compiler.kea1.mapping.fusion import Flow
from archsim_compiler.kea1.mapping.settings import Settings
from archsim_compiler.kea1.mapping.tiling import shared_with_dwu, tile
from archsim_compiler.kea1.scheduling.residency import NoRoomError
from archsim_compiler.kea1.search import Trial, attempt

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
    "dwu_share": (0, 0.15, 0.2, 0.25),
    "vpu_backlog": (0, 1.4, 2, 2.7),
}
_FACTORS = (0.5, 0.67, 0.8, 1.25, 1.5, 2)
_Cuts = tuple[Cut, ...]


def improve(flow: Flow, options: CompileOptions, best: Trial, on_trial: Callable[[], None]) -> Trial:
    """First whole tilings from other settings, then small changes where the best so far loses most time."""
    random, trials = Random(0), TRIALS[options.effort]
    phases = [(0.2, _retilings), (0.3, _shares_for_dwu), (1, _local_changes)]
    tried = {_identity(best.settings, best.cuts)}
    for number in range(trials):
        proposals = next(kind for until, kind in phases if number < until * trials)
        for _, (settings, cuts) in zip(range(20), proposals(flow, best, random), strict=False):
            if (identity := _identity(settings, cuts)) not in tried:
                tried.add(identity)
                try:
                    best = min(best, attempt(flow, options, settings, cuts), key=lambda trial: trial.cost)
                except NoRoomError:
                    continue
                break
        on_trial()
    return best


def _identity(settings: Settings, cuts: _Cuts) -> object:
    return cuts, settings.lookahead, settings.run_ahead_fill, settings.vpu_backlog


def _retilings(flow: Flow, best: Trial, random: Random) -> Iterator[tuple[Settings, _Cuts]]:
    while True:
        changes = {name: random.choice(_SETTINGS[name]) for name in random.sample(sorted(_SETTINGS), 2)}
        if not best.settings.dwu_share and random.random() < 0.5:  # the one setting that can beat the MXU's floor
            changes = {"dwu_share": random.choice(_SETTINGS["dwu_share"][1:])}
        settings = best.settings._replace(**changes)
        yield settings, tile(flow, settings).cuts


def _shares_for_dwu(flow: Flow, best: Trial, random: Random) -> Iterator[tuple[Settings, _Cuts]]:
    able = [index for index, chain in enumerate(flow.chains) if lower_diagonal.suits(flow, chain[0])]
    while able:
        yield best.settings, shared_with_dwu(flow, best.cuts, random.choice(able), random.uniform(0.05, 0.35))
    yield from _local_changes(flow, best, random)


def _local_changes(flow: Flow, best: Trial, random: Random) -> Iterator[tuple[Settings, _Cuts]]:
    losses = _lost_cycles(flow, best)
    while True:
        cuts = list(best.cuts)
        where, changes = _change(flow, best, random.choices(range(len(losses)), losses)[0], random)
        for index in where:
            changed, height = cuts[index]._replace(**changes), flow.chains[index][-1].result.height
            cuts[index] = changed._replace(bands=min(max(changed.bands, 1), height))
        yield best.settings, tuple(cuts)


def _change(flow: Flow, best: Trial, index: int, random: Random) -> tuple[range, dict[str, Any]]:
    """Some chains at or after `index`, and new values for their cuts."""
    cut, alone, factor = best.cuts[index], range(index, index + 1), random.choice(_FACTORS)
    starts = [each for each, other in enumerate(best.cuts) if other.starts_run]
    run = next(each for each in ranges([*starts, len(best.cuts)]) if index in each)
    either = random.choice([run, alone])
    match random.choice(["bands", "width", "mxu_tile"] * 2 + ["dwu_tile", "carry", "join", "split"]):
        case "bands":
            return either, {"bands": random.choice([round(cut.bands * factor), cut.bands + 1, cut.bands - 1])}
        case "width":
            known = estimates.widths(flow, flow.chains[index], cut.mxu_tile, best.settings.blob_bytes(flow.machine))
            return alone, {"width": random.choice(sorted(known, key=lambda width: abs(width - cut.width))[:4])}
        case "mxu_tile" | "dwu_tile" as name:
            return either, {name: max(min(int(getattr(cut, name) * factor), flow.machine.acc_words // 2), 1)}
        case "carry":
            return either, {"carry_in_dram": not cut.carry_in_dram}
        case "join" if flow.fusion:
            following = range(run.stop, min(run.stop + random.randint(1, 3), len(best.cuts)))
            return following, {"bands": random.choice([cut.bands, cut.bands // 2]), "starts_run": False}
    return alone, {"starts_run": True}


def _lost_cycles(flow: Flow, trial: Trial) -> list[float]:
    """For each chain, how long the busiest unit stands still before its jobs, and a little for its neighbours."""
    jobs = [job for jobs, _ in trial.programs for job in sorted(jobs, key=lambda job: job.start)]
    busiest = max((Unit.MXU, Unit.DWU, Unit.VPU), key=lambda unit: sum(job.cycles for job in jobs if job.unit is unit))
    lost, end = [1.0] * len(flow.chains), 0
    for job in (job for job in jobs if job.unit is busiest):
        lost[flow.chain_of[job.layer.output]] += max(job.start - end, 0)
        end = job.end
    lost[-1] += max(trial.programs[-1][0][-1].end - end, 0)
    return [own + sum(lost[max(index - 1, 0) : index + 2]) / 4 for index, own in enumerate(lost)]

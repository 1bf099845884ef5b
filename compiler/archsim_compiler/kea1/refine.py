"""`--effort`: a seeded hill climb over settings and cuts, judged by the scheduler's own model of time."""

from collections.abc import Callable, Iterator
from random import Random

from archsim.isa.kea1.costs import ceil_div
from archsim.isa.kea1.table import Unit
from archsim.plan import CompileOptions
from archsim_compiler.kea1 import estimates, lower_diagonal
from archsim_compiler.kea1.chains import Flow
from archsim_compiler.kea1.estimates import Cut
from archsim_compiler.kea1.geometry import round_up
from archsim_compiler.kea1.residency import NoRoomError
from archsim_compiler.kea1.search import Trial, attempt
from archsim_compiler.kea1.tiling import Settings, choose_cuts

TRIALS = {1: 0, 2: 40, 3: 600}
_SETTINGS = {
    "working_set": (0.55, 0.65, 0.75, 0.85, 0.95),
    "mxu_tile": (1 / 8, 1 / 6, 1 / 5, 1 / 4, 1 / 3),
    "dwu_tile": (1 / 8, 1 / 6, 1 / 4, 1 / 3),
    "largest": (1 / 10, 1 / 8, 1 / 6, 1 / 4),
    "instruction_price": (1, 2, 4, 8, 16),
    "lookahead": (24, 48, 96, 192),
    "run_ahead_fill": (0.7, 0.8, 0.9, 1.0),
    "carry": (0.5, 1, 1.4, 100),
    "drift": (0, 1.5, 2),
    "balance": (0, 700, 1000, 1400),
}
_Cuts = tuple[Cut, ...]


def improve(flow: Flow, options: CompileOptions, best: Trial, on_trial: Callable[[], None]) -> Trial:
    """First whole tilings from other settings, then small changes where the best so far loses most time."""
    random, trials = Random(0), TRIALS[options.effort]
    phases = [(0.2, _retilings), (0.35, _shares_for_dwu), (1, _local_changes)]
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
    return cuts, settings.lookahead, settings.run_ahead_fill, settings.drift, settings.balance


def _retilings(flow: Flow, best: Trial, random: Random) -> Iterator[tuple[Settings, _Cuts]]:
    while True:
        changes = {name: random.choice(_SETTINGS[name]) for name in random.sample(sorted(_SETTINGS), 2)}
        settings = best.settings._replace(**changes)
        yield settings, choose_cuts(flow, settings)


def _shares_for_dwu(flow: Flow, best: Trial, random: Random) -> Iterator[tuple[Settings, _Cuts]]:
    """Give the DWU part of a pointwise layer, and of the others that must cut their channels alike."""
    able = [index for index, chain in enumerate(flow.chains) if lower_diagonal.suits(flow, chain[0])]
    lanes, cols = flow.machine.dwu.lanes, flow.machine.mxu.cols
    while able:
        untouched = [index for index in able if not best.cuts[index].dwu_chunks]
        index = random.choice(random.choice([able, untouched or able]))
        cut, channels = best.cuts[index], flow.chains[index][0].result.channels
        for_dwu = min(round(channels / lanes * random.uniform(0.1, 0.3)), (channels - 1) // lanes)
        rest = channels - for_dwu * lanes
        width = round_up(ceil_div(rest, ceil_div(rest, cut.width)), cols)
        changes = {"dwu_chunks": for_dwu, "width": min(width, cut.width)}
        alike = flow.same_chunks[index].intersection(able)
        yield (
            best.settings,
            tuple(each._replace(**changes) if n in alike else each for n, each in enumerate(best.cuts)),
        )
    yield from _local_changes(flow, best, random)


def _local_changes(flow: Flow, best: Trial, random: Random) -> Iterator[tuple[Settings, _Cuts]]:
    losses = _lost_cycles(flow, best)
    while True:
        (index,) = random.choices(range(len(losses)), losses)
        cuts = list(best.cuts)
        first = max(each for each in range(index + 1) if cuts[each].starts_run)
        run = range(
            first, next((each for each in range(index + 1, len(cuts)) if cuts[each].starts_run), len(cuts))
        )
        where = random.choice([run, range(index, index + 1)])
        cut, factor = cuts[index], random.choice([0.5, 0.67, 0.8, 1.25, 1.5, 2])
        changes: dict[str, int]
        match random.choice(
            ["bands", "bands", "width", "width", "mxu_tile", "mxu_tile", "dwu_tile", "carry", "join", "split"]
        ):
            case "bands":
                changes = {"bands": random.choice([round(cut.bands * factor), cut.bands + 1, cut.bands - 1])}
            case "width":
                known = estimates.widths(
                    flow, flow.chains[index], cut.mxu_tile, best.settings.blob_bytes(flow)
                )
                nearest = sorted(known, key=lambda width: abs(width - cut.width))[:4]
                where, changes = range(index, index + 1), {"width": random.choice(nearest)}
            case "mxu_tile" | "dwu_tile" as tile:
                changes = {tile: max(min(int(getattr(cut, tile) * factor), flow.machine.acc_words // 2), 1)}
            case "carry":
                changes = {"carry_in_dram": not cut.carry_in_dram}
            case "join" if options_allow_fusion := flow.fusion:
                where = range(run.stop, min(run.stop + random.randint(1, 3), len(cuts)))
                changes = {
                    "bands": random.choice([cut.bands, max(cut.bands // 2, 1)]),
                    "starts_run": not options_allow_fusion,
                }
            case _:
                where, changes = range(index, index + 1), {"starts_run": True}
        for each in where:
            changed = cuts[each]._replace(**changes)
            cuts[each] = changed._replace(
                bands=min(max(changed.bands, 1), flow.chains[each][-1].result.height)
            )
        yield best.settings, tuple(cuts)


def _lost_cycles(flow: Flow, trial: Trial) -> list[float]:
    """For each chain, how long the busiest unit stands still before its jobs, and a little for its neighbours."""
    jobs = [job for jobs, _ in trial.programs for job in sorted(jobs, key=lambda job: job.start)]
    busiest = max(
        (Unit.MXU, Unit.DWU, Unit.VPU), key=lambda unit: sum(job.cycles for job in jobs if job.unit is unit)
    )
    lost, end = [1.0] * len(flow.chains), 0
    for job in (job for job in jobs if job.unit is busiest):
        lost[flow.chain_of[job.layer.output]] += max(job.start - end, 0)
        end = job.end
    lost[-1] += max(trial.programs[-1][0][-1].end - end, 0)
    return [own + sum(lost[max(index - 1, 0) : index + 2]) / 4 for index, own in enumerate(lost)]

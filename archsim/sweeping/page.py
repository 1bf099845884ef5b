"""The HTML page of a sweep."""

from collections.abc import Sequence

from archsim.reports.page import Part, study_page
from archsim.reports.records import Row
from archsim.sweeping import summary
from archsim.sweeping.summary import shown

_MOST_LISTED = 500
_DEFINITIONS = (
    ("design, point", "One value for each key that is varied."),
    ("feasible", "A design on which every workload runs and every condition holds. A condition rules out the others."),
    ("objective", "The figure that ranks the designs. Over several workloads it is their weighted geometric mean."),
    ("Pareto front", "The feasible designs that no other beats in time, energy and area. Near-ties count once."),
    ("bound by", "The resource that has the largest share of a run's critical path."),
)


def page(title: str, rows: Sequence[Row], decision: Row, picture: bytes | None) -> bytes:
    designs, best, objective = summary.by_design(rows, decision), decision["best"], decision["objective"]
    headline = [("feasible designs", f"{decision['feasible']:,} of {len(designs):,}")]
    if best:
        figures = {"area": shown("area_mm2", best["area_mm2"])}
        figures |= {f"{name}: time": shown("seconds", run["seconds"]) for name, run in best["workloads"].items()}
        figures["power, at most"] = shown("watts", max(run["watts"] or 0 for run in best["workloads"].values()) or None)
        headline = [*figures.items(), *headline]
    findings = [f"{text[0].upper()}{text[1:]}." for _, text in summary.verdicts(decision)]
    sign = -1 if decision["direction"] == "maximize" else 1
    ranked = sorted(
        designs,
        key=lambda own: (not own[0]["feasible"], own[0]["objective"] is None, sign * (own[0]["objective"] or 0)),
    )
    cells, choices = summary.design_cells(ranked[:_MOST_LISTED], decision), summary.choice_cells(decision)
    which = f"The first {_MOST_LISTED}, feasible" if len(designs) > _MOST_LISTED else "Feasible"
    tally = [(label or "count", text) for label, text in summary.counts(designs, decision)]
    parts = [Part("The recommended design", cells=choices, alignments="<>>>")] if choices else []
    parts += [Part("Pareto front", picture=picture)] if picture else []
    order = f"{which} ones first, in order of {objective}. A star marks the Pareto front."
    parts.append(Part("All designs", order, None, cells, ">" * (len(cells[0]) - 2) + "<<", tally))
    return study_page(f"Sweep of {title}", headline, findings, [*parts, Part("Definitions", facts=_DEFINITIONS)])

"""The screen that `archsim sweep` prints."""

from collections.abc import Iterator, Sequence

from archsim.reports.records import Row
from archsim.reports.text import labelled, number, printable, scaled, table
from archsim.sweeping.goal import UNITS

_MOST_ROWS, _MOST_REASONS = 30, 3
_ROLES = {"best": "recommended", "runner_up": "runner-up", "smallest_within_noise": "as good, smaller"}


def summary(rows: Sequence[Row], decision: Row) -> str:
    designs = by_design(rows, decision)
    front = [design for design in designs if design[0]["pareto"]]
    listed = designs if len(designs) <= _MOST_ROWS else front[:_MOST_ROWS]
    cells, choices = design_cells(listed, decision), choice_cells(decision)
    blocks = [
        table(cells, ">" * (len(cells[0]) - 2) + "<<") if listed else [],
        [labelled(*line) if line[0] else line[1] for line in counts(designs, decision)],
        table(choices, "<" + ">" * (len(choices[0]) - 1)) if choices else [],
        [labelled(*line) for line in verdicts(decision)],
    ]
    return printable("\n\n".join("\n".join(block) for block in blocks if block))


def by_design(rows: Sequence[Row], decision: Row) -> list[Sequence[Row]]:
    count = len(decision["weights"])
    return [rows[start : start + count] for start in range(0, len(rows), count)]


def spelt(settings: Row) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())


def shown(name: str, value: float | None) -> str:
    """`name` is a figure's, perhaps after a workload's, or a product of such."""
    unit = "" if "*" in name else UNITS[name.rpartition(":")[2]]
    if value is None:
        return ""
    if unit == "mm2":
        return f"{value:.2f} mm2"
    return scaled(value, unit) if unit else number(value)


def design_cells(designs: Sequence[Sequence[Row]], decision: Row) -> list[list[str]]:
    """With several workloads there is a column for the time of each, and one for the objective."""
    keys, names, objective = decision["keys"], list(decision["weights"]), decision["objective"]
    has_objective = len(names) > 1 or objective not in ("seconds", "energy_joules", "area_mm2")
    times = names if len(names) > 1 else ["time", "energy"]
    cells = [[*keys, *times, *["objective"] * has_objective, "area", "bound by", "front"]]
    for rows in designs:
        first, failed = rows[0], [row["status"] for row in rows if row["status"] != "ok"]
        figures = [shown("seconds", row["seconds"]) for row in rows]
        figures += [shown("energy_joules", first["energy_joules"])] * (len(names) == 1)
        figures += [shown(objective, first["objective"])] * has_objective
        bounds = ", ".join(dict.fromkeys(failed or [row["bound"] for row in rows]))
        mark = "*" if first["pareto"] else "" if first["feasible"] or failed else "ruled out"
        cells.append([*(str(first[key]) for key in keys), *figures, shown("area_mm2", first["area_mm2"]), bounds, mark])
    return cells


def counts(designs: Sequence[Sequence[Row]], decision: Row) -> Iterator[tuple[str, str]]:
    failures = [[row for row in rows if row["status"] != "ok"] for rows in designs]
    on_front, failed = sum(rows[0]["pareto"] for rows in designs), sum(map(bool, failures))
    of_grid = f" of {decision['designs_in_grid']:,}" if decision["designs_in_grid"] > len(designs) else ""
    ruled_out = len(designs) - failed - decision["feasible"]
    middle = f" {ruled_out} ruled out," if decision["where"] else ""
    yield "", f"{len(designs)}{of_grid} points: {on_front} on the Pareto front,{middle} and {failed} that did not run"
    reasons = [": ".join(filter(None, (row.get("workload"), row["reason"]))) for rows in failures for row in rows]
    yield from (("reason", reason) for reason in list(dict.fromkeys(reasons))[:_MOST_REASONS])
    if crashed := sum(row["status"] == "crashed" for rows in failures for row in rows):
        yield "", f"{crashed} crashed through no fault of the design. Run this again to retry them."


def choice_cells(decision: Row) -> list[list[str]]:
    """The chosen designs side by side, with what bounds each workload on each."""
    roles = {title: decision[role] for role, title in _ROLES.items() if decision[role]}
    if not roles:
        return []
    chosen, best, objective = list(roles.values()), decision["best"], decision["objective"]
    cells = [["", *roles]] + [[key, *(str(each["settings"][key]) for each in chosen)] for key in best["settings"]]
    if len(best["workloads"]) > 1 or objective != "seconds":
        cells.append([_objective_name(decision), *(shown(objective, each["objective"]) for each in chosen)])
    if best["area_mm2"] and objective != "area_mm2":
        cells.append(["area", *(shown("area_mm2", each["area_mm2"]) for each in chosen)])
    for name in best["workloads"]:
        runs = [each["workloads"][name] for each in chosen]
        cells.append([f"{name}: time", *(shown("seconds", run["seconds"]) for run in runs)])
        if runs[0]["watts"]:
            cells.append(["  power", *(shown("watts", run["watts"]) for run in runs)])
        cells.append(["  bound by", *(run["bound"] for run in runs)])
    return cells


def _objective_name(decision: Row) -> str:
    is_mean = len(decision["weights"]) > 1 and ":" not in decision["objective"] and decision["objective"] != "area_mm2"
    return f"{decision['objective']}{', mean' * is_mean}"


def verdicts(decision: Row) -> Iterator[tuple[str, str]]:
    best, second, nearest = decision["best"], decision["runner_up"], decision["nearest_ruled_out"]
    if not best:
        yield "verdict", "no design is feasible" + (f". The nearest is {_breach(nearest)}" if nearest else "")
        return
    where = f" where {' and '.join(decision['where'])}" if decision["where"] else ""
    extreme = "most" if decision["direction"] == "maximize" else "least"
    text = f"the design {spelt(best['settings'])} has the {extreme} {decision['objective']}{where}"
    if second:
        gap = _gap(second, best)
        text += f". The runner-up is {gap:.1%} behind" + (", which is within noise" if gap <= decision["noise"] else "")
    yield "verdict", text
    if nearest:
        ruled_out = [f"{condition} rules out {count}" for condition, count in decision["ruled_out"].items()]
        gain = f"The nearest would gain {_gap(nearest, best):.1%}: {_breach(nearest)}"
        yield "limits", f"of the designs that would be better, {', and '.join(ruled_out)}. {gain}"
    elif decision["where"] and decision["designs"] == decision["designs_in_grid"]:
        yield "limits", "no condition rules out a better design"


def _gap(design: Row, best: Row) -> float:
    return abs(design["objective"] - best["objective"]) / (best["objective"] or 1)


def _breach(design: Row) -> str:
    broken = [
        f"{each['name']} is {shown(each['name'], each['value']).removesuffix(' mm2') or 'unknown'}"
        for each in design["conditions"]
        if not each["holds"]
    ]
    return f"{spelt(design['settings'])}, whose {' and '.join(broken)}"

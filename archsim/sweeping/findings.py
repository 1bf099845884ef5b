"""What a finished sweep gives: its table, its decision, and their files."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from archsim._files import json_bytes
from archsim.config.loader import machine_yaml
from archsim.config.machine import Machine
from archsim.reports import design_plots, plots
from archsim.reports.records import Row
from archsim.sweeping import deciding
from archsim.sweeping.goal import Design
from archsim.sweeping.job import is_machine_key
from archsim.sweeping.page import page
from archsim.sweeping.points import Point
from archsim.sweeping.rows import Cells, columns
from archsim.sweeping.running import Runner
from archsim.sweeping.summary import spelt


class Findings:
    """Making it finishes the CSV."""

    def __init__(self, machine: Machine, designs: Sequence[Design], runner: Runner, noise: float, size: int) -> None:
        self._machine, self._designs, self._jobs, self._goal = machine, designs, runner.jobs, runner.goal
        self._title = f"{', '.join(self._jobs.by_name)} on {machine.name}"
        self._front = deciding.designs_on_front(designs, self._goal, noise)
        judged = {
            point: self._cells(design) for design in designs for point in self._jobs.rows_of(design.point).values()
        }
        runner.store.close(judged)
        self.table = _table(
            runner.store.text(judged, columns(self._jobs.keys)), [runner.store.rows[point] for point in judged]
        )
        first_rows = self.table.iloc[:: len(self._jobs.by_name)]
        typed = records(first_rows[list(self._jobs.varied)])
        self._settings = {design.point: settings for design, settings in zip(designs, typed, strict=True)}
        self._decision = deciding.decision(designs, self._goal, noise, self._settings)
        self._decision |= {"keys": list(self._jobs.varied), "designs_in_grid": size}
        best = self._decision["best"]
        self.table.attrs = {"best": best["settings"] if best else None, "decision": self._decision}

    def files(self, plot: Path | None, machine: Path | None, report: Path | None) -> dict[Path, bytes]:
        best = next((design for design in self._goal.ranked(self._designs) if design.is_feasible), None)
        files, picture = {}, self._picture(best) if plot or report else None
        if plot and picture:
            files[plot] = picture
        if machine and best:
            files[machine] = self._machine_file(best.point, machine.stem)
        elif machine:
            earlier = " The file that is there is from before." if machine.is_file() else ""
            warnings.warn(f"{machine}: is not written, since no design is feasible.{earlier}", stacklevel=4)
        if report:
            rows = records(self.table)
            files[report / "sweep.json"] = json_bytes({"points": rows, **self.table.attrs})
            files[report / "sweep.html"] = page(self._title, rows, self._decision, picture)
        return files

    def _cells(self, design: Design) -> Cells:
        objective = "" if design.objective is None else repr(design.objective)
        return {"pareto": str(design.point in self._front), "feasible": str(design.is_feasible), "objective": objective}

    def _picture(self, best: Design | None) -> bytes | None:
        rows = [
            self._settings[design.point]
            | deciding.costs(design, self._goal)
            | {"pareto": design.point in self._front, "is_ruled_out": bool(design.broken), "is_best": design is best}
            for design in self._designs
            if design.ran
        ]
        if not rows:
            return None
        title = self._title + (" (time and energy are geometric means)" if self._jobs.are_several else "")
        return plots.png(design_plots.pareto(title, pd.DataFrame(rows), list(self._jobs.varied)))

    def _machine_file(self, point: Point, name: str) -> bytes:
        where = "".join(f", where {condition}" for condition in self._decision["where"])
        extreme = "most" if self._goal.maximises else "least"
        heading = [
            f"Of {len(self._designs)} designs for {self._title}, this has the {extreme} {self._goal.objective}{where}.",
            f"It is {self._machine.name} with {spelt(self._settings[point])}.",
        ]
        if others := [key for key in self._jobs.varied if not is_machine_key(key, type(self._machine).model_fields)]:
            heading.append(f"A machine's file cannot hold {', '.join(others)}, so give the same to each run.")
        return machine_yaml(self._jobs.machine(point), name, heading)


def records(table: pd.DataFrame) -> list[Row]:
    """With plain values, and None for what is missing."""
    with_none_for_missing = table.convert_dtypes().astype(object).where(table.notna(), None)
    return with_none_for_missing.to_dict("records")  # type: ignore[return-value]


def _table(text: str, rows: Sequence[Cells]) -> pd.DataFrame:
    table = pd.read_csv(
        io.StringIO(text), keep_default_na=False, na_values=[""], dtype={"reason": str, "workload": str}
    )
    for key in table.select_dtypes(float):  # some versions of pandas lose the last digit
        table[key] = [float(row[str(key)] or "nan") for row in rows]
    table["reason"] = table["reason"].fillna("")
    return table.drop(columns="setup")

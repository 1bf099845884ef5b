"""Reads the rows of a sweep's CSV, and finds those that can no longer be trusted."""

import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path

from archsim._tables import read_table
from archsim.api.exploring import OUT_OF_MEMORY, SCALARS
from archsim.errors import InputError
from archsim.sweeping.points import Point
from archsim.sweeping.setup import Mark, Setup, checksum

Cells = dict[str, str]

_NUMBERS = [key for key in SCALARS if key not in ("bound", "verified")]
_REALS = ("seconds", "device_seconds", "tokens_per_second", "energy_joules", "area_mm2")
_NUMBER = re.compile(r"-?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,3})?", re.ASCII)
_NOT_OF_THE_DESIGN = (OUT_OF_MEMORY, "cannot be read", "no such file", "This needs the package")
"""Reasons for which version 1 called a point infeasible."""


def columns(keys: Sequence[str]) -> list[str]:
    """`setup` comes last, so a row that has it is whole."""
    return [*keys, "status", "reason", *SCALARS, "pareto", "setup"]


def meaning(cell: str) -> str:
    """The same for every way in which a spreadsheet spells one value: TRUE and true, or 1,5E+03 and 1500."""
    cell = cell.removeprefix("'")
    if _NUMBER.fullmatch(cell):
        return str(Decimal(cell.replace(",", ".")).normalize())
    return cell.lower() if cell.lower() in ("true", "false") else cell


def checked_cells(row: Cells, keys: Sequence[str]) -> list[str]:
    return [meaning(row[key]) for key in (*keys, "status", "reason", *SCALARS)]


def is_unfinished(row: Cells) -> bool:
    if row["status"] == "infeasible" and row["setup"].startswith("v1"):
        return any(words in row["reason"] for words in _NOT_OF_THE_DESIGN)
    return row["status"] == "crashed"


def read_rows(path: Path, grid: Iterable[Point], setup: Setup) -> tuple[dict[Point, Cells], int]:
    """The rows that hold, and the count of the others. Those are of points in the grid, which can run again."""
    on_grid = set(grid)
    by_meaning = {tuple(map(meaning, point)): point for point in on_grid}
    found = list(_marked_rows(path, setup))
    # Version 1 has no checksum, so any sign of a spreadsheet, which rounds what it saves, counts against all its rows.
    is_resaved = not all(_is_spelt_as_written(row) for _, row, mark in found if not mark.check)
    rows, distrusted = {}, 0
    for line, row, mark in found:
        point = tuple(row[key].removeprefix("'") for key in setup.keys)
        if point not in on_grid:
            point = by_meaning.get(tuple(map(meaning, point)), point)
        is_whole = mark.check == checksum(checked_cells(row, setup.keys)) if mark.check else not is_resaved
        if point in on_grid and not (is_whole and (not mark.check or mark.files == setup.files_digest(point))):
            distrusted += 1
        elif is_whole:
            rows[point] = _as_written(row) | dict(zip(setup.keys, point, strict=True))
        else:
            raise InputError(
                f"{path}:{line}: this row was changed, perhaps rounded by a spreadsheet, and its point is not among "
                "those to run. Add its values to --vary, remove the row, or add --fresh."
            )
    return rows, distrusted


def _marked_rows(path: Path, setup: Setup) -> Iterator[tuple[int, Cells, Mark]]:
    table = read_table(path)
    if not table:
        return
    header = [name.lower() for name in table[0][1]]
    if sorted(filter(None, header)) != sorted(columns(setup.keys)):
        raise _another_sweep(path)
    for line, cells in table[1:]:
        row = {name: cell for name, cell in zip(header, cells, strict=False) if name}
        mark = Mark.parse(row.get("setup", ""))
        if mark is None and line == table[-1][0] and header[-1] == "setup":
            return  # cut short by a crash
        if mark is None or not setup.is_of_this_sweep(mark):
            raise _another_sweep(path)
        yield line, dict.fromkeys(columns(setup.keys), "") | row, mark


def _another_sweep(path: Path) -> InputError:
    return InputError(
        f"{path}: holds something else, or a sweep of another machine, workload or keys. "
        "Name another file, or add --fresh to replace it."
    )


def _as_written(row: Cells) -> Cells:
    numbers = {key: meaning(row[key]) for key in _NUMBERS if row[key]}
    return row | {key: repr(float(text) if key in _REALS else int(Decimal(text))) for key, text in numbers.items()}


def _is_spelt_as_written(row: Cells) -> bool:
    if row["pareto"] not in ("", "True", "False") or not all(_NUMBER.fullmatch(row[key] or "0") for key in _NUMBERS):
        return False
    written = _as_written(row)
    return all(row[key] in (written[key], f"{written[key]}.0") for key in _NUMBERS)  # pandas adds the .0

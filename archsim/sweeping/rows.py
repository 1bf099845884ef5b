"""Reads the rows of a sweep's CSV, and finds those that can no longer be trusted."""

from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from archsim._tables import read_table
from archsim.api.exploring import OUT_OF_MEMORY, SCALARS
from archsim.errors import InputError
from archsim.sweeping.points import NUMBER, Point, meaning
from archsim.sweeping.setup import Mark, Setup, checksum

Cells = dict[str, str]
Wanted = Callable[[Point], Point | None]
"""Gives a row's point as this sweep spells it, or None if the sweep would not run it."""

JUDGED = ("pareto", "feasible", "objective")
"""Columns that are worked out anew at the end of each sweep."""

_NUMBERS = [key for key in SCALARS if key not in ("bound", "verified")]
_REALS = ("seconds", "device_seconds", "tokens_per_second", "energy_joules", "area_mm2")
_NOT_OF_THE_DESIGN = (OUT_OF_MEMORY, "cannot be read", "no such file", "This needs the package")
"""Reasons for which version 1 called a point infeasible."""


class Saved(NamedTuple):
    rows: dict[Point, Cells]
    distrusted: list[Point]
    """The points of the rows that no longer hold. They are wanted, so they can run again."""
    is_as_released: bool
    """Whether the file lacks the columns that were added later."""


def columns(keys: Sequence[str], as_released: bool = False) -> list[str]:
    """`setup` comes last, so a row that has it is whole."""
    later = ["pareto"] if as_released else ["watts", *JUDGED]
    return [*keys, "status", "reason", *SCALARS, *later, "setup"]


def checked_cells(row: Cells, keys: Sequence[str]) -> list[str]:
    return [meaning(row[key]) for key in (*keys, "status", "reason", *SCALARS)]


def is_unfinished(row: Cells) -> bool:
    if row["status"] == "infeasible" and row["setup"].startswith("v1"):
        return any(words in row["reason"] for words in _NOT_OF_THE_DESIGN)
    return row["status"] == "crashed"


def read_rows(path: Path, wanted: Wanted, setup: Setup) -> Saved:
    table = read_table(path)
    if not table:
        return Saved({}, [], False)
    header = [name.lower() for name in table[0][1]]
    is_as_released = "objective" not in header
    if sorted(filter(None, header)) != sorted(columns(setup.keys, is_as_released)):
        raise _another_sweep(path)
    found = list(_marked_rows(path, header, table[1:], setup))
    # Version 1 has no checksum, so any sign of a spreadsheet, which rounds what it saves, counts against all its rows.
    is_resaved = not all(_is_spelt_as_written(row) for _, row, mark in found if not mark.check)
    rows, distrusted = {}, []
    for line, row, mark in found:
        respelt = wanted(_point(row, setup))
        point = respelt or _point(row, setup)
        is_whole = mark.check == checksum(checked_cells(row, setup.keys)) if mark.check else not is_resaved
        if respelt and not (is_whole and (not mark.check or mark.files == setup.files_digest(point))):
            distrusted.append(point)
        elif is_whole:
            rows[point] = _as_written(row) | dict(zip(setup.keys, point, strict=True))
        else:
            raise InputError(
                f"{path}:{line}: this row was changed, perhaps rounded by a spreadsheet, and its point is not among "
                "those to run. Add its values to --vary, remove the row, or add --fresh."
            )
    return Saved(rows, distrusted, is_as_released)


def _marked_rows(
    path: Path, header: list[str], table: list[tuple[int, list[str]]], setup: Setup
) -> Iterator[tuple[int, Cells, Mark]]:
    own_rows = other_rows = 0
    for line, cells in table:
        row = {name: cell for name, cell in zip(header, cells, strict=False) if name}
        mark = Mark.parse(row.get("setup", ""))
        if mark is None and line == table[-1][0] and header[-1] == "setup":
            break  # cut short by a crash
        row = dict.fromkeys(columns(setup.keys), "") | row
        is_own = setup.has_workload_of(point := _point(row, setup))
        if mark is None or (is_own and not setup.is_of_this_sweep(point, mark)):
            raise _another_sweep(path)
        own_rows, other_rows = own_rows + is_own, other_rows + (not is_own)
        yield line, row, mark
    if other_rows and not own_rows:
        raise _another_sweep(path)


def _point(row: Cells, setup: Setup) -> Point:
    return tuple(row[key].removeprefix("'") for key in setup.keys)


def _another_sweep(path: Path) -> InputError:
    return InputError(
        f"{path}: holds something else, or a sweep of another machine, workload or keys. "
        "Name another file, or add --fresh to replace it."
    )


def _as_written(row: Cells) -> Cells:
    numbers = {key: meaning(row[key]) for key in _NUMBERS if row[key]}
    written = {key: repr(float(text) if key in _REALS else int(Decimal(text))) for key, text in numbers.items()}
    return row | written | {"watts": _watts(row | written)}


def _watts(row: Cells) -> str:
    """An earlier version gave none. Its energy is of one run, and several requests in flight may be several runs."""
    if row["energy_joules"] and float(row["seconds"] or 0) and row["requests_in_flight"] in ("", "1"):
        return repr(float(row["energy_joules"]) / float(row["seconds"]))
    return repr(float(meaning(row["watts"]))) if NUMBER.fullmatch(row["watts"]) else ""


def _is_spelt_as_written(row: Cells) -> bool:
    if row["pareto"] not in ("", "True", "False") or not all(NUMBER.fullmatch(row[key] or "0") for key in _NUMBERS):
        return False
    written = _as_written(row)
    return all(row[key] in (written[key], f"{written[key]}.0") for key in _NUMBERS)  # pandas adds the .0

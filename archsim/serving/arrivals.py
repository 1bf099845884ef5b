"""Reads a CSV of requests: a row for each, with its time and the tokens of its prompt and of its answer."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from archsim._tables import read_table
from archsim.errors import InputError
from archsim.serving.traffic import MOST_LENGTH, MOST_REQUESTS

_COUNT = r"(tokens?|length|len|size)?"
_HEADINGS = {
    "time": re.compile(
        r"(t|time|timestamp|arrivals?|arrival(time|at)|arrivedat|start(time)?|)(?P<unit>s|sec|seconds|ms|us)?"
    ),
    "prompt": re.compile(rf"(num|n)?(prompt|input|context|request|prefill){_COUNT}(tokens)?"),
    "generate": re.compile(
        rf"(num|n)?(generated?|generation|gen|output|response|completion|decode|new){_COUNT}(tokens)?"
    ),
}
"""Matched against a heading's letters alone, so `Prompt length`, `prompt_tokens` and `ContextTokens` all fit."""
_SECONDS = {"ms": Decimal("1e-3"), "us": Decimal("1e-6")}
_NUMBER = re.compile(r"\+?(\d{1,20}[.,]?\d{0,30}|[.,]\d{1,30})([eE][+-]?\d{1,2})?", re.ASCII)
_CLOCK = re.compile(r"(\d{1,4}):([0-5]\d):([0-5]\d([.,]\d{1,9})?)", re.ASCII)
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}", re.ASCII)
_COMMENT = re.compile(r'\s*"?#(?!N/A|[A-Z/0]+[!?])')
"""A spreadsheet's error, such as #REF!, starts a faulty row and no comment."""
_REMEDY = "Head its columns time, prompt and output."

_Cell = tuple[str, str]
"""Its place and its text."""


class Arrivals(NamedTuple):
    """In order of time, which starts at 0. A column that the file lacks is None."""

    times: list[float] | None
    prompts: list[int] | None
    generates: list[int] | None
    count_of_rows: int


def read_arrivals(path: Path) -> Arrivals:
    columns, unit, rows = _headed(path, read_table(path, lambda line: bool(_COMMENT.match(line))))
    if not 1 <= len(rows) <= MOST_REQUESTS:
        raise InputError(f"{path}: has {len(rows):,} requests. Give from 1 to {MOST_REQUESTS:,}, a row for each.")
    cells = {
        name: [(f"{path}:{line}", row[at] if at < len(row) else "") for line, row in rows]
        for name, at in columns.items()
    }
    times = _times(cells["time"], unit) if "time" in cells else None
    order = sorted(range(len(rows)), key=times.__getitem__) if times else range(len(rows))
    prompts, generates = (
        [_tokens(cells[name][at], name) for at in order] if name in cells else None for name in ("prompt", "generate")
    )
    return Arrivals(sorted(times) if times else None, prompts, generates, len(rows))


def _headed(
    path: Path, table: list[tuple[int, list[str]]]
) -> tuple[dict[str, int], Decimal, list[tuple[int, list[str]]]]:
    """The place of each column, the unit of time, and the rows. Three columns of numbers need no heading."""
    for index, (line, cells) in enumerate(table):
        filled = [at for at, cell in enumerate(cells) if cell]
        if len(filled) == len(_HEADINGS) and all(_NUMBER.fullmatch(cells[at]) for at in filled):
            if index and sum(map(bool, table[index - 1][1])) == len(filled):
                break  # there is a heading, and it may put the columns in any order
            columns, unit, width, rows = (
                dict(zip(_HEADINGS, filled, strict=True)),
                Decimal(1),
                filled[-1] + 1,
                table[index:],
            )
        else:
            columns, unit = _columns(cells, f"{path}:{line}")
            width, rows = len(cells), table[index + 1 :]
            if not columns or (len(filled) == 1 and rows and sum(map(bool, rows[0][1])) > 1):  # a title
                continue
            _check_none_missed(columns, cells, f"{path}:{line}")
        for row_line, row in rows:
            if any(row[width:]):
                raise InputError(f"{path}:{row_line}: this row has more cells than there are columns. Correct it.")
        return columns, unit, rows
    raise InputError(f"{path}: has no column of times or lengths. {_REMEDY}")


def _columns(cells: Sequence[str], place: str) -> tuple[dict[str, int], Decimal]:
    columns, unit = dict[str, int](), Decimal(1)
    for at, cell in enumerate(cells):
        letters = re.sub(r"[\W_]", "", cell.lower().replace("µ", "u"))
        for name, heading in _HEADINGS.items():
            if letters and (match := heading.fullmatch(letters)):
                if name in columns:
                    raise InputError(
                        f"{place}: both {cells[columns[name]]} and {cell} could be the {name}. Rename one."
                    )
                columns[name] = at
                unit = _SECONDS.get(match["unit"], unit) if name == "time" else unit
    return columns, unit


def _check_none_missed(columns: dict[str, int], cells: Sequence[str], place: str) -> None:
    """A column may be left to the flags, but not while another, which may be meant as it, goes unread."""
    unread = [cell for at, cell in enumerate(cells) if cell and at not in columns.values()]
    missing = [name.replace("generate", "output") for name in _HEADINGS if name not in columns]
    if unread and missing:
        raise InputError(
            f"{place}: no column is the {missing[0]}, and {unread[0]!r:.60} is unknown. Rename or remove it. {_REMEDY}"
        )


def _times(cells: Sequence[_Cell], unit: Decimal) -> list[float]:
    has_points = any("." in text for _, text in cells)
    moments = []
    for place, text in cells:
        if has_points and _NUMBER.fullmatch(text) and "," in text:
            raise InputError(f"{place}: the time {text} has a comma, and others have a point. Use one decimal mark.")
        moments.append(_moment(text, unit, place))
        if bool(_NUMBER.fullmatch(text)) != bool(_NUMBER.fullmatch(cells[0][1])):
            raise InputError(f"{place}: the times mix numbers and dates. Use one of the two.")
    first = min(moments)
    return [float(moment - first) for moment in moments]


def _moment(text: str, unit: Decimal, place: str) -> Decimal:
    if _NUMBER.fullmatch(text):
        return Decimal(text.replace(",", ".")) * unit
    if clock := _CLOCK.fullmatch(text):
        return 3600 * int(clock[1]) + 60 * int(clock[2]) + Decimal(clock[3].replace(",", "."))
    with suppress(ValueError, OverflowError):
        date = datetime.fromisoformat(text)
        return Decimal(f"{date.replace(tzinfo=date.tzinfo or UTC).timestamp():.6f}")
    raise InputError(
        f"{place}: the time is {text!r:.60}. Give seconds from 0 up, or a date like 2024-05-01 12:00:00.25."
    )


def _tokens(cell: _Cell, column: str) -> int:
    place, text = cell
    name = column.replace("generate", "output")
    if _GROUPED.fullmatch(text):
        raise InputError(f"{place}: the {name} length {text} could be thousands or a decimal. Write only its digits.")
    number = Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else 0
    if not (1 <= number <= MOST_LENGTH and number == int(number)):
        raise InputError(f"{place}: the {name} length is {text!r:.60}. Give from 1 to {MOST_LENGTH:,} tokens.")
    return int(number)

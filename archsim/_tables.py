"""Reads tables as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from statistics import median_low

from archsim._files import read_text
from archsim.errors import InputError

_MOST_BYTES = 2**26
_SEPARATORS = ";,\t|"
_SAMPLE_LINES, _SAMPLE_LETTERS = 1000, 1000


def plain_number(cell: str) -> str:
    """Without the exponent that a spreadsheet may have given it. Any other text stays as it is."""
    if re.fullmatch(r"\d(\.\d{1,20})?[eE][+-]?\d{1,2}", cell, re.ASCII):
        return f"{Decimal(cell).normalize():f}"
    return cell


def _starts_with_hash(line: str) -> bool:
    return line.lstrip().startswith(("#", '"#'))


def read_table(path: Path, is_comment: Callable[[str], bool] = _starts_with_hash) -> list[tuple[int, list[str]]]:
    """The line and trimmed cells of each row that is neither blank nor a comment, whichever separator it has."""
    text = read_text(path, _MOST_BYTES)
    lines = ["\n" if is_comment(line) else line for line in io.StringIO(text)]
    reader = csv.reader(lines, delimiter=_separator(lines), skipinitialspace=True)
    try:
        return [(reader.line_num, [cell.strip() for cell in row]) for row in reader if any(map(str.strip, row))]
    except csv.Error as error:
        raise InputError(f"{path}:{reader.line_num}: this is not a row of a table ({error}). Correct it.") from None


def _separator(lines: list[str]) -> str:
    """That of the first line of the usual width: past any title, and mostly the heading, which has no decimal comma."""
    trimmed = [text for line in lines[:_SAMPLE_LINES] if (text := line[:_SAMPLE_LETTERS].strip(f"{_SEPARATORS} \n"))]
    widths = [max(map(line.count, _SEPARATORS)) for line in trimmed]
    if not any(widths):
        return ","
    usual = median_low(filter(None, widths))
    heading = next(line for line, width in zip(trimmed, widths, strict=True) if width >= usual)
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    return sniffer.sniff(heading, _SEPARATORS).delimiter

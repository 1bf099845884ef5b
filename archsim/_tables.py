"""Reads tables as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path

from archsim._files import read_text
from archsim.errors import InputError

_MOST_BYTES = 2**26


def plain_number(cell: str) -> str:
    """Without the exponent that a spreadsheet may have given it. Any other text stays as it is."""
    return (
        f"{Decimal(cell).normalize():f}" if re.fullmatch(r"\d(\.\d{1,20})?[eE][+-]?\d{1,2}", cell, re.ASCII) else cell
    )


def _starts_with_hash(line: str) -> bool:
    return line.lstrip().startswith(("#", '"#'))


def read_table(path: Path, is_comment: Callable[[str], bool] = _starts_with_hash) -> list[tuple[int, list[str]]]:
    """The line and trimmed cells of each row that is neither blank nor a comment, whichever separator it has."""
    text = read_text(path, _MOST_BYTES)
    lines = ["\n" if is_comment(line) else line for line in io.StringIO(text)]
    # The separator that most lines have, since decimal commas may outnumber semicolons.
    separator = max(";\t|,", key=lambda each: sum(line.count(each) > 1 for line in lines))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        return [(reader.line_num, [cell.strip() for cell in row]) for row in reader if any(map(str.strip, row))]
    except csv.Error as error:
        raise InputError(f"{path}:{reader.line_num}: this is not a row of a table ({error}). Correct it.") from None

"""Tables as CSV in which users' text stays text."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_text(cell: object) -> object:
    """A spreadsheet would run a name such as `=1+1`."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def csv_bytes(table: "pd.DataFrame") -> bytes:
    return table.map(as_text).to_csv(index=False, float_format="%.12g", lineterminator="\n").encode(errors="replace")

"""Figures, lines and tables for a terminal."""

import textwrap
import unicodedata
from collections.abc import Sequence

LABEL_WIDTH = 10
_WIDTH = 100
_PREFIXES = {"T": 1e12, "G": 1e9, "M": 1e6, "k": 1e3, "": 1, "m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12}


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() or letter == "\n" else "?" for letter in text)


def scaled(value: float, unit: str) -> str:
    """With an SI prefix and three figures or so: `1.23 ms`."""
    prefix = next((prefix for prefix, size in _PREFIXES.items() if value >= size), "")
    shown = value / _PREFIXES[prefix]
    figures = 4 if shown >= 999.5 else 3  # or it would read 1e+03
    return f"{shown:.{figures}g} {prefix}{unit}"


def typeset(value: float, unit: str) -> str:
    """As `scaled`, for a page, which can show the sign for micro."""
    return scaled(value, unit).replace(" u", " µ")


def number(value: float) -> str:
    """Three figures or so, and never an exponent for a large one."""
    return f"{value:,.0f}" if value >= 999.5 else f"{value:.3g}"


def labelled(label: str, text: str) -> str:
    indent = " " * LABEL_WIDTH
    return textwrap.fill(text, _WIDTH, initial_indent=f"{label} ".ljust(LABEL_WIDTH), subsequent_indent=indent)


def table(rows: Sequence[Sequence[str]], alignments: str) -> list[str]:
    """`alignments` has a < or a > for each column."""
    widths = [max(map(_columns_taken, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(_padded, row, alignments, widths)).rstrip() for row in rows]


def _padded(cell: str, alignment: str, width: int) -> str:
    padding = " " * (width - _columns_taken(cell))
    return printable(cell) + padding if alignment == "<" else padding + printable(cell)


def _columns_taken(text: str) -> int:
    """Chinese, Japanese and Korean letters take two."""
    return len(text) + sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)

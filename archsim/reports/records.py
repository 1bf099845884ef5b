"""The plain data that results are handed on as. docs/reports.md defines each key."""

from typing import Any

Row = dict[str, Any]
"""A row of a table, or a whole result, by the keys of its JSON."""

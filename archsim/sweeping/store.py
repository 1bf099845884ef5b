"""A sweep's CSV, which is also its memory: a point that has a row is never run again."""

import csv
import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from archsim._files import write_files
from archsim._tables import read_table
from archsim.api.exploring import SCALARS, Row
from archsim.errors import InputError
from archsim.reports.cells import as_text
from archsim.sweeping.points import Point

_FORMAT = "v1"


class Store:
    """`setup` names the format and all that the rows have in common. It comes last, so a row that has it is whole."""

    def __init__(self, path: Path | None, keys: Sequence[str], fingerprint: str, fresh: bool) -> None:
        self.rows: dict[Point, dict[str, str]] = {}
        self.columns = [*keys, "status", "reason", *SCALARS, "pareto", "setup"]
        self._path, self._keys, self._setup = path, keys, f"{_FORMAT}-{fingerprint}"
        if path and path.is_file() and not fresh:
            self._read(path)

    def _read(self, path: Path) -> None:
        header, *rows = [cells for _, cells in read_table(path)] or [self.columns]
        header = [name.lower() for name in header]
        if rows and header[-1] == "setup" and (len(rows[-1]) < len(header) or len(rows[-1][-1]) < len(self._setup)):
            rows.pop()  # cut short by a crash
        found = [dict(zip(header, cells, strict=False)) for cells in rows]
        if sorted(header) != sorted(self.columns) or any(row.get("setup") != self._setup for row in found):
            raise InputError(
                f"{path}: holds something else, or a sweep of another machine, workload or keys. "
                "Name another file, or add --fresh to replace it."
            )
        for row in found:
            try:
                for key in (key for key in SCALARS if key != "bound" and row[key]):
                    float(row[key])
            except ValueError:
                raise InputError(
                    f"{path}: {key} is {row[key]!r}. Save it with a point for decimals, or add --fresh."
                ) from None
            self.rows[tuple(row[key].removeprefix("'") for key in self._keys)] = row

    def needs(self, point: Point) -> bool:
        return self.rows.get(point, {"status": "crashed"})["status"] == "crashed"

    def open(self, points: Iterable[Point]) -> None:
        """Makes the file clean to append to."""
        for point in filter(self.needs, points):
            self.rows.pop(point, None)
        self.write(self.rows)

    def add(self, point: Point, row: Row) -> None:
        cells: dict[str, Any] = dict(zip(self._keys, point, strict=True)) | row | {"pareto": None, "setup": self._setup}
        self.rows[point] = {key: "" if cell is None else str(as_text(cell)) for key, cell in cells.items()}
        if self._path and self._path.is_file():
            size = self._path.stat().st_size
            try:
                with self._path.open("ab") as file:
                    file.write(self.text([point], with_header=False).encode())
            except OSError as error:
                os.truncate(self._path, size)
                raise InputError(
                    f"{self._path}: cannot be written ({error.strerror}). Make room, and run this again."
                ) from None

    def write(self, order: Iterable[Point]) -> None:
        """Rows that an earlier sweep left, of points that are not in `order`, stay at the end."""
        if self._path:
            write_files({self._path: self.text(dict.fromkeys([*order, *self.rows])).encode()})

    def text(self, points: Iterable[Point], with_header: bool = True) -> str:
        writer = csv.DictWriter(buffer := io.StringIO(), self.columns, lineterminator="\n")
        if with_header:
            writer.writeheader()
        writer.writerows(self.rows[point] for point in points)
        return buffer.getvalue()

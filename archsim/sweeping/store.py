"""A sweep's CSV, which is also its memory: a point that has a row is never run again."""

import csv
import io
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from archsim._files import stamp, write_files
from archsim._ledger import is_stream, unrecorded
from archsim.api.exploring import SCALARS
from archsim.errors import InputError
from archsim.reports.cells import as_text
from archsim.reports.records import Row
from archsim.sweeping.points import Point
from archsim.sweeping.rows import JUDGED, Cells, Wanted, checked_cells, columns, is_unfinished, read_rows
from archsim.sweeping.setup import Setup, code_digest

_LOCK_SECONDS = 120


class Store:
    """Several sweeps may share the file. Each change takes a lock, and first takes in what the others have added."""

    def __init__(self, path: Path | None, wanted: Wanted, setup: Setup, has_goal: bool) -> None:
        """A file with only the released columns keeps to them, unless the sweep has a goal to show in the others."""
        self.rows: dict[Point, Cells] = {}
        self.dropped: list[Point] = []
        """Those whose rows were in the file, but have to run again."""
        self.keys = setup.keys
        self._wanted, self._setup = wanted, setup
        self._has_goal, self._columns = has_goal, columns(self.keys)
        self._stream = path if path and is_stream(path) else None
        self._path = None if self._stream else path
        self._stamp_as_left: tuple[int, ...] | None = None

    def open(self, fresh: bool) -> None:
        """Keeps the rows that need not run again, and makes the file clean to append to."""
        if not (path := self._path):
            return
        with self._locked(path):
            distrusted = 0 if fresh else self._take_in(path)
            self._write(path, self.rows)
        if distrusted:
            warnings.warn(
                f"{path}: {distrusted} of its rows will run again. They were changed, perhaps rounded by a "
                "spreadsheet, or a file that they name was.",
                stacklevel=4,
            )
        if older := sum(f"-{code_digest()}-" not in row["setup"] for row in self.rows.values()):
            warnings.warn(
                f"{path}: {older} of its rows are kept from another version of archsim. Figures such as energy, area "
                "and LPDDR timing have been corrected, so they may not compare with new rows, on the Pareto front "
                "too. The column setup tells them apart. Add --fresh to run them again.",
                stacklevel=4,
            )

    def add(self, point: Point, row: Row) -> None:
        cells = dict(zip(self.keys, point, strict=True))
        cells |= {key: "" if row[key] is None else str(row[key]) for key in ("status", "reason", *SCALARS, "watts")}
        mark = self._setup.mark(point, checked_cells(cells, self.keys))
        self.rows[point] = cells | dict.fromkeys(JUDGED, "") | {"setup": str(mark)}
        if not (path := self._path):
            return
        with self._locked(path):
            if stamp(path) == self._stamp_as_left:
                self._append(path, point)
            else:
                self._take_in(path)
                self._write(path, self.rows)

    def close(self, judged: Mapping[Point, Cells]) -> None:
        """Puts the judged rows in order. Those of other points stay, at the end."""
        if path := self._path:
            with self._locked(path):
                if stamp(path) != self._stamp_as_left:
                    self._take_in(path)
                self._finish(path, judged)
        else:
            self._finish(self._stream, judged)

    def text(self, points: Iterable[Point], names: Sequence[str], with_header: bool = True) -> str:
        writer = csv.DictWriter(buffer := io.StringIO(), names, extrasaction="ignore", lineterminator="\n")
        if with_header:
            writer.writeheader()
        writer.writerows({key: as_text(cell) for key, cell in self.rows[point].items()} for point in points)
        return buffer.getvalue()

    @contextmanager
    def _locked(self, path: Path) -> Iterator[None]:
        real = Path(os.path.realpath(path))
        lock_file = real.with_name(f".{real.name}.lock")
        try:
            real.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(lock_file, timeout=_LOCK_SECONDS), unrecorded():
                try:
                    yield
                    self._stamp_as_left = stamp(path)
                finally:
                    with suppress(OSError):  # Windows cannot remove an open file
                        lock_file.unlink()
        except TimeoutError:
            raise InputError(f"{path}: another sweep has kept it locked. Stop that one, and run this again.") from None
        except OSError as error:
            raise InputError(f"{path}: cannot be written ({error.strerror}). Mend that, and run this again.") from None

    def _take_in(self, path: Path) -> int:
        """Adds the file's rows to ours. Returns how many of them cannot be trusted."""
        if not path.is_file():
            return 0
        saved, distrusted, is_as_released = read_rows(path, self._wanted, self._setup)
        self._columns = columns(self.keys, is_as_released and not self._has_goal)
        unfinished = [point for point, row in saved.items() if is_unfinished(row) and self._wanted(point)]
        for point in unfinished:
            del saved[point]
        self.dropped += [*distrusted, *unfinished]
        self.rows = saved | {
            point: row for point, row in self.rows.items() if point not in saved or not is_unfinished(row)
        }
        return len(distrusted)

    def _append(self, path: Path, point: Point) -> None:
        size = path.stat().st_size
        try:
            with path.open("ab") as file:
                file.write(self.text([point], self._columns, with_header=False).encode(errors="replace"))
        except OSError:
            os.truncate(path, size)
            raise

    def _finish(self, path: Path | None, judged: Mapping[Point, Cells]) -> None:
        for point, row in self.rows.items():
            row |= judged.get(point) or dict.fromkeys(JUDGED, "")
        if path:
            self._write(path, dict.fromkeys([*judged, *self.rows]))

    def _write(self, path: Path, points: Iterable[Point]) -> None:
        write_files({path: self.text(points, self._columns).encode(errors="replace")})

"""Reads the rows of a SCALE-Sim topology. What is not a layer's size is refused, or named in a note."""

import re
from pathlib import Path
from typing import NamedTuple

from archsim._tables import plain_number, read_table
from archsim.config.sparsity import DENSE, Pattern, parse_pattern
from archsim.errors import InputError, listed

_MOST_ROWS = 10_000
_SIZE = re.compile(r"\+?0*([1-9]\d{0,11})(?:[.,]0{1,2})?")
_NUMBER = re.compile(r"[+-]?\d[\d.,]*")
_SPARSITY = re.compile(r"(\d+\s*:\s*\d+)(?::00)?")
"""A spreadsheet takes 2:4 for a time of day, and saves it as 02:04 or 02:04:00."""
_TOTALS = ("total", "totals", "sum", "grand total")
_GEMM_COLUMNS = ("M", "N", "K")
_CONV_COLUMNS = ("height", "width", "filter height", "filter width", "channels", "filters", "stride")

# Patterns for labels, once they are split into lower-case words.
_BATCH = r"batch|^(b|bs|n)$"
_ACROSS, _DOWN = r"\b(w|width|x|horizontal|cols?|columns?)\b", r"\b(h|height|y|vertical|rows?)\b"
_UNBUILT = {
    r"pad": ("0", "valid", "none"),
    r"dilat|\brate\b|group|repe[at]|\breps?\b|count|times|copies|instances|multipli|heads|layers|depth\b": ("1",),
    r"depth ?wise|^dw$|transpos|deconv|pool": ("0", "false", "no"),
    r"bits|precision|d ?type|data type": ("8", "int8"),
    r"\b(type|kind|op|operator|operation)$": ("conv", "conv2d", "convolution", "gemm", "matmul", "fc", "linear"),
}
"""Columns that would change a layer's work, with the values at which they do not."""
_DERIVED = r"\bmacs?\b|flop|param|cycle"
"""What a spreadsheet works out from the sizes, whatever else its label says."""


class Row(NamedTuple):
    name: str
    size: tuple[int, int]
    kernel: tuple[int, int]
    channels: int
    filters: int
    stride: tuple[int, int] = (1, 1)
    batch: int = 1
    is_depthwise: bool = False
    """Then `filters` counts the outputs of each channel."""
    sparsity: Pattern = DENSE

    @property
    def overhang(self) -> tuple[int, ...]:
        """How far the last window reaches past the input: SCALE-Sim rounds sizes up, where frameworks round down."""
        return tuple((taps - size) % step for size, taps, step in zip(self.size, self.kernel, self.stride, strict=True))

    @property
    def output_size(self) -> tuple[int, ...]:
        axes = zip(self.size, self.overhang, self.kernel, self.stride, strict=True)
        return tuple((size + overhang - taps) // step + 1 for size, overhang, taps, step in axes)


class Topology(NamedTuple):
    rows: list[Row]
    notes: list[str]


class _Line(NamedTuple):
    number: int
    name: str
    cells: list[str]

    @property
    def has_sizes(self) -> bool:
        return any(_NUMBER.fullmatch(cell) for cell in self.cells[:3])


def read_rows(path: Path) -> Topology:
    header, lines, titles = _sorted_lines(path)
    if not lines:
        raise InputError(f"{path}: has no layers. Give a SCALE-Sim topology, with a row for each layer.")
    if len(lines) > _MOST_ROWS:
        raise InputError(f"{path}: has {len(lines):,} rows, and the most is {_MOST_ROWS:,}. Split it.")
    if len(lines) > 1 and lines[-1].name.lower().rstrip(":") in _TOTALS:
        raise InputError(
            f"{path}:{lines[-1].number}: this looks like a row of totals, not a layer. Remove or rename it."
        )
    reader = _RowReader(path, header, lines)
    rows = [reader.row(line) for line in lines]
    notes = []
    if titles:
        notes.append(f"these lines of {path.name} have no sizes, and are skipped as titles: {listed(titles)}")
    if reader.unread_columns:
        notes.append(f"these columns of {path.name} are not read: {listed(list(reader.unread_columns))}")
    if depthwise := [row.name for row in rows if row.is_depthwise and row.sparsity.is_sparse]:
        notes.append(f"a depthwise layer cannot be sparse, so these rows run as dense: {listed(depthwise)}")
        rows = [row._replace(sparsity=DENSE) if row.is_depthwise else row for row in rows]
    return Topology(rows, notes)


def _sorted_lines(path: Path) -> tuple[_Line | None, list[_Line], list[str]]:
    """The header, the lines of the layers, and the titles."""
    header: _Line | None = None
    commented_header: _Line | None = None
    lines: list[_Line] = []
    titles = []
    for number, (name, *cells) in read_table(path, is_comment=_is_remark):
        line, is_commented = _Line(number, name, list(map(plain_number, cells))), name.startswith("#")
        if not any(cells):
            if len(re.findall(r"[\s,;|]\d+\b", name)) >= len(_GEMM_COLUMNS):
                raise InputError(f"{path}:{number}: this row is one cell. Separate and quote it as the others are.")
            titles.append(name)
        elif is_commented and not line.has_sizes:
            if not lines and _looks_like_header(line):
                commented_header = line
        elif is_commented and not re.fullmatch(r"#\s*\d\S*", name):
            if all(_SIZE.fullmatch(cell) for cell in line.cells[:3]):
                raise InputError(
                    f"{path}:{number}: {name[:40]} could be a layer or a comment. Remove the # or the whole row."
                )
        elif line.has_sizes or header or lines:
            lines.append(line)
        else:
            header = line
    return header or commented_header, lines, titles


def _is_remark(text: str) -> bool:
    """A line that starts with # may yet be a header or a layer, if it has the cells for one."""
    return text.lstrip(' \t"').startswith("#") and max(map(text.count, ",;\t|")) < len(_GEMM_COLUMNS)


def _looks_like_header(line: _Line) -> bool:
    is_conv = len(line.cells) >= len(_CONV_COLUMNS) and any("stride" in cell.lower() for cell in line.cells)
    return is_conv or sorted(cell.upper() for cell in line.cells[:3]) == sorted(_GEMM_COLUMNS)


def _words(label: str) -> str:
    """strideW, Stride_W and Stride (W) are all "stride w"."""
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", label)).lower()


class _RowReader:
    """The first columns go by position, as in SCALE-Sim, whose own files mislabel them. Later ones go by label."""

    def __init__(self, path: Path, header: _Line | None, lines: list[_Line]) -> None:
        self._path = path
        self._labels = header.cells if header else []
        self._words = [_words(label) for label in self._labels]
        if header:
            self._is_gemm = sorted(label.upper() for label in self._labels[:3]) == sorted(_GEMM_COLUMNS)
        else:
            self._is_gemm = all(sum(map(bool, line.cells)) <= len(_GEMM_COLUMNS) + 1 for line in lines)
        self._columns = _GEMM_COLUMNS if self._is_gemm else _CONV_COLUMNS
        if header and not self._is_in_order():
            raise InputError(
                f"{path}:{header.number}: the columns are read as name, {', '.join(self._columns)}. Reorder them."
            )
        self._batch = self._later_column(_BATCH)
        self._second_stride = None if self._is_gemm else self._later_column("stride")
        self.unread_columns: dict[str, None] = {}

    def _is_in_order(self) -> bool:
        if self._is_gemm:
            return tuple(label.upper() for label in self._labels[:3]) == _GEMM_COLUMNS
        for word, usual in (("channel", _CONV_COLUMNS.index("channels")), ("stride", _CONV_COLUMNS.index("stride"))):
            if next((at for at, words in enumerate(self._words) if word in words), usual) != usual:
                return False
        return not any(re.search("batch|pad|dilat|group", words) for words in self._words[: len(_CONV_COLUMNS)])

    def _later_column(self, pattern: str) -> int | None:
        later = range(len(self._columns), len(self._words))
        return next((at for at in later if re.search(pattern, self._words[at])), None)

    def row(self, line: _Line) -> Row:
        name = line.name or "layer"
        sizes = [self._size(line, at, column) for at, column in enumerate(self._columns)]
        batch = self._optional_size(line, self._batch) or 1
        for at in range(len(self._columns), len(line.cells)):
            if at not in (self._batch, self._second_stride):
                self._check_unread(line, at)
        sparsity = self._sparsity(line)
        if self._is_gemm:
            m, n, k = sizes
            return Row(name, (m, 1), (1, 1), k, n, batch=batch, sparsity=sparsity)
        size, kernel = self._height_first(sizes[0], sizes[1], 0, 1), self._height_first(sizes[2], sizes[3], 2, 3)
        channels, filters, stride = sizes[4:]
        second_stride = self._optional_size(line, self._second_stride) or stride
        strides = self._height_first(stride, second_stride, 6, self._second_stride or 6)
        if kernel[0] > size[0] or kernel[1] > size[1]:
            raise self._fault(line, f"the filter of {name} is larger than its input. Check the order of the columns.")
        return Row(name, size, kernel, channels, filters, strides, batch, "DP" in name, sparsity)

    def _sparsity(self, line: _Line) -> Pattern:
        later = (_cell(line, at) for at in range(len(self._columns), len(line.cells)))
        ratios = [ratio for text in later if (ratio := _SPARSITY.fullmatch(text))]
        if len(ratios) > 1:
            raise self._fault(line, f"{line.name[:40]} has {len(ratios)} ratios. Give only that of its weights.")
        try:
            return parse_pattern(ratios[0][1]) if ratios else DENSE
        except ValueError as error:
            raise self._fault(line, f"the sparsity of {line.name[:40]} is {ratios[0][0][:30]}, but {error}.") from None

    def _height_first(self, first: int, second: int, first_at: int, second_at: int) -> tuple[int, int]:
        is_labelled = second_at < len(self._words)
        if is_labelled and re.search(_ACROSS, self._words[first_at]) and re.search(_DOWN, self._words[second_at]):
            return second, first
        return first, second

    def _size(self, line: _Line, at: int, column: str) -> int:
        text = _cell(line, at)
        if not (size := _SIZE.fullmatch(text)):
            found = f"is {text[:30]!r}" if text else "is missing"
            raise self._fault(line, f"the {column} of {line.name[:40]} {found}. Give a whole number from 1 up.")
        return int(size[1])

    def _optional_size(self, line: _Line, at: int | None) -> int | None:
        return self._size(line, at, self._labels[at].lower()) if at and _cell(line, at) else None

    def _check_unread(self, line: _Line, at: int) -> None:
        if not (text := _cell(line, at)):
            return
        label = self._labels[at] if at < len(self._labels) else ""
        if _SPARSITY.fullmatch(text):
            return
        if not label and at == len(self._columns) and _SIZE.fullmatch(text):
            raise self._fault(
                line, f"the {text} after the {self._columns[-1]} has no label. Head its column batch or stride w."
            )
        words = self._words[at] if label else ""
        idle_values = next((values for pattern, values in _UNBUILT.items() if re.search(pattern, words)), None)
        if idle_values is None or re.search(_DERIVED, words):
            self.unread_columns[label or f"column {at + 2}"] = None
        elif text.lower().removesuffix(".0") not in idle_values:
            raise self._fault(
                line,
                f"the column {label[:40]} is {text[:30]!r}, but a topology has no {words[:40]} other than "
                f"{idle_values[0]}. Put its effect into the sizes and rows, and remove the column.",
            )

    def _fault(self, line: _Line, message: str) -> InputError:
        return InputError(f"{self._path}:{line.number}: {message}")


def _cell(line: _Line, at: int) -> str:
    """Without any remark after it."""
    return line.cells[at].partition("#")[0].strip() if at < len(line.cells) else ""

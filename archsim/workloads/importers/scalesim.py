"""SCALE-Sim's topology files. Each row is a layer by itself, with its own input and output."""

import re
from functools import partial
from math import sqrt
from pathlib import Path
from typing import NamedTuple

import numpy as np

from archsim._tables import plain_number, read_table
from archsim.errors import InputError
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.builtin.checkpoint import SEEDED, seeded_normal
from archsim.workloads.builtin.network import PIXELS
from archsim.workloads.graph import Graph, Shape

_SIZE = re.compile(r"\+?0*([1-9]\d{0,11})(?:[.,]0{1,2})?")
_MOST_ROWS, _TOTALS = 10_000, ("total", "totals", "sum", "grand total")
_CONV_COLUMNS = ("height", "width", "filter height", "filter width", "channels", "filters", "stride")


class Row(NamedTuple):
    name: str
    height: int
    width: int
    kernel_h: int
    kernel_w: int
    channels: int
    filters: int
    stride: int
    is_depthwise: bool = False
    """Then `filters` counts the outputs of each channel."""

    @property
    def output_size(self) -> tuple[int, int]:
        """SCALE-Sim rounds up, where frameworks round down."""
        return -((self.kernel_h - self.height) // self.stride) + 1, -((self.kernel_w - self.width) // self.stride) + 1


def read_rows(path: Path) -> list[Row]:
    lines = [(number, [name, *map(plain_number, cells)]) for number, (name, *cells) in read_table(path) if any(cells)]
    if len(lines) > _MOST_ROWS:
        raise InputError(f"{path}: has {len(lines):,} rows, and the most is {_MOST_ROWS:,}. Split it.")
    first = next((at for at, (_, fields) in enumerate(lines) if any(map(_SIZE.fullmatch, fields[1:4]))), len(lines))
    labels = [field.upper() for field in lines[0][1][1:4]] if first and lines else []
    is_gemm = sorted(labels) == ["K", "M", "N"] or (
        not labels and all(sum(map(bool, fields)) <= 5 for _, fields in lines)
    )
    if is_gemm and labels not in ([], ["M", "N", "K"]):
        raise InputError(
            f"{path}:{lines[0][0]}: the columns are {', '.join(labels)}, but are read as M, N, K. Reorder them."
        )
    for word, usual in (("channel", 5), ("stride", 7)) if labels and not is_gemm else ():
        if next((at for at, label in enumerate(lines[0][1]) if word in label.lower()), usual) != usual:
            raise InputError(
                f"{path}:{lines[0][0]}: the columns are read as name, {', '.join(_CONV_COLUMNS)}. Reorder them."
            )
    if len(lines) > first + 1 and lines[-1][1][0].lower().rstrip(":") in _TOTALS:
        raise InputError(f"{path}:{lines[-1][0]}: this looks like a row of totals, not a layer. Remove or rename it.")
    rows = [_row(f"{path}:{number}", fields, is_gemm) for number, fields in lines[min(first, 1) :]]
    if not rows:
        raise InputError(f"{path}: has no layers. Give a SCALE-Sim topology, with a row for each layer.")
    return rows


def _row(place: str, fields: list[str], is_gemm: bool) -> Row:
    sizes = []
    for at, column in enumerate("MNK" if is_gemm else _CONV_COLUMNS, 1):
        text = fields[at].partition("#")[0].strip() if at < len(fields) else ""
        if not (size := _SIZE.fullmatch(text)):
            found = f"is {text[:30]!r}" if text else "is missing"
            raise InputError(f"{place}: the {column} of {fields[0][:40]} {found}. Give a whole number from 1 up.")
        sizes.append(int(size[1]))
    name = fields[0] or "layer"
    if is_gemm:
        m, n, k = sizes
        return Row(name, m, 1, 1, 1, k, n, 1)
    row = Row(name, *sizes, "DP" in name)  # type: ignore[call-arg, arg-type]
    if row.kernel_h > row.height or row.kernel_w > row.width:
        raise InputError(f"{place}: the filter of {name} is larger than its input. Check the order of the columns.")
    return row


def read_topology(path: Path) -> Graph:
    builder, outputs = GraphBuilder(path.stem, str(path)), []
    for row in read_rows(path):
        if (row.kernel_h, row.kernel_w, row.stride) == (1, row.width, 1) and not row.is_depthwise:
            row = row._replace(
                width=1, kernel_w=1, channels=row.width * row.channels
            )  # a GEMM, written as a convolution
        name, kernel = builder.fresh(row.name), (row.kernel_h, row.kernel_w)
        x = builder.input(builder.fresh(f"{name}.input"), (1, row.height, row.width, row.channels), "float32", PIXELS)
        shape = (*kernel, row.channels, row.filters) if row.is_depthwise else (row.filters, *kernel, row.channels)
        count, terms = (row.channels * row.filters, 1) if row.is_depthwise else (row.filters, row.channels)
        make_weights = partial(_weights, name, shape, row.kernel_h * row.kernel_w * terms)
        w = builder.constant(builder.fresh(f"{name}.w"), shape, "float32", make_weights)
        bias = builder.constant(builder.fresh(f"{name}.b"), (count,), "float32", partial(np.zeros, count, np.float32))
        window = {"pad": [0, (row.kernel_h - row.height) % row.stride, 0, (row.kernel_w - row.width) % row.stride]}
        window |= {"stride": [row.stride] * 2, "dilation": [1, 1]}
        outputs.append(builder.node("depthwise_conv2d" if row.is_depthwise else "conv2d", name, [x, w, bias], **window))
    return builder.finish(
        outputs, [SEEDED, "each row reads its own input from DRAM; sparsity and batch columns are ignored"]
    )


def _weights(name: str, shape: Shape, terms: int) -> np.ndarray:
    return seeded_normal(0, name, shape) / sqrt(terms)

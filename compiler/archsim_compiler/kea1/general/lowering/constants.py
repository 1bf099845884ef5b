"""The bytes of weights, records and tables, laid out in the order in which they are loaded."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from archsim.isa.kea1.arithmetic import ceil_div
from archsim.units.general.vpu import RECORD_BYTES
from archsim.workloads.graph import Tensor
from archsim.workloads.operators.conversions import Rescale
from archsim.workloads.operators.elementwise import Affine, Table
from archsim_compiler.kea1 import arrays
from archsim_compiler.kea1.arrays import Piece
from archsim_compiler.kea1.general.kernels import Kernel, Pass, Product, Weights
from archsim_compiler.kea1.general.views import View
from archsim_compiler.kea1.geometry import POINT


class Entry(NamedTuple):
    """Part of a load. Its data is made only when values are wanted."""

    key: Hashable
    size: int
    make_data: Callable[[], bytes]


def joined(entries: Sequence[Entry]) -> bytes:
    return b"".join(entry.make_data() for entry in entries)


def weight_entries(head: Product, outputs: range, piece: Piece) -> list[Entry]:
    """A row of codes for each output, the indices of sparse ones, and then a row of scales for each output."""
    assert isinstance(head.weights, Weights)
    _, scales, group, sparsity = head.weights
    size = sum(arrays.stored_sizes(head.formats, piece.kept(sparsity), len(outputs)))
    entries = [Entry(piece, size, partial(_codes, head, head.weights, outputs, piece))]
    if scales:
        groups = range(piece.start // group, ceil_div(piece.start + piece.terms, group))
        size = scales.dtype.nbytes(len(outputs) * len(groups))
        entries.append(Entry((piece, "scales"), size, partial(_part_of_matrix, scales, outputs, groups)))
    return entries


def _codes(head: Product, weights: Weights, outputs: range, piece: Piece) -> bytes:
    codes, taps = weights.codes, [axis.taps for axis in head.window or (POINT, POINT)]
    matrix = piece.of(codes.value[outputs.start : outputs.stop].reshape(len(outputs), *taps, -1))
    return arrays.stored(matrix, codes.dtype, weights.sparsity, piece.start, head.zero_points[1], head.sums.name)


def _part_of_matrix(tensor: Tensor, rows: range, cols: range) -> bytes:
    return tensor.value.reshape(tensor.shape[0], -1)[rows.start : rows.stop, cols.start : cols.stop].tobytes()


def taps_entry(weights: Tensor, channels: range) -> Entry:
    height, width, _, _ = weights.shape
    size = weights.dtype.nbytes(height * width * len(channels))
    return Entry("taps", size, lambda: weights.value[:, :, channels.start : channels.stop].tobytes())


def is_parameter(view: View) -> bool:
    """Whether it is a constant that all rows share."""
    return view.array.constant is not None and not any(view.strides[:-1])


def table_of(each: Pass) -> Tensor | None:
    return each.parameters[0] if isinstance(each.operator, Table) else each.table


def parameter_entries(kernel: Kernel, channels: range) -> list[Entry]:
    """All that the kernel's passes need for these elements of a row."""
    entries = []
    for name, view in kernel.reads.items():
        if is_parameter(view):
            own = channels if view.strides[-1] else range(1)
            entries.append(Entry(name, view.dtype.nbytes(len(own)), partial(_elements, view, own)))
    for each in kernel.passes:
        if isinstance(each.operator, Rescale | Affine):
            own = channels if each.is_per_channel else range(1)
            entries.append(Entry(each, RECORD_BYTES * len(own), partial(_records, each, own)))
        if table := table_of(each):
            entries.append(
                Entry((each, "table"), table.nbytes, partial(_part_of_matrix, table, range(table.size), range(1)))
            )
    return entries


def _elements(view: View, channels: range) -> bytes:
    assert view.array.constant
    return view.array.constant.value.ravel()[view.offset + np.array(channels) * view.strides[-1]].tobytes()


def _records(each: Pass, channels: range) -> bytes:
    """Three words for each channel."""

    def words(values: object, dtype: type) -> np.ndarray:
        every: np.ndarray = np.ravel(np.asarray(values))
        own = every[channels.start : channels.stop] if len(every) > 1 else every.repeat(len(channels))
        return own.astype(dtype).view(np.int32)

    bias = each.bias.value if each.bias else np.zeros(1, np.int32)
    if isinstance(each.operator, Rescale):
        scaling = each.operator.scaling
        columns = [bias.astype(np.int64) - scaling.input_zp, scaling.multiplier, scaling.shift]
        return np.stack([words(column, np.int32) for column in columns], axis=1).tobytes()
    gain, offset = [tensor.value for tensor in each.parameters] or [np.ones(1), np.zeros(1)]
    return np.stack(
        [words(bias, bias.dtype.type), words(gain, np.float32), words(offset, np.float32)], axis=1
    ).tobytes()

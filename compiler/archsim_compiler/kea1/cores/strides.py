"""Points a transfer at a window of a larger tensor, where it was compiled for a dense tensor of the window's shape."""

from collections.abc import Iterator

import numpy as np

from archsim.errors import CompileError
from archsim.isa.kea1.op import Op
from archsim.units.dma import Transfer
from archsim_compiler.kea1.cores.costs import run_elements
from archsim_compiler.kea1.cores.parts import size_of
from archsim_compiler.kea1.cores.pieces import Window
from archsim_compiler.kea1.general.views import dense_strides, sizes_of

_LOOPS = ("n1", "dram_s1", "spm_s1"), ("n2", "dram_s2", "spm_s2")


def restrided(op: Op, operands: dict[str, int], window: Window) -> Iterator[dict[str, int]]:
    """`dram_addr` counts from the start of the window's dense copy, and afterwards from that of the whole tensor."""
    tensor, box = window
    run = run_elements(box, tensor.shape)
    if run == size_of(box):
        yield operands | {"dram_addr": operands["dram_addr"] + int(_in_whole(np.array(0), window))}
        return
    if not isinstance(op, Transfer):
        raise CompileError(f"{op.name} needs the rows of {tensor.name} to be dense.")
    dram, spm, lengths = _within_rows(operands, tensor.dtype.nbytes(run))
    patterns = np.column_stack([_in_whole(dram, window), spm, lengths])
    for count, _, _ in _LOOPS:
        patterns = _looped(patterns, op.field[count].range[-1])
    keys = ["dram_addr", "spm_addr", "len0", *(key for loop in _LOOPS for key in loop)]
    for pattern in patterns.tolist():
        yield operands | dict(zip(keys, pattern, strict=True))


def _in_whole(offsets: np.ndarray, window: Window) -> np.ndarray:
    tensor, box = window
    size = tensor.dtype.nbytes(1)
    indices = np.unravel_index(offsets // size, sizes_of(box))
    axes = zip(indices, box, dense_strides(tensor.shape, size), strict=True)
    return np.asarray(sum((index + part.start) * stride for index, part, stride in axes) + offsets % size)


def _within_rows(operands: dict[str, int], row_bytes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The transfer's runs, cut where the window's rows end: where each starts on both sides, and its length."""

    def starts(side: str) -> np.ndarray:
        inner, outer = (np.arange(operands[f"n{loop}"]) * operands[f"{side}_s{loop}"] for loop in (1, 2))
        return (operands[f"{side}_addr"] + outer[:, None] + inner).ravel()

    dram, spm = starts("dram"), starts("spm")
    ends = dram + operands["len0"]
    rows_met = (ends - 1) // row_bytes - dram // row_bytes + 1
    run = np.repeat(np.arange(len(dram)), rows_met)
    row = dram[run] // row_bytes + np.arange(len(run)) - (np.cumsum(rows_met) - rows_met)[run]
    begin, end = np.maximum(dram[run], row * row_bytes), np.minimum(ends[run], (row + 1) * row_bytes)
    return begin, spm[run] + begin - dram[run], end - begin


def _looped(patterns: np.ndarray, most: int) -> np.ndarray:
    """Joins neighbours that differ only in their two addresses, by even steps. Each gains a count and two strides."""
    steps = np.diff(patterns, axis=0)
    is_alike = np.count_nonzero(steps[:, 2:], axis=1) == 0
    # Where a run of equal steps ends, among those from each pattern to the next.
    changes = np.flatnonzero(np.r_[(steps[1:] != steps[:-1]).any(axis=1), True])
    joined, at = [], 0
    while at < len(patterns):
        count, strides = 1, [0, 0]
        if at < len(steps) and is_alike[at]:
            count = min(int(changes[np.searchsorted(changes, at)]) - at + 2, most)
            strides = steps[at, :2].tolist()
        joined.append([*patterns[at].tolist(), count, *strides])
        at += count
    return np.array(joined)

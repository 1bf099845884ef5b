"""Cutting boxes. Parts come in powers of two, so that the cuts of one tensor fall on those of the next."""

from collections.abc import Sequence
from itertools import product
from math import prod

from archsim_compiler.kea1.general.views import Box, replaced, sizes_of
from archsim_compiler.kea1.geometry import chunks, even_cuts, ranges


def halves(whole: range, most: int) -> list[range]:
    parts = 1
    while parts * most < len(whole):
        parts *= 2
    return ranges(even_cuts(whole, min(parts, len(whole))))


def bands(box: Box, most_rows: int, first_axis: int = 0, fold: int = 1) -> list[Box]:
    """In row-major order. The last axis stays whole, and those before `first_axis` go an index at a time.

    Where they cut the innermost run of rows, all but the last are whole `fold`s.
    """
    cuts: list[list[range]] = []
    rows = 1
    for axis in reversed(range(len(box) - 1)):
        fitting = max(most_rows // rows, 1) if axis >= first_axis else 1
        if rows == 1 and 1 < fold <= fitting < len(box[axis]):
            cuts.insert(0, chunks(box[axis], fold * 2 ** ((fitting // fold).bit_length() - 1)))
        else:
            cuts.insert(0, halves(box[axis], fitting))
        rows *= len(box[axis])
    return list(product(*cuts, [box[-1]]))


def around(tiles: Sequence[Box]) -> Box:
    if len(tiles) == 1:
        return tiles[0]
    axes = zip(*tiles, strict=True)
    return tuple(range(min(part.start for part in parts), max(part.stop for part in parts)) for parts in axes)


def rows_in(box: Box) -> int:
    return prod(map(len, box[:-1]))


def columns(box: Box, width: int) -> list[Box]:
    last = box[-1]
    return [replaced(box, -1, last[start : start + width]) for start in range(0, len(last), width)]


def squarish(box: Box, most_elements: int) -> list[Box]:
    """By halving the longest axis, which keeps runs long on both sides of a transpose."""
    sizes = sizes_of(box)
    if prod(sizes) <= max(most_elements, 1):
        return [box]
    axis = sizes.index(max(sizes))
    parts = ranges(even_cuts(box[axis], 2))
    return [tile for part in parts for tile in squarish(replaced(box, axis, part), most_elements)]

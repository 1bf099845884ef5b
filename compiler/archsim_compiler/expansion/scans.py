"""Running sums and the largest values of rows, from elementwise passes and row reductions."""

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.operators.elementwise import Add, Equal, Less, Maximum, Minimum, Select, Sub
from archsim.workloads.operators.layout import Concat, Reshape
from archsim.workloads.operators.reductions import RowMax, RowSum
from archsim.workloads.operators.scans import RunningSum
from archsim_compiler.expansion.rewriter import Rewriter

_PASSES_A_ROUND, _PASSES_A_PAIR = 8, 4
"""Of the two ways to find the k largest of n values: k rounds over the row, or comparing all n by n pairs."""


def running_sum(out: Rewriter, x: str) -> str:
    last, length = len(out.shape(x)) - 1, out.shape(x)[-1]
    for distance in RunningSum.distances(length):
        later, earlier = out.slice(x, last, range(distance, length)), out.slice(x, last, range(length - distance))
        x = out.add(Concat(last), out.slice(x, last, range(distance)), out.add(Add(), later, earlier))
    return x


def top_k(out: Rewriter, x: str, k: int) -> str:
    if k > 1 and _PASSES_A_ROUND * k > _PASSES_A_PAIR * out.shape(x)[-1]:
        return _by_rank(out, x, k)
    return _by_rounds(out, x, k)


def _by_rounds(out: Rewriter, x: str, k: int) -> str:
    """Each place has a ticket, which is higher for earlier ones. A round takes the best ticket of the largest value."""
    dtype, length = out.dtype(x), out.shape(x)[-1]
    least = out.constant(np.array([-np.inf if dtype.is_float else dtype.limits[0]]), dtype)
    tickets, found = out.constant(length - np.arange(length), DType.INT32), []
    while True:
        is_largest = out.cast(out.add(Equal(), x, out.add(RowMax(), x)), DType.INT32)
        best = out.add(RowMax(), out.add(Select(), tickets, is_largest))
        found.append(out.combine(Sub(), length, best))
        if len(found) == k:
            return out.add(Concat(-1), *found) if k > 1 else found[0]
        taken = out.add(Equal(), tickets, best)
        tickets = out.add(Select(), tickets, out.combine(Equal(), taken, 0))
        kept = out.add(Select(), x, out.cast(tickets, dtype))
        x = out.add(Add(), kept, out.add(Select(), least, out.cast(out.combine(Equal(), tickets, 0), dtype)))


def _by_rank(out: Rewriter, x: str, k: int) -> str:
    """A value's rank is the number of those that beat it: the larger ones, and the equal ones before it."""
    *rows, length = out.shape(x)
    own, others = out.add(Reshape((*rows, length, 1)), x), out.add(Reshape((*rows, 1, length)), x)
    is_earlier = out.constant(np.tri(length, k=-1), out.dtype(x))
    wins_tie = out.add(Minimum(), out.add(Equal(), own, others), is_earlier)
    beats = out.cast(out.add(Maximum(), out.add(Less(), own, others), wins_tie), DType.INT32)
    ranks = out.add(Reshape((*rows, 1, length)), out.add(RowSum(), beats))
    has_rank = out.add(Equal(), ranks, out.constant(np.arange(k).reshape(k, 1), DType.INT32))
    found = out.add(RowMax(), out.add(Select(), out.constant(np.arange(length), DType.INT32), has_rank))
    return out.add(Reshape((*rows, k)), found)

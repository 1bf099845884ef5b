"""The elementwise operators that are not one pass as they stand."""

from collections.abc import Sequence

from archsim.workloads.dtypes import DType
from archsim.workloads.operators.elementwise import Add
from archsim_compiler.expansion.rewriter import Rewriter


def flip_sign(out: Rewriter, x: str) -> str:
    dtype, zero_point = (DType.UINT8, 128) if out.dtype(x) is DType.INT8 else (DType.INT8, -128)
    return out.rescale(x, 2**30, 30, dtype, zero_point)


def sum_of(out: Rewriter, terms: Sequence[str]) -> str:
    """Integers saturate only once, at the end, so they are added in int64."""
    dtype = out.dtype(terms[0])
    wide = dtype if dtype.is_float else DType.INT64
    total = out.cast(terms[0], wide)
    for term in terms[1:]:
        total = out.add(Add(), total, out.cast(term, wide))
    return out.cast(total, dtype)

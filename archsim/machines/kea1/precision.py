"""The number formats of ready programs, told from the factors of their products."""

from collections import Counter
from collections.abc import Sequence

from archsim.isa.kea1.program import Kea1Program
from archsim.units.arrays import BY_DATAFLOW
from archsim.units.general import GEMM
from archsim.units.general.operands import TYPES
from archsim.units.mxu import LOAD_W
from archsim.workloads.dtypes import DType

_BY_WEIGHTS_AND_ROWS = {
    (DType.INT8, DType.INT8): "int8",
    (DType.FLOAT8, DType.FLOAT8): "fp8",
    (DType.BFLOAT16, DType.BFLOAT16): "bf16",
    (DType.INT8, DType.BFLOAT16): "w8a16",
    (DType.INT4, DType.BFLOAT16): "w4a16",
    (DType.INT4, DType.INT8): "w4a8",
    (DType.INT4, DType.INT4): "int4",
}


def precision_of(programs: Sequence[Kea1Program]) -> str | None:
    """That in which the array loads the most weights."""
    weights: Counter[str | None] = Counter()
    for program in programs:
        for op in (GEMM, *BY_DATAFLOW.values()):
            for _, each in program.code.of(op).rows():
                name = _BY_WEIGHTS_AND_ROWS.get((TYPES[each["w_type"]], TYPES[each["a_type"]]))
                weights["int4" if name == "w4a8" and not each["group"] else name] += each["k"] * each["n"]
        loads = program.code.of(LOAD_W).operands
        sizes = loads["k_rows"] * loads["n_cols"]
        weights.update(int8=sizes[loads["dtype"] == 0].sum(), int4=sizes[loads["dtype"] == 1].sum())
    return max(+weights, key=weights.__getitem__, default=None)

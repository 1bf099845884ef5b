"""What an importer writes for an operator that archsim cannot compute."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Operator, Shape, Tensor, TensorType
from archsim.workloads.operators.checks import POSITIVE, require, whole


@dataclass(frozen=True)
class Unknown(Operator):
    """One result of the operator that the file calls `name`. The host is charged for its bytes alone.

    `cause` is set if only this form of the operator is lacking, and continues the sentence "node N ...".
    """

    kind = "unknown"

    name: str
    shape: Shape
    dtype: DType
    cause: str = ""
    is_further_result: bool = False
    """Then the node before it stands for the same node of the file, and has been charged for the operands."""

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        require(inputs, "takes one input or more")
        require(isinstance(self.shape, tuple) and self.shape, "needs shape as a list")
        whole("shape", self.shape, POSITIVE, (len(self.shape),))
        return TensorType(self.shape, DType.of(self.dtype))

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """Zeros and ones, which let a calibration go on. No run gives values that depend on them."""
        return np.resize([0, 1], self.shape).astype(DType.of(self.dtype).numpy)

    def operations(self, inputs: Sequence[Tensor], result: Tensor) -> int:
        return 0

    def traffic(self, inputs: Sequence[Tensor], result: Tensor) -> tuple[int, int]:
        return super().traffic(() if self.is_further_result else inputs, result)

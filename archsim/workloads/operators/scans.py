"""Operators that look along the last axis and give more than one number for it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Operator, Tensor, TensorType
from archsim.workloads.operators.checks import only, whole
from archsim.workloads.operators.elementwise import Add


@dataclass(frozen=True)
class TopK(Operator):
    """The indices of the k largest values of each row, the largest first. Equal values keep their order."""

    kind = "top_k"

    k: int

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        x = only(inputs, DType.FLOAT32, DType.INT32)
        whole("k", self.k, (1, x.shape[-1]))
        return TensorType((*x.shape[:-1], self.k), DType.INT32)

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        if np.isnan(inputs[0]).any():
            raise OverflowError("a value is not a number, so it has no rank")
        return np.argsort(-inputs[0].astype(np.float64), kind="stable")[..., : self.k].astype(np.int32)


@dataclass(frozen=True)
class RunningSum(Operator):
    """Each value plus all before it in its row. Floats are added in the order of `distances`."""

    kind = "running_sum"

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        x = only(inputs, DType.FLOAT32, DType.INT32)
        return TensorType(x.shape, x.dtype)

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        sums = inputs[0].copy()
        for distance in self.distances(sums.shape[-1]):
            sums[..., distance:] = Add().reference([sums[..., distance:], sums[..., :-distance]])
        return sums

    @staticmethod
    def distances(length: int) -> Iterator[int]:
        """In each round, every value takes in the one that lies so far before it."""
        return (2**number for number in range((length - 1).bit_length()))

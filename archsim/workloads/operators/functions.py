"""Float functions of one tensor: activations, and softmax and norms over the last axis."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import signature

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Operator, Tensor, TensorType
from archsim.workloads.operators.checks import only, require


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(x / 2)


def _hard_sigmoid(x: np.ndarray, alpha: float = 0.2, beta: float = 0.5) -> np.ndarray:
    return (alpha * x + beta).clip(0, 1)


def _leaky_relu(x: np.ndarray, alpha: float = 0.01) -> np.ndarray:
    return np.where(x < 0, alpha * x, x)


def _power(x: np.ndarray, alpha: float = 1.0) -> np.ndarray:
    return x**alpha


def _softmax(x: np.ndarray) -> np.ndarray:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def _log_softmax(x: np.ndarray) -> np.ndarray:
    return x - np.logaddexp.reduce(x, -1, keepdims=True)


def _rms_norm(x: np.ndarray, eps: float = 1e-5) -> np.ndarray:
    return x / np.sqrt(np.square(x).mean(-1, keepdims=True) + eps)


def _layer_norm(x: np.ndarray, eps: float = 1e-5) -> np.ndarray:
    return _rms_norm(x - x.mean(-1, keepdims=True), eps)


def _erf(x: np.ndarray) -> np.ndarray:
    return np.fromiter(map(math.erf, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    "sigmoid": _sigmoid,
    "tanh": lambda x: np.tanh(x),
    "erf": _erf,
    "silu": lambda x: x * _sigmoid(x),
    "gelu": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "hard_swish": lambda x: x * (x / 6 + 0.5).clip(0, 1),
    "hard_sigmoid": _hard_sigmoid,
    "leaky_relu": _leaky_relu,
    "softmax": _softmax,
    "rms_norm": _rms_norm,
    "layer_norm": _layer_norm,
    "log_softmax": _log_softmax,
    "softplus": lambda x: np.logaddexp(x, 0),
    "abs": lambda x: np.abs(x),
    "exp": lambda x: np.exp(x),
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "log": lambda x: np.log(x),
    "power": _power,
    "log1p": lambda x: np.log1p(x),
    "expm1": lambda x: np.expm1(x),
    "sin": lambda x: np.sin(x),
    "cos": lambda x: np.cos(x),
    "atan": lambda x: np.arctan(x),
    "floor": lambda x: np.floor(x),
    "round": lambda x: np.rint(x),
}


@dataclass(frozen=True)
class Function(Operator):
    """One of FUNCTIONS. A coefficient that is None takes the function's default."""

    kind = "function"

    name: str
    alpha: float | None = None
    beta: float | None = None
    eps: float | None = None

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        x = only(inputs, DType.FLOAT32)
        require(isinstance(self.name, str) and self.name in FUNCTIONS, f"needs a name among {list(FUNCTIONS)}")
        for key, value in self._coefficients.items():
            require(key in signature(FUNCTIONS[self.name]).parameters, f"has {key}, which {self.name} does not take")
            require(isinstance(value, float), "needs real coefficients")
        return TensorType(x.shape, x.dtype)

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        with np.errstate(all="ignore"):  # outside its domain a function gives an infinity or a NaN, as floats do
            return FUNCTIONS[self.name](inputs[0].astype(np.float64), **self._coefficients).astype(np.float32)

    @property
    def _coefficients(self) -> dict[str, float]:
        given = {"alpha": self.alpha, "beta": self.beta, "eps": self.eps}
        return {key: value for key, value in given.items() if value is not None}

"""The float functions that the `function` operator offers. Those over an axis use the last."""

import math
from collections.abc import Callable

import numpy as np

from archsim.workloads.graph import Attrs


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(x / 2)


def _softmax(x: np.ndarray) -> np.ndarray:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def _rms_norm(x: np.ndarray, attrs: Attrs) -> np.ndarray:
    return x / np.sqrt(np.square(x).mean(-1, keepdims=True) + attrs.get("eps", 1e-5))


def _erf(x: np.ndarray) -> np.ndarray:
    return np.vectorize(math.erf, otypes=[np.float64])(x)


FUNCTIONS: dict[str, Callable[[np.ndarray, Attrs], np.ndarray]] = {
    "sigmoid": lambda x, _: _sigmoid(x),
    "tanh": lambda x, _: np.tanh(x),
    "erf": lambda x, _: _erf(x),
    "silu": lambda x, _: x * _sigmoid(x),
    "gelu": lambda x, _: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "hard_swish": lambda x, _: x * (x / 6 + 0.5).clip(0, 1),
    "hard_sigmoid": lambda x, attrs: (attrs.get("alpha", 0.2) * x + attrs.get("beta", 0.5)).clip(0, 1),
    "leaky_relu": lambda x, attrs: np.where(x < 0, attrs.get("alpha", 0.01) * x, x),
    "softmax": lambda x, _: _softmax(x),
    "rms_norm": _rms_norm,
    "layer_norm": lambda x, attrs: _rms_norm(x - x.mean(-1, keepdims=True), attrs),
}

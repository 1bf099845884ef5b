"""Every float Function, from the vector unit's arithmetic and its six special functions."""

from collections.abc import Callable
from functools import partial
from inspect import signature
from math import inf, log, pi, sqrt, tau

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.operators.conversions import Cast
from archsim.workloads.operators.elementwise import Add, Clamp, Less, Maximum, Minimum, Mul, Sub
from archsim.workloads.operators.functions import FUNCTIONS, Function
from archsim.workloads.operators.reductions import RowMax, RowSum
from archsim_compiler.precision.reals import Emitter, Real
from archsim_compiler.primitives import SPECIAL_FUNCTIONS

_SERIES_DEGREE = 7


def rewritten(emit: Emitter, function: Function, x: Real) -> Real:
    _, *parameters = signature(FUNCTIONS[function.name]).parameters.values()
    given = {each.name: getattr(function, each.name) for each in parameters}
    coefficients = {each.name: each.default if given[each.name] is None else given[each.name] for each in parameters}
    return _RECIPES[function.name](emit, x, **coefficients)


def attention_weights(emit: Emitter, scores: Real, dtype: DType, peak: float) -> Real:
    """A softmax whose powers are written in `dtype`, with `peak` as each row's largest.

    The division by their sum is still owed, and a product can take it over. Thus a long row loses no bits to it.
    """
    scores = emit.settled(scores)
    largest = emit.apply(RowMax(), scores)
    # A row that is wholly masked is so negative that adding the logarithm changes nothing. It then peaks at 1.
    level = largest if peak == 1 else emit.shifted(largest, -log(peak))
    powers = _special(emit, emit.apply(Sub(), scores, level), "exp").tensor
    if dtype is not DType.FLOAT32:
        powers = emit.node(Cast(dtype), powers)
    return Real(powers, factor=_special(emit, emit.apply(RowSum(), Real(powers)), "reciprocal").tensor)


def _special(emit: Emitter, x: Real, name: str) -> Real:
    return emit.apply(Function(name), x)


def _line(emit: Emitter, x: Real, slope: float, intercept: float) -> Real:
    return emit.shifted(emit.scaled(x, slope), intercept)


def _sigmoid(emit: Emitter, x: Real) -> Real:
    return _line(emit, _special(emit, emit.scaled(x, 0.5), "tanh"), 0.5, 0.5)


def _gated_by(emit: Emitter, x: Real, name: str, slope: float) -> Real:
    """x * (1 + f(slope * x)) / 2. Only `slope * x` is ever made, in the pass that x was owed anyway."""
    argument = emit.settled(emit.scaled(x, slope))
    gate = _line(emit, _special(emit, argument, name), 0.5 / slope, 0.5 / slope)
    return emit.apply(Mul(), argument, gate)


def _gelu_tanh(emit: Emitter, x: Real) -> Real:
    x, slope = emit.settled(x), sqrt(2 / pi)
    cubic = emit.apply(Mul(), x, _line(emit, emit.apply(Mul(), x, x), 0.044715 * slope, slope))
    return emit.apply(Mul(), x, _line(emit, _special(emit, cubic, "tanh"), 0.5, 0.5))


def _hard_sigmoid(emit: Emitter, x: Real, alpha: float, beta: float) -> Real:
    return emit.clamped(_line(emit, x, alpha, beta), Clamp(0.0, 1.0))


def _hard_swish(emit: Emitter, x: Real) -> Real:
    x = emit.settled(x)
    return emit.apply(Mul(), x, _hard_sigmoid(emit, x, 1 / 6, 0.5))


def _leaky_relu(emit: Emitter, x: Real, alpha: float) -> Real:
    x = emit.settled(x)
    return emit.apply(Maximum() if alpha <= 1 else Minimum(), x, emit.scaled(x, alpha))


def _softplus(emit: Emitter, x: Real) -> Real:
    """max(x, 0) + log(1 + exp(-|x|)), which cannot overflow."""
    x = emit.settled(x)
    power = _special(emit, emit.apply(Minimum(), x, emit.scaled(x, -1.0)), "exp")
    return emit.apply(Add(), emit.clamped(x, Clamp(0.0, inf)), _special(emit, emit.shifted(power, 1.0), "log"))


def _power(emit: Emitter, x: Real, alpha: float) -> Real:
    if alpha == -0.5:
        return _special(emit, x, "rsqrt")
    if alpha == 0.5:
        return _special(emit, _special(emit, x, "rsqrt"), "reciprocal")
    if not alpha.is_integer():
        return _special(emit, emit.scaled(_special(emit, x, "log"), alpha), "exp")
    if alpha < 0:
        return _special(emit, _power(emit, x, -alpha), "reciprocal")
    if alpha == 0:
        return emit.clamped(x, Clamp(1.0, 1.0))
    result = x = emit.settled(x)
    for bit in f"{int(alpha):b}"[1:]:  # square and multiply
        result = emit.apply(Mul(), result, result)
        if bit == "1":
            result = emit.apply(Mul(), result, x)
    return result


def _expm1(emit: Emitter, x: Real) -> Real:
    """tanh(x / 2) (exp(x) + 1), in which nothing cancels."""
    x = emit.settled(x)
    return emit.apply(Mul(), _special(emit, emit.scaled(x, 0.5), "tanh"), emit.shifted(_special(emit, x, "exp"), 1.0))


def _log1p(emit: Emitter, x: Real) -> Real:
    """log(1 + x), and what the sum lost of a small x."""
    x = emit.settled(x)
    small = emit.settled(emit.clamped(x, Clamp(-0.5, 1.0)))
    raised = emit.settled(emit.shifted(small, 1.0))
    lost = emit.apply(Mul(), emit.apply(Sub(), small, emit.shifted(raised, -1.0)), _special(emit, raised, "reciprocal"))
    return emit.apply(Add(), _special(emit, emit.shifted(x, 1.0), "log"), lost)


def _round(emit: Emitter, x: Real) -> Real:
    """By way of int32. What lies beyond 2 ** 23 is whole already."""
    x = emit.settled(x)
    near = emit.settled(emit.clamped(x, Clamp(-(2.0**23), 2.0**23)))
    return emit.apply(Add(), _nearest_whole(emit, near), emit.apply(Sub(), x, near))


def _nearest_whole(emit: Emitter, x: Real) -> Real:
    return Real(emit.node(Cast(DType.INT32), emit.wide(x)))


def _floor(emit: Emitter, x: Real) -> Real:
    x = emit.settled(x)
    nearest = _round(emit, x)
    return emit.apply(Sub(), nearest, emit.apply(Less(), x, nearest))


def _even_series(emit: Emitter, x: Real, function: Callable[[np.ndarray], np.ndarray], reach: float) -> Real:
    """An even function for x from -reach to reach, as a polynomial in x * x that is as exact as float32."""
    from numpy.polynomial import Chebyshev, Polynomial

    fitted = Chebyshev.interpolate(lambda squares: function(np.sqrt(squares)), _SERIES_DEGREE, domain=[0, reach**2])
    *lower, second, highest = fitted.convert(kind=Polynomial).coef.astype(np.float64).tolist()
    squares = emit.apply(Mul(), x, x)
    made = _line(emit, squares, highest, second)
    for coefficient in reversed(lower):
        made = emit.shifted(emit.apply(Mul(), made, squares), coefficient)
    return made


def _within_a_turn(emit: Emitter, x: Real) -> Real:
    """The same angle, from -pi to pi. A turn is taken in two parts, of which the first has few bits and is exact."""
    x = emit.settled(x)
    turns = emit.settled(_nearest_whole(emit, emit.scaled(x, 1 / tau)))
    for part in (6.28125, tau - 6.28125):
        x = emit.apply(Sub(), x, emit.scaled(turns, part))
    return x


def _sin(emit: Emitter, x: Real) -> Real:
    angle = _within_a_turn(emit, x)
    return emit.apply(Mul(), angle, _even_series(emit, angle, lambda at: np.sin(at) / at, pi))


def _cos(emit: Emitter, x: Real) -> Real:
    return _even_series(emit, _within_a_turn(emit, x), np.cos, pi)


def _atan(emit: Emitter, x: Real) -> Real:
    """Twice the angle whose tangent is x / (1 + sqrt(1 + x * x)), which lies within -1 to 1."""
    x = emit.settled(emit.clamped(x, Clamp(-1e18, 1e18)))
    hypotenuse = _power(emit, emit.shifted(emit.apply(Mul(), x, x), 1.0), 0.5)
    half = emit.apply(Mul(), x, _special(emit, emit.shifted(hypotenuse, 1.0), "reciprocal"))
    return emit.apply(Mul(), half, _even_series(emit, half, lambda at: 2 * np.arctan(at) / at, 1.0))


def _log_softmax(emit: Emitter, x: Real) -> Real:
    x = emit.settled(x)
    lowered = emit.apply(Sub(), x, emit.apply(RowMax(), x))
    total = emit.apply(RowSum(), _special(emit, lowered, "exp"))
    return emit.apply(Sub(), lowered, _special(emit, total, "log"))


def _rms_norm(emit: Emitter, x: Real, eps: float) -> Real:
    x = emit.settled(x)
    squares = emit.apply(RowSum(), emit.apply(Mul(), x, x))
    return emit.product(x, _special(emit, _line(emit, squares, 1 / emit.shape(x)[-1], eps), "rsqrt"))


def _layer_norm(emit: Emitter, x: Real, eps: float) -> Real:
    x = emit.settled(x)
    mean = emit.scaled(emit.apply(RowSum(), x), 1 / emit.shape(x)[-1])
    return _rms_norm(emit, emit.apply(Sub(), x, mean), eps)


_RECIPES: dict[str, Callable[..., Real]] = {
    **{name: partial(_special, name=name) for name in SPECIAL_FUNCTIONS},
    "sigmoid": _sigmoid,
    "silu": partial(_gated_by, name="tanh", slope=0.5),
    "gelu": partial(_gated_by, name="erf", slope=sqrt(0.5)),
    "gelu_tanh": _gelu_tanh,
    "hard_sigmoid": _hard_sigmoid,
    "hard_swish": _hard_swish,
    "leaky_relu": _leaky_relu,
    "abs": partial(_leaky_relu, alpha=-1.0),
    "softplus": _softplus,
    "power": _power,
    "log1p": _log1p,
    "expm1": _expm1,
    "sin": _sin,
    "cos": _cos,
    "atan": _atan,
    "floor": _floor,
    "round": _round,
    "softmax": partial(attention_weights, dtype=DType.FLOAT32, peak=1),
    "log_softmax": _log_softmax,
    "rms_norm": _rms_norm,
    "layer_norm": _layer_norm,
}

"""Layer norm and RMS norm over the last axis."""

from archsim.workloads.graph import Node
from archsim.workloads.operators.elementwise import Add, Mul, Sub
from archsim.workloads.operators.functions import Function
from archsim.workloads.operators.norm import Norm
from archsim.workloads.operators.pools import GlobalAvgPool
from archsim.workloads.recognition.rewriting import Rewrite

_EXPONENTS = {"rsqrt": -0.5, "reciprocal": -1.0}
_DEFAULT_EPS = 1e-5


def unit_norm(into: Rewrite, node: Node) -> str | None:
    """x * (mean(x ** 2) + eps) ** -0.5, where x may be a difference from the mean."""
    for x, factor in into.pairs(node.output, Mul):
        base, exponent = _as_power(into, factor)
        total = into.with_scalar(base, Add)
        if exponent != -0.5 or not total or total[1] < 0 or into.shape(factor) != (*into.shape(x)[:-1], 1):
            continue
        squares = _averaged(into, total[0], into.shape(x)[-1])
        if squares and (_as_power(into, squares) == (into.unshaped(x), 2) or (x, x) in into.pairs(squares, Mul)):
            uncentred = _uncentred(into, x)
            function = Function("layer_norm" if uncentred else "rms_norm", eps=total[1])
            return into.derive(function, node.name, [uncentred or x])
    return None


def _as_power(into: Rewrite, name: str) -> tuple[str, float]:
    """A base and an exponent. Only a root's own inverse is looked through, which is the same for any base."""
    name, exponent = into.unshaped(name), 1.0
    while (
        abs(exponent) == 1 and (node := into.graph.writer.get(name)) and isinstance(function := node.operator, Function)
    ):
        own = function.alpha if function.name == "power" else _EXPONENTS.get(function.name)
        if own is None:
            break
        name, exponent = into.unshaped(node.inputs[0]), exponent * own
    return name, exponent


def _averaged(into: Rewrite, name: str, width: int) -> str | None:
    """The tensor of whose rows of this width this is the mean."""
    if not (pool := into.made_by(into.unshaped(name), GlobalAvgPool)):
        return None
    _, down, across, channels = into.shape(pool.inputs[0])
    return into.unshaped(pool.inputs[0]) if (down * across, channels) == (width, 1) else None


def _uncentred(into: Rewrite, name: str) -> str | None:
    if not (difference := into.made_by(name, Sub)):
        return None
    x, mean = difference.inputs
    is_for_each_row = into.shape(mean) == (*into.shape(x)[:-1], 1)
    return x if is_for_each_row and _averaged(into, mean, into.shape(x)[-1]) == into.unshaped(x) else None


def norm(into: Rewrite, node: Node) -> str | None:
    """A unit norm, with the gain and then the shift that follow it."""
    name, by_channel = node.output, list[str]()
    for kind in (Add, Mul):
        for x, values in into.pairs(name, kind):
            tensor, shape = into.tensors[values], into.shape(name)
            is_by_channel = tensor.is_constant and tensor.size == tensor.shape[-1] == shape[-1]
            if is_by_channel and into.shape(x) == shape and into.graph.sole_reader(x):
                name, by_channel = x, [values, *by_channel]
                break
        else:
            if by_channel:  # a shift needs a gain before it
                return None
    unit = into.graph.writer.get(name)
    if not (unit and isinstance(unit.operator, Function) and unit.operator.name in ("layer_norm", "rms_norm")):
        return None
    eps = unit.operator.eps
    operands = [into.in_shape(each, into.shape(name)[-1:]) for each in by_channel]
    operator = Norm(unit.operator.name == "layer_norm", _DEFAULT_EPS if eps is None else eps)
    return into.derive(operator, node.name, [unit.inputs[0], *operands])

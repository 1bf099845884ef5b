"""LSTMs, unrolled over their steps. The integer form is that of TFLite Micro."""

from collections.abc import Callable
from math import log2
from typing import NamedTuple

import numpy as np

from archsim.workloads.dtypes import DType, Quant
from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing import elementwise, norms
from archsim.workloads.importers.composing.products import product
from archsim.workloads.importers.composing.values import Constant, Value, real
from archsim.workloads.importers.tflite import wide
from archsim.workloads.importers.tflite.call import Call
from archsim.workloads.importers.tflite.elementwise import real_values
from archsim.workloads.importers.tflite.products import scaled_sums
from archsim.workloads.importers.tflite.whole import Whole
from archsim.workloads.operators.conversions import Rescale
from archsim.workloads.operators.products import FullyConnected

# The slots of the operands. Each of the first five is that of the input gate, and the other gates follow.
_INPUT_WEIGHTS, _HIDDEN_WEIGHTS, _BIASES, _NORM_GAINS = 1, 5, 12, 20
_PEEPHOLES = {0: 9, 1: 10, 3: 11}
_PROJECTION, _PROJECTION_BIAS, _HIDDEN, _MEMORY = 16, 17, 18, 19
_ADMIT, _KEEP, _CANDIDATE, _EMIT = range(4)
_TANH = 4
_ACTIVATIONS = {0: (-np.inf, np.inf), 1: (0, np.inf), 2: (-1, 1), 3: (0, 6)}
_GATE_SUMS, _GATE_SCALE = Quant(2**-12, 0), 2**-15


class _Cell(NamedTuple):
    feed: Callable[[Value], list[Value]]
    """From the whole input, its share of the gates at every step."""
    step: Callable[[list[Value], Value, Value], tuple[Value, Value]]
    """From one step's shares, the hidden state and the memory, the next two."""


def lstm(call: Call) -> str:
    """UNIDIRECTIONAL_SEQUENCE_LSTM, and LSTM, which is one step of it."""
    compose, x = call.compose, call.given()
    if call.option("kernel_type") or len(call.slots) not in (20, 24):
        raise UnsupportedError("has the kernel_type BASIC, which is not supported")
    if call.option("diagonal_recurrent_tensors"):
        raise UnsupportedError("has diagonal_recurrent_tensors, which is not supported")
    cell = _real_cell(call) if call.is_float else _integer_cell(call)
    time_axis = 0 if call.option("time_major") or call.kind == "LSTM" else 1
    sequence = compose.reshape(x, [1, *x.shape]) if len(x.shape) == 2 else x
    shares, (hidden, memory) = cell.feed(sequence), (call.variable(_HIDDEN), call.variable(_MEMORY))
    batch, outputs = sequence.shape[1 - time_axis], []
    hidden, memory = (_for_batch(call, each, batch) for each in (hidden, memory))
    for step in range(sequence.shape[time_axis]):
        hidden, memory = cell.step([compose.item(each, time_axis, step) for each in shares], hidden, memory)
        outputs.append(compose.reshape(hidden, [*hidden.shape[:time_axis], 1, *hidden.shape[time_axis:]]))
    call.assign(_HIDDEN, hidden)
    call.assign(_MEMORY, memory)
    return compose.plain(hidden if len(x.shape) == 2 else compose.concat(outputs, time_axis))


def _for_batch(call: Call, state: Value, batch: int) -> Value:
    """A state that starts empty is alike for each item, at any batch."""
    if isinstance(state, Constant) or state.shape[0] != batch:
        return call.compose.take(state, 0, np.zeros(batch, int))
    return state


def _real_cell(call: Call) -> _Cell:
    compose, kind = call.compose, call.option("fused_activation_function")
    memory_bound, hidden_bound = call.real_option("cell_clip"), call.real_option("proj_clip")
    if kind != _TANH and kind not in _ACTIVATIONS:
        raise UnsupportedError("has the unsupported fused_activation_function SIGN_BIT")
    gates = [gate for gate in range(4) if call.has(_INPUT_WEIGHTS + gate)]  # without the first, it is 1 - the second
    has_norms = call.has(_NORM_GAINS + _KEEP)
    given = {
        slot: real(real_values(call, slot))
        for slot in call.slots[1:]
        if call.has(slot) and slot not in (_HIDDEN, _MEMORY)
    }
    size = given[_BIASES + _KEEP].shape[0]

    def of_all_gates(first_slot: int) -> Value:
        return real(np.concatenate([given[first_slot + gate].array for gate in gates]).T)

    def activated(x: Value) -> Value:
        if kind == _TANH:
            return elementwise.function(compose, "tanh", x)
        return elementwise.clamped(compose, x, *_ACTIVATIONS[kind])

    def bounded(x: Value, bound: float) -> Value:
        return elementwise.clamped(compose, x, -bound, bound) if bound > 0 else x

    def feed(x: Value) -> list[Value]:
        return [product(compose, x, of_all_gates(_INPUT_WEIGHTS), None if has_norms else of_all_gates(_BIASES))]

    def gate_of(sums: Value, gate: int, memory: Value) -> Value:
        own = compose.slice(sums, {1: slice(gates.index(gate) * size, (gates.index(gate) + 1) * size)})
        if _PEEPHOLES.get(gate) in given:
            own = elementwise.add(compose, own, elementwise.multiply(compose, memory, given[_PEEPHOLES[gate]]))
        if has_norms:
            own = norms.layer_norm(compose, own, 1, 1e-8, given[_NORM_GAINS + gate], given[_BIASES + gate])
        return activated(own) if gate == _CANDIDATE else elementwise.function(compose, "sigmoid", own)

    hidden_weights = of_all_gates(_HIDDEN_WEIGHTS)
    projection = compose.transpose(given[_PROJECTION], [1, 0]) if _PROJECTION in given else None

    def step(shares: list[Value], hidden: Value, memory: Value) -> tuple[Value, Value]:
        sums = elementwise.add(compose, shares[0], product(compose, hidden, hidden_weights))
        keep = gate_of(sums, _KEEP, memory)
        admit = gate_of(sums, _ADMIT, memory) if _ADMIT in gates else elementwise.subtract(compose, real(1), keep)
        admitted = elementwise.multiply(compose, admit, gate_of(sums, _CANDIDATE, memory))
        memory = bounded(elementwise.add(compose, elementwise.multiply(compose, keep, memory), admitted), memory_bound)
        hidden = elementwise.multiply(compose, gate_of(sums, _EMIT, memory), activated(memory))
        if projection:
            hidden = bounded(product(compose, hidden, projection, given.get(_PROJECTION_BIAS)), hidden_bound)
        return hidden, memory

    return _Cell(feed, step)


def _integer_cell(call: Call) -> _Cell:
    compose, memory_scale, hidden_quant = call.compose, float(call.quant(_MEMORY).scale), call.quant(_HIDDEN)
    extras = {"peepholes": _PEEPHOLES[_KEEP], "a projection": _PROJECTION, "layer norms": _NORM_GAINS + _KEEP}
    for name in (name for name, slot in extras.items() if call.has(slot)):
        raise UnsupportedError(f"has {name} in its integer form, which is not supported")
    if not call.has(_INPUT_WEIGHTS) or call.option("fused_activation_function") != _TANH:
        raise UnsupportedError("needs an input gate and the activation TANH in its integer form")
    call.real_option("proj_clip")  # there is no projection
    bound = min(int(call.real_option("cell_clip") / memory_scale), DType.INT16.limits[1])
    bits = 12 + round(log2(memory_scale))
    memory_steps = (3 << bits, 0) if bits >= 0 else (3, -bits)
    size = call.operand(_BIASES).shape[0]

    def layer(first_slot: int, source: Quant, bias: np.ndarray | None) -> Callable[[Value], Whole]:
        """The four gates as one product. TFLite Micro multiplies the two scales in float32."""
        slots = range(first_slot, first_slot + 4)
        weights = call.builder.literal(call.operand(first_slot).name, np.concatenate(list(map(call.data, slots))))
        scales = [np.float32(source.scale) * np.float32(call.quant(slot).scale) for slot in slots]
        factors = np.repeat(scales, size).astype(np.float64) / _GATE_SUMS.scale

        def sums_of(x: Value) -> Whole:
            operator = FullyConnected(input_zp=source.zero_point)
            sums, scaling = scaled_sums(call, operator, compose.plain(x), weights, bias, factors, 0, DType.INT16, True)
            return Whole(call, sums).then(Rescale(scaling))

        return sums_of

    biases = np.concatenate([call.data(_BIASES + gate) for gate in range(4)])
    fed, recalled = layer(_INPUT_WEIGHTS, call.quant(), biases), layer(_HIDDEN_WEIGHTS, hidden_quant, None)

    def as_value(x: Whole) -> Value:
        return compose.result(x.tensor, x.dtype)

    def as_whole(x: Value) -> Whole:
        return Whole(call, compose.plain(x))

    def times(a: Whole, b: Whole) -> Whole:
        return a.cast(DType.INT32) * b.cast(DType.INT32)

    def plus(a: Whole, b: Whole) -> Whole:
        return (a.cast(DType.INT32) + b.cast(DType.INT32)).cast(DType.INT16)

    def step(shares: list[Value], hidden: Value, memory: Value) -> tuple[Value, Value]:
        sums = as_value(plus(as_whole(shares[0]), recalled(hidden)))
        parts = [as_whole(compose.slice(sums, {1: slice(gate * size, (gate + 1) * size)})) for gate in range(4)]
        admit, keep, emit = (wide.logistic(parts[gate]) for gate in (_ADMIT, _KEEP, _EMIT))
        kept = times(keep, as_whole(memory)).scaled(_GATE_SCALE, DType.INT16)
        admitted = times(admit, wide.tanh(parts[_CANDIDATE])).scaled(_GATE_SCALE**2 / memory_scale, DType.INT16)
        total = plus(kept, admitted)
        total = total.clipped(-bound, bound) if bound > 0 else total
        shown = times(wide.tanh(total, memory_steps), emit)
        factor = _GATE_SCALE**2 / float(hidden_quant.scale)
        return as_value(shown.scaled(factor, call.result_type, output_zp=hidden_quant.zero_point)), as_value(total)

    return _Cell(lambda x: [as_value(fed(x))], step)

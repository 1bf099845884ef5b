"""RNN, GRU and LSTM, unrolled over their steps."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.onnx.call import Call
from archsim.workloads.importers.onnx.composer import Composer
from archsim.workloads.importers.onnx.products import product
from archsim.workloads.importers.onnx.values import FLOATS, Constant, Value, real
from archsim.workloads.operators.elementwise import Add, Clamp, Mul, Sub
from archsim.workloads.operators.functions import Function

_SIGMOID, _TANH = Function("sigmoid"), Function("tanh")
_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_FIRST_STATE_SLOT = 5
_SATURATED = 7.0
"""Beyond this, sigmoid and tanh are within 0.001 of their limits, so int8 need spend no range there."""


class _Cell(NamedTuple):
    """One direction. Each step takes the input's share of the gates and the state, and gives the next state."""

    compose: Composer
    weights: np.ndarray
    """For the hidden state: [hidden size, gates * hidden size]."""
    bias: np.ndarray
    resets_after_product: bool

    def rnn(self, fed: Value, state: Sequence[Value]) -> list[Value]:
        (hidden,) = state
        return [self._gate(_TANH, fed, self._recurrence(hidden, 0, 1))]

    def gru(self, fed: Value, state: Sequence[Value]) -> list[Value]:
        (hidden,), apply = state, self.compose.apply
        both = self._gate(_SIGMOID, self._part(fed, 0, 2), self._recurrence(hidden, 0, 2))
        update, reset = self._part(both, 0, 1), self._part(both, 1, 2)
        if self.resets_after_product:
            recalled = apply(Mul(), reset, self._recurrence(hidden, 2, 3))
        else:
            recalled = self._recurrence(apply(Mul(), reset, hidden), 2, 3)
        candidate = self._gate(_TANH, self._part(fed, 2, 3), recalled)
        return [apply(Add(), candidate, apply(Mul(), update, apply(Sub(), hidden, candidate)))]

    def lstm(self, fed: Value, state: Sequence[Value]) -> list[Value]:
        (hidden, memory), apply = state, self.compose.apply
        sums = self._sum(fed, self._recurrence(hidden, 0, 4))
        admit, emit, keep = (apply(_SIGMOID, self._part(sums, gate, gate + 1)) for gate in range(3))
        candidate = apply(_TANH, self._part(sums, 3, 4))
        memory = apply(Add(), apply(Mul(), keep, memory), apply(Mul(), admit, candidate))
        return [apply(Mul(), emit, apply(_TANH, memory)), memory]

    def largest_recurrence(self, largest_hidden: float) -> float:
        """The most that the hidden state can add to a gate."""
        return float((largest_hidden * np.abs(self.weights).sum(0) + np.abs(self.bias)).max())

    def _columns(self, first_gate: int, end_gate: int) -> slice:
        return slice(first_gate * len(self.weights), end_gate * len(self.weights))

    def _part(self, gates: Value, first_gate: int, end_gate: int) -> Value:
        return self.compose.slice(gates, {1: self._columns(first_gate, end_gate)})

    def _recurrence(self, hidden: Value, first_gate: int, end_gate: int) -> Value:
        columns = self._columns(first_gate, end_gate)
        return product(self.compose, hidden, real(self.weights[:, columns]), real(self.bias[columns]))

    def _gate(self, function: Function, fed: Value, recalled: Value) -> Value:
        return self.compose.apply(function, self._sum(fed, recalled))

    def _sum(self, fed: Value, recalled: Value) -> Value:
        return self.compose.apply(Clamp(-_SATURATED, _SATURATED), self.compose.apply(Add(), fed, recalled))


_STEPS: dict[str, Callable[[_Cell, Value, Sequence[Value]], list[Value]]] = {
    "RNN": _Cell.rnn,
    "GRU": _Cell.gru,
    "LSTM": _Cell.lstm,
}


def recurrent(call: Call) -> list[Value]:
    x, compose = call.real(), call.compose
    input_weights, hidden_weights = call.constant(1, FLOATS).held(), call.constant(2, FLOATS).held()
    directions, width, size = hidden_weights.shape
    biases = call.constant(3, FLOATS).held() if call.optional(3) else np.zeros((directions, 2 * width))
    direction = call.choice("direction", "forward", ["reverse", "bidirectional"])
    resets_after_product = bool(call.attribute("linear_before_reset", 0))
    batch_first = call.attribute("layout", 0)
    call.choice("activations", _ACTIVATIONS[call.op] * directions)
    call.choice("input_forget", 0)
    call.ignore("hidden_size", "output_sequence")  # the weights and the outputs show them

    def batch_second(value: Value) -> Value:
        return compose.transpose(value, [1, 0, 2]) if batch_first else value

    x = batch_second(x)
    steps, batch, _ = x.shape
    if any(length != steps for length in call.integers(4)):
        raise UnsupportedError("has sequence_lens shorter than its input, which is not supported")
    given = [call.optional(_FIRST_STATE_SLOT + at, FLOATS) for at in range(2 if call.op == "LSTM" else 1)]
    initial = [batch_second(each) if each else real(np.zeros((directions, batch, size))) for each in given]

    sequences, last_states = [], []
    for way in range(directions):
        cell = _Cell(compose, hidden_weights[way].T, biases[way, width:], resets_after_product)
        fed = product(compose, x, real(input_weights[way].T), real(biases[way, :width]))
        if isinstance(initial[0], Constant):
            bound = _SATURATED + cell.largest_recurrence(max(float(np.abs(initial[0].array).max()), 1))
            fed = compose.apply(Clamp(-bound, bound), fed)
        state, hidden_at = [_item(compose, each, way) for each in initial], {}
        for step in reversed(range(steps)) if way or direction == "reverse" else range(steps):
            state = _STEPS[call.op](cell, _item(compose, fed, step), state)
            hidden_at[step] = state[0]
        sequences.append([hidden_at[step] for step in range(steps)])
        last_states.append(state)

    every_hidden = compose.concat([sequence[step] for step in range(steps) for sequence in sequences], axis=0)
    every_hidden = compose.reshape(every_hidden, [steps, directions, batch, size])
    finals = [
        compose.reshape(compose.concat(each, 0), [directions, batch, size]) for each in zip(*last_states, strict=True)
    ]
    return [compose.transpose(every_hidden, [2, 0, 1, 3]) if batch_first else every_hidden, *map(batch_second, finals)]


def _item(compose: Composer, x: Value, index: int) -> Value:
    """x[index]."""
    if isinstance(x, Constant):
        return Constant(x.array[index])
    return compose.reshape(compose.slice(x, {0: slice(index, index + 1)}), x.shape[1:])

"""Recurrent layers, unrolled over their steps."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.products import product
from archsim.workloads.importers.composing.values import Constant, Value, real
from archsim.workloads.operators.elementwise import Add, Clamp, Mul, Sub
from archsim.workloads.operators.functions import Function

_SIGMOID, _TANH = Function("sigmoid"), Function("tanh")
_SATURATED = 7.0
"""Beyond this, sigmoid and tanh are within 0.001 of their limits, so int8 need spend no range there."""


class _Cell(NamedTuple):
    """One direction. Each step takes the input's share of the gates and the state, and gives the next state."""

    compose: Composer
    weights: np.ndarray
    """For the hidden state: [hidden size, gates * hidden size]."""
    bias: np.ndarray
    resets_after_product: bool
    peepholes: np.ndarray | None
    """What an LSTM's memory adds to each of its first three gates: [3, hidden size]."""
    shared: dict[tuple[int, int], tuple[Constant, Constant]]
    """The weights and the bias of some gates, which all the steps use."""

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
        recalled = self._recurrence(hidden, 0, 4)
        sums = self._sum(fed, recalled) if self.peepholes is None else apply(Add(), fed, recalled)

        def gate(number: int, memory: Value) -> Value:
            own = self._part(sums, number, number + 1)
            if self.peepholes is None:
                return apply(_SIGMOID, own)
            return self._gate(_SIGMOID, own, apply(Mul(), memory, real(self.peepholes[number])))

        admit, keep, candidate = gate(0, memory), gate(2, memory), apply(_TANH, self._part(sums, 3, 4))
        memory = apply(Add(), apply(Mul(), keep, memory), apply(Mul(), admit, candidate))
        return [apply(Mul(), gate(1, memory), apply(_TANH, memory)), memory]

    def largest_recurrence(self, largest_hidden: float) -> float:
        """The most that the hidden state can add to a gate."""
        return float((largest_hidden * np.abs(self.weights).sum(0) + np.abs(self.bias)).max())

    def _columns(self, first_gate: int, end_gate: int) -> slice:
        return slice(first_gate * len(self.weights), end_gate * len(self.weights))

    def _part(self, gates: Value, first_gate: int, end_gate: int) -> Value:
        return self.compose.slice(gates, {1: self._columns(first_gate, end_gate)})

    def _recurrence(self, hidden: Value, first_gate: int, end_gate: int) -> Value:
        columns = self._columns(first_gate, end_gate)
        own = self.shared.setdefault((first_gate, end_gate), (real(self.weights[:, columns]), real(self.bias[columns])))
        return product(self.compose, hidden, *own)

    def _gate(self, function: Function, fed: Value, recalled: Value) -> Value:
        return self.compose.apply(function, self._sum(fed, recalled))

    def _sum(self, fed: Value, recalled: Value) -> Value:
        return self.compose.apply(Clamp(-_SATURATED, _SATURATED), self.compose.apply(Add(), fed, recalled))


_STEPS: dict[str, Callable[[_Cell, Value, Sequence[Value]], list[Value]]] = {
    "RNN": _Cell.rnn,
    "GRU": _Cell.gru,
    "LSTM": _Cell.lstm,
}


def unrolled(
    compose: Composer,
    kind: str,
    x: Value,
    input_weights: np.ndarray,
    hidden_weights: np.ndarray,
    biases: np.ndarray | None = None,
    initial: Sequence[Value | None] = (None, None),
    *,
    is_reversed: bool = False,
    resets_after_product: bool = False,
    peepholes: np.ndarray | None = None,
) -> list[Value]:
    """Every hidden state as [steps, directions, batch, size], then each last state as [directions, batch, size].

    `kind` is RNN, GRU or LSTM, and x is [steps, batch, inputs]. The weights are [directions, gates * size, inputs] and
    [directions, gates * size, size], and `biases` has theirs side by side. The gates are in ONNX's order: update,
    reset and candidate for a GRU; input, output, forget and candidate for an LSTM. A second direction runs backwards.
    """
    (steps, batch, _), (directions, width, size) = x.shape, hidden_weights.shape
    biases = np.zeros((directions, 2 * width)) if biases is None else biases
    given = [each or real(np.zeros((directions, batch, size))) for each in initial[: 2 if kind == "LSTM" else 1]]

    sequences, last_states = [], []
    for way in range(directions):
        peeping = None if peepholes is None else peepholes[way].reshape(3, size)
        cell = _Cell(compose, hidden_weights[way].T, biases[way, width:], resets_after_product, peeping, {})
        fed = product(compose, x, real(input_weights[way].T), real(biases[way, :width]))
        if isinstance(given[0], Constant) and peepholes is None:
            bound = _SATURATED + cell.largest_recurrence(max(float(np.abs(given[0].array).max()), 1))
            fed = compose.apply(Clamp(-bound, bound), fed)
        state, hidden_at = [compose.item(each, 0, way) for each in given], {}
        for step in reversed(range(steps)) if way or is_reversed else range(steps):
            state = _STEPS[kind](cell, compose.item(fed, 0, step), state)
            hidden_at[step] = state[0]
        sequences.append([hidden_at[step] for step in range(steps)])
        last_states.append(state)

    every_hidden = compose.concat([sequence[step] for step in range(steps) for sequence in sequences], axis=0)
    finals = [
        compose.reshape(compose.concat(each, 0), [directions, batch, size]) for each in zip(*last_states, strict=True)
    ]
    return [compose.reshape(every_hidden, [steps, directions, batch, size]), *finals]

"""Products with weights on a team of devices, which divide the outputs: alone, and as a feed-forward network."""

from collections.abc import Callable
from math import ceil, pi, sqrt
from typing import NamedTuple

import numpy as np

from archsim.isa.cent.instructions import LEFT, PRODUCT, RIGHT
from archsim.isa.cent.program import Reader
from archsim_compiler.cent.emitter import Emitter, Matrix, Vector, runs_of
from archsim_compiler.cent.model import STREAM, Model, Weights
from archsim_compiler.cent.team import Team

# GELU is x times the sigmoid of _GELU_SLOPE x (x + _GELU_CUBE x^3), to well within a rounding to BF16.
_GELU_SLOPE, _GELU_CUBE = 2 * sqrt(2 / pi), 0.044715


class Network(NamedTuple):
    """down(activation(gate) * up)"""

    gate: Weights
    activation: str | None
    up: Weights | None
    down: Weights


def multiply(team: Team, model: Model, weights: Weights, source: int, to: int, spare: int) -> None:
    """From the leader's `source` to its `to`. `spare` may be the source."""
    outputs = model.slots(weights.outputs)
    team.broadcast(source, model.slots(weights.inputs))
    for member, share in team.shares(outputs):
        _gemv(member, model, weights, share, source, to + share.start, spare)
    team.gather(to, outputs)


def multiply_into_dram(team: Team, model: Model, weights: Weights) -> Callable[[Reader], np.ndarray]:
    """Outputs such as the logits outgrow the Shared Buffer, so each device leaves its own in DRAM for the host."""
    to, copies = STREAM + model.slots(weights.inputs), 2 if weights.bias else 1
    model.require_room(f"a product of {weights.inputs:,} inputs", to + copies)
    room, channels = (model.hardware.shared_buffer_slots - to) // copies, len(team.leader.channels)
    tile_size = room - room % channels if room >= channels else room  # whole rounds of the channels
    spilled = []
    team.broadcast(STREAM, to - STREAM)
    for member, share in team.shares(model.slots(weights.outputs)):
        for tile in runs_of(share, tile_size):
            _gemv(member, model, weights, tile, STREAM, to, to + len(tile))
            vector = member.vector(len(tile))
            member.store(vector, PRODUCT, to)
            spilled += [(team.device_of(member), piece) for piece in member.pieces(vector)]

    def read(reader: Reader) -> np.ndarray:
        lanes = team.leader.lanes
        pieces = [reader.row(device, each.channel, each.row)[PRODUCT, : each.size * lanes] for device, each in spilled]
        return np.concatenate(pieces)

    return read


def _gemv(device: Emitter, model: Model, weights: Weights, outputs: range, source: int, to: int, spare: int) -> None:
    device.gemv(_place(device, weights, outputs, range(model.slots(weights.inputs))), source, to)
    _add_bias(device, weights, outputs, to, spare)


def _add_bias(device: Emitter, weights: Weights, outputs: range, at: int, spare: int) -> None:
    if bias := weights.bias:
        device.add_constant(len(outputs), at, lambda known: bias(known)[_values(device, outputs)], spare)


def _place(device: Emitter, weights: Weights, outputs: range, inputs: range) -> Matrix:
    """Puts these slots of a weight matrix in the device's DRAM."""
    part = _values(device, outputs), _values(device, inputs)
    return device.matrix(len(outputs), len(inputs), lambda known: weights.matrix(known)[part])


def _values(device: Emitter, slots: range) -> slice:
    return slice(slots.start * device.lanes, slots.stop * device.lanes)


def feed_forward(team: Team, model: Model, network: Network, first_layer: int) -> int:
    """From the vector at STREAM on every member, which stays there. Returns the slot of the leader's result."""
    width = model.slots(network.down.outputs)
    sums = STREAM + max(model.slots(network.gate.inputs), width)
    hidden = sums + width
    tiles = _hidden_tiles(model, team, model.slots(network.gate.outputs), hidden, width)
    spare = hidden + len(tiles[0])
    for tile in tiles:
        team.mark(first_layer)
        for member, share in team.shares(len(tile)):
            _gate_and_up(member, model, network, tile[share.start : share.stop], hidden + share.start, spare)
        team.gather(hidden, len(tile))

        team.mark(first_layer + 1)
        team.broadcast(hidden, len(tile))
        for member, share in team.shares(width):
            down = _place(member, network.down, share, tile)
            if tile.start == 0:
                member.gemv(down, hidden, sums + share.start)
                _add_bias(member, network.down, share, sums + share.start, spare)
            else:
                member.gemv(down, hidden, spare)
                member.add(len(share), sums + share.start, spare)
    team.gather(sums, width)
    return sums


def _hidden_tiles(model: Model, team: Team, size: int, first_slot: int, width: int) -> list[range]:
    """After a tile of the hidden vector lies a member's share of the tile, or of the sums."""
    members, row = len(team.members), team.leader.row_slots
    model.require_room("the feed-forward network", first_slot + ceil(width / members) + 1)
    room = model.hardware.shared_buffer_slots - first_slot
    tile = min(room * members // (members + 1), room - ceil(width / members))
    if row <= tile < size:  # whole rows waste no DRAM
        tile -= tile % row
    return runs_of(range(size), tile)


def _gate_and_up(device: Emitter, model: Model, network: Network, outputs: range, to: int, spare: int) -> None:
    """These slots of the hidden vector."""
    gate = _place(device, network.gate, outputs, range(model.slots(network.gate.inputs)))
    gated = device.vector(len(outputs))
    if network.activation == "silu" and not network.gate.bias:  # the sums are still in the registers for the sigmoid
        device.gemv(gate, STREAM, to, sigmoid_to=spare)
        device.store(gated, LEFT, to)
    else:
        device.gemv(gate, STREAM, to)
        _add_bias(device, network.gate, outputs, to, spare)
        if network.activation:
            device.store(gated, LEFT, to)
            argument = to if network.activation == "silu" else _gelu_argument(device, gated, to, spare)
            device.sigmoid(len(outputs), spare, argument)
    if network.activation:
        device.store(gated, RIGHT, spare)
        device.multiply(gated)
    if network.up:
        if network.activation:
            device.carry(gated, gated)
        else:
            device.store(gated, RIGHT, to)
        _gemv(device, model, network.up, outputs, STREAM, to, spare)
        device.product(gated, to)
    elif network.activation:
        device.fetch(gated, PRODUCT, to)


def _gelu_argument(device: Emitter, x: Vector, at: int, spare: int) -> int:
    """Of the values that lie both at `at` and in the left bank of `x`. Returns its slot."""

    def factor(value: float) -> Vector:
        return device.vector(x.size, lambda _: np.full(x.size * device.lanes, value))

    device.store(x, RIGHT, at)
    device.multiply(x)
    device.carry(x, x)
    device.multiply(x)
    device.fetch(x, PRODUCT, spare)
    device.product(factor(_GELU_CUBE), spare)
    device.add(x.size, spare, at)
    device.product(factor(_GELU_SLOPE), spare)
    return spare

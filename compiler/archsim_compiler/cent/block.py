"""A Llama block, and the output head, on a team of devices."""

from collections.abc import Callable
from functools import partial
from math import ceil

import numpy as np

from archsim.isa.cent.instructions import LEFT, PRODUCT, RIGHT
from archsim.isa.cent.program import RowReader
from archsim.isa.cent.state import Values
from archsim.plan import Layer
from archsim_compiler.cent.attention import Heads
from archsim_compiler.cent.emitter import Emitter, Matrix, Vector, runs_of
from archsim_compiler.cent.model import STREAM, Model, Part
from archsim_compiler.cent.team import Team

Collect = Callable[[RowReader], dict[str, np.ndarray]]
"""Reads a stage's outputs back from DRAM, once it has run."""

_FINAL_NORM, _LM_HEAD = range(2)
"""The layers of the output head."""


def layers_of(model: Model, block: str) -> list[Layer]:
    config = model.config
    width, heads_width = config.hidden_size, config.num_attention_heads * config.head_size
    family_and_macs = {
        Part.ATTENTION_NORM: ("norm", 0),
        Part.QKV: ("projection", width * (heads_width + 2 * config.kv_heads * config.head_size)),
        Part.ROPE_AND_CACHE: ("vector", 0),
        Part.ATTENTION: ("attention", 2 * model.context * heads_width),
        Part.OUTPUT: ("projection", width * heads_width),
        Part.FFN_NORM: ("norm", 0),
        Part.GATE_AND_UP: ("feed-forward", 2 * width * config.intermediate_size),
        Part.DOWN: ("feed-forward", width * config.intermediate_size),
        Part.HAND_OVER: ("link", 0),
    }
    return [Layer(f"{block}.{part.name.lower()}", *family_and_macs[part]) for part in Part]


def emit_block(team: Team, model: Model, block: str) -> Collect:
    """Turns the leader's vector at STREAM into the next block's."""
    config = model.config
    team.mark(Part.ATTENTION_NORM)
    residual = _norm(team, model, f"{block}.input_layernorm", then=Part.QKV)
    heads_by_device = _attention(team, model, block)
    _output_projection(team, model, block, residual)
    team.mark(Part.FFN_NORM)
    residual = _norm(team, model, f"{block}.post_attention_layernorm", then=Part.GATE_AND_UP)
    _feed_forward(team, model, f"{block}.mlp", residual)

    def collect(read: RowReader) -> dict[str, np.ndarray]:
        keys, values = np.zeros((2, config.kv_heads, config.head_size), np.float32)
        for device, heads in heads_by_device.items():
            keys[heads.kv_heads], values[heads.kv_heads] = heads.appended(read, device)
        return {f"{block}.keys.new": keys[:, :, None], f"{block}.values.new": values[:, None]}

    return collect


def check_room(model: Model, devices: int) -> None:
    """Below `model.top` attention keeps in turn the input, a device's queries, and one head's scores."""
    own_heads = ceil(model.config.num_attention_heads / devices)
    below_top = max(model.width, own_heads * model.head, model.slots(model.context))
    from_top = model.hardware.shared_buffer_slots - model.top
    model.require_room(f"attention over {model.context:,} tokens", STREAM + below_top + from_top)
    model.require_room("the feed-forward network", STREAM + 2 * model.width + ceil(model.width / devices) + 1)


def _norm(team: Team, model: Model, name: str, then: int) -> Vector:
    """Leaves the normalised vector at STREAM on every member. The broadcast counts towards the layer `then`."""
    residual = team.leader.rms_norm(model.width, STREAM, lambda _: model.weight(f"{name}.weight"), model.top)
    team.mark(then)
    team.broadcast(STREAM, model.width)
    return residual


def _attention(team: Team, model: Model, block: str) -> dict[int, Heads]:
    """Leaves the results of all heads at `model.top` on the leader."""
    count = model.config.num_attention_heads
    by_device = {team.device_of(member): Heads(member, model, block, share) for member, share in team.shares(count)}
    for heads in by_device.values():
        heads.emit()
    team.gather(model.top, count, model.head)
    return by_device


def _output_projection(team: Team, model: Model, block: str, residual: Vector) -> None:
    width, top, count = model.width, model.top, model.config.num_attention_heads

    def weights(outputs: range, _: Values) -> np.ndarray:
        own = _weight_rows(model, f"{block}.self_attn.o_proj.weight", outputs)
        return model.by_head(own.T, range(count), rotates=False).T

    team.mark(Part.OUTPUT)
    team.broadcast(top, count * model.head)
    for member, share in team.shares(width):
        matrix = member.matrix(len(share), count * model.head, partial(weights, share))
        member.gemv(matrix, top, STREAM + share.start)
    team.gather(STREAM, width)
    team.leader.fetch(residual, LEFT, top)
    team.leader.add(width, STREAM, top)


def _weight_rows(model: Model, name: str, slots: range) -> np.ndarray:
    lanes = model.hardware.burst_length
    return model.weight(name)[slots.start * lanes : slots.stop * lanes]


def _place(device: Emitter, model: Model, name: str, outputs: range, inputs: range) -> Matrix:
    """Puts these slots of a weight matrix in the device's DRAM."""
    columns = slice(inputs.start * device.lanes, inputs.stop * device.lanes)
    return device.matrix(len(outputs), len(inputs), lambda _: _weight_rows(model, name, outputs)[:, columns])


def _hidden_tiles(model: Model, team: Team) -> list[range]:
    """Beside a tile of the hidden vector lie the input, the sums, and a member's share of the tile or of the sums."""
    size, members, row = model.slots(model.config.intermediate_size), len(team.members), team.leader.row_slots
    room = model.hardware.shared_buffer_slots - STREAM - 2 * model.width
    tile = min(room * members // (members + 1), room - ceil(model.width / members))
    if row <= tile < size:  # whole rows waste no DRAM
        tile -= tile % row
    return runs_of(range(size), tile)


def _feed_forward(team: Team, model: Model, name: str, residual: Vector) -> None:
    width, tiles = model.width, _hidden_tiles(model, team)
    sums = STREAM + width
    hidden = sums + width
    spare = hidden + len(tiles[0])
    for tile in tiles:
        team.mark(Part.GATE_AND_UP)
        for member, share in team.shares(len(tile)):
            _gate_and_up(member, model, name, tile[share.start : share.stop], hidden + share.start, spare)
        team.gather(hidden, len(tile))

        team.mark(Part.DOWN)
        team.broadcast(hidden, len(tile))
        for member, share in team.shares(width):
            down = _place(member, model, f"{name}.down_proj.weight", share, tile)
            if tile.start == 0:
                member.gemv(down, hidden, sums + share.start)
            else:
                member.gemv(down, hidden, spare)
                member.add(len(share), sums + share.start, spare)
    team.gather(sums, width)
    team.leader.fetch(residual, LEFT, STREAM)
    team.leader.add(width, STREAM, sums)


def _gate_and_up(device: Emitter, model: Model, name: str, outputs: range, to: int, spare: int) -> None:
    """These slots of gate x sigmoid(gate) x up."""
    gate = _place(device, model, f"{name}.gate_proj.weight", outputs, range(model.width))
    up = _place(device, model, f"{name}.up_proj.weight", outputs, range(model.width))
    gated = device.vector(len(outputs))
    device.gemv(gate, STREAM, to, sigmoid_to=spare)
    device.store(gated, LEFT, to)
    device.store(gated, RIGHT, spare)
    device.multiply(gated)
    device.carry(gated, gated)
    device.gemv(up, STREAM, to)
    device.product(gated, to)


def emit_head(team: Team, model: Model) -> Collect:
    """The logits outgrow the Shared Buffer, so each device leaves its own in DRAM for the host."""
    config, logits = model.config, STREAM + model.width
    name = "embed_tokens.weight" if config.tie_word_embeddings else "lm_head.weight"
    room, channels = model.hardware.shared_buffer_slots - logits, len(team.leader.channels)
    tile_size = room - room % channels if room >= channels else room  # whole rounds of the channels
    spilled = []
    team.mark(_FINAL_NORM)
    _norm(team, model, "norm", then=_LM_HEAD)
    for member, share in team.shares(model.slots(config.vocab_size)):
        for tile in runs_of(share, tile_size):
            member.gemv(_place(member, model, name, tile, range(model.width)), STREAM, logits)
            vector = member.vector(len(tile))
            member.store(vector, PRODUCT, logits)
            spilled += [(team.device_of(member), piece) for piece in member.pieces(vector)]

    def collect(read: RowReader) -> dict[str, np.ndarray]:
        lanes = team.leader.lanes
        pieces = [read(device, each.channel, each.row)[PRODUCT, : each.size * lanes] for device, each in spilled]
        return {"logits": np.concatenate(pieces)[None, : config.vocab_size]}

    return collect

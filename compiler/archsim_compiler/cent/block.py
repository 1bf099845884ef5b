"""A Llama block, and the output head, on a team of devices."""

from collections.abc import Callable
from functools import partial
from math import ceil

import numpy as np

from archsim.isa.cent.program import RowReader, Values
from archsim.plan import Layer
from archsim_compiler.cent.attention import QKV, Heads
from archsim_compiler.cent.emitter import LEFT, PRODUCT, RIGHT, Emitter, Matrix, Vector
from archsim_compiler.cent.model import STREAM, Model
from archsim_compiler.cent.team import Team

Collect = Callable[[RowReader], dict[str, np.ndarray]]
_FIRST_NORM, _OUTPUT, _SECOND_NORM, _GATE_AND_UP, _DOWN, HAND_OVER = 0, *range(4, 9)


def layers_of(model: Model, block: str) -> list[Layer]:
    config = model.config
    width, heads = config.hidden_size, config.num_attention_heads * config.head_size
    rows = [
        ("attention_norm", "norm", 0),
        ("qkv", "projection", width * (heads + 2 * config.kv_heads * config.head_size)),
        ("rope_and_cache", "vector", 0),
        ("attention", "attention", 2 * model.context * heads),
        ("output", "projection", width * heads),
        ("ffn_norm", "norm", 0),
        ("gate_and_up", "feed-forward", 2 * width * config.intermediate_size),
        ("down", "feed-forward", width * config.intermediate_size),
        ("hand_over", "link", 0),
    ]
    return [Layer(f"{block}.{name}", family, macs) for name, family, macs in rows]


def emit_block(team: Team, model: Model, block: str, devices: range) -> Collect:
    """Turns the leader's vector at STREAM into the next block's."""
    config, leader, width, top = model.config, team.leader, model.width, model.top
    count = config.num_attention_heads
    below_top = max(width, model.slots(model.context), ceil(count / len(devices)) * model.head)
    model.require_room(
        f"attention over {model.context:,} tokens", STREAM + below_top + model.hardware.shared_buffer_slots - top
    )
    team.mark(_FIRST_NORM)
    residual = _norm(team, model, f"{block}.input_layernorm", then=QKV)
    parts = {
        devices[team.members.index(member)]: Heads(member, model, block, heads) for member, heads in team.shares(count)
    }
    for part in parts.values():
        part.emit()
    team.gather(top, count, model.head)

    def output_weights(part: range, _: Values) -> np.ndarray:
        own = _rows(model, f"{block}.self_attn.o_proj.weight", part)
        return model.by_head(own.T, range(count), rotates=False).T

    team.mark(_OUTPUT)
    team.broadcast(top, count * model.head)
    for member, share in team.shares(width):
        member.gemv(
            member.matrix(len(share), count * model.head, partial(output_weights, share)), top, STREAM + share.start
        )
    team.gather(STREAM, width)
    leader.fetch(residual, LEFT, top)
    leader.add(width, STREAM, top)
    team.mark(_SECOND_NORM)
    _feed_forward(
        team, model, f"{block}.mlp", _norm(team, model, f"{block}.post_attention_layernorm", then=_GATE_AND_UP)
    )

    def collect(read: RowReader) -> dict[str, np.ndarray]:
        keys, values = np.zeros((2, config.kv_heads, config.head_size), np.float32)
        for device, each in parts.items():
            keys[each.kv_heads], values[each.kv_heads] = each.appended(read, device)
        return {f"{block}.keys.new": keys[:, :, None], f"{block}.values.new": values[:, None]}

    return collect


def _norm(team: Team, model: Model, name: str, then: int) -> Vector:
    residual = team.leader.rms_norm(model.width, STREAM, lambda _: model.weight(f"{name}.weight"), model.top)
    team.mark(then)
    team.broadcast(STREAM, model.width)
    return residual


def _rows(model: Model, name: str, part: range) -> np.ndarray:
    return model.weight(name)[part.start * model.hardware.burst_length : part.stop * model.hardware.burst_length]


def _place(device: Emitter, model: Model, name: str, outputs: range, inputs: range) -> Matrix:
    columns = slice(inputs.start * device.lanes, inputs.stop * device.lanes)
    return device.matrix(len(outputs), len(inputs), lambda _: _rows(model, name, outputs)[:, columns])


def _tiles(model: Model, team: Team, size: int) -> list[range]:
    """Of the hidden vector. Beside a tile lie the input, the sums, and room for a share of either."""
    width, members, row = model.width, len(team.members), team.leader.row_slots
    model.require_room("the feed-forward network", STREAM + 2 * width + ceil(width / members) + 1)
    room = model.hardware.shared_buffer_slots - STREAM - 2 * width
    tile = min(room * members // (members + 1), room - ceil(width / members))
    tile = tile // row * row or tile if tile < size else size
    return [range(size)[at : at + tile] for at in range(0, size, tile)]


def _feed_forward(team: Team, model: Model, name: str, residual: Vector) -> None:
    width, sums = model.width, STREAM + model.width
    hidden = sums + width
    tiles = _tiles(model, team, model.slots(model.config.intermediate_size))
    spare = hidden + len(tiles[0])
    for tile in tiles:
        team.mark(_GATE_AND_UP)
        for member, share in team.shares(len(tile)):
            own, outputs = hidden + share.start, tile[share.start : share.stop]
            gate, up = (
                _place(member, model, f"{name}.{part}_proj.weight", outputs, range(width)) for part in ("gate", "up")
            )
            gated = member.vector(len(share))
            member.gemv(gate, STREAM, own, sigmoid_to=spare)
            member.store(gated, LEFT, own)
            member.store(gated, RIGHT, spare)
            member.multiply(gated)
            member.carry(gated, gated)
            member.gemv(up, STREAM, own)
            member.product(gated, own)
        team.gather(hidden, len(tile))
        team.mark(_DOWN)
        team.broadcast(hidden, len(tile))
        for member, share in team.shares(width):
            down = _place(member, model, f"{name}.down_proj.weight", share, tile)
            member.gemv(down, hidden, spare if tile.start else sums + share.start)
            if tile.start:
                member.add(len(share), sums + share.start, spare)
    team.gather(sums, width)
    team.leader.fetch(residual, LEFT, STREAM)
    team.leader.add(width, STREAM, sums)


def emit_head(team: Team, model: Model, devices: range) -> Collect:
    """The logits outgrow the Shared Buffer, so each device leaves its own in DRAM for the host."""
    config, at = model.config, STREAM + model.width
    name = "embed_tokens.weight" if config.tie_word_embeddings else "lm_head.weight"
    room, spilled = model.hardware.shared_buffer_slots - at, []
    team.mark(0)
    _norm(team, model, "norm", then=1)
    for member, share in team.shares(model.slots(config.vocab_size)):
        step = room // len(member.channels) * len(member.channels) or room
        for tile in (share[first : first + step] for first in range(0, len(share), step)):
            member.gemv(_place(member, model, name, tile, range(model.width)), STREAM, at)
            member.store(vector := member.vector(len(tile)), PRODUCT, at)
            spilled += [(devices[team.members.index(member)], piece) for piece in member.pieces(vector)]

    def collect(read: RowReader) -> dict[str, np.ndarray]:
        lanes = team.leader.lanes
        pieces = [read(device, each.channel, each.row)[PRODUCT, : each.size * lanes] for device, each in spilled]
        return {"logits": np.concatenate(pieces)[None, : config.vocab_size]}

    return collect

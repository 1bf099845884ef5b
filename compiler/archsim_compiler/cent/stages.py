"""A whole decode step: a stage for each block, and one for the output head."""

from collections.abc import Callable
from functools import partial

import numpy as np

from archsim.errors import CompileError, InputError
from archsim.isa.cent.formats import MOST_LINES
from archsim.isa.cent.program import Code, Stage
from archsim.isa.cent.state import Values
from archsim.plan import Layer
from archsim_compiler.cent import block, capacity
from archsim_compiler.cent.emitter import DryRun, Emitter
from archsim_compiler.cent.mapping import Mapping
from archsim_compiler.cent.model import STREAM, Model, Part
from archsim_compiler.cent.team import Team, receive, send


class Lowering:
    def __init__(self, model: Model, mapping: Mapping) -> None:
        """Refuses a model that does not fit, before any stage is built."""
        self._model, self._mapping, self._count = model, mapping, model.config.num_hidden_layers
        block.check_room(model, mapping.tensor or 1)
        self._block_rows = self._rows_taken_by(partial(block.emit_block, model=model, block="layers.0"))
        self._head_row = (mapping.blocks_below(self._count - 1) + 1) * self._block_rows
        head_rows = self._rows_taken_by(partial(block.emit_head, model=model))
        self.rows = max(self._head_row + head_rows, mapping.stacked * self._block_rows)
        """Of the fullest bank."""
        capacity.check_rows(model, mapping, self.rows)

    def _rows_taken_by(self, emit: Callable[[Team], object]) -> int:
        devices = self._mapping.devices(0)
        members = [DryRun(self._model.hardware, range(self._mapping.channels), 0) for _ in devices]
        emit(Team(members, devices))
        rows = max(member.next_row for member in members)
        if rows <= self._model.hardware.dram_rows and sum(member.products for member in members) > MOST_LINES:
            raise CompileError(
                f"{self._model.name}: one stage would have over {MOST_LINES:,} instructions, the most that is "
                "simulated. Give a block more channels, or raise device.columns."
            )
        return rows

    def layers(self) -> list[Layer]:
        config = self._model.config
        rows = [layer for index in range(self._count) for layer in block.layers_of(self._model, f"layers.{index}")]
        head = Layer("lm_head", "projection", config.hidden_size * config.vocab_size)
        return [*rows, Layer("norm", "norm", 0), head, Layer("sampling", "host", 0)]

    def stages(self) -> list[Stage]:
        mapping = self._mapping
        blocks = [
            Stage(
                (*mapping.devices(index), *self._next_device(index)),
                partial(self._block, index),
                shape=("block", bool(self._next_device(index))),
                first_layer=index * len(Part),
                channels=mapping.channels,
            )
            for index in range(self._count)
        ]
        last_devices = tuple(mapping.devices(self._count - 1))
        return [*blocks, Stage(last_devices, self._head, "head", self._count * len(Part), mapping.channels)]

    def _next_device(self, index: int) -> list[int]:
        """The leader of the next block, if that is on other devices."""
        here, there = self._mapping.devices(index), self._mapping.devices(min(index + 1, self._count - 1))
        return [] if here == there else [there.start]

    def _team(self, index: int, first_row: int) -> Team:
        devices, channels = self._mapping.devices(index), self._mapping.channels_of(index)
        return Team([Emitter(self._model.hardware, channels, first_row) for _ in devices], devices)

    def _block(self, index: int) -> Code:
        model, team = self._model, self._team(index, self._mapping.blocks_below(index) * self._block_rows)
        collect = block.emit_block(team, model, f"layers.{index}")
        streams = [member.stream for member in team.members]
        if index == 0:
            team.leader.stream.slots.append((STREAM, self._embedding))
        for device in self._next_device(index):
            receiver = Emitter(model.hardware, range(0), 0)
            for each in (team.leader, receiver):
                each.mark(Part.HAND_OVER)
            send(team.leader, device, STREAM, model.width)
            receive(receiver, model.width)
            streams.append(receiver.stream)
        return Code(streams, collect, (f"layers.{index}", STREAM, model.config.hidden_size))

    def _head(self) -> Code:
        team = self._team(self._count - 1, self._head_row)
        collect = block.emit_head(team, self._model)
        return Code([member.stream for member in team.members], collect)

    def _embedding(self, inputs: Values) -> np.ndarray:
        token, words = int(inputs["token"][0]), self._model.config.vocab_size
        if not 0 <= token < words:
            raise InputError(f"The token {token} is not among the model's {words:,}. Check the input.")
        return self._model.weight("embed_tokens.weight")[token]

"""Attention for some of a block's query heads, on one device that also keeps their keys and values."""

from functools import partial
from math import sqrt

import numpy as np

from archsim.errors import CompileError
from archsim.isa.cent import instructions as isa
from archsim.isa.cent.instructions import RIGHT
from archsim.isa.cent.operands import CentMemoryAddress
from archsim.isa.cent.program import RowReader
from archsim.isa.cent.state import Values
from archsim_compiler.cent.emitter import Emitter, Place, slot
from archsim_compiler.cent.model import STREAM, Model, Part


class Heads:
    """Takes the normalised vector at STREAM, and leaves each head's result at its place from `model.top`."""

    def __init__(self, device: Emitter, model: Model, block: str, heads: range) -> None:
        config = model.config
        self._device, self._model, self._block, self._heads = device, model, block, heads
        self._queries_to_a_key = config.num_attention_heads // config.kv_heads
        self.kv_heads = range(heads[0] // self._queries_to_a_key, heads[-1] // self._queries_to_a_key + 1)
        if not (heads_in_a_row := device.row_slots // model.head):
            raise CompileError(
                f"{model.name}: a head of {config.head_size} values is longer than a DRAM row. Raise device.columns."
            )
        # A token is an output of the keys' matrix. Its heads are the inputs, and none crosses the end of a row.
        places = (divmod(at, heads_in_a_row) for at in range(len(self.kv_heads)))
        self._key_slots = [row * device.row_slots + head * model.head for row, head in places]
        # Rows are taken for the reserved context, and the products cover only the tokens so far.
        reserved, used = model.slots(model.reserved), model.slots(model.context)
        self._keys = device.matrix(reserved, self._key_slots[-1] + model.head, self._past_keys)._replace(outputs=used)
        self._values = [
            device.matrix(model.head, reserved, partial(self._past_values, head))._replace(inputs=used)
            for head in self.kv_heads
        ]

    def emit(self) -> None:
        device, model, top = self._device, self._model, self._model.top
        spare = top + len(self.kv_heads) * model.head
        queries = top + self._heads.start * model.head
        self._project("k", self.kv_heads, top, spare)
        self._rotate(self.kv_heads, top, spare, scale=1)
        for at, address in enumerate(self._new_keys()):
            device.emit(isa.WriteSingleBank(address, model.head, slot(top + at * model.head)))
        self._project("v", self.kv_heads, top, spare)
        for at, place in enumerate(self._new_values()):
            device.emit(isa.WriteAllBanks(*place, slot(top + at), 0))
        self._project("q", self._heads, queries, STREAM)
        self._rotate(self._heads, queries, STREAM, scale=1 / sqrt(model.config.head_size))
        device.mark(Part.ATTENTION)
        self._attend(queries)

    def _project(self, part: str, heads: range, to: int, spare: int) -> None:
        device, model, name = self._device, self._model, f"{self._block}.self_attn.{part}_proj"
        size = len(heads) * model.head

        def parameter(suffix: str, _: Values) -> np.ndarray:
            return model.by_head(model.weight(f"{name}.{suffix}"), heads, rotates=part != "v")

        device.mark(Part.QKV)
        device.gemv(device.matrix(size, model.width, partial(parameter, "weight")), STREAM, to)
        if name in model.biased:
            device.fetch(device.vector(size, partial(parameter, "bias")), RIGHT, spare)
            device.add(size, to, spare)
        device.mark(Part.ROPE_AND_CACHE)

    def _rotate(self, heads: range, at: int, spare: int, scale: float) -> None:
        device, model, size = self._device, self._model, len(heads) * self._model.head

        cos, sin = model.config.rope.cos_and_sin(model.config.head_size, model.forgotten + model.context - 1)

        def table(wave: np.ndarray, _: Values) -> np.ndarray:
            return model.by_head(scale * np.tile(wave, len(heads)), range(len(heads)), rotates=True)

        device.routine("rotate_pairs", size, spare, at)
        device.product(device.vector(size, partial(table, cos)), at)
        device.product(device.vector(size, partial(table, sin)), spare)
        device.add(size, at, spare)

    def _attend(self, queries: int) -> None:
        """Dividing each head's result by its sum afterwards spares a product as long as the context."""
        device, size, scores = self._device, self._model.head, self._model.slots(self._model.context)
        reciprocals = device.vector(len(self._heads) * size)
        for at, head in enumerate(self._heads):
            kv = self.kv_heads.index(head // self._queries_to_a_key)
            own = queries + at * size  # the head's query, and then its result
            device.gemv(self._keys, own, STREAM, range(self._key_slots[kv], self._key_slots[kv] + size))
            device.routine("subtract_max", scores, STREAM, STREAM)
            device.emit(isa.Exponent(scores, slot(STREAM), slot(STREAM)))
            device.gemv(self._values[kv], STREAM, own)
            device.fold(scores, STREAM)  # and the reduction sums the lanes
            device.emit(isa.Reduction(1, slot(STREAM), slot(STREAM)))
            device.routine("reciprocal", 1, STREAM, STREAM)
            device.store_repeated(reciprocals, range(at * size, (at + 1) * size), STREAM)
        device.product(reciprocals, queries)

    def _new_keys(self) -> list[CentMemoryAddress]:
        token_slot, bank = divmod(self._model.context - 1, self._device.lanes)
        places = (self._device.locate(self._keys, token_slot, place) for place in self._key_slots)
        return [CentMemoryAddress(channel, bank, row, column) for channel, row, column in places]

    def _new_values(self) -> list[Place]:
        token_slot, lane = divmod(self._model.context - 1, self._device.lanes)
        places = (self._device.locate(each, at, token_slot) for each in self._values for at in range(self._model.head))
        return [Place(channel, row, column + lane) for channel, row, column in places]

    def _past_keys(self, inputs: Values) -> np.ndarray:
        model, lanes = self._model, self._device.lanes
        keys = np.zeros((model.context - 1, self._keys.inputs * lanes), np.float32)
        if model.context == 1:
            return keys
        for head, first_slot in zip(self.kv_heads, self._key_slots, strict=True):
            columns = slice(first_slot * lanes, first_slot * lanes + model.config.head_size)
            keys[:, columns] = inputs[f"{self._block}.keys"][head, model.paired].T
        return keys

    def _past_values(self, head: int, inputs: Values) -> np.ndarray:
        return inputs[f"{self._block}.values"][head].T if self._model.context > 1 else np.zeros((0, 0))

    def appended(self, read: RowReader, device: int) -> tuple[np.ndarray, np.ndarray]:
        """The new key and value of each of its heads, read back from the caches."""
        size, unpaired = self._model.config.head_size, np.argsort(self._model.paired)
        keys = [read(device, at.channel, at.row)[at.bank, at.column :][unpaired] for at in self._new_keys()]
        values = [read(device, channel, row)[:, column] for channel, row, column in self._new_values()]
        return np.array(keys), np.reshape(values, (len(self.kv_heads), -1))[:, :size]

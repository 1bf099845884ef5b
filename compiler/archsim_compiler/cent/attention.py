"""Attention on a team of devices. Each takes some of the query heads, and keeps their keys and values."""

from enum import IntEnum
from functools import partial
from math import ceil, sqrt

import numpy as np

from archsim.errors import CompileError
from archsim.isa.cent import instructions as isa
from archsim.isa.cent.instructions import LEFT, PRODUCT, RIGHT
from archsim.isa.cent.operands import CentMemoryAddress
from archsim.isa.cent.program import Reader
from archsim.isa.cent.state import Values
from archsim.workloads.operators.norm import Norm
from archsim.workloads.operators.rotary import Rope
from archsim_compiler.cent.blocks import attended, attention_of
from archsim_compiler.cent.emitter import Emitter, Fill, Place, Vector, slot
from archsim_compiler.cent.model import STREAM, Model
from archsim_compiler.cent.products import multiply
from archsim_compiler.cent.reading import Op
from archsim_compiler.cent.steps import Projection, SelfAttention
from archsim_compiler.cent.team import Team


class _Layer(IntEnum):
    QKV = 0
    ROPE_AND_CACHE = 1
    ATTENTION = 2
    OUTPUT = 3


class Attending:
    """One step of attention: the sizes that its devices share, in slots unless they count heads or tokens."""

    def __init__(self, model: Model, step: SelfAttention, first_layer: int) -> None:
        self.model, self.step, self.first_layer = model, step, first_layer
        self.attention, self.sizes = attention, sizes = attention_of(model.reading, step)
        self.context = attended(attention, sizes, model.token)
        self.reserved = max(attended(attention, sizes, sizes.queries - 1), model.reserved)
        self.width = model.slots(step.inputs[0].width)
        self.head = model.slots(sizes.size)
        """Each head is padded to whole slots."""
        self._widest = max(self.width, model.slots(step.output.width) if step.joining else 0)
        self.top = model.hardware.shared_buffer_slots - max(
            self._widest, self.head * max(sizes.heads, 2 * sizes.kv_heads)
        )
        """Where the second vector lies, at the end of the Shared Buffer: keys, values, queries, and then results."""
        on_heads = [op.node for each in (step.q, step.k, step.v) for op in each.on_heads]
        self.norm = next((node.operator for node in on_heads if isinstance(node.operator, Norm)), None)
        self.paired = np.arange(sizes.size)
        """The order of a query's or key's values. rotate_pairs wants the two that RoPE turns side by side."""
        for node in on_heads:
            if isinstance(node.operator, Rope) and not node.operator.interleaved:
                turned = model.graph.tensors[node.inputs[1]].shape[-1]
                self.paired[:turned] = np.arange(turned).reshape(2, -1).T.ravel()
        self._heads: dict[int, _Heads] = {}

    def emit(self, team: Team) -> int:
        """From the vector at STREAM on the leader. Returns the slot of the result there."""
        model, count = self.model, self.sizes.heads
        # Below `top` lie in turn the input, a device's queries, and one head's scores.
        below_top = max(self._widest, ceil(count / len(team.members)) * self.head, model.slots(self.context))
        needed = STREAM + below_top + model.hardware.shared_buffer_slots - self.top
        model.require_room(f"attention over {self.context:,} tokens", needed)
        team.mark(self.first_layer + _Layer.QKV)
        team.broadcast(STREAM, self.width)
        self._heads = {team.device_of(member): _Heads(member, self, share) for member, share in team.shares(count)}
        for heads in self._heads.values():
            heads.emit()
        team.gather(self.top, count, self.head)
        team.mark(self.first_layer + _Layer.OUTPUT)
        if not self.step.joining:
            return self.top
        plain = model.weights(self.step.joining.node)
        padded = plain._replace(
            inputs=count * self.head * model.hardware.burst_length,
            matrix=lambda known: self.by_head(plain.matrix(known).T, range(count), is_paired=False).T,
        )
        multiply(team, model, padded, source=self.top, to=STREAM, spare=self.top)
        return STREAM

    def by_head(self, values: np.ndarray, heads: range, is_paired: bool) -> np.ndarray:
        """Some heads of the first axis, in the machine's order and each padded to whole slots."""
        size = self.sizes.size
        picked = values.reshape(-1, size, *values.shape[1:])[heads.start : heads.stop]
        padded = np.zeros((len(heads), self.head * self.model.hardware.burst_length, *values.shape[1:]), np.float32)
        padded[:, :size] = picked[:, self.paired] if is_paired else picked
        return padded.reshape(-1, *values.shape[1:])

    def past(self, operand: int, head: int, known: Values) -> np.ndarray:
        """The keys (operand 1) or the values (2) of the earlier tokens that this one sees, as [tokens, size]."""
        model, inputs = self.model, self.step.attention.node.inputs

        def of_head(name: str) -> np.ndarray:
            found = model.tensors.get(name, known)[model.request, head]
            return found.T if operand == 1 else found

        parts = [np.zeros((0, self.sizes.size), np.float32)]
        parts += [of_head(inputs[operand + 2])] if self.sizes.cached else []
        parts += [of_head(inputs[operand])[: model.token]] if model.token else []
        earlier = np.concatenate(parts)
        return earlier[len(earlier) - (self.context - 1) :]

    def collect(self, reader: Reader, known: dict[str, np.ndarray]) -> None:
        """Reads the new keys and values back from the caches."""
        keys, values = np.zeros((2, self.sizes.kv_heads, self.sizes.size), np.float32)
        for device, heads in self._heads.items():
            keys[heads.kv_heads], values[heads.kv_heads] = heads.appended(reader, device)
        self.model.record(self.step.k.value, keys, known)
        self.model.record(self.step.v.value, values, known)


class _Heads:
    """Takes the vector at STREAM, and leaves each head's result at its place from `top`."""

    def __init__(self, device: Emitter, whole: Attending, heads: range) -> None:
        self._device, self._whole, self._model, self._heads = device, whole, whole.model, heads
        sharing, size = whole.sizes.sharing, whole.head
        self.kv_heads = range(heads[0] // sharing, heads[-1] // sharing + 1)
        if not (heads_in_a_row := device.row_slots // size):
            raise CompileError(
                f"{whole.model.graph.name}: a head of {whole.sizes.size} values is longer than a DRAM row. "
                "Raise device.columns."
            )
        # A token is an output of the keys' matrix. Its heads are the inputs, and none crosses the end of a row.
        places = (divmod(at, heads_in_a_row) for at in range(len(self.kv_heads)))
        self._key_slots = [row * device.row_slots + head * size for row, head in places]
        # Rows are taken for the reserved context, and the products cover only the tokens so far.
        reserved, used = whole.model.slots(whole.reserved), whole.model.slots(whole.context)
        self._keys = device.matrix(reserved, self._key_slots[-1] + size, self._past_keys)._replace(outputs=used)
        self._values = [
            device.matrix(size, reserved, partial(self._past_values, head))._replace(inputs=used)
            for head in self.kv_heads
        ]

    def emit(self) -> None:
        device, whole, step, top = self._device, self._whole, self._whole.step, self._whole.top
        spare = top + len(self.kv_heads) * whole.head
        queries = top + self._heads.start * whole.head
        self._project(step.k, self.kv_heads, top, spare)
        for at, address in enumerate(self._new_keys()):
            device.emit(isa.WriteSingleBank(address, whole.head, slot(top + at * whole.head)))
        self._project(step.v, self.kv_heads, top, spare, is_paired=False)
        for at, place in enumerate(self._new_values()):
            device.emit(isa.WriteAllBanks(*place, slot(top + at), 0))
        scale, cap = whole.attention.scale or 1 / sqrt(whole.sizes.size), whole.attention.soft_cap
        self._project(step.q, self._heads, queries, STREAM, scale=2 * scale / cap if cap else scale)
        device.mark(whole.first_layer + _Layer.ATTENTION)
        self._attend(queries)

    def _project(
        self, projection: Projection, heads: range, to: int, spare: int, is_paired: bool = True, scale: float = 1
    ) -> None:
        """The scale costs nothing, since it goes into the constants of the last op."""
        device, whole, ops = self._device, self._whole, projection.on_heads
        weights, size = self._model.weights(projection.product.node, projection.outputs), len(heads) * whole.head
        scales = [1.0] * len(ops) + [scale]

        def own(fill: Fill, factor: float) -> Fill:
            return lambda known: factor * whole.by_head(fill(known), heads, is_paired)

        device.mark(whole.first_layer + _Layer.QKV)
        device.gemv(device.matrix(size, whole.width, own(weights.matrix, scales[0])), STREAM, to)
        if weights.bias:
            device.add_constant(size, to, own(weights.bias, scales[0]), spare)
        device.mark(whole.first_layer + _Layer.ROPE_AND_CACHE)
        for op, factor in zip(ops, scales[1:], strict=True):
            first, *others = [device.vector(size, own(fill, factor)) for fill in self._factors(op)]
            if isinstance(op.node.operator, Rope):
                device.routine("rotate_pairs", size, spare, to)
            elif isinstance(op.node.operator, Norm):
                self._normalise(len(heads), to, spare)
            device.product(first, to)
            for sines in others:
                device.product(sines, spare)
                device.add(size, to, spare)

    def _factors(self, op: Op) -> list[Fill]:
        """For each of this token's features: RoPE's cosine and sine, a norm's gain, or a plain factor."""
        model, node, size = self._model, op.node, self._whole.sizes.size

        def table(name: str, rest: float, known: Values) -> np.ndarray:
            values = model.tensors.get(name, known)
            if isinstance(node.operator, Rope):
                beyond = [(0, 0)] * (values.ndim - 1) + [(0, size - values.shape[-1])]
                values = np.pad(values, beyond, constant_values=rest)
            return model.row_of(values, op.output)

        if isinstance(node.operator, Rope):
            return [partial(table, node.inputs[1], 1), partial(table, node.inputs[2], 0)]
        if isinstance(node.operator, Norm):
            return [partial(table, name, 1) for name in node.inputs[1:]] or [lambda _: np.ones(op.output.width)]
        return [partial(table, each.name, 1) for each in model.graph.operands(node) if each.is_constant]

    def _normalise(self, count: int, at: int, spare: int) -> None:
        """Divides each head by its root mean square."""
        device, size = self._device, self._whole.head
        vector = device.vector(count * size)
        device.store(vector, LEFT, at)
        device.store(vector, RIGHT, at)
        device.multiply(vector)
        device.fetch(vector, PRODUCT, spare)
        for first in range(0, count * size, size):
            self._factor_from_sum("rms_scale", spare + first, size, vector, range(first, first + size))
        device.multiply(vector)
        device.fetch(vector, PRODUCT, at)

    def _factor_from_sum(self, routine: str, at: int, size: int, factors: Vector, places: range) -> None:
        device = self._device
        device.fold(size, at)  # and the reduction sums the lanes
        device.emit(isa.Reduction(1, slot(at), slot(at)))
        device.routine(routine, 1, at, at)
        device.store_repeated(factors, places, at)

    def _attend(self, queries: int) -> None:
        """Dividing each head's result by its sum afterwards spares a product as long as the context."""
        device, whole, cap = self._device, self._whole, self._whole.attention.soft_cap
        size, scores = whole.head, self._model.slots(whole.context)
        reciprocals = device.vector(len(self._heads) * size)
        # cap x tanh(s / cap) is 2 cap x (sigmoid(2 s / cap) - 1/2).
        minus_half = device.constant_row(-0.5) if cap else None
        caps = device.vector(scores, lambda _: np.full(scores * device.lanes, 2 * cap)) if cap else None
        for at, head in enumerate(self._heads):
            kv = self.kv_heads.index(head // whole.sizes.sharing)
            own = queries + at * size  # the head's query, and then its result
            inputs = range(self._key_slots[kv], self._key_slots[kv] + size)
            device.gemv(self._keys, own, STREAM, inputs, sigmoid_plus=minus_half)
            if caps:
                device.product(caps, STREAM)
            device.routine("subtract_max", scores, STREAM, STREAM)
            device.emit(isa.Exponent(scores, slot(STREAM), slot(STREAM)))
            device.gemv(self._values[kv], STREAM, own)
            self._factor_from_sum("reciprocal", STREAM, scores, reciprocals, range(at * size, (at + 1) * size))
        device.product(reciprocals, queries)

    def _new_keys(self) -> list[CentMemoryAddress]:
        token_slot, bank = divmod(self._whole.context - 1, self._device.lanes)
        places = (self._device.locate(self._keys, token_slot, place) for place in self._key_slots)
        return [CentMemoryAddress(channel, bank, row, column) for channel, row, column in places]

    def _new_values(self) -> list[Place]:
        token_slot, lane = divmod(self._whole.context - 1, self._device.lanes)
        places = (self._device.locate(each, at, token_slot) for each in self._values for at in range(self._whole.head))
        return [Place(channel, row, column + lane) for channel, row, column in places]

    def _past_keys(self, known: Values) -> np.ndarray:
        whole, lanes = self._whole, self._device.lanes
        keys = np.zeros((whole.context - 1, self._keys.inputs * lanes), np.float32)
        for head, first_slot in zip(self.kv_heads, self._key_slots, strict=True):
            columns = slice(first_slot * lanes, first_slot * lanes + whole.sizes.size)
            keys[:, columns] = whole.past(1, head, known)[:, whole.paired]
        return keys

    def _past_values(self, head: int, known: Values) -> np.ndarray:
        return self._whole.past(2, head, known).T

    def appended(self, reader: Reader, device: int) -> tuple[np.ndarray, np.ndarray]:
        """The new key and value of each of its heads."""
        size, unpaired = self._whole.sizes.size, np.argsort(self._whole.paired)
        keys = [reader.row(device, at.channel, at.row)[at.bank, at.column :][unpaired] for at in self._new_keys()]
        values = [reader.row(device, channel, row)[:, column] for channel, row, column in self._new_values()]
        return np.array(keys), np.reshape(values, (len(self.kv_heads), -1))[:, :size]

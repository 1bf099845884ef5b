"""Writes one token's instructions for a block, a step at a time."""

from functools import partial
from typing import NamedTuple

import numpy as np

from archsim.isa.cent.instructions import LEFT, PRODUCT, RIGHT
from archsim.isa.cent.program import Code, Collect, Reader
from archsim.isa.cent.state import Values
from archsim.workloads.operators.experts import Experts
from archsim.workloads.operators.norm import Norm
from archsim_compiler.cent import products
from archsim_compiler.cent.attention import Attending
from archsim_compiler.cent.blocks import Block
from archsim_compiler.cent.emitter import DryRun, Emitter, Fill, Vector
from archsim_compiler.cent.model import STREAM, Model, Weights
from archsim_compiler.cent.reading import Value
from archsim_compiler.cent.steps import (
    FeedForward,
    Mixture,
    Normalise,
    OnHost,
    Output,
    Projection,
    SelfAttention,
    Step,
    Sum,
)
from archsim_compiler.cent.team import Team, receive, send


class OnDevices(NamedTuple):
    devices: tuple[int, ...]
    code: Code
    norm: tuple[int, float] | None
    """The width and the epsilon that its rms_scale needs, if it has one."""
    context: int | None


class ByHost(NamedTuple):
    step: Step
    layer: int


class BlockWriter:
    """The leader's Shared Buffer holds one vector between steps. Any other that is still needed waits in its DRAM.

    A block is several stages where the host reads or writes a vector, or where the routines need other constants.
    """

    def __init__(self, model: Model, block: Block, team: Team) -> None:
        self._model, self._block, self._team, self._leader = model, block, team, team.leader
        self._steps = [step for step in block.steps if model.runs(step.output)]
        self._stages: list[OnDevices | ByHost] = []
        self._collects: list[Collect] = []
        self._last_collects: list[Collect] = []
        self._norm: tuple[int, float] | None = None
        self._context: int | None = None
        self._held: Value | None = block.input
        self._at = STREAM
        self._saved: dict[str, Vector] = {}
        self._needed: set[str] = set()
        """The values that the devices read after the present step."""

    def write(self, is_input_on_host: bool, next_device: int | None = None) -> list[OnDevices | ByHost]:
        model, block, steps = self._model, self._block, self._steps
        result = block.result if block.result and model.runs(block.result) else None
        if result and any(isinstance(step, OnHost) and step.output == result for step in steps):
            result = None
        if block.input and is_input_on_host and steps:
            self._leader.stream.slots.append((STREAM, partial(model.row, block.input)))
        for_host = {value.name for step in steps for value in _host_inputs(step)} | model.reading.wanted
        for place, step in enumerate(steps):
            later = (value for each in steps[place + 1 :] for value in each.inputs if value not in _host_inputs(each))
            self._needed = {value.name for value in (*later, *([result] if result else []))}
            self._step(step, block.first_layers[step])
            is_final = step is steps[-1] and step.output == result
            if step.output == self._held and step.output.name in for_host and not is_final:
                self._read_back(step.output)
                self._end_stage()
        receivers = {}
        if result:
            self._bring(result, STREAM)
            self._read_back(result)
            receivers = {} if next_device is None else {next_device: self._hand_over(result, next_device)}
        self._end_stage(receivers)
        return self._stages

    def _step(self, step: Step, layer: int) -> None:
        model, team = self._model, self._team
        if isinstance(step, OnHost):
            self._end_stage()
            self._stages.append(ByHost(step, layer))
        elif isinstance(step, Sum):
            self._sum(step)
        elif isinstance(step, Mixture):
            self._mixture(step, layer)
        elif isinstance(step, Normalise):
            team.mark(layer)
            self._normalise(step)
        elif isinstance(step, SelfAttention):
            self._attend(step, layer)
        elif isinstance(step, FeedForward):
            self._feed_forward(step, layer)
        elif isinstance(step, Output):
            team.mark(layer)
            self._bring(step.inputs[0], STREAM)
            read = products.multiply_into_dram(team, model, model.weights(step.node))
            self._collects.append(lambda reader, known: model.record(step.output, read(reader), known))
        else:
            self._product(step, layer)

    # Steps.

    def _sum(self, step: Step) -> None:
        first, second = step.inputs[:: -1 if step.inputs[1] == self._held else 1]
        at, size = self._bring(first), self._size(first)
        self._keep(also=second)
        other = self._beside(at, size)
        self._fetch(second, other)
        self._leader.add(size, min(at, other), max(at, other))
        self._hold(step.output, min(at, other))

    def _normalise(self, step: Step) -> None:
        model, leader, (x,), norm = self._model, self._leader, step.inputs, step.node.operator
        assert isinstance(norm, Norm)
        self._use_constants(norm=(x.width, norm.eps))
        at, size = self._bring(x), self._size(x)
        spare = self._beside(at, max(size, 2))
        by_channel: list[Fill] = [partial(model.tensors.get, name) for name in step.node.inputs[1:]]
        gain, *shifts = by_channel or [lambda _: np.ones(x.width)]
        if norm.centred:
            self._keep()
            leader.subtract_mean(x.width, at, spare)
        copy = leader.rms_norm(size, at, gain, spare)
        if not norm.centred:
            self._saved.setdefault(x.name, copy)
        for shift in shifts:
            leader.add_constant(size, at, shift, spare)
        self._hold(step.output, at)

    def _attend(self, step: SelfAttention, layer: int) -> None:
        attending = Attending(self._model, step, layer)
        of_heads = (attending.sizes.size, attending.norm.eps) if attending.norm else None
        self._use_constants(of_heads, attending.context)
        self._take(step.inputs[0], layer)
        self._hold(step.output, attending.emit(self._team))
        self._collects.append(attending.collect)

    def _product(self, step: Step, layer: int) -> None:
        (x,), size = step.inputs, self._size(step.output)
        to = STREAM + max(self._size(x), size)
        self._model.require_room(f"node {step.node.name}", to + size)
        self._take(x, layer)
        products.multiply(self._team, self._model, self._model.weights(step.node), STREAM, to, spare=STREAM)
        self._hold(step.output, to)

    def _feed_forward(self, step: FeedForward, layer: int) -> None:
        model, (x,) = self._model, step.inputs

        def weights(projection: Projection) -> Weights:
            return model.weights(projection.product.node, projection.outputs)

        up = weights(step.up) if step.up else None
        network = products.Network(weights(step.gate), step.activation, up, model.weights(step.node))
        self._take(x, layer)
        self._team.broadcast(STREAM, self._size(x))
        self._hold(step.output, products.feed_forward(self._team, model, network, layer))

    def _mixture(self, step: Step, layer: int) -> None:
        """The host chooses the experts, and gives the leader a slot with the share of each. All experts have rows."""
        model, team, leader, (x, scores), experts = (
            self._model,
            self._team,
            self._leader,
            step.inputs,
            step.node.operator,
        )
        assert isinstance(experts, Experts)
        operands, size = model.graph.operands(step.node), self._size(x)
        chosen = experts.routes(operands)[
            step.output.layout.first_place(model.request, model.token) // x.width
        ].tolist()
        self._take(x, layer + 1)
        self._end_stage()
        self._stages.append(ByHost(step, layer))

        def shares(known: Values) -> np.ndarray:
            own = model.row(scores, known).astype(np.float64)
            powers = np.exp(own - own.max())
            return np.repeat(powers[chosen] / powers[chosen if experts.normalised else ...].sum(), leader.lanes)

        model.require_room("the shares of the experts", STREAM + size + len(chosen))
        leader.stream.slots.append((STREAM + size, shares))
        weighted = [leader.vector(size) for _ in chosen]
        for rank, vector in enumerate(weighted):
            leader.spread(vector, RIGHT, STREAM + size + rank)
        team.broadcast(STREAM, size)
        first_row, rows_of_each = max(member.next_row for member in team.members), self._rows_of_an_expert(step)
        for expert, vector in zip(chosen, weighted, strict=True):
            team.skip_to(first_row + expert * rows_of_each)
            leader.store(vector, LEFT, products.feed_forward(team, model, self._expert(step, expert), layer + 1))
            leader.multiply(vector)
        team.skip_to(first_row + scores.width * rows_of_each)
        leader.fetch(weighted[0], PRODUCT, STREAM)
        for vector in weighted[1:]:
            leader.fetch(vector, PRODUCT, STREAM + size)
            leader.add(size, STREAM, STREAM + size)
        self._hold(step.output, STREAM)

    def _expert(self, step: Step, expert: int) -> products.Network:
        model, experts = self._model, step.node.operator
        assert isinstance(experts, Experts)

        def matrix(name: str, known: Values) -> np.ndarray:
            return model.tensors.get(name, known)[expert]

        stacks = model.graph.operands(step.node)[2:]
        gate, up, down = (Weights(each.shape[1], each.shape[2], partial(matrix, each.name)) for each in stacks)
        return products.Network(gate, experts.activation, up, down)

    def _rows_of_an_expert(self, step: Step) -> int:
        members = [DryRun(self._model.hardware, each.channels, 0) for each in self._team.members]
        products.feed_forward(Team(members, range(len(members))), self._model, self._expert(step, 0), 0)
        return max(member.next_row for member in members)

    def _hand_over(self, result: Value, device: int) -> Emitter:
        receiver = Emitter(self._model.hardware, range(0), 0)
        for each in (self._leader, receiver):
            each.mark(len(self._block.layers) - 1)
        send(self._leader, device, STREAM, self._size(result))
        receive(receiver, self._size(result))
        return receiver

    # Where vectors lie.

    def _size(self, value: Value) -> int:
        return self._model.slots(value.width)

    def _hold(self, value: Value, at: int) -> None:
        self._held, self._at = value, at

    def _beside(self, at: int, size: int) -> int:
        """Room for a second vector."""
        other = STREAM if at >= STREAM + size else at + size
        self._model.require_room("a sum or a norm", other + size)
        return other

    def _take(self, value: Value, layer: int) -> None:
        """Brings it to STREAM, for a step that will write over it."""
        self._team.mark(layer)
        self._bring(value, STREAM)
        self._keep()

    def _bring(self, value: Value, to: int | None = None) -> int:
        """Into the Shared Buffer, and to a given slot if there is one. Returns its slot."""
        if value != self._held or to not in (None, self._at):
            self._keep(also=value)
            self._model.require_room(f"the vector {value.name}", STREAM + self._size(value))
            self._fetch(value, to or STREAM)
            self._hold(value, to or STREAM)
        return self._at

    def _keep(self, also: Value | None = None) -> None:
        """Saves the held vector, if it is needed later or is this one."""
        held = self._held
        if held and held.name not in self._saved and (held.name in self._needed or held == also):
            self._saved[held.name] = self._leader.vector(self._size(held))
            self._leader.store(self._saved[held.name], LEFT, self._at)

    def _fetch(self, value: Value, to: int) -> None:
        if value.name in self._saved:
            self._leader.fetch(self._saved[value.name], LEFT, to)
        else:  # the host has it, and writes only between stages
            self._end_stage()
            self._leader.stream.slots.append((to, partial(self._model.row, value)))

    def _read_back(self, value: Value) -> None:
        model, device, at = self._model, self._team.device_of(self._leader), self._at
        self._collects.append(lambda reader, known: model.record(value, reader.slots(device)[at:], known))

    # Stages.

    def _use_constants(self, norm: tuple[int, float] | None = None, context: int | None = None) -> None:
        if any(new and old and new != old for new, old in ((norm, self._norm), (context, self._context))):
            self._end_stage()
        self._norm, self._context = norm or self._norm, context or self._context

    def _end_stage(self, receivers: dict[int, Emitter] | None = None) -> None:
        members = {self._team.device_of(member): member for member in self._team.members} | (receivers or {})
        if not (busy := {device: member for device, member in members.items() if member.stream.code}):
            self._last_collects += self._collects  # nothing has changed since then
            self._collects = []
            return
        code = Code([member.end_stream() for member in busy.values()], partial(_collect_all, self._collects))
        self._stages.append(OnDevices(tuple(busy), code, self._norm, self._context))
        self._last_collects, self._collects = self._collects, []
        self._norm = self._context = None


def _host_inputs(step: Step) -> tuple[Value, ...]:
    if isinstance(step, Mixture):
        return step.inputs[1:]
    return step.inputs if isinstance(step, OnHost) else ()


def _collect_all(collects: list[Collect], reader: Reader, known: dict[str, np.ndarray]) -> None:
    for collect in collects:
        collect(reader, known)

"""Places the blocks on the devices, and makes the program of one token's pass through them."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from itertools import accumulate
from math import ceil

from archsim.config.cent import Cent
from archsim.errors import CompileError
from archsim.isa.cent.formats import MOST_LINES
from archsim.isa.cent.hardware import hardware_of
from archsim.isa.cent.program import Code, Stage, SystemProgram
from archsim.isa.cent.routines import Constants
from archsim.plan import Layer
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Node
from archsim.workloads.operators.experts import Experts
from archsim_compiler.cent.blocks import Block, numbered
from archsim_compiler.cent.emitter import DryRun, Emitter
from archsim_compiler.cent.mapping import Mapping
from archsim_compiler.cent.model import Model, Tensors, is_lookup
from archsim_compiler.cent.reading import Reading
from archsim_compiler.cent.steps import Mixture, OnHost, Step
from archsim_compiler.cent.team import Team
from archsim_compiler.cent.writer import BlockWriter, ByHost, OnDevices
from archsim_compiler.hosting import host_work


class Lowering:
    """The output head shares the channels of the last block."""

    def __init__(self, reading: Reading, blocks: Sequence[Block], mapping: Mapping, machine: Cent) -> None:
        self._reading, self._blocks, self._mapping, self._machine = reading, blocks, mapping, machine
        self._hardware, self.tensors = hardware_of(machine), Tensors(reading.graph)
        self._places = [min(index, mapping.blocks - 1) for index in range(len(blocks))]
        self._from_devices = {
            step.output.name for each in blocks for step in each.steps if not isinstance(step, OnHost)
        }
        self._written = lru_cache(maxsize=1)(self._write)
        graph, leading = reading.graph, reading.leading
        self._before = [node for node in leading if not is_lookup(graph, node)]
        """The host's fixed time for a token includes looking it up."""
        self.samples = len(self._before) < len(leading) and not blocks[-1].name
        """Whether this is a whole language model, from whose logits the host picks a token."""
        in_between = [step.node for each in blocks for step in each.steps if isinstance(step, OnHost | Mixture)]
        self.on_host = tuple(node.name for node in (*leading, *in_between, *reading.trailing))

        one_of_each = {block.shape: block for block in reversed(blocks)}
        rows = {shape: self._rows_taken_by(block) for shape, block in one_of_each.items()}
        self.rows: dict[int, int] = {}
        """Of the fullest bank of each station."""
        self._first_rows = []
        for block, place in zip(blocks, self._places, strict=True):
            self._first_rows.append(self.rows.get(mapping.station(place), 0))
            self.rows[mapping.station(place)] = self._first_rows[-1] + rows[block.shape]

    def _rows_taken_by(self, block: Block) -> int:
        devices = self._mapping.devices(0)
        members = [DryRun(self._hardware, range(self._mapping.channels), 0) for _ in devices]
        BlockWriter(self._model(0, self._reading.tokens - 1), block, Team(members, devices)).write(False)
        rows = max(member.next_row for member in members)
        if rows <= self._hardware.dram_rows and sum(member.products for member in members) > MOST_LINES:
            raise CompileError(
                f"{self._reading.graph.name}: one stage would have over {MOST_LINES:,} instructions, the most that is "
                "simulated. Give a block more channels, or raise device.columns."
            )
        return rows

    def _model(self, request: int, token: int) -> Model:
        return Model(self._reading, self._hardware, self.tensors, request, token)

    @cached_property
    def layers(self) -> list[Layer]:
        before, after = (
            [Layer(node.op, "host", 0) for node in each] for each in (self._before, self._reading.trailing)
        )
        of_blocks = [layer for block in self._blocks for layer in block.layers]
        return numbered([*before, *of_blocks, *after, *([Layer("sampling", "host", 0)] if self.samples else [])])

    def program(self, request: int, token: int, requests: int) -> SystemProgram:
        """`requests` are in flight, if this is a decode step."""
        reading, is_last = self._reading, token == self._reading.tokens - 1
        stages = [self._on_host(self._cycles(node, reading.tokens), at) for at, node in enumerate(self._before)]
        first_layers = list(accumulate((len(block.layers) for block in self._blocks), initial=len(stages)))
        alike: dict[Hashable, list[OnDevices | ByHost]] = {}
        firsts: dict[Hashable, int] = {}
        for index, block in enumerate(self._blocks):
            shape = block.shape, bool(block.name), self._next_device(index) is not None
            first = firsts.setdefault(shape, index)
            if first == index:
                alike[shape] = self._written(request, token, index)
            stages += self._stages(request, token, index, first, alike[shape], first_layers[index])
        if is_last:
            after = enumerate(reading.trailing, first_layers[-1])
            stages += [self._on_host(self._cycles(node, 1), layer) for layer, node in after]
        names = tuple(layer.name for layer in self.layers)
        usual = next((stage.constants for stage in stages if stage.constants), Constants())
        stages = [stage._replace(constants=None) if _agree(stage.constants, usual) else stage for stage in stages]
        return SystemProgram(
            reading.graph.name, tuple(stages), names, usual, requests if self.samples and is_last else None
        )

    def _stages(
        self, request: int, token: int, index: int, first: int, pieces: Sequence[OnDevices | ByHost], layer: int
    ) -> Iterator[Stage]:
        """`pieces` are those of the `first` block of this shape. A later one is written only if it is executed."""
        moved = dict(zip(self._devices(first), self._devices(index), strict=True))
        station = self._mapping.station(self._places[index])

        def code(number: int) -> Code:
            piece = (pieces if index == first else self._written(request, token, index))[number]
            assert isinstance(piece, OnDevices)
            return piece.code

        for number, piece in enumerate(pieces):
            if isinstance(piece, ByHost):
                yield self._on_host(self._round_trip(piece.step), layer + piece.layer, station)
                continue
            has_constants = piece.norm or piece.context
            yield Stage(
                tuple(moved[device] for device in piece.devices),
                partial(code, number),
                shape=(first, number),
                first_layer=layer,
                channels=self._mapping.channels,
                constants=Constants(*piece.norm or (1, 0.0), piece.context) if has_constants else None,
                station=station,
            )

    def _write(self, request: int, token: int, index: int) -> list[OnDevices | ByHost]:
        block, place = self._blocks[index], self._places[index]
        devices, channels = self._mapping.devices(place), self._mapping.channels_of(place)
        team = Team([Emitter(self._hardware, channels, self._first_rows[index]) for _ in devices], devices)
        is_input_on_host = block.input is not None and block.input.name not in self._from_devices
        return BlockWriter(self._model(request, token), block, team).write(is_input_on_host, self._next_device(index))

    def _devices(self, index: int) -> list[int]:
        following = self._next_device(index)
        return [*self._mapping.devices(self._places[index]), *([] if following is None else [following])]

    def _next_device(self, index: int) -> int | None:
        """The leader of the next block, if that is on other devices."""
        here, there = (self._mapping.devices(min(each, self._mapping.blocks - 1)) for each in (index, index + 1))
        return None if here == there else there.start

    def _on_host(self, cycles: int, layer: int, station: int | None = None) -> Stage:
        return Stage((), partial(Code, ()), ("host", cycles), layer, host_cycles=cycles, station=station)

    def _cycles(self, node: Node, tokens: int) -> int:
        """For one token, of a node that works on so many of each request."""
        work = host_work(self._reading.graph, node, DType.BFLOAT16, DType.BFLOAT16)
        return ceil((work.macs + work.values) / (self._reading.requests * tokens) / self._machine.cpu.ops_per_cycle)

    def _round_trip(self, step: Step) -> int:
        """The host reads its operands over the leader's link, computes, and writes the result back."""
        machine, experts = self._machine, step.node.operator
        if isinstance(step, Mixture) and isinstance(experts, Experts):
            scores = step.inputs[1].width
            transfers = scores, experts.chosen * machine.device.banks
            computing = ceil(experts.chosen * scores / machine.cpu.ops_per_cycle)
        else:
            transfers = sum(value.width for value in step.inputs), step.output.width
            computing = self._cycles(step.node, len(step.output.layout.tokens))
        return machine.cpu.call_cycles + computing + ceil(sum(map(machine.transfer_cycles, transfers)))


def _agree(own: Constants | None, usual: Constants) -> bool:
    """A stage without attention needs no context."""
    return own is None or own._replace(context=own.context or usual.context) == usual

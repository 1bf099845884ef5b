"""Runs a CENT system's devices in turn, each until it must wait for a post."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping

import numpy as np

from archsim.config.cent import Cent
from archsim.errors import InputError
from archsim.isa.cent import instructions as isa
from archsim.isa.cent.formats import BUFFERS, AnyProgram
from archsim.isa.cent.hardware import hardware_of
from archsim.isa.cent.operands import CentSharedBufferAddress
from archsim.isa.cent.program import Passes, Reader, Stream, SystemProgram
from archsim.isa.cent.state import DeviceState, Values, to_bf16
from archsim.kernel.timeline import Timeline

RELATIVE_TOLERANCE = 0.02
"""Of each output's L2 norm. No source fixes where BF16 rounds, so nothing is compared bit for bit."""

_Posts = defaultdict[tuple[int, int], deque[tuple[int, np.ndarray]]]
"""From a sender and a receiver to the posts between them: each a slot and its values."""


def inspect(program: AnyProgram, machine: Cent, timeline: Timeline) -> tuple[list[str], list[str]]:
    """A device runs in program order and shares no memory, so nothing can race."""
    return [], []


def execute(program: AnyProgram, machine: Cent, timeline: Timeline, values: Values) -> dict[str, np.ndarray]:
    known = dict(values)
    if isinstance(program, Passes):
        assert isinstance(timeline.order, list)
        for request in range(program.batch):
            for group, order in zip(program.groups, timeline.order, strict=True):
                for token in group.tokens:
                    _run_pass(program.of_token(request, token), machine, order, known)
        return program.finish(known)
    if not isinstance(program, SystemProgram):
        raise InputError("An AiM trace has no operands, so it is only timed. Leave out inputs, outputs and --verify.")
    devices = _run_pass(program, machine, timeline.order, known)
    if BUFFERS in values:
        return {BUFFERS: np.stack([devices[number].slots for number in range(len(values[BUFFERS]))])}
    return program.finish(known)


def _run_pass(
    program: SystemProgram, machine: Cent, senders_by_stage: object, known: dict[str, np.ndarray]
) -> Mapping[int, DeviceState]:
    """Adds what the host reads from the devices to `known`."""
    hardware = hardware_of(machine)
    devices = defaultdict[int, DeviceState](lambda: DeviceState(hardware, program.constants, known))
    for number, slots in enumerate(known.get(BUFFERS, ())):
        devices[number].slots[:] = to_bf16(slots)
    reader = Reader(lambda number, channel, row: devices[number].dram.read(channel, row), lambda at: devices[at].slots)
    assert isinstance(senders_by_stage, list)
    with np.errstate(all="ignore"):  # the hardware overflows in silence too
        for stage, senders in zip(program.stages, senders_by_stage, strict=True):
            code = stage.build()
            for number in stage.devices:
                devices[number].constants = stage.constants or program.constants
            _run_stage(dict(zip(stage.devices, code.streams, strict=True)), devices, senders, machine, known)
            code.collect(reader, known)
            for number in stage.devices:
                devices[number].dram.contents.cache_clear()
    return devices


def _run_stage(
    streams: Mapping[int, Stream],
    devices: Mapping[int, DeviceState],
    senders: Mapping[int, list[int]],
    machine: Cent,
    values: Values,
) -> None:
    """`senders` has, for each device, whose post each of its receives took in the timed run."""
    posts: _Posts = defaultdict(deque)

    def run(number: int, stream: Stream) -> Iterator[bool]:
        """Yields whenever it must wait for a post."""
        device, order = devices[number], iter(senders[number])
        device.dram.preloads = stream.preloads
        for slot, fill in stream.slots:
            given = fill(values).ravel()
            device.store(CentSharedBufferAddress(slot), np.pad(given, (0, -given.size % machine.device.banks)))
        for instruction in stream.code:
            if isinstance(instruction, isa.ReceiveCxl):
                waiting = posts[next(order), number]
                while not waiting:
                    yield True
                slot, posted = waiting.popleft()
                device.slots[slot] = posted
            elif isinstance(instruction, isa.Post):
                for receiver in instruction.receivers(number, machine.devices):
                    post = instruction.destination.slot, device.slots[instruction.source.slot].copy()
                    posts[number, receiver].append(post)
            else:
                instruction.execute(device)

    running = [run(*entry) for entry in streams.items()]
    while running:
        running = [each for each in running if next(each, False)]

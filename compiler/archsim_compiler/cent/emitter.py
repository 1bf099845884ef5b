"""Writes one device's instructions for vectors and matrices. Sizes and places are in Shared Buffer slots."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from math import ceil
from typing import NamedTuple

import numpy as np

from archsim.isa.cent import instructions as isa
from archsim.isa.cent.hardware import ROUTINES, CentHardwareSpec
from archsim.isa.cent.program import Preload, Stream, Values

ZERO = 0
"""The slot that stays zero."""
LEFT, RIGHT, PRODUCT = range(3)
"""The banks of EW_MUL."""

Fill = Callable[[Values], np.ndarray]
slot = cache(isa.CentSharedBufferAddress)
_channel_set = cache(lambda channels: isa.CentChannelSet(tuple(channels)))


class Matrix(NamedTuple):
    """Output slot s is in channel s mod C, with an output in each bank, and its inputs along `row_count` rows."""

    first_row: int
    row_count: int
    outputs: int
    inputs: int


class Vector(NamedTuple):
    """In DRAM, in pieces of equal length that go round the channels."""

    rows: range
    size: int
    piece: int


class Piece(NamedTuple):
    channel: int
    row: int
    offset: int
    size: int


class Emitter:
    def __init__(self, hardware: CentHardwareSpec, channels: range, first_row: int) -> None:
        self.stream, self.channels, self.next_row = Stream(), channels, first_row
        self.lanes, self.row_slots = hardware.burst_length, hardware.dram_columns // hardware.burst_length
        self.emit = self.stream.code.append
        self._hardware = hardware

    def mark(self, layer: int) -> None:
        self.stream.layers[len(self.stream.code)] = layer

    def routine(self, name: str, size: int, destination: int, source: int) -> None:
        self.emit(
            isa.RunRiscV(size, self._hardware.entry_points[ROUTINES.index(name)], slot(destination), slot(source))
        )

    def add(self, size: int, destination: int, source: int) -> None:
        self.emit(isa.Accumulate(size, slot(destination), slot(source)))

    def fold(self, size: int, at: int) -> None:
        """Sums slots into the first by halves, which loses less of BF16's precision than one by one."""
        while size > 1:
            self.add(size // 2, at, at + size - size // 2)
            size -= size // 2

    def first_channels(self, count: int) -> isa.CentChannelSet:
        return _channel_set(self.channels[:count])

    def _rows(self, count: int) -> range:
        self.next_row += count
        return range(self.next_row - count, self.next_row)

    def matrix(self, outputs: int, inputs: int, fill: Fill) -> Matrix:
        """`fill` gives [outputs, inputs] in values, and may stop short."""
        channels, lanes = self.channels[:outputs], self.lanes
        indices, row_count, columns = (
            ceil(outputs / len(channels)),
            ceil(inputs / self.row_slots),
            self.row_slots * lanes,
        )

        def laid_out(values: Values) -> np.ndarray:
            given, whole = fill(values), np.zeros((indices * len(channels) * lanes, row_count * columns), np.float32)
            whole[: given.shape[0], : given.shape[1]] = given
            by_row = whole.reshape(indices, len(channels), lanes, row_count, columns).transpose(0, 3, 1, 2, 4)
            return by_row.reshape(-1, len(channels), lanes, columns)

        rows = self._rows(indices * row_count)
        self.stream.preloads.append(Preload(channels, rows, laid_out))
        return Matrix(rows.start, row_count, outputs, inputs)

    def locate(self, matrix: Matrix, output_slot: int, input_slot: int) -> tuple[int, int, int]:
        """Channel, row and column."""
        (index, channel), (row, burst) = divmod(output_slot, len(self.channels)), divmod(input_slot, self.row_slots)
        return self.channels[channel], matrix.first_row + index * matrix.row_count + row, burst * self.lanes

    def gemv(
        self, matrix: Matrix, source: int, destination: int, inputs: range | None = None, sigmoid_to: int | None = None
    ) -> None:
        """`inputs` are the part of the matrix's inputs that the source holds: within one row, or from the start."""
        inputs, width, registers = (
            inputs or range(matrix.inputs),
            len(self.channels),
            self._hardware.accumulator_slots_per_bank,
        )
        every, firsts = self.first_channels(matrix.outputs), range(0, matrix.outputs, width)
        chunks = [inputs[at : at + self.row_slots] for at in range(0, len(inputs), self.row_slots)]
        for group in (firsts[at : at + registers] for at in range(0, len(firsts), registers)):
            masks = [self.first_channels(matrix.outputs - first) for first in group]
            self.emit(isa.WriteBias(every, slot(ZERO)))
            for chunk in chunks:
                if len(chunks) > 1 or group.start == 0:
                    column = self.locate(matrix, 0, chunk.start)[2]
                    self.emit(
                        isa.WriteGlobalBuffer(every, len(chunk), column, slot(source + chunk.start - inputs.start))
                    )
                for register, first in enumerate(group):
                    _, row, column = self.locate(matrix, first, chunk.start)
                    self.emit(isa.MacAllBanks(masks[register], len(chunk), row, column, register))
            self._read_registers(group, masks, destination)
            if sigmoid_to is not None:
                for register, mask in enumerate(masks):
                    self.emit(isa.ApplyActivation(mask, self._hardware.sigmoid_activation_function_id, register))
                self._read_registers(group, masks, sigmoid_to)

    def _read_registers(self, firsts: range, masks: Sequence[isa.CentChannelSet], destination: int) -> None:
        for register, first in enumerate(firsts):
            self.emit(isa.ReadMac(masks[register], slot(destination + first), register))

    def vector(self, size: int, fill: Fill | None = None) -> Vector:
        """Room in the three banks of EW_MUL. `fill` gives the right-hand factor."""
        width, lanes = len(self.channels), self.lanes
        piece = min(ceil(size / width), self.row_slots)
        vector = Vector(self._rows(ceil(size / (piece * width))), size, piece)

        def laid_out(values: Values) -> np.ndarray:
            assert fill
            given, pieces = fill(values).ravel(), np.zeros((len(vector.rows), width, piece * lanes), np.float32)
            pieces.ravel()[: given.size] = given
            whole = np.zeros((len(vector.rows), width, lanes, self.row_slots * lanes), np.float32)
            whole[:, :, RIGHT, : piece * lanes] = pieces
            return whole

        if fill:
            self.stream.preloads.append(Preload(self.channels, vector.rows, laid_out))
        return vector

    def pieces(self, vector: Vector) -> Iterator[Piece]:
        for number, offset in enumerate(range(0, vector.size, vector.piece)):
            row, channel = divmod(number, len(self.channels))
            yield Piece(self.channels[channel], vector.rows[row], offset, min(vector.piece, vector.size - offset))

    def _by_row(self, vector: Vector) -> Iterator[tuple[isa.CentChannelSet, int, int]]:
        """The channels, burst count and row of each all-channel instruction over it."""
        for index, row in enumerate(vector.rows):
            yield self.first_channels(ceil(vector.size / vector.piece) - index * len(self.channels)), vector.piece, row

    def store(self, vector: Vector, bank: int, source: int) -> None:
        for channel, row, offset, size in self.pieces(vector):
            self.emit(isa.WriteSingleBank(isa.CentMemoryAddress(channel, bank, row, 0), size, slot(source + offset)))

    def store_repeated(self, vector: Vector, offsets: range, source: int) -> None:
        """One slot, at each of these places of the right-hand factor."""
        for number, burst in (divmod(offset, vector.piece) for offset in offsets):
            row, channel = divmod(number, len(self.channels))
            address = isa.CentMemoryAddress(self.channels[channel], RIGHT, vector.rows[row], burst * self.lanes)
            self.emit(isa.WriteSingleBank(address, 1, slot(source)))

    def fetch(self, vector: Vector, bank: int, destination: int) -> None:
        for channel, row, offset, size in self.pieces(vector):
            self.emit(
                isa.ReadSingleBank(isa.CentMemoryAddress(channel, bank, row, 0), size, slot(destination + offset))
            )

    def multiply(self, vector: Vector) -> None:
        for place in self._by_row(vector):
            self.emit(isa.ElementwiseMultiply(*place, 0))

    def product(self, vector: Vector, at: int) -> None:
        """Multiplies slots, in place, by the vector's right-hand factor."""
        self.store(vector, LEFT, at)
        self.multiply(vector)
        self.fetch(vector, PRODUCT, at)

    def carry(self, vector: Vector, to: Vector) -> None:
        """A product becomes the next right-hand factor without leaving its channel."""
        for (channels, size, row), next_row in zip(self._by_row(vector), to.rows, strict=True):
            self.emit(isa.CopyBankToGlobalBuffer(channels, size, row, 0))
            self.emit(isa.CopyGlobalBufferToBank(channels, size, next_row, 0))

    def rms_norm(self, size: int, at: int, gain: Fill, spare: int) -> Vector:
        """In place. Returns the vector whose left bank keeps the input, for the residual."""
        gained, scaled = self.vector(size, gain), self.vector(size)
        every = next(self._by_row(gained))[0]
        self.store(gained, LEFT, at)
        self.multiply(gained)
        self.carry(gained, scaled)
        self.emit(isa.WriteBias(every, slot(ZERO)))
        for channels, bursts, row in self._by_row(gained):
            for piece in (each for each in self.pieces(gained) if each.row == row):
                own = _channel_set(range(piece.channel, piece.channel + 1))
                self.emit(isa.WriteGlobalBuffer(own, piece.size, 0, slot(at + piece.offset)))
            self.emit(isa.MacAllBanks(channels, bursts, row, 0, 0))  # past a short piece the bank holds zeros
        self.emit(isa.ReadMac(every, slot(spare), 0))
        self.fold(len(every.channels), spare)
        self.routine("rms_scale", 1, spare, spare)
        for burst in range(scaled.piece):
            self.emit(isa.WriteGlobalBuffer(every, 1, burst * self.lanes, slot(spare)))
        for place in self._by_row(scaled):
            self.emit(isa.CopyGlobalBufferToBank(*place, 0, bank=LEFT))
        self.multiply(scaled)
        self.fetch(scaled, PRODUCT, at)
        return gained

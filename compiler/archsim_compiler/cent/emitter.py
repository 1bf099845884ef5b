"""Writes one device's instructions for vectors and matrices. Sizes and places are in Shared Buffer slots."""

from collections.abc import Callable, Iterator
from functools import cache
from math import ceil
from typing import NamedTuple

import numpy as np

from archsim.isa.cent import instructions as isa
from archsim.isa.cent.hardware import CentHardwareSpec
from archsim.isa.cent.instructions import LEFT, PRODUCT, RIGHT
from archsim.isa.cent.operands import CentChannelSet, CentMemoryAddress, CentSharedBufferAddress
from archsim.isa.cent.program import Stream
from archsim.isa.cent.state import Preload, Values

ZERO = 0
"""The slot that stays zero."""

Fill = Callable[[Values], np.ndarray]
"""Gives the values that the host preloads. It is called only when values are computed."""

# A program names few distinct slots and sets of channels, and checking one takes longer than looking it up.
slot = cache(CentSharedBufferAddress)
_channel_set = cache(lambda channels: CentChannelSet(tuple(channels)))


def runs_of(items: range, length: int) -> list[range]:
    """The items in order, `length` at a time. The last run may be shorter."""
    return [items[at : at + length] for at in range(0, len(items), length)]


class Matrix(NamedTuple):
    """Output slots go round the channels. Each has an output in every bank, with its inputs along `row_count` rows."""

    first_row: int
    row_count: int
    outputs: int
    inputs: int


class Vector(NamedTuple):
    """In DRAM, in pieces of equal length that go round the channels. A piece starts its row."""

    rows: range
    size: int
    piece_size: int


class Piece(NamedTuple):
    channel: int
    row: int
    offset: int
    """Within its vector."""
    size: int


class Place(NamedTuple):
    """The same in every bank."""

    channel: int
    row: int
    column: int


class Emitter:
    """It allocates rows of its channels from `first_row` on, and never frees them."""

    def __init__(self, hardware: CentHardwareSpec, channels: range, first_row: int) -> None:
        self.stream, self.channels, self.next_row = Stream(layers={0: 0}), channels, first_row
        self.lanes = hardware.burst_length
        self.row_slots = hardware.dram_columns // hardware.burst_length
        self.emit = self.stream.code.append
        self._hardware, self._layer = hardware, 0

    def mark(self, layer: int) -> None:
        """What follows belongs to this layer."""
        self.stream.layers[len(self.stream.code)] = self._layer = int(layer)

    def end_stream(self) -> Stream:
        """Gives the instructions so far. Those that follow are for another stage."""
        ended, self.stream = self.stream, Stream(layers={0: self._layer})
        self.emit = self.stream.code.append
        return ended

    # In the Shared Buffer.

    def routine(self, name: str, size: int, destination: int, source: int) -> None:
        self.emit(isa.RunRiscV(size, self._hardware.entry_point(name), slot(destination), slot(source)))

    def add(self, size: int, destination: int, source: int) -> None:
        self.emit(isa.Accumulate(size, slot(destination), slot(source)))

    def fold(self, size: int, at: int) -> None:
        """Sums slots into the first by halves, which loses less of BF16's precision than one by one."""
        while size > 1:
            folded, kept = size // 2, size - size // 2
            self.add(folded, at, at + kept)
            size = kept

    # Matrices.

    def matrix(self, outputs: int, inputs: int, fill: Fill) -> Matrix:
        """`fill` gives [outputs, inputs] in values, and may stop short."""
        channels, banks, columns = self.channels[:outputs], self.lanes, self._hardware.dram_columns
        rounds, row_count = ceil(outputs / len(channels)), ceil(inputs / self.row_slots)

        def laid_out(values: Values) -> np.ndarray:
            given = fill(values)
            padded = np.zeros((rounds * len(channels) * banks, row_count * columns), np.float32)
            padded[: given.shape[0], : given.shape[1]] = given
            by_output = padded.reshape(rounds, len(channels), banks, row_count, columns)
            by_row = by_output.transpose(0, 3, 1, 2, 4)  # round, row, channel, bank, column
            return by_row.reshape(-1, len(channels), banks, columns)

        rows = self._take_rows(rounds * row_count)
        self.stream.preloads.append(Preload(channels, rows, laid_out))
        return Matrix(rows.start, row_count, outputs, inputs)

    def locate(self, matrix: Matrix, output_slot: int, input_slot: int) -> Place:
        round_, channel = divmod(output_slot, len(self.channels))
        row, burst = divmod(input_slot, self.row_slots)
        return Place(self.channels[channel], matrix.first_row + round_ * matrix.row_count + row, burst * self.lanes)

    def gemv(
        self,
        matrix: Matrix,
        source: int,
        destination: int,
        inputs: range | None = None,
        sigmoid_to: int | None = None,
        sigmoid_plus: Matrix | None = None,
    ) -> None:
        """`inputs` are the part of the matrix's inputs that the source holds: within one row, or from the start.

        With `sigmoid_to`, the outputs' sigmoids go there too. With `sigmoid_plus`, each output becomes its sigmoid plus
        the constant in that row, before anything is rounded.

        A round of the channels gives one output slot in each, and takes one register. So as many rounds as there are
        registers share each row's worth of inputs in the Global Buffer.
        """
        inputs, all_used = inputs or range(matrix.inputs), self._first_channels(matrix.outputs)
        chunks = runs_of(inputs, self.row_slots)
        first_outputs = range(0, matrix.outputs, len(self.channels))  # of each round
        for batch in runs_of(first_outputs, self._hardware.accumulator_slots_per_bank):
            rounds = [(first, self._first_channels(matrix.outputs - first)) for first in batch]
            self.emit(isa.WriteBias(all_used, slot(ZERO)))
            for chunk in chunks:
                column = self.locate(matrix, 0, chunk.start).column
                is_still_loaded = len(chunks) == 1 and batch.start > 0 and not sigmoid_plus
                if not is_still_loaded:
                    self.emit(
                        isa.WriteGlobalBuffer(all_used, len(chunk), column, slot(source + chunk.start - inputs.start))
                    )
                for register, (first, channels) in enumerate(rounds):
                    row = self.locate(matrix, first, chunk.start).row
                    self.emit(isa.MacAllBanks(channels, len(chunk), row, column, register))
            if sigmoid_plus:
                self._activate(rounds)
                ones = slot(destination + batch.start)
                self.emit(isa.Exponent(1, ones, slot(ZERO)))
                self.emit(isa.WriteGlobalBuffer(all_used, 1, 0, ones))
                for register, (_, channels) in enumerate(rounds):
                    self.emit(isa.MacAllBanks(channels, 1, sigmoid_plus.first_row, 0, register))
            self._read_registers(rounds, destination)
            if sigmoid_to is not None:
                self._activate(rounds)
                self._read_registers(rounds, sigmoid_to)

    def constant_row(self, value: float) -> Matrix:
        """It starts with this value in every bank."""
        return self.matrix(len(self.channels), 1, lambda _: np.full((len(self.channels) * self.lanes, 1), value))

    def sigmoid(self, size: int, destination: int, source: int) -> None:
        """Of slots, which go through the registers: one for each channel at a time."""
        for offsets in runs_of(range(size), len(self.channels)):
            for channel, offset in zip(self.channels, offsets, strict=False):
                self.emit(isa.WriteBias(_channel_set((channel,)), slot(source + offset)))
            rounds = [(offsets.start, self._first_channels(len(offsets)))]
            self._activate(rounds)
            self._read_registers(rounds, destination)

    def _activate(self, rounds: list[tuple[int, CentChannelSet]]) -> None:
        for register, (_, channels) in enumerate(rounds):
            self.emit(isa.ApplyActivation(channels, self._hardware.sigmoid_activation_function_id, register))

    def _read_registers(self, rounds: list[tuple[int, CentChannelSet]], destination: int) -> None:
        for register, (first, channels) in enumerate(rounds):
            self.emit(isa.ReadMac(channels, slot(destination + first), register))

    # Vectors.

    def vector(self, size: int, fill: Fill | None = None) -> Vector:
        """Room in the three banks of EW_MUL. `fill` gives the right-hand factor."""
        channels, lanes = len(self.channels), self.lanes
        piece_size = min(ceil(size / channels), self.row_slots)
        rows = self._take_rows(ceil(size / (piece_size * channels)))

        def laid_out(values: Values) -> np.ndarray:
            assert fill
            given = fill(values).ravel()
            pieces = np.pad(given, (0, len(rows) * channels * piece_size * lanes - given.size))
            whole = np.zeros((len(rows), channels, lanes, self._hardware.dram_columns), np.float32)
            whole[:, :, RIGHT, : piece_size * lanes] = pieces.reshape(len(rows), channels, -1)
            return whole

        if fill:
            self.stream.preloads.append(Preload(self.channels, rows, laid_out))
        return Vector(rows, size, piece_size)

    def pieces(self, vector: Vector) -> Iterator[Piece]:
        for number, offsets in enumerate(runs_of(range(vector.size), vector.piece_size)):
            row, channel = divmod(number, len(self.channels))
            yield Piece(self.channels[channel], vector.rows[row], offsets.start, len(offsets))

    def store(self, vector: Vector, bank: int, source: int) -> None:
        for channel, row, offset, size in self.pieces(vector):
            self.emit(isa.WriteSingleBank(CentMemoryAddress(channel, bank, row, 0), size, slot(source + offset)))

    def store_repeated(self, vector: Vector, offsets: range, source: int) -> None:
        """One slot, at each of these places of the right-hand factor."""
        for offset in offsets:
            piece, burst = divmod(offset, vector.piece_size)
            row, channel = divmod(piece, len(self.channels))
            address = CentMemoryAddress(self.channels[channel], RIGHT, vector.rows[row], burst * self.lanes)
            self.emit(isa.WriteSingleBank(address, 1, slot(source)))

    def fetch(self, vector: Vector, bank: int, destination: int) -> None:
        for channel, row, offset, size in self.pieces(vector):
            self.emit(isa.ReadSingleBank(CentMemoryAddress(channel, bank, row, 0), size, slot(destination + offset)))

    def multiply(self, vector: Vector) -> None:
        for row, channels in self._channels_by_row(vector).items():
            self.emit(isa.ElementwiseMultiply(channels, vector.piece_size, row, 0))

    def product(self, vector: Vector, at: int) -> None:
        """Multiplies slots, in place, by the vector's right-hand factor."""
        self.store(vector, LEFT, at)
        self.multiply(vector)
        self.fetch(vector, PRODUCT, at)

    def add_constant(self, size: int, at: int, fill: Fill, spare: int) -> None:
        self.fetch(self.vector(size, fill), RIGHT, spare)
        self.add(size, at, spare)

    def subtract_mean(self, count: int, at: int, spare: int) -> None:
        """Of so many values. A product puts the mean in every lane of one slot, and in a second for the last slot."""
        size = ceil(count / self.lanes)
        outputs = self.lanes + count - (size - 1) * self.lanes  # the padding stays zero
        self.gemv(self.matrix(2, size, lambda _: np.full((outputs, count), -1 / count)), at, spare)
        for offset in range(size):
            self.add(1, at + offset, spare if offset < size - 1 else spare + 1)

    def carry(self, vector: Vector, to: Vector) -> None:
        """A product becomes the next right-hand factor without leaving its channel."""
        for (row, channels), next_row in zip(self._channels_by_row(vector).items(), to.rows, strict=True):
            self.emit(isa.CopyBankToGlobalBuffer(channels, vector.piece_size, row, 0))
            self.emit(isa.CopyGlobalBufferToBank(channels, vector.piece_size, next_row, 0))

    def rms_norm(self, size: int, at: int, gain: Fill, spare: int) -> Vector:
        """In place. Returns the vector whose left bank keeps the input, for the residual."""
        gained, scaled = self.vector(size, gain), self.vector(size)
        self.store(gained, LEFT, at)
        self.multiply(gained)
        self.carry(gained, scaled)
        self._sum_squares(gained, at, spare)
        self.routine("rms_scale", 1, spare, spare)
        self.spread(scaled, LEFT, spare)
        self.multiply(scaled)
        self.fetch(scaled, PRODUCT, at)
        return gained

    def _sum_squares(self, vector: Vector, copy_at: int, destination: int) -> None:
        """Of the vector's left bank, into the first lane, as the dot product with its copy in the Shared Buffer."""
        by_row = self._channels_by_row(vector)
        all_used = by_row[vector.rows[0]]
        self.emit(isa.WriteBias(all_used, slot(ZERO)))
        for row, channels in by_row.items():
            for piece in self.pieces(vector):
                if piece.row == row:
                    own = _channel_set((piece.channel,))
                    self.emit(isa.WriteGlobalBuffer(own, piece.size, 0, slot(copy_at + piece.offset)))
            self.emit(isa.MacAllBanks(channels, vector.piece_size, row, 0, 0))  # a short piece ends in zeros
        self.emit(isa.ReadMac(all_used, slot(destination), 0))
        self.fold(len(all_used.channels), destination)

    def spread(self, vector: Vector, bank: int, source: int) -> None:
        """One slot, at every place of the vector in this bank."""
        by_row = self._channels_by_row(vector)
        for burst in range(vector.piece_size):
            self.emit(isa.WriteGlobalBuffer(by_row[vector.rows[0]], 1, burst * self.lanes, slot(source)))
        for row, channels in by_row.items():
            self.emit(isa.CopyGlobalBufferToBank(channels, vector.piece_size, row, 0, bank))

    def _channels_by_row(self, vector: Vector) -> dict[int, CentChannelSet]:
        """Those that hold a piece of it there: all, except in its last row."""
        pieces = ceil(vector.size / vector.piece_size)
        return {row: self._first_channels(pieces - at * len(self.channels)) for at, row in enumerate(vector.rows)}

    def _first_channels(self, count: int) -> CentChannelSet:
        return _channel_set(self.channels[:count])

    def _take_rows(self, count: int) -> range:
        rows = range(self.next_row, self.next_row + count)
        self.next_row = rows.stop
        return rows


class DryRun(Emitter):
    """Takes the same rows, but only counts the MAC_ABK instructions of products, which are most of a program."""

    products = 0

    def gemv(
        self,
        matrix: Matrix,
        source: int,
        destination: int,
        inputs: range | None = None,
        sigmoid_to: int | None = None,
        sigmoid_plus: Matrix | None = None,
    ) -> None:
        chunks = ceil((len(inputs) if inputs else matrix.inputs) / self.row_slots)
        self.products += ceil(matrix.outputs / len(self.channels)) * chunks

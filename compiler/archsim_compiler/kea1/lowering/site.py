"""What the lowering of one kernel works with: its mapping, its sources and its target."""

from collections.abc import Callable, Sequence

import numpy as np

from archsim.isa.kea1.fields import Space
from archsim.units import instruction_set as isa
from archsim.workloads.dtypes import DType
from archsim_compiler.kea1.geometry import Box, round_up
from archsim_compiler.kea1.lowering import moves
from archsim_compiler.kea1.lowering.in_dram import Fetched, Home
from archsim_compiler.kea1.lowering.on_chip import Blocks, Piece
from archsim_compiler.kea1.lowering.tasks import Access, Buffer, Draft, Job, Place, TaskList, View, whole
from archsim_compiler.kea1.mapping.mappings import Mapping


def int8_parts(values: np.ndarray, count: int) -> list[np.ndarray]:
    """Arrays within int8 that add up to `values`."""
    parts = []
    for _ in range(count):
        parts.append(values.clip(-128, 127))
        values = values - parts[-1]
    return parts


def negated(zero_point: int) -> list[int]:
    """As a sum of int8 values: none for 0, and two for -128."""
    return [int(part) for part in int8_parts(np.array(-zero_point), 2) if part]


class Site:
    def __init__(
        self, mapping: Mapping, tasks: TaskList, sources: Sequence[Blocks | Fetched], target: Blocks, homes: list[Home]
    ) -> None:
        self.mapping, self.tasks, self.sources, self.target = mapping, tasks, sources, target
        self.kernel, self.machine = mapping.kernel, tasks.machine
        self.read = mapping.inputs[0]
        """How it reads its first input."""
        self._homes = homes

    def window(self, box: Box, channels: range) -> View:
        """The padded input behind the output `box`."""
        return self.sources[0].window(self.kernel, self.input_box(box, channels))

    def input_box(self, box: Box, channels: range) -> Box:
        return Box(box.image, self.kernel.down.reads(box.rows), self.kernel.across.reads(box.cols), channels)

    def width(self, channels: range) -> int:
        """Of a chunk of outputs, with its padding."""
        return round_up(len(channels), self.mapping.output.alignment)

    def weight_bytes(self, channels: range) -> int:
        """From one input to a chunk of outputs, as int8."""
        return DType.INT8.nbytes(self.width(channels))

    def record_bytes(self, channels: range) -> int:
        return isa.QUANT_RECORD_BYTES * self.width(channels)

    def records(self, channels: range) -> bytes:
        """VQUANT's records for a chunk. Those of its padding are zero."""
        size = isa.QUANT_RECORD_BYTES
        own = self.kernel.records[channels.start * size : channels.stop * size]
        return own.ljust(self.record_bytes(channels), b"\0")

    def load_records(self, channels: range) -> Buffer:
        size = self.record_bytes(channels)
        return moves.constant(self.tasks, self.kernel, Space.SPM_W, size, lambda: self.records(channels))

    def constant(self, space: Space, data: bytes) -> Buffer:
        """One buffer serves all of the kernel's uses of these bytes."""
        return self.tasks.once(
            (self, space, data), lambda: moves.constant(self.tasks, self.kernel, space, len(data), lambda: data)
        )

    def write(self, box: Box, make: Callable[[Piece], tuple[list[Draft], list[Access]]]) -> list[Job]:
        """The jobs that write `box`. `make` gives the drafts for each piece, and what they read."""
        jobs = []
        for piece in self.target.pieces(box):
            jobs += self.target.write(self.kernel, piece, *make(piece))
            jobs += [home.store(self.kernel, piece) for home in self._homes]
        return jobs

    def drain(self, tile: Box, acc: Buffer, pixel_words: int, records: Place) -> list[Job]:
        """The jobs that requantise an ACC tile, whose rows are as far apart as the target's."""
        pitch = len(tile.cols) + self.target.gap

        def vquant(piece: Piece) -> tuple[list[Draft], list[Access]]:
            rows, view = piece.box.rows, piece.view
            operands = {
                "acc_addr": (acc, (rows.start - tile.rows.start) * pitch * pixel_words),
                "out_addr": view.at(rows.start, tile.cols.start),
                "qparam_addr": records,
                "num_pixels": len(rows) * pitch - self.target.gap,
                "channels": self.width(tile.channels),
                "acc_pix_stride": pixel_words,
                "out_pix_stride": view.pixel_stride,
                "out_zp": self.kernel.zero_point,
                "clamp_lo": self.kernel.clamp[0],
                "clamp_hi": self.kernel.clamp[1],
                "dtype": self.mapping.output.dtype is DType.INT4,
            }
            return [(isa.VQUANT, operands)], [whole(acc), whole(records[0])]

        return self.write(tile, vquant)

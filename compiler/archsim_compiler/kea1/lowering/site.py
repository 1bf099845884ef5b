"""What the lowering of one layer works with: its sources, its target and its share of the memories."""

from collections.abc import Callable
from dataclasses import dataclass

from archsim.config.kea1 import Kea1
from archsim.units import instruction_set as isa
from archsim_compiler.kea1.geometry import Box, View, round_up
from archsim_compiler.kea1.kernels import Layer
from archsim_compiler.kea1.lowering.in_dram import Fetched, Home
from archsim_compiler.kea1.lowering.on_chip import Blocks, Piece
from archsim_compiler.kea1.lowering.tasks import Access, Buffer, Draft, Job, TaskList, whole


@dataclass(frozen=True, eq=False)
class Site:
    layer: Layer
    tasks: TaskList
    sources: tuple[Blocks | Fetched, ...]
    target: Blocks
    homes: tuple[Home, ...]
    tile_words: int
    piece_bytes: int
    """The most of SPM_A for one streamed buffer."""
    blob_bytes: int
    """The most of SPM_W for one load of weights."""

    @property
    def machine(self) -> Kea1:
        return self.tasks.machine

    def window(self, box: Box, channels: range) -> View:
        """The padded input behind the output `box`."""
        return self.sources[0].window(self.layer, self.input_box(box, channels))

    def input_box(self, box: Box, channels: range) -> Box:
        return Box(box.image, self.layer.down.reads(box.rows), self.layer.across.reads(box.cols), channels)

    def width(self, channels: range) -> int:
        """Of a chunk of outputs, with its padding."""
        return round_up(len(channels), self.machine.granule)

    def record_bytes(self, channels: range) -> int:
        return isa.QUANT_RECORD_BYTES * self.width(channels)

    def records(self, channels: range) -> bytes:
        """VQUANT's records for a chunk. Those of its padding are zero."""
        size = isa.QUANT_RECORD_BYTES
        return self.layer.records[channels.start * size : channels.stop * size].ljust(
            self.record_bytes(channels), b"\0"
        )

    def write(self, box: Box, make: Callable[[Piece], tuple[list[Draft], list[Access]]]) -> list[Job]:
        """The jobs that write `box`. `make` gives the drafts for each piece, and what they read."""
        jobs = []
        for piece in self.target.pieces(box):
            jobs += self.target.write(self.layer, piece, *make(piece))
            jobs += [home.store(self.layer, piece) for home in self.homes]
        return jobs

    def drain(self, tile: Box, acc: Buffer, pixel_words: int, records: tuple[Buffer, int]) -> list[Job]:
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
                "out_zp": self.layer.zero_point,
                "clamp_lo": self.layer.clamp[0],
                "clamp_hi": self.layer.clamp[1],
                "dtype": self.target.packed,
            }
            return [(isa.VQUANT, operands)], [whole(acc), whole(records[0])]

        return self.write(tile, vquant)

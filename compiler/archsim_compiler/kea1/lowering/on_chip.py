"""Tensors in SPM_A, as blocks of a band of rows by a chunk of channels."""

from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from archsim.isa.kea1.fields import Space
from archsim.units import instruction_set as isa
from archsim.workloads.dtypes import DType
from archsim_compiler.kea1.geometry import Box, overlap, round_up
from archsim_compiler.kea1.kernels import Kernel
from archsim_compiler.kea1.lowering import moves
from archsim_compiler.kea1.lowering.tasks import Access, Buffer, Draft, Job, Place, TaskList, View, whole
from archsim_compiler.kea1.mapping.mappings import Output


class Piece(NamedTuple):
    """The part of a box that lies in one block."""

    box: Box
    view: View
    band: int


class Blocks:
    """Dense blocks. A window that needs padding or spans several is gathered by copying.

    The MXU always reads a full row of the array, so a block narrower than that ends in a written tail.
    """

    def __init__(self, tasks: TaskList, layout: Output) -> None:
        self.gap = layout.gap
        self.row_cuts = [0, *(band.stop for band in layout.bands)]
        self._tasks = tasks
        self._layout = layout
        self._bands, self._margin, self._dtype = layout.bands, layout.margin, layout.dtype
        self._views: dict[tuple[int, int, int, int], View] = {}
        self._within_a_block: dict[Box, View] = {}

    def _pixel_bytes(self, channels: range) -> int:
        return self._dtype.nbytes(round_up(len(channels), self._layout.alignment))

    def pieces(self, box: Box) -> Iterator[Piece]:
        for band in range(max(bisect_right(self.row_cuts, box.rows.start) - 1, 0), len(self._bands)):
            if not (rows := overlap(self._bands[band], box.rows)):
                break
            for columns in self._layout.columns:
                if cols := overlap(columns, box.cols):
                    key = box.image, band, columns.start, box.channels.start
                    if key not in self._views:
                        self._views[key] = self._new_block(band, columns, self._pixel_bytes(box.channels))
                    yield Piece(Box(box.image, rows, cols, box.channels), self._views[key], band)

    def write(self, kernel: Kernel, piece: Piece, drafts: list[Draft], reads: list[Access]) -> list[Job]:
        """The jobs that write `piece` with `drafts`, and look after what surrounds it."""
        written = piece.view.access(piece.box.rows, piece.box.cols)
        tail = self._tail(piece.view.pixel_stride)
        if written.low == self._margin:
            drafts += moves.fill((written.buffer, 0), 0, self._margin)
            written = written._replace(low=0)
        if tail and written.high + tail == written.buffer.size:
            drafts += moves.fill((written.buffer, written.high), 0, tail)
            written = written._replace(high=written.buffer.size)
        return [self._tasks.job(kernel, drafts, reads, [written])]

    def window(self, reader: Kernel, box: Box) -> View:
        if view := self._within_a_block.get(box):
            return view
        pieces = list(self.pieces(box))
        if len(pieces) == 1 and pieces[0].box == box:
            return self._within_a_block.setdefault(box, pieces[0].view)
        return self._tasks.once((self, self._pad_byte(reader), box), lambda: self._gather(reader, box, pieces))

    def _pad_byte(self, reader: Kernel) -> int:
        value = reader.pad_value
        return (value << 4) | (value & 0xF) if self._dtype is DType.INT4 else value

    def _tail(self, pixel_bytes: int) -> int:
        return max(self._dtype.nbytes(self._layout.reach) - pixel_bytes, self._margin)

    def _dense(self, rows: range, cols: range, pixel_bytes: int) -> View:
        row_bytes = len(cols) * pixel_bytes
        buffer = Buffer(Space.SPM_A, self._margin + len(rows) * row_bytes + self._tail(pixel_bytes))
        origin = self._margin - rows.start * row_bytes - cols.start * pixel_bytes
        return View(buffer, origin, row_bytes, pixel_bytes)

    def _new_block(self, band: int, cols: range, pixel_bytes: int) -> View:
        return self._dense(self._bands[band], cols, pixel_bytes)

    def _gather(self, reader: Kernel, box: Box, pieces: list[Piece]) -> View:
        target = self._dense(box.rows, box.cols, self._pixel_bytes(box.channels))
        size, jobs = target.buffer.size, []
        copied = sum(len(each.box.rows) for each in pieces if each.box.cols == box.cols) * target.row_stride
        if copied < size:
            drafts = moves.fill((target.buffer, 0), self._pad_byte(reader), size)
            jobs.append(self._tasks.job(reader, drafts, (), [whole(target.buffer)]))
        for piece in pieces:
            rows, cols, source = piece.box.rows, piece.box.cols, piece.view
            corner, every_row = (rows.start, cols.start), moves.Repeat(len(rows), source.row_stride, target.row_stride)
            drafts = moves.copy(source.at(*corner), target.at(*corner), len(cols) * target.pixel_stride, every_row)
            jobs.append(self._tasks.job(reader, drafts, [source.access(rows, cols)], [target.access(rows, cols)]))
        self._tasks.add(jobs)
        return target


class Frames(Blocks):
    """Blocks that are their only reader's padded windows, so that nothing is gathered.

    One gap between rows is the right border of one and the left border of the next. The rows that two
    windows share go from one block to the next through a small carry buffer.
    """

    def __init__(self, tasks: TaskList, layout: Output) -> None:
        super().__init__(tasks, layout)
        assert layout.framing
        self._reader, self._held, carry_in_dram = layout.framing
        self._carry_space = Space.DRAM if carry_in_dram else Space.SPM_A
        self._carries: dict[tuple[int, int, int], Buffer] = {}

    def window(self, reader: Kernel, box: Box) -> View:
        last_row = min(box.rows.stop, self._reader.source.height) - 1
        return next(self.pieces(box._replace(rows=range(last_row, last_row + 1)))).view

    def _new_block(self, band: int, cols: range, pixel_bytes: int) -> View:
        rows, lead = self._held[band], self._reader.across.before * pixel_bytes
        row_bytes = (len(cols) + self.gap) * pixel_bytes
        buffer = Buffer(Space.SPM_A, lead + len(rows) * row_bytes + self._tail(pixel_bytes))
        return View(buffer, lead - rows.start * row_bytes, row_bytes, pixel_bytes)

    def write(self, kernel: Kernel, piece: Piece, drafts: list[Draft], reads: list[Access]) -> list[Job]:
        (image, rows, cols, channels), view, band = piece
        buffer, pad, width = view.buffer, self._pad_byte(self._reader), self._reader.source.width
        _, low, high = view.access(rows, cols)
        writes: list[Access] = []
        transfers: list[Job] = []

        def carry(source: Place, target: Place, size: int) -> None:
            read, written = (Access(each, offset, offset + size) for each, offset in (source, target))
            if self._carry_space is Space.SPM_A:
                drafts.extend(moves.copy(source, target, size))
                reads.append(read)
                writes.append(written)
            else:
                if read.buffer is buffer:
                    moved = moves.transfer(isa.DMA_ST, target, source, size)
                else:
                    moved = moves.transfer(isa.DMA_LD, source, target, size)
                transfers.append(self._tasks.job(self._reader, moved, [read], [written]))

        if cols.stop == width:  # the gap after each row
            gap_bytes = self.gap * view.pixel_stride
            drafts += moves.fill(view.at(rows.start, width), pad, gap_bytes, len(rows), view.row_stride)
            high += gap_bytes
        if (rows.start, cols.start) == (self.row_cuts[band], 0):  # the top: shared rows, or padding
            if carried := self._carries.pop((image, band, channels.start), None):
                carry((carried, 0), (buffer, 0), low)
            else:
                drafts += moves.fill((buffer, 0), pad, low)
                low = 0
        if (rows.stop, cols.stop) == (self.row_cuts[band + 1], width):  # the bottom, and the next block's top
            drafts += moves.fill((buffer, high), pad, buffer.size - high)
            if band + 1 < len(self._held) and (first := self._held[band + 1].start) < rows.stop:
                _, start = view.at(first, -self._reader.across.before)
                carried = Buffer(self._carry_space, high - start, "halo", high=True)
                self._carries[image, band + 1, channels.start] = carried
                carry((buffer, start), (carried, 0), carried.size)
            high = buffer.size
        return [self._tasks.job(kernel, drafts, reads, [Access(buffer, low, high), *writes]), *transfers]

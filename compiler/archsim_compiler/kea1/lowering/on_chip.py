"""Tensors in SPM_A, as blocks of a band of rows by a chunk of channels."""

from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from archsim.isa.kea1.fields import Space
from archsim.units import instruction_set as isa
from archsim_compiler.kea1.geometry import Box, View, overlap, ranges, round_up
from archsim_compiler.kea1.kernels import Image, Layer
from archsim_compiler.kea1.lowering import moves
from archsim_compiler.kea1.lowering.tasks import Access, Buffer, Draft, Job, TaskList, whole


class Piece(NamedTuple):
    """The part of a box that lies in one block."""

    box: Box
    view: View
    band: int


class Blocks:
    """Dense blocks. A window that needs padding or spans several is gathered by copying.

    The MXU always reads a full row of the array, so a block narrower than that ends in a written tail.
    `margin` asks for that many written bytes at both ends, for a reader that runs over further.
    """

    packed = False
    """Whether it holds int4, two to a byte."""
    gap = 0
    """Spare pixels between rows."""

    def __init__(
        self,
        tasks: TaskList,
        image: Image,
        row_cuts: list[int],
        col_cuts: list[int],
        chunks: list[range],
        reach: int,
        margin: int = 0,
    ) -> None:
        self.image = image
        self.chunks = chunks
        self.row_cuts = sorted(set(row_cuts))
        self._tasks = tasks
        self._bands = ranges(self.row_cuts)
        self._columns = [cols for cols in ranges(col_cuts) if cols]
        self._reach = reach
        self._margin = margin
        self._views: dict[tuple[int, int, int, int], View] = {}

    def pixel_bytes(self, channels: range) -> int:
        return round_up(len(channels), self._tasks.machine.granule) >> self.packed

    def band_end(self, row: int) -> int:
        return self.row_cuts[bisect_right(self.row_cuts, row)]

    def pieces(self, box: Box) -> Iterator[Piece]:
        for band in range(max(bisect_right(self.row_cuts, box.rows.start) - 1, 0), len(self._bands)):
            if not (rows := overlap(self._bands[band], box.rows)):
                break
            for columns in self._columns:
                if cols := overlap(columns, box.cols):
                    key = box.image, band, columns.start, box.channels.start
                    if key not in self._views:
                        self._views[key] = self._new_block(band, columns, self.pixel_bytes(box.channels))
                    yield Piece(Box(box.image, rows, cols, box.channels), self._views[key], band)

    def write(self, layer: Layer, piece: Piece, drafts: list[Draft], reads: list[Access]) -> list[Job]:
        """The jobs that write `piece` with `drafts`, and look after what surrounds it."""
        written = piece.view.access(piece.box.rows, piece.box.cols)
        tail = self._tail(piece.view.pixel_stride)
        if written.low == self._margin:
            drafts += moves.fill((written.buffer, 0), 0, self._margin)
            written = written._replace(low=0)
        if tail and written.high + tail == written.buffer.size:
            drafts += moves.fill((written.buffer, written.high), 0, tail)
            written = written._replace(high=written.buffer.size)
        return [self._tasks.job(layer, drafts, reads, [written])]

    def window(self, reader: Layer, box: Box) -> View:
        pieces = list(self.pieces(box))
        if len(pieces) == 1 and pieces[0].box == box:
            return pieces[0].view
        return self._tasks.once((self, self._pad_byte(reader), box), lambda: self._gather(reader, box, pieces))

    def _pad_byte(self, reader: Layer) -> int:
        return reader.pad_value << 4 | reader.pad_value & 0xF if self.packed else reader.pad_value

    def _tail(self, pixel_bytes: int) -> int:
        return max((self._reach >> self.packed) - pixel_bytes, self._margin)

    def _dense(self, rows: range, cols: range, pixel_bytes: int) -> View:
        row_bytes = len(cols) * pixel_bytes
        buffer = Buffer(Space.SPM_A, self._margin + len(rows) * row_bytes + self._tail(pixel_bytes))
        origin = self._margin - rows.start * row_bytes - cols.start * pixel_bytes
        return View(buffer, origin, row_bytes, pixel_bytes)

    def _new_block(self, band: int, cols: range, pixel_bytes: int) -> View:
        return self._dense(self._bands[band], cols, pixel_bytes)

    def _gather(self, reader: Layer, box: Box, pieces: list[Piece]) -> View:
        target = self._dense(box.rows, box.cols, self.pixel_bytes(box.channels))
        size, jobs = target.buffer.size, []
        copied = sum(len(each.box.rows) for each in pieces if each.box.cols == box.cols) * target.row_stride
        if copied < size:
            drafts = moves.fill((target.buffer, 0), self._pad_byte(reader), size)
            jobs.append(self._tasks.job(reader, drafts, (), [whole(target.buffer)]))
        for (_, rows, cols, _), source, _ in pieces:
            places = source.at(rows.start, cols.start), target.at(rows.start, cols.start)
            repeat = len(rows), source.row_stride, target.row_stride
            drafts = moves.copy(*places, len(cols) * target.pixel_stride, repeat)
            jobs.append(self._tasks.job(reader, drafts, [source.access(rows, cols)], [target.access(rows, cols)]))
        self._tasks.add(jobs)
        return target


class Frames(Blocks):
    """Blocks that are their only reader's padded windows, so that nothing is gathered.

    One gap between rows is the right border of one and the left border of the next. The rows that two
    windows share go from one block to the next through a small carry buffer.
    """

    def __init__(
        self, tasks: TaskList, reader: Layer, bands: list[range], chunks: list[range], reach: int, carry_in_dram: bool
    ) -> None:
        image = reader.source
        cuts, self._held = [0], list[range]()  # the rows of each block, halo and padding included
        for needed in (reader.down.reads(band) for band in bands if band):
            if (end := min(needed.stop, image.height)) > cuts[-1]:
                self._held.append(range(min(needed.start, cuts[-1]), needed.stop))
                cuts.append(end)
            else:
                self._held[-1] = range(self._held[-1].start, needed.stop)
        cuts[-1] = image.height
        self._held[-1] = range(self._held[-1].start, max(self._held[-1].stop, image.height))
        super().__init__(tasks, image, cuts, [0, image.width], chunks, reach)
        self.gap = max(reader.across.before, reader.across.after)
        self._reader = reader
        self._carry_space = Space.DRAM if carry_in_dram else Space.SPM_A
        self._carries: dict[tuple[int, int, int], Buffer] = {}

    def window(self, reader: Layer, box: Box) -> View:
        last_row = min(box.rows.stop, self.image.height) - 1
        return next(self.pieces(box._replace(rows=range(last_row, last_row + 1)))).view

    def _new_block(self, band: int, cols: range, pixel_bytes: int) -> View:
        rows, lead = self._held[band], self._reader.across.before * pixel_bytes
        row_bytes = (len(cols) + self.gap) * pixel_bytes
        buffer = Buffer(Space.SPM_A, lead + len(rows) * row_bytes + self._tail(pixel_bytes))
        return View(buffer, lead - rows.start * row_bytes, row_bytes, pixel_bytes)

    def write(self, layer: Layer, piece: Piece, drafts: list[Draft], reads: list[Access]) -> list[Job]:
        (image, rows, cols, channels), view, band = piece
        buffer, pad, width = view.buffer, self._pad_byte(self._reader), self.image.width
        _, low, high = view.access(rows, cols)
        writes: list[Access] = []
        transfers: list[Job] = []

        def carry(source: moves.Place, target: moves.Place, size: int) -> None:
            read, written = (Access(each, offset, offset + size) for each, offset in (source, target))
            if self._carry_space is Space.SPM_A:
                drafts.extend(moves.copy(source, target, size))
                reads.append(read)
                writes.append(written)
            else:
                ends = (isa.DMA_ST, target, source) if source[0] is buffer else (isa.DMA_LD, source, target)
                transfers.append(self._tasks.job(self._reader, moves.transfer(*ends, size), [read], [written]))

        if cols.stop == width:
            gap_bytes = self.gap * view.pixel_stride
            drafts += moves.fill(view.at(rows.start, width), pad, gap_bytes, len(rows), view.row_stride)
            high += gap_bytes
        if (rows.start, cols.start) == (self.row_cuts[band], 0):
            if carried := self._carries.pop((image, band, channels.start), None):
                carry((carried, 0), (buffer, 0), low)
            else:
                drafts += moves.fill((buffer, 0), pad, low)
                low = 0
        if (rows.stop, cols.stop) == (self.row_cuts[band + 1], width):
            drafts += moves.fill((buffer, high), pad, buffer.size - high)
            if band + 1 < len(self._held) and (first := self._held[band + 1].start) < rows.stop:
                _, start = view.at(first, -self._reader.across.before)
                carried = Buffer(self._carry_space, high - start, "halo", high=True)
                self._carries[image, band + 1, channels.start] = carried
                carry((buffer, start), (carried, 0), carried.size)
            high = buffer.size
        return [self._tasks.job(layer, drafts, reads, [Access(buffer, low, high), *writes]), *transfers]

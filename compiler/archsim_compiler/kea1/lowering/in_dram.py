"""Tensors that lie dense in DRAM, and are fetched a window at a time."""

from archsim.isa.kea1.fields import Space
from archsim.isa.kea1.op import Op
from archsim.units import instruction_set as isa
from archsim_compiler.kea1.geometry import Box, View, overlap, round_up
from archsim_compiler.kea1.kernels import Image, Layer
from archsim_compiler.kea1.lowering import moves
from archsim_compiler.kea1.lowering.on_chip import Piece
from archsim_compiler.kea1.lowering.tasks import Buffer, Draft, Job, TaskList


class Home:
    """The bytes of one tensor in DRAM."""

    def __init__(self, tasks: TaskList, buffer: Buffer, read_back: bool = False) -> None:
        self.buffer = buffer
        self.last_store: list[Job] = []
        """Stores to a tensor that is read back form a chain, so a load need follow only the last."""
        self._tasks = tasks
        self._read_back = read_back

    def view(self, image: Image, box: Box) -> View:
        row_bytes = image.width * image.channels
        return View(self.buffer, box.image * image.height * row_bytes + box.channels.start, row_bytes, image.channels)

    def store(self, layer: Layer, piece: Piece) -> Job:
        box, spm = piece.box, piece.view
        drafts = _move(isa.DMA_ST, self.view(layer.result, box), spm, box)
        job = self._tasks.job(layer, drafts, [spm.access(box.rows, box.cols)], ())
        if self._read_back:
            job.after, self.last_store = self.last_store.copy(), [job]
        return job


def _move(op: Op, dram: View, spm: View, box: Box) -> list[Draft]:
    corner = box.rows.start, box.cols.start
    repeats = ((len(box.cols), dram.pixel_stride, spm.pixel_stride), (len(box.rows), dram.row_stride, spm.row_stride))
    return moves.transfer(op, dram.at(*corner), spm.at(*corner), len(box.channels), *repeats)


class Fetched:
    """One reader's way to a Home. Pixels stay unpadded for a reader that mixes channels."""

    packed = False

    def __init__(self, tasks: TaskList, home: Home, reader: Layer, chunks: list[range]) -> None:
        self.chunks = chunks
        self._tasks = tasks
        self.home = home
        self._reader = reader

    def pixel_bytes(self, channels: range) -> int:
        return round_up(len(channels), self._tasks.machine.granule if self._reader.keeps_channels else 1)

    def window(self, reader: Layer, box: Box) -> View:
        return self._tasks.once((self, box), lambda: self._window(box))

    def strips(self, box: Box) -> View:
        """For each column of the output `box`, the kernel's width of every input row, one after another.

        All the taps of an output are then adjacent, and fill the array better than a few channels do.
        The view is in output coordinates.
        """
        return self._tasks.once((self, box.image, box.rows, box.cols), lambda: self._strips(box))

    def _buffer(self, size: int, run: int) -> tuple[Buffer, list[Draft]]:
        """With the tail that the MXU reads past a last run shorter than the array."""
        tail = 0 if self._reader.keeps_channels else max(self._tasks.machine.mxu.rows - run, 0)
        buffer = Buffer(Space.SPM_A, size + tail, high=True)
        return buffer, self._fill((buffer, size), tail)

    def _fill(self, target: moves.Place, run: int, rows: int = 1, stride: int = 0) -> list[Draft]:
        return moves.fill_by_dma(self._tasks, target, self._reader.pad_value, run, rows, stride)

    def _finish(self, view: View, drafts: list[Draft]) -> View:
        view.buffer.load = self._tasks.job(self._reader, drafts, (), ())
        view.buffer.load.after = self.home.last_store.copy()
        return view

    def _window(self, box: Box) -> View:
        image, pixel = self._reader.source, self.pixel_bytes(box.channels)
        row_bytes = len(box.cols) * pixel
        buffer, drafts = self._buffer(len(box.rows) * row_bytes, pixel)
        view = View(buffer, -box.rows.start * row_bytes - box.cols.start * pixel, row_bytes, pixel)
        rows, cols = overlap(box.rows, range(image.height)), overlap(box.cols, range(image.width))
        if not (rows and cols) or pixel > len(box.channels):
            drafts += self._fill((buffer, 0), row_bytes, len(box.rows), row_bytes)
        else:
            for border in (range(box.rows.start, rows.start), range(rows.stop, box.rows.stop)):
                drafts += self._fill(view.at(border.start, box.cols.start), row_bytes, len(border), row_bytes)
            for border in (range(box.cols.start, cols.start), range(cols.stop, box.cols.stop)):
                drafts += self._fill(view.at(rows.start, border.start), len(border) * pixel, len(rows), row_bytes)
        if rows and cols:
            drafts += _move(isa.DMA_LD, self.home.view(image, box), view, box._replace(rows=rows, cols=cols))
        return self._finish(view, drafts)

    def _strips(self, box: Box) -> View:
        image, down, across = self._reader.source, self._reader.down, self._reader.across
        held, pixel = down.reads(box.rows), image.channels
        rows, run = overlap(held, range(image.height)), across.kernel * pixel
        strip = len(held) * run
        buffer, drafts = self._buffer(len(box.cols) * strip, down.kernel * run)
        for border in (range(held.start, rows.start), range(rows.stop, held.stop)):
            drafts += self._fill((buffer, (border.start - held.start) * run), len(border) * run, len(box.cols), strip)
        dram = self.home.view(image, box._replace(channels=range(pixel)))
        taps = {col: across.reads(range(col, col + 1)) for col in box.cols}
        inside = [col for col in box.cols if taps[col].start >= 0 and taps[col].stop <= image.width]
        edges = [(col, 1) for col in box.cols if not (inside and inside[0] <= col <= inside[-1])]
        for col, count in [*edges, *([(inside[0], len(inside))] if inside else [])]:
            present = overlap(taps[col], range(image.width))
            offset = (col - box.cols.start) * strip + (rows.start - held.start) * run
            if len(present) < across.kernel:
                drafts += self._fill((buffer, offset), len(rows) * run)
            places = (dram.at(rows.start, present.start), (buffer, offset + (present.start - taps[col].start) * pixel))
            repeats = (len(rows), dram.row_stride, run), (count, across.stride * pixel, strip)
            drafts += moves.transfer(isa.DMA_LD, *places, len(present) * pixel, *repeats)
        step = down.stride * run
        return self._finish(View(buffer, -box.rows.start * step - box.cols.start * strip, step, strip), drafts)

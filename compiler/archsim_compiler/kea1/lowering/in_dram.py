"""Tensors that lie dense in DRAM, and are fetched a window at a time."""

from archsim.isa.kea1.fields import Space
from archsim.isa.kea1.op import Op, Unit
from archsim.units import instruction_set as isa
from archsim_compiler.kea1.geometry import Box, Image, overlap
from archsim_compiler.kea1.kernels import Kernel
from archsim_compiler.kea1.lowering import moves
from archsim_compiler.kea1.lowering.moves import Repeat
from archsim_compiler.kea1.lowering.on_chip import Piece
from archsim_compiler.kea1.lowering.tasks import Buffer, Draft, Job, Place, TaskList, View
from archsim_compiler.kea1.mapping.mappings import Input, Mapping


class Home:
    """The bytes of one tensor in DRAM."""

    def __init__(self, tasks: TaskList, buffer: Buffer, read_back: bool) -> None:
        self.buffer = buffer
        self.last_store: list[Job] = []
        """Stores to a tensor that is read back form a chain, so a load need follow only the last."""
        self._tasks = tasks
        self._read_back = read_back

    def view(self, image: Image, box: Box) -> View:
        row_bytes = image.width * image.pixel_bytes
        origin = box.image * image.height * row_bytes + image.dtype.nbytes(box.channels.start)
        return View(self.buffer, origin, row_bytes, image.pixel_bytes)

    def move(self, op: Op, image: Image, spm: View, box: Box) -> list[Draft]:
        """A box, to or from a scratchpad."""
        dram, corner = self.view(image, box), (box.rows.start, box.cols.start)
        every_pixel = Repeat(len(box.cols), dram.pixel_stride, spm.pixel_stride)
        every_row = Repeat(len(box.rows), dram.row_stride, spm.row_stride)
        run = image.dtype.nbytes(len(box.channels))
        return moves.transfer(op, dram.at(*corner), spm.at(*corner), run, every_pixel, every_row)

    def store(self, kernel: Kernel, piece: Piece) -> Job:
        box, spm = piece.box, piece.view
        drafts = self.move(isa.DMA_ST, kernel.result, spm, box)
        job = self._tasks.job(kernel, drafts, [spm.access(box.rows, box.cols)], ())
        if self._read_back:
            job.after, self.last_store = self.last_store.copy(), [job]
        return job


class Fetched:
    """One reader's way to a Home."""

    def __init__(self, tasks: TaskList, home: Home, reader: Mapping, read: Input) -> None:
        self.home = home
        self._tasks, self._reader, self._read = tasks, reader.kernel, read
        self._method = reader.chunks[0].method

    def window(self, reader: Kernel, box: Box) -> View:
        return self._tasks.once((self, box), lambda: self._window(box))

    def strips(self, box: Box) -> View:
        """For each column of the output `box`, the kernel's width of every input row, one after another.

        All the taps of an output are then adjacent, and fill the array better than a few channels do.
        The view is in output coordinates.
        """
        return self._tasks.once((self, box.image, box.rows, box.cols), lambda: self._strips(box))

    def _tail(self, run: int) -> int:
        """What the MXU reads past a last run that is shorter than the array, or the DWU to fill its lanes."""
        machine = self._tasks.machine
        if self._method.unit is Unit.MXU:
            return max(self._read.dtype.nbytes(machine.mxu.rows) - run, 0)
        return -run % machine.granule if self._method.unit is Unit.DWU and self._method.keeps_channels else 0

    def _fill(self, target: Place, run: int, rows: int = 1, stride: int = 0) -> list[Draft]:
        return moves.fill_by_dma(self._tasks, target, self._reader.pad_value, run, rows, stride)

    def _finish(self, view: View, drafts: list[Draft]) -> View:
        view.buffer.load = self._tasks.job(self._reader, drafts, (), ())
        view.buffer.load.after = self.home.last_store.copy()
        return view

    def _window(self, box: Box) -> View:
        image, pixel = self._reader.source, self._read.pixel_bytes(box.channels)
        rows, cols = overlap(box.rows, range(image.height)), overlap(box.cols, range(image.width))
        row_bytes = len(box.cols) * pixel
        size = len(box.rows) * row_bytes
        tail = self._tail(pixel * (min(self._read.taps_a_run, default=1) if self._reader.groups == 1 else 1))
        is_filled = not (rows and cols) or self._read.pixel_elements(box.channels) > len(box.channels)
        left, right = (
            (0, 0) if is_filled else (pixel * (cols.start - box.cols.start), pixel * (box.cols.stop - cols.stop))
        )
        # One row's right border and the next one's left are one run, so a fill of those starts and ends outside.
        buffer = Buffer(Space.SPM_A, right + size + max(left, tail), high=True)
        view = View(buffer, right - box.rows.start * row_bytes - box.cols.start * pixel, row_bytes, pixel)
        drafts = self._fill((buffer, right + size), tail) if tail > left or box.rows.stop > rows.stop else []
        if is_filled:
            drafts += self._fill((buffer, 0), row_bytes, len(box.rows), row_bytes)
        else:
            for border in (range(box.rows.start, rows.start), range(rows.stop, box.rows.stop)):
                drafts += self._fill(view.at(border.start, box.cols.start), row_bytes, len(border), row_bytes)
            drafts += self._fill(view.at(rows.start - 1, cols.stop), right + left, len(rows) + 1, row_bytes)
        if rows and cols:
            drafts += self.home.move(isa.DMA_LD, image, view, box._replace(rows=rows, cols=cols))
        return self._finish(view, drafts)

    def _strips(self, box: Box) -> View:
        image, down, across = self._reader.source, self._reader.down, self._reader.across
        held, pixel = down.reads(box.rows), image.pixel_bytes
        rows, run = overlap(held, range(image.height)), across.taps * pixel
        strip = len(held) * run
        size, tail = len(box.cols) * strip, self._tail(down.taps * run)
        buffer = Buffer(Space.SPM_A, size + tail, high=True)
        drafts = self._fill((buffer, size), tail)
        for border in (range(held.start, rows.start), range(rows.stop, held.stop)):
            drafts += self._fill((buffer, (border.start - held.start) * run), len(border) * run, len(box.cols), strip)
        dram = self.home.view(image, box._replace(channels=range(image.channels)))
        taps = {col: across.reads(range(col, col + 1)) for col in box.cols}
        inside = [col for col in box.cols if taps[col].start >= 0 and taps[col].stop <= image.width]
        # Columns whose taps are all inside the image share one transfer.
        groups = [[col] for col in box.cols if not (inside and inside[0] <= col <= inside[-1])]
        if inside:
            groups.append(inside)
        for cols in groups:
            wanted = taps[cols[0]]
            present = overlap(wanted, range(image.width))
            offset = (cols[0] - box.cols.start) * strip + (rows.start - held.start) * run
            if present != wanted:
                drafts += self._fill((buffer, offset), len(rows) * run)
            source, target = (
                dram.at(rows.start, present.start),
                (buffer, offset + (present.start - wanted.start) * pixel),
            )
            repeats = Repeat(len(rows), dram.row_stride, run), Repeat(len(cols), across.stride * pixel, strip)
            drafts += moves.transfer(isa.DMA_LD, source, target, len(present) * pixel, *repeats)
        step = down.stride * run
        return self._finish(View(buffer, -box.rows.start * step - box.cols.start * strip, step, strip), drafts)

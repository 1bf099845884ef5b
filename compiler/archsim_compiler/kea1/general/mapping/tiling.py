"""Chooses each kernel's tiles. For a product, that is the cheapest of a few shapes by a model of its time."""

from collections.abc import Iterator
from itertools import chain
from math import prod

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.arithmetic import ceil_div
from archsim_compiler.kea1 import arrays
from archsim_compiler.kea1.general.kernels import Copy, Depthwise, Kernel, Lookup, PixelTotal, Product
from archsim_compiler.kea1.general.mapping.costs import Costs, Cut, window_pixels
from archsim_compiler.kea1.general.mapping.layouts import Layouts, pieces
from archsim_compiler.kea1.general.mapping.mappings import Mapping
from archsim_compiler.kea1.general.mapping.settings import Settings, hiding_rows
from archsim_compiler.kea1.general.mapping.tiles import bands, columns, rows_in, squarish
from archsim_compiler.kea1.general.views import Box, View, whole_box
from archsim_compiler.kea1.geometry import round_up


class Tiler:
    def __init__(self, machine: Kea1, settings: Settings, layouts: Layouts) -> None:
        self._machine, self._settings, self._layouts = machine, settings, layouts
        self._block_bytes, self._load_bytes = settings.block_bytes(machine), settings.load_bytes(machine)
        self._tile_words = max(int(machine.acc_words * settings.room / 2), 1)
        self._costs = Costs(machine, settings, layouts)

    def map(self, kernel: Kernel) -> Mapping:
        match head := kernel.head:
            case Product():
                return self._product(kernel, head)
            case Depthwise():
                return self._depthwise(kernel, head)
            case PixelTotal():
                return self._pixel_total(kernel, head)
            case Copy():
                return self._move(kernel, [head.target, head.source])
            case Lookup():
                return self._move(kernel, [head.target])
        return self._vector(kernel)

    def _pass_rows(self, kernel: Kernel, width: int) -> int:
        """Temporaries, and whatever comes from DRAM or goes there, each get up to a block."""
        staged = [view for view in (*kernel.reads.values(), *kernel.writes.values()) if self._is_staged(view)]
        row_bytes = max(kernel.temporaries.row_bytes(width), sum(view.dtype.nbytes(width) for view in staged), 1)
        return max(self._block_bytes // row_bytes, 1)

    def _is_staged(self, view: View) -> bool:
        layout = self._layouts[view.array]
        return layout.in_dram and not layout.is_banded and any(view.strides[:-1]) and view.strides[-1] != 0

    def _vector(self, kernel: Kernel) -> Mapping:
        widest = kernel.shape[-1]
        if not kernel.reduces:  # one row of a tile and its records must fit
            widest = min(widest, max(self._pass_rows(kernel, 1) // 2, 1), max(self._load_bytes // 32, 1))
        steps = []
        for piece in pieces(self._layouts, [*kernel.targets, *kernel.sources], whole_box(kernel.shape)):
            rows = self._pass_rows(kernel, min(len(piece[-1]), widest))
            steps += [tuple(columns(band, widest)) for band in bands(piece, rows)]
        return Mapping(kernel, tuple(steps), pass_rows=prod(kernel.shape))

    def _move(self, kernel: Kernel, views: list[View]) -> Mapping:
        most = self._block_bytes // 2 // views[0].dtype.nbytes(1)
        is_turned = not all(view.has_dense_rows for view in views)
        tiles = []
        for piece in pieces(self._layouts, views, whole_box(kernel.shape)):
            if is_turned or len(piece[-1]) > most:
                tiles += squarish(piece, most)
            else:
                tiles += bands(piece, most // len(piece[-1]))
        return Mapping(kernel, tuple((tile,) for tile in tiles), pass_rows=0)

    def _pixel_total(self, kernel: Kernel, head: PixelTotal) -> Mapping:
        """`depth` is the most pixels that one instruction adds."""
        width = min(kernel.shape[-1], self._machine.dwu.max_channels, self._tile_words, self._block_bytes // 16 + 1)
        steps = tuple(tuple(columns(image, width)) for image in bands(whole_box(kernel.shape), 1))
        return Mapping(kernel, steps, 1, depth=max(self._block_bytes // head.source.dtype.nbytes(width), 1))

    def _depthwise(self, kernel: Kernel, head: Depthwise) -> Mapping:
        """As many channels as leave a band its full height, since copying a window costs by the run."""
        dwu, channels, size = self._machine.dwu, kernel.shape[-1], head.source.dtype.nbytes(1)
        tile_words = max(self._tile_words // 2, 1)
        widest = min(dwu.max_channels, tile_words, max(self._load_bytes // (head.window.taps * size), 1))
        rows = min(self._settings.band_rows(self._machine), prod(kernel.shape[1:-1]))
        while True:
            cut = bands(whole_box(kernel.shape), rows, first_axis=1)
            tallest = max(cut, key=rows_in)
            window_bytes = window_pixels(head.window, tallest) * size
            fitting = min(tile_words // rows_in(tallest), self._block_bytes // window_bytes, widest)
            if fitting >= min(channels, dwu.lanes, widest) or rows == 1:
                break
            rows //= 2
        width = channels if fitting >= channels else fitting // dwu.lanes * dwu.lanes or max(fitting, 1)
        keeps = head.weights.nbytes <= self._costs.resident_w
        steps = tuple(tuple(columns(band, width)) for band in cut)
        return Mapping(kernel, steps, self._pass_rows(kernel, width), keeps_weights=keeps)

    def _product(self, kernel: Kernel, head: Product) -> Mapping:
        best = min(self._shapes(kernel, head), key=lambda shape: self._costs.cost(kernel, head, shape))
        steps = []
        for first in range(0, len(best.bands), best.bands_a_step):
            by_band = [columns(band, best.width) for band in best.bands[first : first + best.bands_a_step]]
            by_column = list(zip(*by_band, strict=True))
            shares_source = head.window or self._layouts[head.source.array].in_dram
            steps += [tuple(chain.from_iterable(by_column))] if shares_source else by_column
        return Mapping(
            kernel,
            tuple(steps),
            self._pass_rows(kernel, best.width),
            best.depth,
            keeps_weights=self._costs.keeps_weights(head),
            shares_weights=self._costs.panel_fits(head, best.width),
            sum_cycles=self._costs.all_bands_cycles(kernel, head, best),
        )

    def _shapes(self, kernel: Kernel, head: Product) -> Iterator[Cut]:
        """With all of the array's columns; and with some of them, if the array would wait for weights or DRAM."""
        mxu, outputs = self._machine.mxu, kernel.shape[-1]
        cols, found, is_starved = mxu.cols, False, False
        while cols and (not found or (cols >= mxu.cols // 8 and is_starved)):
            shapes = list(self._shapes_on(cols, kernel, head))
            yield from shapes
            found = found or bool(shapes)
            is_starved = all(self._is_starved(head, shape) for shape in shapes)
            cols = (1 << (min(cols, outputs) - 1).bit_length()) // 2
        if not found:  # the scheduler will say which memory is too small
            yield Cut(bands(whole_box(kernel.shape), 1), 1, 1, 1)

    def _is_starved(self, head: Product, shape: Cut) -> bool:
        """Whether small memories make it load each weight more often than it would with narrower tiles."""
        is_short = rows_in(shape.bands[0]) < hiding_rows(self._machine) / 2
        return len(shape.bands) > 1 and (is_short or not self._costs.panel_fits(head, shape.width))

    def _shapes_on(self, cols: int, kernel: Kernel, head: Product) -> Iterator[Cut]:
        mxu, outputs = self._machine.mxu, kernel.shape[-1]
        narrow_gain = max(mxu.cols // min(outputs, cols), 1)  # few outputs leave ACC room for more rows
        rows = min(self._settings.band_rows(self._machine) * narrow_gain, mxu.max_rows, self._tile_words)
        if head.is_batched:  # small items share a tile, as long as their weights make one load
            items = max(self._load_bytes // head.weight_bytes(outputs), 1)
            rows = min(rows, items * prod(kernel.shape[1:-1]))
        found, spills, fold = 0, False, arrays.fold_pixels(self._machine)
        while rows and (found < 3 or spills or 1 < fold <= rows):  # few rows leave room for a long stream
            cut = bands(whole_box(kernel.shape), rows, fold=fold)
            tallest = max(cut, key=rows_in)
            fitting = [
                Cut(cut, width, depth, together)
                for width in self._widths(cols, outputs, rows_in(tallest))
                if (depth := self._depth(head, tallest, width))
                for together in sorted({1, min(self._bands_a_step(kernel, head, tallest, width), len(cut))})
            ]
            yield from fitting
            found += bool(fitting)
            spills = bool(fitting) and all(
                self._costs.spills_scores(kernel, head, tallest, shape.width) for shape in fitting
            )
            rows = min(ceil_div(rows_in(tallest), 2), rows - 1)

    def _widths(self, cols: int, outputs: int, rows: int) -> list[int]:
        """Whole tiles of the array, unless even one is too much, or only `cols` of its columns are to be used."""
        most = min(self._tile_words // rows, max(self._load_bytes // 32, 1))
        doublings = outputs.bit_length() if cols == self._machine.mxu.cols else 1
        widths = {min(cols * 2**doubling, outputs) for doubling in range(doublings)}
        return sorted(width for width in widths if width <= most) or [min(most, outputs)]

    def _depth(self, head: Product, band: Box, width: int) -> int:
        """0 where too few terms would fit to fill the array."""
        channels, pattern = head.source.shape[-1], head.formats.pattern
        fitting = head.formats.most_terms(self._load_bytes, width)
        if head.window:
            fitting = min(fitting, self._block_bytes // head.source.dtype.nbytes(window_pixels(head.window, band)))
        elif self._layouts[head.source.array].in_dram:
            fitting = min(fitting, self._block_bytes // head.source.dtype.nbytes(rows_in(band)))
        if fitting >= channels:
            return channels
        steps = arrays.fold_terms(self._machine, pattern), round_up(self._machine.mxu.rows, pattern.block)
        return next((fitting // step * step for step in steps if step <= fitting), fitting * (rows_in(band) == 1))

    def _bands_a_step(self, kernel: Kernel, head: Product, band: Box, width: int) -> int:
        if self._costs.keeps_weights(head) or isinstance(head.weights, View) or not self._costs.panel_fits(head, width):
            return 1
        return max(int(1.5 * self._costs.resident_a // self._costs.band_bytes(kernel, head, band, width)), 1)

"""Chooses each kernel's tiles. For a product, that is the cheapest of a few shapes by a model of its time."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, product
from math import prod
from typing import NamedTuple

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.arithmetic import ceil_div
from archsim.units.general import GEMM
from archsim.units.general.operands import CODE_OF
from archsim_compiler.kea1 import arrays
from archsim_compiler.kea1.general.kernels import Copy, Depthwise, Kernel, Lookup, PixelTotal, Product, Weights, Window
from archsim_compiler.kea1.general.mapping.layouts import Layouts, pieces
from archsim_compiler.kea1.general.mapping.mappings import Mapping
from archsim_compiler.kea1.general.mapping.reach import window_pieces
from archsim_compiler.kea1.general.mapping.settings import Settings, hiding_rows
from archsim_compiler.kea1.general.mapping.tiles import bands, columns, rows_in, squarish
from archsim_compiler.kea1.general.views import Box, View, whole_box
from archsim_compiler.kea1.geometry import chunks, round_up

_RESIDENT = 0.4
"""The share of a scratchpad for what one kernel uses again and again."""
_SIDE_COST = 0.1
"""What a cycle costs on a unit that is not the busiest, since a neighbouring kernel may want it."""
_DRAM_CYCLES_A_RUN = 2
"""Fitted: about what LPDDR loses on a short run, to part of a burst and to more rows opened."""
_SCORES_WEIGHT = 100
"""How much worse than other traffic it is to spill a product of two activations."""


class _Shape(NamedTuple):
    """A candidate for a product."""

    bands: list[Box]
    width: int
    depth: int
    bands_a_step: int


class Tiler:
    def __init__(self, machine: Kea1, settings: Settings, layouts: Layouts) -> None:
        self._machine, self._settings, self._layouts = machine, settings, layouts
        self._block_bytes, self._load_bytes = settings.block_bytes(machine), settings.load_bytes(machine)
        self._tile_words = max(int(machine.acc_words * settings.room / 2), 1)
        self._resident_a, self._resident_w = (
            memory.size * settings.room * _RESIDENT for memory in (machine.spm_a, machine.spm_w)
        )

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
            window_bytes = _window_pixels(head.window, tallest) * size
            fitting = min(tile_words // rows_in(tallest), self._block_bytes // window_bytes, widest)
            if fitting >= min(channels, dwu.lanes, widest) or rows == 1:
                break
            rows //= 2
        width = channels if fitting >= channels else fitting // dwu.lanes * dwu.lanes or max(fitting, 1)
        keeps = head.weights.nbytes <= self._resident_w
        steps = tuple(tuple(columns(band, width)) for band in cut)
        return Mapping(kernel, steps, self._pass_rows(kernel, width), keeps_weights=keeps)

    def _product(self, kernel: Kernel, head: Product) -> Mapping:
        best = min(self._shapes(kernel, head), key=lambda shape: self._cost(kernel, head, shape))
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
            keeps_weights=self._keeps_weights(head),
            shares_weights=self._panel_fits(head, best.width),
            sum_cycles=self._all_bands_cycles(kernel, head, best),
        )

    def _keeps_weights(self, head: Product) -> bool:
        return isinstance(head.weights, Weights) and head.weights.nbytes <= self._resident_w

    def _panel_fits(self, head: Product, width: int) -> bool:
        """A panel is all the weights of one column of tiles."""
        return head.weight_bytes(width) <= self._resident_w

    def _shapes(self, kernel: Kernel, head: Product) -> Iterator[_Shape]:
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
            yield _Shape(bands(whole_box(kernel.shape), 1), 1, 1, 1)

    def _is_starved(self, head: Product, shape: _Shape) -> bool:
        """Whether small memories make it load each weight more often than it would with narrower tiles."""
        is_short = rows_in(shape.bands[0]) < hiding_rows(self._machine) / 2
        return len(shape.bands) > 1 and (is_short or not self._panel_fits(head, shape.width))

    def _shapes_on(self, cols: int, kernel: Kernel, head: Product) -> Iterator[_Shape]:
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
                _Shape(cut, width, depth, together)
                for width in self._widths(cols, outputs, rows_in(tallest))
                if (depth := self._depth(head, tallest, width))
                for together in sorted({1, min(self._bands_a_step(kernel, head, tallest, width), len(cut))})
            ]
            yield from fitting
            found += bool(fitting)
            spills = bool(fitting) and all(self._spills_scores(kernel, head, tallest, shape.width) for shape in fitting)
            rows = rows_in(tallest) // 2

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
            fitting = min(fitting, self._block_bytes // head.source.dtype.nbytes(_window_pixels(head.window, band)))
        elif self._layouts[head.source.array].in_dram:
            fitting = min(fitting, self._block_bytes // head.source.dtype.nbytes(rows_in(band)))
        if fitting >= channels:
            return channels
        steps = arrays.fold_terms(self._machine, pattern), round_up(self._machine.mxu.rows, pattern.block)
        return next((fitting // step * step for step in steps if step <= fitting), fitting * (rows_in(band) == 1))

    def _band_bytes(self, kernel: Kernel, head: Product, band: Box, width: int) -> int:
        """What a band keeps on chip while its columns are worked through."""
        pixels = _window_pixels(head.window, band) if head.window else rows_in(band)
        held = head.source.dtype.nbytes(pixels * head.source.shape[-1])
        for view in (*kernel.reads.values(), *kernel.writes.values()):
            if not (layout := self._layouts[view.array]).in_dram and view.strides[-1]:
                held += view.dtype.nbytes(rows_in(band) * max(min(layout.chunk, kernel.shape[-1]), width))
        return held

    def _spills_scores(self, kernel: Kernel, head: Product, band: Box, width: int) -> bool:
        """The next kernel reads one band of a product of two activations while this one makes another."""
        return isinstance(head.weights, View) and self._band_bytes(kernel, head, band, width) > 0.65 * self._resident_a

    def _bands_a_step(self, kernel: Kernel, head: Product, band: Box, width: int) -> int:
        if self._keeps_weights(head) or isinstance(head.weights, View) or not self._panel_fits(head, width):
            return 1
        return max(int(1.5 * self._resident_a // self._band_bytes(kernel, head, band, width)), 1)

    def _cost(self, kernel: Kernel, head: Product, shape: _Shape) -> float:
        """In cycles."""
        machine, count = self._machine, len(shape.bands)
        rows, tiles = ceil_div(prod(kernel.shape[:-1]), count), count * ceil_div(kernel.shape[-1], shape.width)
        array = self._all_bands_cycles(kernel, head, shape)
        array += tiles * machine.mxu.pipeline_depth
        if not arrays.is_folded(machine, head.formats.pattern):  # the first load of a tile
            array += tiles * self._array_cycles(head, 1, 1, machine.mxu.rows, machine.mxu.rows)
        a_pass = machine.vpu.setup_cycles + rows * shape.width / machine.vpu.lanes
        emptying = len(kernel.passes) * a_pass + machine.vpu.pipeline_depth
        vector = tiles * emptying
        if head.window:
            window_bytes = head.source.dtype.nbytes(_window_pixels(head.window, shape.bands[0]) * head.source.shape[-1])
            vector += count * window_bytes / machine.vpu.copy_bytes_per_cycle
        port = self._traffic(kernel, head, shape) / machine.roofs.dram_bytes_per_cycle
        port += self._cycles_of_runs(kernel, head, shape)
        unhidden = min(array / tiles, emptying)  # the first tile's sums, or the last one's passes
        return max(array, vector, port) + _SIDE_COST * (array + vector + port) + unhidden

    def _cycles_of_runs(self, kernel: Kernel, head: Product, shape: _Shape) -> float:
        """What it adds to fetch rows from DRAM in parts, or to store them so. Each run costs DMA and DRAM some time."""
        rows, channels, runs = prod(kernel.shape[:-1]), head.source.shape[-1], 0
        if self._layouts[head.source.array].in_dram and shape.depth < channels:
            runs += prod(head.source.shape[:-1]) * ceil_div(channels, shape.depth)
        if shape.width < kernel.shape[-1]:
            stored = sum(self._layouts[view.array].in_dram for view in kernel.writes.values())
            runs += stored * rows * ceil_div(kernel.shape[-1], shape.width)
        return runs * (self._machine.dma.cycles_per_run + _DRAM_CYCLES_A_RUN * bool(self._machine.dram.timing))

    def _all_bands_cycles(self, kernel: Kernel, head: Product, shape: _Shape) -> int:
        if arrays.is_folded(self._machine, head.formats.pattern):
            return self._folded_cycles(kernel, head, shape)
        count = max(len(shape.bands), kernel.shape[0] * head.is_batched)
        outputs, cols = kernel.shape[-1], self._machine.mxu.cols
        padded = ceil_div(outputs, shape.width) * cols if shape.width < cols else outputs
        return count * self._array_cycles(head, ceil_div(prod(kernel.shape[:-1]), count), padded, shape.depth)

    def _folded_cycles(self, kernel: Kernel, head: Product, shape: _Shape) -> int:
        """Of the very instructions, since each pays to fill the array, and a part of a fold costs a whole one."""
        machine, formats, all_channels = self._machine, head.formats, head.source.shape[-1]
        heights: Counter[int] = Counter()
        for band in shape.bands:
            items = len(band[0]) if head.window or head.is_batched else 1  # each has instructions of its own
            heights[rows_in(band) // items] += items
        block = all_channels if head.window else self._layouts[head.source.array].chunk
        parts = [part for each in chunks(range(all_channels), block) for part in chunks(each, shape.depth)]
        kept: Counter[int] = Counter()
        for size, count in Counter(map(len, parts)).items():
            if head.window:
                for piece in window_pieces(machine, head, range(size), shape.width, self._load_bytes):
                    kept[piece.kept(formats.pattern)] += count
            else:
                kept[formats.pattern.kept_of(size)] += count
        widths = Counter(map(len, chunks(range(kernel.shape[-1]), shape.width)))
        return sum(
            heights[rows] * kept[terms] * widths[width] * formats.cycles(machine, rows, terms, width)
            for rows, terms, width in product(heights, kept, widths)
        )

    def _traffic(self, kernel: Kernel, head: Product, shape: _Shape) -> float:
        """The bytes of weights, and of activations that do not stay on chip because of this shape."""
        count, band, outputs = len(shape.bands), max(shape.bands, key=rows_in), kernel.shape[-1]
        held = self._band_bytes(kernel, head, band, shape.width)
        if isinstance(head.weights, View):
            return count * held * self._spills_scores(kernel, head, band, shape.width) * _SCORES_WEIGHT
        steps = ceil_div(count, shape.bands_a_step)
        traffic = head.weight_bytes(outputs) * (1 if self._keeps_weights(head) else steps)
        if held > 2 * self._resident_a:
            traffic += count * held * (ceil_div(outputs, shape.width) - 1)
        on_chip = (view for view in kernel.writes.values() if not self._layouts[view.array].in_dram)
        made = sum(view.dtype.nbytes(shape.bands_a_step * rows_in(band) * outputs) for view in on_chip)
        return traffic + 2 * steps * max(made - self._resident_a, 0) * (shape.bands_a_step > 1)

    def _array_cycles(self, head: Product, rows: int, outputs: int, depth: int, terms: int = 0) -> int:
        """For one band. The taps along a row of a window are one run of terms, if all channels are."""
        terms, run = terms or head.terms, depth
        if head.window and depth == head.source.shape[-1] and head.window.across.dilation == 1:
            run *= head.window.across.taps
        operands = {
            "m_inner": rows, "m_outer": 1, "k": min(run, terms), "n": outputs, "acc_mode": 1,
            "a_type": CODE_OF[head.source.dtype], "w_type": CODE_OF[head.weight_type],
        }  # fmt: skip
        return GEMM.cycles(operands, self._machine) * terms // operands["k"]


def _window_pixels(window: Window, band: Box) -> int:
    images, rows, cols, _ = band
    return len(images) * window.down.extent(len(rows)) * window.across.extent(len(cols))

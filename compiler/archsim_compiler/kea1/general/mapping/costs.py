"""A model of the time that a product takes, for each way to cut it into tiles."""

from collections import Counter
from itertools import product
from math import prod
from typing import NamedTuple

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.arithmetic import ceil_div
from archsim.units.general import GEMM
from archsim.units.general.operands import CODE_OF
from archsim_compiler.kea1 import arrays
from archsim_compiler.kea1.general.kernels import Kernel, Product, Weights, Window
from archsim_compiler.kea1.general.mapping.layouts import Layouts
from archsim_compiler.kea1.general.mapping.reach import window_pieces
from archsim_compiler.kea1.general.mapping.settings import Settings
from archsim_compiler.kea1.general.mapping.tiles import rows_in
from archsim_compiler.kea1.general.views import Box, View
from archsim_compiler.kea1.geometry import chunks

_RESIDENT = 0.4
"""The share of a scratchpad for what one kernel uses again and again."""
_SIDE_COST = 0.1
"""What a cycle costs on a unit that is not the busiest, since a neighbouring kernel may want it."""
_DRAM_CYCLES_A_RUN = 2
"""Fitted: about what LPDDR loses on a short run, to part of a burst and to more rows opened."""
_SCORES_WEIGHT = 100
"""How much worse than other traffic it is to spill a product of two activations."""


class Cut(NamedTuple):
    """A candidate for a product."""

    bands: list[Box]
    width: int
    depth: int
    bands_a_step: int


class Costs:
    def __init__(self, machine: Kea1, settings: Settings, layouts: Layouts) -> None:
        self._machine, self._layouts, self._load_bytes = machine, layouts, settings.load_bytes(machine)
        self.resident_a = machine.spm_a.size * settings.room * _RESIDENT
        self.resident_w = machine.spm_w.size * settings.room * _RESIDENT

    def cost(self, kernel: Kernel, head: Product, shape: Cut) -> float:
        """In cycles."""
        machine, count = self._machine, len(shape.bands)
        rows, tiles = ceil_div(prod(kernel.shape[:-1]), count), count * ceil_div(kernel.shape[-1], shape.width)
        array = self.all_bands_cycles(kernel, head, shape)
        array += tiles * machine.mxu.pipeline_depth
        if not arrays.is_folded(machine, head.formats.pattern):  # the first load of a tile
            array += tiles * self._array_cycles(head, 1, 1, machine.mxu.rows, machine.mxu.rows)
        a_pass = machine.vpu.setup_cycles + rows * shape.width / machine.vpu.lanes
        emptying = len(kernel.passes) * a_pass + machine.vpu.pipeline_depth
        vector = tiles * emptying
        if head.window:
            window_bytes = head.source.dtype.nbytes(window_pixels(head.window, shape.bands[0]) * head.source.shape[-1])
            vector += count * window_bytes / machine.vpu.copy_bytes_per_cycle
        port = self._traffic(kernel, head, shape) / machine.roofs.dram_bytes_per_cycle
        port += self._cycles_of_runs(kernel, head, shape)
        unhidden = min(array / tiles, emptying)  # the first tile's sums, or the last one's passes
        return max(array, vector, port) + _SIDE_COST * (array + vector + port) + unhidden

    def all_bands_cycles(self, kernel: Kernel, head: Product, shape: Cut) -> int:
        if arrays.is_folded(self._machine, head.formats.pattern):
            return self._folded_cycles(kernel, head, shape)
        count = max(len(shape.bands), kernel.shape[0] * head.is_batched)
        outputs, cols = kernel.shape[-1], self._machine.mxu.cols
        padded = ceil_div(outputs, shape.width) * cols if shape.width < cols else outputs
        return count * self._array_cycles(head, ceil_div(prod(kernel.shape[:-1]), count), padded, shape.depth)

    def keeps_weights(self, head: Product) -> bool:
        return isinstance(head.weights, Weights) and head.weights.nbytes <= self.resident_w

    def panel_fits(self, head: Product, width: int) -> bool:
        """A panel is all the weights of one column of tiles."""
        return head.weight_bytes(width) <= self.resident_w

    def band_bytes(self, kernel: Kernel, head: Product, band: Box, width: int) -> int:
        """What a band keeps on chip while its columns are worked through."""
        pixels = window_pixels(head.window, band) if head.window else rows_in(band)
        held = head.source.dtype.nbytes(pixels * head.source.shape[-1])
        for view in (*kernel.reads.values(), *kernel.writes.values()):
            if not (layout := self._layouts[view.array]).in_dram and view.strides[-1]:
                held += view.dtype.nbytes(rows_in(band) * max(min(layout.chunk, kernel.shape[-1]), width))
        return held

    def spills_scores(self, kernel: Kernel, head: Product, band: Box, width: int) -> bool:
        """The next kernel reads one band of a product of two activations while this one makes another."""
        return isinstance(head.weights, View) and self.band_bytes(kernel, head, band, width) > 0.65 * self.resident_a

    def _cycles_of_runs(self, kernel: Kernel, head: Product, shape: Cut) -> float:
        """What it adds to fetch rows from DRAM in parts, or to store them so. Each run costs DMA and DRAM some time."""
        rows, channels, runs = prod(kernel.shape[:-1]), head.source.shape[-1], 0
        if self._layouts[head.source.array].in_dram and shape.depth < channels:
            runs += prod(head.source.shape[:-1]) * ceil_div(channels, shape.depth)
        if shape.width < kernel.shape[-1]:
            stored = sum(self._layouts[view.array].in_dram for view in kernel.writes.values())
            runs += stored * rows * ceil_div(kernel.shape[-1], shape.width)
        return runs * (self._machine.dma.cycles_per_run + _DRAM_CYCLES_A_RUN * bool(self._machine.dram.timing))

    def _folded_cycles(self, kernel: Kernel, head: Product, shape: Cut) -> int:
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

    def _traffic(self, kernel: Kernel, head: Product, shape: Cut) -> float:
        """The bytes of weights, and of activations that do not stay on chip because of this shape."""
        count, band, outputs = len(shape.bands), max(shape.bands, key=rows_in), kernel.shape[-1]
        held = self.band_bytes(kernel, head, band, shape.width)
        if isinstance(head.weights, View):
            return count * held * self.spills_scores(kernel, head, band, shape.width) * _SCORES_WEIGHT
        steps = ceil_div(count, shape.bands_a_step)
        traffic = head.weight_bytes(outputs) * (1 if self.keeps_weights(head) else steps)
        if held > 2 * self.resident_a:
            traffic += count * held * (ceil_div(outputs, shape.width) - 1)
        on_chip = (view for view in kernel.writes.values() if not self._layouts[view.array].in_dram)
        made = sum(view.dtype.nbytes(shape.bands_a_step * rows_in(band) * outputs) for view in on_chip)
        return traffic + 2 * steps * max(made - self.resident_a, 0) * (shape.bands_a_step > 1)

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


def window_pixels(window: Window, band: Box) -> int:
    images, rows, cols, _ = band
    return len(images) * window.down.extent(len(rows)) * window.across.extent(len(cols))

"""Ranks the ways to run a lone kernel by their forecasts.

No size here is a share of a memory, except for a tile's, which is ACC's halved again and again. So a way that fits
one machine is also among those for a machine with twice the memory.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import inf, lcm, log2
from operator import attrgetter

from archsim.isa.kea1.arithmetic import ceil_div
from archsim.isa.kea1.op import Unit
from archsim.units.instruction_set import QUANT_RECORD_BYTES
from archsim_compiler.kea1 import arrays
from archsim_compiler.kea1.folding import foldable_pixels, folded
from archsim_compiler.kea1.geometry import round_up
from archsim_compiler.kea1.kernels import Kernel, Kind
from archsim_compiler.kea1.mapping import estimates, placement, unit_costs
from archsim_compiler.kea1.mapping.forecast import Forecaster
from archsim_compiler.kea1.mapping.fusion import Fusion
from archsim_compiler.kea1.mapping.mappings import Method
from archsim_compiler.kea1.mapping.settings import Tiling, Way

_INSTRUCTION_PRICE, _DOUBLING_PRICE = 0.2, 0.003
"""The shorter of two programs that are about as fast wins. In cycles each, and as a share for twice as many."""
_HOPELESS = 1.25
"""A way that starts this many times slower than the best is not worked on."""
_POLISHED = 10
_MOST_FOLDS, _WIDEST_FOLD = 4, 256
_LEAST_FOLDED = 320
"""Outputs. Fewer are not worth the zero weights."""
_USUAL_LOAD, _LEAST_LOAD = 2**13, 2**11
_ANY_SIZE = 2**30


def ranked(fusion: Fusion, kernel: Kernel) -> list[Way]:
    """Those that fit, from the best."""
    grids = [_Grid(fusion, kernel, fold, method) for fold, method in _forms(fusion, kernel)]
    found: list[tuple[Way, _Grid]] = []
    best = inf
    for grid in sorted(grids, key=attrgetter("floor")):
        if grid.floor < _HOPELESS * best:
            found += ((way, grid) for way in grid.rough_ways(best))
            best = min((_price(way) for way, _ in found), default=inf)
    found.sort(key=lambda each: _price(each[0]))
    polished = [grid.polished(way) for way, grid in found[:_POLISHED]]
    in_halves = [grid.with_half_the_tile(way) for way, (_, grid) in zip(polished, found, strict=False)]
    every = dict.fromkeys([*polished, *in_halves, *(way for way, _ in found)])
    return sorted((way for way in every if way.cycles < inf), key=_price)


def settled(fusion: Fusion, ways: dict[str, Way]) -> Fusion:
    """In which the kernels of these names run in these ways."""
    segment = fusion.segment
    kernels = (folded(each, ways[each.name].fold) if each.name in ways else each for each in segment.kernels)
    return replace(fusion, segment=replace(segment, kernels=tuple(kernels)), ways=ways)


def is_narrow(fusion: Fusion, kernel: Kernel) -> bool:
    """Whether half of its lanes or more are padding."""
    return 2 * kernel.result.channels <= fusion.alignment(kernel) and kernel.result.nbytes >= _LEAST_FOLDED


def cycles_in_place(fusion: Fusion, kernel: Kernel) -> float:
    """About what a narrow kernel takes among its neighbours. To or from DRAM, each padded pixel is a run."""
    machine = fusion.machine
    cost, _ = estimates.work_of(fusion, kernel, Tiling(1, 1, machine.granule, _ANY_SIZE, _ANY_SIZE))
    fetched = sum(not fusion.on_chip(kernel, name) for name in kernel.inputs if fusion.method[kernel].unit is Unit.VPU)
    runs = (fetched + fusion.leaves_chip(kernel.output)) * kernel.result.pixels / machine.dma.engines
    return max(cost.mxu, cost.dwu, cost.vpu, runs * machine.dma.cycles_per_run)


def _price(way: Way) -> float:
    return way.cycles * (1 + _DOUBLING_PRICE * log2(1 + way.instructions)) + _INSTRUCTION_PRICE * way.instructions


def _forms(fusion: Fusion, kernel: Kernel) -> Iterator[tuple[int, Method]]:
    """Each unit that can run it as it is, and the most promising folds on the MXU."""
    machine, outputs = fusion.machine, kernel.result.channels
    yield from ((1, method) for method in placement.methods(kernel, machine))
    is_full = outputs % machine.mxu.cols == 0 and kernel.source.channels >= machine.mxu.rows
    if is_full or kernel.result.pixels * outputs < _LEAST_FOLDED:
        return

    def rough_cycles(fold: int) -> float:
        """A wider fold fills the array better, and has more zero weights to load."""
        wide, width = folded(kernel, fold), round_up(fold * outputs, machine.granule)
        pixels, rate = wide.result.pixels, machine.roofs.dram_bytes_per_cycle
        tile = min(pixels, max(machine.acc_words // 2 // machine.mxu.cols, 1))
        passes = estimates.passes_a_tile(wide, machine, width, 0, False)
        array = passes * pixels / tile * unit_costs.pass_cycles(tile, machine.mxu.rows, machine)
        runs = pixels * machine.dma.cycles_per_run if width > fold * outputs else 0
        weights = width * (wide.taps * wide.source.channels + QUANT_RECORD_BYTES)
        moving = (kernel.source.nbytes + kernel.result.nbytes + weights) / rate
        return max(array, pixels * width / machine.vpu.lanes, moving + runs / 2, runs) + weights / rate / 4

    folds = (fold for fold in range(2, _WIDEST_FOLD // outputs + 1) if foldable_pixels(kernel) % fold == 0)
    yield from ((fold, Method.CONVOLUTION) for fold in sorted(folds, key=rough_cycles)[:_MOST_FOLDS])


def _part_counts(size: int, ratio: float) -> list[int]:
    """Into how many parts to cut `size`, so that each count makes them shorter by about `ratio`."""
    counts = [1]
    while counts[-1] < size:
        shorter = max(int(ceil_div(size, counts[-1]) * ratio), 1)
        counts.append(ceil_div(size, shorter))
    return counts


def _doublings(least: int, most: int) -> list[int]:
    return [least << times for times in range(max(most // least, 1).bit_length())]


class _Grid:
    """The tilings of one form of a kernel."""

    def __init__(self, fusion: Fusion, kernel: Kernel, fold: int, method: Method) -> None:
        machine, start = fusion.machine, Way(fold, method, Tiling(1, 1, 1, 1, 1))
        alone = replace(fusion, segment=replace(fusion.segment, kernels=(kernel,)))
        self._fusion = settled(alone, {kernel.name: start})
        (self._kernel,) = self._fusion.segment.kernels
        self._start, self._forecaster = start, Forecaster(self._fusion, self._kernel)
        self._seen: dict[Tiling, Way] = {}

        in_spm_a = method in (Method.VECTOR, Method.GLOBAL_POOL)
        most_load = (machine.spm_a if in_spm_a else machine.spm_w).size // 4
        self._loads = _doublings(min(_LEAST_LOAD, most_load), most_load)
        self._tiles = [machine.acc_words >> halvings for halvings in range(min(machine.acc_words.bit_length(), 9))]
        if method.unit is Unit.VPU:
            self._tiles, self._loads = [_ANY_SIZE], [_LEAST_LOAD]
        self._widths = self._chunk_widths(method)
        self._depths = [0]
        if method.unit is Unit.MXU:
            channels = self._kernel.source.channels
            least = lcm(machine.mxu.rows, arrays.fold_terms(machine, kernel.sparsity))
            self._depths += [depth for depth in _doublings(least, channels) if depth < channels]
        whole = Tiling(1, 1, self._widths[0], _ANY_SIZE, _ANY_SIZE, strips=self._may_use_strips, load_bytes=_ANY_SIZE)
        cost, _ = estimates.work_of(self._fusion, self._kernel, whole)
        self.floor = max(cost.mxu, cost.dwu, cost.vpu)

    def rough_ways(self, best: float) -> Iterator[Way]:
        """Every width with every cut into boxes, as long as cutting further has a hope."""
        load = min(_USUAL_LOAD, self._loads[-1])
        if self._fusion.machine.mxu.dataflow != "ws":  # where a small load also cuts the stream short
            load = self._loads[-1]
        tile = self._tiles[min(1, len(self._tiles) - 1)]
        for strips in (False, True) if self._may_use_strips else (False,):
            for width in self._widths:
                before = inf
                for bands, columns in self._cuts():
                    tiling = Tiling(bands, columns, width, tile, tile, True, strips=strips, load_bytes=load)
                    way = self._way(tiling)
                    if way.cycles > _HOPELESS * best and len(self._depths) > 1 and not strips:
                        way = min(way, self._way(tiling._replace(depth=self._middle_depth)), key=_price)
                    price, best = _price(way), min(best, _price(way))
                    yield way
                    if price > _HOPELESS * before:
                        break
                    before = min(before, price)

    def polished(self, way: Way) -> Way:
        """With the best tile, depth and load for its width and boxes, one after another."""
        for _ in range(2):
            tilings = [way.tiling._replace(mxu_tile=tile, dwu_tile=tile) for tile in self._tiles[:5]]
            way = min(way, *map(self._way, tilings), key=_price)
            tilings = [way.tiling._replace(depth=depth) for depth in self._depths[: 1 if way.tiling.strips else None]]
            way = min(way, *map(self._way, tilings), key=_price)
            way = min(way, *(self._way(way.tiling._replace(load_bytes=load)) for load in self._loads), key=_price)
        return way

    def with_half_the_tile(self, way: Way) -> Way:
        """As a machine with less ACC would run it."""
        tile = next((each for each in self._tiles if each < way.tiling.mxu_tile), way.tiling.mxu_tile)
        return self._way(way.tiling._replace(mxu_tile=tile, dwu_tile=tile))

    @property
    def _may_use_strips(self) -> bool:
        """Other dataflows gather taps by themselves."""
        is_ws = self._fusion.machine.mxu.dataflow == "ws"
        return is_ws and self._start.method is Method.CONVOLUTION and self._kernel.suits_strips

    @property
    def _middle_depth(self) -> int:
        return self._depths[(len(self._depths) + 1) // 2]

    def _cuts(self) -> Iterator[tuple[int, int]]:
        """Bands and columns, from the largest box. Only single rows are cut into columns."""
        result = self._kernel.result
        counts, fold = _part_counts(result.height, 0.8), arrays.fold_pixels(self._fusion.machine)
        if self._start.method.unit is Unit.MXU and result.width == 1:  # bands are whole folds, or less than one
            folds = ceil_div(result.height, fold)
            counts = [*_part_counts(folds, 0.8), *(count for count in counts if count > folds)]
        yield from ((bands, 1) for bands in counts)
        yield from ((result.height, columns) for columns in _part_counts(result.width, 0.5)[1:])

    def _chunk_widths(self, method: Method) -> list[int]:
        machine, channels = self._fusion.machine, self._kernel.result.channels
        step = {Unit.MXU: machine.mxu.cols, Unit.DWU: machine.dwu.lanes, Unit.VPU: machine.vpu.lanes}[method.unit]
        step = lcm(step, self._fusion.alignment(self._kernel))
        steps = ceil_div(channels, step)
        even = {ceil_div(steps, count) for count in range(1, 5)}
        widths = {step * each for each in {*even, *_doublings(1, steps)}}
        if self._kernel.kind is Kind.ADD:
            return [step]
        most = machine.dwu.max_channels if method is not Method.VECTOR else machine.acc_words // 2
        return sorted((width for width in widths if width <= most), reverse=True) or [machine.granule]

    def _way(self, tiling: Tiling) -> Way:
        """A tile that holds more than a box is the same as the least that does."""
        result, tile = self._kernel.result, tiling.mxu_tile
        box = ceil_div(result.height, tiling.bands) * ceil_div(result.width, tiling.columns)
        words = box * round_up(tiling.width, self._fusion.machine.mxu.cols)
        if tile > words and self._start.method.unit is not Unit.VPU:
            tiling = tiling._replace(mxu_tile=words, dwu_tile=words)
        if tiling not in self._seen:
            self._seen[tiling] = Way(self._start.fold, self._start.method, tiling, *self._forecaster.forecast(tiling))
        return self._seen[tiling]

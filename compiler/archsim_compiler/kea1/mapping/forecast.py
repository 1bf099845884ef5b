"""The cost model for a lone kernel: one that reads DRAM and writes DRAM, with no neighbour to hide behind.

It is a pipeline of loads, the array, the VPU and stores. That takes as long as its slowest stage, and the time to fill
and to empty it. A memory that holds few buffers at once makes the stages on both its sides take turns.
"""

from math import inf
from typing import NamedTuple

from archsim.isa.kea1.arithmetic import ceil_div
from archsim.isa.kea1.op import Unit
from archsim.units.instruction_set import QUANT_RECORD_BYTES
from archsim_compiler.kea1.geometry import round_up
from archsim_compiler.kea1.kernels import Kernel
from archsim_compiler.kea1.mapping import estimates
from archsim_compiler.kea1.mapping.estimates import Estimate, Tiles
from archsim_compiler.kea1.mapping.fusion import Fusion
from archsim_compiler.kea1.mapping.mappings import Method
from archsim_compiler.kea1.mapping.settings import Tiling
from archsim_compiler.kea1.mapping.transfers import Dma, Traffic
from archsim_compiler.kea1.mapping.unit_costs import GROUP, SMALL

AMPLE = 4
"""Buffers of one kind. More let the pipeline run no faster."""
_SHARES = ((AMPLE, AMPLE), (3, 3), (3, 2), (2, 3), (2, 2), (1, 2), (2, 1), (1, 1))
"""How many inputs and outputs SPM_A may hold at once, from the best."""
_USABLE = 0.97
"""Of a scratchpad, which is handed out in cells."""
_SHARPNESS = 24
"""Stages that are nearly as slow as the slowest hold it up now and then. Fitted to simulated layers."""


class Forecast(NamedTuple):
    cycles: float
    instructions: int = 0
    ample: tuple[int, int, int] = (0, 0, 0)
    """The bytes of SPM_A, SPM_W and ACC beyond which it gains nothing."""


_NO_FIT = Forecast(inf)


class _Stream(NamedTuple):
    """Buffers of one kind that pass through a scratchpad."""

    traffic: Traffic
    """Of one transfer."""
    transfers: float
    size: int
    """Of those that must be on chip together."""
    parts: int = 1
    """How many transfers that is."""

    @property
    def total(self) -> Traffic:
        return self.traffic.times(self.transfers)

    def held(self, copies: int) -> int:
        return self.size * min(copies, ceil_div(round(self.transfers), self.parts))


class Forecaster:
    def __init__(self, fusion: Fusion, kernel: Kernel) -> None:
        self._fusion, self._kernel, self._machine = fusion, kernel, fusion.machine
        self._method, self._dma = fusion.method[kernel], Dma(fusion.machine)

    def forecast(self, tiling: Tiling) -> Forecast:
        machine, result, dma = self._machine, self._kernel.result, self._dma
        cost, tiles = estimates.work_of(self._fusion, self._kernel, tiling)
        boxes, chunks = result.batch * tiling.bands * tiling.columns, ceil_div(result.channels, tiling.width)
        tasks, acc_words = tiles.number * chunks, self._acc_words(tiling, tiles)
        inputs, outputs = self._inputs(tiling, tiles, boxes, chunks), self._outputs(tiling, tiles, chunks)
        weights = self._weights(tiling, cost, chunks)
        room = _USABLE * machine.spm_a.size
        if self._method is Method.VECTOR:  # its weights are in SPM_A
            room -= weights.held(3)
        elif weights.held(2) > _USABLE * machine.spm_w.size:
            return _NO_FIT
        if acc_words > machine.acc_words or 2 * cost.longest_task > machine.imem_instructions:
            return _NO_FIT
        if inputs.size + outputs.size > room:  # each task fetches its inputs again
            inputs = _Stream(inputs.traffic, inputs.transfers * tasks / boxes, inputs.size // inputs.parts)
        shares = next((each for each in _SHARES if inputs.held(each[0]) + outputs.held(each[1]) <= room), None)
        if not shares:
            return _NO_FIT

        work = self._work(cost, tasks, acc_words)
        loads = inputs.total.plus(weights.total, 1 + self._reloads(weights, boxes, chunks, tiles))
        first = inputs.traffic.times(len(self._kernel.inputs) if self._method is Method.ADD else 1)
        fill = dma.cycles(first.plus(weights.traffic)) if weights.transfers else 0
        fill = max(fill, inputs.traffic.alone, weights.traffic.alone)
        if inputs.transfers > 1:  # the second load shares the port with the first
            fill += inputs.traffic.port / 2
        empty = outputs.traffic.alone
        steps = max(inputs.transfers / inputs.parts, 1)
        after_last_load = max(work / max(steps, weights.transfers if boxes == 1 else 1), cost.vpu / tasks)
        # The first box needs all the weights. Only its work up to the last chunk's first tile can hide them.
        meanwhile = work / boxes * (chunks - 1 + boxes / tiles.number) / chunks
        all_weights = dma.cycles(weights.total.plus(inputs.traffic, inputs.parts))
        computing = max(fill + work, all_weights + work - meanwhile * (1 - 1 / max(weights.transfers, 1)))
        in_turns = max(
            (inputs.total.alone + work) / shares[0] if shares[0] < steps else 0,
            (outputs.total.alone + work) / shares[1] if shares[1] < boxes * chunks else 0,
        )
        moving = max(
            dma.cycles(loads.plus(outputs.total)) + inputs.traffic.waiting + after_last_load / 2,
            dma.cycles(loads) + after_last_load + empty,
        )
        stages = (computing + empty, moving, in_turns)
        slowest = max(stages)
        cycles = slowest * sum((stage / slowest) ** _SHARPNESS for stage in stages) ** (1 / _SHARPNESS / 2)
        cycles -= dma.spared_refresh(loads.port + outputs.total.port, cycles)

        instructions = cost.instructions + round(3 * (inputs.transfers + outputs.transfers + weights.transfers))
        cycles = max(cycles, instructions) + instructions // machine.imem_instructions * (fill + empty)
        spm_a = inputs.held(AMPLE) + outputs.held(AMPLE)
        spm_w = cost.weights + weights.held(AMPLE) if tiles.number > 1 else weights.held(2 * AMPLE)
        if self._method is Method.VECTOR:
            spm_a, spm_w = spm_a + weights.held(AMPLE), machine.spm_w.size
        elif self._method is Method.GLOBAL_POOL:
            spm_w = machine.spm_w.size
        return Forecast(cycles, instructions, (spm_a, spm_w, 4 * acc_words * min(AMPLE, tasks)))

    def _work(self, cost: Estimate, tasks: int, acc_words: int) -> float:
        """Of the array and the VPU, which hand tiles of ACC to each other."""
        sums = cost.mxu + cost.dwu
        slots = min(self._machine.acc_words // max(acc_words, 1), AMPLE)
        return max(sums + cost.vpu / tasks, cost.vpu + sums / tasks, (sums + cost.vpu) / slots)

    def _acc_words(self, tiling: Tiling, tiles: Tiles) -> int:
        machine, unit = self._machine, self._method.unit
        if unit is Unit.VPU:
            return 0
        step = machine.mxu.cols if unit is Unit.MXU else machine.granule
        return tiles.rows * tiles.cols * round_up(min(tiling.width, self._kernel.result.channels), step)

    def _inputs(self, tiling: Tiling, tiles: Tiles, boxes: int, chunks: int) -> _Stream:
        kernel, method, machine = self._kernel, self._method, self._machine
        source, result, nbytes = kernel.source, kernel.result, kernel.source.dtype.nbytes
        rows, cols = result.height / tiling.bands, ceil_div(result.width, tiling.columns)
        if tiling.strips:
            size = kernel.down.extent(tiles.rows) * tiles.cols * kernel.across.taps * source.pixel_bytes
            a_box = tiles.number // boxes
            mean_rows = rows * ceil_div(cols, tiles.cols) / a_box
            return _Stream(self._dma.strips(kernel, mean_rows, tiles.cols), tiles.number, size * a_box, a_box)
        if method is Method.GLOBAL_POOL:
            run, pixels = nbytes(min(tiling.width, source.channels)), source.height * source.width
            loads = ceil_div(pixels * run, max(tiling.load_bytes, run))
            traffic = self._dma.box(pixels / loads, 1, run, 1, source.pixel_bytes)
            return _Stream(traffic, boxes * chunks * loads, ceil_div(pixels, loads) * run)
        depth = min(tiling.width if method.keeps_channels else tiling.depth or source.channels, source.channels)
        parts, reach = ceil_div(source.channels, depth), nbytes(round_up(depth, self._fusion.alignment(kernel)))
        if method.unit is Unit.MXU:
            reach = machine.mxu.rows
        traffic = self._dma.window(kernel, rows, cols, ceil_div(source.channels, parts), reach)
        size = kernel.down.extent(ceil_div(result.height, tiling.bands)) * kernel.across.extent(cols) * nbytes(depth)
        if method is Method.ADD:
            return _Stream(traffic, 2 * boxes * parts, 2 * size, 2)
        if method.keeps_channels or tiles.number * chunks == boxes:  # each window is used once
            return _Stream(traffic, boxes * parts, size)
        return _Stream(traffic, boxes * parts, size * parts, parts)

    def _outputs(self, tiling: Tiling, tiles: Tiles, chunks: int) -> _Stream:
        result = self._kernel.result
        width, pixels = min(tiling.width, result.channels), result.pixels / tiles.number
        padded, run = round_up(width, self._fusion.alignment(self._kernel)), result.dtype.nbytes(width)
        if padded > width or chunks > 1:
            run = result.dtype.nbytes(ceil_div(result.channels, chunks))
            traffic = self._dma.transfer(run, pixels, result.pixel_bytes, writes=True)
        else:
            traffic = self._dma.box(pixels / tiles.cols, tiles.cols, run, result.width, run, writes=True)
        block = ceil_div(result.height, tiling.bands) * ceil_div(result.width, tiling.columns)
        a_block = tiles.number // (result.batch * tiling.bands * tiling.columns)
        return _Stream(traffic, tiles.number * chunks, result.dtype.nbytes(block * padded), a_block)

    def _weights(self, tiling: Tiling, cost: Estimate, chunks: int) -> _Stream:
        kernel, method, machine = self._kernel, self._method, self._machine
        if method.unit is Unit.VPU:
            return _Stream(Traffic(), 0, 0)
        width, a_chunk = min(tiling.width, kernel.result.channels), ceil_div(cost.weights, chunks)
        rows = {Method.VECTOR: GROUP, Method.DEPTHWISE: SMALL**2 + QUANT_RECORD_BYTES}.get(method, machine.mxu.rows)
        least = width * max(rows, QUANT_RECORD_BYTES)
        size = min(max(tiling.load_bytes, least), a_chunk)
        loads = chunks * ceil_div(a_chunk, size)
        if method is Method.GLOBAL_POOL:  # the first task needs most of them
            return _Stream(self._dma.transfer(cost.weights), 1, a_chunk)
        if method is Method.PRODUCT:
            traffic = self._dma.box(cost.weights / loads / width, 1, width, 1, kernel.result.channels)
            return _Stream(traffic, loads * kernel.result.batch, size)
        return _Stream(self._dma.transfer(ceil_div(cost.weights, loads)), loads, size)

    def _reloads(self, weights: _Stream, boxes: int, chunks: int, tiles: Tiles) -> float:
        """How many more times all the weights are loaded, because SPM_W cannot keep them."""
        room, images = _USABLE * self._machine.spm_w.size, 1
        if self._method is Method.VECTOR:  # here it is the spread inputs that go out and come back
            spread = self._kernel.source.channels * SMALL**2 * self._machine.dwu.lanes / GROUP
            return 0 if chunks == 1 or spread <= room else chunks * spread / (weights.size * weights.transfers)
        if self._method is Method.PRODUCT:
            images = self._kernel.result.batch
        size = weights.size * weights.transfers / images
        if size <= room:
            return 0
        passes = (boxes if size / chunks + 2 * weights.size <= room else tiles.number) // images
        return (passes - 1) * (1 - max(room - AMPLE * weights.size, 0) / size / 2)


def strips_pay(fusion: Fusion, kernel: Kernel, tiling: Tiling, beside: float) -> bool:
    """Whether gathering its taps by DMA costs less than the passes that it saves. Others work so long `beside`."""
    dma, machine, result = Dma(fusion.machine), fusion.machine, kernel.result
    plain, _ = estimates.work_of(fusion, kernel, tiling)
    gathered, tiles = estimates.work_of(fusion, kernel, tiling._replace(strips=True))
    rows, cols = result.height / tiling.bands, ceil_div(result.width, tiling.columns)
    window = dma.window(kernel, rows, cols, kernel.source.channels, machine.mxu.rows)
    strip = dma.strips(kernel, result.pixels / tiles.number / tiles.cols, tiles.cols)
    without = max(plain.mxu + beside, result.batch * tiling.bands * tiling.columns * window.alone)
    return max(gathered.mxu + beside, tiles.number * strip.alone) < without and gathered.mxu < plain.mxu

"""The cost model for tiling: what a chain costs under one Tiling or another."""

from dataclasses import dataclass
from math import lcm
from typing import NamedTuple

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.arithmetic import ceil_div
from archsim.isa.kea1.op import Unit
from archsim.units import instruction_set as isa
from archsim_compiler.kea1 import arrays, geometry
from archsim_compiler.kea1.geometry import round_up, tile_shape
from archsim_compiler.kea1.kernels import Kernel, Kind
from archsim_compiler.kea1.mapping import folds, unit_costs
from archsim_compiler.kea1.mapping.fusion import Chain, Fusion
from archsim_compiler.kea1.mapping.mappings import Method
from archsim_compiler.kea1.mapping.settings import Settings, Tiling
from archsim_compiler.kea1.mapping.unit_costs import GROUP, LARGE, SMALL

_SAMPLED_TILES = 16
_INSTRUCTIONS_A_TASK = 6
"""Besides its products: a VQUANT, a fill or copy, and two SIGNAL and WAIT pairs."""
_ANY_LOAD = 2**40


@dataclass(slots=True)
class Estimate:
    """Cycles of each unit for all images, and bytes."""

    mxu: float = 0
    dwu: float = 0
    vpu: float = 0
    dram: float = 0
    stall: float = 0
    instructions: int = 0
    weights: int = 0
    fetched: float = 0
    transient: float = 0
    """Of SPM_A, while the chain works on a band."""
    persistent: float = 0
    """Of SPM_A, from one band to the next."""
    largest: float = 0
    """The largest buffer in SPM_A."""
    longest_task: int = 0
    """In instructions."""

    def absorb(self, other: "Estimate") -> None:
        """Add the work and memory of another chain of the same run."""
        self.mxu += other.mxu
        self.dwu += other.dwu
        self.vpu += other.vpu
        self.weights += other.weights
        self.fetched += other.fetched
        self.persistent += other.persistent
        self.transient = max(self.transient, other.transient)


class Tiles(NamedTuple):
    """Of one chunk of a kernel's output: how many, and the size of the largest."""

    number: int
    rows: int
    cols: int


def widths(fusion: Fusion, chain: Chain, tile_words: int, load_bytes: int) -> list[int]:
    """The chunk widths worth trying, from wide to narrow."""
    machine, methods = fusion.machine, [fusion.method[kernel] for kernel in chain]
    step = machine.mxu.cols if methods[0].unit is Unit.MXU else min(machine.dwu.lanes, machine.dwu.max_channels)
    most = min(tile_words, load_bytes // isa.QUANT_RECORD_BYTES, machine.dwu.max_channels)
    if Method.DEPTHWISE in methods or Method.GLOBAL_POOL in methods:
        most = min(most, load_bytes // 32)  # a channel's record and a window of its weights
    if methods[0] is Method.VECTOR:
        most = min(most, machine.acc_words // 8, machine.spm_a.size // 8 // GROUP)
    if step > 4 * most or step > machine.acc_words:
        step = machine.granule
    steps = ceil_div(chain[0].result.channels, step)
    few_or_narrow = (count for count in range(1, steps + 1) if count <= 8 or steps // count <= 8)
    even = {ceil_div(steps, count) * step for count in few_or_narrow}
    readers = fusion.chip_readers[chain[-1].output]
    heights = {machine.mxu.rows, *(arrays.fold_terms(machine, reader.sparsity) for reader in readers)}
    whole_passes = {lcm(step, height) * times for height in heights for times in (1, 2, 3)}
    widest = most // step * step
    fitting = [width for width in {*even, *whole_passes, widest} if step <= width <= min(most, steps * step)]
    return sorted(fitting, reverse=True) or [step]


def estimate(fusion: Fusion, chain: Chain, tiling: Tiling) -> Estimate:
    cost, last, machine = Estimate(), chain[-1], fusion.machine
    channels, bandwidth = last.result.channels, machine.roofs.dram_bytes_per_cycle
    padded = round_up(channels, machine.granule)
    rows, cols = ceil_div(last.result.height, tiling.bands), ceil_div(last.result.width, tiling.columns)
    cost.transient = last.result.dtype.nbytes(rows * cols * padded)
    cost.largest = last.result.dtype.nbytes(rows * cols * min(tiling.width, padded))
    for kernel in reversed(chain):
        _add_work(cost, fusion, kernel, tiling, rows, cols)
        _add_inputs(cost, fusion, chain, kernel, tiling, rows, cols)
        if kernel.kind is Kind.GLOBAL_POOL:
            rows, cols = kernel.source.height, kernel.source.width
        else:
            rows = min(rows * kernel.down.stride, kernel.source.height)
            cols = min(cols * kernel.across.stride, kernel.source.width)
    _add_waste_of_readers(cost, fusion, last, tiling.width)
    cost.dram = (cost.weights + cost.fetched) / bandwidth
    if fusion.leaves_chip(last.output) and tiling.width < channels:  # a DMA run for each pixel of each chunk
        cost.stall += last.result.pixels * ceil_div(channels, tiling.width) * machine.dma.cycles_per_run / 2
    if vector := fusion.vector_reader(chain):  # which waits for the first chunk, and pads each to whole groups
        padding = GROUP * _chunked(channels, tiling.width, GROUP) - channels
        cost.stall += (min(tiling.width, channels) + padding) * vector.result.channels / bandwidth
    return cost


def best_dwu_chunks(fusion: Fusion, chain: Chain, tiling: Tiling, depth: int, dwu_price: float) -> int:
    """How many lanes' worth of a pointwise head the DWU should take. The input comes in chunks of `depth`."""
    machine, kernel, lanes = fusion.machine, chain[0], fusion.machine.dwu.lanes
    cost, inputs, outputs = estimate(fusion, chain, tiling), kernel.source.channels, kernel.result.channels
    whole, rest = divmod(inputs, depth)
    offsets = [len(unit_costs.diagonal_offsets(round_up(size, machine.granule), lanes)) for size in (depth, rest)]
    boxes = kernel.result.batch * tiling.bands * tiling.columns
    a_dwconv = unit_costs.dwconv_cycles(SMALL, ceil_div(kernel.result.pixels, boxes), lanes, machine)
    a_chunk = boxes * (whole * offsets[0] + bool(rest) * offsets[1]) * a_dwconv

    def cycles(count: int) -> float:
        left = ceil_div(outputs - count * lanes, machine.mxu.cols) / ceil_div(outputs, machine.mxu.cols)
        return max(cost.mxu * left, dwu_price * (cost.dwu + count * a_chunk), cost.vpu)

    return min(range(ceil_div(outputs, lanes)), key=cycles)


def _chunked(channels: int, width: int, step: int) -> int:
    """How many groups of `step` it takes to cover all chunks."""
    full, rest = divmod(channels, width)
    return full * ceil_div(width, step) + ceil_div(rest, step)


def work_of(fusion: Fusion, kernel: Kernel, tiling: Tiling) -> tuple[Estimate, Tiles]:
    """What the compute units do for one kernel, and its weights."""
    cost, result = Estimate(), kernel.result
    rows, cols = ceil_div(result.height, tiling.bands), ceil_div(result.width, tiling.columns)
    return cost, _add_work(cost, fusion, kernel, tiling, rows, cols)


def _add_work(cost: Estimate, fusion: Fusion, kernel: Kernel, tiling: Tiling, rows: int, cols: int) -> Tiles:
    machine, result, vpu = fusion.machine, kernel.result, fusion.machine.vpu
    chunks, padded = ceil_div(result.channels, tiling.width), round_up(result.channels, fusion.alignment(kernel))
    reader = fusion.frame_reader.get(kernel.output) if tiling.columns == 1 else None
    gap, method = reader.across.border if reader else 0, fusion.method[kernel]
    if method.unit is Unit.MXU:
        most_pixels = unit_costs.mxu_tile_pixels(tiling.width, tiling.mxu_tile, machine)
    elif method.unit is Unit.DWU:
        most_pixels = unit_costs.dwu_tile_pixels(tiling.width, tiling.dwu_tile, machine)
    else:
        most_pixels = tiling.dwu_tile // min(tiling.width, padded)
    most_rows, most_cols = tile_shape(rows, cols, gap, most_pixels)
    down, across = ceil_div(rows, most_rows), ceil_div(cols, most_cols)
    tiles = result.batch * tiling.bands * tiling.columns * down * across
    tasks = tiles * chunks
    drain = result.pixels * (1 + gap / result.width) * padded / vpu.lanes
    cost.vpu += drain * (kernel.taps if kernel.kind is Kind.MAX_POOL else 1)
    vpu_instructions = 2 if gap else 1  # a fill follows the drain
    cost.vpu += tasks * (vpu.setup_cycles * vpu_instructions + vpu.pipeline_depth)
    cost.instructions += tasks * _INSTRUCTIONS_A_TASK
    # The next kernel cannot start on a tile until it is drained, and with few tiles nothing else can either.
    cost.stall += drain / tasks * (1 if tasks == 1 else 0.25)
    if method.unit is not Unit.VPU:
        cost.weights += isa.QUANT_RECORD_BYTES * padded
    if method.unit is Unit.MXU and arrays.is_folded(machine, kernel.sparsity):
        _add_folded_work(cost, fusion, kernel, tiling, gap, max(most_pixels, 1))
        return Tiles(tiles, *folds.fullest_tile(rows, cols, gap, max(most_pixels, 1), arrays.fold_pixels(machine)))
    if method.unit is not Unit.VPU:
        (_add_mxu_work if method.unit is Unit.MXU else _add_dwu_work)(cost, fusion, kernel, tiling, tiles)
    return Tiles(tiles, ceil_div(rows, down), ceil_div(cols, across))


def _add_folded_work(
    cost: Estimate, fusion: Fusion, kernel: Kernel, tiling: Tiling, gap: int, most_pixels: int
) -> None:
    """Of the very instructions, since each pays to fill the array, and a part of a fold costs a whole one."""
    machine, formats = fusion.machine, _formats(fusion, kernel)
    load_bytes = tiling.load_bytes or folds.usual_load(machine, Settings().load_bytes(machine))
    depth, repeats = tiling.depth or kernel.source.channels, kernel.planes + sum(map(bool, kernel.operand_zeros))
    panels = folds.panel_sizes(kernel, machine, formats, tiling.width, depth, load_bytes, tiling.strips)
    tiles = folds.tile_sizes(kernel, machine, tiling.bands, tiling.columns, gap, most_pixels)
    for (kept, outputs), count in panels.items():
        cycles = sum(times * formats.cycles(machine, pixels, kept, outputs) for pixels, times in tiles.items())
        cost.mxu += repeats * count * cycles
        cost.weights += kernel.planes * count * sum(arrays.stored_sizes(formats, kept, outputs))
    chunks = ceil_div(kernel.result.channels, tiling.width)
    cost.mxu += tiles.total() * chunks * (machine.mxu.pipeline_depth + 2)
    cost.instructions += repeats * tiles.total() * panels.total()
    cost.longest_task = ceil_div(repeats * panels.total(), chunks)


def _formats(fusion: Fusion, kernel: Kernel) -> arrays.Formats:
    return arrays.Formats(kernel.source.dtype, fusion.weight_type(kernel), kernel.sparsity)


def _add_mxu_work(cost: Estimate, fusion: Fusion, kernel: Kernel, tiling: Tiling, tiles: int) -> None:
    machine, result, weight_type = fusion.machine, kernel.result, fusion.weight_type(kernel)
    chunks, padded = ceil_div(result.channels, tiling.width), round_up(result.channels, machine.granule)
    passes = passes_a_tile(kernel, machine, tiling.width, tiling.depth, tiling.strips)
    inputs = len(kernel.fan_in(range(min(machine.mxu.cols, result.channels))))
    k_rows = weight_type.nbytes(min(machine.mxu.rows, inputs * kernel.taps))
    pixels, taller = divmod(result.pixels, tiles)
    for count, size in ((tiles - taller, pixels), (taller, pixels + 1)):
        cost.mxu += count * passes * unit_costs.pass_cycles(size, k_rows, machine) if count else 0
    cost.mxu += tiles * chunks * (machine.mxu.pipeline_depth + 2)
    cost.instructions += 2 * tiles * passes
    cost.weights += weight_type.nbytes(padded) * kernel.taps * inputs * kernel.planes
    cost.longest_task = 2 * ceil_div(passes * min(tiling.width, result.channels), result.channels)


def passes_a_tile(kernel: Kernel, machine: Kea1, width: int, depth: int, strips: bool) -> int:
    """Over all chunks of `width` outputs, with the inputs fetched `depth` at a time."""
    mxu, inputs, outputs = machine.mxu, kernel.source.channels, kernel.result.channels
    slices: float
    if strips:
        slices = ceil_div(kernel.taps * inputs, mxu.rows)
    elif kernel.groups > 1 and outputs > mxu.cols:  # some tiles of weights straddle groups
        sample = geometry.chunks(range(min(outputs, _SAMPLED_TILES * mxu.cols)), mxu.cols)
        slices = kernel.taps * sum(ceil_div(len(kernel.fan_in(each)), mxu.rows) for each in sample) / len(sample)
    else:
        whole, rest = divmod(inputs, depth or inputs)
        slices = whole * unit_costs.fewest_passes(kernel, depth or inputs, machine)
        slices += unit_costs.fewest_passes(kernel, rest, machine) if rest else 0
    repeats = kernel.planes + sum(zero != 0 for zero in kernel.operand_zeros)
    return round(repeats * slices * _chunked(outputs, width, mxu.cols))


def _add_dwu_work(cost: Estimate, fusion: Fusion, kernel: Kernel, tiling: Tiling, tiles: int) -> None:
    machine, source, result, method = fusion.machine, kernel.source, kernel.result, fusion.method[kernel]
    chunks, lanes = ceil_div(result.channels, tiling.width), machine.dwu.lanes
    padded, mean_width = round_up(result.channels, machine.granule), _chunked(result.channels, tiling.width, lanes)
    if method is Method.VECTOR:
        count = ceil_div(source.channels, GROUP)
        a_dwconv = unit_costs.dwconv_cycles(SMALL, ceil_div(mean_width, chunks), lanes, machine)
        cost.weights += padded * count * GROUP
        cost.vpu += count * (GROUP + SMALL**2 * ((lanes - 1).bit_length() + lanes / machine.vpu.copy_bytes_per_cycle))
        cost.longest_task = 2 * count
    elif method is Method.GLOBAL_POOL:
        count = ceil_div(source.height * source.width, LARGE**2)
        a_dwconv = unit_costs.dwconv_cycles(LARGE, 1, mean_width * lanes // chunks, machine)
        cost.weights += 2 * LARGE**2 * min(tiling.width, padded)  # a window of zeros and one of ones
        cost.longest_task = count
    else:
        side = unit_costs.best_dwconv_side(kernel)
        count = unit_costs.dwconvs(kernel, side)
        a_dwconv = unit_costs.dwconv_cycles(side, ceil_div(result.pixels, tiles), mean_width * lanes // chunks, machine)
        cost.weights += padded * count * side**2
    cost.dwu += tiles * chunks * (count * a_dwconv + machine.dwu.pipeline_depth)
    cost.instructions += tiles * chunks * count


def _add_inputs(
    cost: Estimate, fusion: Fusion, chain: Chain, kernel: Kernel, tiling: Tiling, rows: int, cols: int
) -> None:
    machine, source, down = fusion.machine, kernel.source, kernel.down
    keeps_channels, nbytes = fusion.method[kernel].keeps_channels, source.dtype.nbytes
    boxes, window = source.batch * tiling.bands * tiling.columns, down.extent(rows) * kernel.across.extent(cols)
    if kernel.kind is Kind.GLOBAL_POOL and kernel is not chain[0]:
        window = source.height * source.width
    # Bytes of one pixel: in DRAM, on chip, in one buffer, and of the chunks that are live together.
    dense, padded = source.pixel_bytes, nbytes(round_up(source.channels, machine.granule))
    chunk = min(nbytes(tiling.width if keeps_channels else machine.mxu.rows), padded)
    at_once = min(2 * chunk, padded) if keeps_channels else padded
    band = min(rows * down.stride, source.height) * source.width * padded / tiling.columns
    cost.largest = max(cost.largest, window * chunk)
    in_spm_a = kernel.inputs[:1] if kernel.kind is Kind.PRODUCT else kernel.inputs
    for tensor in in_spm_a:
        if not fusion.on_chip(kernel, tensor):
            cost.fetched += boxes * window * dense
            cost.transient += 2 * window * min(at_once, dense)
            if keeps_channels and tiling.width < source.channels:  # a DMA run for each pixel of each chunk
                cost.stall += boxes * window * ceil_div(source.channels, tiling.width) * machine.dma.cycles_per_run / 2
            continue
        same_chain = fusion.chain_of[tensor] == fusion.chain_of[kernel.output]
        if tensor in fusion.frame_reader and tiling.columns == 1:
            halo = down.halo * source.width * padded
            cost.transient += window * (at_once if same_chain else padded)
            cost.persistent += halo if tiling.bands > 1 else 0
            if not tiling.carry_in_dram:
                cost.vpu += source.batch * (tiling.bands - 1) * 2 * halo / machine.vpu.copy_bytes_per_cycle
        else:
            cost.transient += band * (at_once / padded if same_chain else 1)
            if not kernel.is_pointwise and kernel.kind is not Kind.GLOBAL_POOL:  # gathered
                cost.transient += window * at_once
                cost.persistent += band if tiling.bands > 1 else 0
                cost.vpu += 2 * boxes * window * padded / machine.vpu.copy_bytes_per_cycle
        # A skip connection waits for the long way round.
        skips = fusion.chain_of[tensor] < fusion.chain_of[kernel.output] - 1
        if skips and tiling.bands > 1:
            cost.persistent += band


def _add_waste_of_readers(cost: Estimate, fusion: Fusion, kernel: Kernel, width: int) -> None:
    """A chunk that is no multiple of the array's height costs its readers passes."""
    mxu, channels = fusion.machine.mxu, kernel.result.channels
    spare = _chunked(channels, width, mxu.rows) - ceil_div(channels, mxu.rows)
    for reader in fusion.chip_readers[kernel.output]:
        if fusion.method[reader].unit is not Unit.MXU or reader.groups > 1:
            continue
        if arrays.is_folded(fusion.machine, reader.sparsity):
            cost.mxu += _cycles_by_chunks(fusion, reader, width) - _cycles_by_chunks(fusion, reader, channels)
        else:
            cost.mxu += spare * reader.taps * ceil_div(reader.result.channels, mxu.cols) * reader.result.pixels


def _cycles_by_chunks(fusion: Fusion, kernel: Kernel, depth: int) -> int:
    """Of a kernel that is one tile, and takes its inputs `depth` at a time."""
    machine, formats, result = fusion.machine, _formats(fusion, kernel), kernel.result
    panels = folds.panel_sizes(kernel, machine, formats, result.channels, depth, _ANY_LOAD, in_strips=False)
    return sum(count * formats.cycles(machine, result.pixels, *sizes) for sizes, count in panels.items())

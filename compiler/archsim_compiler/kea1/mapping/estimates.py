"""The cost model for tiling: what a chain costs when it is cut one way or another."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import lcm
from typing import NamedTuple

from archsim.isa.kea1.arithmetic import ceil_div
from archsim.units import instruction_set as isa
from archsim_compiler.kea1.geometry import round_up, tile_shape
from archsim_compiler.kea1.kernels import Kind, Layer
from archsim_compiler.kea1.lowering import dwconv
from archsim_compiler.kea1.lowering import dwu as lower_dwu
from archsim_compiler.kea1.lowering import mxu as lower_mxu
from archsim_compiler.kea1.lowering.vector import GROUP
from archsim_compiler.kea1.mapping.fusion import Chain, Flow

_INSTRUCTIONS_A_TASK = 6
"""Besides its products: a VQUANT, a fill or copy, and two SIGNAL and WAIT pairs."""


class Cut(NamedTuple):
    """How a chain is cut."""

    bands: int
    columns: int
    width: int
    """Channels in a chunk."""
    mxu_tile: int
    dwu_tile: int
    """The most ACC words in a tile."""
    starts_run: bool = False
    """Whether all earlier chains finish first. Within a run, bands flow from chain to chain."""
    carry_in_dram: bool = False
    """Whether the idle DMA engines carry halo rows, to spare the VPU."""
    dwu_chunks: int = 0
    """How many lanes' worth of a pointwise layer's outputs the idle DWU takes from the MXU."""


@dataclass(slots=True)
class Load:
    """Cycles of each unit for all images, and bytes."""

    mxu: float = 0
    dwu: float = 0
    vpu: float = 0
    dram: float = 0
    stall: float = 0
    instructions: float = 0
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

    def absorb(self, other: "Load") -> None:
        """Add the work and memory of another chain of the same run."""
        self.mxu += other.mxu
        self.dwu += other.dwu
        self.vpu += other.vpu
        self.weights += other.weights
        self.fetched += other.fetched
        self.persistent += other.persistent
        self.transient = max(self.transient, other.transient)


def widths(flow: Flow, chain: Chain, tile_words: int, blob_bytes: int) -> Iterator[int]:
    """The chunk widths worth trying, from wide to narrow."""
    machine, channels = flow.machine, chain[0].result.channels
    step = machine.mxu.cols if chain[0].kind is Kind.DENSE else min(machine.dwu.lanes, machine.dwu.max_channels)
    most = min(tile_words, blob_bytes // isa.QUANT_RECORD_BYTES, machine.dwu.max_channels)
    if any(layer.kind in (Kind.DEPTHWISE, Kind.GLOBAL_POOL) for layer in chain):
        most = min(most, blob_bytes // 32)
    if chain[0].kind is Kind.VECTOR:
        most = min(most, machine.acc_words // 8, machine.spm_a.size // 8 // GROUP)
    if step > 4 * most or step > machine.acc_words:
        step = machine.granule
    steps = ceil_div(channels, step)
    even = {ceil_div(steps, count) * step for count in range(1, steps + 1) if count <= 8 or steps // count <= 8}
    whole_slices = {lcm(step, machine.mxu.rows) * times for times in (1, 2, 3)} | {most // step * step}
    fitting = [width for width in even | whole_slices if step <= width <= min(most, steps * step)]
    yield from sorted(fitting, reverse=True) or [step]


def estimate(flow: Flow, chain: Chain, cut: Cut) -> Load:
    load, last = Load(), chain[-1]
    rows, cols = ceil_div(last.result.height, cut.bands), ceil_div(last.result.width, cut.columns)
    load.transient = rows * cols * round_up(last.result.channels, flow.machine.granule)
    load.largest = rows * cols * min(cut.width, round_up(last.result.channels, flow.machine.granule))
    for layer in reversed(chain):
        _add_work(load, flow, layer, cut, rows, cols)
        _add_inputs(load, flow, chain, layer, cut, rows, cols)
        whole = layer.kind is Kind.GLOBAL_POOL
        rows = layer.source.height if whole else min(rows * layer.down.stride, layer.source.height)
        cols = layer.source.width if whole else min(cols * layer.across.stride, layer.source.width)
    _add_waste_of_readers(load, flow, last, cut.width)
    load.dram = (load.weights + load.fetched) / flow.machine.roofs.dram_bytes_per_cycle
    channels, machine = last.result.channels, flow.machine
    if flow.leaves_chip(last.output) and cut.width < channels:  # a DMA run for each pixel of each chunk
        load.stall += last.result.pixels * ceil_div(channels, cut.width) * machine.dma.cycles_per_run / 2
    if vector := flow.vector_reader(chain):  # which waits for the first chunk, and pads each to whole groups
        inputs = min(cut.width, channels) + GROUP * _chunked(channels, cut.width, GROUP) - channels
        load.stall += inputs * vector.result.channels / machine.roofs.dram_bytes_per_cycle
    return load


def _chunked(channels: int, width: int, step: int) -> int:
    """How many groups of `step` it takes to cover all chunks."""
    full, rest = divmod(channels, width)
    return full * ceil_div(width, step) + ceil_div(rest, step)


def _add_work(load: Load, flow: Flow, layer: Layer, cut: Cut, rows: int, cols: int) -> None:
    machine, result, vpu = flow.machine, layer.result, flow.machine.vpu
    chunks, padded = ceil_div(result.channels, cut.width), round_up(result.channels, machine.granule)
    reader = flow.frame_reader.get(layer.output) if cut.columns == 1 else None
    gap = max(reader.across.before, reader.across.after) if reader else 0
    on_mxu = layer.kind is Kind.DENSE
    lowering, words = (lower_mxu, cut.mxu_tile) if on_mxu else (dwconv, cut.dwu_tile)
    most_rows, most_cols = tile_shape(rows, cols, gap, lowering.tile_pixels(cut.width, words, machine))
    tiles = result.count * cut.bands * cut.columns * ceil_div(rows, most_rows) * ceil_div(cols, most_cols)
    pixels, tasks = ceil_div(result.pixels, tiles), tiles * chunks
    drain = result.pixels * (1 + gap / result.width) * padded / vpu.lanes
    load.vpu += drain * (layer.taps if layer.kind is Kind.MAX_POOL else 1)
    load.vpu += tasks * (vpu.setup_cycles * (1 + bool(gap)) + vpu.pipeline_depth)
    load.instructions += tasks * _INSTRUCTIONS_A_TASK
    # The next layer cannot start on a tile until it is drained, and with few tiles nothing else can either.
    load.stall += drain / tasks * (1 if tasks == 1 else 0.25)
    if layer.kind in (Kind.ADD, Kind.MAX_POOL):
        return
    load.weights += isa.QUANT_RECORD_BYTES * padded
    if on_mxu:
        inputs = len(layer.fan_in(range(min(machine.mxu.cols, result.channels))))
        slices = lower_mxu.slice_count(layer, inputs, inputs, machine)
        slices *= layer.planes + sum(map(bool, layer.operand_zeros))
        passes = slices * _chunked(result.channels, cut.width, machine.mxu.cols)
        a_pass = lower_mxu.pass_cycles(pixels, machine.mxu.rows, machine)
        load.mxu += tiles * passes * a_pass + tasks * (machine.mxu.pipeline_depth + 2)
        load.instructions += 2 * tiles * passes
        load.weights += layer.taps * inputs * padded
        load.longest_task = 2 * slices * ceil_div(cut.width, machine.mxu.cols)
    elif layer.kind is Kind.VECTOR:
        load.weights += layer.source.channels * padded
        load.longest_task = 2 * ceil_div(layer.source.channels, GROUP)
        load.instructions += chunks * load.longest_task
    elif layer.kind is Kind.DEPTHWISE:
        kernel, count = lower_dwu.sub_kernels(layer)
        lanes = _chunked(result.channels, cut.width, machine.dwu.lanes) * machine.dwu.lanes / chunks
        load.dwu += tasks * (
            count * dwconv.dwconv_cycles(kernel, pixels, int(lanes), machine) + machine.dwu.pipeline_depth
        )
        load.instructions += tasks * count
        load.weights += count * kernel * kernel * padded


def _add_inputs(load: Load, flow: Flow, chain: Chain, layer: Layer, cut: Cut, rows: int, cols: int) -> None:
    machine, source, down = flow.machine, layer.source, layer.down
    padded, boxes = round_up(source.channels, machine.granule), source.count * cut.bands * cut.columns
    window = down.extent(rows) * layer.across.extent(cols)
    if layer.kind is Kind.GLOBAL_POOL and layer is not chain[0]:
        window = source.height * source.width
    at_once = min(2 * cut.width, padded) if layer.keeps_channels else padded
    band = min(rows * down.stride, source.height) * source.width * padded / cut.columns
    chunk = cut.width if layer.keeps_channels else machine.mxu.rows
    load.largest = max(load.largest, window * min(chunk, padded))
    for tensor in layer.inputs[: 1 if layer.is_product else None]:
        if not flow.on_chip(layer, tensor):
            load.fetched += boxes * window * source.channels
            load.transient += 2 * window * min(at_once, source.channels)
            if layer.keeps_channels and cut.width < source.channels:  # a DMA run for each pixel of each chunk
                load.stall += boxes * window * ceil_div(source.channels, cut.width) * machine.dma.cycles_per_run / 2
            continue
        inner = flow.chain_of[tensor] == flow.chain_of[layer.output]
        if tensor in flow.frame_reader and cut.columns == 1:
            halo = down.halo * source.width * padded
            load.transient += window * (at_once if inner else padded)
            load.persistent += halo * (cut.bands > 1)
            copies = source.count * (cut.bands - 1) * 2 * halo / machine.vpu.copy_bytes_per_cycle
            load.vpu += 0 if cut.carry_in_dram else copies
        else:
            load.transient += band * (at_once / padded if inner else 1)
            if not layer.is_pointwise and layer.kind is not Kind.GLOBAL_POOL:  # gathered
                load.transient += window * at_once
                load.persistent += band * (cut.bands > 1)
                load.vpu += 2 * boxes * window * padded / machine.vpu.copy_bytes_per_cycle
        # A skip connection waits for the long way round.
        skips = flow.chain_of[tensor] < flow.chain_of[layer.output] - 1
        if skips and cut.bands > 1:
            load.persistent += band


def _add_waste_of_readers(load: Load, flow: Flow, layer: Layer, width: int) -> None:
    """A chunk that is no multiple of the array's height costs its readers passes."""
    mxu, channels = flow.machine.mxu, layer.result.channels
    spare = _chunked(channels, width, mxu.rows) - ceil_div(channels, mxu.rows)
    for reader in flow.chip_readers(layer.output):
        if reader.kind is Kind.DENSE and reader.groups == 1:
            load.mxu += spare * reader.taps * ceil_div(reader.result.channels, mxu.cols) * reader.result.pixels

"""Works out every kernel's Mapping from the tilings of the chains."""

from collections.abc import Sequence
from typing import NamedTuple

from archsim.isa.kea1.arithmetic import ceil_div
from archsim.isa.kea1.op import Unit
from archsim_compiler.kea1.geometry import Axis, chunks, even_cuts, ranges, round_up
from archsim_compiler.kea1.kernels import Kernel, Kind
from archsim_compiler.kea1.mapping import folds, unit_costs
from archsim_compiler.kea1.mapping.fusion import Fusion
from archsim_compiler.kea1.mapping.mappings import Chunk, Framing, Input, MappedSegment, Mapping, Method, Output
from archsim_compiler.kea1.mapping.settings import Settings, Tiling, runs_of
from archsim_compiler.kea1.mapping.unit_costs import GROUP, LARGE, SMALL


def map_segment(fusion: Fusion, tilings: Sequence[Tiling], settings: Settings) -> MappedSegment:
    mapper = _Mapper(fusion, tilings, settings)
    chains = tuple(tuple(map(mapper.mapping, chain)) for chain in fusion.chains)
    return MappedSegment(fusion.segment, fusion.machine, chains, tuple(runs_of(tilings)))


class _Grid(NamedTuple):
    """Where a kernel's output is cut."""

    row_cuts: list[int]
    col_cuts: list[int]
    chunks: tuple[range, ...]


class _Mapper:
    def __init__(self, fusion: Fusion, tilings: Sequence[Tiling], settings: Settings) -> None:
        self._fusion, self._machine, self._tilings = fusion, fusion.machine, tilings
        self._streams = settings.streams
        self._piece_bytes = settings.piece_bytes(fusion.machine)
        self._load_bytes = settings.load_bytes(fusion.machine)
        self._grids: dict[str, _Grid] = {}
        for index, (chain, tiling) in enumerate(zip(fusion.chains, tilings, strict=True)):
            result, channels = chain[-1].result, self._channel_chunks(index)
            rows, cols = even_cuts(range(result.height), tiling.bands), even_cuts(range(result.width), tiling.columns)
            for kernel in reversed(chain):
                self._grids[kernel.output] = _Grid(rows, cols, channels)
                rows = _needed_cuts(kernel.down, rows, kernel.source.height)
                cols = _needed_cuts(kernel.across, cols, kernel.source.width)

    def mapping(self, kernel: Kernel) -> Mapping:
        grid, is_vector = self._grids[kernel.output], self._fusion.method[kernel] is Method.VECTOR
        inputs, usual_load = tuple(self._input(kernel, name) for name in kernel.inputs), self._load_bytes
        if is_vector:  # its weights go to SPM_A, where small loads find room beside the layers before
            usual_load = self._piece_bytes // 2 if inputs[0].streamed else 2 * self._piece_bytes
        if self._fusion.method[kernel].unit is Unit.MXU:
            usual_load = folds.usual_load(self._machine, usual_load)
        groups_a_load = max(self._load_bytes // (SMALL**2 * self._machine.dwu.lanes), 1)
        return Mapping(
            kernel,
            bands=tuple(ranges(grid.row_cuts)),
            columns=tuple(ranges(grid.col_cuts)),
            chunks=self._chunks(kernel),
            inputs=inputs,
            output=self._output(kernel),
            load_bytes=self._tiling(kernel).load_bytes or usual_load,
            weight_type=self._fusion.weight_type(kernel),
            spread_inputs=GROUP * groups_a_load if is_vector else 0,
        )

    def _tiling(self, kernel: Kernel) -> Tiling:
        return self._tilings[self._fusion.chain_of[kernel.output]]

    def _channel_chunks(self, index: int) -> tuple[range, ...]:
        """Those for the DWU come last, and are one set of lanes wide."""
        alike = [self._tilings[each] for each in self._fusion.same_chunks[index]]
        channels, lanes = self._fusion.chains[index][0].result.channels, self._machine.dwu.lanes
        width, for_dwu = min(each.width for each in alike), max(each.dwu_chunks for each in alike)
        first_for_dwu = min((ceil_div(channels, lanes) - for_dwu) * lanes, channels)
        return (*chunks(range(first_for_dwu), width), *chunks(range(first_for_dwu, channels), lanes))

    def _chunks(self, kernel: Kernel) -> tuple[Chunk, ...]:
        method, every = self._fusion.method[kernel], self._grids[kernel.output].chunks
        for_dwu = self._tiling(kernel).dwu_chunks if method is Method.CONVOLUTION else 0
        methods = [method] * (len(every) - for_dwu) + [Method.DIAGONALS] * for_dwu
        return tuple(self._chunk(kernel, channels, each) for channels, each in zip(every, methods, strict=True))

    def _chunk(self, kernel: Kernel, channels: range, method: Method) -> Chunk:
        machine, tiling = self._machine, self._tiling(kernel)
        width, side = round_up(len(channels), self._fusion.alignment(kernel)), 0
        match method:
            case Method.CONVOLUTION:  # all chunks get the same tiles, so that they can share strips
                widest = self._grids[kernel.output].chunks[0]
                pixels = unit_costs.mxu_tile_pixels(len(widest), tiling.mxu_tile, machine)
            case Method.PRODUCT:
                pixels = unit_costs.mxu_tile_pixels(len(channels), tiling.mxu_tile, machine)
            case Method.DIAGONALS:
                pixels = unit_costs.dwu_tile_pixels(width, tiling.mxu_tile, machine)
            case Method.VECTOR:
                pixels = 1
            case Method.DEPTHWISE:
                pixels = unit_costs.dwu_tile_pixels(width, tiling.dwu_tile, machine)
                side = unit_costs.best_dwconv_side(kernel)
            case Method.GLOBAL_POOL:  # its weights are a window of zeros and a window of ones
                pixels = (tiling.load_bytes or self._piece_bytes) // kernel.source.dtype.nbytes(len(channels))
                side = LARGE if 2 * LARGE**2 * width <= self._load_bytes else SMALL
            case Method.MAX_POOL:  # short instructions, so that one never keeps an ACC tile waiting for long
                pixels = 2 * tiling.dwu_tile // (kernel.taps * width)
            case Method.ADD:
                pixels = tiling.dwu_tile // width
        return Chunk(channels, method, max(pixels, 1), side)

    def _input(self, kernel: Kernel, name: str) -> Input:
        fusion, machine, method = self._fusion, self._machine, self._fusion.method[kernel]
        own_chunks = self._grids[kernel.output].chunks
        if fusion.on_chip(kernel, name):
            may_stream = self._streams and len(own_chunks) == 1
            streamed = may_stream and fusion.vector_reader(fusion.chains[fusion.chain_of[name]]) is kernel
            dtype = fusion.dtype_on_chip(name)
            read = Input(True, self._grids[name].chunks, fusion.alignment(kernel), dtype, streamed=streamed)
        elif method.keeps_channels:  # the DWU can step over dense pixels, and the VPU cannot
            read = Input(
                False, own_chunks, fusion.alignment(kernel) if method.unit is Unit.VPU else 1, kernel.source.dtype
            )
        else:
            read = Input(False, self._fetched_chunks(kernel), 1, kernel.source.dtype)
        if method.unit is not Unit.MXU:
            return read
        if self._tiling(kernel).strips and not read.on_chip and len(read.chunks) == 1:
            return read._replace(taps_a_run=(kernel.taps,), in_strips=True)
        runs = (
            unit_costs.best_taps_a_run(kernel, len(each), read.pixel_elements(each), machine) for each in read.chunks
        )
        return read._replace(taps_a_run=tuple(runs))

    def _fetched_chunks(self, kernel: Kernel) -> tuple[range, ...]:
        """All channels at once if that fits, because DMA pays for every run. Else whole heights of the array."""
        grid, channels, height = self._grids[kernel.output], range(kernel.source.channels), self._machine.mxu.rows
        if kernel.name in self._fusion.ways:  # its forecast has seen to the room
            return tuple(chunks(channels, self._tiling(kernel).depth or len(channels)))
        window_pixels = kernel.down.extent(_longest(grid.row_cuts)) * kernel.across.extent(_longest(grid.col_cuts))
        fitting = max(2 * self._piece_bytes // kernel.source.dtype.nbytes(window_pixels), 1)
        if height <= fitting < len(channels):
            fitting -= fitting % height
        return tuple(chunks(channels, fitting))

    def _output(self, kernel: Kernel) -> Output:
        fusion, machine, name = self._fusion, self._machine, kernel.output
        grid, readers = self._grids[name], fusion.chip_readers[name]
        row_cuts, framing, margin = grid.row_cuts, None, 0
        if readers and (wanted := self._cuts_for_reader(kernel, readers[0])):
            row_cuts = wanted
            if name in fusion.frame_reader:
                row_cuts, framing = self._frames(readers[0])
        if not framing and any(self._tiling(reader).dwu_chunks for reader in readers):
            margin = max(unit_costs.diagonal_margin(len(chunk), machine) for chunk in grid.chunks)
        return Output(
            bands=tuple(rows for rows in ranges(row_cuts) if rows),
            columns=tuple(cols for cols in ranges(grid.col_cuts) if cols),
            dtype=fusion.dtype_on_chip(name),
            alignment=fusion.alignment(kernel),
            reach=machine.mxu.rows if any(fusion.method[reader].unit is Unit.MXU for reader in readers) else 0,
            margin=margin,
            framing=framing,
            leaves_chip=fusion.leaves_chip(name),
        )

    def _cuts_for_reader(self, kernel: Kernel, reader: Kernel) -> list[int] | None:
        """Blocks are cut where the reader's bands need them, unless there are columns or that makes them too large."""
        own, readers = self._grids[kernel.output], self._grids[reader.output]
        if reader.kind is Kind.GLOBAL_POOL or self._tiling(kernel).columns > 1 or self._tiling(reader).columns > 1:
            return None
        wanted = _needed_cuts(reader.down, readers.row_cuts, kernel.result.height)
        block_bytes = kernel.result.dtype.nbytes(_longest(wanted) * kernel.result.width * len(own.chunks[0]))
        return wanted if wanted == own.row_cuts or block_bytes <= 2 * self._piece_bytes else None

    def _frames(self, reader: Kernel) -> tuple[list[int], Framing]:
        """A block for each band of the reader that needs new rows. Returns where those rows are cut, too."""
        height, cuts = reader.source.height, [0]
        held: list[range] = []
        for needed in (reader.down.reads(band) for band in ranges(self._grids[reader.output].row_cuts) if band):
            end = min(needed.stop, height)
            if end > cuts[-1]:
                held.append(range(min(needed.start, cuts[-1]), needed.stop))
                cuts.append(end)
            else:
                held[-1] = range(held[-1].start, needed.stop)
        cuts[-1] = height  # the last block also takes any rows that a stride skips
        held[-1] = range(held[-1].start, max(held[-1].stop, height))
        return cuts, Framing(reader, tuple(held), self._tiling(reader).carry_in_dram)


def _longest(cuts: list[int]) -> int:
    return max(map(len, ranges(cuts)))


def _needed_cuts(axis: Axis, cuts: list[int], size: int) -> list[int]:
    """For each cut of a kernel's output, how much of its input must exist by then."""
    inner = [min(max(axis.reads(range(cut)).stop, 0), size) if cut else 0 for cut in cuts[1:-1]]
    return [0, *inner, size]

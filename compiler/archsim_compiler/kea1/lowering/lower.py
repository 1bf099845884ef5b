"""Pass 4: turn chains into tasks, depth first. Fusion is only this order: nothing is computed twice."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

from archsim.isa.kea1.arithmetic import ceil_div
from archsim.isa.kea1.fields import Space
from archsim_compiler.kea1.geometry import Box, chunks, even_cuts, needed_cuts, ranges
from archsim_compiler.kea1.kernels import Kind, Layer
from archsim_compiler.kea1.lowering import diagonal as lower_diagonal
from archsim_compiler.kea1.lowering import dwu as lower_dwu
from archsim_compiler.kea1.lowering import matmul as lower_matmul
from archsim_compiler.kea1.lowering import mxu as lower_mxu
from archsim_compiler.kea1.lowering import vector as lower_vector
from archsim_compiler.kea1.lowering import vpu as lower_vpu
from archsim_compiler.kea1.lowering.in_dram import Fetched, Home
from archsim_compiler.kea1.lowering.on_chip import Blocks, Frames
from archsim_compiler.kea1.lowering.site import Site
from archsim_compiler.kea1.lowering.tasks import Buffer, Task, TaskList
from archsim_compiler.kea1.mapping.estimates import Cut
from archsim_compiler.kea1.mapping.fusion import Flow
from archsim_compiler.kea1.mapping.settings import Settings


class Lowered(NamedTuple):
    tasks: list[Task]
    endpoints: dict[str, Buffer]
    """The segment's inputs and outputs in DRAM."""


_LOWERINGS: dict[Kind, Callable[[Site, Box], None]] = {
    Kind.DENSE: lower_mxu.lower,
    Kind.VECTOR: lower_vector.lower,
    Kind.DEPTHWISE: lower_dwu.lower_depthwise,
    Kind.GLOBAL_POOL: lower_dwu.lower_global_pool,
    Kind.MAX_POOL: lower_vpu.lower_max_pool,
    Kind.ADD: lower_vpu.lower_add,
}


def _lowering(layer: Layer, on_dwu: bool) -> Callable[[Site, Box], None]:
    return lower_matmul.lower if layer.is_product else lower_diagonal.lower if on_dwu else _LOWERINGS[layer.kind]


def lower(flow: Flow, cuts: Sequence[Cut], settings: Settings) -> Lowered:
    return _Lowering(flow, cuts, settings).run()


class _Lowering:
    def __init__(self, flow: Flow, cuts: Sequence[Cut], settings: Settings) -> None:
        self._flow, self._cuts, self._settings = flow, cuts, settings
        self._tasks = TaskList(flow.machine)
        self._row_cuts: dict[Layer, list[int]] = {}
        self._col_cuts: dict[Layer, list[int]] = {}
        for index in range(len(cuts)):
            self._cut_images(index)
        self._endpoints: dict[str, Buffer] = {}
        self._homes: dict[str, list[Home]] = {}
        self._place_in_dram()
        self._sites: dict[str, Site] = {}
        for layer in flow.segment.layers:
            self._sites[layer.output] = self._site(layer)
        self._steps_done = [0] * len(cuts)

    def run(self) -> Lowered:
        starts = [index for index, cut in enumerate(self._cuts) if cut.starts_run or not index]
        for run in ranges([*starts, len(self._cuts)]):
            sinks = [index for index in run if not self._feeds_any(index, run)]
            steps = max(map(self._steps, sinks))
            for step, index in product(range(1, steps + 1), sinks):
                self._pull(index, self._steps(index) * step // steps)
            for index in run:  # rows that a stride skips are needed by nobody
                self._pull(index, self._steps(index))
        return Lowered(self._tasks.tasks, self._endpoints)

    def _cut_images(self, index: int) -> None:
        chain, cut = self._flow.chains[index], self._cuts[index]
        result = chain[-1].result
        rows = even_cuts(range(result.height), cut.bands)
        cols = even_cuts(range(result.width), cut.columns)
        for layer in reversed(chain):
            self._row_cuts[layer], self._col_cuts[layer] = rows, cols
            rows = needed_cuts(layer.down, rows, layer.source.height)
            cols = needed_cuts(layer.across, cols, layer.source.width)

    def _place_in_dram(self) -> None:
        flow, segment = self._flow, self._flow.segment
        for name, readers in segment.readers.items():
            tensor = segment.graph.tensors[name]
            read_back = not all(flow.on_chip(reader, name) for reader in readers)
            names = [name] if name in segment.inputs else [out for out, root in segment.outputs.items() if root == name]
            buffers = [self._endpoints.setdefault(each, Buffer(Space.DRAM, tensor.size, each)) for each in names]
            if read_back and not buffers:
                make_data = (lambda tensor=tensor: tensor.value.tobytes()) if tensor.is_constant else None
                buffers = [Buffer(Space.DRAM, tensor.size, name, make_data=make_data)]
            self._homes[name] = [Home(self._tasks, buffer, read_back) for buffer in buffers]

    def _site(self, layer: Layer) -> Site:
        flow, index = self._flow, self._flow.chain_of[layer.output]
        cut = self._cuts[index]
        own_chunks = self._chunks(index)
        sources = tuple(
            self._sites[name].target
            if flow.on_chip(layer, name)
            else Fetched(
                self._tasks,
                self._homes[name][0],
                layer,
                own_chunks if layer.keeps_channels else self._fetch_chunks(layer),
            )
            for name in layer.inputs
        )
        tile_words = cut.mxu_tile if layer.kind is Kind.DENSE else cut.dwu_tile
        budgets = (tile_words, self._settings.piece_bytes(flow.machine), self._settings.blob_bytes(flow.machine))
        target = self._target(layer, own_chunks)
        target.packed = layer.output in flow.packed
        return Site(layer, self._tasks, sources, target, tuple(self._homes[layer.output]), *budgets)

    def _chunks(self, index: int) -> list[range]:
        """Those for the DWU come last, and are one set of lanes wide."""
        cuts = [self._cuts[each] for each in self._flow.same_chunks[index]]
        channels, lanes = self._flow.chains[index][0].result.channels, self._flow.machine.dwu.lanes
        for_dwu = max(cut.dwu_chunks for cut in cuts)
        first = min((ceil_div(channels, lanes) - for_dwu) * lanes, channels)
        return [*chunks(first, min(cut.width for cut in cuts)), *ranges([*range(first, channels, lanes), channels])]

    def _fetch_chunks(self, layer: Layer) -> list[range]:
        """All channels at once if that fits, because DMA pays for every run."""
        rows, cols = (max(map(len, ranges(cuts[layer]))) for cuts in (self._row_cuts, self._col_cuts))
        fitting = (
            2 * self._settings.piece_bytes(self._flow.machine) // (layer.down.extent(rows) * layer.across.extent(cols))
        )
        height = self._flow.machine.mxu.rows
        whole = fitting >= layer.source.channels
        return chunks(
            layer.source.channels, layer.source.channels if whole else fitting // height * height or max(fitting, 1)
        )

    def _target(self, layer: Layer, own_chunks: list[range]) -> Blocks:
        """Blocks are cut where the first reader's bands need them, unless that makes them too large."""
        flow, readers = self._flow, self._flow.chip_readers(layer.output)
        reach = flow.machine.mxu.rows if any(reader.kind is Kind.DENSE for reader in readers) else 0
        row_cuts, col_cuts = self._row_cuts[layer], self._col_cuts[layer]
        if readers and readers[0].kind is not Kind.GLOBAL_POOL:
            reader = readers[0]
            wanted = needed_cuts(reader.down, self._row_cuts[reader], layer.result.height)
            block_bytes = max(map(len, ranges(wanted))) * layer.result.width * len(own_chunks[0])
            unsplit = len(col_cuts) == len(self._col_cuts[reader]) == 2
            if unsplit and (wanted == row_cuts or block_bytes <= 2 * self._settings.piece_bytes(flow.machine)):
                if layer.output in flow.frame_reader:
                    carry_in_dram = self._cuts[flow.chain_of[reader.output]].carry_in_dram
                    return Frames(self._tasks, reader, ranges(self._row_cuts[reader]), own_chunks, reach, carry_in_dram)
                row_cuts = wanted
        shared = any(self._cuts[flow.chain_of[reader.output]].dwu_chunks for reader in readers)
        margin = max(lower_diagonal.margin(len(chunk), flow.machine) for chunk in own_chunks) if shared else 0
        return Blocks(self._tasks, layer.result, row_cuts, col_cuts, own_chunks, reach, margin)

    def _feeds_any(self, index: int, run: range) -> bool:
        readers = self._flow.segment.readers[self._flow.chains[index][-1].output]
        return any(self._flow.chain_of[reader.output] in run for reader in readers)

    def _steps(self, index: int) -> int:
        """A step is one band of one image."""
        return self._flow.chains[index][0].result.count * self._cuts[index].bands

    def _pull(self, index: int, steps: int) -> None:
        """Lower a chain's first `steps` steps, each after just the steps of other chains that it needs."""
        while self._steps_done[index] < steps:
            image, band = divmod(self._steps_done[index], self._cuts[index].bands)
            for layer in self._flow.chains[index]:
                rows = range(*self._row_cuts[layer][band : band + 2])
                for name in layer.inputs if rows else ():
                    if (producer := self._flow.chain_of.get(name, index)) != index:
                        self._pull(producer, self._steps_needed(layer, name, image, rows))
            if self._steps_done[index] < steps:  # else it was streamed from its producer meanwhile
                self._lower_band(index, image, band)
                self._steps_done[index] += 1

    def _steps_needed(self, reader: Layer, name: str, image: int, rows: range) -> int:
        index, site = self._flow.chain_of[name], self._sites[name]
        if not self._flow.on_chip(reader, name):
            return self._steps(index)
        height = site.layer.result.height
        last_row = height if reader.kind is Kind.GLOBAL_POOL else reader.down.reads(rows).stop
        end = site.target.band_end(min(max(last_row, 1), height) - 1)  # blocks are whole before they are read
        return image * self._cuts[index].bands + next(
            n for n, cut in enumerate(self._row_cuts[site.layer]) if cut >= end
        )

    def _lower_band(self, index: int, image: int, band: int) -> None:
        sites = [self._sites[layer.output] for layer in self._flow.chains[index]]
        streamed = self._streamed_reader(index)
        cut, own_chunks = self._cuts[index], sites[0].target.chunks
        for_dwu = own_chunks[len(own_chunks) - cut.dwu_chunks :]
        for column, channels in product(range(cut.columns), own_chunks):
            for site in sites:
                rows = range(*self._row_cuts[site.layer][band : band + 2])
                cols = range(*self._col_cuts[site.layer][column : column + 2])
                if rows and cols:
                    lowering = _lowering(site.layer, on_dwu=site is sites[0] and channels in for_dwu)
                    lowering(site, Box(image, rows, cols, channels))
            if streamed:
                lower_vector.lower_chunk(streamed, Box(0, range(1), range(1), streamed.target.chunks[0]), channels)
        if streamed:
            self._steps_done[index + 1] = 1

    def _streamed_reader(self, index: int) -> Site | None:
        reader = self._flow.vector_reader(self._flow.chains[index])
        site = self._sites[reader.output] if reader and self._settings.streams else None
        return site if site and len(site.target.chunks) == 1 else None

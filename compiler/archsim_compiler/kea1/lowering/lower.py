"""Walks a segment's mappings, and has each chunk of each band lowered by its method."""

from collections.abc import Callable, Iterator
from itertools import islice, product
from typing import NamedTuple

from archsim.isa.kea1.fields import Space
from archsim_compiler.kea1.arrays import is_folded
from archsim_compiler.kea1.geometry import Box
from archsim_compiler.kea1.lowering import diagonal, dwu, folds, matmul, mxu, vector, vpu
from archsim_compiler.kea1.lowering.in_dram import Fetched, Home
from archsim_compiler.kea1.lowering.on_chip import Blocks, Frames
from archsim_compiler.kea1.lowering.site import Site
from archsim_compiler.kea1.lowering.tasks import Buffer, Job, Task, TaskList
from archsim_compiler.kea1.mapping.mappings import Chunk, MappedSegment, Mapping, Method
from archsim_compiler.kea1.mapping.order import visits


def _lower_on_mxu(site: Site, box: Box, chunk: Chunk) -> Iterator[list[Job]]:
    if is_folded(site.machine, site.kernel.sparsity):
        return folds.lower(site, box, chunk)
    return (matmul if chunk.method is Method.PRODUCT else mxu).lower(site, box, chunk)


_LOWERINGS: dict[Method, Callable[[Site, Box, Chunk], Iterator[list[Job]]]] = {
    Method.CONVOLUTION: _lower_on_mxu,
    Method.PRODUCT: _lower_on_mxu,
    Method.DIAGONALS: diagonal.lower,
    Method.VECTOR: vector.lower,
    Method.DEPTHWISE: dwu.lower_depthwise,
    Method.GLOBAL_POOL: dwu.lower_global_pool,
    Method.MAX_POOL: vpu.lower_max_pool,
    Method.ADD: vpu.lower_add,
}
"""Each yields the jobs of one task after another."""


class Lowered(NamedTuple):
    tasks: list[Task]
    endpoints: dict[str, Buffer]
    """The segment's inputs and outputs in DRAM."""

    def __str__(self) -> str:
        return "\n".join(map(str, self.tasks))


def lower(mapped: MappedSegment) -> Lowered:
    tasks = TaskList(mapped.machine)
    tensors = _Tensors(mapped, tasks)
    sites = {name: tensors.site(mapping) for name, mapping in mapped.mappings.items()}
    chains = [[sites[mapping.kernel.output] for mapping in chain] for chain in mapped.chains]
    streamed = {site.kernel.inputs[0]: site for site in sites.values() if site.mapping.inputs[0].streamed}
    for index, image, band in visits(mapped):
        chain = chains[index]
        for jobs in _lower_band(chain, image, band, streamed.get(chain[-1].kernel.output)):
            tasks.add(jobs)
    ends = {*mapped.segment.inputs, *mapped.segment.outputs}
    buffers = (home.buffer for name in mapped.segment.readers for home in tensors.homes(name))
    return Lowered(tasks.tasks, {buffer.name: buffer for buffer in buffers if buffer.name in ends})


def sample(mapped: MappedSegment, output: str) -> list[Task]:
    """A few of one kernel's tasks, where they are likely to be largest: the first tile of some corners of its loops."""
    tasks, mapping = TaskList(mapped.machine), mapped.mappings[output]
    site = _Tensors(mapped, tasks).site(mapping)
    chunk = mapping.chunks[0]
    for rows, cols in product(_corners(mapping.bands), _corners(mapping.columns)):
        lowered = _LOWERINGS[chunk.method](site, Box(0, rows, cols, chunk.channels), chunk)
        for jobs in islice(lowered, None if chunk.method is Method.VECTOR else 1):  # its one tile takes many tasks
            tasks.add(jobs)
    return tasks.tasks


def _corners(parts: tuple[range, ...]) -> list[range]:
    """The first, the last, and the longest of those nearest the middle."""
    used = [part for part in parts if part]
    middle = len(used) // 2
    return list(dict.fromkeys([used[0], max(used[middle:] + used[:middle], key=len), used[-1]]))


def _lower_band(chain: list[Site], image: int, band: int, streamed_reader: Site | None) -> Iterator[list[Job]]:
    head = chain[0].mapping
    for column, number in product(range(len(head.columns)), range(len(head.chunks))):
        for site in chain:
            rows, cols, chunk = site.mapping.bands[band], site.mapping.columns[column], site.mapping.chunks[number]
            if rows and cols:
                yield from _LOWERINGS[chunk.method](site, Box(image, rows, cols, chunk.channels), chunk)
        if streamed_reader:
            (outputs,) = streamed_reader.mapping.chunks
            yield from vector.lower_inputs(streamed_reader, outputs.channels, head.chunks[number].channels)


class _Tensors:
    """Where each tensor lies, on chip and in DRAM. Its producer and its readers get the same."""

    def __init__(self, mapped: MappedSegment, tasks: TaskList) -> None:
        self._mapped, self._tasks = mapped, tasks

    def site(self, mapping: Mapping) -> Site:
        kernel = mapping.kernel
        sources = [
            self._blocks(name) if read.on_chip else Fetched(self._tasks, self.homes(name)[0], mapping, read)
            for name, read in zip(kernel.inputs, mapping.inputs, strict=True)
        ]
        return Site(mapping, self._tasks, sources, self._blocks(kernel.output), self.homes(kernel.output))

    def homes(self, name: str) -> list[Home]:
        return self._tasks.once(("homes", name), lambda: self._new_homes(name))

    def _blocks(self, name: str) -> Blocks:
        layout = self._mapped.mappings[name].output
        kind = Frames if layout.framing else Blocks
        return self._tasks.once(("blocks", name), lambda: kind(self._tasks, layout))

    def _new_homes(self, name: str) -> list[Home]:
        """One for each input or output of the segment that it is. Else one if a kernel fetches it."""
        segment, read_back = self._mapped.segment, name in self._mapped.fetched
        tensor = segment.graph.tensors[name]
        ends = [name] if name in segment.inputs else [out for out, root in segment.outputs.items() if root == name]
        if ends or not read_back:
            return [Home(self._tasks, Buffer(Space.DRAM, tensor.nbytes, end), read_back) for end in ends]
        make_data = (lambda: tensor.value.tobytes()) if tensor.is_constant else None
        return [Home(self._tasks, Buffer(Space.DRAM, tensor.nbytes, name, make_data=make_data), read_back)]

"""Walks a segment's mappings, and has each chunk of each band lowered by its method."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

from archsim.isa.kea1.fields import Space
from archsim_compiler.kea1.geometry import Box
from archsim_compiler.kea1.lowering import diagonal, dwu, matmul, mxu, vector, vpu
from archsim_compiler.kea1.lowering.in_dram import Fetched, Home
from archsim_compiler.kea1.lowering.on_chip import Blocks, Frames
from archsim_compiler.kea1.lowering.site import Site
from archsim_compiler.kea1.lowering.tasks import Buffer, Job, Task, TaskList
from archsim_compiler.kea1.mapping.mappings import Chunk, MappedSegment, Method
from archsim_compiler.kea1.mapping.order import visits

_LOWERINGS: dict[Method, Callable[[Site, Box, Chunk], Iterator[list[Job]]]] = {
    Method.CONVOLUTION: mxu.lower,
    Method.PRODUCT: matmul.lower,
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
    homes, endpoints = _place_in_dram(mapped, tasks)
    sites = _sites(mapped, tasks, homes)
    chains = [[sites[mapping.kernel.output] for mapping in chain] for chain in mapped.chains]
    streamed = {site.kernel.inputs[0]: site for site in sites.values() if site.mapping.inputs[0].streamed}
    for index, image, band in visits(mapped):
        chain = chains[index]
        for jobs in _lower_band(chain, image, band, streamed.get(chain[-1].kernel.output)):
            tasks.add(jobs)
    return Lowered(tasks.tasks, endpoints)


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


def _place_in_dram(mapped: MappedSegment, tasks: TaskList) -> tuple[dict[str, list[Home]], dict[str, Buffer]]:
    """The copies of each tensor in DRAM, and those among them that are the segment's inputs and outputs."""
    segment = mapped.segment
    fetched = {
        name
        for mapping in mapped.mappings.values()
        for name, read in zip(mapping.kernel.inputs, mapping.inputs, strict=True)
        if not read.on_chip
    }
    homes: dict[str, list[Home]] = {}
    endpoints: dict[str, Buffer] = {}
    for name in segment.readers:
        tensor = segment.graph.tensors[name]
        names = [name] if name in segment.inputs else [out for out, root in segment.outputs.items() if root == name]
        buffers = [endpoints.setdefault(each, Buffer(Space.DRAM, tensor.nbytes, each)) for each in names]
        if name in fetched and not buffers:
            make_data = (lambda tensor=tensor: tensor.value.tobytes()) if tensor.is_constant else None
            buffers = [Buffer(Space.DRAM, tensor.nbytes, name, make_data=make_data)]
        homes[name] = [Home(tasks, buffer, read_back=name in fetched) for buffer in buffers]
    return homes, endpoints


def _sites(mapped: MappedSegment, tasks: TaskList, homes: dict[str, list[Home]]) -> dict[str, Site]:
    sites: dict[str, Site] = {}
    for output, mapping in mapped.mappings.items():
        kernel = mapping.kernel
        sources = tuple(
            sites[name].target if read.on_chip else Fetched(tasks, homes[name][0], mapping, read)
            for name, read in zip(kernel.inputs, mapping.inputs, strict=True)
        )
        target = Frames(tasks, mapping.output) if mapping.output.framing else Blocks(tasks, mapping.output)
        sites[output] = Site(mapping, tasks, sources, target, homes[output])
    return sites

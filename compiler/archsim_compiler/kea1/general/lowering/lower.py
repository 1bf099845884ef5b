"""Turns mapped kernels into tasks, a tile at a time and in their order. It decides nothing."""

from archsim.isa.kea1.fields import Space
from archsim_compiler.kea1.general.kernels import Copy, Depthwise, Lookup, PixelTotal, Product, Summing
from archsim_compiler.kea1.general.lowering import laps
from archsim_compiler.kea1.general.lowering.copies import lower_copy, lower_lookup
from archsim_compiler.kea1.general.lowering.homes import Homes, Operand
from archsim_compiler.kea1.general.lowering.loads import Loads
from archsim_compiler.kea1.general.lowering.passes import pass_jobs
from archsim_compiler.kea1.general.lowering.sums import Sums
from archsim_compiler.kea1.general.mapping.mappings import MappedSegment, Mapping
from archsim_compiler.kea1.general.views import Box, sizes_of
from archsim_compiler.kea1.lowering.tasks import Buffer, Job, Task, TaskList


def lower(mapped: MappedSegment) -> tuple[list[Task], dict[str, Buffer]]:
    """The tasks, and the segment's inputs and outputs in DRAM."""
    tasks, segment = TaskList(mapped.machine), mapped.segment
    homes, loads = Homes(tasks, mapped.layouts, segment.routes), Loads(tasks, mapped.load_bytes, segment.routes)
    for mapping, tiles, lap in mapped.order:
        first = len(tasks.tasks)
        homes.begin_step()
        loads.begin_step()
        for tile in tiles:
            _lower_tile(homes, loads, mapping, tile)
        if lap:
            laps.mark((job for task in tasks.tasks[first:] for job in task.jobs), lap)
    used = {array.name: buffer for array, buffer in homes.in_dram.items() if array.is_end}
    ends = (segment.graph.tensors[name] for name in (*segment.inputs, *segment.outputs))
    return tasks.tasks, {end.name: used.get(end.name) or Buffer(Space.DRAM, end.nbytes, end.name) for end in ends}


def _lower_tile(homes: Homes, loads: Loads, mapping: Mapping, tile: Box) -> None:
    match head := mapping.kernel.head:
        case Copy(is_preload=True):
            job = homes.preload(mapping.kernel, head.source, head.target, tile)
            job.after.clear()
            homes.tasks.add([job])
            homes.tasks.barrier = [*homes.tasks.barrier, job][-homes.tasks.machine.dma.engines :]
        case Copy():
            lower_copy(homes, mapping.kernel, head, tile)
        case Lookup():
            lower_lookup(homes, mapping.kernel, head, tile)
        case None:
            homes.tasks.add(pass_jobs(homes, loads, mapping, tile))
        case _:
            acc = Operand.new(Space.ACC, sizes_of(tile), head.sums.dtype)
            filling = _filling(Sums(homes, loads, mapping, tile, acc), head)
            homes.tasks.add([*filling, *pass_jobs(homes, loads, mapping, tile, acc)])


def _filling(sums: Sums, head: Summing) -> list[Job]:
    match head:
        case Depthwise():
            return list(sums.of_channels(head))
        case PixelTotal():
            return list(sums.of_pixels(head))
        case Product(window=window):
            return list(sums.of_windows(head, window) if window else sums.of_rows(head))

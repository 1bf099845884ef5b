"""How many instructions a mapping takes, worked out without lowering it."""

from collections import Counter
from itertools import product

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.arithmetic import ceil_div
from archsim.isa.kea1.op import Unit
from archsim_compiler.kea1.arrays import is_folded
from archsim_compiler.kea1.geometry import round_up, tile_shape
from archsim_compiler.kea1.mapping import unit_costs
from archsim_compiler.kea1.mapping.mappings import Chunk, MappedSegment, Mapping, Method
from archsim_compiler.kea1.mapping.unit_costs import GROUP


def least_instructions(mapped: MappedSegment) -> int:
    """The arithmetic, and the loads that no schedule can avoid. Copies, spills and semaphores come on top."""
    return sum(_least_of(mapping, mapped.machine) for mapping in mapped.mappings.values())


def tiles_of(mapping: Mapping, chunk: Chunk) -> Counter[tuple[int, int]]:
    """How many tiles one chunk has over all images, by the rows and columns of the largest in their box."""
    found = Counter[tuple[int, int]]()
    heights, widths = (Counter(len(part) for part in parts if part) for parts in (mapping.bands, mapping.columns))
    for (rows, bands), (cols, columns) in product(heights.items(), widths.items()):
        most_rows, most_cols = tile_shape(rows, cols, mapping.output.gap, chunk.tile_pixels)
        down, across = ceil_div(rows, most_rows), 1 if chunk.method is Method.MAX_POOL else ceil_div(cols, most_cols)
        boxes = mapping.kernel.result.batch * bands * columns
        found[ceil_div(rows, down), ceil_div(cols, across)] += boxes * down * across
    return found


def _least_of(mapping: Mapping, machine: Kea1) -> int:
    kernel = mapping.kernel
    boxes = kernel.result.batch * sum(map(bool, mapping.bands)) * sum(map(bool, mapping.columns))
    count = sum(boxes * len(read.chunks) for read in mapping.inputs[:1] if not read.on_chip and kernel.groups == 1)
    alike = Counter(chunk._replace(channels=range(len(chunk.channels))) for chunk in mapping.chunks)
    for chunk, chunks in alike.items():
        count += chunks * tiles_of(mapping, chunk).total() * _least_a_tile(mapping, chunk, machine)
    return count


def _least_a_tile(mapping: Mapping, chunk: Chunk, machine: Kea1) -> int:
    """With one instruction of the VPU, which writes the tile."""
    kernel, read = mapping.kernel, mapping.inputs[0]
    if chunk.method.unit is Unit.MXU and is_folded(machine, kernel.sparsity):
        return (len(read.chunks) if kernel.groups == 1 else 1) + 1
    if chunk.method.unit is Unit.MXU:
        if kernel.groups > 1:
            passes = unit_costs.fewest_passes(kernel, kernel.source.channels // kernel.groups, machine)
        else:
            passes = sum(
                unit_costs.passes(kernel, len(inputs), read.pixel_elements(inputs), taps_a_run, machine)
                for inputs, taps_a_run in zip(read.chunks, read.taps_a_run, strict=True)
            )
        passes *= kernel.planes * ceil_div(len(chunk.channels), machine.mxu.cols)
        width = round_up(len(chunk.channels), machine.granule)
        weights = mapping.weight_type.nbytes(kernel.taps * kernel.source.channels // kernel.groups * width)
        largest_load = max(mapping.load_bytes, width * machine.mxu.rows)
        reloads = max(weights - machine.spm_w.size, 0) // largest_load
        return 2 * passes + reloads + 1
    match chunk.method:
        case Method.DIAGONALS:
            lanes = machine.dwu.lanes
            return sum(len(unit_costs.diagonal_offsets(read.pixel_bytes(inputs), lanes)) for inputs in read.chunks) + 1
        case Method.VECTOR:
            return ceil_div(kernel.source.channels, GROUP) + 1
        case Method.DEPTHWISE:
            return unit_costs.dwconvs(kernel, chunk.dwconv_side) + 1
        case Method.GLOBAL_POOL:
            return ceil_div(kernel.source.height * kernel.source.width, chunk.dwconv_side**2) + 1
    return 1

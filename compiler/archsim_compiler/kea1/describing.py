"""Each kernel's mapping, as the reports show it."""

from collections import Counter
from collections.abc import Iterator
from math import prod

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.arithmetic import ceil_div
from archsim.isa.kea1.op import Unit
from archsim.isa.program import LayerMapping
from archsim.workloads.dtypes import DType
from archsim_compiler.kea1 import wording
from archsim_compiler.kea1.kernels import Kernel, Kind, Segment
from archsim_compiler.kea1.mapping.counts import tiles_of
from archsim_compiler.kea1.mapping.mappings import Mapping
from archsim_compiler.kea1.scheduling.movements import movements
from archsim_compiler.kea1.search import Trial


def described(matched: Segment, trial: Trial) -> Iterator[tuple[int, LayerMapping]]:
    """By layer. `matched` has the kernels as they were before any was folded."""
    fusion, mapped = trial.candidate.fusion, trial.candidate.mapped
    moved = movements(trial.schedules, mapped.machine)
    for run in mapped.runs:
        members = [mapping for index in run for mapping in mapped.chains[index]]
        for place, mapping in enumerate(members):
            kernel, way = matched.producer[mapping.kernel.name], fusion.ways.get(mapping.kernel.name)
            keeps_input = any(read.on_chip for read in mapping.inputs)
            mapping_row = LayerMapping(
                _tiles(mapping, way.fold if way else 1),
                _order(mapping),
                wording.fused(place, len(members)) if not way else None,
                moved.on_chip(kernel.layer, keeps_input, keeps_output=bool(fusion.chip_readers[kernel.name])),
                *wording.highest(_floors(kernel, mapping, mapped.machine)),
                forecast_cycles=round(way.cycles) if way else None,
            )
            yield kernel.layer, mapping_row


def _tiles(mapping: Mapping, fold: int) -> str:
    """Rows by columns by channels."""
    phrases = []
    for unit in dict.fromkeys(chunk.method.unit for chunk in mapping.chunks):
        own = [chunk for chunk in mapping.chunks if chunk.method.unit is unit]
        alike = Counter(chunk._replace(channels=range(len(chunk.channels))) for chunk in own)
        count = sum(chunks * tiles_of(mapping, chunk).total() for chunk, chunks in alike.items())
        largest = *max(tiles_of(mapping, own[0]), key=prod), len(own[0].channels)
        phrases.append(wording.tiles(count, largest, unit.name))
    if fold > 1:
        phrases.append(f"{fold} pixels as one")
    if mapping.inputs[0].in_strips:
        phrases.append("from strips")
    return ", ".join(phrases)


def _order(mapping: Mapping) -> str:
    first, images = mapping.chunks[0], mapping.kernel.result.batch
    bands, columns = (sum(map(bool, parts)) for parts in (mapping.bands, mapping.columns))
    counts = {"images": images, "bands": bands, "columns": columns, "chunks": len(mapping.chunks)}
    counts["tiles"] = ceil_div(tiles_of(mapping, first).total(), images * bands * columns)
    if not first.method.keeps_channels and mapping.kernel.groups == 1:
        counts["input chunks"] = len(mapping.inputs[0].chunks)
    return wording.loops(counts)


def _floors(kernel: Kernel, mapping: Mapping, machine: Kea1) -> dict[str, float]:
    source, result = kernel.source, kernel.result
    outputs = result.pixels * result.channels
    terms, (kept, block) = kernel.taps * source.channels // kernel.groups, kernel.sparsity
    floors = {"VPU": outputs * (kernel.taps if kernel.kind is Kind.MAX_POOL else 1) / machine.vpu.lanes}
    speedup = machine.mxu.int4_speedup if mapping.inputs[0].dtype is DType.INT4 else 1
    units = dict.fromkeys(chunk.method.unit.name for chunk in mapping.chunks if chunk.method.unit is not Unit.VPU)
    if units:
        peak = speedup * sum(machine.roofs.macs_per_cycle[unit] for unit in units)
        floors["+".join(units)] = outputs * terms * kept / block / peak

    weights = kernel.sparsity.stored_bytes(terms, result.channels, mapping.weight_type.bits)
    least_read = source.nbytes if kernel.kind is Kind.GLOBAL_POOL else _least_read(kernel)
    sizes = [least_read, weights * result.batch if kernel.kind is Kind.PRODUCT else least_read]
    moved = sum(size for size, read in zip(sizes, mapping.inputs, strict=False) if not read.on_chip)
    moved += result.nbytes if mapping.output.leaves_chip else 0
    if kernel.kind is Kind.CONVOLUTION:
        moved += weights
    return floors | {"DRAM": moved / machine.roofs.dram_bytes_per_cycle}


def _least_read(kernel: Kernel) -> int:
    """A stride may step over part of the input."""
    source, result = kernel.source, kernel.result
    axes = (kernel.down, result.height, source.height), (kernel.across, result.width, source.width)
    return source.batch * source.pixel_bytes * prod(axis.count_read(outputs, size) for axis, outputs, size in axes)

"""Each layer's mapping, as the reports show it. A layer may be several kernels, such as the bands of attention."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from math import prod

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.arithmetic import ceil_div
from archsim.isa.program import LayerMapping
from archsim.plan import Layer
from archsim_compiler.kea1 import wording
from archsim_compiler.kea1.general.kernels import Depthwise, Kernel, Lookup, PixelTotal, Product, Weights
from archsim_compiler.kea1.general.mapping.mappings import MappedSegment, Mapping
from archsim_compiler.kea1.general.views import Array, View, sizes_of
from archsim_compiler.kea1.scheduling.movements import movements
from archsim_compiler.kea1.scheduling.schedule import Schedule

_UNITS: dict[type, str] = {Product: "MXU", Depthwise: "DWU", PixelTotal: "DWU", Lookup: "DMA"}


def described(
    mapped: MappedSegment, schedules: Sequence[Schedule], layers: Sequence[Layer]
) -> Iterator[tuple[int, LayerMapping]]:
    """By layer."""
    by_layer: dict[int, list[Mapping]] = defaultdict(list)
    for mapping in dict.fromkeys(step.mapping for step in mapped.order):
        by_layer[mapping.kernel.layer].append(mapping)
    moved = movements(schedules, mapped.machine)
    for run in _runs(mapped):
        for place, layer in enumerate(run):
            kernels = [mapping.kernel for mapping in by_layer[layer]]
            keeps_input = any(not mapped.layouts[view.array].in_dram for each in kernels for view in each.sources)
            keeps_output = any(not mapped.layouts[view.array].in_dram for each in kernels for view in each.targets)
            mapping_row = LayerMapping(
                *_tiles_and_order(by_layer[layer]),
                wording.fused(place, len(run)),
                moved.on_chip(layer, keeps_input, keeps_output),
                *wording.highest(_floors(kernels, layers[layer].macs or 0, mapped)),
            )
            yield layer, mapping_row


def _runs(mapped: MappedSegment) -> Iterator[list[int]]:
    """The layers whose steps take turns."""
    layers = [step.mapping.kernel.layer for step in mapped.order]
    last_step = {layer: index for index, layer in enumerate(layers)}
    start = end = 0
    for index, layer in enumerate(layers):
        end = max(end, last_step[layer])
        if index == end:
            yield sorted(set(layers[start : end + 1]))
            start = end + 1


def _tiles_and_order(mappings: list[Mapping]) -> tuple[str, str]:
    """The order is that of the kernel with most work."""
    main = max(mappings, key=lambda each: (each.sum_cycles, prod(each.kernel.shape)))
    count = sum(len(step) for each in mappings for step in each.steps)
    largest = max((sizes_of(step[0]) for step in main.steps), key=prod)
    counts = {"kernels": len(mappings), "steps": len(main.steps), "tiles": max(map(len, main.steps))}
    if isinstance(head := main.kernel.head, Product) and main.depth:
        counts["input chunks"] = ceil_div(head.source.shape[-1], main.depth)
    return wording.tiles(count, largest, _UNITS.get(type(head), "VPU")), wording.loops(counts)


def _floors(kernels: list[Kernel], macs: int, mapped: MappedSegment) -> dict[str, float]:
    machine, floors = mapped.machine, defaultdict[str, float](float)
    for kernel in kernels:
        if isinstance(kernel.head, Product | Depthwise):
            floors[_UNITS[type(kernel.head)]] += _sum_cycles(kernel, kernel.head, macs, machine)
        passes = sum(each.result.shape[-1] == kernel.shape[-1] for each in kernel.passes)
        floors["VPU"] += passes * prod(kernel.shape) / machine.vpu.lanes
    floors["DRAM"] = _least_bytes(kernels, mapped) / machine.roofs.dram_bytes_per_cycle
    return floors


def _sum_cycles(kernel: Kernel, head: Product | Depthwise, most_macs: int, machine: Kea1) -> float:
    """Scores that a mask hides are no part of the kernel, and nor are the weights that sparsity leaves out."""
    rate = machine.mxu.rates.get(head.source.dtype.value, max(machine.mxu.rates.values()))
    if isinstance(head, Depthwise):
        return prod(kernel.shape) * head.window.taps / (machine.dwu.lanes * machine.dwu.macs_per_lane * rate)
    kept, block = head.formats.pattern
    return min(prod(kernel.shape) * head.terms * kept / block, most_macs) / (machine.mxu.cells * rate)


def _least_bytes(kernels: list[Kernel], mapped: MappedSegment) -> int:
    """Of the weights, and of the activations in DRAM. What comes by another route does not cross the port."""
    routes, elements, weights = mapped.segment.routes, Counter[Array](), {}
    for kernel in kernels:
        head = kernel.head
        if isinstance(head, Product) and isinstance(head.weights, Weights) and head.weights.codes.name not in routes:
            weights[head.weights.codes.name] = head.weights.nbytes
        for view in (*kernel.sources, *kernel.targets):
            is_table = isinstance(head, Lookup) and view is head.table
            if mapped.layouts[view.array].in_dram and not (
                is_table or view.array.constant or view.array.name in routes
            ):
                elements[view.array] += _elements_read(kernel, view)
    return sum(weights.values()) + sum(array.dtype.nbytes(min(count, array.size)) for array, count in elements.items())


def _elements_read(kernel: Kernel, view: View) -> int:
    """A broadcast reads its elements once, and a window's stride may step over some."""
    sizes = [size if stride else 1 for size, stride in zip(view.shape, view.strides, strict=True)]
    head = kernel.head
    if isinstance(head, Product | Depthwise) and head.window and view is head.source:
        for axis, window in enumerate(head.window, start=1):
            sizes[axis] = min(sizes[axis], window.count_read(kernel.shape[axis], view.shape[axis]))
    return prod(sizes)

"""Depthwise convolutions, average pools and row-times-matrix products on the DWU."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.isa.kea1 import costs
from archsim.isa.kea1 import table as isa
from archsim.isa.kea1.costs import ceil_div
from archsim.isa.kea1.fields import Space
from archsim_compiler.kea1 import lower_mxu, moves
from archsim_compiler.kea1.geometry import Box, chunks, round_up, split, tiles
from archsim_compiler.kea1.layers import Kind, Layer
from archsim_compiler.kea1.on_chip import Blocks
from archsim_compiler.kea1.site import Site
from archsim_compiler.kea1.tasks import Access, Buffer, Draft, whole

_SMALL, _LARGE = isa.DWCONV_KERNELS
_MOST_SIDE = isa.DWCONV.field["out_h"].range[-1]
GROUP = 2 * _SMALL
"""Inputs that one DWCONV adds into a vector product: the two kernel rows that a stride of 2 steps over."""


def _dwconv(
    kernel: int, a: moves.Place, w: moves.Place, acc: Buffer, accumulate: bool, **shape: int
) -> Draft:
    defaults = {"out_h": 1, "out_w": 1, "stride": 0}
    places = {"a_addr": a, "w_addr": w, "acc_addr": (acc, 0)}
    return isa.DWCONV, defaults | places | shape | {"kernel": kernel == _LARGE, "acc_mode": accumulate}


def dwconv_cycles(kernel: int, pixels: int, channels: int, machine: Kea1) -> int:
    shape = {"out_h": 1, "out_w": pixels, "channels": channels, "kernel": kernel == _LARGE}
    return costs.OCCUPANCY[isa.DWCONV](shape, machine)


def sub_kernels(layer: Layer) -> tuple[int, int]:
    """The kernel size that covers the layer's with the fewest taps, and how many of it that takes."""
    sides = layer.down.kernel, layer.across.kernel
    covers = {
        size: ceil_div(sides[0], size) * ceil_div(sides[1], size)
        for size in isa.DWCONV_KERNELS
        if size <= min(sides)
    }
    return min(covers.items(), key=lambda cover: cover[0] ** 2 * cover[1])


def preferred_kind(layer: Layer, machine: Kea1) -> Kind:
    """Move a dense layer to the DWU where that can do it, and faster."""
    if layer.kind is not Kind.DENSE:
        return layer.kind
    down, across, inputs, outputs = layer.down, layer.across, layer.source.channels, layer.result.channels
    mxu, pixels = machine.mxu, layer.result.pixels
    fits = machine.granule * _LARGE**2 <= machine.spm_w.size // 2
    if layer.multiplier == 1 and down.stride == across.stride in isa.DWCONV_STRIDES and fits:
        if down.dilation == across.dilation == 1 and min(down.kernel, across.kernel) >= _SMALL:
            kernel, count = sub_kernels(layer)
            passes = layer.taps * ceil_div(outputs, mxu.cols) * ceil_div(min(outputs, mxu.cols), mxu.rows)
            if count * dwconv_cycles(kernel, pixels, outputs, machine) <= 2 * passes * (
                pixels + mxu.setup_cycles
            ):
                return Kind.DEPTHWISE
    elif not layer.multiplier and layer.is_pointwise and pixels == 1:
        lanes, groups = machine.dwu.lanes, ceil_div(inputs, GROUP)
        passes = ceil_div(inputs, mxu.rows) * ceil_div(outputs, mxu.cols)
        on_dwu = groups * (
            dwconv_cycles(_SMALL, ceil_div(outputs, lanes), lanes, machine)
            + 2 * _SMALL**2 * lanes.bit_length()
        )
        roomy = lanes * 128 <= min(machine.spm_a.size, machine.spm_w.size, 16 * machine.acc_words)
        if (
            roomy
            and lanes <= machine.dwu.max_channels
            and on_dwu < passes * lower_mxu.pass_cycles(1, mxu.rows, machine)
        ):
            return Kind.VECTOR
    return Kind.DENSE


def tile_pixels(width: int, tile_words: int, machine: Kea1) -> int:
    return min(tile_words // round_up(width, machine.granule), _MOST_SIDE)


def _offsets(taps: int, size: int) -> list[tuple[int, int]]:
    """Where each sub-kernel starts, and how many of its taps the one before has done. The last slides back."""
    return [(min(first, taps - size), max(first + size - taps, 0)) for first in range(0, taps, size)]


def lower_depthwise(site: Site, box: Box) -> None:
    layer, channels, width = site.layer, box.channels, site.target.pixel_bytes(box.channels)
    kernel, _ = sub_kernels(layer)
    parts = list(product(_offsets(layer.down.kernel, kernel), _offsets(layer.across.kernel, kernel)))
    part_bytes, records_size = kernel * kernel * width, site.record_bytes(channels)

    def weights(group: range) -> bytes:
        taps = layer.weights[:, channels.start : channels.stop].reshape(
            layer.down.kernel, layer.across.kernel, -1
        )
        kernels = np.zeros((len(group), kernel, kernel, width), np.int8)
        for part, ((i, done_i), (j, done_j)) in zip(kernels, parts[group.start : group.stop], strict=True):
            part[done_i:, done_j:, : len(channels)] = taps[i + done_i : i + kernel, j + done_j : j + kernel]
        return site.records(channels) + kernels.tobytes()

    def blob(group: range) -> Buffer:
        size = records_size + len(group) * part_bytes
        return moves.constant(site.tasks, layer, Space.SPM_W, size, lambda: weights(group))

    groups = split(range(len(parts)), site.blob_bytes // part_bytes)
    blobs = site.tasks.once((site, channels), lambda: [blob(group) for group in groups])
    view = site.window(box, channels)
    for tile in tiles(box, 0, tile_pixels(width, site.tile_words, site.machine)):
        acc = Buffer(Space.ACC, len(tile.rows) * len(tile.cols) * width, high=True)
        _, rows, cols, _ = site.input_box(tile, channels)
        shape = {
            "out_h": len(tile.rows),
            "out_w": len(tile.cols),
            "channels": width,
            "stride": layer.down.stride - 1,
        }
        shape |= {"a_row_stride": view.row_stride, "a_pix_stride": view.pixel_stride}
        jobs = []
        for group, kernels in zip(groups, blobs, strict=True):
            drafts = []
            for index in group:
                (i, _), (j, _) = parts[index]
                taps_at = kernels, records_size + (index - group.start) * part_bytes
                drafts.append(
                    _dwconv(kernel, view.at(rows.start + i, cols.start + j), taps_at, acc, index > 0, **shape)
                )
            jobs.append(
                site.tasks.job(layer, drafts, [view.access(rows, cols), whole(kernels)], [whole(acc)])
            )
        site.tasks.add([*jobs, *site.drain(tile, acc, width, (blobs[-1], 0))])


def lower_global_pool(site: Site, box: Box) -> None:
    """Sum into ACC and requantise once, because VPOOL and a rescale would round twice."""
    layer, source, channels = site.layer, site.sources[0], box.channels
    width, most = site.target.pixel_bytes(channels), _LARGE**2
    if 2 * most * width > site.blob_bytes:
        most = _SMALL**2
    # Zeros and then ones, so that a kernel can start where it has just as many ones as are wanted.
    mask = site.tasks.once(
        ("ones", width, most),
        lambda: moves.constant(
            site.tasks,
            layer,
            Space.SPM_W,
            2 * most * width,
            lambda: bytes(most * width) + b"\1" * most * width,
        ),
    )
    records = site.tasks.once(
        (site, channels),
        lambda: moves.constant(
            site.tasks, layer, Space.SPM_W, site.record_bytes(channels), lambda: site.records(channels)
        ),
    )
    image = Box(box.image, range(layer.source.height), range(layer.source.width), channels)
    parts = (
        [piece.box for piece in source.pieces(image)]
        if isinstance(source, Blocks)
        else tiles(image, 0, site.piece_bytes // width)
    )
    acc, jobs = Buffer(Space.ACC, width, high=True), []
    for part in parts:
        read = source.window(layer, part).access(part.rows, part.cols)
        drafts = []
        for kernel, first, ones, step in _pixel_runs(len(part.rows) * len(part.cols), most):
            strides = {"a_row_stride": kernel * step * width, "a_pix_stride": step * width}
            places = (read.buffer, read.low + first * width), (mask, (most + ones - kernel**2) * width)
            drafts.append(_dwconv(kernel, *places, acc, bool(jobs or drafts), channels=width, **strides))
        jobs.append(site.tasks.job(layer, drafts, [read, whole(mask)], [whole(acc)]))
    site.tasks.add([*jobs, *site.drain(box, acc, width, (records, 0))])


def _pixel_runs(pixels: int, most_taps: int) -> Iterator[tuple[int, int, int, int]]:
    """DWCONVs that sum adjacent pixels: kernel size, first pixel, taps that count, and pixels between taps."""
    sizes = [size for size in isa.DWCONV_KERNELS if size**2 <= min(pixels, most_taps)]
    if not sizes:
        return ((_SMALL, pixel, 1, 0) for pixel in range(pixels))
    size = max(sizes)
    return ((size, first, size**2 - done, 1) for first, done in _offsets(pixels, size**2))


def lower_vector(site: Site, box: Box, inputs: range) -> None:
    """Add a chunk of inputs into a chunk of outputs, whose ACC tile stays open until the last.

    Roles are swapped: the weights are the image, in SPM_A, and the inputs are the kernel, in SPM_W.
    """
    layer, tasks, lanes, outputs = site.layer, site.tasks, site.machine.dwu.lanes, box.channels
    words = round_up(len(outputs), lanes)
    acc = tasks.once((site, "acc", outputs), lambda: Buffer(Space.ACC, words, high=True))
    shape = {
        "out_h": words // lanes,
        "channels": lanes,
        "stride": 1,
        "a_row_stride": _SMALL * lanes,
        "a_pix_stride": lanes,
    }
    for part in chunks(len(inputs), GROUP * max(site.blob_bytes // (_SMALL**2 * lanes), 1)):
        kernels = tasks.once((site, inputs, part), lambda: _spread_inputs(site, box, inputs, part))  # noqa: B023
        for groups in split(range(ceil_div(len(part), GROUP)), site.piece_bytes // (GROUP * words)):
            terms = inputs[part.start : part.stop][groups.start * GROUP : groups.stop * GROUP]
            weights = _vector_weights(site, terms, outputs, words)
            drafts = [
                _dwconv(
                    _SMALL, (weights, (group - groups.start) * GROUP * words), (kernels, group * _SMALL**2 * lanes),
                    acc, terms.start > 0 or group > groups.start, **shape,
                )
                for group in groups
            ]  # fmt: skip
            jobs = [tasks.job(layer, drafts, [whole(weights), whole(kernels)], [whole(acc)])]
            if terms.stop == layer.source.channels:
                records = moves.constant(
                    tasks, layer, Space.SPM_W, site.record_bytes(outputs), lambda: site.records(outputs)
                )
                jobs += site.drain(box, acc, words, (records, 0))
            tasks.add(jobs)


def _vector_weights(site: Site, terms: range, outputs: range, words: int) -> Buffer:
    """As [group][lanes' worth of outputs][input in the group][lane], and a tail for the last zero taps."""
    lanes, rows = site.machine.dwu.lanes, round_up(len(terms), GROUP)

    def data() -> bytes:
        matrix = np.zeros((rows, words), np.int8)
        matrix[: len(terms), : len(outputs)] = site.layer.weights[
            0, terms.start : terms.stop, outputs.start : outputs.stop
        ]
        return matrix.reshape(-1, GROUP, words // lanes, lanes).swapaxes(1, 2).tobytes() + bytes(
            _SMALL * lanes
        )

    return moves.constant(site.tasks, site.layer, Space.SPM_A, rows * words + _SMALL * lanes, data)


def _spread_inputs(site: Site, box: Box, inputs: range, part: range) -> Buffer:
    """A kernel for each group of inputs: every input repeated over all lanes, and then zero taps."""
    lanes, taps = site.machine.dwu.lanes, _SMALL**2
    groups = ceil_div(len(part), GROUP)
    kernels = Buffer(Space.SPM_W, groups * taps * lanes)
    source, offset = site.window(box, inputs).at(0, 0)
    drafts = moves.fill((kernels, 0), 0, kernels.size)
    for tap in range(min(GROUP, len(part))):
        repeat = ceil_div(len(part) - tap, GROUP), GROUP, taps * lanes
        drafts += moves.copy((source, offset + part.start + tap), (kernels, tap * lanes), 1, repeat)
    for done in (1 << bit for bit in range((lanes - 1).bit_length())):
        drafts += moves.copy(
            (kernels, 0), (kernels, done), min(done, lanes - done), (groups * taps - _SMALL, lanes, lanes)
        )
    read = Access(source, offset + part.start, offset + part.stop)
    site.tasks.add([site.tasks.job(site.layer, drafts, [read], [whole(kernels)])])
    return kernels

"""One row times a matrix, on the DWU, where the MXU would load a tile of weights for every row it multiplies."""

from functools import partial

import numpy as np

from archsim.isa.kea1.arithmetic import ceil_div
from archsim.isa.kea1.fields import Space
from archsim_compiler.kea1.geometry import Box, chunks, round_up, split
from archsim_compiler.kea1.lowering import moves
from archsim_compiler.kea1.lowering.dwconv import SMALL, dwconv
from archsim_compiler.kea1.lowering.site import Site
from archsim_compiler.kea1.lowering.tasks import Access, Buffer, whole

GROUP = 2 * SMALL
"""Inputs that one DWCONV adds into a vector product: the two kernel rows that a stride of 2 steps over."""


def lower(site: Site, box: Box) -> None:
    for inputs in site.sources[0].chunks:
        lower_chunk(site, box, inputs)


def lower_chunk(site: Site, box: Box, inputs: range) -> None:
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
        "a_row_stride": SMALL * lanes,
        "a_pix_stride": lanes,
    }
    for part in chunks(len(inputs), GROUP * max(site.blob_bytes // (SMALL**2 * lanes), 1)):
        kernels = tasks.once((site, inputs, part), partial(_spread_inputs, site, box, inputs, part))
        for groups in split(range(ceil_div(len(part), GROUP)), site.piece_bytes // (GROUP * words)):
            terms = inputs[part.start : part.stop][groups.start * GROUP : groups.stop * GROUP]
            weights = _vector_weights(site, terms, outputs, words)
            drafts = [
                dwconv(
                    SMALL, (weights, (group - groups.start) * GROUP * words), (kernels, group * SMALL**2 * lanes),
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
        return matrix.reshape(-1, GROUP, words // lanes, lanes).swapaxes(1, 2).tobytes() + bytes(SMALL * lanes)

    return moves.constant(site.tasks, site.layer, Space.SPM_A, rows * words + SMALL * lanes, data)


def _spread_inputs(site: Site, box: Box, inputs: range, part: range) -> Buffer:
    """A kernel for each group of inputs: every input repeated over all lanes, and then zero taps."""
    lanes, taps = site.machine.dwu.lanes, SMALL**2
    groups = ceil_div(len(part), GROUP)
    kernels = Buffer(Space.SPM_W, groups * taps * lanes)
    source, offset = site.window(box, inputs).at(0, 0)
    drafts = moves.fill((kernels, 0), 0, kernels.size)
    for tap in range(min(GROUP, len(part))):
        repeat = ceil_div(len(part) - tap, GROUP), GROUP, taps * lanes
        drafts += moves.copy((source, offset + part.start + tap), (kernels, tap * lanes), 1, repeat)
    for done in (1 << bit for bit in range((lanes - 1).bit_length())):
        drafts += moves.copy(
            (kernels, 0), (kernels, done), min(done, lanes - done), (groups * taps - SMALL, lanes, lanes)
        )
    read = Access(source, offset + part.start, offset + part.stop)
    site.tasks.add([site.tasks.job(site.layer, drafts, [read], [whole(kernels)])])
    return kernels

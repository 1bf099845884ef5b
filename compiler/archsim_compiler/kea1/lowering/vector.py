"""One row times a matrix, on the DWU, where the MXU would load a tile of weights for every row it multiplies.

Roles are swapped: the weights are the DWU's image, in SPM_A, and the inputs are its filters, in SPM_W.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from archsim.isa.kea1.arithmetic import ceil_div
from archsim.isa.kea1.fields import Space
from archsim_compiler.kea1.geometry import Box, chunks, round_up, split
from archsim_compiler.kea1.lowering import moves
from archsim_compiler.kea1.lowering.dwconv import dwconv
from archsim_compiler.kea1.lowering.site import Site
from archsim_compiler.kea1.lowering.tasks import Access, Buffer, Job, whole
from archsim_compiler.kea1.mapping.mappings import Chunk
from archsim_compiler.kea1.mapping.unit_costs import GROUP, SMALL


def lower(site: Site, box: Box, chunk: Chunk) -> Iterator[list[Job]]:
    for inputs in site.read.chunks:
        yield from lower_inputs(site, chunk.channels, inputs)


def lower_inputs(site: Site, outputs: range, inputs: range) -> Iterator[list[Job]]:
    """Add a chunk of inputs into a chunk of outputs, whose ACC tile stays open until the last."""
    kernel, tasks, lanes = site.kernel, site.tasks, site.machine.dwu.lanes
    box, words = Box(0, range(1), range(1), outputs), round_up(len(outputs), lanes)
    acc = tasks.once((site, "acc", outputs), lambda: Buffer(Space.ACC, words, high=True))
    shape = {"out_h": words // lanes, "channels": lanes}
    shape |= {"stride": 1, "a_row_stride": SMALL * lanes, "a_pix_stride": lanes}
    for part in chunks(inputs, site.mapping.spread_inputs):
        filters = tasks.once((site, inputs, part), partial(_spread_inputs, site, box, inputs, part))
        for groups in split(range(ceil_div(len(part), GROUP)), site.mapping.load_bytes // (GROUP * words)):
            terms = part[groups.start * GROUP : groups.stop * GROUP]
            weights = _weights(site, terms, outputs, words)
            drafts = []
            for number, group in enumerate(groups):
                image, spread = (weights, number * GROUP * words), (filters, group * SMALL**2 * lanes)
                drafts.append(dwconv(SMALL, image, spread, acc, terms.start > 0 or number > 0, **shape))
            jobs = [tasks.job(kernel, drafts, [whole(weights), whole(filters)], [whole(acc)])]
            if terms.stop == kernel.source.channels:
                jobs += site.drain(box, acc, words, (site.load_records(outputs), 0))
            yield jobs


def _weights(site: Site, terms: range, outputs: range, words: int) -> Buffer:
    """As [group][lanes' worth of outputs][input in the group][lane], and a tail for the last zero taps."""
    lanes, rows = site.machine.dwu.lanes, round_up(len(terms), GROUP)

    def data() -> bytes:
        values = site.kernel.weights[0, terms.start : terms.stop, outputs.start : outputs.stop]
        matrix = np.zeros((rows, words), np.int8)
        matrix[: len(terms), : len(outputs)] = values
        return matrix.reshape(-1, GROUP, words // lanes, lanes).swapaxes(1, 2).tobytes() + bytes(SMALL * lanes)

    return moves.constant(site.tasks, site.kernel, Space.SPM_A, rows * words + SMALL * lanes, data)


def _spread_inputs(site: Site, box: Box, inputs: range, part: range) -> Buffer:
    """A filter for each group of inputs: every input repeated over all lanes, and then zero taps."""
    lanes, taps, groups = site.machine.dwu.lanes, SMALL**2, ceil_div(len(part), GROUP)
    filters = Buffer(Space.SPM_W, groups * taps * lanes)
    source, offset = site.window(box, inputs).at(0, 0)
    first = offset + part.start - inputs.start
    drafts = moves.fill((filters, 0), 0, filters.size)
    for tap in range(min(GROUP, len(part))):  # into lane 0
        every_group = moves.Repeat(ceil_div(len(part) - tap, GROUP), GROUP, taps * lanes)
        drafts += moves.copy((source, first + tap), (filters, tap * lanes), 1, every_group)
    every_tap, filled = moves.Repeat(groups * taps - SMALL, lanes, lanes), 1
    while filled < lanes:  # and from there by doubling
        drafts += moves.copy((filters, 0), (filters, filled), min(filled, lanes - filled), every_tap)
        filled *= 2
    site.tasks.add([site.tasks.job(site.kernel, drafts, [Access(source, first, first + len(part))], [whole(filters)])])
    return filters

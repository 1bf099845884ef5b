"""Adds and max pools, which go from SPM_A to SPM_A on the VPU."""

from collections.abc import Iterator
from functools import partial

from archsim.isa.kea1.fields import Space
from archsim.units import instruction_set as isa
from archsim_compiler.kea1.geometry import Box, ranges, split, tiles
from archsim_compiler.kea1.lowering import moves
from archsim_compiler.kea1.lowering.on_chip import Blocks, Piece
from archsim_compiler.kea1.lowering.site import Site
from archsim_compiler.kea1.lowering.tasks import Access, Draft, Job, whole
from archsim_compiler.kea1.mapping.mappings import Chunk

_MOST_SIDE = isa.VPOOL.field["out_h"].range[-1]


def lower_add(site: Site, box: Box, chunk: Chunk) -> Iterator[list[Job]]:
    """VADD works on flat runs, so the box is cut wherever an operand's blocks end."""
    kernel, width = site.kernel, site.width(box.channels)
    record = site.tasks.once(
        site, lambda: moves.constant(site.tasks, kernel, Space.SPM_W, isa.ADD_RECORD_BYTES, lambda: kernel.records)
    )

    def vadd(part: Box, piece: Piece) -> tuple[list[Draft], list[Access]]:
        _, rows, cols, _ = piece.box
        a, b = (source.window(kernel, part) for source in site.sources)
        flat = all(view.row_stride == len(cols) * width for view in (a, b, piece.view))
        drafts: list[Draft] = []
        for run in split(rows, len(rows) if flat else 1):
            corner = run.start, cols.start
            operands = {
                "a_addr": a.at(*corner), "b_addr": b.at(*corner), "out_addr": piece.view.at(*corner),
                "param_addr": (record, 0), "num_elems": len(run) * len(cols) * width,
                "clamp_lo": kernel.clamp[0], "clamp_hi": kernel.clamp[1],
            }  # fmt: skip
            drafts.append((isa.VADD, operands))
        return drafts, [a.access(rows, cols), b.access(rows, cols), whole(record)]

    cuts = {cut for source in site.sources if isinstance(source, Blocks) for cut in source.row_cuts if cut in box.rows}
    for rows in ranges(sorted({box.rows.start, box.rows.stop, *cuts})):
        for part in tiles(box._replace(rows=rows), 0, chunk.tile_pixels):
            yield site.write(part, partial(vadd, part))


def lower_max_pool(site: Site, box: Box, chunk: Chunk) -> Iterator[list[Job]]:
    kernel, most_stride = site.kernel, site.machine.vpu.max_pool_stride
    down, across, source = kernel.down, kernel.across, site.window(box, box.channels)

    def vpool(piece: Piece) -> tuple[list[Draft], list[Access]]:
        drafts: list[Draft] = []
        # A stride beyond VPOOL's takes an instruction for each row or column.
        for rows in split(piece.box.rows, _MOST_SIDE if down.stride <= most_stride else 1):
            for cols in split(piece.box.cols, _MOST_SIDE if across.stride <= most_stride else 1):
                operands = {
                    "mode": 0, "in_addr": source.at(down.reads(rows).start, across.reads(cols).start),
                    "out_addr": piece.view.at(rows.start, cols.start), "out_h": len(rows), "out_w": len(cols),
                    "channels": source.pixel_stride, "kh": down.taps, "kw": across.taps,
                    "stride_h": min(down.stride, most_stride), "stride_w": min(across.stride, most_stride),
                    "in_row_stride": source.row_stride, "out_row_stride": piece.view.row_stride,
                }  # fmt: skip
                drafts.append((isa.VPOOL, operands))
        return drafts, [source.access(down.reads(piece.box.rows), across.reads(piece.box.cols))]

    for part in tiles(box, 0, max(chunk.tile_pixels, len(box.cols))):  # VPOOL writes whole rows of a block
        yield site.write(part, vpool)

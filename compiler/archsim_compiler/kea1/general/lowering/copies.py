"""Copies, look-ups by index, and the padded windows of convolutions."""

from collections.abc import Sequence

from archsim.isa.kea1.fields import Space
from archsim.units.general import DMA_GATHER, VMOVE, VTRANSPOSE
from archsim_compiler.kea1.general.kernels import Copy, Kernel, Lookup
from archsim_compiler.kea1.general.lowering.homes import Homes, Operand, nests, runs
from archsim_compiler.kea1.general.lowering.passes import spread
from archsim_compiler.kea1.general.mapping.layouts import pieces
from archsim_compiler.kea1.general.mapping.reach import inside
from archsim_compiler.kea1.general.views import Box, View, replaced, sizes_of
from archsim_compiler.kea1.lowering import moves
from archsim_compiler.kea1.lowering.tasks import Draft, whole


def copied(sizes: Sequence[int], source: Operand, target: Operand) -> list[Draft]:
    """By runs where the two share one, else as a transpose or a broadcast, and else an element at a time."""
    run, left = runs(sizes, source, target)
    size, long_axes = source.element_size, [axis for axis, each in enumerate(left) if each > 1]
    read_along = next((axis for axis in long_axes if source.strides[axis] == size), None)
    written_along = next((axis for axis in long_axes if target.strides[axis] == size), None)
    if run == size and written_along == len(sizes) - 1 and source.strides[-1] == 0:
        return spread(sizes, source, target)
    drafts: list[Draft] = []
    if run == size and read_along is not None and written_along is not None:
        matrix = {
            "element_bytes": size, "rows": left[written_along], "cols": left[read_along],
            "src_s1": source.strides[written_along], "dst_s1": target.strides[read_along],
        }  # fmt: skip
        left[read_along] = left[written_along] = 1
        for [outer], shifts in nests(left, [source.strides, target.strides], depth=1):
            drafts.append((VTRANSPOSE, matrix | _ends(source, target, shifts, outer.times, outer.strides)))
        return drafts
    for [inner, outer], shifts in nests(left, [source.strides, target.strides], depth=2):
        rows = {"len0": run, "n1": inner.times, "src_s1": inner.strides[0], "dst_s1": inner.strides[1]}
        drafts.append((VMOVE, rows | _ends(source, target, shifts, outer.times, outer.strides)))
    return drafts


def _ends(source: Operand, target: Operand, shifts: list[int], times: int, strides: Sequence[int]) -> dict[str, object]:
    return {
        "src_space": source.buffer.space, "src_addr": source.at(shifts[0]), "dst_addr": target.at(shifts[1]),
        "n2": times, "src_s2": strides[0], "dst_s2": strides[1],
    }  # fmt: skip


def lower_copy(homes: Homes, kernel: Kernel, head: Copy, tile: Box) -> None:
    source, sizes = homes.read(kernel, head.source, tile), sizes_of(tile)
    target, stores = homes.write(kernel, head.target, tile)
    job = homes.tasks.job(kernel, copied(sizes, source, target), [source.access(sizes)], [target.access(sizes)])
    homes.tasks.add([job, *stores])


def lower_lookup(homes: Homes, kernel: Kernel, head: Lookup, tile: Box) -> None:
    for [named] in pieces(homes.layouts, [head.indices], (tile[1],)):
        box = replaced(tile, 1, named)
        indices = homes.read(kernel, head.indices, (named,))
        table = homes.dram_operand(head.table, replaced(box, 1, range(1)))
        target, stores = homes.write(kernel, head.target, box)
        operands = {
            "len0": target.dtype.nbytes(len(box[2])), "n1": len(named), "n2": len(box[0]),
            "table_rows": head.table.shape[1], "index_addr": indices.at(0),
            "dram_addr": table.at(0), "dram_s1": table.strides[1], "dram_s2": table.strides[0],
            "spm_addr": target.at(0), "spm_s1": target.strides[1], "spm_s2": target.strides[0],
        }  # fmt: skip
        reads = [indices.access([len(named)]), whole(table.buffer)]
        homes.tasks.add(
            [homes.tasks.job(kernel, [(DMA_GATHER, operands)], reads, [target.access(sizes_of(box))]), *stores]
        )


def window(homes: Homes, kernel: Kernel, source: View, box: Box, pad_value: int) -> Operand:
    """A dense copy of a box of an image, which may reach past its edges."""

    def gather() -> Operand:
        target, present = Operand.new(Space.SPM_A, sizes_of(box), source.dtype), inside(source, box)
        jobs = []
        if borders := _borders(target, box, present, pad_value):
            jobs.append(homes.tasks.job(kernel, borders, (), [whole(target.buffer)]))
        for piece in pieces(homes.layouts, [source], present) if all(present) else ():
            sizes, read, written = sizes_of(piece), homes.read(kernel, source, piece), target.part(box, piece)
            jobs.append(
                homes.tasks.job(kernel, copied(sizes, read, written), [read.access(sizes)], [written.access(sizes)])
            )
        homes.tasks.add(jobs)
        return target

    return homes.for_this_step((kernel, box), gather)


def _borders(target: Operand, box: Box, present: Box, value: int) -> list[Draft]:
    """Fills the window's padding. A float's zero is bytes of 0, so one byte serves every format."""
    if not all(present):
        return moves.fill(target.at(0), value, target.buffer.size)
    (images, rows, cols, _), (_, inner_rows, inner_cols, _) = box, present
    image_bytes, row_bytes, pixel_bytes, _ = target.strides
    drafts = []
    for part in (range(rows.start, inner_rows.start), range(inner_rows.stop, rows.stop)):
        drafts += moves.fill(
            target.at((part.start - rows.start) * row_bytes), value, len(part) * row_bytes, len(images), image_bytes
        )
    for part in (range(cols.start, inner_cols.start), range(inner_cols.stop, cols.stop)):
        start = target.at((part.start - cols.start) * pixel_bytes)
        drafts += moves.fill(start, value, len(part) * pixel_bytes, len(images) * len(rows), row_bytes)
    return drafts
